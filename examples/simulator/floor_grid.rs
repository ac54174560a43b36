//! The ground-truth floor plan of a home, and a grid planner that substitutes for Nav2's. It shares no code with the
//! engine.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use groundcap_scene::OrientedBox;
use groundcap_scene::messages::{Header, MapMetaData, OccupancyGrid, Pose};
use groundcap_synth::Home;

/// The grid resolution. Lengths are in metres, and `ROBOT_RADIUS` is Nav2's default.
pub const RESOLUTION: f64 = 0.05;
const ROBOT_RADIUS: f64 = 0.22;
const INFLATION_RADIUS: f64 = 0.5;
const OBSTACLE_HEIGHTS: std::ops::Range<f32> = 0.1..1.2;
const BORDER: f64 = 0.4;
const LETHAL: u8 = 100;
const INSCRIBED: u8 = 99;

/// A row-major costmap with the cost values that Nav2 publishes.
#[derive(Clone)]
pub struct FloorGrid {
    pub origin: [f64; 2],
    pub width: usize,
    pub height: usize,
    costs: Vec<u8>,
}

impl FloorGrid {
    pub fn new(home: &Home) -> Self {
        let list_edges = |axis: usize| {
            home.rooms
                .iter()
                .flat_map(move |room| [-0.5, 0.5].map(|side| room.bounds.center[axis] + side * room.bounds.size[axis]))
        };
        let origin = [0, 1].map(|axis| list_edges(axis).fold(f64::MAX, f64::min) - BORDER);
        let [width, height] = [0, 1]
            .map(|axis| ((list_edges(axis).fold(f64::MIN, f64::max) + BORDER - origin[axis]) / RESOLUTION) as usize);
        let mut grid = Self { origin, width, height, costs: vec![0; width * height] };

        let (mut has_floor, mut has_obstacle) = (vec![false; width * height], vec![false; width * height]);
        for &[x, y, z] in &home.cloud.positions {
            if let Some(index) = grid.locate_cell([x.into(), y.into()]) {
                has_floor[index] |= z < OBSTACLE_HEIGHTS.start;
                has_obstacle[index] |= OBSTACLE_HEIGHTS.contains(&z);
            }
        }
        for index in 0..width * height {
            let is_in_room =
                home.rooms.iter().any(|room| room.bounds.compute_xy_distance(grid.get_position(index)) == 0.0);
            if has_obstacle[index] || !(is_in_room || has_floor[index]) {
                grid.add_obstacle_cell(index);
            }
        }
        grid
    }

    pub fn add_obstacle(&mut self, bounds: &OrientedBox) {
        for index in 0..self.costs.len() {
            if bounds.compute_xy_distance(self.get_position(index)) == 0.0 {
                self.add_obstacle_cell(index);
            }
        }
    }

    pub fn to_message(&self) -> OccupancyGrid {
        let info = MapMetaData {
            resolution: RESOLUTION as f32,
            width: self.width as u32,
            height: self.height as u32,
            origin: Pose::from_position_and_yaw([self.origin[0], self.origin[1], 0.0], 0.0),
            ..MapMetaData::default()
        };
        OccupancyGrid { header: Header { frame_id: "map".into(), ..Header::default() }, info, data: self.costs.clone() }
    }

    pub fn is_free(&self, position: [f64; 2]) -> bool {
        self.locate_cell(position).is_some_and(|index| self.costs[index] < INSCRIBED)
    }

    /// Returns the minimum-cost path, ordered from `goal` to `start`. The goal tolerance is zero.
    pub fn plan_path(&self, start: [f64; 2], goal: [f64; 2]) -> Option<Vec<[f64; 2]>> {
        let (start_index, goal_index) = (self.locate_cell(start)?, self.locate_cell(goal)?);
        let mut parents = vec![None; self.costs.len()];
        let mut queue = BinaryHeap::from([Reverse((0, start_index, start_index))]);
        while parents[goal_index].is_none() {
            let Reverse((cost, index, parent)) = queue.pop()?;
            if parents[index].is_none() {
                parents[index] = Some(parent);
                for (next, distance) in self.list_neighbours(index, 1) {
                    if self.costs[next] < INSCRIBED && parents[next].is_none() {
                        let step_cost = distance / RESOLUTION * (50.0 + f64::from(self.costs[next]));
                        queue.push(Reverse((cost + step_cost as u32, next, index)));
                    }
                }
            }
        }
        let indices = std::iter::successors(Some(goal_index), |&index| parents[index].filter(|_| index != start_index));
        Some([goal].into_iter().chain(indices.skip(1).map(|index| self.get_position(index))).collect())
    }

    /// Returns the path from `start` to the reachable zero-cost cell that is nearest to `goal`.
    pub fn plan_path_near(&self, start: [f64; 2], goal: [f64; 2]) -> Option<Vec<[f64; 2]>> {
        let clear_cells = (0..self.costs.len()).filter(|&index| self.costs[index] == 0);
        let mut positions: Vec<[f64; 2]> = clear_cells.map(|index| self.get_position(index)).collect();
        positions.sort_by(|&a, &b| measure_distance(a, goal).total_cmp(&measure_distance(b, goal)));
        positions.into_iter().find_map(|position| self.plan_path(start, position))
    }

    pub fn locate_cell(&self, position: [f64; 2]) -> Option<usize> {
        let [column, row] = [0, 1].map(|axis| (position[axis] - self.origin[axis]) / RESOLUTION);
        ((0.0..self.width as f64).contains(&column) && (0.0..self.height as f64).contains(&row))
            .then(|| row as usize * self.width + column as usize)
    }

    fn get_position(&self, index: usize) -> [f64; 2] {
        let cell = [index % self.width, index / self.width];
        [0, 1].map(|axis| self.origin[axis] + (cell[axis] as f64 + 0.5) * RESOLUTION)
    }

    fn add_obstacle_cell(&mut self, index: usize) {
        for (other, distance) in self.list_neighbours(index, (INFLATION_RADIUS / RESOLUTION) as usize) {
            let cost = match distance {
                0.0 => LETHAL,
                ..=ROBOT_RADIUS => INSCRIBED,
                _ => (98.0 * (INFLATION_RADIUS - distance) / (INFLATION_RADIUS - ROBOT_RADIUS)) as u8,
            };
            self.costs[other] = self.costs[other].max(cost);
        }
    }

    /// Returns the cells within `extent` rows and columns of `index`, with their distances in metres.
    fn list_neighbours(&self, index: usize, extent: usize) -> impl Iterator<Item = (usize, f64)> + use<> {
        let (column, row, width) = (index % self.width, index / self.width, self.width);
        (row.saturating_sub(extent)..self.height.min(row + extent + 1)).flat_map(move |y| {
            (column.saturating_sub(extent)..width.min(column + extent + 1)).map(move |x| {
                (y * width + x, ((x.abs_diff(column).pow(2) + y.abs_diff(row).pow(2)) as f64).sqrt() * RESOLUTION)
            })
        })
    }
}

pub fn measure_distance(a: [f64; 2], b: [f64; 2]) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}
