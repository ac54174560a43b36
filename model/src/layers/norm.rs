//! Layer norm and batch norm.

use candle_core::{Tensor, Var};
use groundcap_kernels::{Activation, Backend, Epilogue, Moments};

use super::LinearWeights;
use crate::Result;
use crate::var_builder::VarBuilder;
use crate::var_map::{Init, Role};

const EPS: f32 = 1e-5;
const MOMENTUM: f64 = 0.1;

fn load_scale_shift(weights: &VarBuilder, width: usize) -> Result<Tensor> {
    let row = |name, value| weights.get_tensor(name, &[width], Init::Constant(value));
    Ok(weights.backend.stack_scale_shift(&row("weight", 1.0)?, &row("bias", 0.0)?)?)
}

pub(crate) struct LayerNorm {
    backend: Backend,
    scale_shift: Tensor,
    eps: f32,
}

impl LayerNorm {
    pub fn new(weights: &VarBuilder, width: usize) -> Result<Self> {
        Ok(Self { backend: weights.backend, scale_shift: load_scale_shift(weights, width)?, eps: EPS })
    }

    pub fn with_eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.backend.add_layer_norm(x, None, &self.scale_shift, self.eps)?)
    }

    /// Computes the layer norm of `x + residual`.
    pub fn forward_with_residual(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        Ok(self.backend.add_layer_norm(x, Some(residual), &self.scale_shift, self.eps)?)
    }
}

pub(crate) struct BatchNorm {
    backend: Backend,
    /// `[2, width]`. In inference it includes the folded running statistics.
    scale_shift: Tensor,
    /// Running mean and variance; `None` in inference.
    running: Option<[Var; 2]>,
    eps: f32,
}

impl BatchNorm {
    pub fn new(weights: &VarBuilder, width: usize) -> Result<Self> {
        Self::with_eps(weights, width, EPS)
    }

    pub fn with_eps(weights: &VarBuilder, width: usize, eps: f32) -> Result<Self> {
        let statistic = |name, value| weights.get_var(name, &[width], Init::Constant(value), Role::Statistic);
        let running = [statistic("running_mean", 0.0)?, statistic("running_var", 1.0)?];
        let mut scale_shift = load_scale_shift(weights, width)?;
        if !weights.is_training() {
            scale_shift = fold_statistics(&scale_shift, &running[0].detach(), &running[1].detach(), eps)?;
        }
        Ok(Self { backend: weights.backend, scale_shift, running: weights.is_training().then_some(running), eps })
    }

    pub fn forward_relu(&self, x: &Tensor) -> Result<Tensor> {
        match self.running {
            Some(_) => self.forward_batch(x, &super::RELU),
            None => Ok(self.backend.scale_shift(x, &self.scale_shift, Activation::Relu)?),
        }
    }

    /// Normalises `x` with its batch statistics, and updates the running statistics.
    pub(super) fn forward_batch(&self, x: &Tensor, epilogue: &Epilogue) -> Result<Tensor> {
        let (y, moments) = self.backend.batch_norm(x, &self.scale_shift, self.eps, epilogue)?;
        self.update_running_statistics(&moments)?;
        Ok(y)
    }

    /// Folds this norm into the preceding `linear`, for inference.
    pub fn fold(&self, linear: &LinearWeights) -> Result<LinearWeights> {
        linear.fold_scale_shift(&self.scale_shift)
    }

    /// Folds this norm into `linear` for training, using the moments of its input `offsets`. Returns `[outputs, 4]`,
    /// with the bias in the last column.
    pub fn fold_batch(&self, linear: &LinearWeights, offsets: &Moments) -> Result<Tensor> {
        let tensors = [&linear.weight, &linear.get_bias_or_zeros()?, &self.scale_shift];
        let (layer, moments) = self.backend.fold_batch_norm(tensors, self.eps, offsets)?;
        self.update_running_statistics(&moments)?;
        Ok(layer)
    }

    fn update_running_statistics(&self, Moments { mean, variance, count }: &Moments) -> Result<()> {
        let bessel_correction = *count as f64 / (count.max(&2) - 1) as f64;
        for (running, (batch, scale)) in self.running.iter().flatten().zip([(mean, 1.0), (variance, bessel_correction)])
        {
            self.backend.update_running_statistic(running, batch, scale, MOMENTUM)?;
        }
        Ok(())
    }
}

/// Folds the standardisation by `mean` and `variance` into `scale_shift`.
fn fold_statistics(scale_shift: &Tensor, mean: &Tensor, variance: &Tensor, eps: f32) -> Result<Tensor> {
    let scale = (scale_shift.get(0)? / (variance + f64::from(eps))?.sqrt()?)?;
    let shift = (scale_shift.get(1)? - (mean * &scale)?)?;
    Ok(Tensor::stack(&[scale, shift], 0)?)
}
