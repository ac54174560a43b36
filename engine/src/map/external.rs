//! An external detector's boxes: validated, tracked across messages, and dropped once the cloud no longer supports
//! them.

use groundcap_scene::messages::Object;
use groundcap_scene::{Attributes, Grounder, OrientedBox};
use nalgebra::Isometry3;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::objects::Origin;
use super::spatial_index::SpatialIndex;
use super::tracks::{compute_shift, transform_object};
use super::{Map, MapObject, ModelError};
use crate::limits::{MAX_EXTERNAL_LABELS, MAX_EXTERNAL_OBJECTS, MAX_NAME_CHARACTERS};
use crate::speech::nouns::normalise_label;
use crate::speech::words::normalise_text;

/// The range of a box's sides in metres. A shorter side is clamped to the minimum, and a longer one is rejected.
const MIN_SIDE: f64 = 0.02;
const MAX_SIDE: f64 = 20.0;
const MAX_COORDINATE: f64 = 1e8;
/// Some detectors, such as DOPE, leave the score at 0.
const DEFAULT_SCORE: f32 = 0.9;
/// A box matches a track of the same label with an IoU of at least `SAME_LABEL_IOU` or a shift of at most
/// `SAME_LABEL_SHIFT` metres. A different label requires `OTHER_LABEL_IOU`.
const SAME_LABEL_IOU: f64 = 0.2;
const SAME_LABEL_SHIFT: f64 = 0.2;
const OTHER_LABEL_IOU: f64 = 0.5;
/// The weight of a new box in the moving average of its track.
const SMOOTHING: f64 = 0.5;
const VOTE_DECAY: f32 = 0.9;
const MAX_VOTE_COUNT: usize = 4;
/// Points within this many metres of a box's bottom belong to the supporting surface.
const SUPPORT_THICKNESS: f64 = 0.04;
const MIN_POINT_COUNT: usize = 3;
const MAX_SAMPLE_COUNT: usize = 16;
/// An object counts as removed if less than this fraction of its sampled points still have a point within the
/// tolerance.
const MIN_REMAINING_FRACTION: f64 = 0.3;
const POINT_TOLERANCE: f64 = 0.1;
/// The minimum side in metres of a box whose emptiness can be verified against the cloud.
const MIN_VISIBLE_SIDE: f64 = 0.15;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DetectionError {
    #[error("the label {0:.70?} is not a name of 1 to {MAX_NAME_CHARACTERS} characters")]
    InvalidLabel(String),
    #[error("the label {0:.20?} is a number, expected an English name")]
    NumericLabel(String),
    #[error("the box of {0:?} needs a finite pose and score, and sides of 0 to {MAX_SIDE} m that are not all 0")]
    InvalidBox(String),
    #[error("the limits are {MAX_EXTERNAL_OBJECTS} objects and {MAX_EXTERNAL_LABELS} labels from other detectors")]
    TooMany,
}

#[derive(Clone, Serialize, Deserialize)]
struct ExternalTrack {
    /// The object in the target frame, without id and description.
    object: Object,
    /// The decayed sum of the scores of each label.
    votes: Vec<(String, f32)>,
    /// The maximum point count observed in the box, and a sample of those points as offsets from its centre.
    point_count: usize,
    samples: Vec<[f32; 3]>,
    #[serde(skip)]
    measurement: Option<Measurement>,
}

/// A cached measurement from the cloud, valid while the box and the surrounding points are unchanged.
#[derive(Clone)]
struct Measurement {
    bounds: OrientedBox,
    tile_fingerprint: u64,
    tile_serial: u32,
    attributes: Attributes,
    /// Whether a message has reported the box again since the measurement.
    is_confirmed: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExternalTracks(Vec<ExternalTrack>);

/// Returns `detection` with a normalised label, score and size.
pub fn validate_detection(detection: &Object) -> Result<Object, DetectionError> {
    let Object { label, score, center, size, yaw, .. } = detection;
    let is_too_long = |text: &str| text.chars().nth(MAX_NAME_CHARACTERS).is_some();
    // Normalisation can lengthen a label, and `map_file` validates the normalised one again.
    let name = (!is_too_long(label) && !label.trim().contains(char::is_control)).then(|| sanitise_label(label));
    let name = name.filter(|name| !is_too_long(name)).ok_or_else(|| DetectionError::InvalidLabel(label.clone()))?;
    if !name.contains(char::is_alphabetic) {
        let error =
            if name.contains(char::is_numeric) { DetectionError::NumericLabel } else { DetectionError::InvalidLabel };
        return Err(error(label.clone()));
    }
    let is_valid = center.iter().all(|coordinate| coordinate.abs() < MAX_COORDINATE)
        && size.iter().all(|side| (0.0..=MAX_SIDE).contains(side))
        && *size != [0.0; 3]
        && yaw.is_finite()
        && score.is_finite();
    let score = if *score == 0.0 { DEFAULT_SCORE } else { score.clamp(0.0, 1.0) };
    let size = size.map(|side| side.max(MIN_SIDE));
    let valid = Object { label: name, score, center: *center, size, yaw: *yaw, ..Object::default() };
    if is_valid { Ok(valid) } else { Err(DetectionError::InvalidBox(valid.label)) }
}

/// Normalises `label` to its spelling in commands, without the qualifier that LVIS appends to some:
/// `mouse_(computer_equipment)`.
fn sanitise_label(label: &str) -> String {
    let name = normalise_label(&normalise_text(label)).split_whitespace().collect::<Vec<_>>().join(" ");
    match name.split_once(" (") {
        Some((noun, _)) if name.ends_with(')') && label.contains("_(") => noun.into(),
        _ => name,
    }
}

impl ExternalTracks {
    /// Updates the tracks with the validated boxes of one message. New objects above the limits are dropped.
    pub fn update(&mut self, detections: &[Object]) -> Result<(), DetectionError> {
        let spatial_index = SpatialIndex::from_objects(self.0.iter().map(|track| &track.object));
        let mut pairs = Vec::new();
        for (new, detection) in detections.iter().enumerate() {
            let score_pair = |old: usize| Some((self.0[old].compute_affinity(detection)?, new, old));
            pairs.extend(spatial_index.list_nearby_objects(&detection.bounds()).filter_map(score_pair).take(64));
        }
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut is_matched, mut is_updated) = (vec![false; detections.len()], vec![false; self.0.len()]);
        for (_, new, old) in pairs {
            if !is_matched[new] && !is_updated[old] {
                (is_matched[new], is_updated[old]) = (true, true);
                self.0[old].update(&detections[new]);
            }
        }
        let (mut labels, mut result) = (FxHashSet::<String>::default(), Ok(()));
        if is_matched.contains(&false) {
            labels.extend(self.0.iter().map(|track| track.object.label.clone()));
        }
        for (object, _) in detections.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched) {
            let is_new_label = labels.insert(object.label.clone());
            if self.0.len() >= MAX_EXTERNAL_OBJECTS || labels.len() > MAX_EXTERNAL_LABELS {
                if is_new_label {
                    labels.remove(&object.label);
                }
                result = Err(DetectionError::TooMany);
                continue;
            }
            let votes = vec![(object.label.clone(), object.score)];
            self.0.push(ExternalTrack {
                object: object.clone(),
                votes,
                point_count: 0,
                samples: Vec::new(),
                measurement: None,
            });
        }
        result
    }

    pub fn transform_by(&mut self, motion: &Isometry3<f64>) {
        for track in &mut self.0 {
            transform_object(&mut track.object, motion);
            track
                .samples
                .iter_mut()
                .for_each(|offset| *offset = (motion.rotation.cast::<f32>() * nalgebra::Vector3::from(*offset)).into());
            track.measurement = None;
        }
    }

    pub fn are_valid(&self) -> bool {
        self.0.len() <= MAX_EXTERNAL_OBJECTS && self.0.iter().all(|track| validate_detection(&track.object).is_ok())
    }

    /// Drops the tracks that the cloud of `map` contradicts, and returns the others as entries.
    pub fn reconcile_tracks<G: Grounder>(&mut self, map: &Map<G>) -> Vec<MapObject> {
        let (mut entries, mut unmeasured) = (Vec::new(), Vec::new());
        self.0.retain_mut(|track| {
            let entry = map.convert_object(&track.object, Origin::External);
            if let Some(tile_index) = map.find_tile(&entry) {
                let placed = &map.tiles[tile_index];
                let bounds = track.object.bounds();
                let previous = track.measurement.take();
                let is_displaced = previous.as_ref().is_some_and(|old| old.bounds.compute_hull_iou(&bounds) < 0.7);
                if is_displaced {
                    (track.point_count, track.samples) = Default::default();
                }
                let previous = previous.filter(|_| !is_displaced);
                let is_new_tile = previous.as_ref().is_some_and(|old| old.tile_serial != placed.tile.serial);
                let is_confirmed = previous.as_ref().is_none_or(|old| old.is_confirmed);
                if previous.as_ref().is_none_or(|old| old.tile_fingerprint != placed.fingerprint)
                    && track.is_removed(map, &entry, is_new_tile && !is_confirmed)
                {
                    return false;
                }
                let previous = previous.filter(|_| !is_new_tile);
                unmeasured.extend(previous.is_none().then_some((tile_index, entries.len())));
                let (bounds, attributes) =
                    previous.map_or((bounds, Attributes::default()), |old| (old.bounds, old.attributes));
                let (tile_fingerprint, tile_serial) = (placed.fingerprint, placed.tile.serial);
                track.measurement =
                    Some(Measurement { bounds, tile_fingerprint, tile_serial, attributes, is_confirmed: false });
            }
            entries.push(entry);
            true
        });
        unmeasured.sort_unstable();
        for group in unmeasured.chunk_by(|a, b| a.0 == b.0) {
            let tile = &map.tiles[group[0].0].tile;
            let boxes: Vec<_> =
                group.iter().map(|&(_, index)| tile.to_model_box(&entries[index].to_floor_box())).collect();
            // Attributes are optional, so a failure only leaves them unknown.
            let measured =
                ModelError::catch_model_error(|| map.model.measure_boxes(&tile.scene, &boxes)).unwrap_or_default();
            for (&(_, index), attributes) in group.iter().zip(measured) {
                self.0[index]
                    .measurement
                    .iter_mut()
                    .for_each(|measurement| measurement.attributes = attributes.clone());
            }
        }
        for (entry, track) in entries.iter_mut().zip(&self.0) {
            entry.attributes =
                track.measurement.as_ref().map(|measurement| measurement.attributes.clone()).unwrap_or_default();
        }
        entries
    }
}

impl ExternalTrack {
    fn compute_affinity(&self, detection: &Object) -> Option<f64> {
        let (iou, shift) =
            (self.object.bounds().compute_hull_iou(&detection.bounds()), compute_shift(&self.object, detection));
        if self.object.label == detection.label {
            (iou > SAME_LABEL_IOU || shift < SAME_LABEL_SHIFT).then_some(2.0 + iou - 0.1 * shift)
        } else {
            (iou > OTHER_LABEL_IOU).then_some(iou)
        }
    }

    fn update(&mut self, detection: &Object) {
        let object = &mut self.object;
        let blend =
            |old: [f64; 3], new: [f64; 3]| [0, 1, 2].map(|axis| old[axis] + SMOOTHING * (new[axis] - old[axis]));
        let has_same_axes = (object.yaw - detection.yaw).sin().abs() < 0.3;
        object.size = if has_same_axes { blend(object.size, detection.size) } else { detection.size };
        (object.center, object.yaw) = (blend(object.center, detection.center), detection.yaw);
        object.score += SMOOTHING as f32 * (detection.score - object.score);

        self.votes.iter_mut().for_each(|(_, vote)| *vote *= VOTE_DECAY);
        match self.votes.iter_mut().find(|(label, _)| *label == detection.label) {
            Some((_, vote)) => *vote += detection.score,
            None => self.votes.push((detection.label.clone(), detection.score)),
        }
        self.votes.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.votes.truncate(MAX_VOTE_COUNT);
        object.label.clone_from(&self.votes[0].0);
        self.measurement.iter_mut().for_each(|measurement| measurement.is_confirmed = true);
    }

    /// Compares the box with the cloud. A box that never contained points counts as removed only if `is_rescanned`: its
    /// surroundings have changed since it was last reported.
    fn is_removed<G: Grounder>(&mut self, map: &Map<G>, entry: &MapObject, is_rescanned: bool) -> bool {
        let Some(points) = map.list_points_in_box(entry, POINT_TOLERANCE) else { return false };
        let is_remaining = |sample: &&[f32; 3]| {
            let get_squared_distance =
                |point: &[f64; 3]| (0..3).map(|axis| (point[axis] - f64::from(sample[axis])).powi(2)).sum::<f64>();
            points.iter().any(|(offset, _)| get_squared_distance(offset) < POINT_TOLERANCE.powi(2))
        };
        let remaining_count = self.samples.iter().filter(is_remaining).count();
        if (remaining_count as f64) < MIN_REMAINING_FRACTION * self.samples.len() as f64 {
            return true;
        }
        let inside: Vec<_> = points.iter().filter(|(_, is_inside)| *is_inside).map(|(offset, _)| offset).collect();
        if inside.len() > self.point_count.max(MIN_POINT_COUNT - 1) {
            let samples = inside.iter().step_by(inside.len().div_ceil(MAX_SAMPLE_COUNT));
            self.samples = samples.map(|offset| offset.map(|value| ((value * 1e3).round() / 1e3) as f32)).collect();
            self.point_count = inside.len();
        }
        is_rescanned && points.is_empty() && self.object.size.iter().all(|&side| side >= MIN_VISIBLE_SIDE)
    }
}

impl<G: Grounder> Map<G> {
    /// Returns whether the cloud has points inside the box of `entry`, or does not cover its surroundings.
    pub(super) fn may_be_present(&self, entry: &MapObject) -> bool {
        // The points of a wall behind the box may lie inside it.
        let size = entry.aligned.size.map(|side| if side > 0.4 { side - 0.1 } else { side });
        let core = MapObject { aligned: OrientedBox { size, ..entry.aligned }, ..entry.clone() };
        self.list_points_in_box(&core, 0.0).is_none_or(|points| points.len() >= MIN_POINT_COUNT)
    }

    /// Returns the points within `margin` of the box of `entry`, without the surface under it, each as its offset from
    /// the centre in the target frame and whether it is inside. Returns `None` if the cloud has nothing around the box.
    fn list_points_in_box(&self, entry: &MapObject, margin: f64) -> Option<Vec<([f64; 3], bool)>> {
        let (storey, bounds) = (&self.building.storeys[entry.storey_index], entry.to_floor_box());
        let OrientedBox { center, size, .. } = bounds.hull();
        let [low, high] = [-1.0, 1.0]
            .map(|sign| storey.grid.locate_column([0, 1].map(|axis| center[axis] + sign * (size[axis] / 2.0 + 0.3))));
        let voxels = storey.crop(super::Rectangle { low, high });
        let (bottom, top) = ((center[2] - size[2] / 2.0).max(0.03) + SUPPORT_THICKNESS, center[2] + size[2] / 2.0);
        let positions = voxels.as_slice().iter().map(|voxel| voxels.get_position(voxel));
        let points = positions.filter(|point| (bottom..=top + margin).contains(&point[2])).filter_map(|[x, y, z]| {
            let distance = bounds.compute_xy_distance([x, y]);
            let offset = nalgebra::Vector3::new(x - center[0], y - center[1], z - center[2]);
            let offset = self.building.frame.inverse_transform_vector(&offset);
            (distance <= margin.max(0.02)).then(|| (offset.into(), distance <= 0.02 && z <= top + 0.02))
        });
        (!voxels.is_empty() && top > bottom).then(|| points.collect())
    }
}
