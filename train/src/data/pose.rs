//! The geometric transform of pose augmentation. Each task samples it from its own distribution.

use groundcap_scene::OrientedBox;

/// The axes of the plane in which each of [`PoseTransform::rotations`] acts: about z, x and y.
const ROTATION_PLANES: [[usize; 2]; 3] = [[0, 1], [1, 2], [2, 0]];

/// An affine transform. Its fields apply in the order of their declaration.
pub(crate) struct PoseTransform {
    /// Subtracted from each point.
    pub pivot: [f32; 3],
    /// A negative factor mirrors that axis.
    pub axis_scales: [f32; 3],
    /// A shear of z along x and y.
    pub slope: [f32; 2],
    /// The rotations about z, x and y.
    pub rotations: [Rotation; 3],
    pub translation: [f32; 3],
    pub scale: f32,
}

/// An angle in radians, with its sine and cosine.
pub(crate) struct Rotation {
    angle: f32,
    sin: f32,
    cos: f32,
}

impl Rotation {
    pub fn new(angle: f32) -> Self {
        let (sin, cos) = angle.sin_cos();
        Self { angle, sin, cos }
    }
}

impl PoseTransform {
    /// `noise` is added to the point before the translation.
    pub fn transform_point(&self, position: [f32; 3], noise: [f32; 3]) -> [f32; 3] {
        let [x, y, z] = [0, 1, 2].map(|axis| (position[axis] - self.pivot[axis]) * self.axis_scales[axis]);
        let mut point = [x, y, z + self.slope[0] * x + self.slope[1] * y];
        for ([a, b], Rotation { sin, cos, .. }) in ROTATION_PLANES.into_iter().zip(&self.rotations) {
            (point[a], point[b]) = (cos * point[a] - sin * point[b], sin * point[a] + cos * point[b]);
        }
        [0, 1, 2].map(|axis| self.scale * (point[axis] + noise[axis] + self.translation[axis]))
    }

    pub fn transform_points(&self, positions: &[[f32; 3]]) -> Vec<[f32; 3]> {
        positions.iter().map(|&position| self.transform_point(position, [0.0; 3])).collect()
    }

    /// The result stays upright, and its yaw is the direction of the transformed front.
    pub fn transform_box(&self, bounds: &OrientedBox) -> OrientedBox {
        let (sin, cos) = bounds.yaw.sin_cos();
        let [scale_x, scale_y, scale_z] = self.axis_scales.map(|scale| f64::from(scale * self.scale));
        let scales = [(scale_x * cos).hypot(scale_y * sin), (scale_x * sin).hypot(scale_y * cos), scale_z];
        OrientedBox {
            center: self.transform_point(bounds.center.map(|value| value as f32), [0.0; 3]).map(f64::from),
            size: [0, 1, 2].map(|axis| bounds.size[axis] * scales[axis]),
            yaw: (scale_y * sin).atan2(scale_x * cos) + f64::from(self.rotations[0].angle),
        }
    }
}
