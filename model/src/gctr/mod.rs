//! 3DGCTR: the backbone, cross-encoder, query decoder and captioner.
//!
//! [`key_points`] has the paper's queries. The starter model replaces them with those of [`crate::starter`].

pub mod backbone;
pub mod captioner;
pub mod config;
pub(crate) mod cross_encoder;
pub(crate) mod decoder;
pub(crate) mod input;
pub mod key_points;
pub(crate) mod model;
pub mod network;
