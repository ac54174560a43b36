//! Layer norm, batch norm and log-softmax on a GPU.

use candle_core::{DType, Result, Tensor, bail};

use super::Gpu;
use super::launch::{WARP, WIDE_BLOCK, args, arguments, as_rows};
use crate::Moments;
use crate::cpu::elementwise::Mask;
use crate::cpu::fold::BatchNormFold;
use crate::graph::Output;
use crate::tensor_view::TensorView;

/// Must equal the constant in `cuda/norm.cu`.
const LAYER_NORM_VALUES_PER_THREAD: usize = 4;

/// The input, the scale and shift, and the residual.
type Operands = (TensorView, TensorView, Option<TensorView>);

struct BatchNorm {
    x: TensorView,
    moments: Tensor,
    scale_shift: TensorView,
    relu_output: Option<Tensor>,
    row_drop: Option<Mask>,
    eps: f32,
}

arguments! {
    BatchNorm => |value, gpu, slot| {
        args![value.x, as_rows(&value.moments), value.scale_shift, as_rows(&value.relu_output), value.row_drop, value.eps]
            .write(gpu, slot)
    };
    BatchNormFold => |value, gpu, slot| {
        args![value.weight, value.bias, value.scale_shift, value.mean, value.covariance, value.eps].write(gpu, slot)
    };
}

impl Gpu {
    pub fn stack_scale_shift(
        self,
        grad_inputs: [Option<&Tensor>; 2],
        scale: &TensorView,
        shift: &TensorView,
    ) -> Result<Tensor> {
        let output = Output::new(self, (2, scale.width), grad_inputs)?;
        self.launch_1d("stack_scale_shift", scale.width, args![as_rows(&output.values), scale, shift])?;
        output.with_backward(|gradient, _| Ok([Some(gradient.get(0)?), Some(gradient.get(1)?)]))
    }

    /// Returns the folded layer, and a `[2, channels]` tensor of means and variances.
    pub fn fold_batch_norm(self, grad_inputs: [Option<&Tensor>; 3], fold: BatchNormFold) -> Result<(Tensor, Tensor)> {
        let channel_count = fold.bias.width;
        let (output, moments) =
            (Output::new(self, (channel_count, 4), grad_inputs)?, self.allocate_f32((2, channel_count))?);
        self.launch_1d("fold_batch_norm", channel_count, args![as_rows(&output.values), as_rows(&moments), fold])?;
        let layer = output.with_backward(move |gradient, _| {
            let (grad_weight, grad_pair) =
                (self.allocate_f32((channel_count, 3))?, self.allocate_f32((2, channel_count))?);
            let arguments = args![as_rows(&grad_weight), as_rows(&grad_pair), as_rows(&gradient), fold];
            self.launch_1d("fold_batch_norm_backward", channel_count, arguments)?;
            Ok([grad_weight, self.allocate_zeros(channel_count, DType::F32)?, grad_pair].map(Some))
        })?;
        Ok((layer, moments))
    }

    pub fn layer_norm(
        self,
        grad_inputs: [Option<&Tensor>; 3],
        (x, scale_shift, residual): Operands,
        eps: f32,
    ) -> Result<Tensor> {
        let (output, size) = (Output::new(self, x.tensor().shape(), grad_inputs)?, x.size());
        let normalised = self.allocate_f32_if(output.requires_grad(), &size)?;
        let inverse_stds = self.allocate_f32_if(output.requires_grad(), x.rows)?;
        let thread_count = x.width.div_ceil(LAYER_NORM_VALUES_PER_THREAD).next_multiple_of(WARP);
        if thread_count > WIDE_BLOCK {
            let limit = LAYER_NORM_VALUES_PER_THREAD * WIDE_BLOCK;
            bail!("layer norm: width ({}) must be at most {limit} on a GPU", x.width)
        }
        let arguments =
            args![x.width, as_rows(&output.values), as_rows(&normalised), inverse_stds, x, residual, scale_shift, eps];
        self.launch("layer_norm", [x.rows, 1, 1], thread_count, arguments)?;
        output.with_backward(move |gradient, _| {
            let (grad_x, grad_pair) =
                (self.allocate_f32(&size)?, self.allocate_zeros((2, scale_shift.width), DType::F32)?);
            let (gradient, normalised) = (as_rows(&gradient), as_rows(&normalised));
            self.launch_per_row(
                "layer_norm_backward",
                size,
                args![as_rows(&grad_x), gradient, normalised, inverse_stds, scale_shift],
            )?;
            self.launch_column_reduction("layer_norm_affine_backward", size, args![grad_pair, gradient, normalised])?;
            Ok([Some(grad_x.clone()), Some(grad_pair), Some(grad_x)])
        })
    }

    pub fn batch_norm(
        self,
        grad_inputs: [Option<&Tensor>; 3],
        (x, scale_shift, residual): Operands,
        eps: f32,
        row_drop: Option<Mask>,
        relu: bool,
    ) -> Result<(Tensor, Moments)> {
        let (output, size) = (Output::new(self, x.tensor().shape(), grad_inputs)?, x.size());
        let (sums, moments) = (self.allocate_zeros((2, x.width), DType::F64)?, self.allocate_f32((2, x.width))?);
        self.launch_column_reduction("sum_batch_deviations", size, args![sums, x])?;
        self.launch_1d("compute_batch_moments", x.width, args![as_rows(&moments), sums, x, x.rows])?;
        let statistics = Moments { mean: moments.get(0)?, variance: moments.get(1)?, count: x.rows };
        let norm =
            BatchNorm { x, moments, scale_shift, relu_output: relu.then(|| output.values.clone()), row_drop, eps };
        self.launch_per_element("batch_norm", size, args![output.values, norm, residual])?;
        let output = output.with_backward(move |gradient, [.., needs_grad_residual]| {
            let (grad_x, grad_residual) =
                (self.allocate_f32(&size)?, self.allocate_f32_if(needs_grad_residual, &size)?);
            let (grad_pair, gradient) = (self.allocate_zeros(norm.moments.shape(), DType::F32)?, as_rows(&gradient));
            self.launch_column_reduction("batch_norm_affine_backward", size, args![grad_pair, norm, gradient])?;
            self.launch_per_element(
                "batch_norm_backward",
                size,
                args![grad_x, grad_residual, norm, gradient, as_rows(&grad_pair)],
            )?;
            Ok([Some(grad_x), Some(grad_pair), grad_residual])
        })?;
        Ok((output, statistics))
    }

    pub fn update_running_statistic(
        self,
        running: &Tensor,
        batch: &Tensor,
        running_weight: f32,
        batch_weight: f32,
    ) -> Result<()> {
        self.launch_1d(
            "update_running_statistic",
            running.elem_count(),
            args![running, batch, running_weight, batch_weight],
        )
    }

    pub fn log_softmax(self, source: &Tensor, x: &TensorView) -> Result<Tensor> {
        let (output, size) = (Output::new(self, source.shape(), [Some(source)])?, x.size());
        let log_probs = output.values.clone();
        self.launch_per_row("log_softmax", size, args![as_rows(&log_probs), x])?;
        output.with_backward(move |gradient, _| {
            let grad_x = self.allocate_f32(&size)?;
            self.launch_per_row(
                "log_softmax_backward",
                size,
                args![as_rows(&grad_x), as_rows(&gradient), as_rows(&log_probs)],
            )?;
            Ok([Some(grad_x)])
        })
    }

    /// Scales each row to unit L2 norm, without autograd.
    pub fn l2_normalise(self, x: &TensorView, min_norm: f32) -> Result<Tensor> {
        let output = self.allocate_f32(x.tensor().shape())?;
        self.launch_per_row("l2_normalise", x.size(), args![as_rows(&output), x, min_norm])?;
        Ok(output)
    }
}
