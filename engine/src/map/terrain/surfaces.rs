//! Connects the surfels of adjacent cells into continuous horizontal surfaces.

use std::ops::Range;

use groundcap_scene::select_quantile;
use rustc_hash::FxHashSet;

use super::{Profiles, SurfaceCell};
use crate::map::blocks::Blocks;
use crate::map::grid::{CELL_AREA, list_adjacent_cells};
use crate::map::profile::{Profile, Surfel};

/// The largest difference in height between adjacent cells of one surface: a slope of 1:5.
const MAX_RISE: f64 = 0.04;
/// The height range above a surfel that must be nearly empty for it to be walkable.
const HEADROOM: Range<f64> = 0.15..1.7;
/// A surfel with holes is a reflection if one above it has this many times more points.
const REFLECTION_RATIO: u32 = 5;
const MAX_REFLECTION_COVERAGE: u32 = 12;

/// A connected horizontal surface: a floor, but also a table top, a bed, a ceiling or a reflection of one.
pub struct Surface {
    pub cells: Vec<SurfaceCell>,
    /// The number of cells that have headroom and are not reflections.
    pub open_cell_count: usize,
    pub mean_height: f64,
    /// The median deviation in metres of a cell from the line between two opposite neighbours, or `None` if no cell has
    /// such neighbours.
    pub roughness: Option<f64>,
}

impl Surface {
    pub fn area(&self) -> f64 {
        self.cells.len() as f64 * CELL_AREA
    }
}

pub fn connect_surfels(blocks: &Blocks, profiles: &Profiles) -> Vec<Surface> {
    let (mut visited, mut surfaces) = (FxHashSet::default(), Vec::new());
    for seed in blocks.list_profiles().flat_map(|profile| (0..profile.surfels.len()).map(move |index| (profile, index)))
    {
        if !visited.insert((seed.0.cell, seed.1)) {
            continue;
        }
        let (mut stack, mut cells, mut open_cell_count) = (vec![seed], Vec::new(), 0);
        let mut deviations = Vec::new();
        while let Some((profile, index)) = stack.pop() {
            let surfel = &profile.surfels[index];
            cells.push(SurfaceCell { cell: profile.cell, height: surfel.height });
            open_cell_count += usize::from(is_exposed_surfel(profile, surfel));
            let neighbours = list_adjacent_cells(profile.cell).map(|cell| {
                let neighbour = *profiles.get(&cell)?;
                Some((
                    neighbour,
                    neighbour.surfels.iter().position(|other| (other.height - surfel.height).abs() <= MAX_RISE)?,
                ))
            });
            let [left, right, front, back] =
                neighbours.map(|next| next.map(|(next, index)| next.surfels[index].height));
            let opposite_pairs = [left.zip(right), front.zip(back)].into_iter().flatten();
            deviations.extend(opposite_pairs.map(|(a, b)| (a.midpoint(b) - surfel.height).abs()));
            stack.extend(neighbours.into_iter().flatten().filter(|(next, index)| visited.insert((next.cell, *index))));
        }
        let mean_height = cells.iter().map(|cell| cell.height).sum::<f64>() / cells.len() as f64;
        let roughness = (!deviations.is_empty()).then(|| select_quantile(&mut deviations, 0.5));
        surfaces.push(Surface { cells, open_cell_count, mean_height, roughness });
    }
    surfaces
}

fn is_exposed_surfel(profile: &Profile, surfel: &Surfel) -> bool {
    let is_original =
        |other: &Surfel| other.height > surfel.height && other.point_count > REFLECTION_RATIO * surfel.point_count;
    let is_reflection = surfel.coverage <= MAX_REFLECTION_COVERAGE && profile.surfels.iter().any(is_original);
    !is_reflection && 4 * profile.count_points(surfel.height, HEADROOM) < surfel.point_count
}
