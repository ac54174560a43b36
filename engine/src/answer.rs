//! Answers an utterance from a map.

mod conditions;
mod destination;
mod hints;
mod inquiry;
mod json;
mod outcome;
mod preselection;
mod query;
mod question;
mod ranking;
mod robot;
mod selection;
mod sets;
mod teaching;
pub(crate) mod wording;

use conditions::ConditionReport;
use groundcap_scene::Grounder;
use groundcap_scene::messages::{Answer, Intent, Object, Status};
pub use json::AnswerJson;
pub(crate) use outcome::Outcome;
use query::{Query, RoomScope};
pub use question::Question;
pub use robot::RobotPose;
use selection::Selection;
pub(crate) use teaching::{Attention, make_rejection_outcome};

use crate::limits::MAX_CANDIDATES;
use crate::map::{GoalConstraints, MIN_CONFIDENT_ROOM_EVIDENCE, Map, MapObject, ModelError, Origin};
use crate::motion_policy::{MatchEvidence, Source, needs_confirmation, resolve_verb};
use crate::speech::{Content, Reference, Topic, Utterance};

impl<G: Grounder> Map<G> {
    /// Answers one command without dialogue state, as if it arrived on the `command` topic.
    pub fn ground(&self, text: &str, robot: Option<RobotPose>) -> Answer {
        self.ground_in_dialogue(text, robot, None).0
    }

    /// Answers a command that may be a follow-up to `question`. Also returns the question that the reply asks, if any.
    pub fn ground_in_dialogue(
        &self,
        text: &str,
        robot: Option<RobotPose>,
        question: Option<&Question>,
    ) -> (Answer, Option<Question>) {
        let utterance = self.parse_utterance(text, &self.parameters.wake_words, false);
        let mut outcome = self.respond(&utterance, Source::Command, robot, question);
        self.attach_goal(&mut outcome, GoalConstraints::new(&self.parameters, robot));
        let (answer, question) = outcome.finish(false, None);
        (Answer { header: self.header().clone(), command: text.into(), ..answer }, question)
    }

    pub(crate) fn respond(
        &self,
        utterance: &Utterance,
        source: Source,
        robot: Option<RobotPose>,
        question: Option<&Question>,
    ) -> Outcome {
        let outcome = match (&utterance.content, question) {
            (Content::Reference(reference), _) => {
                self.answer_reference(reference, utterance.is_addressed, source, robot, question)
            }
            (Content::Affirmation, Some(question)) => self.answer_affirmation(question, utterance.is_addressed, robot),
            (Content::PositionQuestion, _) => Ok(self.report_position(robot)),
            (Content::Teaching(_), _) => Ok(make_rejection_outcome("only a running node or a replay keeps names")),
            _ => Ok(Outcome::without_map(utterance).unwrap_or_else(|| self.list_inventory(robot))),
        };
        outcome.unwrap_or_else(|error| {
            Outcome::new(Status::Error, utterance.get_intent(), format!("I cannot answer, as {error}"))
        })
    }

    /// The utterance refers to no single object, so the status is `not_a_command`.
    fn list_inventory(&self, robot: Option<RobotPose>) -> Outcome {
        let objects = self.listed_objects().filter(|object| !self.is_robot(object, robot));
        let inventory = wording::format_inventory(objects.map(|listed| &listed.object));
        Outcome::new(Status::NotACommand, Intent::Question, format!("I see {inventory}"))
    }

    fn answer_reference(
        &self,
        reference: &Reference,
        is_addressed: bool,
        source: Source,
        robot: Option<RobotPose>,
        question: Option<&Question>,
    ) -> Result<Outcome, ModelError> {
        if let Some(question) = question.filter(|_| reference.is_follow_up(&self.list_nouns(&reference.words)))
            && let Some(outcome) = self.answer_follow_up(question, reference, is_addressed, robot)?
        {
            return Ok(outcome.into_follow_up());
        }
        let mut query = self.make_query(reference, &reference.words, is_addressed);
        query.request.verb = resolve_verb(query.request.verb, source);
        if reference.is_elliptical {
            return Ok(Outcome::for_query(
                &query,
                Status::NotACommand,
                "I do not know what kind of object you mean".into(),
            ));
        }
        if let Some(topic) = query.request.topic {
            if topic.is_about_set() {
                return self.answer_set_question(&query, topic, robot);
            } else if topic == Topic::Description
                && let Some(outcome) = self.describe_by_bearing(&query, robot)?
            {
                return Ok(outcome);
            }
        }
        self.answer_query(&query, self.rank_candidates(&query, robot)?, false, robot)
    }

    /// A room's score is the evidence for its type, which the model's threshold was not calibrated on.
    fn is_confident(&self, target: &MapObject) -> bool {
        match target.origin {
            Origin::Room(_) => {
                self.thresholds().confident.is_some() && target.object.score >= MIN_CONFIDENT_ROOM_EVIDENCE
            }
            _ => self.thresholds().is_confident(target.object.score),
        }
    }

    fn is_robot(&self, object: &MapObject, robot: Option<RobotPose>) -> bool {
        robot.is_some_and(|robot| self.contains_robot(object, robot.position))
    }

    /// With `is_confirmed`, `ranked` holds only the object that the user chose.
    fn answer_query(
        &self,
        query: &Query,
        mut ranked: Vec<MapObject>,
        is_confirmed: bool,
        robot: Option<RobotPose>,
    ) -> Result<Outcome, ModelError> {
        let selection = if is_confirmed {
            Selection::first(ranked.len())
        } else {
            self.select_candidates(query, &mut ranked, robot)
        };
        let candidates = self.describe(&ranked[..ranked.len().min(MAX_CANDIDATES)])?;
        let mut outcome = match &ranked[..selection.count] {
            [] => self.report_not_found(query),
            matches @ [target, ..] => {
                let report =
                    if is_confirmed { ConditionReport::default() } else { self.check_conditions(query, target, robot) };
                let evidence = MatchEvidence {
                    is_confirmed,
                    is_confident: (self.is_confident(target) && !selection.is_outscored)
                        || (target.object.score == 1.0 && self.is_taught(query, target)),
                    has_agreeing_label: self.has_agreeing_label(query, target),
                    has_competing_label: self.has_competing_label(query, target),
                    has_conflict: report.has_conflict || (query.request.has_other_destinations && !is_confirmed),
                    has_unchecked_condition: report.has_unchecked_condition,
                    has_alternative: self.has_alternative(query, target),
                };
                let mut outcome = if matches.len() > 1 || selection.needs_pose || needs_confirmation(&evidence) {
                    self.ask_question(query, matches, &candidates, &evidence, robot)
                } else if let Some(topic) = query.request.topic
                    && let Some(outcome) = self.answer_object_question(topic, target, &candidates)?
                {
                    return Ok(outcome);
                } else {
                    // A description would repeat the location that the reply to `Topic::Location` already states.
                    let uses_description = evidence.has_alternative && query.request.topic != Some(Topic::Location);
                    let name = self.format_candidate_name(target, &candidates[0], uses_description);
                    self.report_target(query, target, &name, robot)
                };
                outcome.notes.extend(selection.needs_pose.then(|| "I do not know where I am".into()));
                outcome.notes.extend(report.notes);
                outcome
            }
        };
        outcome.answer.candidates = candidates;
        Ok(outcome)
    }

    fn report_target(&self, query: &Query, target: &MapObject, name: &str, robot: Option<RobotPose>) -> Outcome {
        let location =
            if query.request.topic == Some(Topic::Location) { self.describe_location(target) } else { String::new() };
        let mut outcome = Outcome::for_query(query, Status::Found, format!("I found {name}{location}"));
        outcome.destination = Some(self.make_destination(target, name.into(), query.request.approach));
        outcome.target_storey = Some(self.compare_storey(target, robot.map(|robot| robot.position)));
        outcome
    }

    fn report_not_found(&self, query: &Query) -> Outcome {
        let name = query.phrase.head.as_ref().and_then(|noun| self.names.find_by_key(noun).next());
        let room = match &query.room {
            Some(RoomScope::Named(noun)) => {
                self.find_rooms(noun).first().map(|room| wording::format_location_name(&room.object))
            }
            scope => scope.as_ref().map(|_| "this room".into()),
        };
        Outcome::for_query(
            query,
            Status::NotFound,
            wording::format_not_found(query, name.map(|name| wording::format_spoken_name(&name.text)), room),
        )
    }

    /// Returns the spoken name of `entry`: its taught name, or else its label.
    fn format_entry_name(&self, entry: &MapObject) -> String {
        self.format_candidate_name(entry, &entry.object, false)
    }

    /// Like `format_entry_name`, but if `uses_description` is set, the description in `described` replaces the label.
    fn format_candidate_name(&self, entry: &MapObject, described: &Object, uses_description: bool) -> String {
        match self.names.find_by_object(entry.object.id).next() {
            Some(name) => wording::format_spoken_name(&name.text),
            None if entry.is_location() => wording::format_location_name(&entry.object),
            None => wording::format_object_name(described, uses_description),
        }
    }
}
