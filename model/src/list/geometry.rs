//! Unary and pairwise geometric features of listed objects. All are bounded or logarithmic in distance.

use groundcap_scene::ListedObject;

use crate::starter::Bounds;

pub(super) const PAIR_FEATURE_COUNT: usize = 30;
pub(super) const CONTEXT_FEATURE_COUNT: usize = 8;
/// The length of the result of [`Geometry::compute_size_features`].
pub(super) const MEASURE_COUNT: usize = 4;

/// An object's box, relative to an origin near the list.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub hull: Bounds,
    /// The oriented box's shorter horizontal side, longer horizontal side and height.
    pub sides: [f32; 3],
    /// The unit vector along the longer side.
    long_axis: [f32; 2],
    /// The unit vector of the object's front, or zero if it is unknown.
    front: [f32; 2],
    /// Whether `front` was detected, rather than inferred from the walls.
    pub has_front: bool,
    pub score: f32,
}

/// Maps `value` to (-1, 1), with the largest slope within 0.2 of zero.
pub(super) fn softsign(value: f32) -> f32 {
    value / (0.2 + value.abs())
}

pub(super) fn compute_geometries(objects: &[ListedObject]) -> Vec<Geometry> {
    let mut centres = objects.iter().map(|object| object.bounds.center);
    let origin = centres.find(|centre| centre.iter().all(|value| value.is_finite())).unwrap_or_default();
    objects.iter().map(|object| Geometry::new(object, origin)).collect()
}

impl Geometry {
    fn new(object: &ListedObject, origin: [f64; 3]) -> Self {
        let mut bounds = object.bounds;
        (0..2).for_each(|axis| bounds.center[axis] -= origin[axis]);
        bounds.size = bounds.size.map(|side| side.max(0.01));
        let (hull, [depth, width, height]) = (Bounds::from(bounds), bounds.size.map(|side| side as f32));
        let (sin, cos) = (bounds.yaw as f32).sin_cos();
        // Assumes that the front points away from a nearby wall, usually perpendicular to the longer side.
        let face_away_from_wall = |distances: [f32; 4]| {
            let get_cost = |&direction: &usize| distances[direction] + 0.5 * hull.size()[direction % 2].min(1.5);
            let direction = (0..4).min_by(|a, b| get_cost(a).total_cmp(&get_cost(b))).unwrap_or_default();
            [[-1.0, 0.0], [0.0, -1.0], [1.0, 0.0], [0.0, 1.0]][direction]
        };
        let (has_front, wall_distances) = (object.attributes.has_front, object.attributes.wall_distances);
        Self {
            hull,
            sides: [depth.min(width), depth.max(width), height],
            long_axis: if depth > width { [cos, sin] } else { [-sin, cos] },
            front: if has_front { [cos, sin] } else { wall_distances.map(face_away_from_wall).unwrap_or_default() },
            has_front,
            score: object.score,
        }
    }

    fn compute_offset_to(&self, other: &Self) -> [f32; 2] {
        [0, 1].map(|axis| {
            (other.hull.low[axis] + other.hull.high[axis] - self.hull.low[axis] - self.hull.high[axis]) / 2.0
        })
    }

    /// Returns the gap between the hulls of `self` and `other`, with the vertical component weighted by 0.5.
    pub fn compute_gap(&self, other: &Self) -> f32 {
        let [x, y, z] = self.hull.compute_overlap(&other.hull).map(|length| length.min(0.0));
        (x * x + y * y + 0.25 * z * z).sqrt()
    }

    /// Returns a perceptual distance to `other`: a weighted mean of the gap and the distance between the centres.
    pub fn compute_distance(&self, other: &Self) -> f32 {
        let [x, y] = self.compute_offset_to(other);
        0.65 * self.compute_gap(other) + 0.35 * (x * x + y * y).sqrt()
    }

    /// Returns the fraction of this footprint that the footprint of `other` covers.
    pub fn compute_covered_fraction(&self, other: &Self) -> f32 {
        let ([x, y, _], [length, width, _]) = (self.hull.compute_overlap(&other.hull), self.hull.padded_size());
        (x + Bounds::PADDING).max(0.0) * (y + Bounds::PADDING).max(0.0) / (length * width)
    }

    pub fn is_on(&self, other: &Self) -> bool {
        let bottom = self.hull.low[2];
        (bottom - other.hull.high[2]).abs() < 0.15 && bottom > 0.2 && self.compute_covered_fraction(other) > 0.6
    }

    /// Returns the log-volume, log-height, log-length and elevation, scaled so that a difference of 0.2 is significant.
    pub fn compute_size_features(&self) -> [f32; MEASURE_COUNT] {
        let bulk = self.sides.map(|side| side.max(0.15)).iter().product::<f32>();
        [0.6 * bulk.ln(), self.sides[2].ln(), self.sides[1].ln(), 0.6 * self.hull.low[2]]
    }

    /// Returns features of the neighbours of `list[index]`: supported objects, supporting objects and duplicates.
    pub fn compute_context_features(list: &[Self], index: usize) -> [f32; CONTEXT_FEATURE_COUNT] {
        let (object, mut features) = (&list[index], [0f32; CONTEXT_FEATURE_COUNT]);
        for other in list[..index].iter().chain(&list[index + 1..]) {
            let gap = object.compute_gap(other);
            if gap > 1.0 {
                continue;
            }
            let (intersection, iou) =
                (object.hull.compute_padded_intersection(&other.hull), object.hull.compute_padded_iou(&other.hull));
            let is_surer = f32::from(other.score > object.score);
            let values = [
                other.score * (1.0 - gap) * f32::from(other.sides[2] > 0.3),
                other.score * f32::from(other.is_on(object)),
                other.score * f32::from(object.is_on(other)),
                is_surer * iou,
                is_surer * intersection / object.hull.padded_volume(),
                is_surer * intersection / other.hull.padded_volume(),
                other.score * iou,
                (1.0 - is_surer) * iou,
            ];
            features = std::array::from_fn(|column| features[column].max(2.0 * values[column]));
        }
        features
    }

    /// Returns the features of this object's pose relative to `anchor`.
    pub fn compute_pair_features(&self, anchor: &Self) -> [f32; PAIR_FEATURE_COUNT] {
        let (a, b, [x, y]) = (&self.hull, &anchor.hull, anchor.compute_offset_to(self));
        let (distance, gap, overlap) = ((x * x + y * y).sqrt() + 1e-3, self.compute_gap(anchor), a.compute_overlap(b));
        let project = |[axis_x, axis_y]: [f32; 2]| (x * axis_x + y * axis_y, x * axis_y - y * axis_x);
        let ((ahead, left), (along, across)) = (project(anchor.front), project(anchor.long_axis));
        let ([short_side, long_side, _], measures) = (anchor.sides, [self, anchor].map(Self::compute_size_features));
        let clamp = |metres: f32| metres.clamp(-2.0, 2.0);
        [
            (distance + 0.2).ln().min(2.5),
            clamp(gap),
            (gap - 2.0).clamp(0.0, 4.0) / 2.0,
            2.0 * softsign(gap),
            2.0 * softsign(overlap[0].min(overlap[1])),
            2.0 * softsign(overlap[0].max(overlap[1])),
            2.0 * softsign(overlap[2]),
            clamp(2.0 * (a.centre()[2] - b.centre()[2])),
            2.0 * softsign(a.low[2] - b.high[2]),
            2.0 * softsign(b.low[2] - a.high[2]),
            2.0 * softsign(b.high[2] - a.high[2]),
            2.0 * softsign(a.low[2] - b.low[2]),
            2.0 * self.compute_covered_fraction(anchor),
            2.0 * anchor.compute_covered_fraction(self),
            2.0 * f32::from(self.is_on(anchor)),
            2.0 * f32::from(anchor.is_on(self)),
            3.0 * a.compute_padded_iou(b),
            clamp(measures[0][0] - measures[1][0]),
            2.0 * softsign(left),
            2.0 * left / distance,
            clamp(left.abs()),
            2.0 * softsign(ahead),
            2.0 * ahead / distance,
            2.0 * softsign(along.abs() - long_side / 2.0),
            2.0 * softsign(across.abs() - short_side / 2.0),
            clamp((long_side / short_side).ln()),
            -2.0 * project(self.front).0 / distance,
            self.front[0] * anchor.front[0] + self.front[1] * anchor.front[1],
            f32::from(self.has_front),
            f32::from(anchor.has_front),
        ]
    }

    /// Returns a score in [0, 1] that is highest at the midpoint of `first` and `second`, and decays with their
    /// distance.
    pub fn compute_betweenness(&self, first: &Self, second: &Self) -> f32 {
        let ([span_x, span_y], [x, y]) = (first.compute_offset_to(second), first.compute_offset_to(self));
        let length = (span_x * span_x + span_y * span_y).sqrt();
        if length < 0.1 {
            return 0.0;
        }
        let (along, off_line) =
            ((x * span_x + y * span_y) / (length * length), (x * span_y - y * span_x).abs() / length);
        let reach = self.compute_gap(first).max(self.compute_gap(second));
        let fall_off = |value: f32, start: f32, end: f32| ((end - value) / (end - start)).clamp(0.0, 1.0);
        fall_off((along - 0.5).abs(), 0.2, 0.6) * fall_off(off_line, 0.2, 1.5) * fall_off(reach, 1.0, 8.0)
    }
}
