//! Layer norm, batch norm and log-softmax.

use candle_core::{D, Result, Tensor, Var, bail};

use crate::cpu::fold::BatchNormFold;
use crate::cpu::{batch_norm, layer_norm};
use crate::graph::{create_constant, record_op, requires_grad};
use crate::tensor_view::TensorView;
use crate::{Backend, Dropout};

/// Operations fused after a batch norm, applied in the order `row_drop`, `residual`, `relu`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    pub residual: Option<&'a Tensor>,
    /// Drops whole rows (DropPath).
    pub row_drop: Option<Dropout>,
    pub relu: bool,
}

/// Per-column statistics of a batch.
#[derive(Clone, Debug)]
pub struct Moments {
    pub mean: Tensor,
    /// Biased variance, divided by `count`.
    pub variance: Tensor,
    pub count: usize,
}

fn validate_operands(
    x: &Tensor,
    scale_shift: &Tensor,
    residual: Option<&Tensor>,
) -> Result<(TensorView, TensorView, Option<TensorView>)> {
    let values = TensorView::new("norm: input", x)?;
    let parameters = TensorView::with_shape("norm: scale_shift", scale_shift, &[2, values.width])?;
    let residual = residual.map(|residual| TensorView::with_shape("norm: residual", residual, x.dims())).transpose()?;
    Ok((values, parameters, residual))
}

impl Backend {
    /// Stacks a `scale` and a `shift` of `[C]` into the `[2, C]` tensor that the norms take.
    pub fn stack_scale_shift(&self, scale: &Tensor, shift: &Tensor) -> Result<Tensor> {
        let (grad_inputs, width) = ([Some(scale), Some(shift)], scale.dims1()?);
        let [scale, shift] =
            [scale, shift].map(|row| TensorView::with_shape("stack_scale_shift: scale or shift", row, &[width]));
        let (scale, shift) = (scale?, shift?);
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.stack_scale_shift(grad_inputs, &scale, &shift);
        }
        record_op([scale.read().as_slice(), shift.read().as_slice()].concat(), (2, width), grad_inputs, |_| {
            move |mut grad_scale: Vec<f32>, _| {
                let grad_shift = grad_scale.split_off(width);
                Ok([Some(grad_scale), Some(grad_shift)])
            }
        })
    }

    /// Folds a batch norm into a linear layer with a `weight` of `[C, 3]`. Returns the `[C, 4]` layer, whose last
    /// column is the bias, and the norm's batch statistics, both derived from the mean and covariance in `inputs`.
    pub fn fold_batch_norm(
        &self,
        [weight, bias, scale_shift]: [&Tensor; 3],
        eps: f32,
        inputs: &Moments,
    ) -> Result<(Tensor, Moments)> {
        let (grad_inputs, width) = ([weight, bias, scale_shift].map(Some), bias.dims1()?);
        let fold = BatchNormFold {
            weight: TensorView::with_shape("fold_batch_norm: weight", weight, &[width, 3])?,
            bias: TensorView::new("fold_batch_norm: bias", bias)?,
            scale_shift: TensorView::with_shape("norm: scale_shift", scale_shift, &[2, width])?,
            mean: TensorView::with_shape("fold_batch_norm: input mean", &inputs.mean, &[3])?,
            covariance: TensorView::with_shape("fold_batch_norm: input covariance", &inputs.variance, &[3, 3])?,
            eps,
        };
        self.resolve_gpu(&[Some(&inputs.mean), Some(&inputs.variance)])?;
        let (layer, moments) = match self.resolve_gpu(&grad_inputs)? {
            Some(gpu) => gpu.fold_batch_norm(grad_inputs, fold)?,
            None => {
                let (layer, moments) = fold.forward();
                let layer =
                    record_op(layer, (width, 4), grad_inputs, |_| move |gradient, _| Ok(fold.backward(&gradient)))?;
                (layer, create_constant(moments, (2, width))?)
            }
        };
        Ok((layer, Moments { mean: moments.get(0)?, variance: moments.get(1)?, count: inputs.count }))
    }

    /// Computes the layer norm of `x + residual` over the last axis, with `scale_shift` of `[2, C]`.
    pub fn add_layer_norm(
        &self,
        x: &Tensor,
        residual: Option<&Tensor>,
        scale_shift: &Tensor,
        eps: f32,
    ) -> Result<Tensor> {
        let (isa, grad_inputs) = (self.isa, [Some(x), Some(scale_shift), residual]);
        let (values, parameters, residual) = validate_operands(x, scale_shift, residual)?;
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.layer_norm(grad_inputs, (values, parameters, residual), eps);
        }
        let residual = residual.as_ref().map(TensorView::read);
        let residual = residual.as_ref().map(|residual| residual.as_matrix());
        let (output, normalised) = layer_norm::forward(
            isa,
            values.read().as_matrix(),
            residual,
            parameters.read().as_matrix(),
            eps,
            requires_grad(&grad_inputs),
        );
        record_op(output, x.shape(), grad_inputs, |_| {
            move |mut gradient, [.., needs_grad_residual]| {
                let grad_scale_shift =
                    layer_norm::backward(isa, &normalised, parameters.read().as_slice(), &mut gradient);
                let grad_residual = needs_grad_residual.then(|| gradient.clone());
                Ok([Some(gradient), Some(grad_scale_shift), grad_residual])
            }
        })
    }

    /// Normalises each column with its batch statistics, and applies `scale_shift` of `[2, C]`.
    pub fn batch_norm(
        &self,
        x: &Tensor,
        scale_shift: &Tensor,
        eps: f32,
        epilogue: &Epilogue,
    ) -> Result<(Tensor, Moments)> {
        let (values, parameters, residual) = validate_operands(x, scale_shift, epilogue.residual)?;
        let (grad_inputs, row_drop) =
            ([Some(x), Some(scale_shift), epilogue.residual], Dropout::create_mask(epilogue.row_drop)?);
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.batch_norm(grad_inputs, (values, parameters, residual), eps, row_drop, epilogue.relu);
        }
        let [count, width] = values.size();
        let (parameters, residual) = (parameters.read(), residual.as_ref().map(TensorView::read));
        let moments = batch_norm::compute_moments(self.isa, values.read().as_matrix());
        let mut norm = batch_norm::Norm::new(self.isa, &moments, parameters.as_slice(), eps, row_drop);
        let residual = residual.as_ref().map(|residual| residual.as_matrix());
        let output = norm.forward(values.read().as_matrix(), parameters.as_matrix().row(1), residual, epilogue.relu);
        let output = record_op(output, x.shape(), grad_inputs, |_| {
            move |gradient, [.., needs_grad_residual]| {
                Ok(norm.backward(values.read().as_matrix(), gradient, needs_grad_residual))
            }
        })?;
        Ok((
            output,
            Moments {
                mean: create_constant(moments.mean, width)?,
                variance: create_constant(moments.variance, width)?,
                count,
            },
        ))
    }

    /// Updates an exponential moving average: `running = (1 - momentum) * running + momentum * scale * batch`.
    pub fn update_running_statistic(&self, running: &Var, batch: &Tensor, scale: f64, momentum: f64) -> Result<()> {
        let batch = TensorView::with_shape("batch statistic", batch, running.dims())?;
        if running.dtype() != batch.tensor().dtype() {
            bail!("running statistic must be f32, got {:?}", running.dtype())
        }
        match self.resolve_gpu(&[Some(running), Some(batch.tensor())])? {
            Some(gpu) => gpu.update_running_statistic(
                running,
                batch.tensor(),
                (1.0 - momentum) as f32,
                (scale * momentum) as f32,
            ),
            None => running.set(&((running.detach() * (1.0 - momentum))? + ((batch.tensor() * scale)? * momentum)?)?),
        }
    }

    /// Scales each row to unit L2 norm. A zero row stays zero.
    pub fn l2_normalise(&self, x: &Tensor) -> Result<Tensor> {
        const MIN_NORM: f32 = 1e-12;
        match self.resolve_gpu(&[Some(x)])? {
            Some(gpu) if !x.track_op() => gpu.l2_normalise(&TensorView::new("l2_normalise: input", x)?, MIN_NORM),
            _ => x.broadcast_div(&x.sqr()?.sum_keepdim(D::Minus1)?.sqrt()?.maximum(MIN_NORM)?),
        }
    }

    /// Computes the log-softmax over the last axis.
    pub fn log_softmax(&self, x: &Tensor) -> Result<Tensor> {
        let (isa, values) = (self.isa, TensorView::new("log_softmax: input", x)?);
        if let Some(gpu) = self.resolve_gpu(&[Some(x)])? {
            return gpu.log_softmax(x, &values);
        }
        let output = layer_norm::log_softmax(isa, values.read().as_matrix());
        record_op(output, x.shape(), [Some(x)], |output| {
            move |mut gradient, _| {
                layer_norm::log_softmax_backward(isa, output.read().as_matrix(), &mut gradient);
                Ok([Some(gradient)])
            }
        })
    }
}
