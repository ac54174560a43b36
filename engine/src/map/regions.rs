//! Splits a floor plan into regions that fit the model's input, preferably along walls.

use groundcap_scene::{Voxel, Voxels};
use rustc_hash::FxHashSet;

use super::MapError;
use super::column::Column;
use super::grid::{Grid, Rectangle};
use super::storey::Storey;
use crate::limits::MAX_TILES;

/// Squares with fewer voxels are treated as outliers, and are excluded from a region's size.
const MIN_SQUARE_VOXELS: u32 = 3;
const MIN_REGION_SQUARES: usize = 8;
/// The maximum width of the model's input, in metres.
const MAX_SPAN: f64 = 10.6;
/// In a map that needs splitting, a region wider than this is also split if a wall runs through it.
const ROOM_SPAN: f64 = 6.5;
const MIN_SPAN: f64 = 2.0;
/// A cut follows a wall if less than this fraction of it crosses open floor.
const MAX_WALL_OPENNESS: f64 = 0.3;
/// The margin in metres by which a tile extends past a cut, so that it contains whole objects and their neighbours.
const WALL_MARGIN: f64 = 0.3;
const OPEN_MARGIN: f64 = 1.2;

/// A part of the plane. The cores of a map's regions cover the plane and do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The region reports the objects whose centres lie here.
    pub core: Rectangle,
    /// The core and its margins.
    padded: Rectangle,
}

impl Region {
    pub const PLANE: Self = Self { core: Rectangle::PLANE, padded: Rectangle::PLANE };
}

/// The occupied part of a region.
#[derive(Clone, Copy)]
pub struct Occupancy {
    /// The bounding rectangle of the core's points.
    pub bounds: Rectangle,
    /// The bounding rectangle of the tile's input.
    pub window: Rectangle,
}

/// The occupancy of a square of the floor plan.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// The cell at the square's minimum corner.
    cell: [i32; 2],
    column: Column,
    voxels: u32,
}

pub fn compute_footprints(voxels: &Voxels, grid: Grid) -> Vec<Footprint> {
    let side = grid.cell_side;
    let make_footprint = |run: &[Voxel]| {
        let mut column = Column::default();
        run.iter().for_each(|voxel| column.insert(voxels.get_position(voxel)[2]));
        Footprint {
            cell: [0, 1].map(|axis| run[0].cell[axis].div_euclid(side) * side),
            column,
            voxels: run.len() as u32,
        }
    };
    merge_footprints(voxels.columns().map(make_footprint).collect())
}

/// Merges `parts` into one footprint per square, sorted by cell.
fn merge_footprints(mut parts: Vec<Footprint>) -> Vec<Footprint> {
    parts.sort_by_key(|part| part.cell);
    let join = |whole: Footprint, part: &Footprint| Footprint {
        column: whole.column.union(part.column),
        voxels: whole.voxels + part.voxels,
        ..whole
    };
    parts.chunk_by(|a, b| a.cell == b.cell).map(|parts| parts[1..].iter().fold(parts[0], join)).collect()
}

/// Returns `tile_count`, or an error if it exceeds `MAX_TILES`.
pub fn check_tile_count(tile_count: usize) -> Result<usize, MapError> {
    match tile_count {
        0 => Err(MapError::TooSparse),
        1..=MAX_TILES => Ok(tile_count),
        _ => Err(MapError::TooLarge),
    }
}

#[derive(Clone, Copy)]
struct Square {
    /// The cell at the square's minimum corner.
    cell: [i32; 2],
    /// The cost of a cut through this square: zero in a wall, and higher in furniture than on open floor.
    cost: f32,
}

/// A coarse floor plan.
pub struct FloorPlan {
    grid: Grid,
    /// The number of cells along a side of a square.
    side: i32,
    /// The squares, sorted by cell.
    squares: Vec<Square>,
}

struct Cut {
    axis: usize,
    position: i32,
    openness: f64,
}

impl FloorPlan {
    pub fn new(storey: &Storey) -> Self {
        let (side, footprints) = (storey.grid.cell_side, merge_footprints(storey.list_footprints().copied().collect()));
        let walls: FxHashSet<_> =
            footprints.iter().filter(|footprint| footprint.column.is_wall()).map(|footprint| footprint.cell).collect();
        let compute_cost = |[x, y]: [i32; 2], column: Column| {
            let beside = [[x - side, y], [x + side, y], [x, y - side], [x, y + side]];
            match column {
                _ if column.is_wall() => 0.0,
                _ if beside.iter().any(|cell| walls.contains(cell)) => 0.4,
                _ if column.top_height() > 0.0 => 2.0,
                _ => 1.0,
            }
        };
        let dense = footprints.iter().filter(|footprint| footprint.voxels >= MIN_SQUARE_VOXELS);
        Self {
            grid: storey.grid,
            side,
            squares: dense
                .map(|footprint| Square { cell: footprint.cell, cost: compute_cost(footprint.cell, footprint.column) })
                .collect(),
        }
    }

    /// Splits the `regions` that are too wide. The others are unchanged, so their tiles can be reused.
    pub fn split_regions(&self, regions: &[Region]) -> Vec<(Region, Option<Occupancy>)> {
        let is_one_room = self
            .compute_bounds(&self.squares)
            .is_none_or(|bounds| self.fits_in_tile(&Region::PLANE, bounds) == [true; 2]);
        let regions = if is_one_room { &[Region::PLANE] } else { regions };
        let mut pending: Vec<_> =
            regions.iter().rev().map(|&region| (region, self.select_squares(region.core))).collect();
        let mut finished = Vec::new();
        while let Some((region, squares)) = pending.pop() {
            let Some(bounds) = self.compute_bounds(&squares).filter(|_| squares.len() >= MIN_REGION_SQUARES) else {
                finished.push((region, None));
                continue;
            };
            let Some(Cut { axis, position, openness }) =
                self.find_cut(&region, bounds, &squares).filter(|_| !is_one_room)
            else {
                let window = bounds.expand(self.grid.to_voxels(OPEN_MARGIN)).intersect(region.padded);
                finished.push((region, Some(Occupancy { bounds, window })));
                continue;
            };
            let margin = self.grid.to_voxels(if openness < MAX_WALL_OPENNESS { WALL_MARGIN } else { OPEN_MARGIN });
            let (mut before, mut after) = (region, region);
            (before.core.high[axis], before.padded.high[axis]) = (position, position + margin);
            (after.core.low[axis], after.padded.low[axis]) = (position, position - margin);
            let (squares_before, squares_after) = squares.into_iter().partition(|square| square.cell[axis] < position);
            pending.extend([(after, squares_after), (before, squares_before)]);
        }
        finished
    }

    fn select_squares(&self, core: Rectangle) -> Vec<Square> {
        let find_start = |x: i32| self.squares.partition_point(|square| square.cell[0] < x);
        let strip = &self.squares[find_start(core.low[0])..find_start(core.high[0])];
        strip.iter().filter(|square| core.contains(square.cell)).copied().collect()
    }

    fn compute_bounds(&self, squares: &[Square]) -> Option<Rectangle> {
        let list_cells = |axis: usize| squares.iter().map(move |square| square.cell[axis]);
        let high = [list_cells(0).max()? + self.side, list_cells(1).max()? + self.side];
        Some(Rectangle { low: [list_cells(0).min()?, list_cells(1).min()?], high })
    }

    /// For each axis, whether `bounds` plus the region's margins is at most `MAX_SPAN` wide.
    fn fits_in_tile(&self, region: &Region, bounds: Rectangle) -> [bool; 2] {
        let Region { core, padded } = region;
        [0, 1].map(|axis| {
            let margins = (core.low[axis] - padded.low[axis]) + (padded.high[axis] - core.high[axis]);
            bounds.extent(axis) + margins <= self.grid.to_voxels(MAX_SPAN)
        })
    }

    /// Returns the lowest-cost cut of a region that is too wide or has a dividing wall.
    fn find_cut(&self, region: &Region, bounds: Rectangle, squares: &[Square]) -> Option<Cut> {
        let fits = self.fits_in_tile(region, bounds);
        let wide_axes = (0..2).filter(|&axis| bounds.extent(axis) > self.grid.to_voxels(ROOM_SPAN));
        let cuts = wide_axes.filter_map(|axis| self.find_cut_on_axis(axis, bounds, squares));
        cuts.filter(|cut| !fits[cut.axis] || cut.openness < MAX_WALL_OPENNESS)
            .min_by(|a, b| a.openness.total_cmp(&b.openness))
    }

    fn find_cut_on_axis(&self, axis: usize, bounds: Rectangle, squares: &[Square]) -> Option<Cut> {
        let mut costs = vec![0.0; (bounds.extent(axis) / self.side) as usize];
        for square in squares {
            costs[((square.cell[axis] - bounds.low[axis]) / self.side) as usize] += f64::from(square.cost);
        }
        // Costs are normalised by the mean line length, since a region need not fill its rectangle.
        let typical_length = squares.len() as f64 / costs.len() as f64;
        let get_openness = |line: usize| costs[line] / typical_length;
        let compute_cost = |line: usize| get_openness(line) + 0.4 * (line as f64 / costs.len() as f64 - 0.5).abs();
        let edge = (self.grid.to_voxels(MIN_SPAN) / self.side) as usize;
        let line =
            (edge..costs.len().saturating_sub(edge)).min_by(|&a, &b| compute_cost(a).total_cmp(&compute_cost(b)))?;
        Some(Cut {
            axis,
            position: bounds.low[axis] + line as i32 * self.side + self.side / 2,
            openness: get_openness(line),
        })
    }
}
