//! The small planar patches of a cloud, from which the directions of gravity and of its walls are estimated.

use std::f64::consts::FRAC_PI_2;

use groundcap_scene::Voxels;
use nalgebra::{Matrix3, Point3, UnitQuaternion, Vector3};
use rustc_hash::FxHashMap;

use super::grid::Grid;

const MIN_PATCH_VOXELS: f64 = 8.0;
/// The minimum standard deviation of a patch's points within its plane, and the maximum across it.
const MIN_WIDTH: f64 = 0.035;
const MAX_THICKNESS: f64 = 0.025;
/// The minimum cosine between a patch's normal and an axis for the patch to count as facing that axis.
const MIN_FACING_COSINE: f64 = 0.95;
/// The minimum fraction of the vertical area, and the minimum area in square metres, that must agree on a wall yaw.
const MIN_WALL_FRACTION: f64 = 0.33;
const MIN_WALL_AREA: f64 = 0.6;
const ANGLE_TOLERANCE: f64 = 7.0_f64.to_radians();
/// The scale factor that is applied to a normal's coordinates before they are rounded to a bin index.
const NORMAL_BIN_SCALE: f64 = 4.0;
const MAX_NORMAL_MODES: usize = 8;

#[derive(Clone)]
struct Patch {
    centre: Point3<f64>,
    normal: Vector3<f64>,
    area: f64,
}

#[derive(Clone)]
pub struct Patches(Vec<Patch>);

impl Patches {
    pub fn fit(voxels: &Voxels, grid: Grid) -> Self {
        let mut cubes = FxHashMap::<[i32; 3], (f64, Vector3<f64>, Matrix3<f64>)>::default();
        for voxel in voxels.as_slice() {
            let corner = voxel.cell.map(|cell| cell - (cell + grid.offset).rem_euclid(grid.patch_side));
            let position = Vector3::from(voxel.get_position_from(corner)) * voxels.size;
            let (count, sum, squares) = cubes.entry(corner).or_default();
            *count += 1.0;
            *sum += position;
            *squares += position * position.transpose();
        }
        let patches = cubes.into_iter().filter(|(_, cube)| cube.0 >= MIN_PATCH_VOXELS);
        let patches = patches.filter_map(|(corner, (count, sum, squares))| {
            let mean = sum / count;
            let eigen = (squares / count - mean * mean.transpose()).symmetric_eigen();
            let normal_axis = eigen.eigenvalues.imin();
            let is_wide = |axis: usize| axis == normal_axis || eigen.eigenvalues[axis] > MIN_WIDTH.powi(2);
            (eigen.eigenvalues[normal_axis] < MAX_THICKNESS.powi(2) && (0..3).all(is_wide)).then(|| Patch {
                centre: Point3::from(corner.map(|cell| f64::from(cell) * voxels.size)) + mean,
                normal: eigen.eigenvectors.column(normal_axis).into(),
                area: count.min(f64::from(grid.patch_side.pow(2))) * voxels.size.powi(2),
            })
        });
        Self(patches.collect())
    }

    pub fn concatenate<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        Self(parts.map(|part| part.0.as_slice()).collect::<Vec<_>>().concat())
    }

    pub fn rotate(&self, rotation: &UnitQuaternion<f64>) -> Self {
        let rotation = rotation.to_rotation_matrix();
        Self(
            self.0
                .iter()
                .map(|patch| Patch { centre: rotation * patch.centre, normal: rotation * patch.normal, ..*patch })
                .collect(),
        )
    }

    /// Returns the mean normal of the patches around `seed`, if they cover a square metre.
    pub fn refine_normal(&self, seed: Vector3<f64>) -> Option<Vector3<f64>> {
        [20.0_f64, 10.0, 5.0].into_iter().try_fold(seed, |normal, degrees| {
            let min_cosine = degrees.to_radians().cos();
            let near = self.0.iter().filter(|patch| patch.normal.dot(&normal).abs() > min_cosine);
            let sum: Vector3<f64> =
                near.map(|patch| patch.normal * patch.area.copysign(patch.normal.dot(&normal))).sum();
            sum.try_normalize(1.0)
        })
    }

    /// Returns the most common normals, each with a non-negative z.
    pub fn list_dominant_normals(&self) -> Vec<Vector3<f64>> {
        let mut bins = FxHashMap::<[i32; 3], Vector3<f64>>::default();
        for patch in &self.0 {
            let normal = patch.normal * patch.normal[patch.normal.iamax()].signum();
            *bins.entry(normal.map(|value| (value * NORMAL_BIN_SCALE).round() as i32).into()).or_default() +=
                normal * patch.area;
        }
        let mut sums: Vec<_> = bins.into_values().collect();
        sums.sort_by(|a, b| b.norm().total_cmp(&a.norm()));
        let normals = sums.into_iter().take(MAX_NORMAL_MODES).filter_map(|sum| self.refine_normal(sum.normalize()));
        normals.map(|normal| normal * normal.z.signum()).collect()
    }

    /// Returns the area that is horizontal or vertical if `up` is the up direction.
    pub fn measure_aligned_area(&self, up: &Vector3<f64>) -> f64 {
        let (max_sine, min_cosine) = ANGLE_TOLERANCE.sin_cos();
        self.0
            .iter()
            .filter(|patch| !(max_sine..min_cosine).contains(&patch.normal.dot(up).abs()))
            .map(|patch| patch.area)
            .sum()
    }

    /// Returns the deviation of the walls from `up`, as an area-weighted sum of clamped sines.
    pub fn measure_wall_tilt(&self, up: &Vector3<f64>) -> f64 {
        self.0.iter().map(|patch| patch.area * patch.normal.dot(up).abs().min(ANGLE_TOLERANCE.sin())).sum()
    }

    /// Returns the angle about z from the axes to the walls, within 45 degrees, if the walls agree on one.
    pub fn estimate_wall_yaw(&self) -> Option<f64> {
        let vertical = self.0.iter().filter(|patch| patch.normal.z.abs() < 0.25);
        let walls: Vec<(f64, f64)> = vertical.map(|patch| (patch.normal.y.atan2(patch.normal.x), patch.area)).collect();
        let wrap = |angle: f64| angle - (angle / FRAC_PI_2).round() * FRAC_PI_2;
        // Returns the area that agrees with `yaw`, and the mean yaw of that area.
        let measure_agreement = |yaw: f64| {
            let offsets = walls.iter().map(|&(angle, area)| (wrap(angle - yaw), area));
            let near = offsets.filter(|(offset, _)| offset.abs() < ANGLE_TOLERANCE);
            let (area, moment) = near.fold((0.0, 0.0), |sums, (offset, area)| (sums.0 + area, sums.1 + offset * area));
            (area, yaw + moment / f64::max(area, f64::EPSILON))
        };
        let seeds = (0..30).map(|step| measure_agreement(f64::from(3 * step).to_radians()));
        let best = seeds.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let (area, yaw) = (0..3).fold(best, |(_, yaw), _| measure_agreement(yaw));
        (area >= MIN_WALL_AREA.max(MIN_WALL_FRACTION * walls.iter().map(|wall| wall.1).sum::<f64>())).then(|| wrap(yaw))
    }

    /// Returns the coordinate along `axis`, and the area, of each patch that faces along it.
    pub fn list_patches_facing_axis(&self, axis: usize) -> impl Iterator<Item = (f64, f64)> {
        let facing = self.0.iter().filter(move |patch| patch.normal[axis].abs() > MIN_FACING_COSINE);
        facing.map(move |patch| (patch.centre[axis], patch.area))
    }
}
