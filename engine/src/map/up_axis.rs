//! Scores each of a cloud's six sides as its bottom, to detect a wrong up axis.

use std::ops::Range;

use nalgebra::Vector3;

use super::patches::Patches;
use super::plausibility::Quantiles;

/// The depth in metres of the layer at each of the cloud's six sides.
const END_DEPTH: f64 = 0.2;
/// The height in metres that bounds most furniture.
const FURNITURE_HEIGHT: f64 = 1.1;
const TABLE_HEIGHTS: Range<f64> = 0.65..1.0;
const ROOM_HEIGHTS: Range<f64> = 1.8..2.8;
/// Points farther than this from all six sides of the cloud count as room contents.
const CONTENTS_DEPTH: f64 = 0.15;
const MIN_FLOOR_AREA: f64 = 1.0;
/// The score margin by which another side must exceed +z. A partial room can be plausible upside down.
const MIN_MARGIN: f64 = 0.9;
/// The score bonus of +z if the floor is near z = 0, as in robot maps.
const ZERO_FLOOR_BONUS: f64 = 2.0;

/// The hypothesis that `up` is the up direction.
pub struct Side {
    pub up: Vector3<f64>,
    /// The horizontal surface area at the bottom, in square metres.
    floor_area: f64,
    /// Increases with the floor area, a typical room height, low contents and surfaces at table height.
    pub score: f64,
}

/// Scores the sides of an axis-aligned cloud, given a sample of its `points`. The first is +z.
pub fn score_sides(points: &[[f64; 3]], patches: &Patches) -> [Side; 6] {
    let quantiles = [0, 1, 2].map(|axis| Quantiles::new(points, axis));
    let is_interior = |(value, range): (&f64, &Quantiles)| (value - range.low).min(range.high - value) > CONTENTS_DEPTH;
    let contents: Vec<_> = points.iter().filter(|point| point.iter().zip(&quantiles).all(is_interior)).collect();
    let mut sides =
        [(2, 1.0), (2, -1.0), (0, 1.0), (0, -1.0), (1, 1.0), (1, -1.0)].map(|(axis, sign): (usize, f64)| {
            let range = &quantiles[axis];
            let (bottom, height) = (if sign > 0.0 { range.low } else { range.high }, range.extent());
            let sum_area = |heights: Range<f64>| -> f64 {
                let within = patches
                    .list_patches_facing_axis(axis)
                    .filter(|(value, _)| heights.contains(&((value - bottom) * sign)));
                within.map(|(_, area)| area).sum()
            };
            let table_area = sum_area(TABLE_HEIGHTS.start..TABLE_HEIGHTS.end.min(height - END_DEPTH / 2.0));
            let table_fraction = table_area / (sum_area(END_DEPTH..height - END_DEPTH / 2.0) + 0.5);
            let low_count = contents.iter().filter(|point| (point[axis] - bottom) * sign < FURNITURE_HEIGHT).count();
            let low_fraction = low_count as f64 / contents.len().max(1) as f64;
            let [too_low, too_tall] =
                [ROOM_HEIGHTS.start - height, height - ROOM_HEIGHTS.end].map(|excess| excess.clamp(0.0, 1.0));
            // The weights of a logistic regression on generated rooms and parts of them, with the floor's weight as 1.
            let score = 2.0 * low_fraction + 0.8 * table_fraction - 1.5 * too_low - 0.9 * too_tall;
            Side { up: Vector3::ith(axis, sign), floor_area: sum_area(-END_DEPTH..END_DEPTH), score }
        });
    let max_floor_area = sides.iter().map(|side| side.floor_area).fold(MIN_FLOOR_AREA, f64::max);
    sides.iter_mut().for_each(|side| side.score += side.floor_area / max_floor_area);
    sides
}

/// Returns the up direction of an axis-aligned cloud if it outscores +z by at least `MIN_MARGIN`.
pub fn find_alternative_up_axis(
    points: &[[f64; 3]],
    patches: &Patches,
    has_floor_at_zero: bool,
) -> Option<Vector3<f64>> {
    let [given, others @ ..] = score_sides(points, patches);
    let min_score = given.score + MIN_MARGIN + if has_floor_at_zero { ZERO_FLOOR_BONUS } else { 0.0 };
    // Tripod scanners capture much more of the ceiling than of the floor.
    let is_credible = |side: &&Side| {
        side.floor_area >= MIN_FLOOR_AREA && (side.up.z == 0.0 || side.floor_area > 8.0 * given.floor_area)
    };
    let best = others.iter().filter(is_credible).max_by(|a, b| a.score.total_cmp(&b.score));
    best.filter(|best| best.score > min_score).map(|best| best.up)
}
