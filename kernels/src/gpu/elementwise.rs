//! Elementwise operators on a GPU.

use candle_core::{Result, Tensor};

use super::Gpu;
use super::launch::{NULL, args, as_rows};
use crate::Activation;
use crate::cpu::elementwise::Mask;
use crate::graph::Output;
use crate::tensor_view::TensorView;

impl Gpu {
    pub fn dropout(self, source: &Tensor, x: &TensorView, mask: Mask) -> Result<Tensor> {
        let (output, size) = (Output::new(self, source.shape(), [Some(source)])?, x.size());
        self.launch_per_element("apply_dropout", size, args![output.values, x, Some(mask)])?;
        output.with_backward(move |gradient, _| {
            let grad_x = self.allocate_f32(gradient.shape())?;
            self.launch_per_element("apply_dropout", size, args![grad_x, as_rows(&gradient), Some(mask)])?;
            Ok([Some(grad_x)])
        })
    }

    pub fn scale_shift(
        self,
        grad_inputs: [Option<&Tensor>; 2],
        x: &TensorView,
        pair: &TensorView,
        activation: Activation,
    ) -> Result<Tensor> {
        let output = Output::new(self, x.tensor().shape(), grad_inputs)?;
        let (scale, shift) = (pair.tensor().get(0)?, pair.tensor().get(1)?);
        self.launch_per_element(
            "activate",
            x.size(),
            args![as_rows(&output.values), x, scale, shift, as_rows(None), activation],
        )?;
        output.without_backward("scale_shift")
    }

    pub fn add(self, grad_inputs: [Option<&Tensor>; 2], a: &TensorView, b: &TensorView) -> Result<Tensor> {
        let output = Output::new(self, a.tensor().shape(), grad_inputs)?;
        self.launch_per_element(
            "activate",
            a.size(),
            args![as_rows(&output.values), a, NULL, NULL, b, Activation::None],
        )?;
        output.with_backward(|gradient, _| Ok([Some(gradient.clone()), Some(gradient)]))
    }

    /// Concatenates along the last axis, without autograd.
    pub fn concat_columns(self, left: &TensorView, right: &TensorView) -> Result<Tensor> {
        let width = left.width + right.width;
        let output = self.allocate_f32(left.replace_width(width))?;
        self.launch_per_element("concatenate_columns", [left.rows, width], args![output, left, left.width, right])?;
        Ok(output)
    }

    pub(super) fn activation_backward(
        self,
        gradient: &Tensor,
        input: &Tensor,
        activation: Activation,
    ) -> Result<Tensor> {
        let output = self.allocate_f32(gradient.shape())?;
        self.launch_1d("activation_backward", output.elem_count(), args![output, gradient, input, activation])?;
        Ok(output)
    }
}
