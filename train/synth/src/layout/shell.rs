//! Generates the geometry of the walls, floor and ceiling.

use std::f32::consts::PI;

use super::{Plan, Wall};
use crate::furniture::doors::DoorStyle;
use crate::furniture::fixtures;
use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Bounds, Pose, V3, v3};
use crate::{Catalogue, Split};

impl<'a> Plan<'a> {
    /// Creates an empty room, randomly with a corner cutout, wall projections or a partition.
    pub(super) fn new(
        rng: &'a SharedRng,
        catalogue: &'a Catalogue,
        split: Split,
        [width, depth]: [f32; 2],
        is_domestic: bool,
    ) -> Self {
        let wall_material = rng.sample_plaster();
        let size = v3(width, depth, rng.choose_between(0.75, rng.uniform(2.35, 2.7), rng.uniform(2.7, 3.2)));
        let mut plan = Self {
            rng,
            catalogue,
            split,
            size,
            walls: Vec::new(),
            items: Vec::new(),
            shell: Shape::default(),
            solids: Vec::new(),
            clearances: Vec::new(),
            cutouts: Vec::new(),
            clutter_level: rng.uniform(0.1, 1.5),
            is_domestic,
            wall_material,
            floor_material: rng.sample_flooring(),
            door_style: DoorStyle::sample(rng, is_domestic, wall_material),
        };
        let mut corners = vec![[0.0, 0.0], [width, 0.0], [width, depth], [0.0, depth]];
        if width.min(depth) > 3.0 && rng.bernoulli(0.33) {
            let [x, y] = [width, depth].map(|side| side * rng.uniform(0.55, 0.88));
            corners.splice(2..3, [[width, y], [x, y], [x, depth]]);
            plan.solids.push(Bounds { low: v3(x, y, 0.0), high: size });
        }
        if width.min(depth) > 2.8 && rng.bernoulli(0.25) {
            let [x, y] = [width, depth].map(|side| side * rng.uniform(0.08, 0.33));
            corners.splice(0..1, [[0.0, y], [x, y], [x, 0.0]]);
            plan.solids.push(Bounds { low: V3::zeros(), high: v3(x, y, size.z) });
        }
        plan.add_walls(&corners);
        if width * depth > 11.0 {
            for _ in 0..rng.choose(&[0, 0, 0, 0, 1, 1, 2]) {
                plan.add_pier();
            }
        }
        plan
    }

    /// Adds walls along the polygon `corners`, facing to the left of its edges.
    fn add_walls(&mut self, corners: &[[f32; 2]]) {
        for (from, to) in corners.iter().zip(corners.iter().cycle().skip(1)) {
            let (x, y) = (to[0] - from[0], to[1] - from[1]);
            self.walls.push(Wall { start: Pose::new(v3(from[0], from[1], 0.0), y.atan2(x)), length: x.hypot(y) });
        }
    }

    /// Adds a wall that extends partly across the room and is scanned from both sides.
    pub(super) fn add_partition(&mut self) {
        let length = self.size.x.min(self.size.y) * self.rng.uniform(0.2, 0.55);
        let size = v3(0.14, length, self.size.z);
        if let Some(pose) = self.find_wall_pose(size + v3(2.4, 0.0, 0.0), 0.0, 1.0) {
            self.add_masonry(size, pose);
        }
    }

    /// Adds a wall projection, a free-standing pillar or a partition.
    fn add_pier(&mut self) {
        let rng = self.rng;
        if rng.bernoulli(0.25) {
            return self.add_partition();
        }
        let size = v3(rng.uniform(0.3, 0.7), rng.uniform(0.15, 0.5), self.size.z);
        if self.area() > 24.0 && rng.bernoulli(0.3) {
            let pillar = fixtures::build_pillar(
                rng,
                self.size.z - 0.02,
                rng.choose_between(0.7, self.wall_material, rng.sample_stone()),
            );
            if let Some(pose) = self.find_floor_pose(pillar.size(), 0.8) {
                self.place_item(&pillar, pose);
            }
        } else if let Some(pose) = self.find_wall_pose(size, 0.0, 1.0) {
            self.add_masonry(size, pose);
        }
    }

    pub(super) fn add_masonry(&mut self, size: V3, pose: Pose) {
        let square = Pose::new(pose.position, (pose.yaw / PI * 2.0).round() * PI / 2.0);
        let solid @ Bounds { low, high } = Bounds::from_size(size).transform_by(square);
        self.add_walls(&[[low.x, low.y], [low.x, high.y], [high.x, high.y], [high.x, low.y]]);
        self.solids.push(solid);
    }

    /// Builds the surfaces, after all cutouts have been added.
    pub(super) fn build_shell(&mut self, plaster: Material, flooring: Material) {
        let (rng, size) = (self.rng, self.size);
        let trim = rng.choose_weighted(&[
            (4.0, rng.sample_white_material()),
            (3.0, rng.sample_board_finish()),
            (1.5, rng.sample_black_material()),
            (1.5, rng.sample_grey_material()),
        ]);
        let rail_height = rng.choose_between(0.12, rng.uniform(0.75, 1.1), 0.0);
        let trim_height =
            rng.choose_weighted(&[(3.0, 0.0), (6.0, rng.uniform(0.06, 0.15)), (1.0, rng.uniform(0.8, 1.3))]);
        let trim = if trim_height > 0.5 {
            rng.choose_between(0.5, rng.sample_white_material(), rng.sample_veneer())
        } else {
            trim
        };
        let mut surfaces = Vec::new();
        for wall in &self.walls {
            let (mut flat, mut placed) = (Shape::default(), Shape::default());
            let material = rng
                .choose_between(if wall.length > 1.5 { 0.14 } else { 0.02 }, rng.sample_plaster(), plaster)
                .scale_brightness(rng.uniform(0.88, 1.04));
            flat.add_panel([wall.length / 2.0, 0.0, trim_height], [wall.length, size.z - trim_height], material);
            flat.add_panel([wall.length / 2.0, 0.01, 0.0], [wall.length, trim_height], trim);
            if rail_height > 0.0 {
                flat.add_cuboid([wall.length / 2.0, 0.01, rail_height], [wall.length, 0.025, 0.08], trim);
            }
            if wall.length > 3.0 && rng.bernoulli(0.08) {
                let border = rng.uniform(1.5, wall.length - 1.5);
                flat.set_material(rng.sample_plaster(), |point| point.x > border && point.z > trim_height);
            }
            if rng.bernoulli(0.06) {
                let section = [rng.uniform(0.2, 0.5), rng.uniform(0.15, 0.3)];
                flat.add_cuboid(
                    [wall.length / 2.0, section[0] / 2.0, size.z - section[1]],
                    [wall.length, section[0], section[1]],
                    material,
                );
            }
            placed.add(&flat, wall.start);
            surfaces.push(placed);
        }
        let (mut floor, mut ceiling) = (Shape::default(), Shape::default());
        floor.add_face(V3::zeros(), V3::x() * size.x, V3::y() * size.y, flooring);
        if rng.bernoulli(0.2) {
            let border = size.x * rng.uniform(0.2, 0.8);
            floor.set_material(rng.sample_flooring(), |point| point.x > border);
        }
        if rng.bernoulli(0.26) {
            ceiling.add_face(V3::z() * size.z, V3::y() * size.y, V3::x() * size.x, rng.sample_white_material());
        }
        let solids = self.solids.iter().map(|solid| solid.expanded(v3(-0.005, -0.005, 0.1)));
        let holes: Vec<Bounds> = self.cutouts.iter().copied().chain(solids).collect();
        for mut surface in surfaces.into_iter().chain([floor, ceiling]) {
            let extent = surface.bounds().expanded(V3::repeat(0.001));
            for hole in holes.iter().filter(|hole| hole.intersects(&extent)) {
                surface.remove_region(|point| hole.contains(point));
            }
            self.shell.surfels.append(&mut surface.surfels);
        }
    }

    /// Adds the floor, the walls and optionally one item of the space behind the opening at `threshold`.
    pub(super) fn add_adjoining_space(&mut self, threshold: Pose) {
        let (rng, mut beyond) = (self.rng, Shape::default());
        let (width, depth) = (rng.uniform(1.1, 3.2), rng.uniform(0.9, 3.0));
        beyond.add_face(
            v3(-width / 2.0, -depth, 0.0),
            V3::x() * width,
            V3::y() * depth,
            rng.choose_between(0.6, self.floor_material, rng.sample_flooring()),
        );
        let material = rng.choose_between(0.6, self.wall_material, rng.sample_plaster());
        if rng.bernoulli(0.7) {
            beyond.add_panel([0.0, -depth, 0.0], [width, 2.3], material);
        }
        if rng.bernoulli(0.5) {
            beyond.add_face(v3(-width / 2.0, -depth, 0.0), V3::y() * (depth - 0.15), V3::z() * 2.3, material);
        }
        self.shell.add(&beyond, threshold);
        if depth > 1.4 && rng.bernoulli(0.35) {
            use Kind::*;
            let shape =
                self.sample_shape(rng.choose(&[Cabinet, Shelf, Chair, Table, Plant, TrashCan, Box, Toilet, Clutter]));
            let (size, x) = (shape.size(), rng.uniform_symmetric(0.4));
            if size.x < width && size.y < depth - 0.9 {
                self.place_item(&shape, threshold.translated(x, size.y / 2.0 + 0.03 - depth, 0.0));
            }
        }
    }
}
