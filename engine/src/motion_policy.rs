//! The motion policy: the only code that decides whether an answer may move the robot.
//!
//! [`needs_confirmation`] decides whether a match is `found`, and [`check_motion`] sets `should_move`. The topics, the
//! action, the service, `ground` and `replay` all get their answers through both.

use crate::map::StoreyRelation;
use crate::speech::{Objection, Verb};

/// The channel on which a command arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Text from a program.
    Command,
    /// Recognised speech, which may be overheard.
    Speech,
    Action,
    Service,
}

/// The evidence about the best-matching object.
pub struct MatchEvidence {
    /// Whether the user selected this object in a follow-up.
    pub is_confirmed: bool,
    /// Whether its score reaches the model's calibrated threshold. Always false for an uncalibrated model.
    pub is_confident: bool,
    /// Whether its label agrees with the command's noun.
    pub has_agreeing_label: bool,
    /// Whether the map also lists an overlapping box with a conflicting label.
    pub has_competing_label: bool,
    /// Whether the map contradicts a stated condition, or the command names several destinations.
    pub has_conflict: bool,
    /// Whether a stated condition could not be checked.
    pub has_unchecked_condition: bool,
    /// Whether another object in the map matches the noun.
    pub has_alternative: bool,
}

pub fn needs_confirmation(evidence: &MatchEvidence) -> bool {
    let is_certain = evidence.is_confident
        && evidence.has_agreeing_label
        && !evidence.has_competing_label
        && !evidence.has_conflict
        && !(evidence.has_unchecked_condition && evidence.has_alternative);
    !(evidence.is_confirmed || is_certain)
}

/// Returns the effective verb of a command. A bare noun phrase that is sent to the action is a motion command.
pub fn resolve_verb(verb: Verb, source: Source) -> Verb {
    if verb == Verb::None && source == Source::Action { Verb::Go } else { verb }
}

/// The state of an answer at the time of its delivery.
pub struct MotionEvidence {
    pub verb: Verb,
    pub objection: Option<Objection>,
    /// False for recognised speech without a wake word, unless it is a follow-up to an addressed command.
    pub is_addressed: bool,
    /// Whether a stop has arrived, on any channel, since the command was sent.
    pub is_stopped: bool,
    /// Whether newer clouds contradict the map, or failed to replace it.
    pub is_map_stale: bool,
    /// The target's storey, relative to the robot's. `None` unless the status is `found`.
    pub target_storey: Option<StoreyRelation>,
    pub has_goal: bool,
    /// Whether the costmap has no path to any goal.
    pub is_unreachable: bool,
    /// Whether a navigator is configured but not running.
    pub is_navigator_missing: bool,
}

/// The reason why the robot must not move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Veto {
    NoOrder(Verb),
    Objection(Objection),
    NoWakeWord,
    Stopped,
    StaleMap,
    NoTarget,
    OtherStorey(StoreyRelation),
    NoPath,
    NoFreeFloor,
    NoNavigator,
}

/// Returns `Ok` if `evidence` permits motion, or else the first [`Veto`] that applies.
pub fn check_motion(evidence: &MotionEvidence) -> Result<(), Veto> {
    match *evidence {
        MotionEvidence { verb, .. } if verb != Verb::Go => Err(Veto::NoOrder(verb)),
        MotionEvidence { objection: Some(objection), .. } => Err(Veto::Objection(objection)),
        MotionEvidence { is_addressed: false, .. } => Err(Veto::NoWakeWord),
        MotionEvidence { is_stopped: true, .. } => Err(Veto::Stopped),
        MotionEvidence { is_map_stale: true, .. } => Err(Veto::StaleMap),
        MotionEvidence { target_storey: None, .. } => Err(Veto::NoTarget),
        MotionEvidence { target_storey: Some(storey), .. } if storey != StoreyRelation::Same => {
            Err(Veto::OtherStorey(storey))
        }
        MotionEvidence { is_unreachable: true, .. } => Err(Veto::NoPath),
        MotionEvidence { has_goal: false, .. } => Err(Veto::NoFreeFloor),
        MotionEvidence { is_navigator_missing: true, .. } => Err(Veto::NoNavigator),
        _ => Ok(()),
    }
}
