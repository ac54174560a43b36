//! Grounds texts in a map's objects and describes them, in one list or per tile, depending on the model.

use groundcap_scene::messages::Object;
use groundcap_scene::{Detection, Grounder};
use rustc_hash::FxHashSet;

use super::objects::{Origin, SAME_OBJECT_IOU, sort_by_score};
use super::{Map, MapObject, ModelError, PlacedTile, tile};
use crate::answer::wording::add_indefinite_article;

/// The maximum length of a list that is passed to the model without preselection.
const MAX_WHOLE_LIST_LENGTH: usize = 192;
/// Longer lists are described in squares of this side, each with the objects up to the margin around it, in metres.
const DESCRIPTION_SQUARE_SIDE: f64 = 6.0;
const DESCRIPTION_MARGIN: f64 = 3.0;

impl<G: Grounder> Map<G> {
    /// Returns the model's maximum list length, or `None` if it grounds by tile.
    pub(crate) fn get_max_list_length(&self) -> Option<usize> {
        self.model.profile().max_list_length.map(|length| length.min(MAX_WHOLE_LIST_LENGTH))
    }

    /// Returns `entries` with their scores for `text`, in descending order of score.
    pub(crate) fn rank_list(&self, entries: &[&MapObject], text: &str) -> Result<Vec<MapObject>, ModelError> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let scores = ModelError::catch_model_error(|| self.model.ground_list(&self.to_model_list(entries), text))?;
        let scored = entries.iter().zip(scores).filter(|(_, score)| score.is_finite());
        let mut ranked: Vec<_> = scored.map(|(entry, score)| entry.with_score(score.clamp(0.0, 1.0))).collect();
        sort_by_score(&mut ranked);
        Ok(ranked)
    }

    /// Returns the objects with a label whose relevance to `text` is at least `min_relevance`.
    pub(crate) fn find_relevant_objects(&self, text: &str, min_relevance: f32) -> Result<Vec<&MapObject>, ModelError> {
        let labels: Vec<&str> = self.objects.indices_by_label.keys().map(String::as_str).collect();
        let relevances = ModelError::catch_model_error(|| self.model.score_labels(text, &labels))?;
        let groups = self.objects.indices_by_label.values().zip(relevances);
        Ok(self
            .collect_entries(groups.filter(|(_, relevance)| *relevance >= min_relevance).map(|(indices, _)| indices)))
    }

    /// Returns the objects that may match `text`, by descending score. Listed objects keep their map ids.
    pub(crate) fn rank_tiles(&self, text: &str) -> Result<Vec<MapObject>, ModelError> {
        // A model compares the scenes of one call, so each storey gets its own call: anchors do not apply across
        // storeys.
        let mut results = Vec::new();
        for tiles in self.tiles.chunk_by(|a, b| a.storey_index == b.storey_index) {
            let scenes: Vec<&G::Scene> = tiles.iter().map(|placed| &placed.tile.scene).collect();
            let mut storey_results = ModelError::catch_model_error(|| self.model.ground(&scenes, text))?;
            storey_results.resize_with(scenes.len(), Vec::new);
            results.append(&mut storey_results);
        }
        let detections = results.iter().enumerate().flat_map(|(tile_index, detections)| {
            detections
                .iter()
                .filter(|detection| tile::is_finite(detection))
                .map(move |detection| (tile_index, detection))
        });
        let (mut ranked, mut matched_ids) = (self.merge_detections(detections), FxHashSet::default());
        for candidate in &mut ranked {
            let score_match = |known: &MapObject| {
                let iou = known.aligned.compute_hull_iou(&candidate.aligned);
                let label_bonus = if known.object.label == candidate.object.label { 0.5 } else { 0.0 };
                (iou > SAME_OBJECT_IOU && !matched_ids.contains(&known.object.id)).then_some(iou + label_bonus)
            };
            let matches =
                self.objects.list_nearby_objects(candidate).filter_map(|known| Some((known, score_match(known)?)));
            let Some((known, _)) = matches.max_by(|a, b| a.1.total_cmp(&b.1)) else { continue };
            matched_ids.insert(known.object.id);
            candidate.object.id = known.object.id;
            if matches!(known.origin, Origin::External) {
                *candidate = known.with_score(candidate.object.score);
            } else if known.object.label == candidate.object.label {
                candidate.origin = known.origin.clone();
            }
        }
        Ok(ranked)
    }

    /// Returns the objects of `entries`, with their descriptions. A named object's description is its name.
    pub(crate) fn describe(&self, entries: &[MapObject]) -> Result<Vec<Object>, ModelError> {
        let mut objects: Vec<Object> = entries.iter().map(|entry| entry.object.clone()).collect();
        let mut groups: Vec<([i64; 3], usize)> = Vec::new();
        let max_list_length = self.get_max_list_length();
        let is_whole_list = max_list_length.is_some_and(|length| self.listed_objects().nth(length).is_none());
        for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| !entry.is_location()) {
            let [x, y, _] =
                entry.aligned.center.map(|coordinate| (coordinate / DESCRIPTION_SQUARE_SIDE).floor() as i64);
            match (self.names.find_by_object(entry.object.id).next(), &entry.origin) {
                (Some(name), _) => objects[index].description.clone_from(&name.text),
                _ if is_whole_list => groups.push(([0, 0, entry.storey_index as i64], index)),
                _ if max_list_length.is_some() => groups.push(([x, y, entry.storey_index as i64], index)),
                (_, Origin::Tile(tile_index, _)) => groups.push(([*tile_index as i64; 3], index)),
                _ => objects[index].description = add_indefinite_article(&entry.object.label),
            }
        }
        groups.sort_unstable();
        for group in groups.chunk_by(|a, b| a.0 == b.0) {
            let subjects: Vec<&MapObject> = group.iter().map(|&(_, index)| &entries[index]).collect();
            let descriptions = match max_list_length {
                Some(_) => {
                    self.describe_listed_objects(&subjects, (!is_whole_list).then_some([group[0].0[0], group[0].0[1]]))?
                }
                None => {
                    let detections: Vec<_> = subjects.iter().filter_map(|entry| entry.get_detection()).collect();
                    self.tiles[group[0].0[0] as usize].tile.describe(&self.model, &detections)?
                }
            };
            group.iter().zip(descriptions).for_each(|(&(_, index), text)| objects[index].description = text);
        }
        Ok(objects)
    }

    /// Describes `subjects` among the listed objects of their storey: those around `square`, or all if it is `None`.
    fn describe_listed_objects(
        &self,
        subjects: &[&MapObject],
        square: Option<[i64; 2]>,
    ) -> Result<Vec<String>, ModelError> {
        let is_near = |entry: &MapObject, square: [i64; 2]| {
            let get_offset =
                |axis: usize| entry.aligned.center[axis] - (square[axis] as f64 + 0.5) * DESCRIPTION_SQUARE_SIDE;
            (0..2).all(|axis| get_offset(axis).abs() < DESCRIPTION_SQUARE_SIDE / 2.0 + DESCRIPTION_MARGIN)
        };
        let is_context = |entry: &&MapObject| {
            entry.storey_index == subjects[0].storey_index && square.is_none_or(|square| is_near(entry, square))
        };
        let mut context: Vec<&MapObject> = self.listed_objects().filter(is_context).collect();
        let find_or_append = |subject: &&MapObject| {
            let id = subject.object.id;
            context.iter().position(|entry| entry.object.id == id).unwrap_or_else(|| {
                // A candidate's score is its grounding score for the command, not its detection score.
                context.extend(self.get_object(id));
                context.len().saturating_sub(1)
            })
        };
        let indices: Vec<usize> = subjects.iter().map(find_or_append).collect();
        ModelError::catch_model_error(|| self.model.describe_list(&self.to_model_list(&context), &indices))
    }

    /// Precomputes the descriptions of objects below `min_object_score`, which may become candidates of a command. It
    /// runs tile by tile while `is_idle` returns true. A failure is reported when such a command arrives.
    pub(crate) fn precompute_descriptions(&self, is_idle: impl Fn() -> bool) {
        let is_needed = self.get_max_list_length().is_none();
        for PlacedTile { tile, .. } in self.tiles.iter().take_while(|_| is_needed && is_idle()) {
            tile.describe(&self.model, &tile.objects.iter().collect::<Vec<_>>()).ok();
        }
    }
}

impl MapObject {
    pub fn with_score(&self, score: f32) -> Self {
        let mut entry = self.clone();
        entry.object.score = score;
        entry
    }

    fn get_detection(&self) -> Option<&Detection> {
        if let Origin::Tile(_, detection) = &self.origin { Some(detection) } else { None }
    }
}
