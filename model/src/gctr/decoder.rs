//! One layer of the query decoder.

use candle_core::Tensor;

use crate::gctr::config::TransformerConfig;
use crate::layers::{AttentionBlock, FeedForwardBlock};
use crate::var_builder::VarBuilder;
use crate::{Result, Sequence};

/// The cross-encoder's output, with one batch item per text.
pub(crate) struct Fused {
    pub seeds: Sequence,
    /// Positional encoding of the seeds.
    pub position: Tensor,
    pub text: Sequence,
}

pub(crate) struct DecoderLayer {
    self_attention: AttentionBlock,
    text_attention: AttentionBlock,
    seed_attention: Option<AttentionBlock>,
    feed_forward: FeedForwardBlock,
}

impl DecoderLayer {
    /// `attends_to_seeds` is false if the queries are the seeds, because self-attention then covers them.
    pub fn new(weights: &VarBuilder, config: &TransformerConfig, attends_to_seeds: bool) -> Result<Self> {
        let block =
            |attention, norm| AttentionBlock::new(&weights.push_prefix(attention), &weights.push_prefix(norm), config);
        Ok(Self {
            self_attention: block("self_attn", "norm1")?,
            text_attention: block("cross_l", "norm_l")?,
            seed_attention: attends_to_seeds.then(|| block("cross_v", "norm_v")).transpose()?,
            feed_forward: FeedForwardBlock::new(&weights.push_prefix("ffn"), &weights.push_prefix("norm2"), config)?,
        })
    }

    pub fn forward(
        &self,
        queries: &mut Sequence,
        position: &Tensor,
        bias: Option<&Tensor>,
        fused: &Fused,
    ) -> Result<()> {
        let mut x = self.self_attention.forward_self(&queries.tokens, position, &queries.lengths, bias)?;
        x = self.text_attention.forward_cross(&x, Some(position), fused.text.as_keys())?;
        if let Some(seed_attention) = &self.seed_attention {
            x = seed_attention.forward_cross(&x, Some(position), fused.seeds.as_keys())?;
        }
        queries.tokens = self.feed_forward.forward(&x)?;
        Ok(())
    }
}
