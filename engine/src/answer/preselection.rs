//! Preselects the input objects of a list model, so that the cost of a command is independent of the map size.

use groundcap_scene::{COLOURS, Grounder};
use rustc_hash::FxHashSet;

use super::Query;
use super::conditions::compute_largest_face_area;
use super::ranking::Extreme;
use crate::RobotPose;
use crate::map::{Map, MapObject, ModelError};
use crate::speech::words::WordList;
use crate::speech::{Bearing, Condition};

/// The minimum detection score of an object that is passed to the model.
const MIN_LIST_SCORE: f32 = 0.1;
/// The maximum number of candidate targets that are passed to the model, each with its anchors and neighbours.
const MAX_TARGET_COUNT: usize = 24;
const ANCHORS_PER_TARGET: usize = 2;
const MAX_ANCHOR_NOUN_COUNT: usize = 4;
/// With more anchors than this, the nearest anchor is searched only within the spatial index's range in metres.
const MAX_SCANNED_ANCHOR_COUNT: usize = 48;
const SPATIAL_INDEX_REACH: f64 = 4.0;
const MAX_NEIGHBOUR_GAP: f64 = 0.5;
const MAX_SELECTION_LENGTH: usize = 128;
/// The minimum relevance of a label that may match an unknown noun.
const MIN_RELEVANCE: f32 = 0.5;
/// Penalties that are added to a target's cost, which is its distance from its anchors in metres.
const ATTRIBUTE_COST: f64 = 8.0;
const LOW_SCORE_COST: f64 = 2.0;
const ROBOT_DISTANCE_COST: f64 = 0.01;
const DECISIVE_COST: f64 = 100.0;

/// The objects that match one noun of the phrase.
struct AnchorGroup<'a> {
    entries: Vec<&'a MapObject>,
    ids: FxHashSet<u32>,
    /// The weight of the distance to the nearest of these objects.
    weight: f64,
}

impl<G: Grounder> Map<G> {
    /// Ranks each storey's objects separately, because an anchor applies only to targets on its own storey.
    pub(super) fn rank_preselected_objects(
        &self,
        query: &Query,
        extreme: Option<&Extreme>,
        is_eligible: &dyn Fn(&MapObject) -> bool,
        robot: Option<RobotPose>,
    ) -> Result<Vec<MapObject>, ModelError> {
        let (text, max_length) = (self.to_model_text(query), self.get_max_list_length().unwrap_or(0));
        let targets = query.phrase.head.as_ref().map(|head| self.find_objects(head)).unwrap_or_default();
        let (targets, mut excluded): (Vec<_>, Vec<_>) = targets.into_iter().partition(|entry| is_eligible(entry));
        // The model receives "Anna's desk" as "the desk", so other desks are excluded from its input.
        for named in
            query.words.iter().filter(|word| !self.names.is_kind(word)).flat_map(|word| self.find_named_objects(word))
        {
            let is_distractor =
                |entry: &&MapObject| entry.object.id != named.object.id && !self.has_agreeing_label(query, entry);
            excluded.extend(self.find_objects(&named.object.label).into_iter().filter(is_distractor));
        }
        let excluded_ids: FxHashSet<u32> = excluded.iter().map(|entry| entry.object.id).collect();
        let mut ranked = Vec::new();
        for storey_index in 0..self.storey_count() {
            let is_usable = |entry: &MapObject| {
                entry.storey_index == storey_index
                    && entry.object.score >= MIN_LIST_SCORE
                    && !excluded_ids.contains(&entry.object.id)
            };
            let storey_targets: Vec<&MapObject> = targets.iter().copied().filter(|entry| is_usable(entry)).collect();
            if storey_targets.is_empty() && targets.first().is_some_and(|best| best.object.score >= MIN_LIST_SCORE) {
                continue;
            }
            let mut list: Vec<&MapObject> =
                self.all_objects().iter().filter(|entry| is_usable(entry)).take(max_length + 1).collect();
            if list.len() > max_length {
                list = self.preselect_candidates(query, &text, storey_targets, extreme, &is_usable, robot)?;
                list.truncate(max_length);
            }
            ranked.append(&mut self.rank_list(&list, &text)?);
        }
        Ok(ranked)
    }

    /// Returns whether more objects match the noun of `query` than are passed to the model.
    pub(super) fn has_unranked_targets(&self, query: &Query, robot: Option<RobotPose>) -> bool {
        let rooms = self.list_scope_rooms(query, robot);
        let is_usable = |entry: &MapObject| entry.object.score >= MIN_LIST_SCORE;
        let count_targets = |head: &String| {
            self.find_objects(head)
                .into_iter()
                .filter(|entry| is_usable(entry) && self.is_in_scope(entry, rooms.as_deref()))
                .count()
        };
        self.get_max_list_length().is_some_and(|length| self.all_objects().get(length).is_some_and(is_usable))
            && query.phrase.head.as_ref().is_none_or(|head| count_targets(head) > MAX_TARGET_COUNT)
    }

    /// Returns the lowest-cost `targets`, then their nearest anchors, then their neighbours.
    fn preselect_candidates<'a>(
        &'a self,
        query: &Query,
        text: &str,
        mut targets: Vec<&'a MapObject>,
        extreme: Option<&Extreme>,
        is_usable: &dyn Fn(&MapObject) -> bool,
        robot: Option<RobotPose>,
    ) -> Result<Vec<&'a MapObject>, ModelError> {
        let is_far = WordList::new("farthest furthest far away").find(&query.words).is_some();
        let make_group = |mut entries: Vec<&'a MapObject>, weight: f64| {
            entries
                .retain(|entry| is_usable(entry) && f64::from(entry.object.score) >= self.parameters.min_object_score);
            AnchorGroup { ids: entries.iter().map(|entry| entry.object.id).collect(), entries, weight }
        };
        let groups = query.phrase.conditions.iter().filter_map(|condition| match condition {
            Condition::Near(noun) => Some(make_group(self.find_objects(noun), 1.0)),
            Condition::Related(noun) => Some(make_group(self.find_objects(noun), if is_far { -1.0 } else { 1.0 })),
            _ => None,
        });
        let mut groups: Vec<AnchorGroup> = groups.take(MAX_ANCHOR_NOUN_COUNT).collect();
        if targets.is_empty() || query.phrase.conditions.contains(&Condition::Unknown) {
            let mut relevant = self.find_relevant_objects(text, MIN_RELEVANCE)?;
            let target_ids: FxHashSet<u32> = targets.iter().map(|entry| entry.object.id).collect();
            relevant.retain(|entry| {
                is_usable(entry)
                    && !groups
                        .iter()
                        .map(|group| &group.ids)
                        .chain([&target_ids])
                        .any(|ids| ids.contains(&entry.object.id))
            });
            if targets.is_empty() { targets = relevant } else { groups.push(make_group(relevant, 0.5)) }
        }
        groups.retain(|group| !group.entries.is_empty());

        let target_ids: FxHashSet<u32> = targets.iter().map(|entry| entry.object.id).collect();
        let compute_attribute_cost = make_attribute_cost(query);
        let compute_cost = |target: &MapObject| {
            let anchor_costs = groups.iter().map(|group| {
                let distances = self.list_nearby_anchors(group, target).map(|anchor| target.compute_distance(anchor));
                group.weight * distances.reduce(f64::min).unwrap_or(SPATIAL_INDEX_REACH)
            });
            let robot_cost = robot.map_or(0.0, |robot| {
                robot.measure_distance(&target.object)
                    * match query.bearing {
                        None => ROBOT_DISTANCE_COST,
                        Some(Bearing::Farthest) => -0.5,
                        Some(_) => 0.5,
                    }
            });
            let is_unlisted = f64::from(target.object.score) < self.parameters.min_object_score;
            anchor_costs.sum::<f64>()
                + robot_cost
                + compute_attribute_cost(target)
                + extreme.map_or(0.0, |extreme| extreme.compute_key(target))
                + LOW_SCORE_COST * f64::from(1.0 - target.object.score)
                + DECISIVE_COST * f64::from(is_unlisted)
        };
        let mut costs: Vec<(f64, &MapObject)> = targets.iter().map(|&target| (compute_cost(target), target)).collect();
        costs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let targets: Vec<&MapObject> = costs.iter().take(MAX_TARGET_COUNT).map(|&(_, target)| target).collect();

        let mut anchors: Vec<(usize, &MapObject)> = Vec::new();
        for (target, group) in targets.iter().flat_map(|target| groups.iter().map(move |group| (target, group))) {
            let mut near: Vec<&MapObject> = self.list_nearby_anchors(group, target).collect();
            near.sort_by(|a, b| target.compute_distance(a).total_cmp(&target.compute_distance(b)));
            anchors.extend(near.into_iter().take(ANCHORS_PER_TARGET).enumerate());
        }
        anchors.sort_by_key(|&(rank, _)| rank);
        let neighbours = targets.iter().flat_map(|&target| {
            self.list_nearby_objects(target)
                .filter(move |other| is_usable(other) && target.compute_gap(other) <= MAX_NEIGHBOUR_GAP)
        });
        let neighbours = neighbours.filter(|other| !target_ids.contains(&other.object.id));
        let mut selected_ids = FxHashSet::default();
        let selection = targets.iter().copied().chain(anchors.into_iter().map(|(_, anchor)| anchor)).chain(neighbours);
        Ok(selection.filter(|entry| selected_ids.insert(entry.object.id)).take(MAX_SELECTION_LENGTH).collect())
    }

    fn list_nearby_anchors<'a, 'b>(
        &'a self,
        group: &'b AnchorGroup<'a>,
        target: &MapObject,
    ) -> impl Iterator<Item = &'a MapObject> + use<'a, 'b, G> {
        let (is_scanned, target_id) = (group.entries.len() <= MAX_SCANNED_ANCHOR_COUNT, target.object.id);
        let indexed = (!is_scanned).then(|| self.list_nearby_objects(target)).into_iter().flatten();
        let scanned = group.entries.iter().copied().take_while(move |_| is_scanned);
        scanned
            .chain(indexed.filter(|entry| group.ids.contains(&entry.object.id)))
            .filter(move |entry| entry.object.id != target_id)
    }
}

/// Returns a cost function that is low for objects that match the adjectives before the noun.
fn make_attribute_cost(query: &Query) -> impl Fn(&MapObject) -> f64 {
    let adjectives = &query.words[..query.phrase.head_index];
    let has_any = |list: &'static str| WordList::new(list).find(adjectives).is_some();
    let colour_index = COLOURS.iter().position(|&colour| has_any(colour) || (colour == "grey" && has_any("gray")));
    let has_size = |condition: Condition| f64::from(query.phrase.conditions.contains(&condition));
    let size_sign = has_size(Condition::Small) - has_size(Condition::Large);
    let height_sign = f64::from(has_any("low lower lowest short shorter shortest"))
        - f64::from(has_any("tall taller tallest high higher highest"));
    let is_round = has_any("round circular oval");
    move |entry| {
        let colour_probability =
            colour_index.zip(entry.attributes.colours).map_or(0.0, |(index, colours)| colours[index]);
        let roundness = entry.attributes.roundness.filter(|_| is_round).unwrap_or(0.0);
        let top = entry.to_floor_box().center[2] + entry.aligned.size[2] / 2.0;
        let size = compute_largest_face_area(&entry.aligned).max(1e-4).ln();
        ATTRIBUTE_COST * (size_sign * size + height_sign * top - f64::from(colour_probability + roundness))
    }
}
