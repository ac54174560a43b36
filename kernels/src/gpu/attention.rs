//! Multi-head attention on a GPU.

use candle_core::{Result, Tensor, bail};

use super::Gpu;
use super::launch::{Arguments, MIN_BLOCKS, WARP, args, arguments, as_rows};
use crate::cpu::attention::Plan;
use crate::graph::Output;
use crate::tensor_view::TensorView;

const THREADS: usize = 128;
const ROWS_PER_BLOCK: usize = 16;
/// Block size limits of `cuda/attention_mma.cu`. Warps that are assigned no keys still write part of the output.
const MIN_MMA_THREADS: usize = 128;
const MAX_MMA_THREADS: usize = 256;

/// For each maximum head size, the names of the forward kernel and of the two backward kernels.
const KERNELS: [(usize, [&str; 3]); 3] = [
    (16, ["attend_16", "queries_backward_16", "keys_backward_16"]),
    (36, ["attend_36", "queries_backward_36", "keys_backward_36"]),
    (64, ["attend_64", "queries_backward_64", "keys_backward_64"]),
];

pub struct Attention {
    pub plan: Plan,
    pub qkv: [TensorView; 3],
    pub bias: Option<TensorView>,
    /// `None` if no key is masked.
    pub key_lengths: Option<Tensor>,
}

arguments! {
    Attention => |Attention { plan, qkv: [q, k, v], bias, key_lengths }, gpu, slot| {
        let Plan { dropout, heads, head_size, queries, keys, items_per_bias, causal, .. } = *plan;
        args![q, k, v, bias, key_lengths, dropout, heads, head_size, queries, keys, items_per_bias, causal]
            .write(gpu, slot)
    };
}

impl Attention {
    /// Launches the kernel `name` over `row_count` rows for each head of each batch item.
    fn launch(&self, gpu: Gpu, name: &'static str, row_count: usize, arguments: Arguments) -> Result<()> {
        let grid = [row_count.div_ceil(ROWS_PER_BLOCK), self.plan.heads, self.plan.key_lengths.len()];
        gpu.launch(name, grid, THREADS, &[args![self], arguments].concat())
    }

    fn can_use_tensor_cores(&self, gpu: Gpu) -> Result<bool> {
        let Plan { head_size, causal, dropout, .. } = self.plan;
        let is_plain = self.bias.is_none() && dropout.is_none() && !causal && head_size.is_multiple_of(4);
        self.qkv.iter().try_fold(gpu.allows_bf16 && is_plain, |is_supported, values| {
            Ok(is_supported && gpu.is_quad_aligned(values)?)
        })
    }

    fn launch_on_tensor_cores(&self, gpu: Gpu, output: &Tensor) -> Result<()> {
        let Plan { heads, head_size, queries, keys, .. } = self.plan;
        let items = self.plan.key_lengths.len();
        // A larger block reuses each key for more queries, but the grid needs at least `MIN_BLOCKS` blocks for
        // occupancy.
        let (name, queries_per_block) = match head_size {
            49.. => ("attend_mma_16x64", 16),
            _ if keys > MAX_MMA_THREADS && queries / 64 * heads * items >= MIN_BLOCKS => ("attend_mma_64x48", 64),
            _ => ("attend_mma_16x48", 16),
        };
        let thread_count = keys.next_multiple_of(WARP).clamp(MIN_MMA_THREADS, MAX_MMA_THREADS);
        gpu.launch(
            name,
            [queries.div_ceil(queries_per_block), heads, items],
            thread_count,
            args![self, as_rows(output)],
        )
    }

    /// `grad_inputs` holds q, k, v and the bias.
    pub fn run(self, gpu: Gpu, grad_inputs: [Option<&Tensor>; 4]) -> Result<Tensor> {
        let Plan { heads, head_size, queries, keys, .. } = self.plan;
        let Some((_, [forward, for_queries, for_keys])) =
            KERNELS.into_iter().find(|(max_head_size, _)| head_size <= *max_head_size)
        else {
            bail!("attention: head size ({head_size}) must be at most 64 on a GPU")
        };
        let (output, softmax_count) =
            (Output::new(gpu, self.qkv[0].tensor().shape(), grad_inputs)?, self.qkv[0].rows * heads);
        let (attended, log_sum_exps) =
            (output.values.clone(), gpu.allocate_f32_if(output.requires_grad(), softmax_count)?);
        if !output.requires_grad() && self.can_use_tensor_cores(gpu)? {
            self.launch_on_tensor_cores(gpu, &attended)?;
        } else {
            self.launch(gpu, forward, queries, args![as_rows(&attended), log_sum_exps])?;
        }
        output.with_backward(move |gradient, [.., needs_grad_bias]| {
            let allocate_like = |input: &TensorView| gpu.allocate_f32(&input.size());
            let (grad_q, grad_k, grad_v) =
                (allocate_like(&self.qkv[0])?, allocate_like(&self.qkv[1])?, allocate_like(&self.qkv[2])?);
            let grad_bias =
                gpu.allocate_zeros_if(needs_grad_bias, &self.bias.as_ref().map_or([0; 2], TensorView::size))?;
            let means = gpu.allocate_f32(softmax_count)?;
            let shared = args![as_rows(&attended), as_rows(&gradient), log_sum_exps, means];
            self.launch(gpu, for_queries, queries, args![shared, as_rows(&grad_q), as_rows(&grad_bias)])?;
            self.launch(gpu, for_keys, keys, args![shared, as_rows(&grad_k), as_rows(&grad_v)])?;
            Ok([Some(grad_q), Some(grad_k), Some(grad_v), grad_bias])
        })
    }
}
