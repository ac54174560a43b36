//! The labels and focal loss of key-point sampling, which selects the seeds that become queries.

use super::head::EPSILON;
use super::targets::Sample;
use crate::losses::compute_binary_cross_entropy;

const SEEDS_PER_TARGET: usize = 5;

/// Labels as positive the seeds on each target that are nearest to its centre, in units of its size.
pub(super) fn label_key_points(positions: &[[f32; 3]], point_of_seed: &[u32], sample: &Sample) -> Vec<bool> {
    let mut labels = vec![false; positions.len()];
    for (index, target) in sample.targets.iter().enumerate() {
        let offset = |seed: usize, axis: usize| {
            (positions[seed][axis] - target.bounds[axis]) / (target.bounds[axis + 3] + EPSILON)
        };
        let distance = |seed: usize| (0..3).map(|axis| offset(seed, axis).powi(2)).sum::<f32>();
        let is_own = |&seed: &usize| sample.target_of_point.get(point_of_seed[seed] as usize) == Some(&Some(index));
        let mut seeds: Vec<usize> = (0..positions.len()).filter(is_own).collect();
        seeds.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        seeds.iter().take(SEEDS_PER_TARGET).for_each(|&seed| labels[seed] = true);
    }
    labels
}

/// Returns the focal loss of one logit, and its derivative.
pub(super) fn compute_focal_loss(logit: f32, label: bool) -> (f32, f32) {
    let (sign, weight) = if label { (-1.0, 0.25) } else { (1.0, 0.75) };
    let negative_margin = sign * logit;
    let error_probability = 1.0 / (1.0 + (-negative_margin).exp());
    let cross_entropy = compute_binary_cross_entropy(negative_margin, 0.0);
    (
        weight * error_probability * error_probability * cross_entropy,
        sign * weight
            * error_probability
            * error_probability
            * (2.0 * (1.0 - error_probability) * cross_entropy + error_probability),
    )
}
