//! Outcomes whose destination is resolved without the model, and goal planning for any outcome.

use std::f64::consts::TAU;

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Goal, Object, Status};

use super::Outcome;
use crate::RobotPose;
use crate::map::{Destination, GoalConstraints, Map, ModelError, StoreyRelation, Target};
use crate::speech::{Approach, Request, Verb};

/// The radii in metres of the rings of fallback poses around a blocked starting point.
const RETURN_RING_RADII: [f64; 3] = [0.35, 0.7, 1.0];
const RETURN_RING_POSE_COUNT: u32 = 12;
/// The maximum height difference in metres between two poses on the same storey.
const MAX_HEIGHT_DIFFERENCE: f64 = 1.5;
const STARTING_POINT: &str = "starting point";
/// The maximum distance in metres from a clicked point to the box of its object.
const MAX_CLICK_DISTANCE: f64 = 0.2;

impl Outcome {
    pub fn for_destination(destination: Destination, verb: Verb, is_addressed: bool, storey: StoreyRelation) -> Self {
        let outcome = Self::new(Status::Found, verb.to_intent(), format!("I found {}", destination.name));
        let request = Request { verb, ..Request::default() };
        Self { request, is_addressed, target_storey: Some(storey), destination: Some(destination), ..outcome }
    }

    /// Returns the outcome of "go back", whose candidate is the robot's bounding box at `origin`.
    pub fn for_return(origin: RobotPose, constraints: GoalConstraints, is_addressed: bool) -> Self {
        let RobotPose { position: [x, y, z], yaw } = origin;
        let ring_poses = RETURN_RING_RADII.into_iter().flat_map(|radius| {
            (0..RETURN_RING_POSE_COUNT).map(move |index| {
                let (sin, cos) = (TAU * f64::from(index) / f64::from(RETURN_RING_POSE_COUNT)).sin_cos();
                Goal { position: [x + radius * cos, y + radius * sin, z], yaw }
            })
        });
        // Free space around the starting point can be checked only against a costmap.
        let poses = [Goal { position: origin.position, yaw }].into_iter();
        let poses = poses.chain(ring_poses.filter(|_| constraints.costmap.is_some())).collect();
        let storey = match constraints.robot.map_or(0.0, |robot| z - robot.position[2]) {
            MAX_HEIGHT_DIFFERENCE.. => StoreyRelation::Upstairs,
            rise if rise < -MAX_HEIGHT_DIFFERENCE => StoreyRelation::Downstairs,
            _ => StoreyRelation::Same,
        };
        let destination = Destination { name: format!("my {STARTING_POINT}"), target: Target::Poses(poses) };
        let mut outcome = Self::for_destination(destination, Verb::Go, is_addressed, storey);
        let (diameter, height) = (2.0 * constraints.parameters.robot_radius, constraints.parameters.robot_height);
        outcome.answer.candidates.push(Object {
            id: u32::MAX,
            label: STARTING_POINT.into(),
            score: 1.0,
            center: [x, y, z + height / 2.0],
            size: [diameter, diameter, height],
            yaw,
            description: format!("the {STARTING_POINT}"),
        });
        outcome
    }
}

impl<G: Grounder> Map<G> {
    /// Plans the goal of `outcome`, if it has a destination.
    pub(crate) fn attach_goal(&self, outcome: &mut Outcome, mut constraints: GoalConstraints) {
        let Some(destination) = &outcome.destination else { return };
        // A costmap covers only the robot's storey.
        constraints.costmap.take_if(|_| outcome.target_storey != Some(StoreyRelation::Same));
        let plan = self.plan_goal(&destination.target, constraints);
        (outcome.answer.has_goal, outcome.answer.goal) = (plan.goal.is_some(), plan.goal.unwrap_or_default());
        outcome.is_unreachable = plan.goal.is_none() && constraints.costmap.is_some();
        outcome.notes.splice(..0, plan.note.map(String::from));
    }

    /// Returns the smallest listed object that contains `point`, so a cup takes precedence over its table.
    pub(crate) fn find_object_at(&self, point: [f64; 3]) -> Option<&Object> {
        point.into_iter().all(f64::is_finite).then_some(())?;
        let hits = self.listed_objects().map(|entry| &entry.object).filter_map(|object| {
            let rise = ((point[2] - object.center[2]).abs() - object.size[2] / 2.0).max(0.0);
            let distance = object.bounds().compute_xy_distance([point[0], point[1]]).hypot(rise);
            (distance <= MAX_CLICK_DISTANCE).then(|| (distance + 0.05 * object.bounds().volume().cbrt(), object))
        });
        hits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, object)| object)
    }

    /// Answers with the clicked object `id`. Returns `None` if it is no longer in the map.
    pub(crate) fn answer_with_object(
        &self,
        id: u32,
        verb: Verb,
        is_addressed: bool,
        robot: Option<RobotPose>,
    ) -> Result<Option<Outcome>, ModelError> {
        let Some(entry) = self.get_object(id) else { return Ok(None) };
        let candidates = self.describe(std::slice::from_ref(entry))?;
        let destination = self.make_destination(entry, self.format_entry_name(entry), Approach::Any);
        let storey = self.compare_storey(entry, robot.map(|robot| robot.position));
        let mut outcome = Outcome::for_destination(destination, verb, is_addressed, storey);
        if verb != Verb::Go {
            outcome.answer.reply = format!("That is {}", self.format_candidate_name(entry, &candidates[0], true));
        }
        outcome.answer.candidates = candidates;
        Ok(Some(outcome))
    }
}
