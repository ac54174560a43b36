//! A room's floor plan, and collision-free placement of items in it.

mod bathroom;
mod built_in;
mod groups;
mod kitchen;
mod openings;
mod placement;
mod rooms;
mod seating;
mod shell;

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, FRAC_PI_4, PI};

pub use rooms::{HOME_ROOM_NAMES, furnish_home_room, furnish_room};

use crate::furniture::doors::DoorStyle;
use crate::furniture::{storage, variation};
use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::{SPACING, Shape};
use crate::space::{Bounds, Pose, V3, v3};
use crate::{Catalogue, Split, furniture};

const MAX_ATTEMPTS: usize = 22;

/// A wall segment. It runs along +x from `start`, with the room on its +y side.
#[derive(Clone, Copy)]
pub struct Wall {
    pub start: Pose,
    pub length: f32,
}

/// An item in the room's frame.
pub struct Item {
    pub shape: Shape,
    pub pose: Pose,
    pub size: V3,
    pub bounds: Bounds,
    /// The bounds in the frame of `pose`.
    pub local_bounds: Bounds,
    pub round: bool,
    /// The index of the item that this one rests on or is recessed into.
    pub support: Option<usize>,
    /// Whether the item is mounted on a wall, above the floor.
    pub mounted: bool,
}

pub struct Plan<'a> {
    rng: &'a SharedRng,
    catalogue: &'a Catalogue,
    split: Split,
    /// The room's extent from the origin.
    pub size: V3,
    pub walls: Vec<Wall>,
    pub items: Vec<Item>,
    /// Walls, floor and ceiling.
    pub shell: Shape,
    /// The bounds of the solid wall sections within the room's rectangle.
    pub solids: Vec<Bounds>,
    /// Space kept free in front of doors and furniture.
    clearances: Vec<Bounds>,
    /// Regions removed from the shell: openings, and surfaces that flat items cover.
    cutouts: Vec<Bounds>,
    /// Scales the number of clutter items, from 0 to 1.5.
    clutter_level: f32,
    is_domestic: bool,
    wall_material: Material,
    floor_material: Material,
    door_style: DoorStyle,
}

impl Plan<'_> {
    /// Samples a centred mesh or procedural shape of `kind`.
    fn sample_base_shape(&self, kind: Kind) -> Shape {
        let Some(mut mesh) = self.catalogue.sample_shape(self.rng, kind, self.split, furniture::get_palette(kind))
        else {
            return furniture::build_shape(self.rng, kind);
        };
        if matches!(kind, Kind::Shelf | Kind::Bookshelf) {
            storage::fill_shelves(self.rng, &mut mesh);
        }
        mesh
    }

    fn sample_shape(&self, kind: Kind) -> Shape {
        use Kind::*;
        let mut shape = self.sample_base_shape(kind);
        let has_parts =
            matches!(kind, Chair | OfficeChair | Armchair | Stool | Table | CoffeeTable | SideTable | Plant);
        if has_parts && self.rng.bernoulli(0.2) {
            variation::splice_shapes(self.rng, &mut shape, self.sample_base_shape(kind));
        }
        variation::randomise_shape(self.rng, &mut shape);
        shape.into_centred()
    }

    fn place_item(&mut self, shape: &Shape, pose: Pose) -> usize {
        let mut placed = Shape::new(shape.kind);
        placed.add(shape, pose);
        let (local_bounds, bounds, round) = (shape.bounds(), placed.bounds(), shape.is_round());
        self.items.push(Item {
            shape: placed,
            pose,
            size: local_bounds.size(),
            bounds,
            local_bounds,
            round,
            support: None,
            mounted: false,
        });
        self.items.len() - 1
    }

    fn place_on_support(&mut self, support: usize, shape: &Shape, pose: Pose) -> usize {
        let index = self.place_item(shape, pose);
        self.items[index].support = Some(support);
        index
    }

    /// Adds `part`, given in the item's frame, to the placed item at `index`.
    fn extend_item(&mut self, index: usize, part: &Shape) {
        let item = &mut self.items[index];
        item.shape.add(part, item.pose);
        item.bounds = item.shape.bounds();
        let [current, added] = [item.local_bounds, part.bounds()];
        item.local_bounds = Bounds::from_points([current.low, current.high, added.low, added.high]);
        item.size.z = item.bounds.size().z;
    }

    /// Places `shape` on a wall at `pose`, and removes the wall behind it if it is flat.
    fn mount_on_wall(&mut self, shape: &Shape, pose: Pose) -> usize {
        let index = self.place_item(shape, pose);
        self.items[index].mounted = true;
        if self.items[index].size.y < 0.09 {
            self.cutouts.push(shape.bounds().expanded(v3(0.0, 0.06, 0.0)).transform_by(pose));
        }
        index
    }

    fn is_inside(&self, bounds: &Bounds) -> bool {
        let room = Bounds { low: V3::zeros(), high: self.size }.expanded(V3::repeat(0.01));
        room.contains(bounds.low)
            && room.contains(bounds.high)
            && !self.solids.iter().any(|solid| solid.intersects(bounds))
    }

    /// Whether a box of `size` at `pose` is inside the room and intersects only items for which `ignored` is true.
    fn is_collision_free(&self, size: V3, pose: Pose, ignored: impl Fn(usize) -> bool) -> bool {
        // A rotated item does not fill the corners of its hull.
        let tolerance = 0.012 + 0.2 * size.x.min(size.y) * (2.0 * pose.yaw).sin().abs();
        let bounds = Bounds::from_size(size).transform_by(pose).expanded(-v3(tolerance, tolerance, 0.012));
        let blocks = |(index, item): (usize, &Item)| {
            item.shape.kind != Kind::Rug && item.bounds.intersects(&bounds) && !ignored(index)
        };
        self.is_inside(&bounds) && !self.items.iter().enumerate().any(blocks)
    }

    fn is_free(&self, size: V3, pose: Pose) -> bool {
        let bounds = Bounds::from_size(size).transform_by(pose);
        self.is_collision_free(size, pose, |_| false)
            && !self.clearances.iter().any(|clearance| clearance.intersects(&bounds))
    }

    fn try_place_item(&mut self, shape: &Shape, pose: Pose) -> Option<usize> {
        self.is_free(shape.size(), pose).then(|| self.place_item(shape, pose))
    }

    fn reserve_clearance(&mut self, size: V3, pose: Pose) {
        self.clearances.push(Bounds::from_size(size).transform_by(pose));
    }

    fn sample_wall(&self) -> Wall {
        self.rng.choose_weighted(&self.walls.iter().map(|&wall| (wall.length, wall)).collect::<Vec<_>>())
    }

    /// Samples a free pose for a box of `size` against a wall, `height` above the floor, with `front` metres clear.
    fn find_wall_pose(&self, size: V3, height: f32, front: f32) -> Option<Pose> {
        (0..MAX_ATTEMPTS).find_map(|_| {
            let wall = self.sample_wall();
            let free_length = wall.length - size.x;
            let x = size.x / 2.0 + free_length * self.rng.uniform(-0.15, 1.15).clamp(0.01, 0.99);
            let pose = wall.start.translated(x, size.y / 2.0, height);
            let before = || {
                self.is_collision_free(
                    v3(size.x * 0.7, front, size.z),
                    pose.translated(0.0, (size.y + front) / 2.0, 0.0),
                    |_| false,
                )
            };
            (free_length > 0.0 && self.is_free(size, pose) && (front == 0.0 || before())).then_some(pose)
        })
    }

    /// Samples a free pose for a box of `size` on the floor, with `margin` metres clear on all sides.
    fn find_floor_pose(&self, size: V3, margin: f32) -> Option<Pose> {
        let rng = self.rng;
        (0..MAX_ATTEMPTS * 2).find_map(|_| {
            let yaw = rng.uniform_integer(0, 3) as f32 * FRAC_PI_2
                + rng.choose_between(0.15, rng.uniform_symmetric(0.8), rng.normal(0.03));
            let pose = Pose::new(v3(rng.uniform(0.0, self.size.x), rng.uniform(0.0, self.size.y), 0.0), yaw);
            self.is_free(size + v3(margin, margin, 0.0) * 2.0, pose).then_some(pose)
        })
    }

    fn place_at_wall(&mut self, shape: &Shape, front: f32) -> Option<usize> {
        let (size, gap) = (shape.size(), self.rng.choose_between(0.2, self.rng.uniform(0.05, 0.25), 0.03));
        let pose = self.find_wall_pose(size + v3(0.0, gap, 0.0), 0.0, front)?.translated(0.0, gap / 2.0, 0.0);
        if front > 0.0 {
            self.reserve_clearance(
                v3(size.x * 0.7, front * 0.6, size.z),
                pose.translated(0.0, size.y / 2.0 + front * 0.3, 0.0),
            );
        }
        Some(self.place_item(shape, pose.rotated(self.rng.choose_between(0.25, self.rng.normal(0.05), 0.0))))
    }

    /// Places `shape` diagonally in a corner of the room.
    fn place_in_corner(&mut self, shape: &Shape) -> Option<usize> {
        let half_extent = shape.size().xy().sum() * FRAC_1_SQRT_2 / 2.0 + 0.03;
        (0..4).find_map(|_| {
            self.try_place_item(
                shape,
                self.sample_wall().start.translated(half_extent, half_extent, 0.0).rotated(-FRAC_PI_4),
            )
        })
    }

    fn place_on_floor(&mut self, shape: &Shape) -> Option<usize> {
        let pose = self.find_floor_pose(shape.size(), 0.12)?;
        Some(self.place_item(shape, pose.rotated(self.rng.uniform_symmetric(0.7))))
    }

    /// Mounts `shape` on a random wall, with its centre at height `middle`.
    fn hang_on_wall(&mut self, shape: &Shape, middle: f32) -> Option<usize> {
        let size = shape.size();
        let pose = self.find_wall_pose(size.map(|side| side.max(0.03)), (middle - size.z / 2.0).max(0.1), 0.3)?;
        Some(self.mount_on_wall(shape, pose))
    }

    /// Places `shape` `gap` metres from item `other`, on `side` (-1 or 1), with their rear faces aligned.
    fn place_beside(&mut self, other: usize, shape: &Shape, side: f32, gap: f32) -> Option<usize> {
        let (item, size) = (&self.items[other], shape.size());
        let pose = item.pose.translated(side * ((item.size.x + size.x) / 2.0 + gap), (size.y - item.size.y) / 2.0, 0.0);
        self.try_place_item(shape, pose)
    }

    /// Places `shape` on item `support` at `[x, y]` in its frame, if the surface there is horizontal and free.
    fn place_on_top_at(&mut self, support: usize, shape: &Shape, [x, y]: [f32; 2], turn: f32) -> Option<usize> {
        let (item, size) = (&self.items[support], shape.size());
        let mut pose = item.pose.translated(x, y, 0.0).rotated(turn);
        let half_extent = v3(size.x * 0.35, size.y * 0.3, 0.0).map(|half| half.max(0.05));
        let under = |point: &V3| {
            let local = pose.to_local(*point);
            local.x.abs() < half_extent.x && local.y.abs() < half_extent.y
        };
        let heights: Vec<f32> =
            item.shape.surfels.iter().map(|surfel| surfel.position).filter(under).map(|point| point.z).collect();
        let top = heights.iter().copied().fold(0.0, f32::max);
        let level = heights.iter().filter(|&&height| height > top - 0.08).count() as f32;
        pose.position.z = top;
        let is_stable = level * SPACING * SPACING > 0.7 * 4.0 * half_extent.x * half_extent.y;
        // Small items may touch and overlap each other.
        let is_ignored = |index: usize| {
            index == support || (shape.kind == Kind::Clutter && self.items[index].shape.kind == Kind::Clutter)
        };
        (is_stable && self.is_collision_free(size, pose, is_ignored))
            .then(|| self.place_on_support(support, shape, pose))
    }

    fn place_on_top(&mut self, support: usize, shape: &Shape) -> Option<usize> {
        let (rng, room) = (self.rng, ((self.items[support].size - shape.size()) / 2.0).map(|half| half.max(0.0)));
        let faces_front = shape.kind.has_front() || (shape.kind == Kind::Box && rng.bernoulli(0.7));
        (0..4).find_map(|_| {
            let turn = if faces_front { rng.normal(0.15) } else { rng.uniform_symmetric(PI) };
            self.place_on_top_at(support, shape, [rng.uniform_symmetric(room.x), rng.uniform_symmetric(room.y)], turn)
        })
    }
}
