//! PointGroup: per-point semantic labels and offsets, clustering, and a score for each cluster.

use candle_core::{DType, Tensor};
use groundcap_kernels::points::{NONE, compute_bounds, find_clusters};
use groundcap_kernels::{Activation, Backend, Convolution, Linear, SparseCoordinates, VoxelCoordinate};
use rayon::prelude::*;

use super::config::OTHERS;
use super::scan::compute_mean_weights;
use super::unet::{UNet, build_batch_norm, build_convolution};
use super::{Config, Levels, Proposals, Voxels};
use crate::Result;
use crate::layers::{BatchNorm, LinearWeights};
use crate::var_builder::VarBuilder;

/// The labels of wall and floor precede those of object classes.
pub const BACKGROUND_LABELS: usize = 2;
/// The offset of a cluster in its scoring grid at inference.
pub const CENTRED_SHIFT: [f32; 3] = [0.5; 3];

pub struct Detector {
    config: Config,
    backend: Backend,
    stem: Convolution,
    backbone: (UNet, BatchNorm),
    semantic: Linear,
    offset: (Linear, BatchNorm, Linear),
    scorer: (UNet, BatchNorm),
    score: Linear,
}

/// The outputs of the backbone and of its semantic and offset heads.
pub struct BackboneOutput {
    /// One row per point.
    pub features: Tensor,
    /// One row per voxel.
    pub semantic_logits: Tensor,
    /// The offset from each point to the centroid of its object, in metres.
    pub offsets: Tensor,
}

#[derive(Clone, Debug)]
pub struct Cluster {
    pub scene: usize,
    pub class: usize,
    pub points: Vec<u32>,
}

/// The source of the clusters.
pub enum Grouping {
    Predicted,
    /// The point indices of each ground-truth object. Every object becomes a proposal.
    GroundTruth(Vec<Vec<u32>>),
}

pub struct DetectorOutput {
    pub backbone_output: BackboneOutput,
    pub clusters: Vec<Cluster>,
    /// `[clusters, 1]`.
    pub score_logits: Tensor,
    pub proposals: Proposals,
}

impl Detector {
    pub(super) fn new(weights: &VarBuilder, config: &Config) -> Result<Self> {
        let (detector_config, width) = (&config.detector, config.detector.widths[0]);
        let (backbone, offset, scorer) =
            (weights.push_prefix("backbone"), weights.push_prefix("offset_net"), weights.push_prefix("score_net"));
        Ok(Self {
            config: config.clone(),
            backend: weights.backend,
            stem: build_convolution(&backbone.push_prefix(0), 27, [config.inputs.width(), width])?,
            backbone: (
                UNet::new(&backbone.push_prefix(1), &detector_config.widths, detector_config.blocks)?,
                build_batch_norm(&backbone.push_prefix("2.bn"), width)?,
            ),
            semantic: LinearWeights::load_packed_linear(
                &weights.push_prefix("sem_seg"),
                width,
                BACKGROUND_LABELS + config.classes.len(),
            )?,
            offset: (
                LinearWeights::load_packed_linear(&offset.push_prefix(0), width, width)?,
                build_batch_norm(&offset.push_prefix(1), width)?,
                LinearWeights::load_packed_linear(&offset.push_prefix(3), width, 3)?,
            ),
            scorer: (
                UNet::new(&scorer.push_prefix(0), &detector_config.score_widths, detector_config.blocks)?,
                build_batch_norm(&scorer.push_prefix("1.bn"), width)?,
            ),
            score: LinearWeights::load_packed_linear(&weights.push_prefix("score_linear"), width, 1)?,
        })
    }

    /// `shift` offsets each cluster within the free space of its scoring grid, from 0 to 1 on each axis.
    pub fn detect(&self, voxels: &Voxels, grouping: Grouping, shift: [f32; 3]) -> Result<DetectorOutput> {
        let backbone_output = self.forward_heads(voxels)?;
        let best = backbone_output.semantic_logits.detach().argmax(1)?.to_vec1::<u32>()?;
        let labels: Vec<u32> = voxels.voxel_of_point.to_host()?.iter().map(|&voxel| best[voxel as usize]).collect();
        let is_ground_truth = matches!(grouping, Grouping::GroundTruth(_));
        let clusters = match grouping {
            Grouping::GroundTruth(objects) => {
                objects.into_iter().map(|points| self.classify_cluster(voxels, &labels, points)).collect()
            }
            Grouping::Predicted => self.cluster_points(
                voxels,
                &labels,
                backbone_output.offsets.detach().flatten_all()?.to_vec1()?.as_chunks().0,
            )?,
        };
        self.select_proposals(voxels, backbone_output, clusters, shift, is_ground_truth)
    }

    /// Returns the U-Net's features of each voxel.
    pub fn forward_backbone(&self, voxels: &Voxels) -> Result<Tensor> {
        let ((unet, norm), levels) = (&self.backbone, &voxels.levels);
        norm.forward_relu(&unet.forward(self.stem.forward(&voxels.features, levels.finest_kernel_map())?, levels, 0)?)
    }

    pub fn forward_heads(&self, voxels: &Voxels) -> Result<BackboneOutput> {
        let (voxel_features, (first, norm, last)) = (self.forward_backbone(voxels)?, &self.offset);
        let features = self.backend.index_select(&voxel_features, &voxels.voxel_of_point)?;
        let hidden = norm.forward_relu(&first.forward(&features, Activation::None)?)?;
        Ok(BackboneOutput {
            semantic_logits: self.semantic.forward(&voxel_features, Activation::None)?,
            offsets: last.forward(&hidden, Activation::None)?,
            features,
        })
    }

    /// Clusters the points of each label twice: at their positions, then at their positions plus `offsets`.
    pub fn cluster_points(&self, voxels: &Voxels, labels: &[u32], offsets: &[[f32; 3]]) -> Result<Vec<Cluster>> {
        let (detector_config, first) =
            (&self.config.detector, BACKGROUND_LABELS as u32 - u32::from(self.config.quirks.floors));
        let group_labels: Vec<u32> = labels.iter().map(|&label| if label < first { NONE } else { label }).collect();
        let shifted = voxels.positions.iter().zip(offsets).map(|(at, by)| [0, 1, 2].map(|axis| at[axis] + by[axis]));
        let shifted: Vec<[f32; 3]> = shifted.collect();
        let passes = [&voxels.positions, &shifted]
            .into_iter()
            .flat_map(|positions| voxels.scenes.iter().map(move |rows| (positions, rows)));
        let found = passes.collect::<Vec<_>>().into_par_iter().map(|(positions, rows)| {
            let groups = find_clusters(
                &positions[rows.clone()],
                &group_labels[rows.clone()],
                detector_config.radius,
                detector_config.fewest_in_cluster,
            )?;
            let numbered = |group: Vec<u32>| group.into_iter().map(|point| point + rows.start as u32).collect();
            Ok(groups
                .into_iter()
                .map(|group| self.classify_cluster(voxels, labels, numbered(group)))
                .collect::<Vec<_>>())
        });
        Ok(found.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Assigns the class by majority vote of `points`.
    fn classify_cluster(&self, voxels: &Voxels, labels: &[u32], points: Vec<u32>) -> Cluster {
        let mut votes = vec![0; BACKGROUND_LABELS + self.config.classes.len()];
        points.iter().for_each(|&point| votes[labels[point as usize] as usize] += 1);
        let voted = votes[BACKGROUND_LABELS..].iter().enumerate().filter(|vote| *vote.1 > 0).max_by_key(|vote| *vote.1);
        let scene =
            voxels.scenes.partition_point(|rows| points.first().is_some_and(|&point| rows.end <= point as usize));
        Cluster { scene, class: voted.map_or(OTHERS, |(class, _)| class), points }
    }

    /// Scores `clusters` and selects the proposals. With `keeps_all`, the score and size thresholds do not apply.
    pub fn select_proposals(
        &self,
        voxels: &Voxels,
        backbone_output: BackboneOutput,
        clusters: Vec<Cluster>,
        shift: [f32; 3],
        keeps_all: bool,
    ) -> Result<DetectorOutput> {
        if clusters.is_empty() {
            let none = |width| Tensor::zeros((0, width), DType::F32, self.backend.device());
            let scenes = vec![0..0; voxels.scenes.len()];
            let proposals = Proposals { features: none(self.config.proposal_width())?, objects: Vec::new(), scenes };
            return Ok(DetectorOutput { backbone_output, clusters, score_logits: none(1)?, proposals });
        }
        let features = self.compute_cluster_features(voxels, &backbone_output.features, &clusters, shift)?;
        let score_logits = self.score.forward(&features, Activation::None)?;
        let scores: Vec<f32> =
            score_logits.detach().flatten_all()?.to_vec1()?.into_iter().map(crate::sigmoid).collect();
        let proposals =
            Proposals::from_clusters(&self.config, self.backend, voxels, (&clusters, &features, &scores), keeps_all)?;
        Ok(DetectorOutput { backbone_output, clusters, score_logits, proposals })
    }

    /// Rescales each cluster into its own voxel grid, and max-pools the scoring U-Net's features.
    fn compute_cluster_features(
        &self,
        voxels: &Voxels,
        x: &Tensor,
        clusters: &[Cluster],
        shift: [f32; 3],
    ) -> Result<Tensor> {
        let (backend, detector_config, (unet, norm)) = (self.backend, &self.config.detector, &self.scorer);
        let side = detector_config.score_cells as f32;
        let sites = (0..).zip(clusters).flat_map(|(grid, cluster)| {
            let positions = || cluster.points.iter().map(|&point| voxels.positions[point as usize]);
            let [low, high] = compute_bounds(positions());
            let size = [0, 1, 2].map(|axis| high[axis] - low[axis]);
            let scale = (side / size.into_iter().fold(0.0, f32::max) - 0.01).min(detector_config.cells_per_metre);
            let start = [0, 1, 2].map(|axis| (side - size[axis] * scale - 0.001).max(0.0) * shift[axis]);
            positions().map(move |at| VoxelCoordinate {
                batch_index: grid,
                cell: [0, 1, 2].map(|axis| ((at[axis] - low[axis]) * scale + start[axis]) as u32),
            })
        });
        let (sites, cells) = SparseCoordinates::from_coordinates(sites)?;
        let (count, owners) = (sites.iter().len(), sites.iter().map(|site| site.batch_index).collect());
        let mean_weights = Tensor::from_vec(compute_mean_weights(&cells, count), (count, 1), backend.device())?;
        let members =
            backend.index_select(x, &clusters.iter().flat_map(|cluster| &cluster.points).copied().collect())?;
        let means = backend.pool_sum(&members, &cells.into(), count)?.broadcast_mul(&mean_weights)?;
        let x =
            norm.forward_relu(&unet.forward(means, &Levels::new(sites, detector_config.score_widths.len())?, 0)?)?;
        Ok(backend.pool_max(&x, &owners, clusters.len())?)
    }
}
