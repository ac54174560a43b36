//! A reference, resolved against a map's names and rooms.

use groundcap_scene::Grounder;

use crate::RobotPose;
use crate::map::{Map, MapObject};
use crate::speech::inquiry::GENERIC_NOUNS;
use crate::speech::names::{FURNITURE_KINDS, find_room_type, is_room_noun, join_names, to_plain_text};
use crate::speech::nouns::is_noun;
use crate::speech::words::{DETERMINERS, NEGATIONS, PREPOSITIONS, RELATIONS, WordList};
use crate::speech::{Bearing, NounPhrase, Reference, Request, Verb};

const CURRENT_ROOM_PHRASES: WordList = WordList::new("in_this_room in_here");
const ROOM_PREPOSITIONS: WordList = WordList::new("in inside of that_is_in which_is_in thats_in that_are_in over_in");

/// The search criteria, after a follow-up has been merged with its question.
#[derive(Clone, Debug)]
pub struct Query {
    /// The noun phrase, without its room.
    pub words: Vec<String>,
    pub phrase: NounPhrase,
    pub room: Option<RoomScope>,
    pub request: Request,
    pub bearing: Option<Bearing>,
    pub accepts_any: bool,
    pub is_addressed: bool,
}

/// The rooms in which the target must lie.
#[derive(Clone, Debug, PartialEq)]
pub enum RoomScope {
    Named(String),
    /// The room that contains the robot's position.
    Current,
}

impl Query {
    /// Returns whether the phrase is only a noun, with or without a determiner.
    pub fn has_only_noun(&self) -> bool {
        self.phrase.head.as_ref().is_some_and(|head| {
            let determiner_length = DETERMINERS.match_prefix(&self.words).unwrap_or(0);
            self.phrase.conditions.is_empty() && self.words.len() == determiner_length + head.split(' ').count()
        })
    }

    /// Returns whether the phrase is "the thing" or "the objects".
    pub fn is_generic(&self) -> bool {
        GENERIC_NOUNS.covers(&self.words[DETERMINERS.match_prefix(&self.words).unwrap_or(0)..])
    }

    /// Returns the same query with another noun phrase.
    pub fn with_words(&self, words: Vec<String>, nouns: &[String]) -> Self {
        Self { phrase: NounPhrase::parse(&words, false, nouns), words, ..self.clone() }
    }
}

impl<G: Grounder> Map<G> {
    pub(super) fn make_query(&self, reference: &Reference, words: &[String], is_addressed: bool) -> Query {
        let Reference { request, bearing, .. } = *reference;
        let nouns = self.list_nouns(words);
        let mut words = join_names(words, &nouns);
        // "The kitchen's sink" is the kitchen sink.
        for word in &mut words {
            if let Some(room) = word.strip_suffix("'s").filter(|noun| find_room_type(noun).is_some()) {
                *word = room.into();
            }
        }
        let room = self.extract_room(&mut words, &nouns);
        let is_sentence = request.objection.is_some()
            || (matches!(request.verb, Verb::Question | Verb::Task | Verb::Other) && request.topic.is_none());
        let phrase = NounPhrase::parse(&words, is_sentence, &nouns);
        Query { words, phrase, room, request, bearing, accepts_any: reference.accepts_any(), is_addressed }
    }

    /// Removes "in the kitchen", or the "kitchen" of "the kitchen sink", if the map has such a room.
    fn extract_room(&self, words: &mut Vec<String>, nouns: &[String]) -> Option<RoomScope> {
        if NEGATIONS.find(words).is_some() {
            return None;
        } else if let Some(range) = CURRENT_ROOM_PHRASES.find(words).filter(|range| range.start > 1) {
            words.drain(range);
            return Some(RoomScope::Current);
        }
        let is_function_word = |word: &String| [RELATIONS, PREPOSITIONS].iter().any(|list| list.contains(word));
        let find_range = |index: usize| {
            let (before, word) = (&words[..index], &words[index]);
            let mut next_group = words[index + 1..].iter().take_while(|word| !is_function_word(word));
            if next_group.any(|word| is_noun(word, nouns)) {
                let is_in_head = !before.iter().any(is_function_word);
                return (is_in_head && !FURNITURE_KINDS.contains(word)).then_some(index..index + 1);
            }
            let start = index - DETERMINERS.match_suffix(before).unwrap_or(0);
            let start = start - ROOM_PREPOSITIONS.match_suffix(&words[..start])?;
            words[..start].iter().any(|word| !DETERMINERS.contains(word)).then_some(start..index + 1)
        };
        let is_room = |&index: &usize| is_room_noun(&words[index]) || self.names.is_room(&words[index]);
        let (range, noun) = (0..words.len()).filter(is_room).find_map(|index| {
            let range = find_range(index)?;
            (!self.find_rooms(&words[index]).is_empty()).then(|| (range, words[index].clone()))
        })?;
        words.drain(range);
        Some(RoomScope::Named(noun))
    }

    /// Returns the rooms in which the target must lie, or `None` if it may lie anywhere.
    pub(super) fn list_scope_rooms(&self, query: &Query, robot: Option<RobotPose>) -> Option<Vec<&MapObject>> {
        match query.room.as_ref()? {
            RoomScope::Named(noun) => Some(self.find_rooms(noun)),
            RoomScope::Current => Some(vec![self.find_room_at(robot?.position)?]),
        }
    }

    pub(super) fn is_in_scope(&self, entry: &MapObject, rooms: Option<&[&MapObject]>) -> bool {
        rooms.is_none_or(|rooms| rooms.iter().any(|room| self.is_in_room(entry, room)))
    }

    /// Returns the model's input text. Taught names are replaced with their labels, and the phrase is truncated before
    /// a relation to a place.
    pub(super) fn to_model_text(&self, query: &Query) -> String {
        let mut words: Vec<String> = Vec::new();
        for (index, word) in query.words.iter().enumerate() {
            let named = self.find_named_objects(word).into_iter().next().filter(|_| !self.names.is_kind(word));
            if index > query.phrase.head_index && self.names.is_place(word) {
                let is_relation = |word: &String| RELATIONS.contains(word) || PREPOSITIONS.contains(word);
                words.truncate(words.iter().position(is_relation).unwrap_or(words.len()));
                break;
            } else if let Some(entry) = named {
                words.extend(DETERMINERS.match_suffix(&words).is_none().then(|| "the".into()));
                words.push(entry.object.label.clone());
            } else {
                words.push(to_plain_text(word));
            }
        }
        words.join(" ")
    }
}
