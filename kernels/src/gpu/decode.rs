//! Beam search steps on a GPU. No launch argument depends on the step index, so one CUDA graph serves every step.

use candle_core::{DType, Result, Tensor, bail};

use super::Gpu;
use super::launch::{BLOCK, WARP, WIDE_BLOCK, args, arguments, as_rows};
use crate::cpu::decode::BeamChoice;
use crate::tensor_view::TensorView;
use crate::{SearchPlan, TopTokens};

/// Must equal the constant in `cuda/decode.cu`.
const MAX_CACHED_LOGITS: usize = 4096;

pub struct Cache {
    gpu: Gpu,
    entries: Tensor,
    ancestry: Tensor,
    capacity: usize,
    steps: usize,
}

/// For each row, the top `count` tokens followed by the extra token.
struct TopK {
    tokens: Tensor,
    log_probs: Tensor,
    count: usize,
}

pub struct Choices {
    pub tokens: Tensor,
    pub parents: Tensor,
    scores: Tensor,
}

pub struct Search {
    gpu: Gpu,
    pub current: Choices,
    history: Choices,
    /// For each beam, the index of the next step.
    pub positions: Tensor,
}

arguments! {
    Cache => |value, gpu, slot| {
        args![as_rows(&value.entries), value.ancestry, value.capacity, value.steps].write(gpu, slot)
    };
    TopK => |value, gpu, slot| args![value.tokens, value.log_probs, value.count].write(gpu, slot);
    Choices => |value, gpu, slot| args![value.tokens, value.parents, value.scores].write(gpu, slot);
}

impl Cache {
    pub fn new(gpu: Gpu, capacity: usize, steps: usize, width: usize) -> Result<Self> {
        let (entries, ancestry) = (
            gpu.allocate_f32((steps, capacity, 2 * width))?,
            gpu.allocate_dedicated_zeros((steps + 1, capacity), DType::U32)?,
        );
        Ok(Self { gpu, entries, ancestry, capacity, steps })
    }

    pub fn reorder(&self, parents: &crate::Index) -> Result<()> {
        let scratch = self.gpu.allocate_uninit((self.steps + 1, parents.len()), DType::U32)?;
        let arguments = args![self, scratch, parents.to_gpu(self.gpu)?, parents.len()];
        self.gpu.launch("reorder_cache", [self.steps + 1, 1, 1], BLOCK, arguments)
    }

    pub fn attend(&self, output: &Tensor, qkv: &TensorView, heads: usize) -> Result<()> {
        if heads * self.steps > MAX_CACHED_LOGITS {
            bail!(
                "cached_attention: heads ({heads}) * steps ({}) must be at most {MAX_CACHED_LOGITS} on a GPU",
                self.steps
            )
        }
        let arguments = args![as_rows(output), qkv, self, heads, qkv.width / 3 / heads];
        self.gpu.launch("cached_attention", [qkv.rows, 1, 1], BLOCK, arguments)
    }
}

impl TopK {
    fn new(gpu: Gpu, logits: &TensorView, count: usize, extra_token: u32) -> Result<Self> {
        let shape = (logits.rows, count + 1);
        let top = Self { tokens: gpu.allocate_uninit(shape, DType::U32)?, log_probs: gpu.allocate_f32(shape)?, count };
        gpu.launch("top_k_tokens", [logits.rows, 1, 1], BLOCK, args![top, logits, logits.width, extra_token])?;
        Ok(top)
    }
}

impl Gpu {
    pub fn top_k_tokens(self, logits: &TensorView, count: usize, extra_token: u32) -> Result<Vec<TopTokens>> {
        let top = TopK::new(self, logits, count, extra_token)?;
        let parse_row = |(tokens, log_probs): (Vec<u32>, Vec<f32>)| TopTokens {
            extra_log_prob: log_probs[count],
            best: tokens.into_iter().zip(log_probs).take(count).collect(),
        };
        Ok(top.tokens.to_vec2()?.into_iter().zip(top.log_probs.to_vec2()?).map(parse_row).collect())
    }
}

impl Search {
    pub fn new(gpu: Gpu, plan: SearchPlan) -> Result<Self> {
        if plan.beams * plan.beams > WIDE_BLOCK {
            bail!("beam search: beams ({}) must be at most {} on a GPU", plan.beams, WIDE_BLOCK.isqrt())
        }
        let beams = plan.objects * plan.beams;
        let choices = |count: usize| -> Result<Choices> {
            let zeros = |dtype| gpu.allocate_dedicated_zeros(count, dtype);
            Ok(Choices { tokens: zeros(DType::U32)?, parents: zeros(DType::U32)?, scores: zeros(DType::F32)? })
        };
        Ok(Self {
            gpu,
            current: choices(beams)?,
            history: choices(plan.steps * beams)?,
            positions: gpu.allocate_dedicated_zeros(beams, DType::U32)?,
        })
    }

    pub fn extend(&self, plan: SearchPlan, logits: &TensorView) -> Result<()> {
        let top = TopK::new(self.gpu, logits, plan.beams, plan.end_token)?;
        let threads = (plan.beams * plan.beams).next_multiple_of(WARP);
        let arguments = args![self.current, self.history, self.positions, top, plan.steps, plan.end_token];
        self.gpu.launch("extend_beams", [plan.objects, 1, 1], threads, arguments)
    }

    /// Downloads each beam's selected token for every step.
    pub fn download_history(&self) -> Result<Vec<BeamChoice>> {
        let Choices { tokens, parents, scores } = &self.history;
        let choices = tokens.to_vec1()?.into_iter().zip(parents.to_vec1()?).zip(scores.to_vec1()?);
        Ok(choices.map(|((token, parent), score)| BeamChoice { token, parent, score }).collect())
    }
}
