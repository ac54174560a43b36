//! Sends navigation goals and handles their results: a retry after an abort, the next destination, and the replies.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Goal, Header, OccupancyGrid, Pose, PoseStamped, Time};
use nalgebra::Isometry3;

use super::health::WarningKey;
use super::responding::OpenQuestion;
use super::{Engine, Host, Output, Severity, State, lock};
use crate::answer::Outcome;
use crate::costmap::Costmap;
use crate::map::{Destination, StoreyRelation, transform_pose};
use crate::speech::{Step, Verb};
use crate::{RobotPose, Source};

/// The maximum number of goal attempts for one destination.
const MAX_ATTEMPTS: usize = 3;
/// The timeout for rebuilding a stale map, after which the motion policy rejects the next goal.
const STALE_MAP_TIMEOUT: Duration = Duration::from_secs(5);
/// A missing navigator or transform is reported only this long after the start.
const DISCOVERY_TIME: Duration = Duration::from_secs(3);

/// Identifies a goal that was sent to the navigator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GoalId(u64);

/// The result of a goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NavigationResult {
    Succeeded,
    /// The navigator aborted the goal.
    Aborted(AbortCause),
    Rejected,
    /// Another client cancelled the goal.
    Canceled,
    /// Another client's goal preempted the goal.
    Preempted,
    /// The navigator is no longer available, or reports the goal as unknown.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbortCause {
    NoPath,
    Stuck,
    Unknown,
}

#[derive(Default)]
pub struct NavigationState {
    /// `None` if the host has no navigator, and only publishes goals.
    pub is_navigator_ready: Option<bool>,
    costmap: Option<Arc<Costmap>>,
    /// The robot's pose at the start of the last order.
    pub origin: Option<RobotPose>,
    mission: Option<Mission>,
    last_goal_id: GoalId,
}

/// A motion command in progress.
#[derive(Clone)]
struct Mission {
    destination: Destination,
    /// The goals that were sent for `destination`, in order.
    goals: Vec<Goal>,
    later_steps: VecDeque<Step>,
    /// The result of the last goal, and its time. `None` while the goal is active.
    result: Option<(NavigationResult, Duration)>,
}

impl NavigationState {
    pub fn has_navigator(&self) -> bool {
        self.is_navigator_ready.is_some()
    }

    pub fn is_navigator_missing(&self) -> bool {
        self.is_navigator_ready == Some(false)
    }

    /// Cancels the active mission, and returns whether one existed.
    pub fn cancel_mission(&mut self) -> bool {
        self.mission.take().is_some()
    }

    pub fn get_destination_name(&self) -> Option<&str> {
        self.mission.as_ref().map(|mission| mission.destination.name.as_str())
    }

    /// Sets `origin` to `robot`, unless a mission is active: a preempting command keeps that mission's origin.
    pub fn record_origin(&mut self, robot: Option<RobotPose>) {
        if self.mission.is_none() {
            self.origin = robot;
        }
    }

    /// Applies the `motion` of a loop closure to the poses from which later goals are planned.
    pub fn transform_by(&mut self, motion: &Isometry3<f64>) {
        if let Some(RobotPose { position, yaw }) = &mut self.origin {
            transform_pose(position, yaw, motion);
        }
        if let Some(Mission { destination, goals, .. }) = &mut self.mission {
            destination.target.transform_by(motion);
            goals.iter_mut().for_each(|Goal { position, yaw }| transform_pose(position, yaw, motion));
        }
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    /// Replaces the costmap with `grid`. If `grid` is invalid, goals are planned without a costmap.
    pub fn push_costmap(&self, grid: OccupancyGrid) {
        let (costmap, mut state) = (Costmap::new(grid), lock(&self.state));
        if let Err(error) = &costmap {
            state.health.set_warning(&self.host, WarningKey::Costmap, Some(format!("the costmap is ignored: {error}")));
        }
        state.navigation.costmap = costmap.ok().map(Arc::new);
    }

    /// Reports whether the navigator accepts goals. After the first call, each goal is also an [`Output::Navigate`].
    pub fn set_navigator_ready(&self, is_ready: bool) {
        let mut state = lock(&self.state);
        state.navigation.is_navigator_ready = Some(is_ready);
        let warning = (!is_ready && self.host.elapsed() > DISCOVERY_TIME).then(|| {
            let action = &self.get_parameters().navigate_action;
            format!("navigate_action {action:?} has no server, so no goal is sent; start Nav2 in the node's namespace")
        });
        state.health.set_warning(&self.host, WarningKey::Navigator, warning);
    }

    /// Reports the `result` of an [`Output::Navigate`] goal. A stopped or replaced `goal_id` is ignored.
    pub fn finish_navigation(&self, goal_id: GoalId, result: NavigationResult) {
        let state = &mut *lock(&self.state);
        let navigation = &mut state.navigation;
        let is_current = |mission: &&mut Mission| mission.result.is_none() && goal_id == navigation.last_goal_id;
        let Some(mission) = navigation.mission.as_mut().filter(is_current) else { return };
        mission.result = Some((result, self.host.elapsed()));
        let has_next_goal = match result {
            NavigationResult::Succeeded => !mission.later_steps.is_empty(),
            NavigationResult::Aborted(_) => mission.goals.len() < MAX_ATTEMPTS,
            _ => false,
        };
        if result == NavigationResult::Succeeded || !has_next_goal {
            self.publish_reply(format_result(&mission.destination.name, result));
        }
        navigation.mission.take_if(|_| !has_next_goal);
        self.state_changed.notify_all();
    }

    /// Updates the warning about a valid costmap, once tf has had time to arrive.
    pub(super) fn check_costmap(&self, state: &mut State<G>) {
        if self.host.elapsed() > DISCOVERY_TIME {
            self.locate_costmap(state);
        }
    }

    /// Returns the costmap and its pose in the target frame. Warns if tf lacks that pose or the robot's.
    pub(super) fn locate_costmap(&self, state: &mut State<G>) -> Option<(Arc<Costmap>, Isometry3<f64>)> {
        let costmap = state.navigation.costmap.clone()?;
        let parameters = self.get_parameters();
        let pose = state.transforms.lookup(&parameters.target_frame, &costmap.frame, Time::default());
        let warning = match &pose {
            Err(error) => Some(format!("the costmap is ignored: {error}; check its frame_id")),
            Ok(_) => state.get_robot_pose(&parameters, self.host.stamp(), self.host.elapsed()).is_err().then(|| {
                format!(
                    "tf has no current pose of robot_frame {:?}, so a goal may have no path; \
                     check robot_frame, and the remapping of /tf",
                    parameters.robot_frame
                )
            }),
        };
        state.health.set_warning(&self.host, WarningKey::Costmap, warning);
        Some((costmap, pose.ok()?))
    }

    /// Sends the first goal for `destination`. The caller must have checked the motion policy.
    pub(super) fn start_waypoint(
        &self,
        state: &mut State<G>,
        destination: Destination,
        goal: Goal,
        steps: VecDeque<Step>,
    ) {
        self.send_goal(state, Mission { destination, goals: Vec::new(), later_steps: steps, result: None }, goal);
    }

    fn send_goal(&self, state: &mut State<G>, mut mission: Mission, goal: Goal) {
        let header = Header { stamp: self.host.stamp(), ..self.make_blank_header() };
        let pose = PoseStamped { header, pose: Pose::from_position_and_yaw(goal.position, goal.yaw) };
        self.host.publish(Output::Goal(pose.clone()));
        let navigation = &mut state.navigation;
        if navigation.has_navigator() {
            mission.goals.push(goal);
            navigation.mission = Some(Mission { result: None, ..mission });
            navigation.last_goal_id.0 += 1;
            self.host.publish(Output::Navigate(navigation.last_goal_id, pose));
        }
    }

    pub(super) fn is_next_goal_due(&self, state: &State<G>) -> bool {
        state.navigation.mission.as_ref().and_then(|mission| mission.result).is_some_and(|(_, ended_at)| {
            state.get_map_staleness().is_none() || self.host.elapsed().saturating_sub(ended_at) >= STALE_MAP_TIMEOUT
        })
    }

    /// Plans the mission's next goal on the current map, and sends it if the motion policy allows.
    pub(super) fn advance_mission(&self) {
        let mut state = lock(&self.state);
        let Some(mut mission @ Mission { result: Some((result, _)), .. }) = state.navigation.mission.clone() else {
            return;
        };
        let snapshot = self.take_snapshot(&mut state);
        drop(state);

        let next_step = mission.later_steps.pop_front_if(|_| result == NavigationResult::Succeeded);
        let mut outcome = match &next_step {
            Some(step) => snapshot.respond(step, Source::Command, None),
            None => {
                let mut outcome =
                    Outcome::for_destination(mission.destination.clone(), Verb::Go, true, StoreyRelation::Same);
                snapshot
                    .map
                    .iter()
                    .for_each(|map| map.attach_goal(&mut outcome, snapshot.get_constraints(&mission.goals)));
                outcome
            }
        };

        // A stop removes the mission under this lock, so no goal can follow its cancel.
        let state = &mut *lock(&self.state);
        if !state.navigation.cancel_mission() {
            return;
        }
        outcome.is_navigator_missing = state.navigation.is_navigator_missing();
        let destination = outcome.destination.clone();
        let (answer, question) = outcome.finish(false, snapshot.format_staleness_cause(state));
        let destination = destination.filter(|_| answer.should_move);
        if next_step.is_some() {
            self.publish_reply(answer.reply.clone());
            self.highlight_answer(state, &answer, question.as_ref());
            match (destination, question) {
                (Some(destination), _) => {
                    let now = self.host.elapsed();
                    state.naming.last_found = answer.candidates.first().map(|target| (target.id, snapshot.robot, now));
                    self.start_waypoint(state, destination, answer.goal, mission.later_steps);
                }
                (None, Some(question)) => {
                    let (asked_at, later_steps) = (self.host.elapsed(), mission.later_steps);
                    state.commands.question =
                        Some(OpenQuestion { question, asked_at, later_steps, is_sequence_started: true });
                }
                (None, None) => {}
            }
        } else if destination.is_some() {
            self.publish_reply(format!("I am trying another spot at {}.", mission.destination.name));
            state.highlight.move_goal(answer.goal);
            self.publish_markers(state);
            self.send_goal(state, mission, answer.goal);
        } else {
            self.publish_reply(format_result(&mission.destination.name, result));
        }
    }

    /// Publishes a reply that is not the answer to a command.
    pub(super) fn publish_reply(&self, reply: String) {
        self.host.publish(Output::Log(Severity::Info, reply.clone()));
        self.host.publish(Output::Reply(reply));
    }
}

fn format_result(destination_name: &str, result: NavigationResult) -> String {
    let cause = match result {
        NavigationResult::Succeeded => return format!("I am at {destination_name}."),
        NavigationResult::Aborted(AbortCause::NoPath) => "the way is blocked",
        NavigationResult::Aborted(AbortCause::Stuck) => "I got stuck",
        NavigationResult::Aborted(AbortCause::Unknown) => "my navigator gave up",
        NavigationResult::Rejected => "my navigator refused the goal",
        NavigationResult::Canceled => "someone else ended the trip",
        NavigationResult::Preempted => "someone else gave me another goal",
        NavigationResult::Lost => "I lost contact with my navigator",
    };
    format!("I did not reach {destination_name}, as {cause}.")
}
