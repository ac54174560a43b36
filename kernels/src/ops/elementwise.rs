//! Elementwise addition, activations and dropout.

use candle_core::{D, Result, Tensor, bail};

use crate::Backend;
use crate::cpu::elementwise::{self, Mask};
use crate::cpu::gather;
use crate::cpu::matrix::Matrix;
use crate::graph::{record_inference_op, record_op, requires_grad};
use crate::tensor_view::TensorView;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activation {
    #[default]
    None,
    Relu,
    /// Exact GELU, computed with erf.
    Gelu,
    GeluTanh,
}

/// Zeroes elements with probability `rate`, and scales the others by 1 / (1 - rate). The mask depends only on `seed`
/// and the shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dropout {
    pub rate: f32,
    pub seed: u64,
}

impl Dropout {
    /// Validates `rate` and returns the mask, or `None` if dropout is disabled.
    pub(crate) fn create_mask(dropout: Option<Self>) -> Result<Option<Mask>> {
        match dropout {
            Some(Self { rate, .. }) if !(0.0..1.0).contains(&rate) => {
                bail!("dropout rate ({rate}) must be in [0, 1)")
            }
            _ => Ok(dropout.filter(|dropout| dropout.rate > 0.0).map(Mask::new)),
        }
    }
}

impl Backend {
    pub fn dropout(&self, x: &Tensor, dropout: Dropout) -> Result<Tensor> {
        let values = TensorView::new("dropout: input", x)?;
        let Some(mask) = Dropout::create_mask(Some(dropout))? else { return Ok(x.clone()) };
        if let Some(gpu) = self.resolve_gpu(&[Some(x)])? {
            return gpu.dropout(x, &values, mask);
        }
        let (isa, width) = (self.isa, values.width);
        let output = elementwise::dropout(isa, values.read().as_matrix(), mask);
        record_op(output, x.shape(), [Some(x)], |_| {
            move |gradient, _| Ok([Some(elementwise::dropout(isa, Matrix::new(&gradient, width), mask))])
        })
    }

    /// Computes `activation(x * scale + shift)` with `scale_shift` of `[2, C]`. Inference only.
    pub fn scale_shift(&self, x: &Tensor, scale_shift: &Tensor, activation: Activation) -> Result<Tensor> {
        let values = TensorView::new("scale_shift: input", x)?;
        let parameters = TensorView::with_shape("scale_shift: parameters", scale_shift, &[2, values.width])?;
        let grad_inputs = [Some(x), Some(scale_shift)];
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.scale_shift(grad_inputs, &values, &parameters, activation);
        }
        let output = elementwise::scale_shift(
            self.isa,
            values.read().as_matrix(),
            Some(parameters.read().as_matrix()),
            activation,
        );
        record_inference_op("scale_shift", output, x.shape(), grad_inputs)
    }

    /// Concatenates along the last axis. Unlike `Tensor::cat`, it can be captured by a
    /// [`CudaGraphCache`](crate::CudaGraphCache).
    pub fn concat_columns(&self, left: &Tensor, right: &Tensor) -> Result<Tensor> {
        let grad_inputs = [Some(left), Some(right)];
        let Some(gpu) = self.resolve_gpu(&grad_inputs)?.filter(|_| !requires_grad(&grad_inputs)) else {
            return Tensor::cat(&[left, right], D::Minus1);
        };
        let left = TensorView::new("concat_columns: left", left)?;
        gpu.concat_columns(
            &left,
            &TensorView::with_shape("concat_columns: right", right, left.replace_width(right.dim(D::Minus1)?).dims())?,
        )
    }

    /// Computes `a + b`. Unlike candle's addition it is multithreaded, and its backward pass allocates no zero tensor.
    pub fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (first, second) = (TensorView::new("add: a", a)?, TensorView::with_shape("add: b", b, a.dims())?);
        let grad_inputs = [Some(a), Some(b)];
        if let Some(gpu) = self.resolve_gpu(&grad_inputs)? {
            return gpu.add(grad_inputs, &first, &second);
        }
        let output = gather::gather_add(self.isa, first.read().as_matrix(), None, Some(second.read().as_matrix()));
        record_op(output, a.shape(), grad_inputs, |_| {
            |gradient: Vec<f32>, [needs_grad_a, needs_grad_b]: [bool; 2]| {
                let copy = (needs_grad_a && needs_grad_b).then(|| gradient.clone());
                Ok(if needs_grad_a { [Some(gradient), copy] } else { [None, Some(gradient)] })
            }
        })
    }
}
