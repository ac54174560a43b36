//! A cloud prepared for commands: aligned, divided into storeys and tiles, and encoded, with its objects.

mod accumulator;
mod alignment;
mod blocks;
mod building;
mod column;
mod depth_map;
mod errors;
mod external;
mod goal;
mod grid;
mod inference;
mod lookup;
mod mapper;
mod memory;
mod names;
mod objects;
mod patches;
mod plausibility;
mod profile;
mod regions;
mod report;
mod room_types;
mod rooms;
mod segmentation;
mod spatial_index;
mod storey;
mod terrain;
mod tile;
mod tracks;
mod up_axis;

use std::sync::{Arc, OnceLock};

use groundcap_scene::messages::{Header, Object};
use groundcap_scene::{Grounder, Scan, Thresholds};

pub(crate) use accumulator::Accumulator;
use building::Building;
pub(crate) use depth_map::DepthMap;
pub use errors::{MapError, MapWarning, ModelError};
pub use external::DetectionError;
pub(crate) use external::validate_detection;
pub(crate) use goal::{Destination, GoalConstraints, Target};
use grid::Rectangle;
pub use mapper::Mapper;
pub(crate) use memory::ObjectMemory;
pub use names::NameError;
pub(crate) use names::{Name, NameChange, Names, Referent};
use objects::ObjectList;
pub(crate) use objects::{MapObject, OTHER_LABEL_IOU, Origin, sort_by_score};
pub(crate) use plausibility::check_scans;
use regions::Region;
pub use report::{DiscardedPoints, ScanDiagnostics, StoreyReport};
use rooms::Room;
pub(crate) use rooms::{FIRST_ROOM_ID, MIN_CONFIDENT_ROOM_EVIDENCE};
use segmentation::Segmentation;
use terrain::MIN_STOREY_HEIGHT;
use tile::Tile;
pub(crate) use tracks::transform_pose;

use crate::Parameters;
use crate::speech::Approach;

/// The maximum depth in metres of the origin of `robot_frame` below the floor, which tolerates map and pose errors.
const MAX_ROBOT_DEPTH: f64 = 0.7;

/// A tile and the region of a storey that it covers.
struct PlacedTile<G: Grounder> {
    storey_index: usize,
    region: Region,
    /// The fingerprint of the points that the tile was last compared with.
    fingerprint: u64,
    tile: Arc<Tile<G>>,
}

/// An object's storey, relative to the robot's storey.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreyRelation {
    Same,
    Upstairs,
    Downstairs,
    /// The map has several storeys, and the robot's position is unknown.
    Unknown,
}

/// A cloud prepared for commands. It is immutable, so it can be shared between threads.
pub struct Map<G: Grounder> {
    model: Arc<G>,
    pub(crate) parameters: Parameters,
    header: Header,
    building: Arc<Building>,
    tiles: Arc<[PlacedTile<G>]>,
    objects: Arc<ObjectList>,
    pub(crate) names: Arc<Names>,
    /// The rooms are computed lazily, and keep the ids of `previous_rooms`.
    segmentation: Arc<OnceLock<Segmentation>>,
    rooms: OnceLock<Arc<[Room]>>,
    previous_rooms: Option<Arc<[Room]>>,
}

impl<G: Grounder> Map<G> {
    /// Returns a copy of the map with `names`.
    pub(crate) fn with_names(&self, names: Arc<Names>) -> Self {
        Self {
            model: self.model.clone(),
            parameters: self.parameters.clone(),
            header: self.header.clone(),
            building: self.building.clone(),
            tiles: self.tiles.clone(),
            objects: self.objects.clone(),
            names,
            segmentation: self.segmentation.clone(),
            rooms: OnceLock::new(),
            previous_rooms: self.get_latest_rooms(),
        }
    }

    fn get_latest_rooms(&self) -> Option<Arc<[Room]>> {
        self.rooms.get().or(self.previous_rooms.as_ref()).cloned()
    }

    /// Returns the target frame, and the stamp of the newest cloud.
    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn warnings(&self) -> &[MapWarning] {
        &self.building.warnings
    }

    pub fn tile_count(&self) -> usize {
        self.tiles.len()
    }

    pub(crate) fn count_tiles_on_storey(&self, storey_index: usize) -> usize {
        self.tiles.iter().filter(|placed| placed.storey_index == storey_index).count()
    }

    /// Returns whether the cloud has floor at a point of the target frame.
    fn covers_point(&self, point: [f64; 3]) -> bool {
        let (storey_index, position) = self.locate_point(point);
        let storey = &self.building.storeys[storey_index];
        storey.floor.get(storey.grid.locate_cell(storey.grid.locate_column(position))).is_some()
    }

    pub fn storey_count(&self) -> usize {
        self.building.storeys.len()
    }

    /// Returns the number of points after downsampling.
    pub fn voxel_count(&self) -> usize {
        self.building.storeys.iter().map(storey::Storey::count_voxels).sum()
    }

    /// Returns the downsampled points, in the target frame.
    pub fn to_scan(&self) -> Scan {
        let (mut positions, mut colours) = (Vec::new(), Vec::new());
        for storey in &self.building.storeys {
            let voxels = storey.crop(Rectangle::PLANE);
            let unflatten =
                |[x, y, z]: [f64; 3]| self.building.to_target_point([x, y, z + storey.get_floor_height([x, y])]);
            positions.extend(plausibility::list_positions(&voxels).into_iter().map(unflatten));
            colours.extend(voxels.to_cloud([0; 3]).colours.into_iter().flatten());
        }
        Scan::from_doubles(&positions, Some(colours).filter(|colours| colours.len() == positions.len()))
    }

    /// Returns every detected object by descending score, without descriptions.
    pub fn iter_detections(&self) -> impl Iterator<Item = &Object> {
        self.all_objects().iter().map(|entry| &entry.object)
    }

    /// Returns the floor's z at an xy point of the target frame. With several storeys, the floor nearest to z = 0 is
    /// used.
    pub fn get_floor_height(&self, [x, y]: [f64; 2]) -> f64 {
        let heights = self.building.storeys.iter().map(|storey| {
            (0..3).fold(self.building.compute_target_level(storey), |z, _| {
                let [x, y, _] = self.building.to_aligned_point([x, y, z]);
                self.building.to_target_point([x, y, storey.get_floor_height([x, y])])[2]
            })
        });
        heights.min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
    }

    /// Returns the objects that reach `min_object_score`, in descending order of score, with their descriptions.
    pub fn objects(&self) -> Result<Vec<Object>, ModelError> {
        self.describe(&self.listed_objects().cloned().collect::<Vec<_>>())
    }

    /// Returns all objects, regardless of `min_object_score`, in descending order of score.
    pub(crate) fn all_objects(&self) -> &[MapObject] {
        &self.objects.entries
    }

    /// Returns the objects that reach `min_object_score`.
    pub(crate) fn listed_objects(&self) -> impl Iterator<Item = &MapObject> {
        self.all_objects().iter().take_while(|entry| f64::from(entry.object.score) >= self.parameters.min_object_score)
    }

    pub(crate) fn get_object(&self, id: u32) -> Option<&MapObject> {
        self.objects.get(id)
    }

    /// Returns the objects on the storey of `entry` whose centres are within 2 m of its centre, and possibly farther
    /// ones.
    pub(crate) fn list_nearby_objects<'a>(
        &'a self,
        entry: &MapObject,
    ) -> impl Iterator<Item = &'a MapObject> + use<'a, G> {
        self.objects.list_nearby_objects(entry)
    }

    pub(crate) fn thresholds(&self) -> Thresholds {
        self.model.profile().thresholds
    }

    pub(crate) fn classes(&self) -> &[String] {
        &self.model.profile().classes
    }

    /// Returns the storey of `target` relative to the storey of the position `robot`.
    pub(crate) fn compare_storey(&self, target: &MapObject, robot: Option<[f64; 3]>) -> StoreyRelation {
        let Some([x, y, z]) = robot.map(|robot| self.building.to_aligned_point(robot)) else {
            return if self.storey_count() == 1 { StoreyRelation::Same } else { StoreyRelation::Unknown };
        };
        // The storey of the robot need not be in the map.
        let storey = &self.building.storeys[target.storey_index];
        let robot_height = z - storey.get_floor_height([x, y]);
        let is_below_robot = |other: &storey::Storey| other.get_floor_height([x, y]) < z + MAX_ROBOT_DEPTH;
        let robot_storey = self.building.storeys.iter().rposition(is_below_robot).unwrap_or(0);
        match robot_storey.cmp(&target.storey_index) {
            std::cmp::Ordering::Less => StoreyRelation::Upstairs,
            std::cmp::Ordering::Greater => StoreyRelation::Downstairs,
            _ if robot_height < -MIN_STOREY_HEIGHT => StoreyRelation::Upstairs,
            _ if robot_height > MIN_STOREY_HEIGHT + 0.3 => StoreyRelation::Downstairs,
            _ => StoreyRelation::Same,
        }
    }

    /// Whether `entry` occupies the position of the robot, and so is the robot's own body.
    pub(crate) fn contains_robot(&self, entry: &MapObject, robot: [f64; 3]) -> bool {
        let [x, y, _] = self.building.to_aligned_point(robot);
        let bottom = entry.aligned.center[2] - entry.aligned.size[2] / 2.0 - entry.floor_height;
        entry.aligned.compute_xy_distance([x, y]) == 0.0
            && bottom < self.parameters.robot_height
            && self.compare_storey(entry, Some(robot)) == StoreyRelation::Same
            && !entry.is_location()
    }

    pub(crate) fn make_destination(&self, entry: &MapObject, name: String, approach: Approach) -> Destination {
        let front = entry.attributes.has_front.then_some(entry.object.yaw);
        let target = match entry.is_location() {
            true => Target::Poses(self.list_free_poses(entry)),
            false => Target::Object { bounds: entry.object.bounds(), front, approach },
        };
        Destination { name, target }
    }
}
