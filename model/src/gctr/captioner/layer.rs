//! One GPT-2 layer with cross-attention.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, Linear};

use crate::Result;
use crate::gctr::config::CaptionerConfig;
use crate::layers::{Dropout, LayerNorm, LinearWeights};
use crate::var_builder::VarBuilder;
use crate::var_map::Init;

pub(super) struct Layer {
    backend: Backend,
    dropout: Dropout,
    self_attention: Branch,
    cross_attention: Branch,
    context: Linear,
    feed_forward: Branch,
}

/// A pre-norm residual branch.
struct Branch {
    norm: LayerNorm,
    input: Linear,
    output: Linear,
}

/// Loads a GPT-2 `Conv1D` layer, whose weight is stored as `[inputs, outputs]`.
fn load_transposed_linear(weights: &VarBuilder, inputs: usize, outputs: usize, std: f32) -> Result<Linear> {
    let weight = weights.get_tensor("weight", &[inputs, outputs], Init::Normal(std))?.t()?.contiguous()?;
    LinearWeights { weight, bias: Some(weights.get_tensor("bias", &[outputs], Init::Constant(0.0))?) }.pack(weights)
}

impl Layer {
    pub fn new(weights: &VarBuilder, config: &CaptionerConfig, dropout: f32) -> Result<Self> {
        let width = config.width;
        let branch = |norm, module, input, [projected_width, inner_width]: [usize; 2]| -> Result<Branch> {
            let module = weights.push_prefix(module);
            Ok(Branch {
                norm: LayerNorm::new(&weights.push_prefix(norm), width)?,
                input: load_transposed_linear(&module.push_prefix(input), width, projected_width, 0.02)?,
                output: load_transposed_linear(&module.push_prefix("c_proj"), inner_width, width, 0.01)?,
            })
        };
        Ok(Self {
            backend: weights.backend,
            dropout: Dropout::new(weights, dropout),
            self_attention: branch("ln_1", "attn", "c_attn", [3 * width, width])?,
            cross_attention: branch("ln_cross_attn", "crossattention", "q_attn", [width, width])?,
            context: load_transposed_linear(&weights.push_prefix("crossattention.c_attn"), width, 2 * width, 0.02)?,
            feed_forward: branch("ln_2", "mlp", "c_fc", [config.feed_forward; 2])?,
        })
    }

    /// Returns the cross-attention keys and values, concatenated along the last axis.
    pub fn project_context(&self, context: &Tensor) -> Result<Tensor> {
        Ok(self.context.forward(context, Activation::None)?)
    }

    /// `self_attend` takes the concatenated queries, keys and values. `cross_attend` takes the cross-attention queries.
    pub fn forward(
        &self,
        x: &Tensor,
        self_attend: impl FnOnce(&Tensor) -> Result<Tensor>,
        cross_attend: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let x = self.forward_branch(&self.self_attention, x, Activation::None, self_attend)?;
        let x = self.forward_branch(&self.cross_attention, &x, Activation::None, cross_attend)?;
        self.forward_branch(&self.feed_forward, &x, Activation::GeluTanh, |hidden| Ok(hidden.clone()))
    }

    fn forward_branch(
        &self,
        branch: &Branch,
        x: &Tensor,
        activation: Activation,
        transform: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let hidden = transform(&branch.input.forward(&branch.norm.forward(x)?, activation)?)?;
        Ok(self.backend.add(x, &self.dropout.forward(branch.output.forward(&hidden, Activation::None)?)?)?)
    }
}
