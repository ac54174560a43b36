//! The listener: a GRU text encoder, fused with the proposals by attention.

mod layers;

use candle_core::{DType, Tensor};
use groundcap_kernels::points::NONE;
use groundcap_kernels::{Activation, Backend, Index, Lengths, Linear};
use groundcap_scene::OrientedBox;

use super::config::{HEADS, ListenerConfig};
use super::gru::Gru;
use super::{Config, END, MASKED_LOGIT, MAX_WORDS, PADDING, Proposals, START};
use crate::Result;
use crate::layers::{Dropout, LayerNorm, LinearWeights, Mlp};
use crate::var_builder::VarBuilder;
use layers::{AttentionBlock, PreluBlock};

/// The number of relative-geometry features of a pair of boxes.
const PAIR_WIDTH: usize = 7;

pub struct Listener {
    backend: Backend,
    config: ListenerConfig,
    /// The number of slots, if attention is unmasked.
    unmasked_slots: Option<usize>,
    words: Tensor,
    text_gru: Gru,
    classifier: (Linear, Dropout),
    text: (Linear, Dropout, LayerNorm, AttentionBlock),
    embedding: (PreluBlock, Linear),
    geometry: Option<Mlp>,
    self_attention: Vec<AttentionBlock>,
    cross_attention: Vec<AttentionBlock>,
    head: ([PreluBlock; 2], Linear),
}

/// A tokenised sentence and the index of its scene, which must have at least one proposal.
#[derive(Clone, Debug)]
pub struct Text {
    pub scene: usize,
    /// Token ids, including the start and end tokens.
    pub ids: Vec<u32>,
}

pub struct ListenerOutput {
    /// `[texts, slots]`. The proposals of a text's scene occupy the first slots.
    pub scores: Tensor,
    /// `[texts, classes]`: the class of each text's target.
    pub class_logits: Tensor,
}

impl Text {
    /// Truncates `words` at the first `END` token or at `MAX_WORDS`, and adds the `START` and `END` tokens.
    pub fn new(scene: usize, words: &[u32]) -> Self {
        let words = words.iter().copied().take_while(|&word| word != END).take(MAX_WORDS);
        Self { scene, ids: [START].into_iter().chain(words).chain([END]).collect() }
    }
}

/// Returns the `[items, max_length]` gather indices that pad consecutive items of `lengths` rows with `NONE`.
fn build_padding_indices(lengths: &[usize], max_length: usize) -> Index {
    let starts = lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)));
    let item = |(start, &length): (usize, &usize)| {
        (0..max_length).map(move |at| if at < length { (start + at) as u32 } else { NONE })
    };
    starts.zip(lengths).flat_map(item).collect()
}

impl Listener {
    pub(super) fn new(
        weights: &VarBuilder,
        model_config: &Config,
        config: ListenerConfig,
        words: Tensor,
    ) -> Result<Self> {
        let (ListenerConfig { width, hidden, dropout, .. }, scope) = (config, weights.push_prefix("match"));
        let (embedding, head) = (scope.push_prefix("features_concat"), scope.push_prefix("match"));
        let pair = |name: &str| {
            scope.push_prefix(name).build_list(2, |weights, _| AttentionBlock::new(&weights, width, width, dropout))
        };
        let geometry = || Mlp::new(&scope.push_prefix("geometry"), &[PAIR_WIDTH, 24, 2 * HEADS], Activation::None);
        Ok(Self {
            backend: weights.backend,
            config,
            unmasked_slots: model_config.quirks.empty_slots.then_some(model_config.detector.slots),
            words,
            text_gru: Gru::new(&weights.push_prefix("lang.gru"), "_l0", model_config.word_width, hidden)?,
            classifier: (
                LinearWeights::load_packed_linear(
                    &weights.push_prefix("lang.lang_cls.0"),
                    hidden,
                    model_config.classes.len(),
                )?,
                Dropout::new(weights, config.class_dropout),
            ),
            text: (
                LinearWeights::load_packed_linear(&scope.push_prefix("lang_fc.0"), hidden, width)?,
                Dropout::new(weights, dropout),
                LayerNorm::new(&scope.push_prefix("lang_fc.3"), width)?,
                AttentionBlock::new(&scope.push_prefix("lang_self_attn"), width, width / 2, dropout)?,
            ),
            embedding: (
                PreluBlock::new(&embedding, 0, [model_config.proposal_width(), width], width)?,
                LinearWeights::load_packed_linear(&embedding.push_prefix(3), width, width)?,
            ),
            geometry: config.geometry.then(geometry).transpose()?,
            self_attention: pair("self_attn")?,
            cross_attention: pair("cross_attn")?,
            head: (
                [PreluBlock::new(&head, 0, [width; 2], 1)?, PreluBlock::new(&head, 3, [width; 2], 1)?],
                LinearWeights::load_packed_linear(&head.push_prefix(6), width, 1)?,
            ),
        })
    }

    /// `texts` must not be empty. With `use_copy_paste`, empty slots are filled with other scenes' proposals as
    /// distractors.
    pub fn forward(&self, proposals: &Proposals, texts: &[Text], use_copy_paste: bool) -> Result<ListenerOutput> {
        let (backend, plain) = (self.backend, Activation::None);
        let slots: Lengths = proposals.scenes.iter().map(|rows| self.unmasked_slots.unwrap_or(rows.len())).collect();
        let max_length = slots.iter().copied().max().unwrap_or(0);
        let filled =
            proposals.scenes.iter().zip(slots.iter()).flat_map(|(rows, &slots)| {
                rows.clone().map(|row| row as u32).chain(std::iter::repeat(NONE)).take(slots)
            });
        let x = self.embedding.0.forward(&backend.index_select(&proposals.features, &filled.collect())?)?;
        let x =
            backend.index_select(&self.embedding.1.forward(&x, plain)?, &build_padding_indices(&slots, max_length))?;
        let (x, [first_bias, second_bias]) =
            (x.reshape((slots.len(), max_length, ()))?, self.compute_attention_biases(proposals, &slots, max_length)?);
        let mut x = self.self_attention[0].forward(&x, &x, &slots, Some(&first_bias))?;
        if use_copy_paste && self.unmasked_slots.is_some() {
            x = backend
                .index_select(&x.flatten_to(1)?, &build_copy_paste_indices(proposals, max_length))?
                .reshape(x.shape())?;
        }
        let scenes: Index = texts.iter().map(|text| text.scene as u32).collect();
        let slots: Lengths = texts.iter().map(|text| slots[text.scene]).collect();
        let lengths: Lengths = texts.iter().map(|text| text.ids.len()).collect();
        let (words, class_logits) = self.encode_texts(texts, &lengths)?;
        let x = self.cross_attention[0].forward(&backend.index_select(&x, &scenes)?, &words, &lengths, None)?;
        let x = self.self_attention[1].forward(&x, &x, &slots, Some(&backend.index_select(&second_bias, &scenes)?))?;
        let x = self.cross_attention[1].forward(&x, &words, &lengths, None)?;
        // Exclude the padding rows from the statistics of the head's batch norms.
        let real = slots
            .iter()
            .enumerate()
            .flat_map(|(text, &slots)| (0..slots).map(move |at| (text * max_length + at) as u32));
        let x = backend.index_select(&x.flatten_to(1)?, &real.collect())?;
        let scores = self.head.1.forward(&self.head.0[1].forward(&self.head.0[0].forward(&x)?)?, plain)?;
        let indices = build_padding_indices(&slots, max_length);
        let mask = indices.to_host()?.iter().map(|&index| if index == NONE { MASKED_LOGIT } else { 0.0 });
        let scores =
            (backend.index_select(&scores, &indices)?.squeeze(1)? + Tensor::from_iter(mask, backend.device())?)?;
        Ok(ListenerOutput { scores: scores.reshape((texts.len(), max_length))?, class_logits })
    }

    /// Returns the token features, `[texts, max_length, width]`, and the class logits of each text.
    fn encode_texts(&self, texts: &[Text], lengths: &Lengths) -> Result<(Tensor, Tensor)> {
        let (backend, count, max_length) = (self.backend, texts.len(), lengths.iter().copied().max().unwrap_or(0));
        let mut states = vec![Tensor::zeros((count, self.config.hidden), DType::F32, backend.device())?];
        for step in 0..max_length {
            let ids = texts.iter().map(|text| text.ids.get(step).copied().unwrap_or(PADDING)).collect();
            states.push(self.text_gru.step(&backend.index_select(&self.words, &ids)?, &states[step])?);
        }
        let states = Tensor::stack(&states[1..], 1)?;
        let last = lengths.iter().enumerate().map(|(text, length)| (text * max_length + length - 1) as u32).collect();
        let class_logits =
            self.classifier.0.forward(&backend.index_select(&states.flatten_to(1)?, &last)?, Activation::None)?;
        let (linear, dropout, norm, attention) = &self.text;
        let words = norm.forward(&dropout.forward(linear.forward(&states, Activation::Relu)?)?)?;
        Ok((attention.forward(&words, &words, lengths, None)?, self.classifier.1.forward(class_logits)?))
    }

    /// Returns the bias of both self-attention layers, each `[scenes, heads, max_length, max_length]`.
    fn compute_attention_biases(
        &self,
        proposals: &Proposals,
        slots: &[usize],
        max_length: usize,
    ) -> Result<[Tensor; 2]> {
        let (mut proximity, mut pairs, device) = (Vec::new(), Vec::new(), self.backend.device());
        for (rows, &slots) in proposals.scenes.iter().zip(slots) {
            let mut boxes: Vec<OrientedBox> =
                proposals.objects[rows.clone()].iter().map(|proposal| proposal.bounds).collect();
            boxes.resize(max_length, OrientedBox::default());
            let weight = |a: &OrientedBox, b: &OrientedBox| 1.0 / (compute_centre_distance(a, b) + 0.01);
            let totals: Vec<f64> = boxes
                .iter()
                .map(|key| boxes[..slots.max(1)].iter().map(|other_box| weight(other_box, key)).sum())
                .collect();
            for query in &boxes {
                proximity.extend(boxes.iter().zip(&totals).map(|(key, total)| (weight(query, key) / total) as f32));
                pairs.extend(
                    self.geometry.iter().flat_map(|_| &boxes).flat_map(|key| compute_relative_geometry(query, key)),
                );
            }
        }
        let proximity =
            Tensor::from_vec(proximity, (slots.len(), 1, max_length, max_length), device)?.repeat((1, HEADS, 1, 1))?;
        let Some(geometry) = &self.geometry else { return Ok([proximity.clone(), proximity]) };
        let learnt =
            geometry.forward(&Tensor::from_vec(pairs, (slots.len(), max_length, max_length, PAIR_WIDTH), device)?)?;
        let layer = |layer: usize| learnt.narrow(3, layer * HEADS, HEADS)?.permute((0, 3, 1, 2))? + &proximity;
        Ok([layer(0)?, layer(1)?])
    }
}

fn compute_centre_distance(a: &OrientedBox, b: &OrientedBox) -> f64 {
    (0..3).map(|axis| (a.center[axis] - b.center[axis]).powi(2)).sum::<f64>().sqrt()
}

/// Returns the features of `key` relative to `query`, which are invariant to 90° rotations about z.
fn compute_relative_geometry(query: &OrientedBox, key: &OrientedBox) -> [f32; PAIR_WIDTH] {
    let gap = |axis: usize| {
        ((query.center[axis] - key.center[axis]).abs() - (query.size[axis] + key.size[axis]) / 2.0).max(0.0)
    };
    let (beside, above) = (gap(0).hypot(gap(1)), key.center[2] - query.center[2]);
    let values = [
        compute_centre_distance(query, key),
        beside,
        (beside + 0.05).ln(),
        gap(2),
        above,
        (5.0 * above).tanh(),
        4.0 * query.compute_hull_iou(key),
    ];
    values.map(|value| 2.0 * value as f32)
}

/// Returns each slot's source index: itself or, if it is empty, a proposal of a following scene.
fn build_copy_paste_indices(proposals: &Proposals, slots: usize) -> Index {
    let count = proposals.scenes.len();
    let list_scene_sources = |scene: usize| {
        let filled = (scene..scene + count).map(move |index| index % count);
        let filled = filled.flat_map(move |other| (0..proposals.scenes[other].len()).map(move |at| other * slots + at));
        filled.chain((scene * slots..).skip(proposals.objects.len())).take(slots).map(|slot| slot as u32)
    };
    (0..count).flat_map(list_scene_sources).collect()
}
