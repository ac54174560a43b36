//! Finds a map's objects, rooms and places by the nouns of a command.

use std::borrow::Cow;

use groundcap_scene::Grounder;
use groundcap_scene::messages::Object;

use super::names::{Name, Referent};
use super::objects::Origin;
use super::{Map, MapObject};
use crate::speech::Utterance;
use crate::speech::names::{list_room_nouns, list_word_forms, split_command};
use crate::speech::nouns::matches_label;

impl<G: Grounder> Map<G> {
    /// Returns the model's classes, and those labels, names and room types that `words` may contain.
    pub(crate) fn list_nouns(&self, words: &[String]) -> Vec<String> {
        let forms = list_word_forms(words);
        let get_last_word =
            |noun: &str| noun.rsplit(|character: char| !character.is_alphanumeric()).next().map(String::from);
        let labels =
            self.objects.indices_by_label.keys().filter(|label| !self.classes().contains(label)).flat_map(|label| {
                let last_word = get_last_word(label).unwrap_or_default();
                [label.clone(), last_word.strip_suffix('s').unwrap_or(&last_word).into(), last_word]
            });
        let nouns = labels.chain(self.names.iter().map(|name| name.key.clone())).chain(list_room_nouns());
        let mentioned = nouns.filter(|noun| get_last_word(noun).is_some_and(|word| forms.contains(&word)));
        self.classes().iter().cloned().chain(mentioned).collect()
    }

    /// Parses `text` with the map's labels and names as nouns.
    pub(crate) fn parse_utterance(&self, text: &str, wake_words: &[String], needs_wake_word: bool) -> Utterance {
        Utterance::parse(text, wake_words, needs_wake_word, &self.list_nouns(&split_command(text)))
    }

    /// Returns whether `noun` matches one of the labels or names of `entry`.
    pub(crate) fn matches_noun(&self, entry: &MapObject, noun: &str) -> bool {
        match entry.origin {
            Origin::Room(_) => self.find_rooms(noun).iter().any(|room| room.object.id == entry.object.id),
            Origin::Place(_) => self.names.find_by_key(noun).any(|name| name.get_place_id() == entry.object.id),
            _ => {
                entry.list_labels().any(|label| matches_label(noun, label, self.classes()))
                    || self.has_taught_name(entry, noun)
            }
        }
    }

    /// Like `matches_noun`, but ignores the conflicting labels of external detectors.
    pub(crate) fn has_main_label(&self, entry: &MapObject, noun: &str) -> bool {
        if entry.is_location() {
            self.matches_noun(entry, noun)
        } else {
            matches_label(noun, &entry.object.label, self.classes())
        }
    }

    /// Returns the objects, rooms and places that match `noun` and reach `min_score`, in descending order of score.
    pub(crate) fn find_anchors(&self, noun: &str, min_score: f32) -> Vec<Cow<'_, MapObject>> {
        let objects = self.find_anchor_objects(noun, min_score).into_iter().map(Cow::Borrowed);
        self.find_locations(noun).into_iter().map(Cow::Owned).chain(objects).collect()
    }

    /// Like `find_anchors`, but excludes rooms and places. A proper name matches only its referent.
    pub(crate) fn find_anchor_objects(&self, noun: &str, min_score: f32) -> Vec<&MapObject> {
        let is_proper_name = self.names.find_by_key(noun).any(|name| !name.is_kind);
        let mut objects = if is_proper_name { self.find_named_objects(noun) } else { self.find_objects(noun) };
        objects.retain(|entry| entry.object.score >= min_score);
        objects
    }

    pub(crate) fn has_taught_name(&self, entry: &MapObject, noun: &str) -> bool {
        self.names.find_by_object(entry.object.id).any(|name| name.key == noun)
    }

    /// Returns the objects that match `noun`, with any score, in descending order of score.
    pub(crate) fn find_objects(&self, noun: &str) -> Vec<&MapObject> {
        let groups =
            self.objects.indices_by_label.iter().filter(|(label, _)| matches_label(noun, label, self.classes()));
        let mut entries = self.collect_entries(groups.map(|(_, indices)| indices));
        for entry in self.find_named_objects(noun) {
            if entries.iter().all(|other| other.object.id != entry.object.id) {
                entries.insert(entries.partition_point(|other| other.object.score >= entry.object.score), entry);
            }
        }
        entries
    }

    pub(crate) fn find_named_objects(&self, noun: &str) -> Vec<&MapObject> {
        self.names.find_by_key(noun).filter_map(|name| self.get_object(name.get_object()?.id)).collect()
    }

    /// Returns the place or the rooms that `noun` names.
    pub(crate) fn find_locations(&self, noun: &str) -> Vec<MapObject> {
        let places: Vec<_> = self.names.find_by_key(noun).filter_map(|name| self.make_place(name)).collect();
        if places.is_empty() { self.find_rooms(noun).into_iter().cloned().collect() } else { places }
    }

    /// Returns the taught places as boxes of the robot's size.
    pub fn list_places(&self) -> Vec<Object> {
        self.names.iter().filter_map(|name| Some(self.make_place(name)?.object)).collect()
    }

    pub(crate) fn make_place(&self, name: &Name) -> Option<MapObject> {
        let Referent::Place(pose) = name.referent else { return None };
        let ([x, y, z], diameter, height) =
            (pose.position, 2.0 * self.parameters.robot_radius, self.parameters.robot_height);
        let object = Object {
            id: name.get_place_id(),
            label: "place".into(),
            score: 1.0,
            center: [x, y, z + height / 2.0],
            size: [diameter, diameter, height],
            yaw: pose.yaw,
            description: name.text.clone(),
        };
        Some(self.convert_object(&object, Origin::Place(pose)))
    }

    /// Returns the entries at the indices of all `groups`, each once, in descending order of score.
    pub(super) fn collect_entries<'a>(&self, groups: impl Iterator<Item = &'a Vec<usize>>) -> Vec<&MapObject> {
        let mut indices: Vec<usize> = groups.flatten().copied().collect();
        indices.sort();
        indices.dedup();
        indices.into_iter().map(|index| &self.objects.entries[index]).collect()
    }
}
