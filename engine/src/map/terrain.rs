//! The terrain model: the walkable surfaces of a gravity-aligned cloud, as one height field for each storey.
//!
//! [`surfaces`] connects horizontal surfels, [`floors`] decides which surfaces are walkable, and [`height_field`]
//! extends their heights under furniture and walls.

mod floors;
mod height_field;
mod surfaces;

use std::collections::BTreeMap;

pub use height_field::{HeightField, MAX_DEPTH, MAX_STEP};
use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use super::grid::Index;
use super::profile::Profile;

/// The minimum height difference in metres between the floors of two storeys.
pub const MIN_STOREY_HEIGHT: f64 = 1.9;
const LEVEL_BIN_HEIGHT: f64 = 0.25;

/// The profile of each occupied cell.
type Profiles<'a> = FxHashMap<Index, &'a Profile>;

/// A cell of a horizontal surface, and the surface's height there.
#[derive(Clone, Copy, Debug)]
struct SurfaceCell {
    cell: Index,
    height: f64,
}

/// Returns the height field of each storey, in ascending order of height. It is empty if no floor is visible.
pub fn estimate_terrain(blocks: &Blocks) -> Vec<HeightField> {
    let profiles: Profiles = blocks.list_profiles().map(|profile| (profile.cell, profile)).collect();
    let floor_cells = floors::select_floors(surfaces::connect_surfels(blocks, &profiles), &profiles);
    let levels = find_levels(&floor_cells);
    let mut storeys = vec![Vec::new(); levels.len()];
    for floor in floor_cells {
        storeys[levels.windows(2).take_while(|pair| floor.height > pair[0].midpoint(pair[1])).count()].push(floor);
    }
    storeys.iter().filter(|cells| !cells.is_empty()).map(|cells| HeightField::new(cells, blocks, &profiles)).collect()
}

/// Returns the modes of the floor heights that are a storey apart, in ascending order.
fn find_levels(floor_cells: &[SurfaceCell]) -> Vec<f64> {
    let mut histogram = BTreeMap::<i64, (usize, f64)>::new();
    for floor in floor_cells {
        let (count, sum) = histogram.entry((floor.height / LEVEL_BIN_HEIGHT).round() as i64).or_default();
        (*count, *sum) = (*count + 1, *sum + floor.height);
    }
    let mut bins: Vec<_> = histogram.into_values().collect();
    bins.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
    let mut levels = Vec::<f64>::new();
    for height in bins.into_iter().map(|(count, sum)| sum / count as f64) {
        if levels.iter().all(|level| (level - height).abs() >= MIN_STOREY_HEIGHT) {
            levels.push(height);
        }
    }
    levels.sort_by(f64::total_cmp);
    levels
}
