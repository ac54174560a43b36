//! The cross-encoder, which fuses seed and text features by bidirectional cross-attention.

use candle_core::Tensor;
use groundcap_kernels::Lengths;

use crate::gctr::config::TransformerConfig;
use crate::layers::{AttentionBlock, FeedForwardBlock, Keys};
use crate::text::TextEncoder;
use crate::var_builder::VarBuilder;
use crate::{Result, Trace};

/// A padded batch of seed or token features.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// `[batch, max_length, width]`.
    pub tokens: Tensor,
    pub lengths: Lengths,
}

impl Sequence {
    /// Encodes a batch of token id sequences with `encoder`.
    pub fn from_token_ids(encoder: &TextEncoder, texts: &[&[u32]]) -> Result<Self> {
        Ok(Self { tokens: encoder.encode(texts)?, lengths: texts.iter().map(|ids| ids.len()).collect() })
    }

    /// Encodes one text for [`Network::answer`](crate::Network::answer). On a GPU the result is padded.
    pub fn from_command(encoder: &TextEncoder, ids: &[u32]) -> Result<Self> {
        let (tokens, lengths) = encoder.encode_command(ids)?;
        Ok(Self { tokens, lengths })
    }

    pub(crate) fn as_keys(&self) -> Keys<'_> {
        Keys::new(&self.tokens, &self.lengths)
    }
}

pub(crate) struct CrossEncoder {
    layers: Vec<Layer>,
    trace: Trace,
}

struct Layer {
    seeds_self_attention: AttentionBlock,
    text_self_attention: AttentionBlock,
    text_cross_attention: AttentionBlock,
    text_feed_forward: FeedForwardBlock,
    seeds_cross_attention: AttentionBlock,
    seeds_feed_forward: FeedForwardBlock,
}

impl CrossEncoder {
    pub fn new(weights: &VarBuilder, config: &TransformerConfig) -> Result<Self> {
        let layers = weights.push_prefix("layers").build_list(config.encoder_layers, |layer, _| {
            let create_self_attention = |side: VarBuilder| {
                AttentionBlock::new(&side.push_prefix("self_attn"), &side.push_prefix("norm1"), config)
            };
            let cross = layer.push_prefix("cross_layer");
            Ok(Layer {
                seeds_self_attention: create_self_attention(layer.push_prefix("self_attention_visual"))?,
                text_self_attention: create_self_attention(layer.push_prefix("self_attention_lang"))?,
                text_cross_attention: AttentionBlock::new(
                    &cross.push_prefix("cross_lv"),
                    &cross.push_prefix("norm_lv"),
                    config,
                )?,
                text_feed_forward: FeedForwardBlock::new(
                    &cross.push_prefix("ffn_lv"),
                    &cross.push_prefix("norm_lv2"),
                    config,
                )?,
                seeds_cross_attention: AttentionBlock::new(
                    &cross.push_prefix("cross_vl"),
                    &cross.push_prefix("norm_vl"),
                    config,
                )?,
                seeds_feed_forward: FeedForwardBlock::new(
                    &cross.push_prefix("ffn_vl"),
                    &cross.push_prefix("norm_vl2"),
                    config,
                )?,
            })
        })?;
        Ok(Self { layers, trace: weights.trace.clone() })
    }

    /// Runs the first layer's self-attention among seeds, which is independent of the text.
    pub fn forward_seeds(&self, seeds: &Sequence, position: &Tensor, bias: Option<&Tensor>) -> Result<Sequence> {
        let tokens = self.layers[0].seeds_self_attention.forward_self(&seeds.tokens, position, &seeds.lengths, bias)?;
        Ok(Sequence { tokens, lengths: seeds.lengths.clone() })
    }

    /// Continues from [`CrossEncoder::forward_seeds`], and returns the fused seed and text features.
    pub fn fuse_text(
        &self,
        mut seeds: Sequence,
        position: &Tensor,
        mut text: Sequence,
    ) -> Result<(Sequence, Sequence)> {
        for (index, layer) in self.layers.iter().enumerate() {
            if index > 0 {
                seeds.tokens =
                    layer.seeds_self_attention.forward_self(&seeds.tokens, position, &seeds.lengths, None)?;
            }
            text.tokens = layer.text_self_attention.forward_cross(&text.tokens, None, text.as_keys())?;
            // Both cross-attentions take the other modality's features from before this update.
            let new_text = layer.text_cross_attention.forward_cross(&text.tokens, None, seeds.as_keys())?;
            let new_seeds = layer.seeds_cross_attention.forward_cross(&seeds.tokens, Some(position), text.as_keys())?;
            text.tokens = layer.text_feed_forward.forward(&new_text)?;
            seeds.tokens = layer.seeds_feed_forward.forward(&new_seeds)?;
            self.trace.record_tensor(format_args!("encoder{index}.seeds"), &seeds.tokens);
            self.trace.record_tensor(format_args!("encoder{index}.text"), &text.tokens);
        }
        Ok((seeds, text))
    }
}
