//! Applies the names that are taught by speech or through the service.

use std::sync::Arc;
use std::time::Duration;

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Goal, PoseStamped};

use super::detections::to_isometry;
use super::{Engine, Host, State, lock};
use crate::RobotPose;
use crate::answer::{Attention, Outcome, make_rejection_outcome};
use crate::map::{Name, NameChange, NameError, Names, Referent};
use crate::speech::names::{make_key, validate_name};

/// The timeout after which "this" no longer refers to the last found object.
const ATTENTION_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct NamingState {
    pub names: Arc<Names>,
    /// The target of the last `found` answer, with the robot's pose and the time of that answer.
    pub last_found: Option<(u32, Option<RobotPose>, Duration)>,
}

impl<G: Grounder> State<G> {
    pub fn get_attention(&self, now: Duration) -> Attention {
        let last_found = self.naming.last_found.filter(|&(.., time)| now.saturating_sub(time) < ATTENTION_TIMEOUT);
        Attention { clicked_id: self.get_clicked_id(now), last_found: last_found.map(|(id, pose, _)| (id, pose)) }
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    /// Handles `groundcap_msgs/srv/SetName`. Returns once the change is written to `map_file`.
    pub fn set_name(&self, name: &str, kind: &str, object_id: u32, pose: &PoseStamped) -> Result<(), NameError> {
        let (text, kind) = (name.trim(), kind.trim().to_lowercase());
        if kind == "remove" {
            return self.change_names(NameChange::Remove(make_key(text)));
        }
        let key = validate_name(text, &self.get_parameters().wake_words)?;
        let map = self.map().ok_or(NameError::NoMap)?;
        let referent = match kind.as_str() {
            "" | "object" => {
                Referent::Object(map.get_object(object_id).ok_or(NameError::UnknownObject(object_id))?.object.clone())
            }
            "place" => {
                self.resolve_pose(pose).map(|RobotPose { position, yaw }| Referent::Place(Goal { position, yaw }))?
            }
            "room" => map.make_room_referent(self.resolve_pose(pose)?.position)?,
            _ => return Err(NameError::InvalidKind(kind)),
        };
        self.change_names(NameChange::Insert(Name { text: text.into(), key, referent, is_kind: false }))
    }

    /// Applies the name change of `outcome`, if it has one, before its reply confirms the change.
    pub(super) fn apply_teaching(&self, mut outcome: Outcome) -> Outcome {
        match outcome.name_change.take().map(|change| self.change_names(change)) {
            Some(Err(error @ NameError::NotSaved(_))) => outcome.with_note(error.to_string()),
            Some(Err(error)) => make_rejection_outcome(error),
            _ => outcome,
        }
    }

    fn change_names(&self, change: NameChange) -> Result<(), NameError> {
        let mut state = lock(&self.state);
        let names = Arc::new(state.naming.names.apply_change(change)?);
        state.map = state.map.as_ref().map(|map| Arc::new(map.with_names(names.clone())));
        (state.naming.names, state.detections.has_new_names) = (names, true);
        drop(state);
        self.state_changed.notify_all();
        self.save_map_file().map_err(|cause| NameError::NotSaved(cause.into()))
    }

    /// Returns `pose` in the target frame or, if it has no frame, the robot's pose.
    fn resolve_pose(&self, PoseStamped { header, pose }: &PoseStamped) -> Result<RobotPose, NameError> {
        let (state, parameters) = (lock(&self.state), self.get_parameters());
        if header.frame_id.is_empty() {
            let robot = state.get_robot_pose(&parameters, self.host.stamp(), self.host.elapsed());
            return robot.map(RobotPose::from).map_err(|_| NameError::NoRobotPose);
        }
        let frame = state.transforms.lookup(&parameters.target_frame, &header.frame_id, Default::default());
        let pose = frame.map_err(|error| NameError::InvalidPose(error.to_string()))? * to_isometry(pose);
        let is_finite = pose.to_matrix().iter().all(|value| value.is_finite());
        is_finite.then(|| pose.into()).ok_or_else(|| NameError::InvalidPose("a component is not finite".into()))
    }
}
