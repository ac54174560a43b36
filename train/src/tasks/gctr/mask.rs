//! The first stage's mask losses on superpoints, and their matching cost.

use super::key_points::compute_focal_loss;
use super::targets::{Sample, Superpoints};

const FOCAL_WEIGHT: f32 = 10.0;
const DICE_WEIGHT: f32 = 2.0;
const COST_PER_WRONG_POINT: f32 = 0.0002;

/// One sample's mask logits and targets.
pub(super) struct Masks {
    /// `[queries, superpoints]`.
    logits: Vec<f32>,
    /// The number of points in each superpoint.
    sizes: Vec<f32>,
    /// `[target][superpoint]`: the number of the target's points in the superpoint.
    owned: Vec<Vec<f32>>,
    /// For each target, the superpoints that contain any of its points.
    touched: Vec<Vec<usize>>,
    /// For each query, the number of points in its mask.
    masked: Vec<f32>,
}

impl Masks {
    pub fn new(logits: Vec<f32>, superpoints: &Superpoints, sample: &Sample) -> Self {
        let mut sizes = vec![0.0; superpoints.centroids.len()];
        let mut owned = vec![sizes.clone(); sample.targets.len()];
        for (&superpoint, target) in superpoints.of_point.iter().zip(&sample.target_of_point) {
            sizes[superpoint as usize] += 1.0;
            target.iter().for_each(|&target| owned[target][superpoint as usize] += 1.0);
        }
        Self::from_counts(logits, sizes, owned)
    }

    fn from_counts(logits: Vec<f32>, sizes: Vec<f32>, owned: Vec<Vec<f32>>) -> Self {
        let touched =
            owned.iter().map(|count| (0..count.len()).filter(|&index| count[index] > 0.0).collect()).collect();
        let in_mask = |row: &[f32]| row.iter().zip(&sizes).map(|(&logit, size)| f32::from(logit > 0.0) * size).sum();
        Self { masked: logits.chunks(sizes.len()).map(in_mask).collect(), touched, logits, sizes, owned }
    }

    /// Returns the cost of matching `query` to `target`, which is proportional to the number of misclassified points.
    pub fn compute_cost(&self, query: usize, target: usize) -> f32 {
        // Starts from the mask's size, subtracts the target's points inside it, and adds those outside it.
        let (row, owned) = (self.get_row(query), &self.owned[target]);
        let corrections = self.touched[target].iter().map(|&at| if row[at] > 0.0 { -owned[at] } else { owned[at] });
        COST_PER_WRONG_POINT * (self.masked[query] + corrections.sum::<f32>())
    }

    /// Returns the weighted focal and dice losses, summed over the targets, and their gradient times `scale`.
    pub fn compute_loss(&self, matches: &[usize], scale: f32) -> (f32, Vec<f32>) {
        let count = self.sizes.len();
        let (mut loss, mut gradient) = (0.0, vec![0.0; self.logits.len()]);
        for (owned, &query) in self.owned.iter().zip(matches) {
            let labels: Vec<bool> = owned.iter().zip(&self.sizes).map(|(count, size)| 2.0 * count > *size).collect();
            let probabilities: Vec<f32> =
                self.get_row(query).iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect();
            let pairs =
                || probabilities.iter().zip(&labels).map(|(&probability, &label)| (probability, f32::from(label)));
            let shared = 1.0 + 2.0 * pairs().map(|(probability, label)| probability * label).sum::<f32>();
            let total = 1.0 + pairs().map(|(probability, label)| probability + label).sum::<f32>();
            loss += DICE_WEIGHT * (1.0 - shared / total);
            for (index, (probability, label)) in pairs().enumerate() {
                let (focal, grad_focal) = compute_focal_loss(self.get_row(query)[index], labels[index]);
                let grad_dice = (shared - 2.0 * label * total) / (total * total) * probability * (1.0 - probability);
                loss += FOCAL_WEIGHT * focal / count as f32;
                gradient[query * count + index] =
                    scale * (FOCAL_WEIGHT * grad_focal / count as f32 + DICE_WEIGHT * grad_dice);
            }
        }
        (loss, gradient)
    }

    fn get_row(&self, query: usize) -> &[f32] {
        &self.logits[query * self.sizes.len()..][..self.sizes.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two queries, and a target that covers all of one superpoint, half of the next and none of the last.
    fn compute_masks(logits: [f32; 6]) -> Masks {
        Masks::from_counts(logits.into(), vec![10.0, 4.0, 6.0], vec![vec![10.0, 2.0, 0.0]])
    }

    #[test]
    fn cost_counts_misclassified_points() {
        let masks = compute_masks([1.0, -1.0, -1.0, -1.0, 1.0, 1.0]);
        assert_eq!([0, 1].map(|query| (masks.compute_cost(query, 0) / COST_PER_WRONG_POINT).round()), [2.0, 18.0]);
    }

    #[test]
    fn zero_logits_give_the_closed_form_loss() {
        let (focal, dice) = ((0.25 + 2.0 * 0.75) * 0.25 * 2_f32.ln() / 3.0, 1.0 - 2.0 / 3.5);
        assert!((compute_masks([0.0; 6]).compute_loss(&[1], 1.0).0 - 10.0 * focal - 2.0 * dice).abs() < 1e-5);
    }

    #[test]
    fn the_gradient_equals_finite_differences() {
        let logits = [0.3, 0.1, 2.0, -0.7, 1.2, -0.2];
        for (index, slope) in compute_masks(logits).compute_loss(&[1], 1.0).1.into_iter().enumerate() {
            let moved = |step: f32| compute_masks(std::array::from_fn(|at| logits[at] + step * f32::from(at == index)));
            let difference = (moved(1e-2).compute_loss(&[1], 1.0).0 - moved(-1e-2).compute_loss(&[1], 1.0).0) / 2e-2;
            assert!((slope - difference).abs() < 1e-3, "{slope} against {difference}");
        }
    }
}
