//! Splits the floor plan into segments, bounded by walls and doorways, by a watershed of the distance to the walls.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::column::Column;
use super::grid::{Index, list_adjacent_cells, list_neighbours};
use super::storey::Storey;

/// The side of a cell in metres.
pub const CELL_SIZE: f64 = 0.1;
/// The radius in cells of the holes that are filled as floor.
const HOLE_RADIUS: usize = 3;
/// The minimum height of a wall in metres. Lower columns are furniture.
const MIN_WALL_HEIGHT: f64 = 1.25;
/// A column that ends this many metres below the storey's median wall height is also furniture. Heights are clamped to
/// 2.1 m.
const WALL_HEIGHT_TOLERANCE: f64 = 0.25;
/// A free-standing group of wall cells that spans fewer cells on both axes is a pillar, a person or furniture.
const MIN_WALL_SPAN: i32 = 12;
/// The minimum width in metres of a gap that connects free space. This excludes holes in a scanned wall, and the space
/// between its two faces.
const MIN_PASSAGE_WIDTH: f32 = 0.35;
/// The maximum width of a doorway in metres, and the minimum width ratio of the space on both sides to the doorway.
const MAX_DOORWAY_WIDTH: f32 = 1.6;
const MIN_WIDTH_RATIO: f32 = 1.3;
const MIN_SEGMENT_WIDTH: f32 = 1.05;
const MAX_WIDTH: f64 = 8.0;
const MIN_SEGMENT_AREA: f64 = 1.8;
/// A segment also covers the walls and the furniture up to this many cells from its free space.
const MAX_GROWTH: usize = 10;
const NONE: u32 = u32::MAX;

#[derive(Default)]
pub struct Cell {
    pub index: Index,
    pub column: Column,
    /// Whether the cell contains a point.
    pub is_observed: bool,
    is_wall: bool,
    /// Whether the cell lies in the unobserved margin around the plan, or around a large hole.
    is_outside: bool,
    /// The index of its segment, if it has one.
    pub segment_index: Option<u32>,
    /// The ids of the adjacent cells, or `NONE`.
    adjacent: [u32; 4],
}

pub struct Segment {
    pub storey_index: usize,
    /// The cell ids, in ascending order.
    pub cell_ids: Vec<u32>,
    /// The diameter of the largest circle that fits between its walls, in metres and up to `MAX_WIDTH`.
    pub width: f64,
}

#[derive(Default)]
pub struct Segmentation {
    cells: Vec<Cell>,
    /// For each storey, the id of the cell at each index.
    cell_ids: Vec<FxHashMap<Index, u32>>,
    pub segments: Vec<Segment>,
}

impl Cell {
    /// Returns the cell's centre in the aligned frame.
    pub fn get_center(&self) -> [f64; 2] {
        self.index.map(|index| (f64::from(index) + 0.5) * CELL_SIZE)
    }

    fn list_adjacent_cells(&self) -> impl Iterator<Item = usize> + use<> {
        self.adjacent.into_iter().filter(|&id| id != NONE).map(|id| id as usize)
    }
}

impl Segmentation {
    pub fn new(storeys: &[Storey]) -> Self {
        let (mut segmentation, mut storey_ends) = (Self::default(), Vec::new());
        for storey in storeys {
            segmentation.rasterise_storey(storey);
            storey_ends.push(segmentation.cells.len());
        }
        let widths = segmentation.compute_widths();
        let mut roots = segmentation.flood_basins(&widths);
        segmentation.grow_basins(&mut roots);
        let mut members = FxHashMap::<u32, Vec<u32>>::default();
        for (id, &root) in (0..).zip(&roots).filter(|(_, root)| **root != NONE) {
            members.entry(root).or_default().push(id);
        }
        segmentation.segments.extend(members.into_iter().map(|(root, cell_ids)| Segment {
            storey_index: storey_ends.partition_point(|&end| end <= root as usize),
            cell_ids,
            width: widths[root as usize].into(),
        }));
        segmentation.segments.sort_by_key(|segment| segment.cell_ids[0]);
        for (index, segment) in (0..).zip(&segmentation.segments) {
            segment.cell_ids.iter().for_each(|&id| segmentation.cells[id as usize].segment_index = Some(index));
        }
        segmentation
    }

    pub fn get_cell(&self, id: u32) -> &Cell {
        &self.cells[id as usize]
    }

    /// Returns the id of the cell at a point of the aligned frame.
    pub fn find_cell(&self, storey_index: usize, point: [f64; 2]) -> Option<u32> {
        self.cell_ids[storey_index].get(&locate_cell(point)).copied()
    }

    /// Returns the ids of the cells whose centres lie within `radius` metres of `point`.
    pub fn list_cells_within(&self, storey_index: usize, point: [f64; 2], radius: f64) -> impl Iterator<Item = u32> {
        let indices = list_neighbours(locate_cell(point), (radius / CELL_SIZE).ceil() as i32);
        indices.filter_map(move |index| self.cell_ids[storey_index].get(&index).copied()).filter(move |&id| {
            let [x, y] = self.get_cell(id).get_center();
            (x - point[0]).powi(2) + (y - point[1]).powi(2) <= radius * radius
        })
    }

    fn rasterise_storey(&mut self, storey: &Storey) {
        let (cells, mut ids) = (&mut self.cells, FxHashMap::<Index, u32>::default());
        let first_id = cells.len();
        let mut get_or_insert = |cells: &mut Vec<Cell>, index: Index| {
            *ids.entry(index).or_insert_with(|| {
                cells.push(Cell { index, adjacent: [NONE; 4], ..Cell::default() });
                cells.len() as u32 - 1
            })
        };
        for voxels in storey.list_voxels() {
            for column in voxels.columns() {
                let center = [0, 1].map(|axis| (f64::from(column[0].cell[axis]) + 0.5) * voxels.size);
                let id = get_or_insert(cells, locate_cell(center));
                let cell = &mut cells[id as usize];
                cell.is_observed = true;
                column.iter().for_each(|voxel| cell.column.insert(voxels.get_position(voxel)[2]));
            }
        }
        // Each pass links the newest cells to their neighbours, which adds a ring. The outermost ring stays unlinked.
        let mut start = first_id;
        for _ in 0..=HOLE_RADIUS {
            let end = cells.len();
            for id in start..end {
                cells[id].adjacent = list_adjacent_cells(cells[id].index).map(|index| get_or_insert(cells, index));
            }
            start = end;
        }
        self.cell_ids.push(ids);
        self.mark_outside(start);
        self.mark_walls(first_id);
    }

    /// Erodes the rings that `rasterise_storey` has added, starting from the outermost, whose first id is `first_id`.
    fn mark_outside(&mut self, first_id: usize) {
        let mut frontier: Vec<usize> = (first_id..self.cells.len()).collect();
        let cell_ids = &self.cell_ids[self.cell_ids.len() - 1];
        for _ in 0..=HOLE_RADIUS {
            for id in std::mem::take(&mut frontier) {
                let cell = &mut self.cells[id];
                if !cell.is_observed && !std::mem::replace(&mut cell.is_outside, true) {
                    let adjacent = list_adjacent_cells(cell.index).into_iter().filter_map(|index| cell_ids.get(&index));
                    frontier.extend(adjacent.map(|&other| other as usize));
                }
            }
        }
    }

    /// Marks the walls among the cells from `first_id` on, which are those of one storey.
    fn mark_walls(&mut self, first_id: usize) {
        let cells = &mut self.cells[first_id..];
        let get_height = |cell: &Cell| cell.column.is_wall().then_some(cell.column.top_height());
        let mut heights: Vec<f64> = cells.iter().filter_map(get_height).filter(|&top| top > MIN_WALL_HEIGHT).collect();
        heights.sort_by(f64::total_cmp);
        let Some(median_height) = heights.get(heights.len() / 2) else { return };
        let min_height = MIN_WALL_HEIGHT.max(median_height - WALL_HEIGHT_TOLERANCE);
        cells.iter_mut().for_each(|cell| cell.is_wall = get_height(cell).is_some_and(|top| top > min_height));

        let (cell_ids, mut is_visited) = (&self.cell_ids[self.cell_ids.len() - 1], vec![false; cells.len()]);
        for seed in 0..cells.len() {
            if !cells[seed].is_wall || std::mem::replace(&mut is_visited[seed], true) {
                continue;
            }
            // Sparse scans leave gaps in walls, so a connected component bridges gaps of up to two cells.
            let (mut group, mut visited_count) = (vec![seed], 0);
            while let Some(&member) = group.get(visited_count) {
                let near = list_neighbours(cells[member].index, 3).filter_map(|index| cell_ids.get(&index));
                let near = near.map(|&id| id as usize - first_id);
                group.extend(
                    near.filter(|&other| cells[other].is_wall && !std::mem::replace(&mut is_visited[other], true)),
                );
                visited_count += 1;
            }
            let is_short = |axis: usize| {
                let indices = || group.iter().map(|&member| cells[member].index[axis]);
                indices().max().zip(indices().min()).is_some_and(|(high, low)| high - low < MIN_WALL_SPAN)
            };
            if is_short(0) && is_short(1) {
                group.iter().for_each(|&member| cells[member].is_wall = false);
            }
        }
    }

    /// Returns twice the distance from each cell to the nearest wall, in metres and up to `MAX_WIDTH`.
    fn compute_widths(&self) -> Vec<f32> {
        let max_squared_distance = (MAX_WIDTH / 2.0 / CELL_SIZE).powi(2) as i64;
        let mut nearest = vec![(max_squared_distance, [0; 2]); self.cells.len()];
        let mut queue = VecDeque::new();
        for (id, cell) in self.cells.iter().enumerate().filter(|(_, cell)| cell.is_wall) {
            nearest[id] = (0, cell.index);
        }
        for (id, cell) in self.cells.iter().enumerate() {
            queue.extend(cell.list_adjacent_cells().filter(|&other| nearest[other].0 == 0).map(|source| (id, source)));
        }
        while let Some((id, from)) = queue.pop_front() {
            let (cell, source) = (&self.cells[id], nearest[from].1);
            let squared_distance = (0..2).map(|axis| i64::from(cell.index[axis] - source[axis]).pow(2)).sum();
            if squared_distance < nearest[id].0 {
                nearest[id] = (squared_distance, source);
                queue.extend(cell.list_adjacent_cells().map(|other| (other, id)));
            }
        }
        nearest.iter().map(|&(squared_distance, _)| 2.0 * CELL_SIZE as f32 * (squared_distance as f32).sqrt()).collect()
    }

    /// Returns the widest cell of each free cell's basin. Basins merge where they meet, except in a doorway.
    fn flood_basins(&self, widths: &[f32]) -> Vec<u32> {
        let is_free = |&id: &u32| widths[id as usize] >= MIN_PASSAGE_WIDTH && !self.get_cell(id).is_outside;
        let mut order: Vec<u32> = (0..widths.len() as u32).filter(is_free).collect();
        order.sort_by_key(|&id| std::cmp::Reverse(widths[id as usize].to_bits()));
        let mut parents = vec![NONE; widths.len()];
        let find_root = |parents: &mut [u32], mut id: usize| {
            while parents[id] as usize != id {
                parents[id] = parents[parents[id] as usize];
                id = parents[id] as usize;
            }
            id
        };
        for id in order.iter().map(|&id| id as usize) {
            let flooded = self.cells[id].list_adjacent_cells().filter(|&other| parents[other] != NONE);
            let uphill = flooded.max_by(|&a, &b| widths[a].total_cmp(&widths[b]));
            parents[id] = uphill.unwrap_or(id) as u32;
            for other in self.cells[id].list_adjacent_cells() {
                if parents[other] == NONE {
                    continue;
                }
                let (a, b) = (find_root(&mut parents, id), find_root(&mut parents, other));
                let (narrow, wide) = if widths[a] < widths[b] { (a, b) } else { (b, a) };
                let is_doorway = widths[id] <= MAX_DOORWAY_WIDTH
                    && widths[narrow] >= MIN_SEGMENT_WIDTH.max(MIN_WIDTH_RATIO * widths[id]);
                if !is_doorway {
                    parents[narrow] = wide as u32;
                }
            }
        }
        let (mut roots, mut areas) = (vec![NONE; widths.len()], vec![0.0; widths.len()]);
        for id in order.iter().map(|&id| id as usize) {
            let root = find_root(&mut parents, id);
            roots[id] = root as u32;
            areas[root] += f64::from(self.cells[id].is_observed) * CELL_SIZE * CELL_SIZE;
        }
        let is_segment = |root: usize| areas[root] >= MIN_SEGMENT_AREA && widths[root] >= MIN_SEGMENT_WIDTH;
        roots.into_iter().map(|root| if root != NONE && is_segment(root as usize) { root } else { NONE }).collect()
    }

    /// Assigns the remaining floor to the nearest basin on its side of the walls, and then walls and holes.
    fn grow_basins(&self, roots: &mut [u32]) {
        for enters_walls in [false, true] {
            let mut frontier: Vec<usize> = (0..roots.len()).filter(|&id| roots[id] != NONE).collect();
            for _ in 0..MAX_GROWTH {
                for id in std::mem::take(&mut frontier) {
                    for other in self.cells[id].list_adjacent_cells() {
                        let cell = &self.cells[other];
                        if roots[other] == NONE && (enters_walls || (cell.is_observed && !cell.is_wall)) {
                            roots[other] = roots[id];
                            frontier.push(other);
                        }
                    }
                }
            }
        }
    }
}

fn locate_cell(point: [f64; 2]) -> Index {
    point.map(|coordinate| (coordinate / CELL_SIZE).floor().clamp(-1e9, 1e9) as i32)
}
