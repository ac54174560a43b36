//! Aligns clouds with gravity along z and the walls along x and y, and divides them into flattened storeys.

use std::ops::Range;

use nalgebra::{Isometry3, Point3, Translation3, UnitQuaternion, Vector3};

use super::alignment::{MAX_TILT, estimate_alignment};
use super::blocks::{Blocks, Partition, PosedScan};
use super::grid::Grid;
use super::patches::Patches;
use super::plausibility::{self, Quantiles, list_positions};
use super::storey::Storey;
use super::terrain::{HeightField, estimate_terrain};
use super::up_axis::find_alternative_up_axis;
use super::{MapError, MapWarning};

/// The typical floor heights of robot maps. A floor in this range is strong evidence that z is up.
const ZERO_FLOOR_HEIGHTS: Range<f64> = -0.35..0.15;
/// Without a visible floor, a cloud whose bottom is at one of these heights is assumed to have its floor at zero.
const CROPPED_BOTTOM_HEIGHTS: Range<f64> = -0.1..0.8;
/// The minimum fraction of an upright cloud's voxels that lie in its storeys, even with reflections.
const MIN_KEPT_FRACTION: f64 = 0.8;
/// The tolerance within which an up direction is snapped to an axis.
const AXIS_TOLERANCE: f64 = 20.0_f64.to_radians();
const AXIS_NAMES: [[&str; 2]; 3] = [["x", "-x"], ["y", "-y"], ["z", "-z"]];

pub struct Building {
    /// Maps the target frame to the aligned frame.
    pub frame: Isometry3<f64>,
    blocks: Blocks,
    /// The storeys in ascending order of height; never empty.
    pub storeys: Vec<Storey>,
    has_floor: bool,
    pub warnings: Vec<MapWarning>,
}

impl Building {
    /// Reuses the frame of `previous` if it still aligns `scans`, so that unchanged blocks and tiles stay valid.
    pub fn new(
        scans: &[PosedScan],
        voxel_size: f64,
        previous: Option<&Self>,
        check_up_axis: bool,
    ) -> Result<Self, MapError> {
        let mut warnings = plausibility::check_scans(scans)?;
        let (frame, partition, blocks) = align_scans(scans, Grid::new(voxel_size), previous)?;
        let sample = blocks.sample_inliers();
        let points = list_positions(&sample);
        plausibility::check_extent(scans, &points)?;

        let mut floors = estimate_terrain(&blocks);
        let has_floor = !floors.is_empty();
        if !has_floor {
            let bottom = Quantiles::new(&points, 2).low;
            floors.push(HeightField::from_plane(
                if CROPPED_BOTTOM_HEIGHTS.contains(&bottom) { 0.0 } else { bottom },
                &blocks,
            ));
        }
        let (mut storeys, previous_storeys) = (Vec::new(), previous.map_or(&[][..], |previous| &previous.storeys));
        for floor in floors.into_iter().rev() {
            storeys.insert(0, Storey::flatten(floor, &storeys, &partition, &blocks, previous_storeys));
        }
        warnings.extend(plausibility::list_warnings(&blocks, &sample, &storeys));
        // A wrong scale also prevents floor detection, so it is reported instead of the missing floor.
        let is_scaled_down = warnings.iter().any(|warning| matches!(warning, MapWarning::SmallScale(_)));
        warnings.extend((!has_floor && !is_scaled_down).then_some(MapWarning::NoFloor));
        let building = Self { frame, blocks, storeys, has_floor, warnings };
        if check_up_axis {
            building.check_up_axis(&points)?;
        }
        Ok(building)
    }

    /// Maps a point of the aligned frame to the target frame.
    pub fn to_target_point(&self, point: [f64; 3]) -> [f64; 3] {
        self.frame.inverse_transform_point(&point.into()).into()
    }

    /// Maps a heading of the aligned frame to the target frame.
    pub fn to_target_yaw(&self, yaw: f64) -> f64 {
        let heading = self.frame.inverse_transform_vector(&Vector3::new(yaw.cos(), yaw.sin(), 0.0));
        heading.y.atan2(heading.x)
    }

    pub fn to_aligned_point(&self, point: [f64; 3]) -> [f64; 3] {
        (self.frame * Point3::from(point)).into()
    }

    pub fn to_aligned_yaw(&self, yaw: f64) -> f64 {
        let heading = self.frame * Vector3::new(yaw.cos(), yaw.sin(), 0.0);
        heading.y.atan2(heading.x)
    }

    /// Returns the angle between the target frame's z axis and the estimated up direction.
    pub fn tilt(&self) -> f64 {
        (self.frame * Vector3::z()).angle(&Vector3::z())
    }

    /// Returns a storey's level as a z of the target frame, at the storey's centre.
    pub fn compute_target_level(&self, storey: &Storey) -> f64 {
        let points = list_positions(&storey.sample_voxels());
        let [x, y] = [0, 1].map(|axis| Quantiles::new(&points, axis).median);
        self.to_target_point([x, y, storey.floor.level])[2]
    }

    /// Whether a floor is visible, as opposed to assumed.
    pub fn has_floor(&self) -> bool {
        self.has_floor
    }

    /// Fails if the cloud, of which `points` is a sample, is clearly tilted by more than `MAX_TILT`.
    fn check_up_axis(&self, points: &[[f64; 3]]) -> Result<(), MapError> {
        let voxel_count: usize = self.blocks.blocks.values().map(|block| block.voxels.len()).sum();
        let kept_fraction = self.storeys.iter().map(Storey::count_voxels).sum::<usize>() as f64 / voxel_count as f64;
        let is_at_zero = |storey| ZERO_FLOOR_HEIGHTS.contains(&self.compute_target_level(storey));
        // If most points lie below the plane at z = 0, that plane is a wall of a cloud that is rotated by 90°.
        let has_floor_at_zero = self.has_floor()
            && kept_fraction > 0.5
            && self.tilt() < AXIS_TOLERANCE
            && self.storeys.iter().any(is_at_zero);
        // Storeys, landings and reflections mislead the up-axis score of the whole cloud, but not that of a flattened
        // storey.
        let is_upright = |storey: &Storey| {
            let patches: Vec<_> = storey.list_voxels().map(|voxels| Patches::fit(voxels, storey.grid)).collect();
            find_alternative_up_axis(
                &list_positions(&storey.sample_voxels()),
                &Patches::concatenate(patches.iter()),
                has_floor_at_zero,
            )
            .is_none()
        };
        let largest_storey = self.storeys.iter().max_by_key(|storey| storey.count_voxels());
        let other_up = find_alternative_up_axis(points, &self.blocks.collect_patches(), has_floor_at_zero);
        let other_up = other_up.filter(|_| {
            !(self.has_floor() && kept_fraction > MIN_KEPT_FRACTION && largest_storey.is_some_and(is_upright))
        });
        let up = self.frame.inverse_transform_vector(&other_up.unwrap_or(Vector3::z()));
        let (tilt, axis) = (up.angle(&Vector3::z()), up.iamax());
        match tilt {
            ..MAX_TILT if other_up.is_none() => Ok(()),
            _ if up[axis].abs() > AXIS_TOLERANCE.cos() => {
                Err(MapError::UpAxis(AXIS_NAMES[axis][usize::from(up[axis] < 0.0)]))
            }
            _ => Err(MapError::Tilted(tilt.to_degrees())),
        }
    }
}

/// Returns the aligned frame, and the points of `scans` in it.
fn align_scans<'a>(
    scans: &[PosedScan<'a>],
    grid: Grid,
    previous: Option<&Building>,
) -> Result<(Isometry3<f64>, Partition<'a>, Blocks), MapError> {
    let downsample_in = |frame: Isometry3<f64>| {
        let partition = Partition::new(scans, &frame, grid).ok_or(MapError::TooLarge)?;
        let blocks = partition.downsample(previous.map(|previous| &previous.blocks)).ok_or(MapError::TooLarge)?;
        Ok((frame, partition, blocks))
    };
    let to_frame = |rotation: UnitQuaternion<f64>| Isometry3::from_parts(Translation3::identity(), rotation);
    if let Some(frame) = previous.map(|previous| previous.frame).filter(|&frame| frame != Isometry3::identity()) {
        let aligned = downsample_in(frame)?;
        if estimate_alignment(&aligned.2).is_none() {
            return Ok(aligned);
        }
    }
    let unaligned = downsample_in(Isometry3::identity())?;
    match estimate_alignment(&unaligned.2) {
        Some(rotation) => {
            drop(unaligned);
            downsample_in(to_frame(rotation))
        }
        None => Ok(unaligned),
    }
}
