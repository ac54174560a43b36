//! The rooms of a map: its segments, labelled from their objects or with taught names.

use std::sync::Arc;

use groundcap_scene::messages::{Goal, Object};
use groundcap_scene::{Grounder, OrientedBox};
use rustc_hash::FxHashMap;

use super::names::Referent;
use super::objects::Origin;
use super::room_types::{Evidence, ROOM_TYPES, find_indicator_class};
use super::segmentation::{CELL_SIZE, Segment, Segmentation};
use super::terrain::MAX_STEP;
use super::{Map, MapObject};
use crate::speech::names::find_room_type;

/// The first id of rooms and places.
pub const FIRST_ROOM_ID: u32 = 1 << 31;
const UNNAMED_LABEL: &str = "room";
/// The minimum evidence for labelling a segment, and for navigating to it without confirmation.
const MIN_ROOM_EVIDENCE: f32 = 0.45;
pub const MIN_CONFIDENT_ROOM_EVIDENCE: f32 = 0.6;
/// A room matches a name only if it has at least this fraction of the maximum evidence among the rooms.
const MIN_EVIDENCE_RATIO: f32 = 0.55;
/// The maximum distance in metres from a zone's cells to its indicator objects.
const MAX_ZONE_RADIUS: f64 = 2.0;
/// The maximum width in metres of a hallway, and its minimum ratio of length to width.
const MAX_HALLWAY_WIDTH: f64 = 2.6;
const MIN_HALLWAY_ELONGATION: f64 = 2.5;
const HALLWAY_EVIDENCE: f32 = 0.9;
const ROOM_HEIGHT: f64 = 2.4;
/// A door belongs to the rooms within this many metres of its centre.
const DOOR_REACH: f64 = 0.4;
/// The minimum and the preferred clearance between a goal and obstacles, in metres beyond the robot's radius.
const MIN_CLEARANCE: f64 = 0.08;
const PREFERRED_CLEARANCE: f64 = 0.3;
const NARROW_POSE_COST: f64 = 2.0;
/// The maximum offset in metres of the goal of a blocked place.
const MAX_PLACE_SHIFT: f64 = 1.0;
const MAX_SAMPLED_CELLS: usize = 600;
const MAX_POSE_COUNT: usize = 200;

/// The source of a room's name. A name refers only to the rooms of the first variant that has a match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Naming {
    Taught,
    /// Inferred from the segment's main room type.
    Primary,
    /// Inferred from a secondary room type, such as a desk in a bedroom.
    Zone,
    /// Inferred from its objects, although another name has been taught.
    Hidden,
}

pub struct Room {
    pub entry: MapObject,
    /// The token that refers to the room in commands.
    key: String,
    room_type: Option<&'static str>,
    naming: Naming,
    evidence: f32,
    /// The cell ids, in ascending order.
    cell_ids: Arc<[u32]>,
}

/// A room's cells and name, before its box and id are assigned.
struct Zone {
    label: String,
    key: String,
    naming: Naming,
    evidence: f32,
    cell_ids: Arc<[u32]>,
}

impl Zone {
    fn new(name: &str, naming: Naming, evidence: f32, cell_ids: impl Into<Arc<[u32]>>) -> Self {
        Self { label: name.into(), key: name.into(), naming, evidence, cell_ids: cell_ids.into() }
    }
}

impl<G: Grounder> Map<G> {
    /// Returns the rooms as boxes. A room's label is its name, or "room" if it has none.
    pub fn list_rooms(&self) -> Vec<Object> {
        self.list_room_entries().map(|entry| entry.object.clone()).collect()
    }

    pub(crate) fn list_room_entries(&self) -> impl Iterator<Item = &MapObject> {
        self.get_rooms().iter().filter(|room| room.naming <= Naming::Primary).map(|room| &room.entry)
    }

    /// Returns the rooms that match `noun`, in descending order of evidence.
    pub(crate) fn find_rooms(&self, noun: &str) -> Vec<&MapObject> {
        let room_type = find_room_type(noun);
        if room_type.is_none() && !self.names.is_room(noun) {
            return Vec::new();
        }
        let has_name = |room: &&Room| room.key == noun || (room_type.is_some() && room.room_type == room_type);
        let mut rooms: Vec<&Room> = self.get_rooms().iter().filter(has_name).collect();
        rooms.sort_by(|a, b| a.naming.cmp(&b.naming).then(b.evidence.total_cmp(&a.evidence)));
        let Some(&best) = rooms.first() else { return Vec::new() };
        rooms.retain(|room| room.naming == best.naming && room.evidence >= MIN_EVIDENCE_RATIO * best.evidence);
        rooms.into_iter().map(|room| &room.entry).collect()
    }

    /// Returns the room that contains a point of the target frame.
    pub(crate) fn find_room_at(&self, point: [f64; 3]) -> Option<&MapObject> {
        let (storey_index, position) = self.locate_point(point);
        let cell_id = self.get_segmentation().find_cell(storey_index, position)?;
        let rooms = self.get_rooms().iter().filter(|room| room.cell_ids.binary_search(&cell_id).is_ok());
        rooms.min_by_key(|room| room.naming).map(|room| &room.entry)
    }

    pub(crate) fn is_in_room(&self, entry: &MapObject, room: &MapObject) -> bool {
        let (Origin::Room(cell_ids), [x, y, _]) = (&room.origin, entry.aligned.center) else { return false };
        let contains_cell = |id: u32| cell_ids.binary_search(&id).is_ok();
        let segmentation = self.get_segmentation();
        entry.storey_index == room.storey_index
            && room.aligned.compute_xy_distance([x, y]) < 1.0
            && match entry.object.label.as_str() {
                "door" => segmentation.list_cells_within(entry.storey_index, [x, y], DOOR_REACH).any(contains_cell),
                _ => self.find_object_cell(entry).is_some_and(contains_cell),
            }
    }

    /// Returns false if a wall separates `entry` from `other`, which may be a room.
    pub(crate) fn is_in_same_segment(&self, entry: &MapObject, other: &MapObject) -> bool {
        let find_segment = |entry: &MapObject| {
            let cell_id = match &entry.origin {
                Origin::Room(cell_ids) => *cell_ids.first()?,
                _ => self.find_object_cell(entry).filter(|_| entry.object.label != "door")?,
            };
            self.get_segmentation().get_cell(cell_id).segment_index
        };
        find_segment(entry).zip(find_segment(other)).is_none_or(|(a, b)| a == b)
    }

    /// Returns collision-free poses in the room or at the place `location`, in descending order of preference.
    pub(super) fn list_free_poses(&self, location: &MapObject) -> Vec<Goal> {
        let (segmentation, storey_index) = (self.get_segmentation(), location.storey_index);
        let (storey, radius) = (&self.building.storeys[storey_index], self.parameters.robot_radius);
        let center = [location.aligned.center[0], location.aligned.center[1]];
        let is_clear = |position: [f64; 2], clearance: f64| {
            (segmentation.list_cells_within(storey_index, position, radius + clearance))
                .all(|id| !segmentation.get_cell(id).column.is_blocked(self.parameters.robot_height))
        };
        let (cell_ids, taught_pose): (Vec<u32>, _) = match &location.origin {
            Origin::Room(cell_ids) => (cell_ids.to_vec(), None),
            Origin::Place(pose) => {
                (segmentation.list_cells_within(storey_index, center, MAX_PLACE_SHIFT).collect(), Some(*pose))
            }
            _ => return Vec::new(),
        };
        // An offset goal must not be separated from its place by a wall.
        let place_room = taught_pose.and_then(|pose| self.find_room_at(pose.position)).map(|room| &room.origin);
        let is_in_place_room =
            |id: &u32| !matches!(place_room, Some(Origin::Room(cell_ids)) if cell_ids.binary_search(id).is_err());
        // Scans miss legs, glass and black surfaces, so goals also avoid the boxes of furniture.
        let furniture: Vec<&MapObject> = (self.listed_objects())
            .filter(|entry| {
                let [x, y, z] = entry.to_floor_box().center;
                let half_height = entry.aligned.size[2] / 2.0;
                entry.storey_index == storey_index
                    && location.aligned.compute_xy_distance([x, y]) < 2.0
                    && z - half_height < self.parameters.robot_height
                    && z + half_height > 0.15
            })
            .collect();
        let is_level = |[x, y]: [f64; 2]| {
            let get_rise =
                |[dx, dy]: [f64; 2]| storey.get_floor_height([x + dx, y + dy]) - storey.get_floor_height([x, y]);
            let offsets = [[radius, 0.0], [-radius, 0.0], [0.0, radius], [0.0, -radius]];
            offsets.into_iter().all(|offset| get_rise(offset).abs() <= MAX_STEP)
        };
        let stride = (cell_ids.len() as f64 / MAX_SAMPLED_CELLS as f64).sqrt().round().max(1.0) as i32;
        let cells = cell_ids.iter().copied().filter(is_in_place_room).map(|id| segmentation.get_cell(id));
        let mut positions: Vec<(f64, [f64; 2])> = cells
            .filter(|cell| cell.column.has_floor() && cell.index.iter().all(|index| index % stride == 0))
            .map(|cell| cell.get_center())
            .filter(|&position| {
                furniture.iter().all(|entry| entry.aligned.compute_xy_distance(position) >= radius)
                    && is_clear(position, MIN_CLEARANCE)
                    && is_level(position)
            })
            .map(|position| {
                let is_narrow = taught_pose.is_none() && !is_clear(position, PREFERRED_CLEARANCE);
                let distance = (position[0] - center[0]).hypot(position[1] - center[1]);
                (distance + f64::from(is_narrow) * NARROW_POSE_COST, position)
            })
            .collect();
        positions.sort_by(|a, b| a.0.total_cmp(&b.0));
        let step = positions.len().div_ceil(MAX_POSE_COUNT).max(1);
        let poses = positions.into_iter().step_by(step).map(|(_, [x, y])| Goal {
            position: self.building.to_target_point([x, y, storey.get_floor_height([x, y])]),
            yaw: taught_pose
                .map_or_else(|| self.building.to_target_yaw((center[1] - y).atan2(center[0] - x)), |pose| pose.yaw),
        });
        let is_free = segmentation.find_cell(storey_index, center).is_some() && is_clear(center, 0.0);
        taught_pose.filter(|_| is_free).into_iter().chain(poses).filter(|_| self.building.has_floor()).collect()
    }

    pub(super) fn get_segmentation(&self) -> &Segmentation {
        self.segmentation.get_or_init(|| Segmentation::new(&self.building.storeys))
    }

    fn get_rooms(&self) -> &[Room] {
        self.rooms.get_or_init(|| self.build_rooms().into())
    }

    /// An object on a wall belongs to the side that it faces.
    fn find_object_cell(&self, entry: &MapObject) -> Option<u32> {
        let OrientedBox { center: [x, y, _], yaw, size } = entry.aligned;
        let offset = if entry.attributes.has_front { size[0].min(0.5) / 2.0 + CELL_SIZE } else { 0.0 };
        let find_cell = |position| self.get_segmentation().find_cell(entry.storey_index, position);
        find_cell([x + offset * yaw.cos(), y + offset * yaw.sin()]).or_else(|| find_cell([x, y]))
    }

    fn build_rooms(&self) -> Vec<Room> {
        let segmentation = self.get_segmentation();
        let labels = self.objects.indices_by_label.keys();
        let classes: FxHashMap<_, _> = labels.filter_map(|label| Some((label, find_indicator_class(label)?))).collect();
        let mut objects_by_segment = vec![Vec::new(); segmentation.segments.len()];
        for entry in self.listed_objects() {
            if let Some(&class) = classes.get(&entry.object.label)
                && let Some(index) = self.find_object_cell(entry).and_then(|id| segmentation.get_cell(id).segment_index)
            {
                objects_by_segment[index as usize].push((class, entry));
            }
        }
        let previous = self.previous_rooms.as_deref().unwrap_or_default();
        let mut next_id = previous.iter().map(|room| room.entry.object.id + 1).max().unwrap_or(FIRST_ROOM_ID);
        let mut rooms = Vec::<Room>::new();
        for (segment, objects) in segmentation.segments.iter().zip(objects_by_segment) {
            let mut zones = divide_segment(segmentation, segment, &objects);
            self.apply_taught_names(&mut zones);
            for zone in zones {
                let Some(mut room) = self.make_room(segment.storey_index, zone) else { continue };
                let is_same_room = |old: &&Room| {
                    old.key == room.key
                        && old.entry.object.bounds().compute_hull_iou(&room.entry.object.bounds()) > 0.3
                        && rooms.iter().all(|other| other.entry.object.id != old.entry.object.id)
                };
                let old_id = previous.iter().find(is_same_room).map(|old| old.entry.object.id);
                room.entry.object.id = old_id.unwrap_or(next_id);
                next_id += u32::from(old_id.is_none());
                rooms.push(room);
            }
        }
        rooms
    }

    /// A taught name replaces the name of the zone that contains its position. Several names split a zone by distance.
    fn apply_taught_names(&self, zones: &mut Vec<Zone>) {
        let segmentation = self.get_segmentation();
        let mut seeds = Vec::new();
        for name in self.names.iter() {
            let Referent::Room(point) = name.referent else { continue };
            let (storey_index, position) = self.locate_point(point);
            let Some(cell_id) = segmentation.find_cell(storey_index, position) else { continue };
            let containing = (0..zones.len()).filter(|&index| zones[index].cell_ids.binary_search(&cell_id).is_ok());
            let has_other_type = |&index: &usize| find_room_type(&name.key) != Some(zones[index].key.as_str());
            seeds.extend(containing.min_by_key(has_other_type).map(|zone_index| (zone_index, name, position)));
        }
        for &(zone_index, name, position) in &seeds {
            let is_nearest = |&id: &u32| {
                let [x, y] = segmentation.get_cell(id).get_center();
                let get_distance = |seed: [f64; 2]| (seed[0] - x).hypot(seed[1] - y);
                // Two names that were taught at approximately the same position are synonyms.
                let is_rival = |seed: [f64; 2]| (seed[0] - position[0]).hypot(seed[1] - position[1]) > 1.0;
                let mut rivals = seeds.iter().filter(|seed| seed.0 == zone_index && is_rival(seed.2));
                rivals.all(|seed| get_distance(position) <= get_distance(seed.2))
            };
            let cell_ids: Vec<u32> = zones[zone_index].cell_ids.iter().copied().filter(is_nearest).collect();
            zones.push(Zone { key: name.key.clone(), ..Zone::new(&name.text, Naming::Taught, 1.0, cell_ids) });
        }
        for (zone_index, name, _) in seeds {
            zones[zone_index].naming = Naming::Hidden;
            // "This is the office" corrects the type, and "this is Anna's room" does not.
            if find_room_type(&name.key).is_some() {
                zones[zone_index].cell_ids = Arc::new([]);
            }
        }
    }

    /// Returns `None` for a zone without floor.
    fn make_room(&self, storey_index: usize, Zone { label, key, naming, evidence, cell_ids }: Zone) -> Option<Room> {
        let cells = cell_ids.iter().map(|&id| self.get_segmentation().get_cell(id)).filter(|cell| cell.is_observed);
        let [low, high] = cells.map(|cell| [cell.get_center(); 2]).reduce(|[low, high], [point, _]| {
            [[0, 1].map(|axis| low[axis].min(point[axis])), [0, 1].map(|axis| high[axis].max(point[axis]))]
        })?;
        let center = [low[0].midpoint(high[0]), low[1].midpoint(high[1]), ROOM_HEIGHT / 2.0];
        let bounds = OrientedBox::axis_aligned(
            center,
            [high[0] - low[0] + CELL_SIZE, high[1] - low[1] + CELL_SIZE, ROOM_HEIGHT],
        );
        let mut entry = self.make_entry(storey_index, bounds, &label, evidence, Origin::Room(cell_ids.clone()));
        entry.object.description = if naming == Naming::Taught { label } else { format!("the {label}") };
        Some(Room { entry, room_type: find_room_type(&key), key, naming, evidence, cell_ids })
    }
}

/// Names a segment by its main room type, and adds a zone for each secondary type.
fn divide_segment(segmentation: &Segmentation, segment: &Segment, objects: &[(&str, &MapObject)]) -> Vec<Zone> {
    let mut uses: Vec<Evidence> = ROOM_TYPES.iter().map(|room_type| room_type.compute_room_evidence(objects)).collect();
    uses.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let observed_count = segment.cell_ids.iter().filter(|&&id| segmentation.get_cell(id).is_observed).count();
    let elongation = observed_count as f64 * CELL_SIZE * CELL_SIZE / (segment.width + 2.0 * CELL_SIZE).powi(2);
    let name_whole =
        |name: &str, evidence: f32| vec![Zone::new(name, Naming::Primary, evidence, &segment.cell_ids[..])];
    if segment.width <= MAX_HALLWAY_WIDTH && elongation >= MIN_HALLWAY_ELONGATION && uses[0].weight < HALLWAY_EVIDENCE {
        return name_whole("hallway", HALLWAY_EVIDENCE);
    } else if uses[0].weight < MIN_ROOM_EVIDENCE {
        return name_whole(UNNAMED_LABEL, 1.0);
    }
    let (primary_name, primary_weight) = (uses[0].room_type.name, uses[0].weight);
    uses.retain(|Evidence { room_type, weight, markers }| {
        (room_type.name == primary_name || *weight >= room_type.min_zone_weight) && !markers.is_empty()
    });
    if uses.len() < 2 || uses[0].room_type.name != primary_name {
        return name_whole(primary_name, primary_weight);
    }
    let mut cell_ids = vec![Vec::new(); uses.len()];
    for &id in &segment.cell_ids {
        let center = segmentation.get_cell(id).get_center();
        let distances = (0..uses.len()).flat_map(|index| {
            uses[index].markers.iter().map(move |entry| (index, entry.aligned.compute_xy_distance(center)))
        });
        let nearest = distances.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|nearest| nearest.1 <= MAX_ZONE_RADIUS);
        let index = nearest.map_or(0, |(index, _)| index);
        cell_ids[index].push(id);
        if index > 0 && !uses[index].room_type.is_fitted && !uses[0].room_type.is_fitted {
            cell_ids[0].push(id);
        }
    }
    let make_zone = |(index, cell_ids): (usize, Vec<u32>)| {
        let Evidence { room_type, weight, .. } = uses[index];
        let is_separate = room_type.is_fitted || uses[0].room_type.is_fitted;
        Zone::new(
            room_type.name,
            if index == 0 || is_separate { Naming::Primary } else { Naming::Zone },
            weight,
            cell_ids,
        )
    };
    cell_ids.into_iter().enumerate().map(make_zone).collect()
}
