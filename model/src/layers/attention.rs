//! The post-norm attention and feed-forward blocks of the cross-encoder and the decoder.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Attention, Backend, Lengths, Linear, Projection, split_rows};

use super::{Dropout, LayerNorm, LinearWeights};
use crate::Result;
use crate::gctr::config::TransformerConfig;
use crate::var_builder::VarBuilder;
use crate::var_map::Init;

/// The key and value inputs of an attention block. Tensors are `[batch, length, width]`.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    /// Input of both the key and the value projection.
    pub tokens: &'a Tensor,
    /// A positional encoding that is added for the keys, but not for the values.
    pub position: Option<&'a Tensor>,
    /// Number of unpadded keys in each batch item.
    pub lengths: &'a Lengths,
    /// Attention bias of `[scenes, heads, queries, keys]`, added to the scores.
    pub bias: Option<&'a Tensor>,
}

impl<'a> Keys<'a> {
    pub fn new(tokens: &'a Tensor, lengths: &'a Lengths) -> Self {
        Self { tokens, position: None, lengths, bias: None }
    }
}

/// `LN(x + MHA(queries, keys, values))`.
pub(crate) struct AttentionBlock {
    backend: Backend,
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    dropout: Dropout,
    norm: LayerNorm,
}

impl AttentionBlock {
    pub fn new(weights: &VarBuilder, norm: &VarBuilder, config: &TransformerConfig) -> Result<Self> {
        let width = config.width;
        let xavier = Init::Uniform((6.0 / (4 * width) as f32).sqrt());
        let weight = weights.get_tensor("in_proj_weight", &[3 * width, width], xavier)?;
        let bias = weights.get_tensor("in_proj_bias", &[3 * width], Init::Constant(0.0))?;
        let (weight_chunks, bias_chunks) = (split_rows::<3>(&weight)?, split_rows::<3>(&bias)?);
        let create_projection = |index: usize| {
            LinearWeights { weight: weight_chunks[index].clone(), bias: Some(bias_chunks[index].clone()) }.pack(weights)
        };
        let out = weights.push_prefix("out_proj");
        let out_bias = Some(out.get_tensor("bias", &[width], Init::Constant(0.0))?);
        Ok(Self {
            backend: weights.backend,
            heads: config.heads,
            query: create_projection(0)?,
            key: create_projection(1)?,
            value: create_projection(2)?,
            output: LinearWeights { bias: out_bias, ..LinearWeights::without_bias(&out, width, width)? }
                .pack(weights)?,
            dropout: Dropout::new(weights, config.dropout),
            norm: LayerNorm::new(norm, width)?,
        })
    }

    /// Cross-attention whose query input is `x + position`.
    pub fn forward_cross(&self, x: &Tensor, position: Option<&Tensor>, keys: Keys) -> Result<Tensor> {
        let attention = Attention {
            heads: self.heads,
            key_lengths: Some(keys.lengths),
            causal: false,
            bias: keys.bias,
            dropout: self.dropout.next_mask(),
        };
        let [q, k, v] = self.backend.project_qkv([
            Projection { layer: &self.query, x, addend: position },
            Projection { layer: &self.key, x: keys.tokens, addend: keys.position },
            Projection { layer: &self.value, x: keys.tokens, addend: None },
        ])?;
        let attended = self.backend.attention(&q, &k, &v, &attention)?;
        self.norm.forward_with_residual(&self.dropout.forward(self.output.forward(&attended, Activation::None)?)?, x)
    }

    /// Self-attention in which `position` is added to the queries and keys, but not to the values.
    pub fn forward_self(
        &self,
        x: &Tensor,
        position: &Tensor,
        lengths: &Lengths,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.forward_cross(x, Some(position), Keys { tokens: x, position: Some(position), lengths, bias })
    }
}

/// `LN(x + FFN(x))`.
pub(crate) struct FeedForwardBlock {
    first: Linear,
    second: Linear,
    dropout: Dropout,
    norm: LayerNorm,
}

impl FeedForwardBlock {
    pub fn new(weights: &VarBuilder, norm: &VarBuilder, config: &TransformerConfig) -> Result<Self> {
        Ok(Self {
            first: LinearWeights::load_packed_linear(&weights.push_prefix(0), config.width, config.feed_forward)?,
            second: LinearWeights::load_packed_linear(&weights.push_prefix(3), config.feed_forward, config.width)?,
            dropout: Dropout::new(weights, config.dropout),
            norm: LayerNorm::new(norm, config.width)?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = self.dropout.forward(self.first.forward(x, Activation::Relu)?)?;
        self.norm.forward_with_residual(&self.dropout.forward(self.second.forward(&hidden, Activation::None)?)?, x)
    }
}
