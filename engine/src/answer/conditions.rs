//! Verifies a match against the object map, because a model silently ignores the conditions that it cannot check.

use std::borrow::Cow;

use groundcap_scene::{Grounder, OrientedBox};

use super::Query;
use crate::RobotPose;
use crate::map::{Map, MapObject, MapWarning, OTHER_LABEL_IOU, Origin, StoreyRelation};
use crate::speech::Condition;
use crate::speech::names::{FURNITURE_KINDS, find_room_type, to_plain_text};
use crate::speech::nouns::matches_label;
use crate::speech::words::{COLOURS, is_adjective};

/// The maximum gap in metres between the boxes of two objects in a "near" relation.
pub(super) const MAX_NEAR_GAP: f64 = 1.5;
/// The minimum detection score of another object of the same class that counts as an alternative target.
const MIN_ALTERNATIVE_SCORE: f32 = 0.15;
/// The minimum detection score of an anchor near the target. An anchor elsewhere must reach `min_object_score`.
const MIN_ANCHOR_SCORE: f32 = 0.05;

#[derive(Default)]
pub struct ConditionReport {
    pub has_conflict: bool,
    pub has_unchecked_condition: bool,
    /// The clauses that are appended to the reply.
    pub notes: Vec<String>,
}

impl ConditionReport {
    fn add_unchecked_condition(&mut self, note: impl Into<String>) {
        let note = note.into();
        self.has_unchecked_condition = true;
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Condition {
    pub(super) fn to_storey(&self) -> Option<StoreyRelation> {
        match self {
            Self::Upstairs => Some(StoreyRelation::Upstairs),
            Self::Downstairs => Some(StoreyRelation::Downstairs),
            _ => None,
        }
    }
}

impl<G: Grounder> Map<G> {
    pub(super) fn has_agreeing_label(&self, query: &Query, candidate: &MapObject) -> bool {
        query.phrase.head.as_ref().is_some_and(|head| self.matches_noun(candidate, head))
    }

    /// Returns whether the noun of `query` and the label of `entry` are two classes of the model.
    pub(super) fn is_other_class(&self, query: &Query, entry: &MapObject) -> bool {
        let (label, classes) = (&entry.object.label, self.classes());
        query.phrase.head.as_ref().is_some_and(|noun| {
            label != noun && classes.contains(label) && classes.contains(noun) && !self.has_taught_name(entry, noun)
        })
    }

    /// Returns whether the noun of `query` is a name that was taught for `target`.
    pub(super) fn is_taught(&self, query: &Query, target: &MapObject) -> bool {
        query.phrase.head.as_ref().is_some_and(|noun| {
            self.has_taught_name(target, noun)
                || (target.is_location() && self.names.find_by_key(noun).next().is_some())
        })
    }

    pub(super) fn has_competing_label(&self, query: &Query, target: &MapObject) -> bool {
        let is_competitor = |other: &MapObject| {
            other.object.id != target.object.id
                && f64::from(other.object.score) >= self.parameters.min_object_score
                && other.aligned.compute_hull_iou(&target.aligned) > OTHER_LABEL_IOU
                && !self.has_agreeing_label(query, other)
        };
        let is_alias = query.phrase.head.as_ref().is_some_and(|noun| !self.has_main_label(target, noun));
        !target.is_location()
            && !self.is_taught(query, target)
            && (is_alias || self.list_nearby_objects(target).any(is_competitor))
    }

    /// Returns whether `noun` matches one of the model's classes.
    pub(super) fn is_detectable(&self, noun: &str) -> bool {
        self.classes().iter().any(|class| matches_label(noun, class, self.classes()))
    }

    /// Returns the objects and rooms other than `target` that match the noun of `query`, on its storey and in its room
    /// scope.
    fn list_alternatives(&self, query: &Query, target: &MapObject, min_score: f32) -> Vec<Cow<'_, MapObject>> {
        let mut others = query.phrase.head.as_ref().map(|noun| self.find_anchors(noun, min_score)).unwrap_or_default();
        let rooms = self.list_scope_rooms(query, None);
        others.retain(|other| {
            other.object.id != target.object.id
                && other.storey_index == target.storey_index
                && self.is_in_scope(other, rooms.as_deref())
        });
        others
    }

    pub(super) fn has_alternative(&self, query: &Query, target: &MapObject) -> bool {
        !self.list_alternatives(query, target, MIN_ALTERNATIVE_SCORE).is_empty()
    }

    /// Returns whether `anchor` is near the object or place `entry`, or inside the room `entry`.
    pub(super) fn is_near(&self, entry: &MapObject, anchor: &MapObject) -> bool {
        match entry.origin {
            Origin::Room(_) if !anchor.is_location() => self.is_in_room(anchor, entry),
            _ => {
                let max_distance = MAX_NEAR_GAP
                    + [entry, anchor].map(|entry| entry.aligned.size[0] + entry.aligned.size[1]).iter().sum::<f64>();
                entry.storey_index == anchor.storey_index
                    && entry.compute_distance(anchor) <= max_distance
                    && entry.compute_gap(anchor) <= MAX_NEAR_GAP
            }
        }
    }

    pub(super) fn check_conditions(
        &self,
        query: &Query,
        target: &MapObject,
        robot: Option<RobotPose>,
    ) -> ConditionReport {
        let (mut report, min_listed_score) = (ConditionReport::default(), self.parameters.min_object_score as f32);
        for condition in &query.phrase.conditions {
            match condition {
                Condition::Near(name) | Condition::Related(name) => {
                    let mut anchors = self.find_anchors(name, MIN_ANCHOR_SCORE);
                    anchors.retain(|other| {
                        other.object.id != target.object.id && other.storey_index == target.storey_index
                    });
                    if anchors.iter().any(|anchor| self.is_near(target, anchor)) {
                        continue;
                    }
                    match anchors.iter().find(|anchor| anchor.object.score >= min_listed_score) {
                        None => report.add_unchecked_condition(format!("I see no {}", to_plain_text(name))),
                        Some(_) => report.has_conflict |= matches!(condition, Condition::Near(_)),
                    }
                }
                Condition::Upstairs | Condition::Downstairs => {
                    report.has_conflict |=
                        condition.to_storey() != Some(self.compare_storey(target, robot.map(|robot| robot.position)));
                }
                Condition::Small | Condition::Large => {
                    let sign = if *condition == Condition::Large { 1.0 } else { -1.0 };
                    let get_key = |object: &MapObject| sign * compute_largest_face_area(&object.object.bounds());
                    let others = self.list_alternatives(query, target, min_listed_score);
                    report.has_unchecked_condition |= others.iter().any(|other| get_key(other) > get_key(target));
                }
                Condition::Conjunct => report.has_conflict = true,
                Condition::Unknown => report.has_unchecked_condition = true,
            }
        }
        self.check_room(query, target, robot, &mut report);
        // An untaught possessive such as "Bob's desk" must not match the object named "Anna's desk".
        let has_owner = query.words[..query.phrase.head_index].iter().any(|word| word == "my" || word.ends_with("'s"));
        report.has_conflict |= has_owner && self.names.find_by_object(target.object.id).any(|name| !name.is_kind);
        // The phrase is unverified if the target is a room, or if the model has no list interface and lacks the label.
        let is_unread = target.is_location()
            || (self.get_max_list_length().is_none()
                && query.phrase.head.as_ref().is_some_and(|noun| !self.is_detectable(noun)));
        let has_relation = query.phrase.conditions.iter().any(|condition| matches!(condition, Condition::Related(_)));
        let has_adjective = query.words[..query.phrase.head_index].iter().any(|word| is_adjective(word));
        report.has_unchecked_condition |= is_unread && (has_relation || has_adjective);
        if COLOURS.find(&query.words).is_some() && self.warnings().contains(&MapWarning::NoColour) {
            report.add_unchecked_condition("my map has no colour");
        }
        if query.bearing.is_some() && query.request.has_maneuvers {
            report.add_unchecked_condition("I could not check the direction");
        }
        report.has_unchecked_condition |= query.bearing.is_some() && robot.is_none();
        report
    }

    /// A room noun that remains in the phrase is absent from the map, so the target must not be in a room of another
    /// type.
    fn check_room(&self, query: &Query, target: &MapObject, robot: Option<RobotPose>, report: &mut ConditionReport) {
        if query.room.is_some() && self.list_scope_rooms(query, robot).is_none() {
            report.add_unchecked_condition("I do not know which room I am in");
        }
        let is_missing_room = |&(index, word): &(usize, &String)| {
            let is_kind = index < query.phrase.head_index && FURNITURE_KINDS.contains(word);
            index != query.phrase.head_index
                && !is_kind
                && find_room_type(word).is_some()
                && self.find_rooms(word).is_empty()
        };
        if let Some((_, noun)) = query.words.iter().enumerate().find(is_missing_room) {
            report.add_unchecked_condition(format!("I see no {}", to_plain_text(noun)));
            report.has_conflict |=
                self.list_room_entries().any(|room| room.object.label != "room" && self.is_in_room(target, room));
        }
    }
}

/// Returns the area of the largest face. Unlike a volume, it does not depend on the thickness of a flat object's box.
pub fn compute_largest_face_area(bounds: &OrientedBox) -> f64 {
    let [x, y, z] = bounds.size;
    (x * y).max(y * z).max(x * z)
}
