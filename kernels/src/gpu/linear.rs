//! Linear layers on a GPU, forward and backward.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::gemm::Gemm;
use super::gemm::GemmInput::{Plain, Transposed};
use super::launch::{NULL, args, as_rows};
use crate::Activation;
use crate::graph::Output;
use crate::tensor_view::{TensorView, get_row_layout};

/// Maximum input width for which one thread per output element is faster than cuBLAS.
const MAX_NARROW_INPUTS: usize = 8;

impl Gpu {
    /// Computes `output = activation(x·weightᵀ + bias + residual)`.
    pub fn launch_linear(
        self,
        output: &Tensor,
        x: &Tensor,
        (weight, bias): (&Tensor, Option<&Tensor>),
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<()> {
        let gemm = self.describe_gemm(output, Plain(x), Transposed(weight), residual)?;
        let Gemm { a, output: target, .. } = gemm;
        if a.width <= MAX_NARROW_INPUTS {
            let arguments =
                args![as_rows(output), as_rows(x), as_rows(weight), a.width, bias, as_rows(residual), activation];
            return self.launch_per_element("linear_narrow", [target.rows, target.width], arguments);
        }
        // cuBLAS has only the tanh approximation of GELU, and its fused epilogues require vector-aligned sizes.
        let is_fusable = matches!(activation, Activation::None | Activation::Relu)
            && a.rows > 1
            && [a.width, a.stride, target.width].iter().all(|size| size.is_multiple_of(4));
        let address = bias.map(|bias| self.driver.get_address(bias)).transpose()?;
        let fused = Gemm { bias: address, relu: activation == Activation::Relu, ..gemm };
        if is_fusable && self.driver.run_gemm(&fused)? {
            return Ok(());
        }
        self.run_gemm(gemm)?;
        if bias.is_none() && activation == Activation::None {
            return Ok(());
        }
        let arguments = args![as_rows(output), as_rows(output), NULL, bias, as_rows(None), activation];
        self.launch_per_element("activate", [target.rows, target.width], arguments)
    }

    /// `grad_inputs` holds x, the weight and the bias.
    pub fn linear(
        self,
        grad_inputs: [Option<&Tensor>; 3],
        x: TensorView,
        weight: &TensorView,
        bias: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        let (output, layer) = (Output::new(self, x.replace_width(weight.rows), grad_inputs)?, (weight.tensor(), bias));
        // The GELU derivative, unlike that of ReLU, cannot be computed from the output, so save the pre-activation.
        let activation_input =
            if output.requires_grad() && matches!(activation, Activation::Gelu | Activation::GeluTanh) {
                let pre_activation = self.allocate_f32(output.values.shape())?;
                self.launch_linear(&pre_activation, x.tensor(), layer, None, Activation::None)?;
                let arguments =
                    args![as_rows(&output.values), as_rows(&pre_activation), NULL, NULL, as_rows(None), activation];
                self.launch_per_element("activate", [x.rows, weight.rows], arguments)?;
                Some(pre_activation)
            } else {
                self.launch_linear(&output.values, x.tensor(), layer, None, activation)?;
                (activation == Activation::Relu).then(|| output.values.clone())
            };
        let weight = weight.clone();
        output.with_backward(move |mut gradient, [needs_grad_x, needs_grad_weight, needs_grad_bias]| {
            if let Some(input) = &activation_input {
                gradient = self.activation_backward(&gradient, input, activation)?;
            }
            let grad_x = self.allocate_f32_if(needs_grad_x, x.tensor().shape())?;
            grad_x.iter().try_for_each(|grad_x| self.matmul(grad_x, Plain(&gradient), Plain(weight.tensor()), None))?;
            let grad_weight =
                needs_grad_weight.then(|| self.compute_weight_gradient(&gradient, x.tensor(), None)).transpose()?;
            Ok([grad_x, grad_weight, needs_grad_bias.then(|| self.compute_bias_gradient(&gradient, None)).transpose()?])
        })
    }

    /// Computes `gradientᵀ·x`, and adds it in place to `accumulator` if one is given.
    pub(super) fn compute_weight_gradient(
        self,
        gradient: &Tensor,
        x: &Tensor,
        accumulator: Option<Tensor>,
    ) -> Result<Tensor> {
        let ([count, outputs, _], [_, inputs, _]) = (get_row_layout(gradient)?, get_row_layout(x)?);
        let sum = match &accumulator {
            Some(accumulator) => accumulator.clone(),
            None if count == 0 => self.allocate_zeros((outputs, inputs), DType::F32)?,
            None => self.allocate_f32((outputs, inputs))?,
        };
        self.matmul(&sum, Transposed(gradient), Plain(x), accumulator.as_ref())?;
        Ok(sum)
    }

    /// Computes the column sums of `gradient`, and adds them in place to `accumulator` if one is given.
    pub(super) fn compute_bias_gradient(self, gradient: &Tensor, accumulator: Option<Tensor>) -> Result<Tensor> {
        let [count, outputs, _] = get_row_layout(gradient)?;
        let sum = accumulator.map_or_else(|| self.allocate_zeros(outputs, DType::F32), Ok)?;
        self.launch_column_reduction("add_column_sums", [count, outputs], args![sum, as_rows(gradient)])?;
        Ok(sum)
    }
}
