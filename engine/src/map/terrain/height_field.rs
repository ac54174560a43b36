//! The floor height of one storey over each of its cells: measured where the floor is visible, extended elsewhere.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use groundcap_scene::select_quantile;
use rustc_hash::FxHashMap;

use super::floors::{FloorIndex, has_points_below};
use super::{MIN_STOREY_HEIGHT, Profiles, SurfaceCell};
use crate::map::blocks::Blocks;
use crate::map::grid::{Index, list_neighbours};

/// Floor heights that differ by more metres than this are separated by a step.
pub const MAX_STEP: f64 = 0.11;
/// Points more than this many metres below the floor are discarded.
pub const MAX_DEPTH: f64 = 0.12;
/// Measured heights are averaged over this radius in cells, but not across a step.
const SMOOTHING_RADIUS: i32 = 2;
/// Heights are multiples of this many metres, so that noise rarely changes them between two maps.
const HEIGHT_RESOLUTION: f64 = 0.005;
/// The tolerance in metres for treating a floor as a plane at its median height, and for snapping that height to zero.
const FLATNESS_TOLERANCE: f64 = 0.03;
/// A floor extends only into cells with points at most this many metres above it. Higher points may belong to the next
/// storey.
const MAX_EXTENSION_HEIGHT: f64 = 2.4;
/// The maximum distance in buckets (metres) across empty space from a floor cell to a point of the same storey.
const MAX_ISLAND_DISTANCE: i32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FloorHeight {
    pub height: f64,
    /// Whether the floor is visible in this cell.
    pub is_measured: bool,
}

pub struct HeightField {
    cells: FxHashMap<Index, FloorHeight>,
    /// The median of the measured heights.
    pub level: f64,
}

impl HeightField {
    pub(super) fn new(floor_cells: &[SurfaceCell], blocks: &Blocks, profiles: &Profiles) -> Self {
        let mut measured = FxHashMap::<Index, f64>::default();
        for floor in floor_cells {
            measured.entry(floor.cell).or_insert(floor.height);
        }
        let smooth = |(&cell, &height): (&Index, &f64)| {
            let near = list_neighbours(cell, SMOOTHING_RADIUS).filter_map(|cell| measured.get(&cell));
            let near = near.filter(|other| (**other - height).abs() < 0.7 * MAX_STEP);
            let (count, sum) = near.fold((0.0, 0.0), |(count, sum), other| (count + 1.0, sum + other));
            SurfaceCell { cell, height: (sum / count / HEIGHT_RESOLUTION).round() * HEIGHT_RESOLUTION }
        };
        let mut seeds: Vec<SurfaceCell> = measured.iter().map(smooth).collect();
        let mut heights: Vec<f64> = seeds.iter().map(|seed| seed.height).collect();
        let median = select_quantile(&mut heights, 0.5);
        let level = if median.abs() <= FLATNESS_TOLERANCE { 0.0 } else { median };
        let is_flat = |height: f64| (height - median).abs() <= FLATNESS_TOLERANCE;
        let same_level: Vec<f64> =
            heights.into_iter().filter(|height| (height - median).abs() < 1.5 * MAX_STEP).collect();
        if 20 * same_level.iter().filter(|&&height| !is_flat(height)).count() < same_level.len() {
            seeds
                .iter_mut()
                .filter(|seed| (seed.height - median).abs() < 0.7 * MAX_STEP)
                .for_each(|seed| seed.height = level);
        }

        let mut field = Self { cells: FxHashMap::default(), level };
        field.propagate_heights(&seeds, true, profiles);
        let mut index = FloorIndex::default();
        index.extend(&seeds);
        // Most cells of other storeys are rejected here without a search.
        let (low, high) =
            seeds.iter().fold((level, level), |(low, high), seed| (seed.height.min(low), seed.height.max(high)));
        for profile in blocks.list_profiles() {
            if field.cells.contains_key(&profile.cell)
                || profile.count_subcells(0.0, low..high + MIN_STOREY_HEIGHT) < 3
                || !profile.has_inliers()
            {
                continue;
            }
            let query = SurfaceCell { cell: profile.cell, height: level };
            if let Some(nearest) = index.find_nearest_cell(query, MAX_ISLAND_DISTANCE, f64::NEG_INFINITY..f64::INFINITY)
            {
                field.propagate_heights(&[SurfaceCell { height: nearest.height, ..query }], false, profiles);
            }
        }
        field
    }

    /// Returns a plane at `height` under all of `blocks`, for a cloud in which no floor is visible.
    pub fn from_plane(height: f64, blocks: &Blocks) -> Self {
        let floor = FloorHeight { height, is_measured: false };
        Self { cells: blocks.list_profiles().map(|profile| (profile.cell, floor)).collect(), level: height }
    }

    pub fn get(&self, cell: Index) -> Option<FloorHeight> {
        self.cells.get(&cell).copied()
    }

    /// Returns the height of the nearest cell within `radius` cells of `cell`.
    pub fn find_nearest_height(&self, cell: Index, radius: i32) -> Option<f64> {
        (0..=radius)
            .find_map(|ring| list_neighbours(cell, ring).find_map(|cell| self.get(cell)))
            .map(|floor| floor.height)
    }

    pub fn list_measured_heights(&self) -> impl Iterator<Item = f64> {
        self.cells.values().filter(|floor| floor.is_measured).map(|floor| floor.height)
    }

    /// Propagates the heights of `seeds` through connected occupied cells, by Dijkstra's algorithm. The cost is lowest
    /// for cells whose points start at that height, so that each side of a step keeps its own walls and furniture.
    fn propagate_heights(&mut self, seeds: &[SurfaceCell], is_measured: bool, profiles: &Profiles) {
        self.cells.extend(seeds.iter().map(|seed| (seed.cell, FloorHeight { height: seed.height, is_measured })));
        let mut heap: BinaryHeap<_> = seeds.iter().map(|seed| Reverse((0, seed.cell, seed.height.to_bits()))).collect();
        while let Some(Reverse((cost, cell, height_bits))) = heap.pop() {
            let height = f64::from_bits(height_bits);
            if cost > 0 && self.cells.contains_key(&cell) {
                continue;
            }
            self.cells.entry(cell).or_insert(FloorHeight { height, is_measured: false });
            for next in list_neighbours(cell, 1).filter(|next| !self.cells.contains_key(next)) {
                let Some(profile) = profiles.get(&next) else { continue };
                let step_cost = match () {
                    () if profile.count_points(height, -MAX_DEPTH..MAX_EXTENSION_HEIGHT) == 0 => continue,
                    () if has_points_below(profile, height, 1.0) => 40,
                    () if profile.count_points(height, -MAX_DEPTH..MAX_STEP) > 0 => 2,
                    () => 4,
                };
                let is_diagonal = next[0] != cell[0] && next[1] != cell[1];
                heap.push(Reverse((cost + step_cost + u32::from(is_diagonal) * step_cost / 2, next, height_bits)));
            }
        }
    }
}
