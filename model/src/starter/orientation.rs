//! The regression target that converts a predicted axis-aligned hull to an oriented box.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use groundcap_scene::OrientedBox;

use super::Bounds;

/// Minimum norm of a valid predicted direction. Regression shrinks an ambiguous direction towards zero.
const MIN_AXIS_NORM: f64 = 0.35;
const MIN_FRONT_NORM: f32 = 0.4;
/// Minimum IoU between the rotated box's hull and the predicted hull. Below it, the yaw is rejected.
const MIN_HULL_IOU: f64 = 0.7;
const MIN_SIDE: f64 = 0.02;

/// Three vectors, each continuous in the yaw θ and invariant to the symmetries of what it describes:
///
/// - the box's axes: (cos 4θ, sin 4θ);
/// - its front, which is its local x: (cos θ, sin θ), or zero if it has none;
/// - its elongation: (cos 2θ, sin 2θ) · (depth − width) / (depth + width).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Orientation(pub [f32; Self::WIDTH]);

impl Orientation {
    pub const WIDTH: usize = 6;

    pub fn encode(bounds: &OrientedBox, has_front: bool) -> Self {
        let [depth, width, _] = bounds.size;
        let elongation = (depth - width) / (depth + width).max(MIN_SIDE);
        let harmonics = [(4.0, 1.0), (1.0, f64::from(has_front)), (2.0, elongation)].map(|(order, amplitude)| {
            let (sin, cos) = (order * bounds.yaw).sin_cos();
            [amplitude * cos, amplitude * sin]
        });
        Self(std::array::from_fn(|index| harmonics.as_flattened()[index] as f32))
    }

    /// Returns the unit vector of the front, or `None` if the direction is ambiguous.
    pub(super) fn get_front_direction(&self) -> Option<[f32; 2]> {
        let [_, _, x, y, ..] = self.0;
        let norm = x.hypot(y);
        (norm > MIN_FRONT_NORM).then(|| [x / norm, y / norm])
    }

    /// Returns the oriented box whose axis-aligned hull approximates `hull`.
    pub(super) fn decode(&self, hull: Bounds) -> OrientedBox {
        let (hull, [cos, sin, ..]) = (OrientedBox::from(hull), self.0.map(f64::from));
        let axis = (cos.hypot(sin) > MIN_AXIS_NORM).then(|| sin.atan2(cos) / 4.0);
        let rotated = axis.map(|axis| self.fit_box(&hull, axis));
        rotated
            .filter(|bounds| bounds.compute_hull_iou(&hull) > MIN_HULL_IOU)
            .unwrap_or_else(|| self.fit_box(&hull, 0.0))
    }

    /// Fits an oriented box to `hull`. `axis` is the yaw modulo 90°.
    fn fit_box(&self, hull: &OrientedBox, axis: f64) -> OrientedBox {
        let front_yaw = self.get_front_direction().map_or(axis, |[x, y]| f64::from(y.atan2(x)));
        let yaw = axis + ((front_yaw - axis) / FRAC_PI_2).round() * FRAC_PI_2;
        let ([x, y, height], cos, sin) = (hull.size, yaw.cos().abs(), yaw.sin().abs());
        let elongation = f64::from(self.0[4]) * (2.0 * yaw).cos() + f64::from(self.0[5]) * (2.0 * yaw).sin();
        // The hull determines depth − width except near 45°, where the predicted elongation is used instead.
        let sum = (x + y) / (cos + sin);
        let difference = (cos - sin) * (x - y) + 2.0 * cos * sin * elongation * sum;
        let [depth, width] = [sum + difference, sum - difference].map(|twice| (twice / 2.0).max(MIN_SIDE));
        OrientedBox { center: hull.center, size: [depth, width, height], yaw: PI - (PI - yaw).rem_euclid(TAU) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_sofa(yaw: f64) -> OrientedBox {
        OrientedBox { center: [1.0, -2.0, 0.4], size: [0.8, 2.0, 0.8], yaw }
    }

    #[test]
    fn decoding_inverts_encoding_at_any_yaw() {
        for degrees in (-175..180).step_by(5) {
            let expected = make_sofa(f64::from(degrees).to_radians());
            let decoded = Orientation::encode(&expected, true).decode(expected.into());
            assert!((decoded.yaw - expected.yaw).abs() < 1e-4, "{decoded:?}");
            assert!((0..3).all(|axis| (decoded.size[axis] - expected.size[axis]).abs() < 1e-4), "{decoded:?}");
        }
    }

    #[test]
    fn a_box_without_a_front_gets_the_smallest_yaw() {
        let decoded = Orientation::encode(&make_sofa(1.4), false).decode(make_sofa(1.4).into());
        assert!((decoded.yaw - (1.4 - FRAC_PI_2)).abs() < 1e-4 && (decoded.size[0] - 2.0).abs() < 1e-4, "{decoded:?}");
    }

    #[test]
    fn an_ambiguous_or_contradictory_yaw_gives_the_hull() {
        let door = OrientedBox::axis_aligned([0.0; 3], [0.9, 0.05, 2.0]);
        for orientation in [Orientation::default(), Orientation::encode(&OrientedBox { yaw: 0.4, ..door }, false)] {
            let decoded = orientation.decode(door.into());
            assert!(decoded.yaw == 0.0 && decoded.compute_hull_iou(&door) > 0.999, "{decoded:?}");
        }
    }
}
