//! Answers questions about one object and about the robot's surroundings. These never move the robot.

use groundcap_scene::messages::{Intent, Object, Status};
use groundcap_scene::{COLOURS, Grounder};

use super::conditions::MAX_NEAR_GAP;
use super::selection::SIDE_HALF_ANGLE;
use super::wording::{add_indefinite_article, format_inventory, format_list, format_location_name, to_noun};
use super::{Outcome, Query};
use crate::RobotPose;
use crate::map::{Map, MapObject, ModelError};
use crate::speech::{Bearing, Relation, Topic};

/// An object with a score below this is reported as uncertain.
const MIN_CERTAIN_SCORE: f32 = 0.45;
/// The tolerance for boxes in contact, and the maximum gap between neighbours, in metres.
const CONTACT_TOLERANCE: f64 = 0.15;
const MAX_NEIGHBOUR_GAP: f64 = 0.7;
const MAX_FLAT_THICKNESS: f64 = 0.3;
/// The maximum distance in metres of "the thing on your left", and the cost in metres per radian from that direction.
pub(super) const MAX_VIEW_DISTANCE: f64 = 5.0;
const ANGLE_COST: f64 = 2.0;

impl<G: Grounder> Map<G> {
    /// Returns whether the score of `entry` reaches `MIN_CERTAIN_SCORE` and `is_unconfirmed` is false for it.
    pub(super) fn is_certain(&self, entry: &MapObject) -> bool {
        entry.object.score >= MIN_CERTAIN_SCORE && !self.is_unconfirmed(entry)
    }

    /// Answers "describe the thing on your left". Returns `None` if the phrase has a specific head noun.
    pub(super) fn describe_by_bearing(
        &self,
        query: &Query,
        robot: Option<RobotPose>,
    ) -> Result<Option<Outcome>, ModelError> {
        let Some(bearing) = query.bearing.filter(|_| query.is_generic()) else { return Ok(None) };
        let Some(robot) = robot else { return Ok(Some(make_unknown_pose_outcome())) };
        let mut outcome = self.report_set(
            format!("I see nothing {}", bearing.to_spoken()),
            &self.list_objects_in_view(robot, bearing),
            Intent::Question,
        )?;
        if let Some(object) = outcome.answer.candidates.first() {
            outcome.answer.reply = format_description(object);
            outcome.members.clear();
        }
        Ok(Some(outcome))
    }

    /// Returns the listed objects in one direction from the robot, by their distance and their angle from it.
    pub(super) fn list_objects_in_view(&self, robot: RobotPose, bearing: Bearing) -> Vec<MapObject> {
        let room = self.find_room_at(robot.position);
        let costs = self.listed_objects().filter_map(|entry| {
            let distance =
                Some(robot.measure_distance(&entry.object)).filter(|&distance| distance <= MAX_VIEW_DISTANCE)?;
            let angle = match bearing {
                Bearing::Nearest | Bearing::Farthest => 0.0,
                side => robot.measure_angle(side, &entry.object),
            };
            // Objects in other rooms are occluded by walls, unless the robot is within doorway distance.
            let is_visible = self.compare_storey(entry, Some(robot.position)) == crate::StoreyRelation::Same
                && (distance < 0.5 || room.is_none_or(|room| self.is_in_same_segment(entry, room)));
            let sign = if bearing == Bearing::Farthest { -1.0 } else { 1.0 };
            let cost = sign * distance + ANGLE_COST * angle + f64::from(1.0 - entry.object.score);
            (angle <= SIDE_HALF_ANGLE && distance > 0.0 && is_visible).then_some((cost, entry))
        });
        let mut costs: Vec<_> = costs.collect();
        costs.sort_by(|a, b| a.0.total_cmp(&b.0));
        costs.into_iter().map(|(_, entry)| entry.clone()).collect()
    }

    /// Answers "where are you".
    pub(super) fn report_position(&self, robot: Option<RobotPose>) -> Outcome {
        let Some(robot) = robot else { return make_unknown_pose_outcome() };
        let room = self.find_room_at(robot.position).filter(|room| room.object.label != "room");
        let nearest = self.list_objects_in_view(robot, Bearing::Nearest).into_iter().next();
        let parts = [
            room.map(|room| format!("in {}", format_location_name(&room.object))),
            nearest.map(|entry| format!("near {}", self.format_entry_name(&entry))),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        let reply = if parts.is_empty() {
            "I am near nothing that I know".into()
        } else {
            format!("I am {}", parts.join(", "))
        };
        Outcome::new(Status::NotACommand, Intent::Question, reply)
    }

    /// Answers the question `topic` about `target`, whose description is `described[0]`. Returns `None` if the default
    /// `found` reply answers it.
    pub(super) fn answer_object_question(
        &self,
        topic: Topic,
        target: &MapObject,
        described: &[Object],
    ) -> Result<Option<Outcome>, ModelError> {
        let name = self.format_entry_name(target);
        let reply = match topic {
            Topic::Surroundings(relation) => return self.report_surroundings(target, relation, &name).map(Some),
            Topic::Description if target.is_location() => {
                return self.report_surroundings(target, Relation::Inside, &name).map(Some);
            }
            Topic::Description => format_description(&described[0]),
            Topic::Colour => match self.get_colour_name(target, &described[0]) {
                Some(colour) => {
                    let label = &target.object.label;
                    let is_plural = name.ends_with(label) && label.ends_with('s') && !label.ends_with("ss");
                    format!("{} {} {colour}", capitalise_first_letter(&name), if is_plural { "are" } else { "is" })
                }
                None => format!("I cannot tell the colour of {name}"),
            },
            _ => return Ok(None),
        };
        let mut outcome = Outcome::new(Status::Found, Intent::Question, reply);
        outcome.answer.candidates = described.to_vec();
        Ok(Some(outcome))
    }

    /// Returns the location of `target`, such as " in the kitchen, next to the sink", or an empty string.
    pub(super) fn describe_location(&self, target: &MapObject) -> String {
        if target.is_location() {
            return String::new();
        }
        let room = self.list_room_entries().find(|room| room.object.label != "room" && self.is_in_room(target, room));
        let anchor =
            [(Relation::Under, "on"), (Relation::Beside, "next to")].into_iter().find_map(|(relation, words)| {
                let is_usable = |other: &&MapObject| {
                    self.is_certain(other)
                        && other.object.label != target.object.label
                        && to_noun(&other.object.label) != "object"
                        && (relation != Relation::Under || has_spatial_relation(target, Relation::On, other))
                };
                let anchor = self.list_related_objects(target, relation).into_iter().find(is_usable)?;
                Some(format!(" {words} {}", self.format_entry_name(anchor)))
            });
        let parts = [room.map(|room| format!(" in {}", format_location_name(&room.object))), anchor];
        parts.into_iter().flatten().collect::<Vec<_>>().join(",")
    }

    fn report_surroundings(&self, target: &MapObject, relation: Relation, name: &str) -> Result<Outcome, ModelError> {
        let mut related: Vec<MapObject> = self.list_related_objects(target, relation).into_iter().cloned().collect();
        let has_certain = related.iter().any(|entry| self.is_certain(entry));
        related.retain(|entry| !has_certain || self.is_certain(entry));
        let verb = if has_certain || related.is_empty() { "see" } else { "possibly see" };
        let objects = if related.is_empty() {
            "nothing".into()
        } else {
            format_inventory(related.iter().map(|entry| &entry.object))
        };
        self.report_set(format!("I {verb} {objects} {} {name}", relation.to_spoken()), &related, Intent::Question)
    }

    /// Returns the listed objects that have `relation` to `anchor`, nearest first.
    fn list_related_objects(&self, anchor: &MapObject, relation: Relation) -> Vec<&MapObject> {
        let mut related: Vec<&MapObject> =
            self.listed_objects().filter(|entry| self.is_related(entry, relation, anchor)).collect();
        related.sort_by(|a, b| a.compute_gap(anchor).total_cmp(&b.compute_gap(anchor)));
        related
    }

    pub(super) fn is_related(&self, entry: &MapObject, relation: Relation, anchor: &MapObject) -> bool {
        match relation {
            _ if entry.object.id == anchor.object.id || entry.storey_index != anchor.storey_index => false,
            _ if entry.compute_distance(anchor) > compute_proximity_radius(anchor) => false,
            Relation::Inside if anchor.is_location() => self.is_near(anchor, entry),
            _ if entry.is_location() => self.is_near(entry, anchor),
            Relation::Beside | Relation::Near => {
                has_spatial_relation(entry, relation, anchor) && self.is_in_same_segment(entry, anchor)
            }
            _ => has_spatial_relation(entry, relation, anchor),
        }
    }

    /// A model that grounds by tile measures no colour, but its description may name one.
    fn get_colour_name(&self, target: &MapObject, described: &Object) -> Option<String> {
        let Some(probabilities) = target.attributes.colours else {
            let before_noun = described
                .description
                .split(&described.label)
                .next()
                .filter(|_| described.description.contains(&described.label))?;
            let has_colour = !self.warnings().contains(&crate::MapWarning::NoColour);
            return before_noun.split(' ').find(|word| has_colour && COLOURS.contains(word)).map(String::from);
        };
        let mut colours: Vec<(f32, &str)> = probabilities.into_iter().zip(COLOURS).collect();
        colours.sort_by(|a, b| b.0.total_cmp(&a.0));
        let count = if colours[0].0 > 0.5 || colours[0].0 > 2.0 * colours[1].0 { 1 } else { 2 };
        Some(format_list(&colours[..count].iter().map(|(_, name)| name.to_string()).collect::<Vec<_>>(), "or"))
    }
}

/// Returns whether `entry` is on, under, above, inside, beside or near `anchor`.
fn has_spatial_relation(entry: &MapObject, relation: Relation, anchor: &MapObject) -> bool {
    let get_heights =
        |entry: &MapObject| [-0.5, 0.5].map(|side| entry.aligned.center[2] + side * entry.aligned.size[2]);
    let ([bottom, top], [anchor_bottom, anchor_top]) = (get_heights(entry), get_heights(anchor));
    let [x, y, _] = entry.aligned.center;
    let distance = anchor.aligned.compute_xy_distance([x, y]);
    let get_area = |entry: &MapObject| entry.aligned.size[0] * entry.aligned.size[1];
    let is_smaller = get_area(entry) < get_area(anchor);
    match relation {
        // A pillow on a sofa, or a book on a shelf, lies below the top of its support's box.
        Relation::On => {
            let is_at_top = (bottom - anchor_top).abs() <= CONTACT_TOLERANCE;
            distance <= 0.05
                && bottom > anchor_bottom + CONTACT_TOLERANCE.min((anchor_top - anchor_bottom) / 2.0)
                && (is_at_top || (is_smaller && bottom < anchor_top))
        }
        Relation::Under => {
            has_spatial_relation(anchor, Relation::On, entry)
                || (distance == 0.0 && top < anchor_top && !has_spatial_relation(entry, Relation::On, anchor))
        }
        Relation::Above => {
            entry.compute_gap(anchor) <= CONTACT_TOLERANCE && bottom > anchor_top - CONTACT_TOLERANCE && distance <= 0.3
        }
        Relation::Inside => {
            distance == 0.0
                && is_smaller
                && bottom > anchor_bottom - CONTACT_TOLERANCE
                && top < anchor_top + CONTACT_TOLERANCE
        }
        Relation::Near => entry.compute_gap(anchor) <= MAX_NEAR_GAP,
        Relation::Beside => {
            // A flat anchor, such as a window or a picture, may lie entirely above `entry`.
            let [width, depth, _] = anchor.aligned.size;
            let is_anchor_flat = width.min(depth) < MAX_FLAT_THICKNESS && width.max(depth) > 2.0 * width.min(depth);
            entry.compute_gap(anchor) <= MAX_NEIGHBOUR_GAP
                && bottom < anchor_top + CONTACT_TOLERANCE
                && (anchor_bottom < top + CONTACT_TOLERANCE || is_anchor_flat)
                && !has_spatial_relation(entry, Relation::On, anchor)
                && !has_spatial_relation(anchor, Relation::On, entry)
        }
    }
}

/// Returns the largest distance in metres between the centre of `anchor` and that of a related object.
pub(super) fn compute_proximity_radius(anchor: &MapObject) -> f64 {
    anchor.aligned.size[0] + anchor.aligned.size[1] + 3.0
}

fn format_description(object: &Object) -> String {
    let description = object.description.replace(" .", ".");
    match description.trim_end_matches('.').split(". ").map(capitalise_first_letter).collect::<Vec<_>>().join(". ") {
        text if text.is_empty() => format!("That is {}", add_indefinite_article(&to_noun(&object.label))),
        text if ["This ", "There ", "It "].iter().any(|start| text.starts_with(start)) => text,
        _ => format!("That is {}", description.trim_end_matches('.')),
    }
}

fn capitalise_first_letter(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

pub(super) fn make_unknown_pose_outcome() -> Outcome {
    Outcome::new(Status::NotACommand, Intent::Question, "I cannot answer that, as I do not know where I am")
}
