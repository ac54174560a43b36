//! The clusters that are passed to the speaker and the listener.

use std::ops::Range;

use candle_core::Tensor;
use groundcap_kernels::Backend;
use groundcap_kernels::points::compute_bounds;
use groundcap_scene::OrientedBox;

use super::{Cluster, Config, Voxels};
use crate::Result;
use crate::boxes::{find_best_overlap, non_max_suppression};

/// The number of extra features that follow the one-hot class.
pub(super) const EXTRA_FEATURE_COUNT: usize = 11;
/// The IoU threshold of class-wise non-maximum suppression.
const NMS_IOU_THRESHOLD: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub struct Proposal {
    pub bounds: OrientedBox,
    pub class: usize,
    pub score: f32,
}

/// The proposals of a batch, ordered by scene. An object that both clustering passes find appears twice.
#[derive(Clone)]
pub struct Proposals {
    /// One row per proposal.
    pub features: Tensor,
    pub objects: Vec<Proposal>,
    /// The row range of each scene.
    pub scenes: Vec<Range<usize>>,
}

impl Proposals {
    pub(super) fn from_clusters(
        config: &Config,
        backend: Backend,
        voxels: &Voxels,
        (clusters, features, scores): (&[Cluster], &Tensor, &[f32]),
        keeps_all: bool,
    ) -> Result<Self> {
        let (detector, mut kept, mut scenes) = (&config.detector, Vec::new(), Vec::new());
        let is_good = |row: usize| {
            scores[row] > detector.least_score && clusters[row].points.len() >= detector.fewest_in_proposal
        };
        for scene in 0..voxels.scenes.len() {
            let mut rows: Vec<usize> = (0..clusters.len())
                .filter(|&row| clusters[row].scene == scene && (keeps_all || is_good(row)))
                .collect();
            rows.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            rows.truncate(detector.slots);
            rows.sort_unstable();
            scenes.push(kept.len()..kept.len() + rows.len());
            kept.extend(rows);
        }
        let proposal = |&row: &usize| {
            let corners = compute_bounds(clusters[row].points.iter().map(|&point| voxels.positions[point as usize]));
            let [low, high] = corners.map(|corner| corner.map(f64::from));
            let [center, size] = [|a, b| (a + b) / 2.0, |a, b| b - a]
                .map(|of: fn(f64, f64) -> f64| [0, 1, 2].map(|axis| of(low[axis], high[axis])));
            let score = if keeps_all { 1.0 } else { scores[row] };
            Proposal { bounds: OrientedBox::axis_aligned(center, size), class: clusters[row].class, score }
        };
        let objects: Vec<Proposal> = kept.iter().map(proposal).collect();
        let mut features = backend.index_select(features, &kept.iter().map(|&row| row as u32).collect())?;
        if detector.cues && !kept.is_empty() {
            let cues = kept
                .iter()
                .zip(&objects)
                .flat_map(|(&row, proposal)| proposal.compute_extra_features(&clusters[row], voxels, config));
            let cues = Tensor::from_iter(cues, backend.device())?.reshape((kept.len(), ()))?;
            features = backend.concat_columns(&features, &cues)?;
        }
        Ok(Self { features, objects, scenes })
    }

    /// Returns the proposal of `scene` with the highest IoU with `bounds`, and that IoU. Ties go to the lowest index.
    pub fn find_best_match(&self, scene: usize, bounds: &OrientedBox) -> Option<(usize, f64)> {
        find_best_overlap(bounds, self.scenes[scene].clone().map(|row| (row, &self.objects[row].bounds)))
    }
}

impl Proposal {
    /// Returns the class, score, box and mean colour, scaled to the magnitude of the learnt features.
    fn compute_extra_features(
        &self,
        cluster: &Cluster,
        voxels: &Voxels,
        config: &Config,
    ) -> impl Iterator<Item = f32> + use<> {
        let ([x, y, z], [width, depth, height]) = (self.bounds.center, self.bounds.size);
        let [long, short, tall] = [width.max(depth), width.min(depth), height].map(|side| (side + 0.05).ln());
        let colours = cluster.points.iter().map(|&point| voxels.colours[point as usize]);
        let colour = colours.fold([0.0; 3], |sum, rgb| [0, 1, 2].map(|channel| sum[channel] + rgb[channel]));
        let (hot_class, colour) = (self.class, colour.map(|sum| 2.0 * sum / cluster.points.len() as f32));
        let classes = (0..config.classes.len()).map(move |class| 4.0 * f32::from(class == hot_class));
        let shape = [x / 2.0, y / 2.0, z, z - height / 2.0, long, short, tall].map(|value| value as f32);
        classes.chain([2.0 * self.score]).chain(shape).chain(colour)
    }
}

/// Returns the indices of one scene's `objects` that pass class-wise non-maximum suppression, by descending score.
pub fn suppress_duplicates(objects: &[Proposal]) -> Vec<usize> {
    let is_duplicate =
        |a: &Proposal, b: &Proposal| a.class == b.class && a.bounds.compute_hull_iou(&b.bounds) > NMS_IOU_THRESHOLD;
    non_max_suppression(objects, |proposal| proposal.score, is_duplicate).iter().map(|group| group[0]).collect()
}
