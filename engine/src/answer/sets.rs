//! Answers set queries, over all objects that match a phrase: "how many", "is there" and "find all".

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Intent, Status};

use super::inquiry::{MAX_VIEW_DISTANCE, compute_proximity_radius, make_unknown_pose_outcome};
use super::selection::{GENERAL_NOUNS, SIDE_HALF_ANGLE};
use super::wording::{add_indefinite_article, format_count, format_inventory, format_list, format_location_name};
use super::{Outcome, Query};
use crate::RobotPose;
use crate::limits::MAX_CANDIDATES;
use crate::map::{Map, MapObject, ModelError};
use crate::speech::names::{is_room_noun, to_plain_text};
use crate::speech::words::WordList;
use crate::speech::{Bearing, Condition, Relation, Topic};

/// A label with this relevance to an unknown noun is its synonym.
const MIN_SYNONYM_RELEVANCE: f32 = 0.9;
const ALL_ROOMS: [&str; 2] = ["the", "rooms"];
/// The words that may occur between a noun and its relation.
const RELATION_LEAD_INS: WordList = WordList::new("that which standing lying sitting");

/// A phrase that is resolved from labels and boxes, without the model: "the mugs and bowls on the table".
struct PlainPhrase<'a> {
    /// One query for each noun.
    subjects: Vec<Query>,
    /// The relation, its anchors, and the reply text for both.
    relation: Option<(Relation, Vec<&'a MapObject>, String)>,
}

impl<G: Grounder> Map<G> {
    pub(super) fn answer_set_question(
        &self,
        query: &Query,
        topic: Topic,
        robot: Option<RobotPose>,
    ) -> Result<Outcome, ModelError> {
        let intent = if topic == Topic::All { Intent::Find } else { Intent::Question };
        if robot.is_none() && query.bearing.is_some() {
            return Ok(make_unknown_pose_outcome());
        } else if let Some(noun) = self.find_missing_anchor(query) {
            return self.report_set(format!("I see no {}", to_plain_text(noun)), &[], intent);
        }
        let plain_phrase = self.parse_plain_phrase(query);
        let mut matches = match &plain_phrase {
            Some(phrase) => self.list_plain_matches(phrase, robot)?,
            None => self.list_described_matches(query, robot)?,
        };
        if let Some((robot, bearing)) = robot.zip(query.bearing) {
            matches.retain(|entry| match bearing {
                Bearing::Nearest => robot.measure_distance(&entry.object) <= MAX_VIEW_DISTANCE / 2.0,
                Bearing::Farthest => true,
                side => robot.measure_angle(side, &entry.object) <= SIDE_HALF_ANGLE,
            });
        }

        let subjects = plain_phrase.as_ref().map_or(std::slice::from_ref(query), |phrase| &phrase.subjects);
        let qualifier = match &plain_phrase {
            Some(phrase) => self.format_qualifier(query, phrase, robot),
            None => " like that".into(),
        };
        let bound = if plain_phrase.is_none() && self.has_unranked_targets(query, robot) { "at least " } else { "" };
        let [yes, no] = if topic == Topic::Existence && subjects.len() == 1 { ["Yes, ", "No, "] } else { [""; 2] };
        let nouns: Option<Vec<String>> =
            subjects.iter().map(|subject| subject.phrase.head.as_deref().map(to_plain_text)).collect();
        let (certain, possible): (Vec<_>, Vec<_>) = matches.into_iter().partition(|entry| self.is_certain(entry));
        let format_entries = |entries: &[MapObject]| format_inventory(entries.iter().map(|entry| &entry.object));
        let reply = match (certain.len(), possible.len(), nouns) {
            (0, 0, Some(nouns)) => format!("{no}I see no {}{qualifier}", format_list(&nouns, "or")),
            (0, 0, None) => format!("{no}I see nothing{qualifier}"),
            (0, _, _) => format!("I possibly see {}{qualifier}", format_entries(&possible)),
            (_, 0, _) => format!("{yes}I see {bound}{}{qualifier}", format_entries(&certain)),
            (_, count, _) => {
                format!("{yes}I see {}{qualifier}, and possibly {count} more", format_entries(&certain))
            }
        };
        self.report_set(reply, &certain.into_iter().chain(possible).collect::<Vec<_>>(), intent)
    }

    pub(super) fn report_set(
        &self,
        reply: String,
        entries: &[MapObject],
        intent: Intent,
    ) -> Result<Outcome, ModelError> {
        let mut outcome =
            Outcome::new(if entries.is_empty() { Status::NotFound } else { Status::Found }, intent, reply);
        outcome.answer.candidates = self.describe(&entries[..entries.len().min(MAX_CANDIDATES)])?;
        outcome.members = entries.iter().map(|entry| entry.object.clone()).collect();
        Ok(outcome)
    }

    /// Returns the noun of an anchor of `query` that is absent from the map, which the model would ignore.
    fn find_missing_anchor<'a>(&self, query: &'a Query) -> Option<&'a String> {
        let conjunction_index = query.words.iter().position(|word| is_conjunction(word));
        let mut nouns = query.phrase.conditions.iter().filter_map(|condition| match condition {
            Condition::Near(noun) => Some(noun),
            Condition::Related(noun) => conjunction_index.is_none().then_some(noun),
            _ => None,
        });
        let min_score = self.parameters.min_object_score as f32;
        nouns.find(|noun| !GENERAL_NOUNS.contains(noun) && self.find_anchors(noun, min_score).is_empty())
    }

    fn parse_plain_phrase(&self, query: &Query) -> Option<PlainPhrase<'_>> {
        let (words, nouns) = (query.words.as_slice(), self.list_nouns(&query.words));
        let split = (1..words.len()).find_map(|index| Some((index, Relation::match_prefix(&words[index..])?)));
        let mut subject_words = &words[..split.map_or(words.len(), |(index, _)| index)];
        while let Some(length) = RELATION_LEAD_INS.match_suffix(subject_words) {
            subject_words = &subject_words[..subject_words.len() - length];
        }
        let parts = subject_words.split(|word| is_conjunction(word));
        let subjects: Vec<Query> = parts.map(|part| query.with_words(part.to_vec(), &nouns)).collect();
        let is_plain = |subject: &Query| subject.has_only_noun() || subject.is_generic() || subject.words == ALL_ROOMS;
        subjects.iter().all(is_plain).then_some(())?;
        let Some((index, (relation, length))) = split else { return Some(PlainPhrase { subjects, relation: None }) };

        let anchor = query.with_words(words[index + length..].to_vec(), &nouns);
        let noun = anchor.phrase.head.as_ref().filter(|_| anchor.has_only_noun())?;
        let anchors = self.find_anchor_objects(noun, self.parameters.min_object_score as f32);
        let name = match anchors[..] {
            [] if GENERAL_NOUNS.contains(noun) || !self.find_locations(noun).is_empty() => return None,
            [anchor] => self.format_entry_name(anchor),
            _ => add_indefinite_article(&to_plain_text(noun)),
        };
        let text = format!(" {} {name}", relation.to_spoken());
        Some(PlainPhrase { subjects, relation: Some((relation, anchors, text)) })
    }

    /// Returns the objects and rooms that match `phrase`, in rank order.
    fn list_plain_matches(&self, phrase: &PlainPhrase, robot: Option<RobotPose>) -> Result<Vec<MapObject>, ModelError> {
        let mut matches = Vec::new();
        for subject in &phrase.subjects {
            match subject.phrase.head.as_deref() {
                _ if subject.is_generic() => {
                    matches.extend(
                        self.filter_entries_by_scope(subject, self.listed_objects(), robot).into_iter().cloned(),
                    );
                }
                _ if subject.words == ALL_ROOMS => matches.extend(self.list_room_entries().cloned()),
                None => {}
                Some(noun) if is_room_noun(noun) || self.names.is_place(noun) => {
                    matches.append(&mut self.list_described_matches(subject, robot)?);
                }
                Some(noun) => {
                    let entries = self.find_objects(noun).into_iter().filter(|entry| self.is_counted(subject, entry));
                    matches.extend(self.filter_entries_by_scope(subject, entries, robot).into_iter().cloned());
                }
            }
        }
        matches.sort_by(|a, b| b.object.score.total_cmp(&a.object.score).then(a.object.id.cmp(&b.object.id)));
        matches.dedup_by_key(|entry| entry.object.id);
        if let Some((relation, anchors, _)) = &phrase.relation {
            let get_x = |entry: &MapObject| entry.aligned.center[0];
            let mut anchors = anchors.clone();
            anchors.sort_by(|a, b| get_x(a).total_cmp(&get_x(b)));
            let reach = anchors.iter().map(|anchor| compute_proximity_radius(anchor)).fold(0.0, f64::max);
            matches.retain(|entry| {
                let near = &anchors[anchors.partition_point(|anchor| get_x(anchor) < get_x(entry) - reach)..];
                let mut near = near.iter().take_while(|anchor| get_x(anchor) <= get_x(entry) + reach);
                near.any(|anchor| self.is_related(entry, *relation, anchor))
            });
        }
        Ok(matches)
    }

    /// Returns the objects that the model grounds for `query`, in rank order.
    fn list_described_matches(&self, query: &Query, robot: Option<RobotPose>) -> Result<Vec<MapObject>, ModelError> {
        let Some(noun) = &query.phrase.head else {
            let is_one_name = query.words.len() <= 3;
            let synonyms =
                is_one_name.then(|| self.find_relevant_objects(&query.words.join(" "), MIN_SYNONYM_RELEVANCE));
            let synonyms = synonyms.transpose()?.into_iter().flatten();
            return Ok(self.filter_entries_by_scope(query, synonyms, robot).into_iter().cloned().collect());
        };
        let mut singular = query.clone();
        let range = query.phrase.head_index..query.phrase.head_index + noun.split(' ').count();
        singular.words.splice(range, noun.split(' ').map(String::from));
        let mut ranked = self.rank_candidates(&singular, robot)?;
        ranked.retain(|entry| entry.object.score >= self.thresholds().present && self.is_counted(query, entry));
        for condition in &query.phrase.conditions {
            if let Condition::Near(noun) = condition {
                let anchors = self.find_anchors(noun, self.parameters.min_object_score as f32);
                ranked.retain(|entry| anchors.is_empty() || anchors.iter().any(|anchor| self.is_near(entry, anchor)));
            }
        }
        Ok(ranked)
    }

    /// Filters the listed objects by the room scope of `query`, and excludes the robot's own body.
    fn filter_entries_by_scope<'a>(
        &self,
        query: &Query,
        entries: impl Iterator<Item = &'a MapObject>,
        robot: Option<RobotPose>,
    ) -> Vec<&'a MapObject> {
        let rooms = self.list_scope_rooms(query, robot);
        let is_selected = |entry: &&MapObject| {
            f64::from(entry.object.score) >= self.parameters.min_object_score
                && !self.is_robot(entry, robot)
                && self.is_in_scope(entry, rooms.as_deref())
        };
        entries.filter(is_selected).collect()
    }

    /// Returns whether `entry` is counted for `query`. Unlike a motion command, a count of tables excludes desks.
    fn is_counted(&self, query: &Query, entry: &MapObject) -> bool {
        let has_noun = |noun: &String| self.has_taught_name(entry, noun) || self.has_main_label(entry, noun);
        query.phrase.head.as_ref().is_some_and(has_noun) && !self.is_other_class(query, entry)
    }

    /// Returns the words that restrict the set in a reply, such as " on the table in the kitchen".
    fn format_qualifier(&self, query: &Query, phrase: &PlainPhrase, robot: Option<RobotPose>) -> String {
        let relation = phrase.relation.as_ref().map_or("", |(.., text)| text);
        let rooms = match self.list_scope_rooms(query, robot).unwrap_or_default()[..] {
            [] => String::new(),
            [room] => format!(" in {}", format_location_name(&room.object)),
            ref rooms @ [room, ..] => format!(" in the {}", format_count(rooms.len(), &room.object.label)),
        };
        let bearing = match query.bearing {
            None | Some(Bearing::Farthest) => String::new(),
            Some(Bearing::Nearest) => " near me".into(),
            Some(side) => format!(" {}", side.to_spoken()),
        };
        format!("{relation}{rooms}{bearing}")
    }
}

fn is_conjunction(word: &str) -> bool {
    matches!(word, "and" | "or")
}
