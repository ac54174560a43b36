//! The detector's loss. The offset and score terms have analytic gradients, computed on the host.

use candle_core::Tensor;
use groundcap_kernels::Backend;
use groundcap_kernels::points::NONE;
use groundcap_model::d3net::{Cluster, DetectorOutput, Voxels};

use crate::Result;
use crate::losses::{attach_loss, compute_binary_cross_entropy};

/// Added to the norms of offsets, to avoid division by zero.
const NORM_EPSILON: f32 = 1e-8;

/// The ground truth of a batch's points.
#[derive(Default)]
pub struct GroundTruth {
    /// The semantic label of each point, or [`NONE`] if it is ignored.
    pub labels: Vec<u32>,
    /// The point indices of each object.
    pub objects: Vec<Vec<u32>>,
}

pub struct DetectionLoss {
    pub total: Tensor,
    /// The semantic, offset, direction and score losses.
    pub terms: [f32; 4],
}

fn dot(a: [f32; 3], b: [f32; 3]) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

impl DetectionLoss {
    /// A point's weight is its object's point count to the power of `-balance`.
    pub fn new(
        backend: Backend,
        voxels: &Voxels,
        detected: &DetectorOutput,
        truth: &GroundTruth,
        balance: f32,
    ) -> Result<Self> {
        let mut owners = vec![NONE; truth.labels.len()];
        for (object, points) in (0..).zip(&truth.objects) {
            points.iter().for_each(|&point| owners[point as usize] = object);
        }
        let background = owners.iter().filter(|&&owner| owner == NONE).count() / voxels.scenes.len();
        let weight = |size: usize| (size.max(1) as f32).powf(-balance);
        let weights: Vec<f32> = truth.objects.iter().map(Vec::len).chain([background]).map(weight).collect();
        let get_point_weight = |point: usize| weights[(owners[point] as usize).min(truth.objects.len())];
        let semantic = compute_semantic_loss(
            backend,
            voxels,
            &detected.backbone_output.semantic_logits,
            &truth.labels,
            get_point_weight,
        )?;
        let (offsets, [offset, direction]) =
            compute_offset_losses(voxels, &detected.backbone_output.offsets, truth, &weights)?;
        let mut terms = [semantic.to_scalar()?, offset, direction, 0.0];
        let mut total = (semantic + offsets)?;
        if !detected.clusters.is_empty() {
            let score = compute_score_loss(&detected.score_logits, &detected.clusters, truth, &owners)?;
            (terms[3], total) = (score.to_scalar()?, (total + &score)?);
        }
        Ok(Self { total, terms })
    }
}

fn compute_semantic_loss(
    backend: Backend,
    voxels: &Voxels,
    logits: &Tensor,
    labels: &[u32],
    weight: impl Fn(usize) -> f32,
) -> Result<Tensor> {
    let (classes, mut class_weights, mut total) = (logits.dim(1)?, vec![0.0; logits.elem_count()], 0.0);
    for (point, (&voxel, &label)) in voxels.voxel_of_point.to_host()?.iter().zip(labels).enumerate() {
        if label != NONE {
            class_weights[voxel as usize * classes + label as usize] += weight(point);
            total += f64::from(weight(point));
        }
    }
    let class_weights = Tensor::from_vec(class_weights, logits.shape(), logits.device())?;
    Ok(((backend.log_softmax(logits)? * class_weights)?.sum_all()? / -total.max(1e-6))?)
}

/// Returns the sum of the L1 and direction losses, and the value of each.
fn compute_offset_losses(
    voxels: &Voxels,
    offsets: &Tensor,
    truth: &GroundTruth,
    weights: &[f32],
) -> Result<(Tensor, [f32; 2])> {
    let values = offsets.detach().flatten_all()?.to_vec1::<f32>()?;
    let total = truth.objects.iter().zip(weights).map(|(points, weight)| points.len() as f32 * weight).sum::<f32>();
    let (mut gradient, mut sums) = (vec![[0.0; 3]; voxels.positions.len()], [0.0_f64; 2]);
    for (points, weight) in truth.objects.iter().zip(weights) {
        let along = |axis: usize| points.iter().map(move |&point| f64::from(voxels.positions[point as usize][axis]));
        let (centroid, point_weight) =
            ([0, 1, 2].map(|axis| (along(axis).sum::<f64>() / points.len() as f64) as f32), weight / total);
        for point in points.iter().map(|&point| point as usize) {
            let predicted: [f32; 3] = values.as_chunks().0[point];
            let expected = [0, 1, 2].map(|axis| centroid[axis] - voxels.positions[point][axis]);
            let (length, expected_length) =
                (dot(predicted, predicted).sqrt() + NORM_EPSILON, dot(expected, expected).sqrt() + NORM_EPSILON);
            let cosine = dot(predicted, expected) / (length * expected_length);
            sums[0] +=
                f64::from(point_weight * (0..3).map(|axis| (predicted[axis] - expected[axis]).abs()).sum::<f32>());
            sums[1] -= f64::from(point_weight * cosine);
            gradient[point] = [0, 1, 2].map(|axis| {
                let grad_cosine = (expected[axis] / expected_length - cosine * predicted[axis] / length) / length;
                point_weight * ((predicted[axis] - expected[axis]).signum() - grad_cosine)
            });
        }
    }
    let sums = sums.map(|sum| sum as f32);
    Ok((attach_loss(offsets, sums[0] + sums[1], gradient.into_flattened())?, sums))
}

/// Binary cross-entropy against a soft target that rises from 0 to 1 as a cluster's best point IoU rises from 0.25 to
/// 0.75.
fn compute_score_loss(logits: &Tensor, clusters: &[Cluster], truth: &GroundTruth, owners: &[u32]) -> Result<Tensor> {
    let (count, mut sum, mut gradient) = (clusters.len() as f32, 0.0, Vec::new());
    for (cluster, logit) in clusters.iter().zip(logits.detach().flatten_all()?.to_vec1::<f32>()?) {
        let mut shared = vec![0; truth.objects.len()];
        for owner in cluster.points.iter().map(|&point| owners[point as usize]).filter(|&owner| owner != NONE) {
            shared[owner as usize] += 1;
        }
        let iou = |(shared, points): (usize, &Vec<u32>)| {
            shared as f32 / (cluster.points.len() + points.len() - shared) as f32
        };
        let expected =
            (2.0 * shared.into_iter().zip(&truth.objects).map(iou).fold(0.0, f32::max) - 0.5).clamp(0.0, 1.0);
        sum += compute_binary_cross_entropy(logit, expected);
        gradient.push((1.0 / (1.0 + (-logit).exp()) - expected) / count);
    }
    attach_loss(logits, sum / count, gradient)
}
