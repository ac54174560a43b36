//! The listener's attention and PReLU blocks.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Attention, Backend, Epilogue, Lengths, Linear};

use crate::Result;
use crate::d3net::config::HEADS;
use crate::layers::{Dropout, LayerNorm, LinearWeights, NormedLinear};
use crate::var_builder::VarBuilder;
use crate::var_map::Init;

/// `LayerNorm(x + MultiHeadAttention(x, keys))`. The attention may be narrower than `x`.
pub struct AttentionBlock {
    backend: Backend,
    /// The query, key, value and output projections.
    layers: [Linear; 4],
    dropout: Dropout,
    norm: LayerNorm,
}

impl AttentionBlock {
    pub fn new(weights: &VarBuilder, width: usize, inner: usize, dropout: f32) -> Result<Self> {
        let layer = |name: &str, shape: [usize; 2]| {
            let scope = weights.push_prefix("attention").push_prefix(name);
            let weight = scope.get_tensor("weight", &shape, Init::Uniform((6.0 / (width + inner) as f32).sqrt()))?;
            LinearWeights { weight, bias: Some(scope.get_tensor("bias", &shape[..1], Init::Constant(0.0))?) }
                .pack(&scope)
        };
        let [query, key, value] = ["fc_q", "fc_k", "fc_v"].map(|name| layer(name, [inner, width]));
        Ok(Self {
            backend: weights.backend,
            layers: [query?, key?, value?, layer("fc_o", [width, inner])?],
            dropout: Dropout::new(weights, dropout),
            norm: LayerNorm::new(&weights.push_prefix("layer_norm"), width)?,
        })
    }

    pub fn forward(&self, x: &Tensor, keys: &Tensor, lengths: &Lengths, bias: Option<&Tensor>) -> Result<Tensor> {
        let map = |layer: usize, x| self.layers[layer].forward(x, Activation::None);
        let options = Attention { heads: HEADS, key_lengths: Some(lengths), bias, ..Attention::default() };
        let mixed = self.backend.attention(&map(0, x)?, &map(1, keys)?, &map(2, keys)?, &options)?;
        self.norm.forward_with_residual(&self.dropout.forward(map(3, &mixed)?)?, x)
    }
}

/// A linear layer, a batch norm and a PReLU.
pub struct PreluBlock {
    linear: NormedLinear,
    slope: Tensor,
}

impl PreluBlock {
    /// The three modules are numbered from `first`. `slopes` is 1 or the number of outputs.
    pub fn new(weights: &VarBuilder, first: usize, [inputs, outputs]: [usize; 2], slopes: usize) -> Result<Self> {
        Ok(Self {
            linear: NormedLinear::new(
                LinearWeights::new(&weights.push_prefix(first), inputs, outputs)?,
                &weights.push_prefix(first + 1),
            )?,
            slope: weights.push_prefix(first + 2).get_tensor("weight", &[slopes], Init::Constant(0.25))?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.linear.forward(x, &Epilogue::default())?;
        let below = x.detach().lt(0.0)?.to_dtype(x.dtype())?;
        Ok((&x + (&x * below)?.broadcast_mul(&(&self.slope - 1.0)?)?)?)
    }
}
