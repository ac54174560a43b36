//! Autoregressive decoding: attention with a KV cache, top-k selection and beam search. Inference only.

use candle_core::{Result, Tensor, bail};

use crate::cpu::decode::{self, BeamChoice};
use crate::gpu::decode::{Cache, Search};
use crate::graph::{Output, record_inference_op};
use crate::tensor_view::TensorView;
use crate::{Backend, Index};

/// One layer's KV cache. Reordering beams updates only their ancestry indices, and never moves keys or values.
pub struct KvCache {
    width: usize,
    rows: usize,
    max_rows: usize,
    remaining_steps: usize,
    storage: CacheStorage,
}

enum CacheStorage {
    Host {
        /// Key-value rows of each step.
        steps: Vec<Vec<f32>>,
        /// For each current beam, its row index in every step.
        ancestry: Vec<Vec<u32>>,
    },
    Gpu(Cache),
}

impl KvCache {
    /// Reorders the beams so that row r extends the previous row `parents[r]`. The row count may change.
    pub fn reorder(&mut self, parents: &Index) -> Result<()> {
        parents.check_bounds("reorder", "parent", self.rows)?;
        if parents.len() > self.max_rows {
            bail!("reorder: beam count ({}) exceeds the cache capacity ({})", parents.len(), self.max_rows)
        }
        match &mut self.storage {
            CacheStorage::Gpu(cache) => cache.reorder(parents)?,
            CacheStorage::Host { ancestry, .. } => {
                let reordered =
                    parents.to_host()?.iter().map(|&parent| ancestry.get(parent as usize).cloned()).collect();
                let Some(reordered) = reordered else { bail!("reorder: a parent index is NONE") };
                *ancestry = reordered;
            }
        }
        self.rows = parents.len();
        Ok(())
    }
}

/// The top-k next tokens of one row.
#[derive(Clone, Debug, PartialEq)]
pub struct TopTokens {
    /// Token ids and log-probabilities in descending order; ties go to the lowest id.
    pub best: Vec<(u32, f32)>,
    /// Log-probability of the `extra_token` argument.
    pub extra_log_prob: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct SearchPlan {
    pub objects: usize,
    /// Beams per object.
    pub beams: usize,
    pub steps: usize,
    /// End-of-sequence token. It is ignored in the first step, and forced in the last.
    pub end_token: u32,
}

/// A finished beam.
#[derive(Clone, Debug, PartialEq)]
pub struct Hypothesis {
    /// Token ids, including the end token.
    pub tokens: Vec<u32>,
    /// Mean log-probability of the tokens, or their sum after [`BeamSearch::finish_without_length_normalisation`].
    pub score: f32,
}

/// A batched beam search. The first step has one row per object, and later steps have one row per beam.
pub struct BeamSearch {
    backend: Backend,
    plan: SearchPlan,
    /// Last token of each row; `None` before the first step.
    pub tokens: Option<Index>,
    /// For each row, the row of the previous step that it extends.
    pub parents: Index,
    /// For each row, the index of the next step.
    pub positions: Index,
    history: History,
}

/// Each beam's selected token for every step so far.
enum History {
    Host(Vec<BeamChoice>),
    Gpu(Box<Search>),
}

impl BeamSearch {
    /// Advances the search by one step, given each row's next-token `logits`.
    pub fn extend(&mut self, logits: &Tensor) -> Result<()> {
        let (plan, values, rows) = (self.plan, TensorView::new("beam search: logits", logits)?, self.parents.len());
        if values.rows != rows || values.width < plan.beams.max(plan.end_token as usize + 1) {
            bail!("beam search: logits {:?} must have {rows} rows and cover the tokens of {plan:?}", logits.dims())
        }
        self.backend.resolve_gpu(&[Some(logits)])?;
        (self.tokens, self.parents, self.positions) = match &mut self.history {
            History::Gpu(search) => {
                search.extend(plan, &values)?;
                let index = |rows: &Tensor, upper_bound| Index::from_gpu(rows.clone(), upper_bound);
                let (tokens, parents) =
                    (index(&search.current.tokens, values.width), index(&search.current.parents, rows));
                (Some(tokens), parents, index(&search.positions, plan.steps))
            }
            History::Host(history) => {
                let (beams, logits) = (plan.objects * plan.beams, values.read());
                let (step, top) = (
                    history.len() / beams,
                    decode::top_k_tokens(self.backend.isa, logits.as_matrix(), plan.beams, plan.end_token as usize),
                );
                let next = decode::extend_beams(plan, step, &history[history.len().saturating_sub(beams)..], top);
                history.extend(&next);
                let collect_field = |get_field: fn(&BeamChoice) -> u32| next.iter().map(get_field).collect();
                (
                    Some(collect_field(|choice| choice.token)),
                    collect_field(|choice| choice.parent),
                    vec![step as u32 + 1; beams].into(),
                )
            }
        };
        Ok(())
    }

    /// Returns up to `beams` finished hypotheses per object, in descending order of mean log-probability.
    pub fn finish(self) -> Result<Vec<Vec<Hypothesis>>> {
        self.rank_hypotheses(|sum, length| sum / length as f32)
    }

    /// Like [`BeamSearch::finish`], without length normalisation.
    pub fn finish_without_length_normalisation(self) -> Result<Vec<Vec<Hypothesis>>> {
        self.rank_hypotheses(|sum, _| sum)
    }

    fn rank_hypotheses(self, score: fn(f32, usize) -> f32) -> Result<Vec<Vec<Hypothesis>>> {
        Ok(match self.history {
            History::Host(history) => decode::collect_hypotheses(self.plan, &history, score),
            History::Gpu(search) => decode::collect_hypotheses(self.plan, &search.download_history()?, score),
        })
    }
}

impl Backend {
    /// Creates a KV cache whose initial and maximum row count is `rows`.
    pub fn create_kv_cache(&self, rows: usize, steps: usize, width: usize) -> Result<KvCache> {
        let storage = match self.gpu {
            Some(gpu) => CacheStorage::Gpu(Cache::new(gpu, rows, steps, width)?),
            None => CacheStorage::Host { steps: Vec::new(), ancestry: vec![Vec::new(); rows] },
        };
        Ok(KvCache { width, rows, max_rows: rows, remaining_steps: steps, storage })
    }

    pub fn create_beam_search(&self, plan: SearchPlan) -> Result<BeamSearch> {
        let history = match self.gpu {
            _ if [plan.objects, plan.beams, plan.steps].contains(&0) => {
                bail!("beam search: objects, beams and steps must be positive, got {plan:?}")
            }
            Some(gpu) => History::Gpu(Search::new(gpu, plan)?.into()),
            None => History::Host(Vec::new()),
        };
        let (parents, positions) = ((0..plan.objects as u32).collect(), vec![0; plan.objects].into());
        Ok(BeamSearch { backend: *self, plan, tokens: None, parents, positions, history })
    }

    /// Appends the keys and values of `qkv` (`[rows, 3 * width]`) to `cache`, and attends over each row's cached steps.
    pub fn cached_attention(&self, qkv: &Tensor, cache: &mut KvCache, heads: usize) -> Result<Tensor> {
        let (rows, width, grad_inputs) = (cache.rows, cache.width, [Some(qkv)]);
        let values = TensorView::with_width("cached_attention: qkv", qkv, 3 * width)?;
        if values.rows != rows || heads == 0 || !width.is_multiple_of(heads) {
            bail!(
                "cached_attention: qkv {:?} must have {rows} rows, and heads ({heads}) must divide width ({width})",
                qkv.dims()
            )
        }
        let Some(remaining_steps) = cache.remaining_steps.checked_sub(1) else {
            bail!("cached_attention: the cache is full")
        };
        cache.remaining_steps = remaining_steps;
        match (self.resolve_gpu(&grad_inputs)?, &mut cache.storage) {
            (Some(gpu), CacheStorage::Gpu(cache)) => {
                let output = Output::new(gpu, values.replace_width(width), grad_inputs)?;
                cache.attend(&output.values, &values, heads)?;
                output.without_backward("cached_attention")
            }
            (None, CacheStorage::Host { steps, ancestry }) => {
                let guard = values.read();
                let matrix = guard.as_matrix();
                steps.push((0..rows).map(|row| &matrix.row(row)[width..]).collect::<Vec<_>>().concat());
                ancestry.iter_mut().zip(0..).for_each(|(ancestors, row)| ancestors.push(row));
                let output =
                    decode::cached_attention(self.isa, matrix.slice(0..rows, 0..width), steps, ancestry, heads);
                record_inference_op("cached_attention", output, values.replace_width(width), grad_inputs)
            }
            _ => bail!("cached_attention: device mismatch between cache and qkv"),
        }
    }

    /// Returns each row's top `count` tokens (all, if the vocabulary is smaller), and the log-probability of
    /// `extra_token`.
    pub fn top_k_tokens(&self, logits: &Tensor, count: usize, extra_token: u32) -> Result<Vec<TopTokens>> {
        let values = TensorView::new("top_k_tokens: logits", logits)?;
        if extra_token as usize >= values.width {
            bail!("top_k_tokens: extra_token ({extra_token}) is out of range for {} tokens", values.width)
        }
        match self.resolve_gpu(&[Some(logits)])? {
            Some(gpu) => gpu.top_k_tokens(&values, count.min(values.width), extra_token),
            None => Ok(decode::top_k_tokens(
                self.isa,
                values.read().as_matrix(),
                count.min(values.width),
                extra_token as usize,
            )),
        }
    }
}
