//! Plans the goal for a destination: a free pose that the robot can reach.

mod search;
mod side;

use groundcap_scene::messages::Goal;
use groundcap_scene::{Grounder, OrientedBox};
use nalgebra::Isometry3;
use search::{Criteria, GoalSearch};

use super::storey::Storey;
use super::{Map, transform_pose};
use crate::costmap::{Costmap, Reachability};
use crate::speech::Approach;
use crate::{Parameters, RobotPose};

/// The minimum distance in metres between a new goal and one that the navigator failed to reach.
const FAILED_GOAL_RADIUS: f64 = 0.6;
/// The cost per metre of path length.
const TRAVEL_COST: f64 = 0.3;
/// The centre of a flat object, such as a rug, may lie this many metres below its floor.
const MAX_CENTER_DEPTH: f64 = 0.3;

/// What an answer sends the robot to, in the target frame. It outlives the map that it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    /// The name used in replies, such as "the sofa".
    pub name: String,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// `front` is the yaw that the object faces, if that is known.
    Object { bounds: OrientedBox, front: Option<f64>, approach: Approach },
    /// Collision-free poses, in descending order of preference.
    Poses(Vec<Goal>),
}

/// The constraints on a goal, in addition to the map.
#[derive(Clone, Copy)]
pub struct GoalConstraints<'a> {
    pub parameters: &'a Parameters,
    pub robot: Option<RobotPose>,
    /// The planner's costmap, and the pose of its frame in the target frame.
    pub costmap: Option<(&'a Costmap, Isometry3<f64>)>,
    pub failed_goals: &'a [Goal],
}

#[derive(Default)]
pub struct GoalPlan {
    pub goal: Option<Goal>,
    /// A note for the reply, set if the goal may not be on the requested side.
    pub note: Option<&'static str>,
}

/// The constraints, with one flood fill of the costmap for all candidate positions.
struct GoalFilter<'a> {
    constraints: GoalConstraints<'a>,
    reachability: Option<Reachability<'a>>,
}

impl Target {
    /// Applies the `motion` of a loop closure.
    pub fn transform_by(&mut self, motion: &Isometry3<f64>) {
        match self {
            Self::Object { bounds, front, .. } => {
                transform_pose(&mut bounds.center, &mut bounds.yaw, motion);
                *front = front.map(|front| front + motion.rotation.euler_angles().2);
            }
            Self::Poses(poses) => {
                poses.iter_mut().for_each(|Goal { position, yaw }| transform_pose(position, yaw, motion));
            }
        }
    }
}

impl<'a> GoalConstraints<'a> {
    pub fn new(parameters: &'a Parameters, robot: Option<RobotPose>) -> Self {
        Self { parameters, robot, costmap: None, failed_goals: &[] }
    }
}

impl<'a> GoalFilter<'a> {
    fn new(constraints: GoalConstraints<'a>) -> Self {
        let (robot, radius) = (constraints.robot.map(|robot| robot.position), constraints.parameters.robot_radius);
        let reachability =
            constraints.costmap.map(|(costmap, pose)| costmap.compute_reachability(&pose, robot, radius));
        Self { constraints, reachability }
    }

    /// Returns the travel cost of `position`, or `None` if it is unreachable or near a failed goal.
    fn compute_travel_cost(&self, position: [f64; 3]) -> Option<f64> {
        let measure_distance = |[x, y, _]: [f64; 3]| (position[0] - x).hypot(position[1] - y);
        let GoalConstraints { robot, failed_goals, .. } = self.constraints;
        let path_length = match &self.reachability {
            Some(reachability) => reachability.get_path_length(position)?,
            None => robot.map_or(0.0, |robot| measure_distance(robot.position)),
        };
        let has_failed = failed_goals.iter().any(|goal| measure_distance(goal.position) < FAILED_GOAL_RADIUS);
        (!has_failed).then_some(TRAVEL_COST * path_length)
    }

    fn has_clearance(&self, position: [f64; 3]) -> bool {
        self.reachability.as_ref().is_none_or(|reachability| reachability.has_clearance(position))
    }
}

impl<G: Grounder> Map<G> {
    pub(crate) fn plan_goal(&self, target: &Target, constraints: GoalConstraints) -> GoalPlan {
        let filter = GoalFilter::new(constraints);
        match *target {
            Target::Poses(ref poses) => {
                let is_valid = |goal: &&Goal| {
                    filter.compute_travel_cost(goal.position).is_some() && filter.has_clearance(goal.position)
                };
                GoalPlan { goal: poses.iter().find(is_valid).copied(), note: None }
            }
            Target::Object { .. } if !self.building.has_floor() && constraints.costmap.is_none() => GoalPlan::default(),
            Target::Object { bounds, front, approach } => self.plan_object_goal(&bounds, front, approach, &filter),
        }
    }

    fn plan_object_goal(
        &self,
        bounds: &OrientedBox,
        front: Option<f64>,
        approach: Approach,
        filter: &GoalFilter,
    ) -> GoalPlan {
        let (building, GoalConstraints { parameters, robot, .. }) = (&self.building, filter.constraints);
        let storey = self.find_storey_at(bounds.center);
        let (target, floor_height) = self.flatten_bounds(bounds, storey);
        let robot = robot.map(|robot| robot.position);
        let obstacles = self.listed_objects().filter(|entry| {
            let other = entry.object.bounds();
            GoalSearch::may_obstruct(bounds, &other, parameters.robot_radius)
                && !robot.is_some_and(|robot| self.contains_robot(entry, robot))
        });
        let obstacle_boxes = obstacles.map(|entry| self.flatten_bounds(&entry.object.bounds(), storey).0).collect();
        let search = GoalSearch::new(storey, target, floor_height, obstacle_boxes, parameters);

        let to_target_point = |[x, y]: [f64; 2]| building.to_target_point([x, y, floor_height]);
        let criteria = Criteria {
            side: None,
            front: front.map(|front| building.to_aligned_yaw(front)),
            needs_observed_floor: filter.reachability.is_none(),
            compute_travel_cost: &|position| filter.compute_travel_cost(to_target_point(position)),
            has_clearance: &|position| filter.has_clearance(to_target_point(position)),
        };
        let viewpoint = robot.map(|robot| building.to_aligned_point(robot)).map(|[x, y, _]| [x, y]);
        let (position, note) = side::find_approach_position(&search, criteria, approach, viewpoint);
        let goal = position.map(|[x, y]| Goal {
            position: building.to_target_point([x, y, storey.measure_floor_height([x, y], parameters.robot_radius)]),
            yaw: building.to_target_yaw((target.center[1] - y).atan2(target.center[0] - x)),
        });
        GoalPlan { goal, note: note.filter(|_| goal.is_some()) }
    }

    /// Returns the z of the floor under `point`. Both are in the target frame.
    pub(crate) fn measure_floor_height_at(&self, point: [f64; 3]) -> f64 {
        let [x, y, _] = self.building.to_aligned_point(point);
        self.building.to_target_point([x, y, self.find_storey_at(point).measure_floor_height([x, y], 1.0)])[2]
    }

    fn find_storey_at(&self, point: [f64; 3]) -> &Storey {
        let ([x, y, z], storeys) = (self.building.to_aligned_point(point), &self.building.storeys);
        let is_under = |storey: &&Storey| storey.get_floor_height([x, y]) < z + MAX_CENTER_DEPTH;
        let has_floor =
            |storey: &&Storey| storey.floor.get(storey.grid.locate_cell(storey.grid.locate_column([x, y]))).is_some();
        let lower_storeys = storeys.iter().rev().filter(is_under);
        lower_storeys.clone().find(has_floor).or(lower_storeys.clone().next()).unwrap_or(&storeys[0])
    }

    /// Returns `bounds` in the flattened frame of `storey`, and the z of the floor under it in the aligned frame.
    fn flatten_bounds(&self, bounds: &OrientedBox, storey: &Storey) -> (OrientedBox, f64) {
        let [x, y, z] = self.building.to_aligned_point(bounds.center);
        let (floor_height, yaw) = (storey.get_floor_height([x, y]), self.building.to_aligned_yaw(bounds.yaw));
        (OrientedBox { center: [x, y, z - floor_height], size: bounds.size, yaw }, floor_height)
    }
}
