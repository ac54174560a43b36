//! The sparse U-Net, used as the backbone and to score clusters.

use candle_core::Tensor;
use groundcap_kernels::{Activation, Backend, Convolution, KernelMap, Linear, SparseCoordinates};

use crate::Result;
use crate::layers::BatchNorm;
use crate::var_builder::VarBuilder;
use crate::var_map::Init;

const EPS: f32 = 1e-4;

/// The kernel maps of each resolution level, which all convolutions of that level share.
pub struct Levels {
    sites: SparseCoordinates,
    within: Vec<KernelMap>,
    down: Vec<KernelMap>,
}

impl Levels {
    pub fn new(mut sites: SparseCoordinates, count: usize) -> Result<Self> {
        let mut levels = Self { sites: sites.clone(), within: vec![sites.build_submanifold_map()], down: Vec::new() };
        for _ in 1..count {
            let down;
            (sites, down) = sites.downsample()?;
            levels.within.push(sites.build_submanifold_map());
            levels.down.push(down);
        }
        Ok(levels)
    }

    /// Returns the occupied voxels of the finest level.
    pub fn sites(&self) -> &SparseCoordinates {
        &self.sites
    }

    pub(super) fn finest_kernel_map(&self) -> &KernelMap {
        &self.within[0]
    }
}

pub(super) fn build_batch_norm(weights: &VarBuilder, width: usize) -> Result<BatchNorm> {
    BatchNorm::with_eps(weights, width, EPS)
}

/// The kernel is stored as one `[offsets * inputs, outputs]` matrix.
fn load_kernel(weights: &VarBuilder, offsets: usize, [inputs, outputs]: [usize; 2]) -> Result<Tensor> {
    weights.get_tensor(
        "kernel",
        &[offsets * inputs, outputs],
        Init::Uniform(((offsets * inputs) as f32).sqrt().recip()),
    )
}

pub(super) fn build_convolution(weights: &VarBuilder, offsets: usize, widths: [usize; 2]) -> Result<Convolution> {
    Ok(weights.backend.create_sparse_convolution(&load_kernel(weights, offsets, widths)?, widths[0])?)
}

/// Batch norm, ReLU and a convolution.
struct ConvUnit {
    norm: BatchNorm,
    convolution: Convolution,
}

impl ConvUnit {
    /// Loads the batch norm from the prefix `first`, and the convolution from `first + 2`.
    fn new(weights: &VarBuilder, first: usize, offsets: usize, widths: [usize; 2]) -> Result<Self> {
        Ok(Self {
            norm: build_batch_norm(&weights.push_prefix(first).push_prefix("bn"), widths[0])?,
            convolution: build_convolution(&weights.push_prefix(first + 2), offsets, widths)?,
        })
    }

    fn forward(&self, x: &Tensor, map: &KernelMap) -> Result<Tensor> {
        Ok(self.convolution.forward(&self.norm.forward_relu(x)?, map)?)
    }
}

struct ResidualBlock {
    backend: Backend,
    units: [ConvUnit; 2],
    /// A linear projection, if the input and output widths differ.
    shortcut: Option<Linear>,
}

impl ResidualBlock {
    /// Builds `count` blocks, of which the first changes the width.
    fn build_sequence(weights: &VarBuilder, count: usize, [first, outputs]: [usize; 2]) -> Result<Vec<Self>> {
        let block = |number: usize| {
            let (scope, inputs) =
                (weights.push_prefix(format!("block{number}")), if number == 0 { first } else { outputs });
            let shortcut = || -> Result<Linear> {
                Ok(scope.backend.create_linear(
                    &load_kernel(&scope.push_prefix("downsample.0"), 1, [inputs, outputs])?.t()?,
                    None,
                )?)
            };
            let branch = scope.push_prefix("conv_branch");
            Ok(Self {
                backend: scope.backend,
                units: [
                    ConvUnit::new(&branch, 0, 27, [inputs, outputs])?,
                    ConvUnit::new(&branch, 3, 27, [outputs; 2])?,
                ],
                shortcut: (inputs != outputs).then(shortcut).transpose()?,
            })
        };
        (0..count).map(block).collect()
    }

    fn forward(&self, x: Tensor, map: &KernelMap) -> Result<Tensor> {
        let branch = self.units[1].forward(&self.units[0].forward(&x, map)?, map)?;
        let shortcut = self.shortcut.as_ref().map(|layer| layer.forward(&x, Activation::None)).unwrap_or(Ok(x))?;
        Ok(self.backend.add(&branch, &shortcut)?)
    }
}

/// One resolution level and, recursively, all coarser ones.
pub(super) struct UNet {
    backend: Backend,
    blocks: Vec<ResidualBlock>,
    coarser: Option<Box<CoarserLevels>>,
}

struct CoarserLevels {
    down: ConvUnit,
    inner: UNet,
    up: ConvUnit,
    tail: Vec<ResidualBlock>,
}

impl UNet {
    pub fn new(weights: &VarBuilder, widths: &[usize], blocks: usize) -> Result<Self> {
        let width = widths[0];
        let coarser = |&next: &usize| -> Result<Box<CoarserLevels>> {
            Ok(Box::new(CoarserLevels {
                down: ConvUnit::new(&weights.push_prefix("conv"), 0, 8, [width, next])?,
                inner: Self::new(&weights.push_prefix("u"), &widths[1..], blocks)?,
                up: ConvUnit::new(&weights.push_prefix("deconv"), 0, 8, [next, width])?,
                tail: ResidualBlock::build_sequence(&weights.push_prefix("blocks_tail"), blocks, [2 * width, width])?,
            }))
        };
        Ok(Self {
            backend: weights.backend,
            blocks: ResidualBlock::build_sequence(&weights.push_prefix("blocks"), blocks, [width; 2])?,
            coarser: widths.get(1).map(coarser).transpose()?,
        })
    }

    /// `x` has one row per occupied voxel of `level`.
    pub fn forward(&self, x: Tensor, levels: &Levels, level: usize) -> Result<Tensor> {
        let forward_blocks =
            |blocks: &[ResidualBlock], x| blocks.iter().try_fold(x, |x, block| block.forward(x, &levels.within[level]));
        let skip = forward_blocks(&self.blocks, x)?;
        let Some(CoarserLevels { down, inner, up, tail }) = self.coarser.as_deref() else { return Ok(skip) };
        let coarse = inner.forward(down.forward(&skip, &levels.down[level])?, levels, level + 1)?;
        forward_blocks(
            tail,
            self.backend.concat_columns(&skip, &up.forward(&coarse, &levels.down[level].transpose())?)?,
        )
    }
}
