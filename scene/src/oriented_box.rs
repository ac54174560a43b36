//! Gravity-aligned oriented boxes.

use serde::{Deserialize, Serialize};

use crate::messages::Object;

/// A box with a rotation about z only. Sizes are full extents in metres.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OrientedBox {
    pub center: [f64; 3],
    pub size: [f64; 3],
    #[serde(default)]
    pub yaw: f64,
}

impl OrientedBox {
    pub fn axis_aligned(center: [f64; 3], size: [f64; 3]) -> Self {
        Self { center, size, yaw: 0.0 }
    }

    /// Returns the axis-aligned bounding box.
    pub fn hull(&self) -> Self {
        let (sin, cos) = (self.yaw.sin().abs(), self.yaw.cos().abs());
        let [x, y, z] = self.size;
        Self::axis_aligned(self.center, [x * cos + y * sin, x * sin + y * cos, z])
    }

    /// Transforms a point of the xy plane to the box's frame, whose origin is its centre.
    pub fn to_local(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let (sin, cos) = self.yaw.sin_cos();
        let (x, y) = (x - self.center[0], y - self.center[1]);
        [x * cos + y * sin, y * cos - x * sin]
    }

    /// Returns the distance in the xy plane from `point` to the box, which is zero inside it.
    pub fn compute_xy_distance(&self, point: [f64; 2]) -> f64 {
        let local = self.to_local(point);
        let [x, y] = [0, 1].map(|axis| (local[axis].abs() - self.size[axis] / 2.0).max(0.0));
        (x * x + y * y).sqrt()
    }

    pub fn volume(&self) -> f64 {
        self.size.iter().product()
    }

    /// Returns the intersection over union of the two boxes' axis-aligned hulls.
    pub fn compute_hull_iou(&self, other: &Self) -> f64 {
        // Early exit for distant pairs, which avoids the trigonometry.
        let max_distance = (self.size[0] + self.size[1] + other.size[0] + other.size[1]) / 2.0;
        if (0..2).any(|axis| (self.center[axis] - other.center[axis]).abs() > max_distance) {
            return 0.0;
        }
        let (a, b) = (self.hull(), other.hull());
        let overlap = |axis: usize| {
            let distance = (a.center[axis] - b.center[axis]).abs();
            ((a.size[axis] + b.size[axis]) / 2.0 - distance).min(a.size[axis]).min(b.size[axis]).max(0.0)
        };
        let intersection: f64 = (0..3).map(overlap).product();
        if intersection > 0.0 { intersection / (a.volume() + b.volume() - intersection) } else { 0.0 }
    }
}

impl Object {
    #[inline]
    pub fn bounds(&self) -> OrientedBox {
        OrientedBox { center: self.center, size: self.size, yaw: self.yaw }
    }
}
