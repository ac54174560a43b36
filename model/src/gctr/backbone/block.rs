//! The backbone's residual block: linear, neighbour aggregation, linear.

use candle_core::Tensor;
use groundcap_kernels::Epilogue;

use super::aggregate::Aggregate;
use super::geometry::Neighbourhood;
use crate::Result;
use crate::gctr::config::PositionCodeKind;
use crate::layers::{BatchNorm, Dropout, LinearWeights, NormedLinear, RELU};
use crate::var_builder::VarBuilder;

pub(super) struct Block {
    input_layer: NormedLinear,
    aggregate: Aggregate,
    norm: BatchNorm,
    output_layer: NormedLinear,
    drop_path: Dropout,
}

impl Block {
    pub fn new(
        weights: &VarBuilder,
        width: usize,
        kind: PositionCodeKind,
        groups: Option<usize>,
        drop_path: f32,
    ) -> Result<Self> {
        let normed = |linear, norm| {
            NormedLinear::new(
                LinearWeights::without_bias(&weights.push_prefix(linear), width, width)?,
                &weights.push_prefix(norm),
            )
        };
        Ok(Self {
            input_layer: normed("fc1", "norm1.norm")?,
            aggregate: Aggregate::new(&weights.push_prefix("attn"), width, kind, groups)?,
            norm: BatchNorm::new(&weights.push_prefix("norm2.norm"), width)?,
            output_layer: normed("fc3", "norm3.norm")?,
            drop_path: Dropout::new(weights, drop_path),
        })
    }

    /// `centres` holds the rows of `x` that `neighbours` has lists for; the output has one row for each.
    pub fn forward(&self, x: &Tensor, centres: &Tensor, neighbours: &Neighbourhood) -> Result<Tensor> {
        let pooled = self.aggregate.forward(&self.input_layer.forward(x, &RELU)?, neighbours)?;
        let epilogue = Epilogue { residual: Some(centres), row_drop: self.drop_path.next_mask(), relu: true };
        self.output_layer.forward(&self.norm.forward_relu(&pooled)?, &epilogue)
    }
}
