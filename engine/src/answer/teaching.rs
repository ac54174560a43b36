//! Resolves the referent of a taught name.

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Goal, Intent, Status};

use super::{Outcome, wording};
use crate::RobotPose;
use crate::map::{Map, MapObject, Name, NameChange, NameError, Referent};
use crate::speech::names::validate_name;
use crate::speech::nouns::match_name_suffix;
use crate::speech::words::split_words;
use crate::speech::{Bearing, ReferentKind, Teaching};

/// The maximum distance in metres, and the maximum angle from the heading, of an object in front of the robot.
const MAX_FRONT_DISTANCE: f64 = 2.5;
const MAX_FRONT_ANGLE: f64 = 45.0_f64.to_radians();
/// The last answer expires as the referent of "this" after a translation of `MIN_TRAVEL` metres or a rotation of
/// `MIN_TURN` radians.
const MIN_TRAVEL: f64 = 0.3;
const MIN_TURN: f64 = 20.0_f64.to_radians();

/// The candidate referents of "this", other than the object in front of the robot.
#[derive(Clone, Copy, Default)]
pub struct Attention {
    pub clicked_id: Option<u32>,
    /// The target of the last `found` answer, and the robot's pose at the time.
    pub last_found: Option<(u32, Option<RobotPose>)>,
}

impl<G: Grounder> Map<G> {
    /// Returns the outcome of `teaching`. The caller applies its `name_change`.
    pub(crate) fn answer_teaching(
        &self,
        teaching: &Teaching,
        is_addressed: bool,
        attention: Attention,
        robot: Option<RobotPose>,
    ) -> Outcome {
        let result = match teaching {
            _ if !is_addressed => return make_rejection_outcome("I did not hear my wake word"),
            Teaching::Name { text, kind, is_kind } => self.register_name(text, *kind, *is_kind, attention, robot),
            Teaching::Forget(key) => self.names.find_by_key(key).next().ok_or(NameError::UnknownName).map(|name| {
                let mut outcome = Outcome::new(
                    Status::NotACommand,
                    Intent::Teach,
                    format!("I have forgotten {}", wording::format_spoken_name(&name.text)),
                );
                outcome.name_change = Some(NameChange::Remove(key.clone()));
                outcome
            }),
        };
        result.unwrap_or_else(make_rejection_outcome)
    }

    fn register_name(
        &self,
        text: &str,
        kind: ReferentKind,
        is_kind: bool,
        attention: Attention,
        robot: Option<RobotPose>,
    ) -> Result<Outcome, NameError> {
        let key = validate_name(text, &self.parameters.wake_words)?;
        let target = (kind == ReferentKind::Object).then(|| self.find_referent(text, attention, robot)).flatten();
        let (referent, subject) = match (&target, kind, robot) {
            (Some(target), ..) => {
                (Referent::Object(target.object.clone()), format!("this {}", wording::to_noun(&target.object.label)))
            }
            (None, ReferentKind::Object, None) => {
                return Ok(make_rejection_outcome("I do not know which object you mean"));
            }
            (None, _, None) => return Err(NameError::NoRobotPose),
            (None, ReferentKind::Room, Some(robot)) => (self.make_room_referent(robot.position)?, "this room".into()),
            (None, _, Some(RobotPose { position, yaw })) => {
                (Referent::Place(Goal { position, yaw }), "this place".into())
            }
        };
        let name = Name { text: text.into(), key, referent, is_kind: is_kind && target.is_some() };
        let change = NameChange::Insert(name.clone());
        let renamed = self.with_names(self.names.apply_change(change.clone())?.into());
        let entries = target.map_or_else(|| renamed.find_locations(&name.key), |target| vec![target]);
        entries.first().ok_or(NameError::OutsideRooms)?;
        let preface = if kind == ReferentKind::Object && name.get_object().is_none() {
            "I see no object in front of me, so "
        } else {
            ""
        };
        let reply = format!("{preface}I will remember {subject} as {}", wording::format_spoken_name(text));
        let mut outcome = Outcome::new(Status::Found, Intent::Teach, reply);
        outcome.answer.candidates = renamed.describe(&entries).unwrap_or_default();
        outcome.name_change = Some(change);
        Ok(outcome)
    }

    pub(crate) fn make_room_referent(&self, point: [f64; 3]) -> Result<Referent, NameError> {
        self.find_room_at(point).map(|_| Referent::Room(point)).ok_or(NameError::OutsideRooms)
    }

    /// Returns the clicked object or else the last found object, unless the robot has since moved to face another. An
    /// object whose label matches the name's noun takes precedence.
    fn find_referent(&self, text: &str, attention: Attention, robot: Option<RobotPose>) -> Option<MapObject> {
        if let Some(clicked) = attention.clicked_id.and_then(|id| self.get_object(id)) {
            return Some(clicked.clone());
        }
        let mut options = robot.map(|robot| self.list_objects_in_view(robot, Bearing::Ahead)).unwrap_or_default();
        options.retain(|entry| {
            robot.is_some_and(|robot| {
                robot.measure_distance(&entry.object) <= MAX_FRONT_DISTANCE
                    && robot.measure_angle(Bearing::Ahead, &entry.object) <= MAX_FRONT_ANGLE
            })
        });
        if let Some((found, pose)) = attention.last_found.and_then(|(id, pose)| Some((self.get_object(id)?, pose))) {
            let has_moved = pose.zip(robot).is_some_and(|(old, new)| {
                (old.position[0] - new.position[0]).hypot(old.position[1] - new.position[1]) > MIN_TRAVEL
                    || (old.yaw - new.yaw).cos() < MIN_TURN.cos()
            });
            let is_in_front = options.iter().any(|entry| entry.object.id == found.object.id);
            options.splice(..0, (!has_moved || is_in_front).then(|| found.clone()));
        }
        let words = split_words(text);
        let noun = match_name_suffix(&words, &self.list_nouns(&words)).map(|(noun, _)| noun);
        let fitting = noun.and_then(|noun| options.iter().position(|entry| self.has_main_label(entry, &noun)));
        options.into_iter().nth(fitting.unwrap_or(0))
    }
}

pub fn make_rejection_outcome(cause: impl std::fmt::Display) -> Outcome {
    Outcome::new(Status::NotACommand, Intent::Teach, format!("I have changed no name, as {cause}"))
}
