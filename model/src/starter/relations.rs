//! Pairwise geometric features, from which attention learns spatial relations such as "near", "on" and "under".

use rayon::prelude::*;

use super::{Bounds, Proposal};

pub(super) const INVARIANT_FEATURE_COUNT: usize = 16;
pub(super) const PAIR_FEATURE_COUNT: usize = INVARIANT_FEATURE_COUNT + 10;

/// `[scenes, other, object]`: `relate(object, other)` for each pair, with each scene repeated up to `slot_count`.
pub(super) fn map_pairs<T: Send>(
    scenes: &[Vec<Proposal>],
    slot_count: usize,
    relate: impl Fn(&Proposal, &Proposal) -> T + Sync + Send,
) -> Vec<T> {
    let relate_pair = |pair: usize| {
        let scene = &scenes[pair / (slot_count * slot_count)];
        relate(&scene[pair % slot_count % scene.len()], &scene[pair / slot_count % slot_count % scene.len()])
    };
    (0..scenes.len() * slot_count * slot_count).into_par_iter().with_min_len(1024).map(relate_pair).collect()
}

/// Returns the pose of `other` relative to `object`, invariant to 90° rotations, reflection and translation.
fn compute_invariant_features(object: &Proposal, other: &Proposal) -> [f32; INVARIANT_FEATURE_COUNT] {
    let (a, b) = (&object.bounds, &other.bounds);
    let [dx, dy, dz] = [0, 1, 2].map(|axis| b.centre()[axis] - a.centre()[axis]);
    let distance = (dx * dx + dy * dy).sqrt();
    let overlap = a.compute_overlap(b);
    let gap = a.compute_gap(b);
    let shared_floor = (overlap[0] + Bounds::PADDING).max(0.0) * (overlap[1] + Bounds::PADDING).max(0.0);
    let covered = |bounds: &Bounds| shared_floor / (bounds.padded_size()[0] * bounds.padded_size()[1]);
    [
        distance / 2.0,
        (distance + 0.2).ln(),
        gap / 2.0,
        2.0 * softsign(gap),
        softsign(dx.abs().min(dy.abs())),
        dz,
        softsign(a.low[2] - b.high[2]),
        softsign(b.low[2] - a.high[2]),
        softsign(b.high[2] - a.high[2]),
        2.0 * covered(a),
        2.0 * covered(b),
        3.0 * a.compute_padded_iou(b),
        (b.padded_volume() / a.padded_volume()).ln() / 2.0,
        2.0 * object.classes.iter().zip(&other.classes).map(|(a, b)| a * b).sum::<f32>(),
        2.0 * other.score,
        2.0 * f32::from(std::ptr::eq(object, other)),
    ]
}

/// Returns [`compute_invariant_features`], the size ratios, and the offset in the frame of `other`'s front.
pub(super) fn compute_pair_features(object: &Proposal, other: &Proposal) -> [f32; PAIR_FEATURE_COUNT] {
    let (a, b) = (&object.bounds, &other.bounds);
    let ([x, y], [front_x, front_y]) = (compute_offset(b, a), other.front);
    let (left, ahead) = (x * front_y - y * front_x, x * front_x + y * front_y);
    let (object_size, size) = (a.padded_size(), b.padded_size());
    let long = usize::from(size[1] > size[0]);
    let beyond = |axis: usize| softsign([x, y][axis].abs() - size[axis] / 2.0);
    let ratio = |measure: fn([f32; 3]) -> f32| 2.0 * softsign((measure(object_size) / measure(size)).ln());
    let view_dependent: [f32; PAIR_FEATURE_COUNT - INVARIANT_FEATURE_COUNT] = [
        2.0 * softsign(left),
        left / 2.0,
        2.0 * softsign(ahead),
        ahead / 2.0,
        2.0 * beyond(long),
        2.0 * beyond(1 - long),
        ratio(|[x, y, z]| x * y * z),
        ratio(|[x, y, _]| x.max(y)),
        ratio(|[.., z]| z),
        2.0 * softsign(a.low[2] - b.low[2]),
    ];
    let invariant = compute_invariant_features(object, other);
    std::array::from_fn(|index| {
        if index < INVARIANT_FEATURE_COUNT { invariant[index] } else { view_dependent[index - INVARIANT_FEATURE_COUNT] }
    })
}

/// Returns the distance to `other`, the unit direction along x and y, and the constant 1.
pub(super) fn compute_bearing(object: &Proposal, other: &Proposal) -> [f32; 4] {
    let [x, y] = compute_offset(&object.bounds, &other.bounds);
    let (apart, distance) = (x.hypot(y) + 1e-3, object.bounds.compute_distance(&other.bounds));
    if std::ptr::eq(object, other) { [0.0; 4] } else { [distance, x / apart, y / apart, 1.0] }
}

fn compute_offset(from: &Bounds, to: &Bounds) -> [f32; 2] {
    [0, 1].map(|axis| to.centre()[axis] - from.centre()[axis])
}

/// Maps a length to (-1, 1), with the largest slope within 0.2 m of zero.
fn softsign(metres: f32) -> f32 {
    metres / (0.2 + metres.abs())
}
