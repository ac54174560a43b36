//! The loss functions that the dense head and the decoder share.

use candle_core::{D, Device, Tensor};

use crate::Result;
use crate::losses::compute_nll;

/// A weighted term of the loss.
pub struct LossTerm {
    pub name: &'static str,
    pub weight: f64,
    pub value: Tensor,
}

/// Returns the sum of `values * weights`. Rows are summed first, because a GPU reduces each sum in a single block.
pub(super) fn compute_weighted_sum(values: &Tensor, weights: &Tensor) -> Result<Tensor> {
    Ok(values.broadcast_mul(weights)?.sum_keepdim(D::Minus1)?.sum_all()?)
}

/// The targets of a weighted cross-entropy, on the device.
pub(super) struct ClassTargets {
    /// `[rows]`.
    classes: Tensor,
    /// `[rows]`, normalised.
    weights: Tensor,
}

impl ClassTargets {
    /// Creates the targets from the class and weight of each row. Returns `None` if every weight is zero.
    pub fn new(rows: &[(u32, f32)], device: &Device) -> Result<Option<Self>> {
        let total_weight = rows.iter().map(|&(_, weight)| f64::from(weight)).sum::<f64>() as f32;
        if total_weight == 0.0 {
            return Ok(None);
        }
        Ok(Some(Self {
            classes: Tensor::from_iter(rows.iter().map(|&(class, _)| class), device)?,
            weights: Tensor::from_iter(rows.iter().map(|(_, weight)| weight / total_weight), device)?,
        }))
    }

    /// Returns the weighted mean cross-entropy of the rows of `log_probs`.
    pub fn compute_cross_entropy(&self, log_probs: &Tensor) -> Result<Tensor> {
        Ok((compute_nll(log_probs, &self.classes)? * &self.weights)?.sum_all()?)
    }
}
