//! The questions that an `ambiguous` answer asks, and the follow-ups that resolve them.

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Intent, Object, Status};

use rustc_hash::FxHashSet;

use super::hints::find_hints;
use super::{Outcome, Query, wording};
use crate::RobotPose;
use crate::map::{Map, MapObject, ModelError};
use crate::motion_policy::MatchEvidence;
use crate::speech::names::to_plain_text;
use crate::speech::{Reference, Verb};

/// With more options than this, the reply lists only [`EXAMPLE_COUNT`] of them.
const MAX_SPOKEN_OPTION_COUNT: usize = 3;
const EXAMPLE_COUNT: usize = 2;
/// In a map with more objects than this, hints use only the anchors near the first few options.
const MAX_ANCHOR_COUNT: usize = 200;
const MAX_COMPARED_OPTION_COUNT: usize = 32;
/// The maximum number of options for which room names are used as hints.
const MAX_ROOM_OPTION_COUNT: usize = 8;

/// The dialogue state after an `ambiguous` answer.
#[derive(Clone, Debug)]
pub struct Question {
    query: Query,
    /// The noun that replaces "one" in a follow-up.
    noun: String,
    /// The ids of the matching objects, in the order of the answer's candidates.
    option_ids: Vec<u32>,
    /// Whether objects outside the preselection may also match.
    has_more_options: bool,
    /// The phrases that the reply offered for the first options.
    hints: Vec<String>,
}

impl Question {
    pub fn option_count(&self) -> usize {
        self.option_ids.len()
    }

    /// Returns the suggested follow-up texts. Each selects the candidate with the same index.
    pub fn list_replies(&self) -> Vec<&str> {
        if self.is_confirmation() { vec!["yes"] } else { self.hints.iter().map(String::as_str).collect() }
    }

    pub(crate) fn is_addressed(&self) -> bool {
        self.query.is_addressed
    }

    /// Returns whether the reply offered a single object.
    fn is_confirmation(&self) -> bool {
        self.hints.len() == 1
    }

    /// Returns the index of the only hint that `reference` repeats.
    fn find_repeated_hint(&self, reference: &Reference) -> Option<usize> {
        let text = to_plain_text(&reference.words.join(" "));
        let is_repeated = |hint: &str| hint == text || (hint.ends_with(&text) && reference.words.len() > 2);
        let mut indices = (0..self.hints.len()).filter(|&index| is_repeated(&self.hints[index]));
        indices.next().filter(|_| indices.next().is_none() && reference.bearing.is_none())
    }
}

impl<G: Grounder> Map<G> {
    /// Builds the question for `matches`. `candidates` holds the descriptions of the leading matches.
    pub(super) fn ask_question(
        &self,
        query: &Query,
        matches: &[MapObject],
        candidates: &[Object],
        evidence: &MatchEvidence,
        robot: Option<RobotPose>,
    ) -> Outcome {
        let has_more_options = matches.len() > 1 && self.has_unranked_targets(query, robot);
        let (reply, hints) = if let [_] = matches {
            let name = self.format_candidate_name(&matches[0], &candidates[0], true);
            let preface =
                if evidence.has_agreeing_label { "" } else { "I am not sure that I see what you asked for. " };
            (format!("{preface}Do you mean {name}"), vec![name])
        } else {
            let is_unique = |option: &Object| {
                let text = &option.description;
                let ranked = match self.get_max_list_length() {
                    Some(_) => self.rank_list(&self.list_options_in_context(matches), text),
                    None => self.rank_tiles(text),
                };
                let ranked = ranked.unwrap_or_default();
                let match_count =
                    self.thresholds().count_matches(ranked.iter().map(|candidate| candidate.object.score));
                match_count == 1 && ranked[0].object.id == option.id
            };
            let undescribed = matches.iter().skip(candidates.len()).map(|option| &option.object);
            let options: Vec<&Object> = candidates.iter().take(matches.len()).chain(undescribed).collect();
            let anchors: Vec<&Object> = self.list_context(matches).into_iter().map(|entry| &entry.object).collect();
            let spoken_count = if options.len() <= MAX_SPOKEN_OPTION_COUNT { options.len() } else { EXAMPLE_COUNT };
            let hints = match self.format_option_names(matches, spoken_count) {
                Some(hints) => hints,
                None => find_hints(&options, spoken_count, &anchors, is_unique),
            };
            (wording::format_options(&options, &hints, has_more_options), hints)
        };
        let noun = query.phrase.head.clone().unwrap_or_else(|| wording::to_noun(&candidates[0].label));
        let option_ids = matches.iter().map(|option| option.object.id).collect();
        let mut outcome = Outcome::for_query(query, Status::Ambiguous, reply);
        outcome.question = Some(Question { query: query.clone(), noun, option_ids, has_more_options, hints });
        outcome
    }

    /// Returns the listed objects or, in a large map, those near the first `options`.
    fn list_context(&self, options: &[MapObject]) -> Vec<&MapObject> {
        if self.listed_objects().nth(MAX_ANCHOR_COUNT).is_none() {
            return self.listed_objects().collect();
        }
        let mut ids = FxHashSet::default();
        let near = options
            .iter()
            .take(MAX_COMPARED_OPTION_COUNT)
            .flat_map(|option| self.list_nearby_objects(option).filter(|other| option.compute_distance(other) < 2.0));
        near.filter(|entry| {
            f64::from(entry.object.score) >= self.parameters.min_object_score && ids.insert(entry.object.id)
        })
        .collect()
    }

    /// Returns the map entries of `options` followed by their context objects, up to the model's maximum list length.
    fn list_options_in_context(&self, options: &[MapObject]) -> Vec<&MapObject> {
        let mut ids = FxHashSet::default();
        let entries =
            options.iter().filter_map(|option| self.get_object(option.object.id)).chain(self.list_context(options));
        let entries =
            entries.filter(|entry| entry.storey_index == options[0].storey_index && ids.insert(entry.object.id));
        entries.take(self.get_max_list_length().unwrap_or(0)).collect()
    }

    /// Returns a hint for each of the first `count` options, if each is the only option in a named room, or is a room
    /// with an object that the other options lack.
    fn format_option_names(&self, options: &[MapObject], count: usize) -> Option<Vec<String>> {
        if options.len() > MAX_ROOM_OPTION_COUNT {
            return None;
        }
        let find_hint = |option: &MapObject| {
            let list_others = || options.iter().filter(|other| other.object.id != option.object.id);
            if option.is_location() {
                let is_distinctive = |entry: &&MapObject| {
                    let is_shared = |same: &&MapObject| list_others().any(|other| self.is_in_room(same, other));
                    self.is_in_room(entry, option)
                        && wording::to_noun(&entry.object.label) != "object"
                        && !self.find_objects(&entry.object.label).iter().any(is_shared)
                };
                let anchor = self.listed_objects().find(is_distinctive)?;
                return Some(format!("the one with the {}", wording::to_noun(&anchor.object.label)));
            }
            let room =
                self.list_room_entries().find(|room| room.object.label != "room" && self.is_in_room(option, room))?;
            let mut namesakes = self.list_room_entries().filter(|other| other.object.label == room.object.label);
            let is_shared = namesakes.any(|room| list_others().any(|other| self.is_in_room(other, room)));
            (!is_shared).then(|| format!("the one in {}", wording::format_location_name(&room.object)))
        };
        // Room hints are skipped in a map with a single tile.
        (options[0].is_location() || self.tile_count() > 1).then(|| options[..count].iter().map(find_hint).collect())?
    }

    pub(super) fn answer_affirmation(
        &self,
        question: &Question,
        is_addressed: bool,
        robot: Option<RobotPose>,
    ) -> Result<Outcome, ModelError> {
        if question.is_confirmation() {
            let query = Query { is_addressed: is_addressed || question.query.is_addressed, ..question.query.clone() };
            return self.answer_choice(question, 0, &query, robot).map(Outcome::into_follow_up);
        }
        Ok(Outcome::new(Status::NotACommand, Intent::Other, "I still need to know which one you mean"))
    }

    /// Returns `None` if `reference` is a new command, as "the sofa" is after a question about chairs.
    pub(super) fn answer_follow_up(
        &self,
        question: &Question,
        reference: &Reference,
        is_addressed: bool,
        robot: Option<RobotPose>,
    ) -> Result<Option<Outcome>, ModelError> {
        let words = reference.complete_phrase(&question.noun);
        let is_elliptical = words != reference.words;
        let mut query = self.make_query(reference, &words, is_addressed || question.query.is_addressed);
        query.room = query.room.or_else(|| question.query.room.clone().filter(|_| is_elliptical));
        if query.request.verb == Verb::None {
            query.request = question.query.request;
            // A bearing in the follow-up is relative to the robot's current pose.
            query.request.has_maneuvers &= query.bearing.is_none();
        }
        if let Some(index) = reference.get_option_index().or_else(|| question.find_repeated_hint(reference)) {
            return self.answer_choice(question, index, &query, robot).map(Some);
        }
        let mut ranked = self.rank_candidates(&query, robot)?;
        let is_option =
            |candidate: &MapObject| question.has_more_options || question.option_ids.contains(&candidate.object.id);
        let is_same_noun = query.phrase.head.as_ref() == Some(&question.noun);
        if !(is_elliptical
            || is_same_noun
            || ranked.first().is_some_and(|best| is_option(best) && self.has_agreeing_label(&query, best)))
        {
            return Ok(None);
        }
        // With a single option, the follow-up is a correction instead of a selection.
        ranked.retain(|candidate| question.option_count() == 1 || is_option(candidate));
        self.answer_query(&query, ranked, false, robot).map(Some)
    }

    /// Answers with the option at `index`, if it is still in the map.
    fn answer_choice(
        &self,
        question: &Question,
        index: usize,
        query: &Query,
        robot: Option<RobotPose>,
    ) -> Result<Outcome, ModelError> {
        // A model that grounds by tile may have offered an object that the map does not list.
        let listed = question
            .option_ids
            .get(index)
            .and_then(|&id| self.get_object(id))
            .filter(|_| self.get_max_list_length().is_some());
        let mut ranked =
            listed.map_or_else(|| self.rank_candidates(&question.query, robot), |entry| Ok(vec![entry.clone()]))?;
        ranked.retain(|candidate| question.option_ids.get(index) == Some(&candidate.object.id));
        ranked.iter_mut().for_each(|chosen| chosen.object.score = 1.0);
        let query =
            Query { words: question.query.words.clone(), phrase: question.query.phrase.clone(), ..query.clone() };
        self.answer_query(&query, ranked, true, robot)
    }
}
