//! Diagnostics of a scan that need no model.

use groundcap_scene::{Scan, select_quantile};
use nalgebra::Isometry3;
use serde::Serialize;

use super::building::Building;
use super::grid::CELL_AREA;
use super::regions::{FloorPlan, Region, check_tile_count};
use super::storey::Storey;
use super::{MapError, MapWarning};
use crate::Parameters;

/// The usual resolution of a robot's map.
const VOXEL_SIZE: f64 = 0.05;

#[derive(Clone, Debug, PartialEq)]
pub struct ScanDiagnostics {
    /// The storeys in ascending order of height. Empty if no floor is visible.
    pub storeys: Vec<StoreyReport>,
    /// The angle between z and the up direction, and the yaw from the axes to the walls, in radians. Each is zero if it
    /// is below the correction tolerance.
    pub tilt: f64,
    pub wall_yaw: f64,
    /// The number of points after downsampling to 5 cm.
    pub voxel_count: usize,
    pub tile_count: usize,
    pub discarded: DiscardedPoints,
    pub warnings: Vec<MapWarning>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoreyReport {
    /// The z of its main floor, at the storey's centre.
    pub floor: f64,
    /// The lowest and the highest floor, in metres above the main one.
    pub floor_range: [f64; 2],
    /// The visible floor area, in square metres.
    pub floor_area: f64,
    pub tiles: usize,
}

/// The counts of points that belong to no storey.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DiscardedPoints {
    /// Points below the lowest floor, such as reflections.
    pub below_floor: usize,
    /// Points far from all floors, or more than 4 m above their floor.
    pub outliers: usize,
}

impl ScanDiagnostics {
    /// Diagnoses `scan`. Returns the same errors as [`crate::Mapper::build_scan`].
    pub fn new(scan: &Scan, parameters: &Parameters) -> Result<Self, MapError> {
        let building = Building::new(&[(scan, Isometry3::identity())], VOXEL_SIZE, None, parameters.check_up_axis)?;
        let mut storeys: Vec<_> = building.storeys.iter().map(|storey| report_storey(&building, storey)).collect();
        let tile_count = check_tile_count(storeys.iter().map(|storey| storey.tiles).sum())?;
        storeys.retain(|_| building.has_floor());
        let discarded_count = scan.cloud.len().saturating_sub(building.storeys.iter().map(Storey::count_points).sum());
        let below_floor = building.storeys[0].count_points_below().min(discarded_count);
        Ok(Self {
            storeys,
            tilt: building.tilt(),
            wall_yaw: building.to_target_yaw(0.0),
            voxel_count: building.storeys.iter().map(Storey::count_voxels).sum(),
            tile_count,
            discarded: DiscardedPoints { below_floor, outliers: discarded_count - below_floor },
            warnings: building.warnings,
        })
    }

    /// Returns the z of the main floor of the largest storey, if a floor is visible.
    pub fn get_main_floor(&self) -> Option<f64> {
        self.storeys.iter().rev().max_by(|a, b| a.floor_area.total_cmp(&b.floor_area)).map(|storey| storey.floor)
    }
}

fn report_storey(building: &Building, storey: &Storey) -> StoreyReport {
    let mut heights: Vec<f64> =
        storey.floor.list_measured_heights().map(|height| height - storey.floor.level).collect();
    let regions = FloorPlan::new(storey).split_regions(&[Region::PLANE]);
    StoreyReport {
        floor: building.compute_target_level(storey),
        floor_range: [0.005, 0.995].map(|fraction| select_quantile(&mut heights, fraction)),
        floor_area: heights.len() as f64 * CELL_AREA,
        tiles: regions.iter().filter(|(_, occupancy)| occupancy.is_some()).count(),
    }
}
