//! Geometric and photometric augmentation that preserves the validity of a room's sentences.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4};

use rand::{Rng, RngExt};
use rustc_hash::FxHashSet;

use crate::data::pose::{PoseTransform, Rotation};

/// The probability that a room has an arbitrary yaw. It is low because the engine aligns a map with its walls.
const ARBITRARY_YAW_PROBABILITY: f64 = 0.25;
const DENSE_SAMPLING_PROBABILITY: f64 = 0.55;

/// Samples a transform that mirrors, rotates, scales, tilts and translates the room with these `positions`.
pub(super) fn sample_room_transform(positions: &[[f32; 3]], may_mirror: bool, rng: &mut impl Rng) -> PoseTransform {
    let mean = |axis: usize| positions.iter().map(|position| position[axis]).sum::<f32>() / positions.len() as f32;
    let max_misalignment = if rng.random_bool(ARBITRARY_YAW_PROBABILITY) { FRAC_PI_4 } else { 0.06 };
    let mut uniform = |bound: f32| rng.random_range(-bound..bound);
    let (scale, mirror) = (1.0 + uniform(0.08), if may_mirror { uniform(1.0).signum() } else { 1.0 });
    PoseTransform {
        pivot: [mean(0), mean(1), 0.0],
        axis_scales: [mirror, 1.0, 1.0].map(|sign| sign * (scale + uniform(0.06))),
        rotations: [uniform(2.0).floor() * FRAC_PI_2 + uniform(max_misalignment), 0.0, 0.0].map(Rotation::new),
        slope: [uniform(0.015), uniform(0.015)],
        translation: [uniform(0.7), uniform(0.7), uniform(0.04)],
        scale: 1.0,
    }
}

/// Randomly moves `centroids` towards their voxel centres, as in a denser scan, along each axis on which the surface
/// continues into both adjacent voxels. The grid starts at the minimum corner of `points`.
pub(super) fn simulate_dense_sampling(
    centroids: &mut [[f32; 3]],
    points: &[[f32; 3]],
    voxel_size: f32,
    rng: &mut impl Rng,
) {
    if !rng.random_bool(DENSE_SAMPLING_PROBABILITY) {
        return;
    }
    let strength: f32 = rng.random_range(0.4..1.0);
    let origin = points.iter().fold([f32::MAX; 3], |low, point| [0, 1, 2].map(|axis| low[axis].min(point[axis])));
    let compute_voxel = |point: &[f32; 3]| [0, 1, 2].map(|axis| ((point[axis] - origin[axis]) / voxel_size) as i32);
    let occupied_voxels: FxHashSet<[i32; 3]> = centroids.iter().map(compute_voxel).collect();
    for centroid in centroids {
        let voxel = compute_voxel(centroid);
        for axis in 0..3 {
            let is_occupied = |step: i32| {
                let mut neighbour = voxel;
                neighbour[axis] = neighbour[axis].saturating_add(step);
                occupied_voxels.contains(&neighbour)
            };
            if is_occupied(-1) && is_occupied(1) {
                centroid[axis] += strength * (origin[axis] + (voxel[axis] as f32 + 0.5) * voxel_size - centroid[axis]);
            }
        }
    }
}

/// Applies a random exposure, white balance, contrast and saturation.
pub(super) fn jitter_colours(colours: &mut [[u8; 3]], rng: &mut impl Rng) {
    let (exposure, gamma) = (rng.random_range(0.8..1.25), rng.random_range(0.75..1.4));
    let saturation: f32 = rng.random_range(0.65..1.3);
    let curves: [[f32; 256]; 3] = [(); 3].map(|()| {
        let gain: f32 = exposure * rng.random_range(0.95..1.05);
        std::array::from_fn(|level| 255.0 * gain * (level as f32 / 255.0).powf(gamma))
    });
    for colour in colours {
        let exposed = [0, 1, 2].map(|channel| curves[channel][usize::from(colour[channel])]);
        let grey = exposed.iter().sum::<f32>() / 3.0;
        *colour = exposed.map(|level| (grey + saturation * (level - grey)) as u8);
    }
}

#[cfg(test)]
mod tests {
    use groundcap_scene::OrientedBox;
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn dense_sampling_centres_the_voxels_of_a_plane_within_the_plane() {
        let plane: Vec<[f32; 3]> =
            (0..9).map(|index| [(index % 3) as f32 + 0.1, (index / 3) as f32 + 0.1, 0.2]).collect();
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        let mut centroids = plane.clone();
        (0..50).for_each(|_| simulate_dense_sampling(&mut centroids, &[[0.0; 3]], 1.0, &mut rng));
        let [x, y, z] = centroids[4];
        assert!((x - 1.5).abs() < 1e-3 && (y - 1.5).abs() < 1e-3 && z == 0.2, "{centroids:?}");
        assert_eq!(centroids[0], plane[0]);
    }

    #[test]
    fn the_front_and_sides_of_a_box_move_with_their_points() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        for _ in 0..50 {
            let yaw: f32 = rng.random_range(-3.0..3.0);
            let (bounds, (sin, cos)) =
                (OrientedBox { center: [2.0, 1.0, 0.5], size: [0.6, 2.0, 1.0], yaw: yaw.into() }, yaw.sin_cos());
            let transform = sample_room_transform(&[[0.0; 3]], true, &mut rng);
            let faces =
                transform.transform_points(&[[2.0 + 0.3 * cos, 1.0 + 0.3 * sin, 0.5], [2.0 - sin, 1.0 + cos, 0.5]]);
            let moved = transform.transform_box(&bounds);
            let [front, side] = [0, 1].map(|face| moved.to_local([faces[face][0].into(), faces[face][1].into()]));
            assert!((front[0] - moved.size[0] / 2.0).abs() < 1e-3 && front[1].abs() < 1e-3, "{front:?} in {moved:?}");
            assert!((side[1].abs() - moved.size[1] / 2.0).abs() < 0.02, "{side:?} in {moved:?}");
        }
    }
}
