//! The list decoder's network. Texts and rows are packed without padding, so the cost is linear in their total length.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::Tensor;
use groundcap_kernels::points::NONE;
use groundcap_kernels::{Activation, Backend, Index, Lengths, Linear};
use rayon::prelude::*;

use super::rows::{Query, RANK_FEATURE_COUNT, RELATION_FEATURE_COUNT, ROW_FEATURE_COUNT};
use super::words::ParsedText;
use crate::gctr::config::TransformerConfig;
use crate::layers::{AttentionBlock, FeedForwardBlock, Keys, LayerNorm, LinearWeights, Mlp, upload_matrix};
use crate::var_builder::VarBuilder;
use crate::{Config, Result};

/// Length of the attention sequences into which texts are packed. A mask blocks attention between texts.
const SEQUENCE_LENGTH: usize = 32;
const MASKED_BIAS: f32 = -1e4;
/// The attention biases of keys on the side opposite to a head's direction, and of the start token.
const OPPOSITE_SIDE_BIAS: f32 = -8.0;
const START_TOKEN_BIAS: f32 = -2.0;
const WORD_FLAG_COUNT: usize = 5;

/// The columns of [`EncodedTexts::tag_logits`]. A name is tagged at its last word.
#[derive(Clone, Copy)]
pub enum WordTag {
    Head,
    Anchor,
}

/// The columns of a layer's row logits.
#[derive(Clone, Copy)]
pub enum RowOutput {
    /// The row's mention refers to its object.
    Referent,
    /// The object is a candidate of the mention's last superlative, such as "nearest".
    Candidate,
}

impl RowOutput {
    pub const COUNT: usize = 2;
}

pub struct EncodedTexts {
    /// `[tokens, width]`.
    features: Tensor,
    /// `[tokens, 2]`, by [`WordTag`].
    pub tag_logits: Tensor,
    /// For each text, the token index of its first word.
    pub offsets: Vec<usize>,
}

pub struct ListNetwork {
    backend: Backend,
    heads: usize,
    text_width: usize,
    /// Projections of the embeddings of the current, previous and next word.
    word_projections: Vec<Linear>,
    flag_projection: Linear,
    word_norm: LayerNorm,
    text_layers: Vec<(AttentionBlock, FeedForwardBlock)>,
    tag_head: Linear,
    mention_pairs: Mlp,
    input: GatedMlp,
    input_mention: Linear,
    input_features: Linear,
    input_norm: LayerNorm,
    input_feed_forward: FeedForwardBlock,
    layers: Vec<RowLayer>,
    /// One output head for the input block, and one per layer.
    output_heads: Vec<Linear>,
}

/// An MLP whose hidden units are gated by a projection of the text features.
struct GatedMlp {
    backend: Backend,
    hidden: Mlp,
    gate: Linear,
    output: Linear,
}

struct RowLayer {
    ranks: GatedMlp,
    relations: GatedMlp,
    norm: LayerNorm,
    feed_forward: FeedForwardBlock,
}

impl GatedMlp {
    /// `widths` lists the input feature width, followed by each hidden layer's width.
    fn new(weights: &VarBuilder, widths: &[usize], width: usize) -> Result<Self> {
        let hidden_width = widths[widths.len() - 1];
        Ok(Self {
            backend: weights.backend,
            hidden: Mlp::new(&weights.push_prefix("hidden"), widths, Activation::Relu)?,
            gate: LinearWeights::load_packed_linear(&weights.push_prefix("gate"), width, hidden_width)?,
            // The layer has no bias, so the output of a row without relations is independent of the batch.
            output: LinearWeights::without_bias(&weights.push_prefix("output"), hidden_width, width)?.pack(weights)?,
        })
    }

    /// Row i of `features` is gated by row `indices[i]` of `texts`.
    fn compute_hidden_activations(&self, features: &Tensor, texts: &Tensor, indices: &Index) -> Result<Tensor> {
        let gates = self.backend.index_select(&self.gate.forward(texts, Activation::None)?, indices)?;
        Ok((self.hidden.forward(features)? * gates)?)
    }

    fn forward(&self, features: &Tensor, texts: &Tensor, indices: &Index) -> Result<Tensor> {
        Ok(self.output.forward(&self.compute_hidden_activations(features, texts, indices)?, Activation::None)?)
    }
}

fn build_feed_forward(weights: &VarBuilder, config: &TransformerConfig) -> Result<FeedForwardBlock> {
    FeedForwardBlock::new(&weights.push_prefix("ffn"), &weights.push_prefix("ffn_norm"), config)
}

impl ListNetwork {
    pub const MODULE: &str = "list_decoder";

    pub(crate) fn build(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let (weights, transformer) = (weights.push_prefix(Self::MODULE), &config.transformer);
        let (width, prefix) = (transformer.width, |name: &str| weights.push_prefix(name));
        let build_linear = |name, inputs, outputs| LinearWeights::load_packed_linear(&prefix(name), inputs, outputs);
        let build_text_layer = |layer: VarBuilder, _| {
            let attention =
                AttentionBlock::new(&layer.push_prefix("attention"), &layer.push_prefix("norm"), transformer)?;
            Ok((attention, build_feed_forward(&layer, transformer)?))
        };
        let build_row_layer = |layer: VarBuilder, _| {
            Ok(RowLayer {
                ranks: GatedMlp::new(&layer.push_prefix("ranks"), &[RANK_FEATURE_COUNT, width.div_ceil(2)], width)?,
                relations: GatedMlp::new(
                    &layer.push_prefix("relations"),
                    &[RELATION_FEATURE_COUNT, width, width],
                    width,
                )?,
                norm: LayerNorm::new(&layer.push_prefix("norm"), width)?,
                feed_forward: build_feed_forward(&layer, transformer)?,
            })
        };
        Ok(Self {
            backend: weights.backend,
            heads: transformer.heads,
            text_width: config.text_width,
            word_projections: prefix("words")
                .build_list(3, |layer, _| LinearWeights::load_packed_linear(&layer, config.text_width, width))?,
            flag_projection: build_linear("word_flags", WORD_FLAG_COUNT, width)?,
            word_norm: LayerNorm::new(&prefix("word_norm"), width)?,
            text_layers: prefix("text").build_list(transformer.encoder_layers, build_text_layer)?,
            tag_head: build_linear("tag_head", width, 2)?,
            mention_pairs: Mlp::new(&prefix("mention_pairs"), &[2 * width, 2 * width, width], Activation::None)?,
            input: GatedMlp::new(&prefix("input.gated"), &[ROW_FEATURE_COUNT, width], width)?,
            input_mention: build_linear("input.mention", width, width)?,
            input_features: build_linear("input.features", ROW_FEATURE_COUNT, width)?,
            input_norm: LayerNorm::new(&prefix("input.norm"), width)?,
            input_feed_forward: build_feed_forward(&prefix("input"), transformer)?,
            layers: prefix("layers").build_list(transformer.decoder_layers, build_row_layer)?,
            output_heads: prefix("output_heads").build_list(transformer.decoder_layers + 1, |layer, _| {
                LinearWeights::load_packed_linear(&layer, width, RowOutput::COUNT)
            })?,
        })
    }

    /// `perturb` may add noise to the embedding of each distinct word, whose values have a root mean square of 1.
    pub fn encode_texts(&self, texts: &[&ParsedText], mut perturb: impl FnMut(&mut [f32])) -> Result<EncodedTexts> {
        let backend = self.backend;
        let (length, starts) = pack_sequences(&texts.iter().map(|text| text.words.len() + 1).collect::<Vec<_>>());
        let sequence_count = starts.iter().max().map_or(1, |start| start / length + 1);
        let token_count = sequence_count * length;

        // The table starts with an unused row, so that it is not empty for a text without words.
        let (mut table, mut table_rows) = (vec![0.0; self.text_width], HashMap::new());
        let (mut rows, mut flags) = (vec![NONE; token_count + 2], vec![[0.0; WORD_FLAG_COUNT]; token_count]);
        let mut biases = vec![MASKED_BIAS; token_count * self.heads * length];
        for (text, &start) in texts.iter().zip(&starts) {
            flags[start][0] = 3.0;
            for (token, word) in (start + 1..).zip(&text.words) {
                rows[token + 1] = *table_rows.entry(Arc::as_ptr(&word.embedding)).or_insert_with(|| {
                    let offset = table.len();
                    table.extend(word.embedding.iter().map(|value| value * (self.text_width as f32).sqrt()));
                    perturb(&mut table[offset..]);
                    (offset / self.text_width) as u32
                });
                let word_flags = [false, word.name_length > 0, word.name_length > 1, word.is_modifier, word.is_plural];
                flags[token] = word_flags.map(|flag| 2.0 * f32::from(flag));
            }
            let (sequence, first) = (start / length, start % length);
            for (head, query) in (0..self.heads).flat_map(|head| (0..=text.words.len()).map(move |query| (head, query)))
            {
                let row = &mut biases[((sequence * self.heads + head) * length + first + query) * length + first..];
                (0..=text.words.len()).for_each(|key| row[key] = compute_position_bias(head, query, key));
            }
        }
        let table = Tensor::from_vec(table, ((), self.text_width), backend.device())?;
        let mut x = self.flag_projection.forward(&upload_matrix(&flags, backend)?, Activation::None)?;
        for (projection, shift) in self.word_projections.iter().zip([1, 0, 2]) {
            // A start token has no embedding and no neighbours, which separates the texts of a sequence.
            let indices = (1..=token_count).map(|slot| if rows[slot] == NONE { NONE } else { rows[slot + shift - 1] });
            let indices = indices.collect();
            x = backend.add(&x, &backend.index_select(&projection.forward(&table, Activation::None)?, &indices)?)?;
        }
        let mut x = self.word_norm.forward(&x)?.reshape((sequence_count, length, ()))?;
        let bias = Tensor::from_vec(biases, (sequence_count, self.heads, length, length), backend.device())?;
        let lengths = Lengths::from(vec![length; sequence_count]);
        for (attention, feed_forward) in &self.text_layers {
            let keys = Keys { bias: Some(&bias), ..Keys::new(&x, &lengths) };
            x = feed_forward.forward(&attention.forward_cross(&x, None, keys)?)?;
        }
        let features = x.flatten_to(1)?;
        let tag_logits = self.tag_head.forward(&features, Activation::None)?;
        Ok(EncodedTexts { features, tag_logits, offsets: starts.iter().map(|start| start + 1).collect() })
    }

    /// Returns each layer's logits, `[rows, 2]` indexed by [`RowOutput`], as a tensor and on the host. `queries[i]`
    /// belongs to text i, and trailing texts may have no query. The result is empty if the row count is 0.
    pub fn score_rows(&self, texts: &EncodedTexts, queries: &[&Query]) -> Result<Vec<(Tensor, Vec<f32>)>> {
        let (backend, RowIndices { mention_tokens, row_mentions, pair_mentions, relation_pairs, relation_rows }) =
            (self.backend, RowIndices::new(&texts.offsets, queries));
        let (row_count, has_relations) = (row_mentions.len(), !relation_rows.is_empty());
        if row_count == 0 {
            return Ok(Vec::new());
        }
        let [mention_tokens, row_mentions, relation_pairs, relation_rows] =
            [mention_tokens, row_mentions, relation_pairs, relation_rows].map(Index::from);
        let mentions = backend.index_select(&texts.features, &mention_tokens)?;
        let encode_pairs = || -> Result<Tensor> {
            let shape = (pair_mentions.len() / 2, ());
            self.mention_pairs.forward(&backend.index_select(&mentions, &pair_mentions.into())?.reshape(shape)?)
        };
        let pairs = has_relations.then(encode_pairs).transpose()?;

        let features: Vec<_> = queries.iter().flat_map(|query| query.row_features.iter().copied()).collect();
        let features = upload_matrix(&features, backend)?;
        let additive = backend.add(
            &backend.index_select(&self.input_mention.forward(&mentions, Activation::None)?, &row_mentions)?,
            &self.input_features.forward(&features, Activation::None)?,
        )?;
        let x = self
            .input_norm
            .forward_with_residual(&self.input.forward(&features, &mentions, &row_mentions)?, &additive)?;
        let mut x = self.input_feed_forward.forward(&x)?;
        let mut outputs = Vec::new();
        for (index, head) in self.output_heads.iter().enumerate() {
            let logits = head.forward(&x, Activation::None)?;
            outputs.push((logits.clone(), logits.detach().flatten_all()?.to_vec1::<f32>()?));
            let Some(layer) = self.layers.get(index) else { break };
            let (ranks, relations) = compute_layer_features(queries, &outputs[index].1);
            let mut update = layer.ranks.forward(&upload_matrix(&ranks, backend)?, &mentions, &row_mentions)?;
            if let Some(pairs) = &pairs {
                let hidden = layer.relations.compute_hidden_activations(
                    &upload_matrix(&relations, backend)?,
                    pairs,
                    &relation_pairs,
                )?;
                let summed = backend.pool_sum(&hidden, &relation_rows, row_count)?;
                update = backend.add(&update, &layer.relations.output.forward(&summed, Activation::None)?)?;
            }
            x = layer.feed_forward.forward(&layer.norm.forward_with_residual(&update, &x)?)?;
        }
        Ok(outputs)
    }
}

/// The gather indices of a batch. A relation is a pair of a row and another mention of the same text.
#[derive(Default)]
struct RowIndices {
    mention_tokens: Vec<u32>,
    row_mentions: Vec<u32>,
    /// Two mentions per pair.
    pair_mentions: Vec<u32>,
    relation_pairs: Vec<u32>,
    relation_rows: Vec<u32>,
}

impl RowIndices {
    fn new(text_offsets: &[usize], queries: &[&Query]) -> Self {
        let mut indices = Self::default();
        for (query, text_offset) in queries.iter().zip(text_offsets) {
            let (first_mention, first_row) = (indices.mention_tokens.len(), indices.row_mentions.len());
            for (mention, other) in query.iter_mention_pairs() {
                let rows = query.mentions[mention].1.clone();
                indices.relation_pairs.extend(rows.clone().map(|_| indices.pair_mentions.len() as u32 / 2));
                indices.relation_rows.extend(rows.map(|row| (first_row + row) as u32));
                indices.pair_mentions.extend([mention, other].map(|mention| (first_mention + mention) as u32));
            }
            for (word, rows) in &query.mentions {
                indices.row_mentions.extend(rows.clone().map(|_| indices.mention_tokens.len() as u32));
                indices.mention_tokens.push((text_offset + word) as u32);
            }
        }
        indices
    }
}

/// Returns the rank features of all rows and the features of all relations, given the previous layer's `logits`.
fn compute_layer_features(
    queries: &[&Query],
    logits: &[f32],
) -> (Vec<[f32; RANK_FEATURE_COUNT]>, Vec<[f32; RELATION_FEATURE_COUNT]>) {
    let probabilities: Vec<f32> = logits.iter().copied().map(crate::sigmoid).collect();
    let mut remaining = probabilities.as_chunks().0;
    let take_rows = |query: &&Query| remaining.split_off(..query.row_objects.len()).unwrap_or_default();
    let (ranks, relations): (Vec<_>, Vec<_>) =
        (queries.par_iter().zip(queries.iter().map(take_rows).collect::<Vec<_>>()))
            .with_min_len(16)
            .map(|(query, rows)| (query.compute_rank_features(rows), query.compute_relation_features(rows)))
            .unzip();
    (ranks.concat(), relations.concat())
}

/// Packs items of `lengths` into sequences by first fit. Returns the sequence length and each item's flat start index.
fn pack_sequences(lengths: &[usize]) -> (usize, Vec<usize>) {
    let max_length = lengths.iter().copied().max().unwrap_or(1);
    let length = max_length.max(SEQUENCE_LENGTH.min(lengths.iter().sum()));
    let mut used_lengths: Vec<usize> = Vec::new();
    let place_item = |&item_length: &usize| {
        let sequence = used_lengths.iter().position(|used| used + item_length <= length).unwrap_or(used_lengths.len());
        used_lengths.resize(used_lengths.len().max(sequence + 1), 0);
        used_lengths[sequence] += item_length;
        sequence * length + used_lengths[sequence] - item_length
    };
    (length, lengths.iter().map(place_item).collect())
}

/// As in ALiBi, the bias decreases linearly with distance, with a smaller slope for each successive pair of heads. Even
/// heads attend to the left, and odd heads to the right.
fn compute_position_bias(head: usize, query: usize, key: usize) -> f32 {
    let slope = 0.8 / (1u32 << (2 * (head / 2)).min(16)) as f32;
    match key {
        0 => START_TOKEN_BIAS,
        _ if key != query && (key < query) != head.is_multiple_of(2) => OPPOSITE_SIDE_BIAS,
        _ => -slope * key.abs_diff(query) as f32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_texts_do_not_overlap_or_cross_sequences() {
        assert_eq!(pack_sequences(&[20, 20, 12, 5, 8]), (32, vec![0, 32, 20, 52, 64]));
        assert_eq!(pack_sequences(&[7]), (7, vec![0]));
        assert_eq!(pack_sequences(&[3, 40]), (40, vec![0, 40]));
    }
}
