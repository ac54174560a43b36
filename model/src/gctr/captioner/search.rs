//! Greedy decoding and beam search with a KV cache, batched over objects.

use candle_core::Tensor;
use groundcap_kernels::{Hypothesis, Index, KvCache, PackedKeyValues, SearchPlan};

use super::{CaptionInputs, Captioner, END};
use crate::Result;

/// The KV caches of a decoding run.
struct DecoderState<'a> {
    captioner: &'a Captioner,
    subjects: &'a CaptionInputs,
    context: Vec<PackedKeyValues>,
    caches: Vec<KvCache>,
}

impl<'a> DecoderState<'a> {
    /// Allocates caches for `beams` beams per object.
    fn new(captioner: &'a Captioner, caption_inputs: &'a CaptionInputs, beams: usize) -> Result<Self> {
        let (Captioner { config, backend, .. }, lengths) = (captioner, &caption_inputs.context_lengths);
        let cache = |_| backend.create_kv_cache(lengths.len() * beams, config.steps, config.width);
        let pack = |[keys, values]: &[Tensor; 2]| backend.pack_key_values(keys, values, config.heads, Some(lengths));
        let context = caption_inputs.context.iter().map(pack).collect::<Result<_, _>>()?;
        Ok(Self {
            captioner,
            subjects: caption_inputs,
            context,
            caches: (0..config.layers).map(cache).collect::<Result<_, _>>()?,
        })
    }

    /// Returns each row's next-token logits, given its last token, its parent row and its position in the caption. In
    /// the first step `tokens` is `None`, and the prefix is used.
    fn forward_step(&mut self, tokens: Option<&Index>, parents: &Index, positions: &Index) -> Result<Tensor> {
        let Captioner { config, backend, words: token_table, positions: position_table, .. } = self.captioner;
        self.caches.iter_mut().try_for_each(|cache| cache.reorder(parents))?;
        let x = tokens.map_or(Ok(self.subjects.prefix.clone()), |tokens| backend.index_select(token_table, tokens))?;
        let shape = (self.subjects.context_lengths.len(), (), config.width);
        self.captioner.forward_layers(
            backend.add(&x, &backend.index_select(position_table, positions)?)?.reshape(shape)?,
            |layer, projected| Ok(backend.cached_attention(projected, &mut self.caches[layer], config.heads)?),
            |layer, queries| Ok(self.context[layer].attend(queries)?),
        )
    }
}

impl Captioner {
    /// Greedy decoding: returns each object's argmax token at every step, excluding the end token.
    pub fn decode_greedy(&self, caption_inputs: &CaptionInputs) -> Result<Vec<Vec<u32>>> {
        let (mut state, objects) = (DecoderState::new(self, caption_inputs, 1)?, caption_inputs.context_lengths.len());
        let (mut captions, mut last_tokens, rows) = (vec![Vec::new(); objects], None, (0..objects as u32).collect());
        for step in 0..self.config.steps as u32 {
            if captions.iter().all(|words| words.contains(&END)) {
                break;
            }
            let logits = state.forward_step(last_tokens.as_ref(), &rows, &vec![step; objects].into())?;
            let words: Vec<u32> = self.backend.top_k_tokens(&logits, 1, END)?.iter().map(|top| top.best[0].0).collect();
            captions.iter_mut().zip(&words).for_each(|(caption, &word)| caption.push(word));
            last_tokens = Some(words.into());
        }
        Ok(captions.into_iter().map(|words| words.into_iter().take_while(|&word| word != END).collect()).collect())
    }

    /// Returns up to `beams` finished captions per object, in descending order of score. Inference only.
    pub fn beam_search(&self, caption_inputs: &CaptionInputs) -> Result<Vec<Vec<Hypothesis>>> {
        let partitions = self.backend.map_partitions(caption_inputs.context_lengths.len(), |objects| {
            self.run_partition_beam_search(&caption_inputs.slice_objects(objects)?)
        });
        Ok(partitions.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    fn run_partition_beam_search(&self, caption_inputs: &CaptionInputs) -> Result<Vec<Vec<Hypothesis>>> {
        let (objects, beams, steps) = (caption_inputs.context_lengths.len(), self.config.beams, self.config.steps);
        let mut state = DecoderState::new(self, caption_inputs, beams)?;
        let mut search = self.backend.create_beam_search(SearchPlan { objects, beams, steps, end_token: END })?;
        let mut step = || -> Result<()> {
            let logits = state.forward_step(search.tokens.as_ref(), &search.parents, &search.positions)?;
            Ok(search.extend(&logits)?)
        };
        // The first step has one row per object. All later steps have equal shapes, so a GPU can replay them.
        step()?;
        self.backend.repeat_step(steps - 1, step)?;
        Ok(search.finish()?)
    }
}
