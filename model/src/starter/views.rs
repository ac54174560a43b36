//! Test-time augmentation: mirrored views of a scene, whose votes are clustered together.

use std::borrow::Cow;

use super::{Bounds, Orientation};
use crate::Input;

/// The signs of x and y in a view. Each view's transform is its own inverse.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct View([f32; 2]);

/// The available views. A model with `views = n` uses the first n entries.
pub(crate) const VIEWS: [View; 4] = [View([1.0, 1.0]), View([-1.0, 1.0]), View([1.0, -1.0]), View([-1.0, -1.0])];

impl View {
    fn mirror_point(self, [x, y, z]: [f32; 3]) -> [f32; 3] {
        [x * self.0[0], y * self.0[1], z]
    }

    pub fn mirror_input(self, input: &Input) -> Cow<'_, Input> {
        if self == VIEWS[0] {
            return Cow::Borrowed(input);
        }
        let positions = input.positions.iter().map(|&position| self.mirror_point(position)).collect();
        Cow::Owned(Input { positions, colours: input.colours.clone() })
    }

    pub(super) fn mirror_bounds(self, bounds: Bounds) -> Bounds {
        let (a, b) = (self.mirror_point(bounds.low), self.mirror_point(bounds.high));
        Bounds { low: [0, 1, 2].map(|axis| a[axis].min(b[axis])), high: [0, 1, 2].map(|axis| a[axis].max(b[axis])) }
    }

    pub(super) fn mirror_orientation(self, orientation: Orientation) -> Orientation {
        let [x, y] = self.0;
        let signs = [1.0, x * y, x, y, 1.0, x * y];
        Orientation(std::array::from_fn(|index| signs[index] * orientation.0[index]))
    }
}

#[cfg(test)]
mod tests {
    use groundcap_scene::OrientedBox;

    use super::*;

    #[test]
    fn a_box_predicted_in_any_view_maps_back_to_the_scene() {
        let expected = OrientedBox { center: [1.0, -2.0, 0.4], size: [0.8, 2.0, 0.8], yaw: 0.7 };
        for view in VIEWS {
            let [x, y] = view.0.map(f64::from);
            let yaw = (y * expected.yaw.sin()).atan2(x * expected.yaw.cos());
            let predicted = OrientedBox { center: [x, -2.0 * y, 0.4], yaw, ..expected };
            let orientation = view.mirror_orientation(Orientation::encode(&predicted, true));
            let decoded = orientation.decode(view.mirror_bounds(predicted.into()));
            assert!(
                (decoded.yaw - expected.yaw).abs() < 1e-4 && decoded.compute_hull_iou(&expected) > 0.999,
                "{decoded:?}"
            );
        }
    }
}
