//! The prediction head, which maps a query to a box and token logits.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, Linear};

use crate::Result;
use crate::layers::{Dropout, LinearWeights, NormedLinear, RELU};
use crate::text::WORD_SLOTS;
use crate::var_builder::VarBuilder;

/// Two hidden layers with batch norm, followed by an output layer.
pub(super) struct NormedMlp {
    hidden: [NormedLinear; 2],
    dropout: Dropout,
    output: Linear,
}

impl NormedMlp {
    pub fn for_key_points(weights: &VarBuilder, width: usize) -> Result<Self> {
        let hidden = |linear, norm| {
            NormedLinear::new(
                LinearWeights::new(&weights.push_prefix(linear), width, width)?,
                &weights.push_prefix(norm),
            )
        };
        Ok(Self {
            hidden: [hidden("conv1", "bn1")?, hidden("conv2", "bn2")?],
            dropout: Dropout::new(weights, 0.0),
            output: LinearWeights::load_packed_linear(&weights.push_prefix("conv3"), width, 1)?,
        })
    }

    fn for_head(weights: &VarBuilder, width: usize, outputs: usize, dropout: f32) -> Result<Self> {
        let net = weights.push_prefix("net");
        let hidden = |index: usize| {
            NormedLinear::new(
                LinearWeights::without_bias(&net.push_prefix(index), width, width)?,
                &net.push_prefix(index + 1),
            )
        };
        Ok(Self {
            hidden: [hidden(0)?, hidden(4)?],
            dropout: Dropout::new(weights, dropout),
            output: LinearWeights::load_packed_linear(&net.push_prefix(8), width, outputs)?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.hidden.iter().try_fold(x.clone(), |x, layer| self.dropout.forward(layer.forward(&x, &RELU)?))?;
        Ok(self.output.forward(&x, Activation::None)?)
    }
}

pub(super) struct Head {
    backend: Backend,
    centre: NormedMlp,
    size: NormedMlp,
    tokens: NormedMlp,
}

impl Head {
    pub fn new(weights: &VarBuilder, width: usize, dropout: f32) -> Result<Self> {
        let mlp = |name, outputs| NormedMlp::for_head(&weights.push_prefix(name), width, outputs, dropout);
        Ok(Self {
            backend: weights.backend,
            centre: mlp("center_residual_head", 3)?,
            size: mlp("size_pred_head", 3)?,
            tokens: mlp("sem_cls_scores_head", WORD_SLOTS)?,
        })
    }

    /// Predicts centres as offsets from the queries' seed positions `origins`. Sizes are unconstrained, and may be
    /// negative.
    pub fn predict_boxes(&self, x: &Tensor, origins: &Tensor) -> Result<Tensor> {
        Ok(self
            .backend
            .concat_columns(&self.backend.add(&self.centre.forward(x)?, origins)?, &self.size.forward(x)?)?)
    }

    pub fn predict_token_logits(&self, x: &Tensor) -> Result<Tensor> {
        self.tokens.forward(x)
    }
}
