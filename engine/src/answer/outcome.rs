//! An answer before the motion policy is applied.

use groundcap_scene::messages::{Answer, Intent, Object, Status};

use super::{Query, Question, wording};
use crate::limits::MAX_COMMAND_CHARACTERS;
use crate::map::{Destination, NameChange, StoreyRelation};
use crate::motion_policy::{MotionEvidence, Veto, check_motion};
use crate::speech::{Content, Request, Utterance, Verb};

#[derive(Default)]
pub struct Outcome {
    /// The answer without header and command. Its reply excludes the policy's verdict, the notes and the final
    /// punctuation.
    pub(super) answer: Answer,
    pub(super) request: Request,
    pub(super) notes: Vec<String>,
    pub(super) target_storey: Option<StoreyRelation>,
    pub(super) question: Option<Question>,
    pub(super) is_addressed: bool,
    /// The destination of a `found` answer. `Map::attach_goal` plans its goal.
    pub destination: Option<Destination>,
    /// The costmap has no path to any goal.
    pub(super) is_unreachable: bool,
    /// Whether a navigator is configured but not running.
    pub is_navigator_missing: bool,
    /// All objects that match a question about a set.
    pub members: Vec<Object>,
    /// The name change of a teaching sentence, which the live engine applies.
    pub name_change: Option<NameChange>,
    /// Whether the utterance answered the open question.
    pub is_follow_up: bool,
}

impl Outcome {
    pub fn new(status: Status, intent: Intent, reply: impl Into<String>) -> Self {
        Self { answer: Answer { status, intent, reply: reply.into(), ..Answer::default() }, ..Self::default() }
    }

    pub(super) fn for_query(query: &Query, status: Status, reply: String) -> Self {
        let Query { request, is_addressed, .. } = *query;
        Self { request, is_addressed, ..Self::new(status, request.verb.to_intent(), reply) }
    }

    pub fn with_note(mut self, note: String) -> Self {
        self.notes.push(note);
        self
    }

    pub(super) fn into_follow_up(self) -> Self {
        Self { is_follow_up: true, ..self }
    }

    /// Returns the outcome of an utterance that needs no map.
    pub fn without_map(utterance: &Utterance) -> Option<Self> {
        let reply = match utterance.content {
            Content::NoObject(Verb::Go | Verb::Turn) => {
                "I am not moving, as I can only go to an object, and I heard none"
            }
            Content::NoObject(Verb::Task) => "I cannot do that, as I can only find an object or go to it",
            Content::NoObject(Verb::Question) => "I cannot answer that, as I can only find an object or go to it",
            Content::NoObject(Verb::Other) => "I am not moving, as I heard no order that I understand",
            Content::NoObject(_) => "I heard no object to look for",
            Content::Affirmation => "I have no question open",
            Content::Stop => "Stopping",
            Content::Prohibition => "Understood, I will not",
            Content::TooLong => {
                let reply = format!("The command is too long: the limit is {MAX_COMMAND_CHARACTERS} characters");
                return Some(Self::new(Status::Error, Intent::Other, reply));
            }
            Content::InventoryQuestion | Content::PositionQuestion | Content::Teaching(_) | Content::Reference(_) => {
                return None;
            }
        };
        Some(Self::new(Status::NotACommand, utterance.get_intent(), reply))
    }

    /// Applies the motion policy, and completes the reply with its verdict. `staleness` is the cause of a stale map.
    pub fn finish(self, is_stopped: bool, staleness: Option<String>) -> (Answer, Option<Question>) {
        let Self { mut answer, request, mut notes, target_storey, question, is_addressed, .. } = self;
        let Request { verb, objection, .. } = request;
        let (has_goal, is_map_stale) = (answer.has_goal, staleness.is_some());
        let verdict = check_motion(&MotionEvidence {
            verb,
            objection,
            is_addressed,
            is_stopped,
            is_map_stale,
            target_storey,
            has_goal,
            is_unreachable: self.is_unreachable,
            is_navigator_missing: self.is_navigator_missing,
        });
        if let Some(cause) = staleness.filter(|_| !answer.candidates.is_empty()) {
            notes.push(if verdict == Err(Veto::StaleMap) {
                cause
            } else {
                format!("my map may be out of date, as {cause}")
            });
        }
        answer.should_move = verdict.is_ok();
        answer.reply = wording::complete_reply(&answer, request, target_storey, verdict, &notes);
        (answer, question)
    }
}
