//! Interior walls, alcoves with built-in furniture, and stored items.

use std::f32::consts::{FRAC_PI_2, PI};

use super::Plan;
use crate::furniture::storage;
use crate::kinds::Kind;
use crate::shape::Shape;
use crate::space::{Pose, v3};

const WALL_THICKNESS: f32 = 0.14;

impl Plan<'_> {
    /// Adds a wall across the room with a door in it, so that the door is scanned from both sides.
    pub(super) fn add_dividing_wall(&mut self) {
        let (rng, size, style) = (self.rng, self.size, self.door_style);
        let [door_width, door_height] = style.leaf_size;
        if size.x < 5.0 || size.y < door_width + 0.8 {
            return;
        }
        let x = size.x * rng.uniform(0.25, 0.45);
        let start = Pose::from_xyz(rng.choose(&[x, size.x - x]), 0.0, 0.0).rotated(FRAC_PI_2);
        if !self.is_free(v3(size.y - 0.1, 1.6, 2.0), start.translated(size.y / 2.0, 0.0, 0.0)) {
            return;
        }
        let door_start = rng.uniform(0.15, size.y - door_width - 0.15);
        for [from, to] in [[0.0, door_start], [door_start + door_width, size.y]] {
            self.add_masonry(v3(to - from, WALL_THICKNESS, size.z), start.translated((from + to) / 2.0, 0.0, 0.0));
        }
        let centre = start.translated(door_start + door_width / 2.0, 0.0, 0.0).rotated(rng.choose(&[0.0, PI]));
        self.add_lintel([door_width, WALL_THICKNESS], door_height, centre);
        self.reserve_clearance(v3(door_width, 1.4, 2.0), centre);
        self.place_door(style, style.leaf_size, centre.translated(0.0, WALL_THICKNESS / 2.0 + 0.005, 0.0));
    }

    /// Adds a wall section of `width` by `depth` at `pose`, from z = `bottom` to the ceiling.
    fn add_lintel(&mut self, [width, depth]: [f32; 2], bottom: f32, pose: Pose) {
        let mut lintel = Shape::default();
        lintel.add_cuboid([0.0, 0.0, bottom], [width, depth, self.size.z - bottom], self.wall_material);
        self.shell.add(&lintel, pose);
    }

    /// Adds two wall projections, with a cabinet, shelves or a closet with clothes between them.
    pub(super) fn add_alcove(&mut self) -> Option<()> {
        let rng = self.rng;
        let (width, depth, pier_width) = (rng.uniform(0.7, 2.0), rng.uniform(0.35, 0.65), rng.uniform(0.12, 0.5));
        let pose = self.find_wall_pose(v3(width + 2.0 * pier_width, depth, self.size.z), 0.0, 1.2)?;
        for side in [-0.5, 0.5] {
            self.add_masonry(
                v3(pier_width, depth, self.size.z),
                pose.translated(side * (width + pier_width), 0.0, 0.0),
            );
        }
        let top = rng.uniform(1.95, 2.25);
        self.add_lintel([width, depth], top, pose);
        self.reserve_clearance(v3(width, 0.5, top), pose.translated(0.0, depth / 2.0 + 0.25, 0.0));
        let (material, full_size) = (rng.sample_board_finish(), [width - 0.02, depth - 0.02, top - 0.02]);
        match rng.uniform_integer(0, 5) {
            0 | 1 => {
                let height = rng.uniform(0.75, 0.95);
                let cabinet =
                    storage::build_cabinet(rng, Kind::Cabinet, [full_size[0], full_size[1], height], material);
                self.place_item(&cabinet, pose);
                if rng.bernoulli(0.5) {
                    let upper =
                        storage::build_cabinet(rng, Kind::WallCabinet, [full_size[0], 0.32, top - 1.42], material);
                    self.mount_on_wall(&upper, pose.translated(0.0, 0.16 - depth / 2.0, 1.4));
                }
            }
            2 => _ = self.place_item(&storage::build_cabinet(rng, Kind::Wardrobe, full_size, material), pose),
            3 if self.is_domestic => {
                let clothes = self.sample_shape(Kind::Clothes);
                self.try_place_item(&clothes, pose.translated(0.0, 0.0, 1.6 - clothes.size().z));
                let shelf = storage::build_shelving(rng, Kind::WallShelf, [full_size[0], depth * 0.7, top - 1.7]);
                self.mount_on_wall(&shelf, pose.translated(0.0, -depth * 0.15, 1.68));
            }
            _ => {
                let kind = rng.choose(&[Kind::Shelf, Kind::Shelf, Kind::Bookshelf]);
                self.place_item(&storage::build_shelving(rng, kind, full_size), pose);
            }
        }
        Some(())
    }

    /// Adds a contiguous row of boxes, bags and unlabelled items along a wall, with random stacking.
    pub(super) fn add_stored_items(&mut self) -> Option<()> {
        use Kind::*;
        let rng = self.rng;
        let kinds = [Box, Box, Box, Box, Clutter, Clutter, Clutter, Unknown, Backpack, Basket, Suitcase, TrashCan];
        let mut last = self.place_at_wall(&self.sample_shape(Box), 0.0)?;
        let side = rng.choose(&[-1.0, 1.0]);
        for _ in 0..rng.uniform_integer(2, 6) {
            self.place_on_top(last, &self.sample_shape(rng.choose(&[Box, Clutter, Clutter, Backpack])));
            last = self.place_beside(last, &self.sample_shape(rng.choose(&kinds)), side, rng.uniform(0.0, 0.06))?;
        }
        Some(())
    }
}
