//! The positions that a planner can reach, according to its costmap or to an occupancy grid.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use groundcap_scene::messages::{OccupancyGrid, Quaternion};
use nalgebra::{Isometry3, Point3, UnitQuaternion};

use crate::limits::MAX_COSTMAP_CELLS;

/// Nav2's cost values of a lethal obstacle and of an inscribed cell. Higher values mean unknown.
const LETHAL: u8 = 100;
const INSCRIBED: u8 = 99;
/// The minimum occupancy probability of an obstacle cell. It is the default of Nav2's map server.
const OCCUPIED: u8 = 65;
const RESOLUTION_RANGE: RangeInclusive<f32> = 0.005..=1.0;
/// The search radius in metres for a free start cell, if the robot is in an inflated or unknown cell.
const MAX_ESCAPE_DISTANCE: f64 = 1.0;
/// The mean ratio of a path's length to its Manhattan length.
const MANHATTAN_FACTOR: f64 = 0.8;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CostmapError {
    #[error("info.resolution is {0}, expected {RESOLUTION_RANGE:?} metres")]
    Resolution(f32),
    #[error("data has {actual} cells, expected width * height = {expected}")]
    Length { actual: usize, expected: u64 },
    #[error("data has {0} cells, expected 1 to {MAX_COSTMAP_CELLS}")]
    CellCount(usize),
    #[error("info.origin is not finite")]
    Origin,
}

/// A validated occupancy grid.
pub struct Costmap {
    pub frame: String,
    /// Maps the grid's own coordinates, in metres, to `frame`.
    origin: Isometry3<f64>,
    resolution: f64,
    width: usize,
    values: Vec<u8>,
}

/// A flood fill of a costmap from the robot's position.
pub struct Reachability<'a> {
    costmap: &'a Costmap,
    target_to_grid: Isometry3<f64>,
    radius: f64,
    obstacle_values: RangeInclusive<u8>,
    /// For each cell, its step count from the robot plus 1, or 0 if it is unreachable.
    step_counts: Vec<u32>,
}

impl Costmap {
    pub fn new(OccupancyGrid { header, info, data }: OccupancyGrid) -> Result<Self, CostmapError> {
        let expected = u64::from(info.width) * u64::from(info.height);
        if data.len() as u64 != expected {
            return Err(CostmapError::Length { actual: data.len(), expected });
        }
        if !(1..=MAX_COSTMAP_CELLS).contains(&data.len()) {
            return Err(CostmapError::CellCount(data.len()));
        }
        if !RESOLUTION_RANGE.contains(&info.resolution) {
            return Err(CostmapError::Resolution(info.resolution));
        }
        let (position, Quaternion { x, y, z, w }) = (<[f64; 3]>::from(info.origin.position), info.origin.orientation);
        if !position.into_iter().chain([x, y, z, w]).all(f64::is_finite) {
            return Err(CostmapError::Origin);
        }
        // An all-zero quaternion is treated as the identity rotation.
        let rotation = UnitQuaternion::try_new(nalgebra::Quaternion::new(w, x, y, z), 1e-6).unwrap_or_default();
        Ok(Self {
            frame: header.frame_id,
            origin: Isometry3::from_parts(position.into(), rotation),
            resolution: info.resolution.into(),
            width: info.width as usize,
            values: data,
        })
    }

    /// `pose` maps `frame` to the target frame. Without `robot`, every free cell counts as reachable.
    pub fn compute_reachability(
        &self,
        pose: &Isometry3<f64>,
        robot: Option<[f64; 3]>,
        radius: f64,
    ) -> Reachability<'_> {
        let is_inflated = self.is_inflated();
        let obstacle_values = if is_inflated { LETHAL..=LETHAL } else { OCCUPIED..=LETHAL };
        // An inflated costmap already includes the planner's footprint, which determines the passable gaps.
        let is_free = match is_inflated {
            true => self.values.iter().map(|&value| value < INSCRIBED).collect(),
            false => self.erode_free_cells(radius),
        };
        let target_to_grid = (pose * self.origin).inverse();
        let step_counts = match robot {
            None => is_free.into_iter().map(u32::from).collect(),
            Some(robot) => {
                let is_passable = |index: usize| !obstacle_values.contains(&self.values[index]);
                let start = self.locate_cell(target_to_grid * Point3::from(robot));
                let seeds = start.map(|start| self.find_seeds(start, &is_free, is_passable));
                self.count_steps(seeds.unwrap_or_default(), &is_free)
            }
        };
        Reachability { costmap: self, target_to_grid, radius, obstacle_values, step_counts }
    }

    /// Returns whether most obstacles are bordered by inscribed cells, as in Nav2's costmaps.
    fn is_inflated(&self) -> bool {
        let obstacles = (0..self.values.len()).filter(|&index| self.values[index] == LETHAL);
        let neighbours = obstacles.flat_map(|index| self.list_adjacent_cells(index)).map(|index| self.values[index]);
        neighbours.map(|value| i64::from(value == INSCRIBED) - i64::from(value < INSCRIBED)).sum::<i64>() > 0
    }

    /// Returns, for each cell, whether it is free and farther than `radius` from every obstacle.
    fn erode_free_cells(&self, radius: f64) -> Vec<bool> {
        let mut is_inflated: Vec<bool> = self.values.iter().map(|value| (OCCUPIED..=LETHAL).contains(value)).collect();
        let is_boundary =
            |&index: &usize| is_inflated[index] && self.list_adjacent_cells(index).any(|next| !is_inflated[next]);
        let mut queue: VecDeque<_> = (0..self.values.len()).filter(is_boundary).map(|index| (index, index)).collect();
        while let Some((index, obstacle)) = queue.pop_front() {
            for next in self.list_adjacent_cells(index) {
                if !is_inflated[next] && self.measure_distance(next, obstacle) <= radius {
                    is_inflated[next] = true;
                    queue.push_back((next, obstacle));
                }
            }
        }
        self.values.iter().zip(is_inflated).map(|(&value, is_inflated)| value < OCCUPIED && !is_inflated).collect()
    }

    /// Returns the free cells nearest to `start`, on paths through passable cells.
    fn find_seeds(&self, start: usize, is_free: &[bool], is_passable: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut frontier, mut visited) = (vec![start], rustc_hash::FxHashSet::from_iter([start]));
        for _ in 0..=(MAX_ESCAPE_DISTANCE / self.resolution) as usize {
            if frontier.iter().any(|&index| is_free[index]) {
                break;
            }
            let neighbours = frontier.iter().flat_map(|&index| self.list_adjacent_cells(index));
            frontier = neighbours.filter(|&index| is_passable(index) && visited.insert(index)).collect();
        }
        frontier.retain(|&index| is_free[index]);
        frontier
    }

    fn count_steps(&self, seeds: Vec<usize>, is_free: &[bool]) -> Vec<u32> {
        let mut step_counts = vec![0; self.values.len()];
        seeds.iter().for_each(|&index| step_counts[index] = 1);
        let mut queue = VecDeque::from(seeds);
        while let Some(index) = queue.pop_front() {
            for next in self.list_adjacent_cells(index) {
                if is_free[next] && step_counts[next] == 0 {
                    step_counts[next] = step_counts[index] + 1;
                    queue.push_back(next);
                }
            }
        }
        step_counts
    }

    fn locate_cell(&self, point: Point3<f64>) -> Option<usize> {
        let [column, row] = [point.x, point.y].map(|coordinate| coordinate / self.resolution);
        let row_count = self.values.len() / self.width;
        ((0.0..self.width as f64).contains(&column) && (0.0..row_count as f64).contains(&row))
            .then(|| row as usize * self.width + column as usize)
    }

    fn list_adjacent_cells(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let column = index % self.width;
        let neighbours = [
            (column > 0).then(|| index - 1),
            (column + 1 < self.width).then_some(index + 1),
            index.checked_sub(self.width),
            Some(index + self.width).filter(|&next| next < self.values.len()),
        ];
        neighbours.into_iter().flatten()
    }

    fn measure_distance(&self, a: usize, b: usize) -> f64 {
        let [columns, rows] = [(a % self.width).abs_diff(b % self.width), (a / self.width).abs_diff(b / self.width)];
        ((columns * columns + rows * rows) as f64).sqrt() * self.resolution
    }
}

impl Reachability<'_> {
    /// Returns the approximate length of the path to `position`, in the target frame, if there is one.
    pub fn get_path_length(&self, position: [f64; 3]) -> Option<f64> {
        let step_count = self.step_counts[self.costmap.locate_cell(self.target_to_grid * Point3::from(position))?];
        (step_count > 0).then(|| f64::from(step_count - 1) * self.costmap.resolution * MANHATTAN_FACTOR)
    }

    /// Returns whether no obstacle lies within the robot's radius of `position`.
    pub fn has_clearance(&self, position: [f64; 3]) -> bool {
        let (center, resolution) = (self.target_to_grid * Point3::from(position), self.costmap.resolution);
        let extent = (self.radius / resolution) as i32;
        let offsets = (-extent..=extent).flat_map(|x| (-extent..=extent).map(move |y| [x, y, 0]));
        offsets
            .map(|offset| nalgebra::Vector3::from(offset.map(f64::from)) * resolution)
            .filter(|offset| offset.norm() <= self.radius)
            .filter_map(|offset| self.costmap.locate_cell(center + offset))
            .all(|index| !self.obstacle_values.contains(&self.costmap.values[index]))
    }
}
