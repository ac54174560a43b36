//! CPU implementations of the operators. They take slices, and assume that `ops` has validated the shapes.

pub mod attention;
pub mod batch_norm;
#[cfg(target_arch = "x86_64")]
pub mod bf16;
pub mod buffer;
pub mod decode;
pub mod elementwise;
pub mod fold;
pub mod gather;
pub mod gemm;
#[cfg(target_arch = "x86_64")]
pub mod int16;
#[cfg(target_arch = "x86_64")]
pub mod int16_vnni;
pub mod layer_norm;
pub mod linear;
pub mod matrix;
pub mod neighbour_max;
pub mod optimiser;
pub mod pack;
pub mod packed_attention;
mod piecewise;
pub mod position;
pub mod recurrent;
pub mod sparse;
pub mod tasks;
pub mod vector_attention;
mod workers;
