//! Builds successive maps, and encodes only the tiles that have changed.

use std::sync::Arc;

use groundcap_scene::messages::{Header, Object, Time};
use groundcap_scene::{Grounder, Scan};
use nalgebra::Isometry3;
use rustc_hash::FxHashMap;

use super::blocks::PosedScan;
use super::building::Building;
use super::grid::to_exact_voxel_size;
use super::regions::{FloorPlan, Occupancy, Region, check_tile_count};
use super::storey::Storey;
use super::terrain::MIN_STOREY_HEIGHT;
use super::tile::Tile;
use super::{DetectionError, Map, MapError, Names, ObjectMemory, PlacedTile, validate_detection};
use crate::Parameters;

/// Builds successive maps. Each keeps the ids and the unchanged tiles of the previous one.
pub struct Mapper<G: Grounder> {
    model: Arc<G>,
    parameters: Parameters,
    previous: Option<Arc<Map<G>>>,
    /// The regions of each storey of the previous map, empty ones included.
    regions: Vec<Vec<Region>>,
    memory: ObjectMemory,
    names: Arc<Names>,
    tiles_encoded: u32,
}

/// A region of a storey, and the previous map's tile if that is still valid for it.
struct TilePlan<G: Grounder> {
    region: Region,
    occupancy: Option<Occupancy>,
    reused: Option<Arc<Tile<G>>>,
}

// A derived implementation would require the model to be `Clone`.
impl<G: Grounder> Clone for Mapper<G> {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            parameters: self.parameters.clone(),
            previous: self.previous.clone(),
            regions: self.regions.clone(),
            memory: self.memory.clone(),
            names: self.names.clone(),
            tiles_encoded: self.tiles_encoded,
        }
    }
}

impl<G: Grounder> Mapper<G> {
    pub fn new(model: Arc<G>, parameters: &Parameters) -> Self {
        let parameters = parameters.clone();
        let (regions, memory, names) = Default::default();
        Self { model, parameters, previous: None, regions, memory, names, tiles_encoded: 0 }
    }

    /// Adds one message of an external detector to the next map. The boxes are in the target frame, and their ids and
    /// descriptions are ignored. If any box is invalid, none is added.
    pub fn add_detections(&mut self, detections: &[Object]) -> Result<(), DetectionError> {
        self.memory.external.update(&detections.iter().map(validate_detection).collect::<Result<Vec<_>, _>>()?)
    }

    pub(crate) fn get_memory(&self) -> &ObjectMemory {
        &self.memory
    }

    pub(crate) fn restore_memory(&mut self, memory: ObjectMemory) {
        self.memory = memory;
    }

    /// Sets the names of the next map. Their objects never expire.
    pub(crate) fn set_names(&mut self, names: Arc<Names>) {
        self.memory.insert_named_objects(&names);
        self.names = names;
    }

    /// Returns the previous map with the latest detections and names.
    pub fn refresh_objects(&mut self) -> Option<Arc<Map<G>>> {
        let map = self.previous.as_ref()?.with_names(self.names.clone());
        Some(self.finish_map(map, false))
    }

    fn finish_map(&mut self, mut map: Map<G>, has_new_cloud: bool) -> Arc<Map<G>> {
        map.objects = Arc::new(self.memory.build_list(&map, has_new_cloud));
        self.previous.insert(Arc::new(map)).clone()
    }

    /// Builds a map in the scan's own frame.
    pub fn build_scan(&mut self, scan: &Scan) -> Result<Arc<Map<G>>, MapError> {
        self.build(&[(scan, Isometry3::identity())], Time::default(), None)
    }

    /// Returns the number of tiles that have been encoded so far, over all maps.
    pub fn tiles_encoded(&self) -> u32 {
        self.tiles_encoded
    }

    /// Sets the parameters of the next map.
    pub(crate) fn set_parameters(&mut self, parameters: &Parameters) {
        self.parameters.clone_from(parameters);
    }

    /// Drops the previous map and its objects. Their ids are not reused.
    pub(crate) fn reset(&mut self) {
        self.previous = None;
        self.memory.clear();
    }

    /// `motion` is the loop closure since the previous map, if any. Tracked objects move with it, and so keep their ids.
    pub(crate) fn build(
        &mut self,
        scans: &[PosedScan],
        stamp: Time,
        motion: Option<Isometry3<f64>>,
    ) -> Result<Arc<Map<G>>, MapError> {
        let voxel_size = to_exact_voxel_size(self.model.profile().voxel_size);
        let previous = self.previous.as_ref().map(|map| &*map.building);
        let building = Building::new(scans, voxel_size, previous, self.parameters.check_up_axis)?;
        let plans: Vec<_> = building.storeys.iter().map(|storey| self.plan_tiles(&building, storey)).collect();
        check_tile_count(plans.iter().flatten().filter(|plan| plan.occupancy.is_some()).count())?;

        let mut tiles = Vec::new();
        for (storey_index, (storey, plans)) in building.storeys.iter().zip(&plans).enumerate() {
            for &TilePlan { region, occupancy, ref reused } in plans {
                let Some(Occupancy { bounds, window }) = occupancy else { continue };
                let tile = match reused {
                    Some(tile) => tile.clone(),
                    None => {
                        self.tiles_encoded = self.tiles_encoded.wrapping_add(1);
                        Arc::new(Tile::encode(&*self.model, self.tiles_encoded, storey.crop(window), bounds)?)
                    }
                };
                tiles.push(PlacedTile { storey_index, region, fingerprint: storey.compute_fingerprint(window), tile });
            }
        }
        motion.inspect(|motion| self.memory.transform_by(motion));
        let header = Header { stamp, frame_id: self.parameters.target_frame.clone() };
        let map = Map {
            model: self.model.clone(),
            parameters: self.parameters.clone(),
            header,
            building: Arc::new(building),
            tiles: tiles.into(),
            objects: Arc::default(),
            names: self.names.clone(),
            segmentation: Arc::default(),
            rooms: Default::default(),
            previous_rooms: self.previous.as_ref().and_then(|previous| previous.get_latest_rooms()),
        };
        self.regions = plans.iter().map(|plans| plans.iter().map(|plan| plan.region).collect()).collect();
        Ok(self.finish_map(map, true))
    }

    /// Divides a storey into regions. The previous map's regions are kept if that allows reusing a tile.
    fn plan_tiles(&self, building: &Building, storey: &Storey) -> Vec<TilePlan<G>> {
        let floor_plan = FloorPlan::new(storey);
        let is_same_storey = |old: &Storey| (old.floor.level - storey.floor.level).abs() < MIN_STOREY_HEIGHT / 2.0;
        if let Some(previous) = self.previous.as_ref().filter(|previous| previous.building.frame == building.frame)
            && let Some(storey_index) = previous.building.storeys.iter().position(is_same_storey)
        {
            let old_tiles = previous.tiles.iter().filter(|placed| placed.storey_index == storey_index);
            let old_tiles: FxHashMap<Region, &PlacedTile<G>> =
                old_tiles.map(|placed| (placed.region, placed)).collect();
            let plan_reuse = |(region, occupancy): (Region, Option<Occupancy>)| {
                let reused = old_tiles.get(&region).zip(occupancy).filter(|(old, Occupancy { window, .. })| {
                    old.fingerprint == storey.compute_fingerprint(*window)
                        || old.tile.matches_voxels(&storey.crop(*window))
                });
                TilePlan { region, occupancy, reused: reused.map(|(old, _)| old.tile.clone()) }
            };
            let plans: Vec<_> =
                floor_plan.split_regions(&self.regions[storey_index]).into_iter().map(plan_reuse).collect();
            if plans.iter().any(|plan| plan.reused.is_some()) {
                return plans;
            }
        }
        let regions = floor_plan.split_regions(&[Region::PLANE]).into_iter();
        regions.map(|(region, occupancy)| TilePlan { region, occupancy, reused: None }).collect()
    }
}
