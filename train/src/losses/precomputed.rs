//! A loss whose value and gradient are computed on the host, as a node of the autograd graph.

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::{CpuStorage, CudaStorage, CustomOp1, Layout, Shape, Tensor};

use crate::Result;

/// Returns a scalar tensor of `value`, whose gradient with respect to `input` is `gradient`.
pub(crate) fn attach_loss(input: &Tensor, value: f32, gradient: Vec<f32>) -> Result<Tensor> {
    Ok(input
        .apply_op1(PrecomputedLoss { value, gradient: Tensor::from_vec(gradient, input.shape(), input.device())? })?)
}

struct PrecomputedLoss {
    value: f32,
    gradient: Tensor,
}

impl CustomOp1 for PrecomputedLoss {
    fn name(&self) -> &'static str {
        "precomputed loss"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> candle_core::Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![self.value]), ().into()))
    }

    fn cuda_fwd(&self, input: &CudaStorage, _: &Layout) -> candle_core::Result<(CudaStorage, Shape)> {
        Ok((input.device().storage_from_slice(&[self.value])?, ().into()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, grad_output: &Tensor) -> candle_core::Result<Option<Tensor>> {
        self.gradient.broadcast_mul(grad_output).map(Some)
    }
}
