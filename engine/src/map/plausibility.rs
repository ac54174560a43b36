//! Detects clouds whose size or scale is implausible for a building in metres.

use groundcap_scene::{Scan, Voxels, select_quantile};

use super::blocks::{Blocks, PosedScan};
use super::storey::Storey;
use super::{MapError, MapWarning};
use crate::limits::MAX_EXTENT;

/// The minimum extents, along every axis, that indicate inches or centimetres, centimetres, and millimetres.
const MIN_INCH_EXTENT: f64 = 45.0;
const MIN_CENTIMETRE_EXTENT: f64 = 130.0;
const MIN_MILLIMETRE_EXTENT: f64 = 600.0;
const MIN_WIDTH: f64 = 0.6;
const MIN_HEIGHT: f64 = 0.2;
/// The height limit of a room. Few rooms exceed it in metres, and nearly all exceed it in feet.
const MAX_ROOM_HEIGHT: f64 = 4.5;
/// A cloud lower than this is cropped or scaled down. The furniture heights distinguish the two cases.
const MIN_ROOM_HEIGHT: f64 = 1.7;
/// The upper quartile of the heights of furniture tops is within this range in metres.
const FURNITURE_TOP_HEIGHTS: std::ops::Range<f64> = 0.42..2.1;
/// The f32 coordinate spacing above which shapes are distorted.
const MAX_COORDINATE_STEP: f64 = 0.03;
/// Below this fraction of voxels with a neighbour above or beside them, a cloud is sparse.
const MIN_CONNECTED_FRACTION: f64 = 0.5;
const SAMPLE_SIZE: usize = 4096;

/// The 2nd, 50th and 98th percentile of one coordinate.
pub struct Quantiles {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Quantiles {
    pub fn new(points: &[[f64; 3]], axis: usize) -> Self {
        let mut values: Vec<f64> = points.iter().map(|point| point[axis]).collect();
        let [low, median, high] = [0.02, 0.5, 0.98].map(|fraction| select_quantile(&mut values, fraction));
        Self { low, median, high }
    }

    pub fn extent(&self) -> f64 {
        self.high - self.low
    }
}

pub fn list_positions(voxels: &Voxels) -> Vec<[f64; 3]> {
    voxels.as_slice().iter().map(|voxel| voxels.get_position(voxel)).collect()
}

/// Runs the checks that need no downsampling.
pub fn check_scans(scans: &[PosedScan]) -> Result<Vec<MapWarning>, MapError> {
    if scans.iter().all(|(scan, _)| scan.cloud.is_empty()) {
        let stored_count = scans.iter().map(|(scan, _)| scan.stored_points).sum();
        return Err(if stored_count == 0 { MapError::Empty } else { MapError::NothingFinite(stored_count) });
    }
    for (scan, _) in scans {
        let extents = measure_interdecile_extents(scan);
        match (extents.into_iter().fold(f64::MAX, f64::min), extents.into_iter().fold(0.0, f64::max)) {
            (height @ MIN_MILLIMETRE_EXTENT.., _) => return Err(MapError::Units { height, units: "millimetres" }),
            (height @ MIN_CENTIMETRE_EXTENT.., _) => return Err(MapError::Units { height, units: "centimetres" }),
            (height @ MIN_INCH_EXTENT.., _) => return Err(MapError::Units { height, units: "centimetres or inches" }),
            (_, width) if width > MAX_EXTENT => return Err(MapError::TooWide(width)),
            _ => {}
        }
    }
    let step = scans.iter().map(|(scan, _)| measure_coordinate_step(scan)).fold(0.0, f64::max);
    Ok((step > MAX_COORDINATE_STEP).then_some(MapWarning::CoarseCoordinates(step)).into_iter().collect())
}

/// Returns the extent along each axis from the 10th to the 90th percentile, which outliers do not affect.
fn measure_interdecile_extents(scan: &Scan) -> [f64; 3] {
    [0, 1, 2].map(|axis| {
        let sample = scan.cloud.positions.iter().step_by((scan.cloud.len() / SAMPLE_SIZE) | 1);
        let mut values: Vec<f64> = sample.map(|position| position[axis].into()).collect();
        select_quantile(&mut values, 0.9) - select_quantile(&mut values, 0.1)
    })
}

/// Returns the spacing of single-precision numbers at the position of `scan`.
fn measure_coordinate_step(scan: &Scan) -> f64 {
    let magnitudes = scan.cloud.positions.iter().take(16).map(|[x, y, z]| x.abs().max(y.abs()).max(z.abs()));
    magnitudes.reduce(f32::min).map_or(0.0, |magnitude| (magnitude.next_up() - magnitude).into())
}

/// Checks the size of an aligned cloud, given a sample of its inliers.
pub fn check_extent(scans: &[PosedScan], points: &[[f64; 3]]) -> Result<(), MapError> {
    let [x, y, height] = [0, 1, 2].map(|axis| Quantiles::new(points, axis).extent());
    match x.max(y).max(height) {
        _ if points.is_empty() => {
            let width = scans.iter().flat_map(|(scan, _)| measure_interdecile_extents(scan)).fold(0.0, f64::max);
            Err(if width < MIN_WIDTH { MapError::TooSmall(width) } else { MapError::TooSparse })
        }
        width @ ..MIN_WIDTH => Err(MapError::TooSmall(width)),
        _ if height < MIN_HEIGHT => Err(MapError::Flat(height)),
        _ => Ok(()),
    }
}

/// Returns the warnings for an aligned cloud, given a `sample` of its inliers.
pub fn list_warnings(blocks: &Blocks, sample: &Voxels, storeys: &[Storey]) -> impl Iterator<Item = MapWarning> + use<> {
    let warnings = [
        (!sample.has_colour()).then_some(MapWarning::NoColour),
        check_scale(blocks, sample, storeys),
        is_sparse(blocks, sample).then_some(MapWarning::Sparse),
    ];
    warnings.into_iter().flatten()
}

/// Compares the heights of the top storey and of its furniture with those of real rooms.
fn check_scale(blocks: &Blocks, sample: &Voxels, storeys: &[Storey]) -> Option<MapWarning> {
    let floor = &storeys.last()?.floor;
    let height = Quantiles::new(&list_positions(sample), 2).high - floor.level;
    let mut tops = Vec::new();
    for profile in blocks.list_profiles() {
        let Some(floor) = floor.get(profile.cell) else { continue };
        let heights =
            profile.surfels.iter().filter(|surfel| surfel.coverage > 8).map(|surfel| surfel.height - floor.height);
        tops.extend(heights.filter(|top| (0.1..0.85 * height).contains(top)));
    }
    let top_height = (tops.len() >= 3).then(|| select_quantile(&mut tops, 0.75));
    match top_height {
        _ if height > MAX_ROOM_HEIGHT => Some(MapWarning::Tall(height)),
        Some(top) if top > FURNITURE_TOP_HEIGHTS.end && select_quantile(&mut tops, 0.2) > 1.1 => {
            Some(MapWarning::Tall(height))
        }
        Some(top) if top < FURNITURE_TOP_HEIGHTS.start && height < MIN_ROOM_HEIGHT => {
            Some(MapWarning::SmallScale(height))
        }
        _ => {
            let width = (0..2).map(|axis| Quantiles::new(&list_positions(sample), axis).extent()).fold(0.0, f64::max);
            (storeys.len() == 1 && width < 2.0 && height < 1.2).then_some(MapWarning::SmallScale(height))
        }
    }
}

fn is_sparse(blocks: &Blocks, sample: &Voxels) -> bool {
    let has_neighbour = |[x, y, z]: [i32; 3]| {
        let steps = 1..=blocks.grid.to_voxels(0.05).max(1);
        steps
            .flat_map(|step| [[x + step, y, z], [x, y + step, z], [x, y, z + step]])
            .any(|cell| blocks.is_occupied(cell))
    };
    let probes = sample.as_slice().iter().step_by(16);
    (probes.clone().filter(|voxel| has_neighbour(voxel.cell)).count() as f64)
        < MIN_CONNECTED_FRACTION * probes.len() as f64
}
