//! The point U-Net, which is independent of the text.

mod aggregate;
mod block;
mod features;
mod geometry;

use candle_core::Tensor;
use groundcap_kernels::{Backend, Index};
use rayon::prelude::*;

pub use geometry::{Level, Pyramid};

use crate::gctr::config::BackboneConfig;
use crate::layers::{LinearWeights, NormedLinear, RELU};
use crate::var_builder::VarBuilder;
use crate::{Input, Result, Trace};
use block::Block;

pub(crate) struct Backbone {
    config: BackboneConfig,
    backend: Backend,
    trace: Trace,
    is_training: bool,
    /// The stem, followed by each coarser level.
    down: Vec<DownStage>,
    up: Vec<UpStage>,
}

struct DownStage {
    input_layer: NormedLinear,
    blocks: Vec<Block>,
}

struct UpStage {
    level: usize,
    coarse: NormedLinear,
    skip: NormedLinear,
    block: Block,
}

/// Creates the linear layer `0` followed by the batch norm `1.norm`.
fn create_normed_linear(weights: &VarBuilder, inputs: usize, outputs: usize) -> Result<NormedLinear> {
    NormedLinear::new(LinearWeights::new(&weights.push_prefix(0), inputs, outputs)?, &weights.push_prefix("1.norm"))
}

impl BackboneConfig {
    /// Returns the index of the backbone's output level.
    pub fn output_level(&self) -> usize {
        self.levels.len() - 1 - self.up_widths.len()
    }

    pub(crate) fn output_width(&self) -> usize {
        self.up_widths.last().copied().unwrap_or_default()
    }
}

impl Backbone {
    pub fn new(weights: &VarBuilder, config: &BackboneConfig) -> Result<Self> {
        let (levels, kind) = (&config.levels, config.position_code);
        // The DropPath rate increases linearly from 0 at the first block to `drop_path` at the deepest.
        let drop_path = |step: usize, steps: usize| config.drop_path * step as f32 / (steps.max(2) - 1) as f32;
        let blocks_before = |level: usize| levels[..level].iter().skip(1).map(|level| level.blocks).sum::<usize>();

        let mut down = Vec::new();
        for (index, level) in levels.iter().enumerate() {
            let (stage, [linear, norm], inputs) = match index.checked_sub(1) {
                None => (weights.push_prefix("patch_embed"), ["proj.0", "proj.1.norm"], config.features.width()),
                Some(finer) => (
                    weights.push_prefix("enc_stages").push_prefix(finer),
                    ["down.fc", "down.norm.norm"],
                    levels[finer].width,
                ),
            };
            let input_layer = NormedLinear::new(
                LinearWeights::without_bias(&stage.push_prefix(linear), inputs, level.width)?,
                &stage.push_prefix(norm),
            )?;
            let blocks =
                stage.push_prefix("blocks.blocks").build_list(level.blocks, |block, position| match index {
                    0 => Block::new(&block, level.width, kind, config.stem_groups, 0.0),
                    _ => {
                        let rate = drop_path(blocks_before(index) + position, blocks_before(levels.len()));
                        Block::new(&block, level.width, kind, None, rate)
                    }
                })?;
            down.push(DownStage { input_layer, blocks });
        }

        let (mut up, mut inputs) = (Vec::new(), levels[levels.len() - 1].width);
        for (level, &width) in (0..levels.len() - 1).rev().zip(&config.up_widths) {
            let stage = weights.push_prefix("dec_stages").push_prefix(level);
            up.push(UpStage {
                level,
                coarse: create_normed_linear(&stage.push_prefix("up.proj"), inputs, width)?,
                skip: create_normed_linear(&stage.push_prefix("up.proj_skip"), levels[level].width, width)?,
                block: Block::new(
                    &stage.push_prefix("blocks.blocks.0"),
                    width,
                    kind,
                    None,
                    drop_path(level, levels.len() - 1),
                )?,
            });
            inputs = width;
        }
        let (backend, trace, is_training) = (weights.backend, weights.trace.clone(), weights.is_training());
        Ok(Self { config: config.clone(), backend, trace, is_training, down, up })
    }

    /// Returns the features of the output level's points `output_rows`, or of all its points.
    pub fn forward(&self, inputs: &[&Input], levels: &[Level], output_rows: Option<&Index>) -> Result<Tensor> {
        let kind = self.config.position_code;
        let (neighbours, features): (Result<Vec<_>>, _) = rayon::join(
            || levels.par_iter().map(|level| level.gather_neighbourhood(kind, None)).collect(),
            || self.config.features.compute_features(inputs, &levels[0], self.backend),
        );
        let (neighbours, mut x) = (neighbours?, features?);
        self.trace.record_tensor("input.features", &x);
        let mut skips = Vec::new();
        for (index, (stage, level)) in self.down.iter().zip(levels).enumerate() {
            x = stage.input_layer.forward(&x, &RELU)?;
            if index == 0 {
                self.trace.record_tensor("level0.embed", &x);
            } else {
                x = self.backend.pool_max(&x, &level.cell_of_parent, level.points.count())?;
                self.trace.record_tensor(format_args!("level{index}.pooled"), &x);
            }
            for block in &stage.blocks {
                x = block.forward(&x, &x, &neighbours[index])?;
            }
            self.trace.record_tensor(format_args!("level{index}.features"), &x);
            skips.push(x.clone());
        }
        let select_rows = |x: &Tensor, rows: &Index| -> Result<Tensor> { Ok(self.backend.index_select(x, rows)?) };
        for UpStage { level, coarse, skip, block } in &self.up {
            let (coarse, skip) = (coarse.forward(&x, &RELU)?, skip.forward(&skips[*level], &RELU)?);
            x = self.backend.gather_add(&coarse, &levels[level + 1].cell_of_parent, &skip)?;
            self.trace.record_tensor(format_args!("level{level}.unpooled"), &x);
            // The last block computes only `output_rows`, except in training, where its batch norms require every
            // point.
            if let Some(output_rows) = output_rows.filter(|_| *level == self.config.output_level() && !self.is_training)
            {
                return block.forward(
                    &x,
                    &select_rows(&x, output_rows)?,
                    &levels[*level].gather_neighbourhood(kind, Some(output_rows))?,
                );
            }
            x = block.forward(&x, &x, &neighbours[*level])?;
            self.trace.record_tensor(format_args!("level{level}.decoded"), &x);
        }
        output_rows.map_or(Ok(x.clone()), |output_rows| select_rows(&x, output_rows))
    }
}
