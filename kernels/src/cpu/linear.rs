//! Linear layers on the CPU, forward and backward.

use super::buffer::allocate_uninit;
use super::elementwise::{activation_backward, add_column_sums, apply_activation, reduce_partial_sums};
use super::gemm::{Accumulator, GemmOptions, PANEL_WIDTH, gemm_with_options};
use super::matrix::{Matrix, MatrixMut};
use super::pack::{PackedLhs, PackedRhs};
use super::tasks::{get_reduction_task_rows, run_tasks, split_range};
use crate::simd::{SimdVector, iter_strips, with_simd};
use crate::{Activation, Backend};

/// Approximate number of multiply-adds per CPU cycle, for cost estimates.
pub const MULTIPLY_ADDS_PER_CYCLE: usize = 16;

/// Rows per block of the backward pass, chosen so that the packed operands and gradients stay in cache.
const BACKWARD_ROWS: usize = 192;

/// Computes `activation(x · weight + bias + residual)`.
pub fn forward(
    x: Matrix,
    weight: &PackedRhs,
    bias: Option<&[f32]>,
    residual: Option<Matrix>,
    activation: Activation,
) -> Vec<f32> {
    let (backend, width) = (weight.backend, weight.width);
    let mut output = allocate_uninit(x.row_count() * width);
    // With few rows the weight is the larger operand, so tiles split its columns between threads.
    let (tile_rows, tile_width) = match (x.row_count(), width) {
        (193.., _) => (64, width),
        _ if width.is_multiple_of(PANEL_WIDTH) => (192, PANEL_WIDTH * (width / 768).max(1)),
        _ => (192, 2 * PANEL_WIDTH),
    };
    let fused = residual.is_none() && matches!(activation, Activation::None | Activation::Relu);
    let lower_bound = if fused && activation == Activation::Relu { 0.0 } else { f32::NEG_INFINITY };
    let shared_lhs = (x.row_count() <= tile_rows).then(|| PackedLhs::new(backend, x));
    let cycles = x.row_count().max(8) * width * (x.width() + MULTIPLY_ADDS_PER_CYCLE) / MULTIPLY_ADDS_PER_CYCLE;
    run_tasks(cycles, MatrixMut::new(&mut output, width).into_tiles(tile_rows, tile_width), |mut tile| {
        let (rows, columns) = (tile.row_range(), tile.column_range());
        let tile_lhs = shared_lhs.is_none().then(|| PackedLhs::new(backend, x.slice_rows(rows.clone())));
        let init = bias.map_or(Accumulator::Zero, |bias| Accumulator::Bias(&bias[columns.clone()]));
        // The larger operand is not in cache, so prefetch its next tile during this matmul.
        let prefetch_target = match shared_lhs {
            Some(_) => weight.get_memory_range(columns.start + PANEL_WIDTH..columns.end + PANEL_WIDTH),
            None => x.get_memory_range(rows.end..rows.end + tile_rows),
        };
        let options = GemmOptions { init, first_column: columns.start, lower_bound, prefetch_target };
        for lhs in shared_lhs.iter().chain(&tile_lhs) {
            gemm_with_options(lhs, weight, options, &mut tile);
        }
        if !fused {
            apply_epilogue(backend, tile, residual.map(|residual| residual.slice(rows, columns)), activation);
        }
    });
    output
}

fn apply_epilogue(backend: Backend, mut tile: MatrixMut, residual: Option<Matrix>, activation: Activation) {
    with_simd!(backend.isa, |V| {
        for row in 0..tile.row_count() {
            let values = tile.row(row);
            for column in iter_strips(values.len()) {
                let mut value = V::load(values, column);
                if let Some(residual) = residual {
                    value = value + V::load(residual.row(row), column);
                }
                apply_activation(activation, value).store(values, column);
            }
        }
    });
}

/// Inputs of the backward pass. A gradient is computed only if the operand that it depends on is `Some`.
pub struct Backward<'a> {
    pub backend: Backend,
    pub inputs: usize,
    pub outputs: usize,
    /// The activation, and its input for [`activation_backward`].
    pub activation: Option<(Activation, Matrix<'a>)>,
    /// `[outputs, inputs]`; required for the gradient of x.
    pub weight: Option<&'a PackedRhs>,
    /// Required for the gradient of the weight.
    pub x: Option<Matrix<'a>>,
    pub has_bias: bool,
}

impl Backward<'_> {
    /// Returns the gradients of x, the weight and the bias.
    pub fn run(&self, mut gradient: Vec<f32>) -> [Option<Vec<f32>>; 3] {
        let Self { inputs, outputs, .. } = *self;
        let rows = gradient.len() / outputs;
        let band_rows = get_reduction_task_rows(rows, 128);
        let mut grad_x = self.weight.map(|_| allocate_uninit(rows * inputs));
        let mut x_bands = grad_x.iter_mut().flat_map(|grad_x| grad_x.chunks_mut(band_rows * inputs));
        let tasks =
            gradient.chunks_mut(band_rows * outputs).enumerate().map(|(band, rows)| (band, rows, x_bands.next()));
        let partial_sums =
            run_tasks(2 * rows * inputs * outputs / MULTIPLY_ADDS_PER_CYCLE, tasks, |(band, gradient, grad_x)| {
                self.run_band(band * band_rows, gradient, grad_x.map(|grad_x| MatrixMut::new(grad_x, inputs)))
            });
        let (grad_weight, grad_bias): (Vec<_>, Vec<_>) = partial_sums.into_iter().unzip();
        [
            grad_x,
            self.x.map(|_| reduce_partial_sums(outputs * inputs, grad_weight)),
            self.has_bias.then(|| reduce_partial_sums(outputs, grad_bias)),
        ]
    }

    fn run_band(&self, first_row: usize, gradient: &mut [f32], mut grad_x: Option<MatrixMut>) -> (Vec<f32>, Vec<f32>) {
        let Self { backend, inputs, outputs, .. } = *self;
        let mut grad_weight = allocate_uninit(self.x.map_or(0, |_| outputs * inputs));
        let mut grad_bias = vec![0.0; outputs];
        for local_rows in split_range(gradient.len() / outputs, BACKWARD_ROWS) {
            let rows = first_row + local_rows.start..first_row + local_rows.end;
            let (gradient, next_gradients) =
                gradient[local_rows.start * outputs..].split_at_mut(local_rows.len() * outputs);
            if let Some((activation, input)) = self.activation {
                activation_backward(backend.isa, activation, input.slice_rows(rows.clone()), gradient);
            }
            let gradient = Matrix::new(gradient, outputs);
            if let Some((weight, grad_x)) = self.weight.zip(grad_x.as_mut()) {
                let options = GemmOptions {
                    prefetch_target: self.x.map_or(&[], |x| x.get_memory_range(rows.clone())),
                    ..GemmOptions::DEFAULT
                };
                gemm_with_options(
                    &PackedLhs::new(backend, gradient),
                    weight,
                    options,
                    &mut grad_x.slice_rows(local_rows.clone()),
                );
            }
            if let Some(x) = self.x {
                let (lhs, rhs) =
                    (PackedLhs::from_transposed(backend, gradient), PackedRhs::new(backend, x.slice_rows(rows)));
                let (init, prefetch_target) = (
                    Accumulator::zero_if(local_rows.start == 0),
                    &next_gradients[..next_gradients.len().min(gradient.len())],
                );
                gemm_with_options(
                    &lhs,
                    &rhs,
                    GemmOptions { init, prefetch_target, ..GemmOptions::DEFAULT },
                    &mut MatrixMut::new(&mut grad_weight, inputs),
                );
            }
            if self.has_bias {
                add_column_sums(backend.isa, gradient, &mut grad_bias);
            }
        }
        (grad_weight, grad_bias)
    }
}
