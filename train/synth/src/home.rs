//! Homes: generated rooms on both sides of a corridor, each with an open doorway to it.

use std::f32::consts::PI;

use groundcap_scene::labels::{LabelledObject, Labels};
use groundcap_scene::{Cloud, OrientedBox};

use crate::layout::{HOME_ROOM_NAMES, furnish_home_room};
use crate::rng::SharedRng;
use crate::space::{Bounds, Pose, V3, v3};
use crate::{COLOURS, Catalogue, Difficulty, objects, scan};

/// Lengths are in metres. The y of the doorway's size is the depth that is kept free of furniture inside the room.
const DOORWAY_SIZE: V3 = v3(0.9, 1.0, 2.0);
const WALL_THICKNESS: f32 = 0.2;
const WALL_HEIGHT: f32 = 2.4;
const POINT_SPACING: f32 = 0.04;
const WALL_COLOUR: [u8; 3] = [214, 210, 200];
const FLOOR_COLOUR: [u8; 3] = [140, 112, 84];

/// A scan with its floor at z = 0. The corridor starts at the origin, and its centre line is the x axis.
#[derive(Clone, Debug, Default)]
pub struct Home {
    pub cloud: Cloud,
    /// The objects of all rooms, without commands. An object's id is its index.
    pub labels: Labels,
    /// The corridor, named "hallway", and then the rooms.
    pub rooms: Vec<HomeRoom>,
}

#[derive(Clone, Debug)]
pub struct HomeRoom {
    pub name: &'static str,
    pub bounds: OrientedBox,
}

/// Generates a home with `room_count` rooms. Each five consecutive rooms are a living room, a bedroom, a kitchen, a
/// bathroom and an office, in random order.
pub fn generate_home(catalogue: &Catalogue, seed: u64, room_count: usize) -> Home {
    let (rng, mut home) = (SharedRng::new(seed), Home::default());
    let half_width = rng.uniform(0.65, 0.95);
    let (mut row_lengths, mut doorways, mut type_indices) = ([0.0_f32; 2], Vec::new(), Vec::new());
    for _ in 0..room_count {
        if type_indices.is_empty() {
            type_indices.extend(0..HOME_ROOM_NAMES.len());
        }
        let type_index = type_indices.swap_remove(rng.uniform_integer(0, type_indices.len() - 1));
        let row = usize::from(row_lengths[1] < row_lengths[0]);
        let (start, y) = (row_lengths[row], half_width + WALL_THICKNESS);
        let get_pose = |width| {
            if row == 0 { Pose::from_xyz(start, y, 0.0) } else { Pose::from_xyz(start + width, -y, 0.0).rotated(PI) }
        };
        let (width, doorway) = home.add_room(&rng, catalogue, type_index, get_pose);
        row_lengths[row] += width + WALL_THICKNESS;
        doorways.push(doorway);
    }
    home.add_corridor(row_lengths[0].max(row_lengths[1]), half_width, &doorways);
    home
}

impl Home {
    /// Adds a room at the pose that `get_pose` returns for its width. Returns that width and the room's doorway.
    fn add_room(
        &mut self,
        rng: &SharedRng,
        catalogue: &Catalogue,
        type_index: usize,
        get_pose: impl Fn(f32) -> Pose,
    ) -> (f32, Bounds) {
        let (plan, doorway_x) = furnish_home_room(rng, catalogue, type_index, DOORWAY_SIZE);
        let (cloud, objects) = objects::label_objects(&plan, &scan::scan_room(rng, &plan, Difficulty::Easy));
        let pose = get_pose(plan.size.x);
        // The space behind the room's other doors would intersect the adjacent rooms.
        let interior = Bounds { low: V3::zeros(), high: plan.size }.expanded(V3::repeat(WALL_THICKNESS * 0.75));
        let doorway = Bounds {
            low: v3(doorway_x - DOORWAY_SIZE.x / 2.0, -WALL_THICKNESS - POINT_SPACING, -1.0),
            high: v3(doorway_x + DOORWAY_SIZE.x / 2.0, DOORWAY_SIZE.y / 2.0, DOORWAY_SIZE.z),
        };
        let is_kept = |position: V3| interior.contains(position) && !doorway.contains(position);
        for (&position, &colour) in cloud.positions.iter().zip(cloud.colours.iter().flatten()) {
            if is_kept(position.into()) {
                self.add_point(pose.to_world(position.into()), colour);
            }
        }
        let doorway = doorway.transform_by(pose);
        let [low, high] = [doorway.low, doorway.high].map(|corner| v3(corner.x, corner.y, 0.0));
        self.add_rectangle(low, high, FLOOR_COLOUR, &[]);

        let to_world = |center: V3| pose.to_world(center).map(f64::from).into();
        for object in objects.iter().filter(|object| is_kept(object.bounds.centre())) {
            let OrientedBox { center, size, yaw } = object.oriented_box;
            let (sin, cos) = (yaw + f64::from(pose.yaw)).sin_cos();
            let center = to_world(center.map(|value| value as f32).into());
            self.labels.objects.push(LabelledObject {
                id: self.labels.objects.len() as u32,
                class: object.class.into(),
                bounds: OrientedBox { center, size, yaw: sin.atan2(cos) },
                partial: object.partial,
                colour: object.appearance.colour.map(|index| COLOURS[index].into()),
                ..LabelledObject::default()
            });
        }
        let bounds = OrientedBox::axis_aligned(to_world(plan.size / 2.0), plan.size.map(f64::from).into());
        self.rooms.push(HomeRoom { name: HOME_ROOM_NAMES[type_index], bounds });
        (plan.size.x, doorway)
    }

    fn add_corridor(&mut self, length: f32, half_width: f32, doorways: &[Bounds]) {
        self.add_rectangle(v3(0.0, -half_width, 0.0), v3(length, half_width, 0.0), FLOOR_COLOUR, &[]);
        for (x, y) in [(0.0, -half_width), (length, half_width)] {
            self.add_rectangle(v3(0.0, y, 0.0), v3(length, y, WALL_HEIGHT), WALL_COLOUR, doorways);
            self.add_rectangle(v3(x, -half_width, 0.0), v3(x, half_width, WALL_HEIGHT), WALL_COLOUR, &[]);
        }
        let size = v3(length, 2.0 * half_width, WALL_HEIGHT).map(f64::from);
        let bounds = OrientedBox::axis_aligned([size.x / 2.0, 0.0, size.z / 2.0], size.into());
        self.rooms.insert(0, HomeRoom { name: "hallway", bounds });
    }

    /// Adds a grid of points on an axis-aligned rectangle, except within `holes`.
    fn add_rectangle(&mut self, low: V3, high: V3, colour: [u8; 3], holes: &[Bounds]) {
        let list_steps = |axis: usize| {
            let step_count = ((high[axis] - low[axis]) / POINT_SPACING) as u32;
            (0..=step_count).map(move |step| low[axis] + step as f32 * POINT_SPACING)
        };
        let positions = list_steps(0)
            .flat_map(|x| list_steps(1).flat_map(move |y| list_steps(2).map(move |z| v3(x, y, z))))
            .filter(|&position| !holes.iter().any(|hole| hole.contains(position)));
        positions.for_each(|position| self.add_point(position, colour));
    }

    fn add_point(&mut self, position: V3, colour: [u8; 3]) {
        self.cloud.positions.push(position.into());
        self.cloud.colours.get_or_insert_default().push(colour);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_home_has_each_room_type_and_its_objects_lie_in_its_rooms() {
        let home = generate_home(&Catalogue::procedural(), 1, 5);
        let mut names: Vec<_> = home.rooms.iter().map(|room| room.name).collect();
        names.sort_unstable();
        assert_eq!(names, ["bathroom", "bedroom", "hallway", "kitchen", "living room", "office"]);
        let bedroom = home.rooms.iter().find(|room| room.name == "bedroom").unwrap();
        let bed = home.labels.objects.iter().find(|object| object.class == "bed").unwrap();
        assert_eq!(bedroom.bounds.compute_xy_distance([bed.bounds.center[0], bed.bounds.center[1]]), 0.0);
    }
}
