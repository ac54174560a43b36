//! The caption head: a small GPT-2 that is prefixed with an object query and cross-attends to the nearby seeds.

mod layer;
mod search;
mod vocabulary;

use std::ops::Range;

use candle_core::Tensor;
use groundcap_kernels::{Activation, Attention, Backend, Lengths, Linear, points};

pub use groundcap_kernels::Hypothesis;
pub use vocabulary::{END, PADDING, START, UNKNOWN, Vocabulary};

use crate::gctr::config::{CaptionerConfig, TransformerConfig};
use crate::gctr::network::{Grounded, Seeds};
use crate::layers::{Dropout, LayerNorm, LinearWeights, Mlp};
use crate::var_builder::VarBuilder;
use crate::var_map::{Init, Role};
use crate::{Result, Trace};
use layer::Layer;

pub struct Captioner {
    config: CaptionerConfig,
    backend: Backend,
    trace: Trace,
    prefix: (Linear, LayerNorm, Linear),
    context: Mlp,
    words: Tensor,
    positions: Tensor,
    dropout: Dropout,
    layers: Vec<Layer>,
    norm: LayerNorm,
    logits: Linear,
}

/// The captioner's inputs for a batch of objects.
pub struct CaptionInputs {
    /// `[objects, width]`; replaces the embedding of the start token.
    prefix: Tensor,
    /// Each layer's keys and values of the nearest seeds, both `[objects, seeds, width]`.
    context: Vec<[Tensor; 2]>,
    context_lengths: Lengths,
}

impl CaptionInputs {
    fn slice_objects(&self, objects: Range<usize>) -> Result<Self> {
        let narrow = |tensor: &Tensor| tensor.narrow(0, objects.start, objects.len());
        let context =
            self.context.iter().map(|[keys, values]| Ok([narrow(keys)?, narrow(values)?])).collect::<Result<_>>()?;
        Ok(Self {
            prefix: narrow(&self.prefix)?,
            context,
            context_lengths: self.context_lengths[objects].to_vec().into(),
        })
    }
}

impl Captioner {
    pub(crate) fn new(weights: &VarBuilder, transformer: &TransformerConfig, config: CaptionerConfig) -> Result<Self> {
        let (width, gpt, prefix) =
            (config.width, weights.push_prefix("transformer.transformer"), weights.push_prefix("feature_projector"));
        let words = gpt.get_tensor("wte.weight", &[config.vocabulary, width], Init::Normal(0.02))?;
        Ok(Self {
            config,
            backend: weights.backend,
            trace: weights.trace.clone(),
            prefix: (
                LinearWeights::load_packed_linear(&prefix.push_prefix(0), transformer.width, width)?,
                LayerNorm::new(&prefix.push_prefix(1), width)?,
                LinearWeights::load_packed_linear(&prefix.push_prefix(3), width, width)?,
            ),
            context: Mlp::new(
                &weights.push_prefix("context_projector"),
                &[transformer.width, width, width],
                Activation::Relu,
            )?,
            positions: gpt.get_tensor_with_role(
                "wpe.weight",
                &[config.positions, width],
                Init::Sinusoid,
                Role::Fixed,
            )?,
            dropout: Dropout::new(weights, transformer.dropout),
            layers: gpt
                .push_prefix("h")
                .build_list(config.layers, |layer, _| Layer::new(&layer, &config, transformer.dropout))?,
            norm: LayerNorm::new(&gpt.push_prefix("ln_f"), width)?,
            logits: LinearWeights { weight: words.clone(), bias: None }.pack(weights)?,
            words,
        })
    }

    /// Computes the inputs for the `selected` queries of `grounded`, each given as (text index, query index).
    pub fn prepare_inputs(
        &self,
        seeds: &Seeds,
        grounded: &Grounded,
        selected: &[(usize, usize)],
    ) -> Result<CaptionInputs> {
        let (texts, queries, _) = grounded.hidden.dims3()?;
        let rows = selected.iter().map(|(text, row)| (text * queries + row) as u32).collect();
        let hidden = self.backend.index_select(&grounded.hidden.flatten_to(1)?, &rows)?;
        let (first, norm, second) = &self.prefix;
        let prefix =
            second.forward(&norm.forward(&first.forward(&hidden, Activation::None)?)?.relu()?, Activation::None)?;
        self.trace.record_tensor("caption.prefix", &prefix);

        let fused = self.config.fused;
        let table = self.context.forward(if fused { &grounded.fused_seeds } else { &seeds.features.tokens })?;
        self.trace.record_tensor("caption.context_table", &table);
        let (scene_of_text, slots, count) = (seeds.map_texts_to_scenes(texts)?, table.dim(1)?, self.config.context);
        let (mut rows, mut context_lengths, query_seeds) = (Vec::new(), Vec::new(), grounded.get_query_seeds()?);
        for &(text, row) in selected {
            let (scene, seed) = (scene_of_text[text], query_seeds[text][row] as usize);
            let nearest = find_nearest_seeds(&seeds.positions[scene], seed, count);
            context_lengths.push(nearest.len());
            let first = slots * if fused { text } else { scene };
            rows.extend(nearest.iter().cycle().take(count).map(|&seed| (first + seed) as u32));
        }
        let rows = rows.into();
        let context = self.layers.iter().map(|layer| {
            let keys_and_values = layer.project_context(&table)?.flatten_to(1)?;
            let (neighbours, width) = (self.backend.index_select(&keys_and_values, &rows)?, self.config.width);
            let neighbours = neighbours.reshape((selected.len(), count, 2 * width))?;
            Ok([neighbours.narrow(2, 0, width)?, neighbours.narrow(2, width, width)?])
        });
        Ok(CaptionInputs { prefix, context: context.collect::<Result<_>>()?, context_lengths: context_lengths.into() })
    }

    /// Teacher forcing: returns the logits `[objects, length, vocabulary]` that predict each token of `targets`
    /// (`[objects, length]`) from the preceding ones.
    pub fn forward_teacher_forced(&self, caption_inputs: &CaptionInputs, targets: &Tensor) -> Result<Tensor> {
        let (objects, length) = targets.dims2()?;
        let input_ids = targets.narrow(1, 0, length - 1)?.flatten_all()?;
        let words = self.words.index_select(&input_ids, 0)?.reshape((objects, length - 1, self.config.width))?;
        let x = Tensor::cat(&[&caption_inputs.prefix.unsqueeze(1)?, &words], 1)?;
        let x = self.dropout.forward(x.broadcast_add(&self.positions.narrow(0, 0, length)?)?)?;
        let options =
            || Attention { heads: self.config.heads, dropout: self.dropout.next_mask(), ..Default::default() };
        let attend = |_, projected: &Tensor| {
            let slice_qkv = |index: usize| projected.narrow(2, index * self.config.width, self.config.width);
            Ok(self.backend.attention(
                &slice_qkv(0)?,
                &slice_qkv(1)?,
                &slice_qkv(2)?,
                &Attention { causal: true, ..options() },
            )?)
        };
        self.forward_layers(x, attend, |layer, queries| {
            let ([keys, values], key_lengths) = (&caption_inputs.context[layer], Some(&caption_inputs.context_lengths));
            Ok(self.backend.attention(queries, keys, values, &Attention { key_lengths, ..options() })?)
        })
    }

    /// Maps token embeddings `[objects, rows, width]` to logits. `self_attend` and `cross_attend` compute each layer's
    /// self-attention and cross-attention.
    fn forward_layers(
        &self,
        mut x: Tensor,
        mut self_attend: impl FnMut(usize, &Tensor) -> Result<Tensor>,
        cross_attend: impl Fn(usize, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&x, |projected| self_attend(index, projected), |queries| cross_attend(index, queries))?;
        }
        Ok(self.logits.forward(&self.norm.forward(&x)?, Activation::None)?)
    }
}

/// Returns the indices of up to `count` positions nearest to `positions[seed]`, including `seed`.
fn find_nearest_seeds(positions: &[[f32; 3]], seed: usize, count: usize) -> Vec<usize> {
    let nearest = points::query_nearest_neighbours(positions, &positions[seed..=seed], count);
    nearest.into_iter().filter(|&seed| seed != points::NONE).map(|seed| seed as usize).collect()
}
