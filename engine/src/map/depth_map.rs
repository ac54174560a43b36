//! A cube map of the ranges that a sensor measured.

use groundcap_scene::Cloud;
use nalgebra::Vector3;

/// Sensors write zeros for pixels without a depth.
pub const MIN_RANGE: f32 = 0.05;
/// The number of direction bins along a side of each face of a cube around the sensor.
const FACE_RESOLUTION: usize = 64;
/// Free space ends this many metres, plus this fraction of the range, before the measured surface.
const MARGIN: f32 = 0.1;
const MARGIN_FRACTION: f32 = 0.03;
/// The maximum fraction of occluded points in a sensor view. Depth edges cause a small fraction.
const MAX_OCCLUDED_FRACTION: f32 = 0.15;
const OCCLUSION_SAMPLE_SIZE: usize = 20_000;

pub struct DepthMap {
    /// For each direction, the squared range up to which space is free, or zero if nothing was measured.
    squared_free_ranges: Vec<f32>,
    /// The bounding cone of all points: its axis, and the sine and cosine of its half angle.
    axis: Vector3<f32>,
    sin_cos: (f32, f32),
}

impl DepthMap {
    pub fn new(cloud: &Cloud) -> Self {
        let mut ranges = vec![f32::INFINITY; 6 * FACE_RESOLUTION * FACE_RESOLUTION];
        let mut rays = Vec::new();
        for point in cloud.positions.iter().map(|&point| Vector3::from(point)) {
            let (range, nearest) = (point.norm(), &mut ranges[compute_bin(point)]);
            if (MIN_RANGE..*nearest).contains(&range) {
                rays.extend(nearest.is_infinite().then(|| point / range));
                *nearest = range;
            }
        }
        let axis = rays.iter().sum::<Vector3<f32>>().try_normalize(f32::EPSILON).unwrap_or(Vector3::x());
        let half_angle = rays.iter().map(|ray| ray.dot(&axis)).fold(1.0, f32::min).max(-1.0).acos();

        // A grazing ray passes close to the surface that it hits, so each bin takes the minimum of its neighbours.
        let nearest_around = |index: usize| {
            let neighbours =
                [1, FACE_RESOLUTION].into_iter().flat_map(|stride| [index.wrapping_sub(stride), index + stride]);
            neighbours.filter_map(|neighbour| ranges.get(neighbour)).fold(ranges[index], |a, &b| a.min(b))
        };
        let clear = |index: usize| (nearest_around(index) - MARGIN).max(0.0) / (1.0 + MARGIN_FRACTION);
        let free = (0..ranges.len()).map(|index| if ranges[index].is_finite() { clear(index).powi(2) } else { 0.0 });
        Self { squared_free_ranges: free.collect(), axis, sin_cos: half_angle.sin_cos() }
    }

    /// Whether `cloud` can have been measured from the origin of its frame: few of its points occlude others.
    pub fn is_view_from_origin(cloud: &Cloud) -> bool {
        let sample =
            cloud.positions.iter().step_by(cloud.len() / OCCLUSION_SAMPLE_SIZE + 1).map(|&point| Vector3::from(point));
        let rays: Vec<_> =
            sample.map(|point| (compute_bin(point), point.norm())).filter(|ray| ray.1 >= MIN_RANGE).collect();
        let mut min_ranges = vec![f32::INFINITY; 6 * FACE_RESOLUTION * FACE_RESOLUTION];
        rays.iter().for_each(|&(bin, range)| min_ranges[bin] = min_ranges[bin].min(range));
        let occluded_count = rays.iter().filter(|&&(bin, range)| range > 1.15 * min_ranges[bin] + 2.0 * MARGIN).count();
        (occluded_count as f32) < MAX_OCCLUDED_FRACTION * rays.len() as f32
    }

    /// Whether both maps cover about the same directions.
    pub fn has_same_field_of_view(&self, other: &Self) -> bool {
        let pairs = || self.squared_free_ranges.iter().zip(&other.squared_free_ranges);
        let intersection = pairs().filter(|&(&a, &b)| a > 0.0 && b > 0.0).count();
        2 * intersection > pairs().filter(|&(&a, &b)| a > 0.0 || b > 0.0).count()
    }

    /// Whether a sphere in the sensor's frame may intersect the field of view.
    pub fn may_cover(&self, centre: Vector3<f32>, radius: f32) -> bool {
        let ((sin, cos), along) = (self.sin_cos, centre.dot(&self.axis));
        let across = (centre.norm_squared() - along * along).max(0.0).sqrt();
        // A lower bound of the distance from `centre` to the cone.
        across * cos - along * sin <= radius
    }

    /// Whether `point`, in the sensor's frame, lies in measured free space.
    #[inline]
    pub fn is_free_space(&self, point: Vector3<f32>) -> bool {
        point.x * point.x + point.y * point.y + point.z * point.z < self.squared_free_ranges[compute_bin(point)]
    }
}

#[inline]
fn compute_bin(point: Vector3<f32>) -> usize {
    let [x, y, z] = point.into();
    let (axis, forward, across) = match [x.abs(), y.abs(), z.abs()] {
        [a, b, c] if a >= b && a >= c => (0, x, [y, z]),
        [_, b, c] if b >= c => (1, y, [z, x]),
        _ => (2, z, [x, y]),
    };
    let half = FACE_RESOLUTION as f32 / 2.0;
    let scale = half / forward.abs();
    let bin = |value: f32| ((value * scale + half) as u32 as usize).min(FACE_RESOLUTION - 1);
    let (row, column) = (bin(across[0]), bin(across[1]));
    ((2 * axis + usize::from(forward < 0.0)) * FACE_RESOLUTION + row) * FACE_RESOLUTION + column
}
