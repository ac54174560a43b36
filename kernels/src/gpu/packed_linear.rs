//! Inference of linear layers with a small row count, on packed bf16 weights. cuBLAS is faster only for large row
//! counts.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::launch::{Argument, MIN_BLOCKS, WARP, args, arguments, as_rows};
use crate::Activation;
use crate::tensor_view::TensorView;

const MAX_ROWS: usize = 2048;
/// Must equal `LINEAR_STEP` in `cuda/linear.cu`.
const STEP: usize = 32;
/// Maximum number of problems per launch.
const MAX_PROBLEMS: usize = 3;

/// One `LINEAR_KERNEL` of `cuda/linear.cu`.
struct Tiling {
    kernel: &'static str,
    rows: usize,
    outputs: usize,
    unroll: usize,
    max_warps: usize,
}

/// Ordered from the largest tile to the smallest.
const TILINGS: [Tiling; 3] = [
    Tiling { kernel: "linear_32x32", rows: 32, outputs: 32, unroll: 1, max_warps: 9 },
    Tiling { kernel: "linear_16x32", rows: 16, outputs: 32, unroll: 2, max_warps: 12 },
    Tiling { kernel: "linear_16x16", rows: 16, outputs: 16, unroll: 2, max_warps: 16 },
];

#[derive(Clone)]
pub struct PackedWeight {
    fragments: Tensor,
    outputs: usize,
}

impl PackedWeight {
    /// Returns `None` in f32 precision, and for a `weight` whose rows are not aligned.
    pub fn new(gpu: Gpu, weight: &TensorView) -> Result<Option<Self>> {
        if !(gpu.allows_bf16 && gpu.is_quad_aligned(weight)?) {
            return Ok(None);
        }
        let value_count = weight.rows.next_multiple_of(STEP) * weight.width.next_multiple_of(STEP);
        let fragments = gpu.allocate_uninit(value_count / 2, DType::U32)?;
        gpu.launch_1d("pack_weight", value_count / 8, args![fragments, weight, weight.rows, weight.width])?;
        Ok(Some(Self { fragments, outputs: weight.rows }))
    }
}

/// The operands of `activation((x + addend)·weightᵀ + bias + residual)`.
pub struct LinearProblem {
    pub gpu: Gpu,
    pub x: TensorView,
    pub addend: Option<TensorView>,
    pub residual: Option<TensorView>,
    pub weight: PackedWeight,
    pub bias: Option<TensorView>,
    pub activation: Activation,
}

/// A problem and its output tensor, as one kernel argument.
struct KernelArgument<'a>(&'a LinearProblem, &'a Tensor);

arguments! {
    KernelArgument<'_> => |KernelArgument(problem, output), gpu, slot| {
        let LinearProblem { x, addend, residual, weight, bias, activation, .. } = problem;
        let bias = bias.as_ref().map(TensorView::tensor);
        args![as_rows(*output), x, addend, residual, weight.fragments, bias, x.rows, x.width,
            weight.outputs, activation]
            .write(gpu, slot)
    };
}

impl LinearProblem {
    /// Returns `None` if `x` has too many rows, or an input is not aligned.
    pub fn into_supported(self) -> Result<Option<Self>> {
        let mut is_supported = self.x.rows <= MAX_ROWS;
        for input in self.addend.iter().chain([&self.x]) {
            is_supported &= self.gpu.is_quad_aligned(input)?;
        }
        Ok(is_supported.then_some(self))
    }

    pub fn run(self) -> Result<Tensor> {
        let [output] = Self::run_linear_batch([self])?;
        Ok(output)
    }

    pub fn run_linear_batch<const N: usize>(problems: [Self; N]) -> Result<[Tensor; N]> {
        const { assert!(0 < N && N <= MAX_PROBLEMS) };
        let gpu = problems[0].gpu;
        let outputs = problems.iter().map(|problem| gpu.allocate_f32(problem.x.replace_width(problem.weight.outputs)));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;

        let get_grids = |tiling: &Tiling| {
            let get_grid =
                |Self { x, weight, .. }: &Self| [weight.outputs.div_ceil(tiling.outputs), x.rows.div_ceil(tiling.rows)];
            problems.each_ref().map(get_grid)
        };
        let fills_gpu = |tiling: &&Tiling| get_grids(tiling).iter().map(|[x, y]| x * y).sum::<usize>() >= MIN_BLOCKS;
        let tiling = TILINGS.iter().find(fills_gpu).unwrap_or(&TILINGS[TILINGS.len() - 1]);
        let [x, y] = get_grids(tiling).into_iter().fold([0, 0], |[x, y], grid| [x.max(grid[0]), y.max(grid[1])]);
        let tile_count = tiling.rows / 16 * tiling.outputs / 8;
        let warp_count = problems[0].x.width.div_ceil(STEP * tiling.unroll).clamp(tile_count, tiling.max_warps);

        let [first, second, third] =
            std::array::from_fn(|index| KernelArgument(&problems[index % N], &outputs[index % N]));
        let arguments: [&dyn Argument; MAX_PROBLEMS] = [&first, &second, &third];
        gpu.launch(tiling.kernel, [x, y, N], warp_count * WARP, &arguments)?;
        Ok(std::array::from_fn(|index| outputs[index].clone()))
    }
}
