//! Vectors, upright poses and axis-aligned bounds.

pub type V3 = nalgebra::Vector3<f32>;

pub const fn v3(x: f32, y: f32, z: f32) -> V3 {
    V3::new(x, y, z)
}

/// A position and a heading. Items face their own +y.
#[derive(Clone, Copy, Debug)]
pub struct Pose {
    pub position: V3,
    pub yaw: f32,
    sin: f32,
    cos: f32,
}

impl Pose {
    pub fn new(position: V3, yaw: f32) -> Self {
        Self { position, yaw, sin: yaw.sin(), cos: yaw.cos() }
    }

    pub fn from_xyz(x: f32, y: f32, z: f32) -> Self {
        Self::new(v3(x, y, z), 0.0)
    }

    pub fn rotate(&self, local: V3) -> V3 {
        v3(local.x * self.cos - local.y * self.sin, local.x * self.sin + local.y * self.cos, local.z)
    }

    pub fn to_world(self, local: V3) -> V3 {
        self.rotate(local) + self.position
    }

    pub fn to_local(self, world: V3) -> V3 {
        Self { sin: -self.sin, ..self }.rotate(world - self.position)
    }

    /// Returns the pose translated along its own axes.
    pub fn translated(self, x: f32, y: f32, z: f32) -> Self {
        Self { position: self.to_world(v3(x, y, z)), ..self }
    }

    pub fn rotated(self, angle: f32) -> Self {
        Self::new(self.position, self.yaw + angle)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub low: V3,
    pub high: V3,
}

impl Bounds {
    pub fn from_points(points: impl IntoIterator<Item = V3>) -> Self {
        let empty = Self { low: V3::repeat(f32::MAX), high: V3::repeat(f32::MIN) };
        points.into_iter().fold(empty, |bounds, point| Self {
            low: bounds.low.zip_map(&point, f32::min),
            high: bounds.high.zip_map(&point, f32::max),
        })
    }

    /// Creates a box of `size` whose bottom face is centred on the origin.
    pub fn from_size(size: V3) -> Self {
        Self { low: v3(-size.x / 2.0, -size.y / 2.0, 0.0), high: v3(size.x / 2.0, size.y / 2.0, size.z) }
    }

    /// Returns the axis-aligned hull of this box after the transform `pose`.
    pub fn transform_by(&self, pose: Pose) -> Self {
        let (low, high) = (self.low, self.high);
        Self::from_points(
            [low, high, v3(low.x, high.y, low.z), v3(high.x, low.y, low.z)].map(|corner| pose.to_world(corner)),
        )
    }

    pub fn size(&self) -> V3 {
        self.high - self.low
    }

    pub fn centre(&self) -> V3 {
        (self.low + self.high) / 2.0
    }

    pub fn expanded(&self, margin: V3) -> Self {
        Self { low: self.low - margin, high: self.high + margin }
    }

    pub fn contains(&self, point: V3) -> bool {
        (0..3).all(|axis| self.low[axis] <= point[axis] && point[axis] <= self.high[axis])
    }

    /// Returns the overlap length along each axis, which is negative if the boxes are separated on it.
    pub fn compute_overlap(&self, other: &Self) -> V3 {
        self.high.zip_map(&other.high, f32::min) - self.low.zip_map(&other.low, f32::max)
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.compute_overlap(other).iter().all(|&shared| shared > 0.0)
    }

    /// Returns the gap between the boxes along each axis.
    pub fn compute_gap(&self, other: &Self) -> V3 {
        self.compute_overlap(other).map(|shared| (-shared).max(0.0))
    }
}
