//! The detector's input: per-point features, and their per-voxel means.

use std::ops::Range;

use candle_core::Tensor;
use groundcap_kernels::points::compute_bounds;
use groundcap_kernels::{Backend, Index, MAX_COORDINATE, SparseCoordinates, VoxelCoordinate};
use groundcap_scene::Cloud;

use super::config::{Colour, Coordinates, Inputs, Normals};
use super::{Config, Levels, normals};
use crate::{Error, Result};

/// The default colour for a cloud without colour: ScanNet's mean RGB.
const MEAN_COLOUR: [u8; 3] = [110, 97, 84];
const MIDDLE_HEIGHT: f32 = 1.0;

/// Optional per-point inputs from a data set, besides position and colour.
#[derive(Default)]
pub struct Extras {
    pub mesh_normals: Option<Vec<[f32; 3]>>,
    /// Row-major image features, with one row per point.
    pub multiview: Option<Vec<f32>>,
}

pub struct Scan {
    pub positions: Vec<[f32; 3]>,
    /// Each point's position in units of voxels. Elastic distortion changes it in training.
    pub grid_coordinates: Vec<[f32; 3]>,
    pub colours: Vec<[f32; 3]>,
    /// One row per point.
    pub features: Vec<f32>,
}

impl Scan {
    pub fn new(cloud: &Cloud, extras: Extras, config: &Config) -> Result<Self> {
        let (Inputs { colour, normals, multiview: width, coordinates, .. }, positions) =
            (config.inputs, &cloud.positions);
        if cloud.is_empty() {
            return Err(Error::EmptyCloud);
        }
        let multiview = extras.multiview.filter(|_| width > 0).unwrap_or_default();
        if multiview.len() != width * cloud.len() {
            return Err(Error::NoMultiview(width));
        }
        let normals = match (normals, extras.mesh_normals) {
            (Normals::None, _) => Vec::new(),
            (Normals::Mesh, Some(normals)) => normals,
            _ => normals::estimate_normals(positions),
        };
        let raw = |point: usize| cloud.colours.as_ref().map_or(MEAN_COLOUR, |colours| colours[point]).map(f32::from);
        let colours: Vec<[f32; 3]> = (0..cloud.len()).map(|point| to_centred_colour(raw(point))).collect();
        let mut features = Vec::with_capacity(config.inputs.width() * cloud.len());
        for (point, position) in positions.iter().enumerate() {
            match colour {
                Colour::None => {}
                Colour::Raw => features.extend(raw(point)),
                Colour::Centred => features.extend(colours[point]),
            }
            features.extend(normals.get(point).into_iter().flatten());
            features.extend(&multiview[point * width..][..width]);
            match coordinates {
                Coordinates::Xyz => features.extend(position),
                Coordinates::Height => features.extend([1.0, position[2] - MIDDLE_HEIGHT]),
            }
        }
        let grid_coordinates =
            positions.iter().map(|position| position.map(|metres| metres * config.detector.cells_per_metre)).collect();
        Ok(Self { positions: positions.clone(), grid_coordinates, colours, features })
    }
}

/// Converts RGB to luminance and two chroma channels. Chroma is scaled up, because its variance is lower.
fn to_centred_colour(colour: [f32; 3]) -> [f32; 3] {
    let [r, g, b] = [0, 1, 2].map(|at| (colour[at] - f32::from(MEAN_COLOUR[at])) / 256.0);
    [r + g + b, 8.0 * (r - g), 4.0 * (r + g - 2.0 * b)]
}

/// A voxelised batch of scans. Point indices refer to the concatenation of all scans.
pub struct Voxels {
    /// The point range of each scan.
    pub scenes: Vec<Range<usize>>,
    pub positions: Vec<[f32; 3]>,
    pub(super) colours: Vec<[f32; 3]>,
    pub voxel_of_point: Index,
    /// The mean features of each voxel's points.
    pub features: Tensor,
    pub levels: Levels,
}

impl Voxels {
    pub fn new(scans: &[Scan], config: &Config, backend: Backend) -> Result<Self> {
        let (mut scenes, mut sites) = (Vec::new(), Vec::new());
        for (grid, scan) in (0..).zip(scans) {
            let [low, high] = compute_bounds(scan.grid_coordinates.iter().copied());
            if (0..3).any(|axis| high[axis] - low[axis] > MAX_COORDINATE as f32) {
                return Err(Error::CloudTooWide(MAX_COORDINATE as f32 / config.detector.cells_per_metre));
            }
            scenes.push(sites.len()..sites.len() + scan.grid_coordinates.len());
            let site = |coordinates: &[f32; 3]| VoxelCoordinate {
                batch_index: grid,
                cell: [0, 1, 2].map(|axis| (coordinates[axis] - low[axis]) as u32),
            };
            sites.extend(scan.grid_coordinates.iter().map(site));
        }
        let ((sites, rows), width) = (SparseCoordinates::from_coordinates(sites)?, config.inputs.width());
        let (count, mean_weights) = (sites.iter().len(), compute_mean_weights(&rows, sites.iter().len()));
        let mut means = vec![0.0; count * width];
        for (values, &row) in scans.iter().flat_map(|scan| scan.features.chunks(width)).zip(&rows) {
            let (mean, weight) = (&mut means[row as usize * width..], mean_weights[row as usize]);
            mean.iter_mut().zip(values).for_each(|(mean, values)| *mean += weight * values);
        }
        Ok(Self {
            scenes,
            positions: scans.iter().flat_map(|scan| &scan.positions).copied().collect(),
            colours: scans.iter().flat_map(|scan| &scan.colours).copied().collect(),
            voxel_of_point: rows.into(),
            features: Tensor::from_vec(means, (count, width), backend.device())?,
            levels: Levels::new(sites, config.detector.widths.len())?,
        })
    }
}

/// Returns the reciprocal of the number of members of each of `count` cells.
pub(super) fn compute_mean_weights(cells: &[u32], count: usize) -> Vec<f32> {
    let mut members = vec![0.0_f32; count];
    cells.iter().for_each(|&cell| members[cell as usize] += 1.0);
    members.into_iter().map(f32::recip).collect()
}
