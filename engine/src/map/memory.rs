//! The state that persists between maps: object ids and external detections.

use groundcap_scene::Grounder;
use nalgebra::Isometry3;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::external::ExternalTracks;
use super::names::{Name, Names};
use super::objects::{ObjectList, Origin, sort_by_score};
use super::tracks::Tracks;
use super::{Map, MapObject};

/// The minimum score of an object that a user has named.
const MIN_NAMED_SCORE: f32 = 0.5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ObjectMemory {
    tracks: Tracks,
    pub(super) external: ExternalTracks,
}

impl ObjectMemory {
    /// Drops all objects. Their ids are not reused.
    pub fn clear(&mut self) {
        self.tracks.clear();
        self.external = ExternalTracks::default();
    }

    pub fn count_objects(&self) -> usize {
        self.tracks.iter().count()
    }

    pub fn is_valid(&self) -> bool {
        self.external.are_valid()
    }

    /// Creates a track for each named object without one, for example after a reset.
    pub(super) fn insert_named_objects(&mut self, names: &Names) {
        let mut ids: FxHashSet<u32> = self.tracks.iter().map(|object| object.id).collect();
        let untracked = names.iter().filter_map(Name::get_object).filter(|object| ids.insert(object.id));
        untracked.for_each(|object| self.tracks.insert(object.clone()));
    }

    pub(super) fn transform_by(&mut self, motion: &Isometry3<f64>) {
        self.tracks.transform_by(motion);
        self.external.transform_by(motion);
    }

    /// Merges the detections of the tiles of `map` with the external ones, and assigns their ids. Tracks age only with
    /// `has_new_cloud`.
    pub(super) fn build_list<G: Grounder>(&mut self, map: &Map<G>, has_new_cloud: bool) -> ObjectList {
        let detections = (map.tiles.iter().enumerate())
            .flat_map(|(tile_index, placed)| placed.tile.objects.iter().map(move |detection| (tile_index, detection)));
        let (mut entries, mut detected) = (self.external.reconcile_tracks(map), map.merge_detections(detections));
        let external_labels = entries.iter().map(|entry| entry.object.label.clone()).collect();
        if entries.is_empty() {
            entries = detected;
        } else {
            sort_by_score(&mut entries);
            entries.append(&mut detected);
            entries = map.merge_entries(entries);
        }

        let named_ids: FxHashSet<u32> = map.names.iter().filter_map(Name::get_object).map(|object| object.id).collect();
        let mut objects: Vec<_> = entries.iter_mut().map(|entry| &mut entry.object).collect();
        self.tracks.assign_ids(&mut objects, |object| {
            has_new_cloud && !named_ids.contains(&object.id) && map.covers_point(object.center)
        });

        // A named object is retained while its box contains points, even if the model does not detect it.
        let assigned_ids: FxHashSet<u32> = entries.iter().map(|entry| entry.object.id).collect();
        let missed =
            self.tracks.iter().filter(|object| named_ids.contains(&object.id) && !assigned_ids.contains(&object.id));
        entries.extend(
            missed.map(|object| map.convert_object(object, Origin::External)).filter(|entry| map.may_be_present(entry)),
        );
        for MapObject { object, .. } in entries.iter_mut().filter(|entry| named_ids.contains(&entry.object.id)) {
            object.score = object.score.max(MIN_NAMED_SCORE);
        }
        ObjectList::new(entries, external_labels)
    }
}
