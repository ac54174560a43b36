//! The state from which one command is answered, copied so that the model runs without the engine's lock.

use std::collections::VecDeque;
use std::sync::Arc;

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Goal, Header, Intent, Status};
use nalgebra::Isometry3;

use super::freshness::Staleness;
use super::{Engine, Host, State};
use crate::answer::{Attention, Outcome, Question, wording};
use crate::costmap::Costmap;
use crate::map::{GoalConstraints, Map};
use crate::speech::{Anaphor, Content, Step, Utterance};
use crate::{Parameters, RobotPose, Source};

pub struct Snapshot<G: Grounder> {
    pub parameters: Arc<Parameters>,
    pub map: Option<Arc<Map<G>>>,
    pub robot: Option<RobotPose>,
    staleness: Option<Staleness>,
    /// The reason why there is no map, if it is known.
    blocker: Option<String>,
    has_model_failed: bool,
    costmap: Option<(Arc<Costmap>, Isometry3<f64>)>,
    attention: Attention,
    /// The destination of "go back".
    origin: Option<RobotPose>,
}

impl<G: Grounder, H: Host> Engine<G, H> {
    pub(super) fn parse_steps(&self, text: &str, source: Source, allows_sequence: bool) -> (Step, VecDeque<Step>) {
        let parameters = self.get_parameters();
        Step::parse_all(text, &parameters.wake_words, allows_sequence, |text| {
            self.parse_utterance(text, source, &parameters)
        })
    }

    fn parse_utterance(&self, text: &str, source: Source, parameters: &Parameters) -> Utterance {
        let needs_wake_word = source == Source::Speech && parameters.require_wake_word;
        match self.map() {
            Some(map) => map.parse_utterance(text, &parameters.wake_words, needs_wake_word),
            None => Utterance::parse(text, &parameters.wake_words, needs_wake_word, &self.model.profile().classes),
        }
    }

    pub(super) fn take_snapshot(&self, state: &mut State<G>) -> Snapshot<G> {
        let (parameters, now) = (self.get_parameters(), self.host.elapsed());
        Snapshot {
            map: state.map.clone(),
            robot: state.get_robot_pose(&parameters, self.host.stamp(), now).ok().map(RobotPose::from),
            staleness: state.get_map_staleness(),
            blocker: state.health.get_spoken_blocker().map(String::from),
            has_model_failed: state.health.has_model_failed,
            costmap: self.locate_costmap(state),
            attention: state.get_attention(now),
            origin: state.navigation.origin,
            parameters,
        }
    }
}

impl<G: Grounder> Snapshot<G> {
    /// Returns the outcome of `step`, with its goal.
    pub fn respond(&self, step: &Step, source: Source, question: Option<&Question>) -> Outcome {
        let Some(map) = &self.map else { return self.respond_without_map(step) };
        let content = match &step.utterance.content {
            Content::Stop | Content::TooLong => step.utterance.content.clone(),
            _ => map.parse_utterance(&step.text, &self.parameters.wake_words, !step.utterance.is_addressed).content,
        };
        let utterance = &Utterance { content, ..step.utterance };
        if let Content::Teaching(teaching) = &utterance.content {
            return map.answer_teaching(teaching, utterance.is_addressed, self.attention, self.robot);
        }
        let outcome = step.anaphor.as_ref().and_then(|anaphor| self.resolve_anaphor(map, anaphor, utterance));
        let mut outcome = outcome.unwrap_or_else(|| map.respond(utterance, source, self.robot, question));
        map.attach_goal(&mut outcome, self.get_constraints(&[]));
        outcome
    }

    pub fn get_constraints<'a>(&'a self, failed_goals: &'a [Goal]) -> GoalConstraints<'a> {
        let costmap = self.costmap.as_ref().map(|(costmap, pose)| (&**costmap, *pose));
        GoalConstraints { costmap, failed_goals, ..GoalConstraints::new(&self.parameters, self.robot) }
    }

    pub fn get_header(&self) -> Header {
        let blank_header = || Header { frame_id: self.parameters.target_frame.clone(), ..Header::default() };
        self.map.as_ref().map_or_else(blank_header, |map| map.header().clone())
    }

    /// Returns the cause of staleness if the map was stale at snapshot time or is stale in `state`.
    pub fn format_staleness_cause(&self, state: &State<G>) -> Option<String> {
        match self.staleness.or(state.get_map_staleness()) {
            None if state.map.is_none() => Some("it has just been cleared".into()),
            staleness => staleness.map(|staleness| staleness.to_string()),
        }
    }

    fn respond_without_map(&self, Step { utterance, anaphor, .. }: &Step) -> Outcome {
        Outcome::without_map(utterance).filter(|_| *anaphor != Some(Anaphor::Return)).unwrap_or_else(|| {
            let status = if self.has_model_failed && self.blocker.is_some() { Status::Error } else { Status::NoScene };
            let cause = self.blocker.as_deref().unwrap_or("no cloud has arrived since I started or was cleared");
            Outcome::new(status, utterance.get_intent(), format!("I have no map yet: {}", cause.trim_end_matches('?')))
        })
    }

    /// Resolves `anaphor` without the model. Returns `None` if the phrase requires regular grounding.
    fn resolve_anaphor(&self, map: &Map<G>, anaphor: &Anaphor, utterance: &Utterance) -> Option<Outcome> {
        match anaphor {
            Anaphor::Return => Some(match self.origin {
                Some(origin) => Outcome::for_return(origin, self.get_constraints(&[]), utterance.is_addressed),
                None => Outcome::new(Status::NotFound, Intent::Go, "I am not moving, as I know no starting point"),
            }),
            Anaphor::Demonstrative { verb, noun } => {
                let clicked = &map.get_object(self.attention.clicked_id?)?.object;
                noun.as_ref().is_none_or(|noun| *noun == wording::to_noun(&clicked.label)).then_some(())?;
                map.answer_with_object(clicked.id, *verb, utterance.is_addressed, self.robot).unwrap_or_else(|error| {
                    Some(Outcome::new(Status::Error, verb.to_intent(), format!("I cannot answer, as {error}")))
                })
            }
        }
    }
}
