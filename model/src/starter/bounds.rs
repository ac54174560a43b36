//! Axis-aligned boxes in f32, for the inner loops of detection.

use groundcap_scene::OrientedBox;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    pub low: [f32; 3],
    pub high: [f32; 3],
}

impl Bounds {
    /// Padding in metres that is added to each side length, so that flat boxes, such as those of pictures, can overlap.
    pub const PADDING: f32 = 0.1;

    pub fn new(centre: [f32; 3], size: [f32; 3]) -> Self {
        let corner = |side: f32| [0, 1, 2].map(|axis| centre[axis] + side * size[axis]);
        Self { low: corner(-0.5), high: corner(0.5) }
    }

    pub fn centre(&self) -> [f32; 3] {
        [0, 1, 2].map(|axis| (self.low[axis] + self.high[axis]) / 2.0)
    }

    pub fn size(&self) -> [f32; 3] {
        [0, 1, 2].map(|axis| self.high[axis] - self.low[axis])
    }

    /// Returns the size plus `PADDING` on each axis.
    pub fn padded_size(&self) -> [f32; 3] {
        self.size().map(|side| side + Self::PADDING)
    }

    pub fn padded_volume(&self) -> f32 {
        self.padded_size().iter().product()
    }

    /// Returns the overlap length along each axis, which is negative if the boxes are separated on it.
    pub fn compute_overlap(&self, other: &Self) -> [f32; 3] {
        [0, 1, 2].map(|axis| self.high[axis].min(other.high[axis]) - self.low[axis].max(other.low[axis]))
    }

    /// Returns the minimum Euclidean distance between the two boxes.
    pub fn compute_gap(&self, other: &Self) -> f32 {
        self.compute_overlap(other).iter().map(|length| length.min(0.0).powi(2)).sum::<f32>().sqrt()
    }

    /// Returns a perceptual distance: a weighted mean of the gap and the horizontal distance between the centres.
    pub fn compute_distance(&self, other: &Self) -> f32 {
        let [x, y] = [0, 1].map(|axis| self.centre()[axis] - other.centre()[axis]);
        0.65 * self.compute_gap(other) + 0.35 * x.hypot(y)
    }

    pub fn compute_padded_intersection(&self, other: &Self) -> f32 {
        self.compute_overlap(other).iter().map(|length| (length + Self::PADDING).max(0.0)).product()
    }

    pub fn compute_padded_iou(&self, other: &Self) -> f32 {
        let intersection = self.compute_padded_intersection(other);
        intersection / (self.padded_volume() + other.padded_volume() - intersection)
    }
}

impl From<Bounds> for OrientedBox {
    fn from(bounds: Bounds) -> Self {
        Self::axis_aligned(bounds.centre().map(f64::from), bounds.size().map(f64::from))
    }
}

impl From<OrientedBox> for Bounds {
    fn from(bounds: OrientedBox) -> Self {
        let hull = bounds.hull();
        Self::new(hull.center.map(|value| value as f32), hull.size.map(|value| value as f32))
    }
}
