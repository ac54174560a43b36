//! Clusters the votes for the same box into a proposal, and averages them.

use groundcap_scene::OrientedBox;

use super::votes::{MIN_VOTE_SCORE, Vote, Votes};
use super::{Bounds, Orientation};

/// The number of points whose backbone features are pooled for a proposal.
pub(super) const POOLED_POINT_COUNT: usize = 8;
/// The number of [`Proposal::compute_attributes`] besides the class and colour probabilities.
pub(super) const SCALAR_ATTRIBUTE_COUNT: usize = 5;

const MIN_PROPOSAL_SCORE: f32 = 0.05;
/// A scene is padded to this count with low-scoring proposals, because the decoder is never trained on a single query.
const MIN_PROPOSAL_COUNT: usize = 6;
/// IoU thresholds for adding a vote to a cluster: the first if their classes agree, the second for any class.
const MERGE_IOU: [f32; 2] = [0.3, 0.7];
/// The minimum Bhattacharyya coefficient of two class distributions that agree.
const MIN_CLASS_AGREEMENT: f32 = 0.35;
/// Limits the cluster count, which bounds the clustering time.
const MAX_CLUSTERS_PER_PROPOSAL: usize = 4;
/// The fraction of points per side that is excluded from the room's extent as outliers.
const OUTLIER_FRACTION: f32 = 0.03;
const MIN_COLOUR_PROBABILITY: f32 = 0.5;

/// A text-independent object proposal.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// The axis-aligned hull.
    pub bounds: Bounds,
    /// The detection score, in [0, 1].
    pub score: f32,
    /// The probability of each class, given that this is an object.
    pub classes: Vec<f32>,
    pub colours: Vec<f32>,
    orientation: Option<Orientation>,
    /// The number of points that voted for this proposal.
    support: f32,
    /// The distances to the room's boundary along x and y, in ascending order.
    margins: [f32; 2],
    /// The predicted front direction. The fallback is the direction along x or y away from the wall behind the object.
    pub(super) front: [f32; 2],
    pub(super) pooled_points: [u32; POOLED_POINT_COUNT],
}

/// Returns 1 to `max_count` proposals by descending score. `scene_votes` and `positions` are those of one scene.
pub(super) fn propose_objects(
    votes: &Votes,
    scene_votes: &[Vote],
    positions: &[[f32; 3]],
    max_count: usize,
) -> Vec<Proposal> {
    // Each cluster has the box of its first vote, which has the highest score.
    let mut clusters: Vec<(Bounds, Vec<&Vote>)> = Vec::new();
    for vote in scene_votes {
        if vote.score < MIN_VOTE_SCORE && clusters.len() >= MIN_PROPOSAL_COUNT {
            break;
        }
        let match_cluster = |(index, (bounds, cluster)): (usize, &(Bounds, Vec<&Vote>))| {
            let iou = bounds.compute_padded_iou(&vote.bounds);
            let agreement = || {
                compute_bhattacharyya_coefficient(
                    votes.get_class_log_probs(cluster[0]),
                    votes.get_class_log_probs(vote),
                )
            };
            (iou > MERGE_IOU[1] || (iou > MERGE_IOU[0] && agreement() > MIN_CLASS_AGREEMENT)).then_some((index, iou))
        };
        match clusters.iter().enumerate().filter_map(match_cluster).max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((index, _)) => clusters[index].1.push(vote),
            None if clusters.len() < max_count * MAX_CLUSTERS_PER_PROPOSAL => clusters.push((vote.bounds, vec![vote])),
            None => {}
        }
    }
    let room = estimate_room_extent(positions);
    let mut proposals: Vec<_> = clusters.iter().map(|(_, cluster)| Proposal::new(cluster, votes, &room)).collect();
    proposals.sort_by(|a, b| b.score.total_cmp(&a.score));
    let confident_count = proposals.partition_point(|proposal| proposal.score >= MIN_PROPOSAL_SCORE);
    proposals.truncate(confident_count.max(MIN_PROPOSAL_COUNT).min(max_count));
    proposals
}

/// Returns the Bhattacharyya coefficient of two distributions, given as unnormalised log-probabilities.
fn compute_bhattacharyya_coefficient(a: &[f32], b: &[f32]) -> f32 {
    // Skip `exp` for log-probabilities of at most -8. That covers nearly all classes, and saves most of the run time.
    let exp = |log_prob: f32| if log_prob > -8.0 { log_prob.exp() } else { 0.0 };
    let sum_exp = |log_probs: &[f32]| log_probs.iter().copied().map(exp).sum::<f32>();
    a.iter().zip(b).map(|(a, b)| exp((a + b) / 2.0)).sum::<f32>() / (sum_exp(a) * sum_exp(b)).sqrt().max(1e-6)
}

fn estimate_room_extent(positions: &[[f32; 3]]) -> Bounds {
    let (outlier_count, mut room) = ((positions.len() as f32 * OUTLIER_FRACTION) as usize, Bounds::default());
    for axis in 0..2 {
        let mut values: Vec<f32> = positions.iter().map(|position| position[axis]).collect();
        room.low[axis] = *values.select_nth_unstable_by(outlier_count, f32::total_cmp).1;
        room.high[axis] = *values.select_nth_unstable_by(positions.len() - 1 - outlier_count, f32::total_cmp).1;
    }
    room
}

fn get_averaging_weight(vote: &Vote) -> f32 {
    (vote.score * vote.score + 1e-12) * vote.weight
}

/// Returns the weighted mean of `get_values` over `cluster`.
fn average_votes<const N: usize>(cluster: &[&Vote], get_values: impl Fn(&Vote) -> [f32; N]) -> [f32; N] {
    let (mut sums, mut total) = ([0.0; N], 0.0);
    for vote in cluster {
        let weight = get_averaging_weight(vote);
        sums.iter_mut().zip(get_values(vote)).for_each(|(sum, value)| *sum += weight * value);
        total += weight;
    }
    sums.map(|sum| sum / total)
}

/// Returns the weighted mean of the distributions of `cluster`. A large cluster is subsampled at a fixed stride.
fn average_distributions<'a>(cluster: &[&Vote], get_log_probs: impl Fn(&Vote) -> &'a [f32]) -> Vec<f32> {
    let mut sums = vec![1e-20; get_log_probs(cluster[0]).len()];
    for vote in cluster.iter().step_by(cluster.len().div_ceil(4 * POOLED_POINT_COUNT)) {
        let weight = get_averaging_weight(vote);
        sums.iter_mut().zip(get_log_probs(vote)).for_each(|(sum, log_prob)| *sum += weight * log_prob.exp());
    }
    let total: f32 = sums.iter().sum();
    sums.into_iter().map(|sum| sum / total).collect()
}

impl Proposal {
    fn new(cluster: &[&Vote], votes: &Votes, room: &Bounds) -> Self {
        let sum_votes = |get_value: fn(&Vote) -> f32| cluster.iter().copied().map(get_value).sum::<f32>();
        let bounds = Bounds {
            low: average_votes(cluster, |vote| vote.bounds.low),
            high: average_votes(cluster, |vote| vote.bounds.high),
        };
        let orientation = (votes.get_orientation(cluster[0]))
            .map(|_| Orientation(average_votes(cluster, |vote| votes.get_orientation(vote).unwrap_or_default().0)));
        let margin = |axis: usize| (bounds.low[axis] - room.low[axis]).min(room.high[axis] - bounds.high[axis]);
        let depth = |axis: usize| bounds.size()[axis] + 0.5 * margin(axis).min(1.0);
        let (mut away_from_wall, axis) = ([0.0; 2], usize::from(depth(1) < depth(0)));
        away_from_wall[axis] = (room.centre()[axis] - bounds.centre()[axis]).signum();
        let support = sum_votes(|vote| vote.weight);
        let mean_score = sum_votes(get_averaging_weight) / sum_votes(|vote| (vote.score + 1e-6) * vote.weight);
        Self {
            bounds,
            score: mean_score * support / (support + 2.0),
            classes: average_distributions(cluster, |vote| votes.get_class_log_probs(vote)),
            colours: average_distributions(cluster, |vote| votes.get_colour_log_probs(vote)),
            orientation,
            support,
            margins: [margin(0).min(margin(1)), margin(0).max(margin(1))],
            front: orientation.and_then(|orientation| orientation.get_front_direction()).unwrap_or(away_from_wall),
            pooled_points: std::array::from_fn(|slot| cluster[slot * cluster.len() / (2 * POOLED_POINT_COUNT)].point),
        }
    }

    pub fn to_oriented_box(&self) -> OrientedBox {
        self.orientation.map_or_else(|| self.bounds.into(), |orientation| orientation.decode(self.bounds))
    }

    /// Returns whether the yaw of [`Proposal::to_oriented_box`] is the direction of the object's front.
    pub(super) fn has_front(&self) -> bool {
        self.orientation.is_some_and(|orientation| orientation.get_front_direction().is_some())
    }

    /// Iterates over the logarithms of [`Proposal::classes`], smoothed so that the decoder can override any class.
    pub fn iter_class_logits(&self) -> impl Iterator<Item = f32> {
        self.classes.iter().map(|probability| (probability + 1e-3).ln())
    }

    /// Returns the index of the colour whose probability exceeds `MIN_COLOUR_PROBABILITY`.
    pub(crate) fn find_majority_colour(&self) -> Option<usize> {
        self.colours.iter().position(|&probability| probability > MIN_COLOUR_PROBABILITY)
    }

    /// Returns the decoder's input features other than the pooled ones, scaled to similar magnitudes.
    pub(super) fn compute_attributes(&self) -> impl Iterator<Item = f32> {
        let [x, y, z] = self.bounds.padded_size();
        let density = self.support / (x * y + y * z + z * x);
        let [near, far] = self.margins.map(|margin| margin.clamp(0.0, 2.0));
        let scalars: [f32; SCALAR_ATTRIBUTE_COUNT] =
            [3.0 * self.score, self.support.ln() / 2.0, density.ln() / 2.0, near, far];
        self.classes.iter().chain(&self.colours).map(|probability| 4.0 * probability.sqrt()).chain(scalars)
    }

    /// Returns the input of the positional encoding. The horizontal sides are sorted, for invariance to 90° rotations.
    pub(super) fn compute_position_features(&self) -> [f32; 6] {
        let ([x, y, z], [a, b, height]) = (self.bounds.centre(), self.bounds.padded_size());
        [x / 4.0, y / 4.0, z, a.max(b).ln(), a.min(b).ln(), height.ln()]
    }
}
