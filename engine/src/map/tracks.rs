//! Tracks objects across successive maps, so that their ids are stable.

use groundcap_scene::messages::Object;
use nalgebra::Isometry3;
use serde::{Deserialize, Serialize};

use super::spatial_index::SpatialIndex;

const MIN_IOU: f64 = 0.25;
/// The maximum centre distance in metres between a track and a matching object of the same class.
const MAX_SHIFT: f64 = 0.6;
/// The number of consecutive maps covering its position that may miss an object before its track expires.
const MAX_MISSES: u32 = 10;
/// Above this track count, tracks outside the map also expire.
const MAX_TRACK_COUNT: usize = 100_000;
/// The first id of untracked objects, which only a command has found.
pub const FIRST_UNTRACKED_ID: u32 = 1 << 30;

#[derive(Clone, Serialize, Deserialize)]
struct Track {
    object: Object,
    miss_count: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tracks {
    tracks: Vec<Track>,
    last_id: u32,
}

impl Tracks {
    pub fn clear(&mut self) {
        self.tracks.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.tracks.iter().map(|track| &track.object)
    }

    /// Adds a track for an object that already has an id.
    pub fn insert(&mut self, object: Object) {
        self.last_id = self.last_id.max(object.id % FIRST_UNTRACKED_ID);
        self.tracks.push(Track { object, miss_count: 0 });
    }

    pub fn transform_by(&mut self, motion: &Isometry3<f64>) {
        self.tracks.iter_mut().for_each(|track| transform_object(&mut track.object, motion));
    }

    /// Assigns an id to each of the `objects` of a new map. New ids are allocated in slice order. An unmatched track
    /// ages only if `is_missed` returns true.
    pub fn assign_ids(&mut self, objects: &mut [&mut Object], is_missed: impl Fn(&Object) -> bool) {
        let spatial_index = SpatialIndex::from_objects(self.iter());
        let mut pairs = Vec::new();
        for (new, object) in objects.iter().enumerate() {
            let score_pair = |old: usize| Some((compute_affinity(object, &self.tracks[old])?, new, old));
            pairs.extend(spatial_index.list_nearby_objects(&object.bounds()).filter_map(score_pair).take(64));
        }
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));

        let (mut matched_ids, mut is_matched) = (vec![None; objects.len()], vec![false; self.tracks.len()]);
        for (_, new, old) in pairs {
            if matched_ids[new].is_none() && !is_matched[old] {
                (matched_ids[new], is_matched[old]) = (Some(self.tracks[old].object.id), true);
            }
        }
        let (is_full, mut is_matched) = (self.tracks.len() > MAX_TRACK_COUNT, is_matched.into_iter());
        self.tracks.retain_mut(|track| {
            is_matched.next() == Some(false) && {
                track.miss_count = track.miss_count.saturating_add((is_full || is_missed(&track.object)).into());
                track.miss_count <= MAX_MISSES
            }
        });
        for (object, id) in objects.iter_mut().zip(matched_ids) {
            object.id = id.unwrap_or_else(|| {
                self.last_id = self.last_id % (FIRST_UNTRACKED_ID - 1) + 1;
                self.last_id
            });
            self.tracks.push(Track { object: object.clone(), miss_count: 0 });
        }
    }
}

pub fn transform_object(object: &mut Object, motion: &Isometry3<f64>) {
    transform_pose(&mut object.center, &mut object.yaw, motion);
}

pub fn transform_pose(position: &mut [f64; 3], yaw: &mut f64, motion: &Isometry3<f64>) {
    *position = motion.transform_point(&(*position).into()).into();
    *yaw += motion.rotation.euler_angles().2;
}

/// Returns the distance between the centres of two objects.
pub fn compute_shift(a: &Object, b: &Object) -> f64 {
    (0..3).map(|axis| (a.center[axis] - b.center[axis]).powi(2)).sum::<f64>().sqrt()
}

/// Returns the affinity of an object to a track, or `None` if they do not match. It increases with the score, so that a
/// false positive is not assigned the id.
fn compute_affinity(object: &Object, track: &Track) -> Option<f64> {
    let old = &track.object;
    let (iou, shift) = (object.bounds().compute_hull_iou(&old.bounds()), compute_shift(object, old));
    let is_similar = object.label == old.label && shift < MAX_SHIFT;
    let proximity = if is_similar { 1.0 - shift } else { 0.0 };
    let confidence = f64::from(object.score.min(old.score)) - 0.01 * f64::from(track.miss_count);
    (is_similar || iou > MIN_IOU).then_some(iou + proximity + 2.0 * confidence)
}
