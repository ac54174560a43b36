//! Estimates the rotation that puts gravity along z and the walls along x and y.

use nalgebra::{UnitQuaternion, Vector3};

use super::blocks::Blocks;
use super::patches::Patches;
use super::up_axis::score_sides;

/// The largest tilt that is corrected: 45 degrees, and a margin for the error of the estimate.
pub const MAX_TILT: f64 = 49.0_f64.to_radians();
/// Smaller errors are not corrected, so that an aligned map keeps its frame from one update to the next.
const TILT_TOLERANCE: f64 = 1.5_f64.to_radians();
const YAW_TOLERANCE: f64 = 4.0_f64.to_radians();
/// A floor up to this steep between vertical walls is a ramp, and not a tilt.
const MAX_RAMP_ANGLE: f64 = 10.0_f64.to_radians();
/// The minimum gain in aligned area for another direction to replace z as the up direction.
const MIN_GAIN: f64 = 1.3;
/// A direction beyond `MAX_TILT` must align this many times more area than those within it.
const MIN_STEEP_GAIN: f64 = 1.6;

/// Returns the rotation that aligns `blocks`, or `None` if they are aligned.
pub fn estimate_alignment(blocks: &Blocks) -> Option<UnitQuaternion<f64>> {
    let patches = blocks.collect_patches();
    let rotation = compute_alignment_rotation(&patches, &estimate_up_vector(&patches));
    // Near 45 degrees, walls and floors have the same tilt, so only the room's contents distinguish them.
    let get_tilt = |up: &Vector3<f64>| rotation.inverse_transform_vector(up).angle(&Vector3::z());
    if get_tilt(&Vector3::z()) > std::f64::consts::FRAC_PI_2 - MAX_TILT {
        let sample = blocks.sample_inliers();
        let points: Vec<[f64; 3]> = sample
            .as_slice()
            .iter()
            .map(|voxel| (rotation * Vector3::from(sample.get_position(voxel))).into())
            .collect();
        let sides = score_sides(&points, &patches.rotate(&rotation));
        let best = sides.iter().filter(|side| get_tilt(&side.up) < MAX_TILT).max_by(|a, b| a.score.total_cmp(&b.score));
        if let Some(best) = best {
            return Some(compute_alignment_rotation(&patches, &rotation.inverse_transform_vector(&best.up)));
        }
    }
    (rotation.angle() > 0.0).then_some(rotation)
}

fn estimate_up_vector(patches: &Patches) -> Vector3<f64> {
    let z = Vector3::z();
    let is_ramp = |normal: &Vector3<f64>| {
        normal.angle(&z) < MAX_RAMP_ANGLE && patches.measure_wall_tilt(&z) < patches.measure_wall_tilt(normal)
    };
    let nearest = patches.refine_normal(z).filter(|normal| !is_ramp(normal)).unwrap_or(z);
    let others = patches.list_dominant_normals().into_iter().map(|normal| {
        let gain = if normal.angle(&z) < MAX_TILT { MIN_GAIN } else { MIN_GAIN * MIN_STEEP_GAIN };
        (patches.measure_aligned_area(&normal) / gain, normal)
    });
    let best = others.chain([(patches.measure_aligned_area(&nearest), nearest)]).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or(z, |(_, up)| up)
}

fn compute_alignment_rotation(patches: &Patches, up: &Vector3<f64>) -> UnitQuaternion<f64> {
    let tilt = UnitQuaternion::rotation_between(up, &Vector3::z())
        .filter(|tilt| tilt.angle() > TILT_TOLERANCE)
        .unwrap_or_default();
    let yaw = patches.rotate(&tilt).estimate_wall_yaw().filter(|yaw| yaw.abs() > YAW_TOLERANCE).unwrap_or(0.0);
    UnitQuaternion::from_scaled_axis(Vector3::z() * -yaw) * tilt
}
