//! Ranks the objects, rooms and places that may match a query.

use groundcap_scene::Grounder;

use super::Query;
use crate::RobotPose;
use crate::map::{Map, MapObject, ModelError, Origin, sort_by_score};
use crate::speech::Condition;
use crate::speech::names::is_room_noun;
use crate::speech::words::{DETERMINERS, NEGATIONS, WordList};

/// The score multiplier of a candidate that is far from an anchor outside the model's input.
const FAR_FROM_ANCHOR_FACTOR: f32 = 0.1;
/// The score multiplier of an object that matches only by its label, although the model could have checked the phrase.
const UNVERIFIED_FACTOR: f32 = 0.5;
/// An anchor is unique if no other anchor reaches this fraction of its score.
const RIVAL_ANCHOR_RATIO: f32 = 0.7;
/// The tolerance in metres for comparing distances.
const DISTANCE_TOLERANCE: f64 = 0.1;
const EXTREMES: [(f64, WordList); 2] =
    [(1.0, WordList::new("closest nearest")), (-1.0, WordList::new("farthest furthest"))];

/// A superlative distance condition: "closest to" or "farthest from" `anchor`.
pub struct Extreme {
    anchor: MapObject,
    /// 1 for the closest, and -1 for the farthest.
    sign: f64,
}

impl Extreme {
    /// Returns the sort key, which is lowest for the closest or the farthest object.
    pub fn compute_key(&self, entry: &MapObject) -> f64 {
        self.sign * entry.compute_distance(&self.anchor)
    }
}

impl<G: Grounder> Map<G> {
    /// Returns the objects that may match `query`, by descending score, excluding the robot's own body.
    pub(super) fn rank_candidates(
        &self,
        query: &Query,
        robot: Option<RobotPose>,
    ) -> Result<Vec<MapObject>, ModelError> {
        let rooms = self.list_scope_rooms(query, robot);
        let is_eligible = |entry: &MapObject| !self.is_robot(entry, robot) && self.is_in_scope(entry, rooms.as_deref());
        let extreme = self.split_extreme(query);
        let (target_query, extreme) = extreme.as_ref().map_or((query, None), |(query, extreme)| (query, Some(extreme)));
        let mut ranked = match self.rank_by_name(target_query) {
            Some(ranked) => ranked,
            None if self.get_max_list_length().is_some() => {
                self.rank_preselected_objects(target_query, extreme, &is_eligible, robot)?
            }
            None => self.rank_with_word_matches(target_query)?,
        };
        ranked.retain(is_eligible);
        self.apply_unseen_anchors(target_query, &mut ranked);
        if let Some(extreme) = extreme {
            self.apply_extreme(query, extreme, &mut ranked);
        }
        sort_by_score(&mut ranked);
        Ok(ranked)
    }

    /// Returns `None` unless the noun is the name of a room, a place or one object.
    fn rank_by_name(&self, query: &Query) -> Option<Vec<MapObject>> {
        let head = query.phrase.head.as_ref()?;
        let locations = self.find_locations(head);
        if !locations.is_empty() || (is_room_noun(head) && self.find_objects(head).is_empty()) {
            return Some(locations);
        }
        let named = self.find_named_objects(head);
        let is_proper_name = self.names.find_by_key(head).any(|name| !name.is_kind)
            && ((query.has_only_noun() && query.bearing.is_none()) || self.find_objects(head).len() == named.len());
        is_proper_name.then(|| named.into_iter().map(|entry| entry.with_score(1.0)).collect())
    }

    /// Ranks with a model that grounds by tile. Labels outside the model's classes are matched by their words.
    fn rank_with_word_matches(&self, query: &Query) -> Result<Vec<MapObject>, ModelError> {
        let mut ranked = self.rank_tiles(&self.to_model_text(query))?;
        let Some(head) = &query.phrase.head else { return Ok(ranked) };
        let is_detectable = self.is_detectable(head);
        for entry in self.find_objects(head) {
            let is_named = self.has_taught_name(entry, head);
            if !is_named && !matches!(entry.origin, Origin::External) {
                continue;
            }
            let score = if is_named { 1.0 } else { entry.object.score };
            let needs_model = is_detectable && !query.has_only_noun();
            match ranked.iter_mut().find(|candidate| candidate.object.id == entry.object.id) {
                Some(_) if needs_model => {}
                Some(candidate) => *candidate = entry.with_score(score),
                None => ranked.push(entry.with_score(if needs_model { UNVERIFIED_FACTOR * score } else { score })),
            }
        }
        Ok(ranked)
    }

    /// Applies the conditions "near X" that the model has not checked.
    fn apply_unseen_anchors(&self, query: &Query, ranked: &mut [MapObject]) {
        let is_by_tile = self.get_max_list_length().is_none();
        let is_target_unseen = ranked.first().is_some_and(MapObject::is_location)
            || (is_by_tile && query.phrase.head.as_ref().is_some_and(|head| !self.is_detectable(head)));
        for condition in &query.phrase.conditions {
            let Condition::Near(noun) = condition else { continue };
            let is_named = self.names.find_by_key(noun).next().is_some();
            if !(is_target_unseen || is_named || is_room_noun(noun) || (is_by_tile && !self.is_detectable(noun))) {
                continue;
            }
            let anchors = self.find_anchors(noun, self.parameters.min_object_score as f32);
            for candidate in ranked.iter_mut().filter(|_| !anchors.is_empty()) {
                if !anchors.iter().any(|anchor| self.is_near(candidate, anchor)) {
                    candidate.object.score *= FAR_FROM_ANCHOR_FACTOR;
                }
            }
        }
    }

    /// Splits "the red chair farthest from the piano" into "the red chair" and an [`Extreme`], if the anchor is unique,
    /// and is a name or may lie in another tile than the target. Distances are then compared exactly.
    fn split_extreme(&self, query: &Query) -> Option<(Query, Extreme)> {
        let words = &query.words;
        let (sign, index) = EXTREMES.iter().find_map(|(sign, list)| Some((*sign, list.find(words)?.start)))?;
        let is_link = |word: &String| WordList::new("to from").contains(word);
        let link =
            (index + 1..words.len()).find(|&link| is_link(&words[link]) || DETERMINERS.contains(&words[link]))?;
        let anchor_words = &words[link + usize::from(is_link(&words[link]))..];
        let is_filler = |word: &&String| WordList::new("that which thats is away").contains(word);
        let mut target_words: Vec<String> =
            words[..index].iter().chain(&words[index + 1..link]).filter(|word| !is_filler(word)).cloned().collect();
        target_words.pop_if(|word| word == "the");
        let nouns = self.list_nouns(words);
        let (target, anchor) =
            (query.with_words(target_words, &nouns), query.with_words(anchor_words.to_vec(), &nouns));
        let is_plain = |condition: &Condition| matches!(condition, Condition::Small | Condition::Large);
        let has_qualifier = NEGATIONS.find(words).or(WordList::new("second third next").find(words)).is_some();
        let noun = anchor.phrase.head.as_ref().filter(|_| {
            anchor.has_only_noun()
                && target.phrase.head.is_some()
                && target.phrase.conditions.iter().all(is_plain)
                && !has_qualifier
        })?;
        let is_unseen = self.names.find_by_key(noun).next().is_some()
            || is_room_noun(noun)
            || target.phrase.head.as_ref().is_some_and(|head| is_room_noun(head))
            || (self.get_max_list_length().is_none()
                && target.phrase.head.iter().chain([noun]).any(|noun| !self.is_detectable(noun)));
        let anchors = self.find_anchors(noun, self.parameters.min_object_score as f32);
        let anchor = anchors.first().filter(|anchor| {
            let tile_count = self.count_tiles_on_storey(anchor.storey_index);
            (is_unseen || tile_count > 1)
                && anchors.get(1).is_none_or(|rival| rival.object.score < RIVAL_ANCHOR_RATIO * anchor.object.score)
        })?;
        Some((target, Extreme { anchor: anchor.clone().into_owned(), sign }))
    }

    /// Multiplies each score by the probability that no object with a lower `extreme` key matches the phrase.
    fn apply_extreme(&self, query: &Query, extreme: &Extreme, ranked: &mut [MapObject]) {
        let present = self.thresholds().present;
        let is_comparable = |entry: &MapObject| {
            entry.object.id != extreme.anchor.object.id
                && entry.storey_index == extreme.anchor.storey_index
                && self.has_agreeing_label(query, entry)
        };
        let rivals = ranked.iter().filter(|entry| entry.object.score >= present && is_comparable(entry));
        let mut rivals: Vec<(f64, f32)> =
            rivals.map(|entry| (extreme.compute_key(entry), entry.object.score)).collect();
        rivals.sort_by(|a, b| a.0.total_cmp(&b.0));
        for candidate in ranked {
            let key = extreme.compute_key(candidate);
            let before = rivals.iter().take_while(|rival| rival.0 < key - DISTANCE_TOLERANCE);
            let factor: f32 = before.map(|rival| 1.0 - rival.1).take(32).product();
            candidate.object.score *= if is_comparable(candidate) { factor } else { FAR_FROM_ANCHOR_FACTOR };
        }
    }
}
