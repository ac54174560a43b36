//! Cross-entropy, without reduction.

use candle_core::{D, Tensor};
use groundcap_kernels::Backend;

use crate::Result;

/// Returns the negative log-likelihood of each of `labels`. `log_probs` has one row per label, over its last axis.
pub(crate) fn compute_nll(log_probs: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let rows = log_probs.reshape((labels.elem_count(), log_probs.dim(D::Minus1)?))?;
    Ok(rows.gather(&labels.unsqueeze(1)?, 1)?.squeeze(1)?.neg()?)
}

/// As [`compute_nll`], from `logits`.
pub(crate) fn compute_cross_entropy(
    backend: Backend,
    logits: &Tensor,
    labels: impl IntoIterator<Item = u32>,
) -> Result<Tensor> {
    compute_nll(&backend.log_softmax(logits)?, &Tensor::from_iter(labels, logits.device())?)
}

/// Returns the binary cross-entropy of one `logit` against a `target` from 0 to 1.
pub(crate) fn compute_binary_cross_entropy(logit: f32, target: f32) -> f32 {
    logit.max(0.0) - logit * target + (-logit.abs()).exp().ln_1p()
}

/// [`compute_binary_cross_entropy`] of each element, as a differentiable operation on the device.
pub(crate) fn compute_elementwise_bce(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let softplus = (logits.relu()? + (logits.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
    Ok((softplus - logits.broadcast_mul(targets)?)?)
}
