//! Loss functions that several tasks share.

mod baseline;
mod cross_entropy;
mod precomputed;

pub use baseline::Baseline;
pub(crate) use cross_entropy::{
    compute_binary_cross_entropy, compute_cross_entropy, compute_elementwise_bce, compute_nll,
};
pub(crate) use precomputed::attach_loss;
