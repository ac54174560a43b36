//! Finds a position from which a robot faces an object.

use groundcap_scene::OrientedBox;

use crate::Parameters;
use crate::map::column::Column;
use crate::map::grid::{CELL_SIDE, Rectangle, list_neighbours};
use crate::map::storey::Storey;
use crate::map::terrain::MAX_STEP;

/// The preferred and the maximum gap in metres between the robot and the object.
const IDEAL_GAP: f64 = 0.25;
const MAX_GAP: f64 = 1.5;
/// The clearance around the robot, in addition to its radius.
const CLEARANCE: f64 = 0.05;
/// The radius of floor holes that are treated as gaps between points instead of unobserved ground.
const HOLE_RADIUS: f64 = 0.05;
/// The fraction of the floor under the robot that must have been seen.
const MIN_OBSERVED_FRACTION: f64 = 0.85;
const SEARCH_STRIDE: f64 = 0.1;
/// The tolerated box error. Points within it may be the object's own face, and do not count as a wall.
const BOX_ERROR: f64 = 0.15;
/// The tolerated box error of a picture, door or window, whose box may lie inside its wall.
const THIN_BOX_ERROR: f64 = 0.08;
const MAX_THIN_SIDE: f64 = 0.25;
/// The cost per metre of possible wall between the position and the object.
const WALL_COST: f64 = 30.0;
/// A box with a larger footprint may be L-shaped, so only its points count as obstacles.
const MAX_SOLID_AREA: f64 = 5.0;

/// The maximum slope of the floor under the robot.
const MAX_SLOPE: f64 = 0.1;
/// The cost of a step between the position and the object.
const OTHER_LEVEL_COST: f64 = 10.0;

/// The cost of a position that is not in front of the object, or is more than `MAX_FRONT_GAP` away from it.
const OFF_FRONT_COST: f64 = 2.0;
const MAX_FRONT_GAP: f64 = 0.6;
/// In front, the cost of each metre to the side of its middle.
const OFF_CENTER_COST: f64 = 0.4;

/// A search in the flattened frame of a storey.
pub struct GoalSearch<'a> {
    storey: &'a Storey,
    pub target: OrientedBox,
    /// The z of the floor under the target, in the aligned frame.
    target_floor_height: f64,
    /// Boxes to keep out of, as scans miss legs, glass and black surfaces.
    obstacle_boxes: Vec<OrientedBox>,
    radius: f64,
    height: f64,
    grid: ColumnGrid,
}

/// The constraints and preferences of one search. Directions are relative to the target's centre.
#[derive(Clone, Copy)]
pub struct Criteria<'a> {
    /// The required direction of the goal.
    pub side: Option<f64>,
    /// The preferred direction of the goal, used if `side` is `None`.
    pub front: Option<f64>,
    /// False if a costmap says where the floor is.
    pub needs_observed_floor: bool,
    /// Returns `None` for a position that cannot be reached.
    pub compute_travel_cost: &'a dyn Fn([f64; 2]) -> Option<f64>,
    pub has_clearance: &'a dyn Fn([f64; 2]) -> bool,
}

impl Criteria<'_> {
    pub const ANY: Criteria<'static> = Criteria {
        side: None,
        front: None,
        needs_observed_floor: true,
        compute_travel_cost: &|_| Some(0.0),
        has_clearance: &|_| true,
    };
}

/// The columns around the target.
struct ColumnGrid {
    low: [i32; 2],
    width: i32,
    size: f64,
    columns: Vec<Column>,
}

impl<'a> GoalSearch<'a> {
    pub fn new(
        storey: &'a Storey,
        target: OrientedBox,
        target_floor_height: f64,
        mut obstacle_boxes: Vec<OrientedBox>,
        &Parameters { robot_radius: radius, robot_height: height, .. }: &Parameters,
    ) -> Self {
        let grid_radius = compute_search_radius(&target, radius) + radius + SEARCH_STRIDE;
        let grid = ColumnGrid::new([target.center[0], target.center[1]], grid_radius, storey);
        obstacle_boxes.retain(|other| {
            let [bottom, top] = [-0.5, 0.5].map(|side| other.center[2] + side * other.size[2]);
            bottom < height && top > 0.15 && other.size[0] * other.size[1] < MAX_SOLID_AREA
        });
        Self { storey, target, target_floor_height, obstacle_boxes, radius, height, grid }
    }

    /// Returns whether `other` is near enough to `target` to affect its goal.
    pub fn may_obstruct(target: &OrientedBox, other: &OrientedBox, radius: f64) -> bool {
        other.compute_xy_distance([target.center[0], target.center[1]]) < 1.5 * compute_search_radius(target, radius)
    }

    pub fn find_position(&self, criteria: &Criteria) -> Option<[f64; 2]> {
        let (center, max_distance) =
            ([self.target.center[0], self.target.center[1]], compute_search_radius(&self.target, self.radius));
        let step_count = (max_distance / SEARCH_STRIDE) as i32;
        let offsets = (-step_count..=step_count).flat_map(|x| (-step_count..=step_count).map(move |y| [x, y]));
        let candidates =
            offsets.map(|offset| [0, 1].map(|axis| center[axis] + f64::from(offset[axis]) * SEARCH_STRIDE));
        let mut candidates: Vec<_> = candidates
            .filter_map(|position| Some((self.compute_distance_cost(position, criteria)?, position)))
            .collect();
        candidates.sort_by(|a, b| a.0.total_cmp(&b.0));

        let mut best: Option<(f64, [f64; 2])> = None;
        for (distance_cost, position) in candidates {
            if best.is_some_and(|best| best.0 <= distance_cost) {
                break;
            }
            let remaining_cost = self
                .compute_terrain_cost(position, criteria.needs_observed_floor)
                .and_then(|cost| Some(cost + self.compute_footprint_cost(position, criteria.needs_observed_floor)?))
                .filter(|_| (criteria.has_clearance)(position))
                .and_then(|cost| Some(cost + self.compute_wall_cost(position)?));
            let cost = remaining_cost.map(|remaining_cost| distance_cost + remaining_cost);
            best = cost.filter(|&cost| best.is_none_or(|best| cost < best.0)).map(|cost| (cost, position)).or(best);
        }
        best.map(|(_, position)| position)
    }

    /// The cheap part of a position's cost: its gap to the target, its side, and the travel to it.
    fn compute_distance_cost(&self, position: [f64; 2], criteria: &Criteria) -> Option<f64> {
        let gap = self.target.compute_xy_distance(position) - self.radius;
        let has_floor = || !criteria.needs_observed_floor || self.grid.get(self.grid.locate_cell(position)).has_floor();
        if !(CLEARANCE..=MAX_GAP).contains(&gap) || !has_floor() {
            return None;
        }
        let side_cost = match (criteria.side, criteria.front) {
            (Some(side), _) => OFF_CENTER_COST * self.measure_lateral_offset(position, side)?,
            (None, Some(front)) => (self.measure_lateral_offset(position, front).filter(|_| gap <= MAX_FRONT_GAP))
                .map_or(OFF_FRONT_COST, |offset| OFF_CENTER_COST * offset),
            (None, None) => 0.0,
        };
        let center_distance = (position[0] - self.target.center[0]).hypot(position[1] - self.target.center[1]);
        Some((gap - IDEAL_GAP).abs() + 0.3 * center_distance + side_cost + (criteria.compute_travel_cost)(position)?)
    }

    /// Returns the offset of `position` from the axis of the face with normal `direction`, if it is in front of it.
    fn measure_lateral_offset(&self, position: [f64; 2], direction: f64) -> Option<f64> {
        let (local, (sin, cos)) = (self.target.to_local(position), (direction - self.target.yaw).sin_cos());
        let (axis, sign) = if cos.abs() > sin.abs() { (0, cos) } else { (1, sin) };
        let (face_distance, offset) =
            (local[axis] * sign.signum() - self.target.size[axis] / 2.0, local[1 - axis].abs());
        (face_distance > (offset - self.target.size[1 - axis] / 2.0).max(0.0)).then_some(offset)
    }

    /// Returns `None` unless the position is on a walkable surface, with no step under the robot.
    fn compute_terrain_cost(&self, position: [f64; 2], needs_observed_floor: bool) -> Option<f64> {
        let Storey { grid, floor, .. } = self.storey;
        let cell = grid.locate_cell(grid.locate_column(position));
        let Some(height) = floor.get(cell).map(|floor| floor.height) else {
            return (!needs_observed_floor).then_some(0.0);
        };
        let is_measured = |cell| floor.get(cell).is_some_and(|floor| floor.is_measured);
        let max_distance = self.radius + CELL_SIDE;
        let has_step = list_neighbours(cell, (max_distance / CELL_SIDE) as i32).any(|other| {
            let distance = f64::from(other[0] - cell[0]).hypot(f64::from(other[1] - cell[1])) * CELL_SIDE;
            let is_step = |other_height: f64| (other_height - height).abs() > MAX_STEP.max(MAX_SLOPE * distance);
            distance <= max_distance && floor.get(other).is_some_and(|floor| is_step(floor.height))
        });
        let distance = (position[0] - self.target.center[0]).hypot(position[1] - self.target.center[1]);
        let is_other_level = (height - self.target_floor_height).abs() > MAX_STEP.max(MAX_SLOPE * distance);
        let has_floor = !needs_observed_floor || list_neighbours(cell, 1).any(is_measured);
        (!has_step && has_floor).then_some(f64::from(is_other_level) * OTHER_LEVEL_COST)
    }

    /// Returns `None` unless the robot fits, and with `needs_observed_floor`, on floor that has been seen.
    fn compute_footprint_cost(&self, position: [f64; 2], needs_observed_floor: bool) -> Option<f64> {
        let grid = &self.grid;
        if self.obstacle_boxes.iter().any(|other| other.compute_xy_distance(position) < self.radius) {
            return None;
        }
        let cell = grid.locate_cell(position);
        // The position and the points each lie anywhere within their cells.
        let mut footprint =
            grid.list_cells_in_radius(cell, self.radius + CLEARANCE.max(std::f64::consts::SQRT_2 * grid.size));
        if footprint.any(|cell| grid.get(cell).is_blocked(self.height)) {
            return None;
        }
        if !needs_observed_floor {
            return Some(0.0);
        }
        let is_observed = |cell| {
            grid.list_cells_in_radius(cell, HOLE_RADIUS.max(grid.size) * 1.5)
                .any(|neighbour| grid.get(neighbour).has_floor())
        };
        let (observed_count, total_count) =
            grid.list_cells_in_radius(cell, self.radius).fold((0, 0), |(observed_count, total_count), cell| {
                (observed_count + u32::from(is_observed(cell)), total_count + 1)
            });
        let fraction = f64::from(observed_count) / f64::from(total_count);
        (fraction >= MIN_OBSERVED_FRACTION).then_some(3.0 * (1.0 - fraction))
    }

    /// Returns the wall cost of `position`, or `None` if a wall separates it from the target.
    fn compute_wall_cost(&self, position: [f64; 2]) -> Option<f64> {
        let (grid, OrientedBox { center, size, .. }) = (&self.grid, self.target);
        let (center_height, top) = (center[2], center[2] + size[2] / 2.0);
        let step_count = ((center[0] - position[0]).hypot(center[1] - position[1]) / (grid.size / 2.0)).ceil();
        let mut cost = 0.0;
        for step in 0..step_count as u32 {
            let point =
                [0, 1].map(|axis| position[axis] + (center[axis] - position[axis]) * f64::from(step) / step_count);
            let column = grid.get_dilated(grid.locate_cell(point));
            if !column.is_wall() || column.top_height() < center_height.min(1.8) {
                continue;
            }
            // A cell's points may lie inside the box when the point on the line does not.
            let box_distance = self.target.compute_xy_distance(point) - grid.size;
            let may_be_the_target = column.top_height() < top + 0.3;
            let tolerance = if size[0].min(size[1]) < MAX_THIN_SIDE {
                THIN_BOX_ERROR
            } else {
                f64::from(may_be_the_target) * BOX_ERROR
            };
            if box_distance > tolerance {
                return None;
            }
            // A thin wall can hide within the box's edge. The side from which the line crosses least of it wins.
            if box_distance > 0.0 || !may_be_the_target {
                cost += WALL_COST * grid.size / 2.0;
            }
        }
        Some(cost)
    }
}

/// Returns the maximum distance of a goal from the centre of `target`.
fn compute_search_radius(target: &OrientedBox, radius: f64) -> f64 {
    (target.size[0].hypot(target.size[1]) / 2.0).min(8.0) + radius + MAX_GAP
}

impl ColumnGrid {
    fn new(center: [f64; 2], max_distance: f64, storey: &Storey) -> Self {
        let (low, width) = (
            center.map(|center| storey.grid.to_voxels(center - max_distance)),
            storey.grid.to_voxels(2.0 * max_distance) + 1,
        );
        let mut columns = vec![Column::default(); (width * width) as usize];
        let voxels = storey.crop(Rectangle { low, high: low.map(|low| low + width) });
        for voxel in voxels.as_slice() {
            let index = (voxel.cell[0] - low[0]) * width + (voxel.cell[1] - low[1]);
            columns[index as usize].insert(voxels.get_position(voxel)[2]);
        }
        Self { low, width, size: voxels.size, columns }
    }

    /// Returns the cell of a position, relative to the grid's corner.
    fn locate_cell(&self, position: [f64; 2]) -> [i32; 2] {
        [0, 1].map(|axis| (position[axis] / self.size).floor() as i32 - self.low[axis])
    }

    fn get(&self, [x, y]: [i32; 2]) -> Column {
        let is_inside = (0..self.width).contains(&x) && (0..self.width).contains(&y);
        if is_inside { self.columns[(x * self.width + y) as usize] } else { Column::default() }
    }

    /// Returns a column, merged with its neighbours if it has points above the floor, because a noisy wall spans
    /// several columns.
    fn get_dilated(&self, cell: [i32; 2]) -> Column {
        let column = self.get(cell);
        if column.top_height() == 0.0 {
            column
        } else {
            self.list_cells_in_radius(cell, self.size)
                .fold(column, |merged, neighbour| merged.union(self.get(neighbour)))
        }
    }

    fn list_cells_in_radius(&self, [x, y]: [i32; 2], radius: f64) -> impl Iterator<Item = [i32; 2]> + use<> {
        let cell_radius = radius / self.size;
        let extent = cell_radius as i32;
        let offsets = (-extent..=extent).flat_map(move |x| (-extent..=extent).map(move |y| [x, y]));
        offsets
            .filter(move |[x, y]| f64::from(x * x + y * y) <= cell_radius * cell_radius)
            .map(move |offset| [x + offset[0], y + offset[1]])
    }
}
