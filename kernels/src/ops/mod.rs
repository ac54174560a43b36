//! Tensor-level operators: shape validation, device dispatch, saved tensors and autograd registration.

pub mod attention;
pub mod decode;
pub mod elementwise;
pub mod gather;
pub mod linear;
pub mod norm;
pub mod optimiser;
pub mod points;
pub mod position;
pub mod recurrent;
pub mod sparse;
