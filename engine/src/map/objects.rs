//! A map's object list, merged from all tiles and from external detectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use groundcap_scene::messages::{Goal, Object};
use groundcap_scene::{Attributes, Detection, Grounder, ListedObject, OrientedBox};
use rustc_hash::{FxHashMap, FxHashSet};

use super::spatial_index::SpatialIndex;
use super::tracks::FIRST_UNTRACKED_ID;
use super::{Map, PlacedTile};
use crate::speech::names::to_plain_text;
use crate::speech::nouns::matches_label;

/// The margin in metres around a tile's core in which it also reports objects, so that none is lost at a seam.
const SEAM_MARGIN: f64 = 0.15;
/// The IoU thresholds for merging boxes: `SAME_OBJECT_IOU` across tiles, texts or detectors, and `SAME_BOX_IOU` within
/// one source.
pub const SAME_OBJECT_IOU: f64 = 0.25;
const SAME_BOX_IOU: f64 = 0.6;
/// The IoU threshold for merging boxes with conflicting labels. A chair under a table stays below it.
pub const OTHER_LABEL_IOU: f64 = 1.0 / 3.0;
/// The probability of the model's own label for an object, relative to that of another detector with an equal score.
const ALIAS_PROBABILITY: f32 = 0.5;
/// The radius in metres around each box of an external detector that is assumed to be in its field of view.
const DETECTOR_VIEW_RADIUS: f64 = 2.0;
/// The centre of a flat object, such as a rug, or a robot's origin may lie this many metres below its floor.
const MAX_DEPTH: f64 = 0.3;

/// An object, a room or a place.
#[derive(Clone)]
pub(crate) struct MapObject {
    /// The object in the target frame, without its description.
    pub object: Object,
    /// The box in the aligned frame.
    pub aligned: OrientedBox,
    /// The z of the floor under the entry, in the aligned frame.
    pub floor_height: f64,
    pub storey_index: usize,
    pub attributes: Attributes,
    /// The labels from external detectors that conflict with the entry's own label.
    pub aliases: Vec<String>,
    pub origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Origin {
    /// The index of the tile, and the model's detection in it.
    Tile(usize, Arc<Detection>),
    /// An external detector, or the stored box of a named object.
    External,
    /// The ids of its cells in the segmentation.
    Room(Arc<[u32]>),
    Place(Goal),
}

#[derive(Default)]
pub struct ObjectList {
    /// The entries, in descending order of score.
    pub entries: Vec<MapObject>,
    spatial_index: SpatialIndex,
    index_by_id: FxHashMap<u32, usize>,
    /// The entry indices of each label and alias, in ascending order.
    pub indices_by_label: BTreeMap<String, Vec<usize>>,
    /// The labels that other detectors have reported.
    pub external_labels: FxHashSet<String>,
}

impl ObjectList {
    pub fn new(mut entries: Vec<MapObject>, external_labels: FxHashSet<String>) -> Self {
        sort_by_score(&mut entries);
        let mut indices_by_label = BTreeMap::<String, Vec<usize>>::new();
        for (index, entry) in entries.iter().enumerate() {
            entry.list_labels().for_each(|label| indices_by_label.entry(label.into()).or_default().push(index));
        }
        Self {
            spatial_index: SpatialIndex::new(entries.iter().map(|entry| &entry.aligned)),
            index_by_id: entries.iter().map(|entry| entry.object.id).zip(0..).collect(),
            indices_by_label,
            external_labels,
            entries,
        }
    }

    pub fn get(&self, id: u32) -> Option<&MapObject> {
        self.index_by_id.get(&id).map(|&index| &self.entries[index])
    }

    /// Returns the entries on the storey of `entry` whose centres are within 2 m of its centre, and possibly farther
    /// ones.
    pub fn list_nearby_objects<'a>(&'a self, entry: &MapObject) -> impl Iterator<Item = &'a MapObject> + use<'a> {
        let storey_index = entry.storey_index;
        let near = self.spatial_index.list_nearby_objects(&entry.aligned).map(|index| &self.entries[index]);
        near.filter(move |other| other.storey_index == storey_index)
    }
}

impl MapObject {
    pub fn is_location(&self) -> bool {
        matches!(self.origin, Origin::Room(_) | Origin::Place(_))
    }

    pub fn list_labels(&self) -> impl Iterator<Item = &str> {
        [&self.object.label].into_iter().chain(&self.aliases).map(String::as_str)
    }

    /// Returns the entry's box, with z relative to the floor.
    pub fn to_floor_box(&self) -> OrientedBox {
        let [x, y, z] = self.aligned.center;
        OrientedBox { center: [x, y, z - self.floor_height], ..self.aligned }
    }

    /// Returns the distance between the two centres in the xy plane.
    pub fn compute_distance(&self, other: &Self) -> f64 {
        let [x, y] = [0, 1].map(|axis| self.aligned.center[axis] - other.aligned.center[axis]);
        (x * x + y * y).sqrt()
    }

    /// Returns the gap between the two boxes in the xy plane, or 0 if one contains a corner or the centre of the other.
    pub fn compute_gap(&self, other: &Self) -> f64 {
        let measure_from_corners = |from: &OrientedBox, to: &OrientedBox| {
            let (sin, cos) = from.yaw.sin_cos();
            let offsets = [[0.0, 0.0], [0.5, 0.5], [0.5, -0.5], [-0.5, 0.5], [-0.5, -0.5]]
                .map(|[x, y]| [x * from.size[0], y * from.size[1]]);
            let distances = offsets.map(|[x, y]| {
                to.compute_xy_distance([from.center[0] + x * cos - y * sin, from.center[1] + x * sin + y * cos])
            });
            distances.into_iter().fold(f64::INFINITY, f64::min)
        };
        measure_from_corners(&self.aligned, &other.aligned).min(measure_from_corners(&other.aligned, &self.aligned))
    }

    fn contains_center(&self, other: &Self) -> bool {
        let ([x, y, z], bounds) = (other.aligned.center, &self.aligned);
        bounds.compute_xy_distance([x, y]) == 0.0 && (bounds.center[2] - z).abs() < bounds.size[2] / 2.0
    }

    /// Returns whether both entries are the same object: with two labels, or from two sources that may each cover only
    /// a part.
    fn is_duplicate_of(&self, other: &Self, classes: &[String]) -> bool {
        let iou = self.aligned.compute_hull_iou(&other.aligned);
        let (label, other_label) = (&self.object.label, &other.object.label);
        let is_nested = || self.contains_center(other) || other.contains_center(self);
        match (&self.origin, &other.origin) {
            (Origin::Tile(a, _), Origin::Tile(b, _)) if a != b => {
                iou > SAME_OBJECT_IOU || (label == other_label && is_nested())
            }
            (Origin::Tile(..), Origin::Tile(..)) | (Origin::External, Origin::External) => iou > SAME_BOX_IOU,
            _ => {
                iou > OTHER_LABEL_IOU
                    || ((iou > SAME_OBJECT_IOU || is_nested() || self.is_on_same_wall_as(other))
                        && are_similar_labels(label, other_label, classes))
            }
        }
    }

    /// Two boxes of one flat object can be offset by their thickness, and so not overlap.
    fn is_on_same_wall_as(&self, other: &Self) -> bool {
        let is_flat = |entry: &Self| entry.aligned.size.iter().any(|&side| side < 0.15);
        (is_flat(self) || is_flat(other)) && super::tracks::compute_shift(&self.object, &other.object) < 0.25
    }

    /// Merges the additional information of `duplicate` into this external detection.
    fn merge_duplicate(&mut self, duplicate: MapObject, min_alias_score: f32, classes: &[String]) {
        let Object { label, score, yaw, .. } = duplicate.object;
        if !are_similar_labels(&label, &self.object.label, classes) {
            if score >= min_alias_score && !self.aliases.contains(&label) {
                self.attributes
                    .other_labels
                    .push((label.clone(), ALIAS_PROBABILITY * (score / self.object.score).min(1.0)));
                self.aliases.push(label);
            }
            return;
        }
        self.object.score = self.object.score.max(score);
        if duplicate.attributes.has_front && !self.attributes.has_front && score >= min_alias_score {
            let quarter_turns = ((yaw - self.object.yaw) / std::f64::consts::FRAC_PI_2).round();
            if quarter_turns.rem_euclid(2.0) == 1.0 {
                self.aligned.size.swap(0, 1);
            }
            let rotate_yaw = |yaw: f64| (yaw + quarter_turns * std::f64::consts::FRAC_PI_2).sin_cos();
            let [target_yaw, aligned_yaw] =
                [self.object.yaw, self.aligned.yaw].map(rotate_yaw).map(|(sin, cos)| sin.atan2(cos));
            (self.object.yaw, self.aligned.yaw, self.object.size) = (target_yaw, aligned_yaw, self.aligned.size);
            self.attributes.has_front = true;
        }
    }
}

impl<G: Grounder> Map<G> {
    /// Converts the detections of all tiles, each with its tile's index, and removes duplicates. Sorts them by score.
    pub(super) fn merge_detections<'a>(
        &self,
        detections: impl Iterator<Item = (usize, &'a Detection)>,
    ) -> Vec<MapObject> {
        let mut entries: Vec<_> =
            detections.filter_map(|(tile_index, detection)| self.convert_detection(tile_index, detection)).collect();
        sort_by_score(&mut entries);
        self.merge_entries(entries)
    }

    /// Returns whether only the model reports `entry`, although an external detector has reported its label and any box
    /// within `DETECTOR_VIEW_RADIUS` of it.
    pub(crate) fn is_unconfirmed(&self, entry: &MapObject) -> bool {
        let is_external_neighbour = |other: &MapObject| {
            matches!(other.origin, Origin::External) && entry.compute_distance(other) <= DETECTOR_VIEW_RADIUS
        };
        matches!(entry.origin, Origin::Tile(..))
            && self.objects.external_labels.contains(&entry.object.label)
            && self.names.find_by_object(entry.object.id).next().is_none()
            && self.list_nearby_objects(entry).any(is_external_neighbour)
    }

    /// Merges each entry into an earlier duplicate, if it has one.
    pub(super) fn merge_entries(&self, entries: Vec<MapObject>) -> Vec<MapObject> {
        let (mut kept, mut spatial_index) = (Vec::<MapObject>::new(), SpatialIndex::default());
        for entry in entries {
            let duplicates = spatial_index
                .list_nearby_objects(&entry.aligned)
                .filter(|&index| entry.is_duplicate_of(&kept[index], self.classes()));
            let get_iou = |&index: &usize| kept[index].aligned.compute_hull_iou(&entry.aligned);
            match duplicates.max_by(|a, b| get_iou(a).total_cmp(&get_iou(b))) {
                Some(index) if matches!(kept[index].origin, Origin::External) => {
                    kept[index].merge_duplicate(entry, self.parameters.min_object_score as f32, self.classes());
                }
                Some(_) => {}
                None => {
                    spatial_index.insert(&entry.aligned, kept.len());
                    kept.push(entry);
                }
            }
        }
        kept
    }

    /// Returns `None` for a detection whose centre lies in another tile's region.
    fn convert_detection(&self, tile_index: usize, detection: &Detection) -> Option<MapObject> {
        let PlacedTile { storey_index, region, tile, .. } = &self.tiles[tile_index];
        let (grid, bounds) = (self.building.storeys[*storey_index].grid, tile.to_storey_box(&detection.bounds));
        let column = [0, 1].map(|axis| grid.to_voxels(bounds.center[axis]));
        region.core.expand(grid.to_voxels(SEAM_MARGIN)).contains(column).then(|| {
            let origin = Origin::Tile(tile_index, Arc::new(detection.clone()));
            let mut entry = self.make_entry(*storey_index, bounds, &detection.label, detection.score, origin);
            entry.object.id =
                FIRST_UNTRACKED_ID + ((tile.serial << 10) | (detection.query as u32 % 1024)) % FIRST_UNTRACKED_ID;
            MapObject { attributes: detection.attributes.clone(), ..entry }
        })
    }

    /// `bounds` is in the aligned frame, with z measured from the floor.
    pub(super) fn make_entry(
        &self,
        storey_index: usize,
        bounds: OrientedBox,
        label: &str,
        score: f32,
        origin: Origin,
    ) -> MapObject {
        let [x, y, z] = bounds.center;
        let floor_height = self.building.storeys[storey_index].get_floor_height([x, y]);
        let aligned = OrientedBox { center: [x, y, z + floor_height], ..bounds };
        let object = Object {
            label: label.into(),
            score: score.clamp(0.0, 1.0),
            center: self.building.to_target_point(aligned.center),
            size: aligned.size,
            yaw: self.building.to_target_yaw(aligned.yaw),
            ..Object::default()
        };
        MapObject {
            object,
            aligned,
            floor_height,
            storey_index,
            attributes: Attributes::default(),
            aliases: Vec::new(),
            origin,
        }
    }

    /// Converts an object of the target frame.
    pub(super) fn convert_object(&self, object: &Object, origin: Origin) -> MapObject {
        let (storey_index, position) = self.locate_point(object.center);
        let center = self.building.to_aligned_point(object.center);
        MapObject {
            object: object.clone(),
            aligned: OrientedBox { center, size: object.size, yaw: self.building.to_aligned_yaw(object.yaw) },
            floor_height: self.building.storeys[storey_index].get_floor_height(position),
            storey_index,
            attributes: Attributes::default(),
            aliases: Vec::new(),
            origin,
        }
    }

    /// Returns the storey of a point of the target frame, and its position on the aligned plan.
    pub(super) fn locate_point(&self, point: [f64; 3]) -> (usize, [f64; 2]) {
        let [x, y, z] = self.building.to_aligned_point(point);
        let storey_index =
            self.building.storeys.iter().rposition(|storey| storey.get_floor_height([x, y]) < z + MAX_DEPTH);
        (storey_index.unwrap_or(0), [x, y])
    }

    /// Returns the index of the tile whose region contains `entry`.
    pub(super) fn find_tile(&self, entry: &MapObject) -> Option<usize> {
        let [x, y, _] = entry.aligned.center;
        let column = self.building.storeys[entry.storey_index].grid.locate_column([x, y]);
        self.tiles
            .iter()
            .position(|placed| placed.storey_index == entry.storey_index && placed.region.core.contains(column))
    }

    /// Converts `entries`, which are on one storey, for the model. The names of kinds become labels.
    pub(super) fn to_model_list(&self, entries: &[&MapObject]) -> Vec<ListedObject> {
        let convert_entry = |entry: &&MapObject| {
            let (bounds, mut attributes) = (entry.to_floor_box(), entry.attributes.clone());
            let kinds = self.names.find_by_object(entry.object.id).filter(|name| name.is_kind);
            attributes.other_labels.extend(kinds.map(|name| (to_plain_text(&name.key), 1.0)));
            ListedObject { bounds, label: entry.object.label.clone(), score: entry.object.score, attributes }
        };
        entries.iter().map(convert_entry).collect()
    }
}

pub fn sort_by_score(entries: &mut [MapObject]) {
    entries.sort_by(|a, b| b.object.score.total_cmp(&a.object.score));
}

fn are_similar_labels(a: &str, b: &str, classes: &[String]) -> bool {
    a == b || matches_label(a, b, classes) || matches_label(b, a, classes)
}
