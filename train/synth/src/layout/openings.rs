//! Doors and windows.

use std::f32::consts::PI;

use super::Plan;
use crate::furniture::doors::{self, DoorStyle};
use crate::furniture::{clutter, fixtures};
use crate::kinds::Kind;
use crate::shape::Shape;
use crate::space::{Bounds, Pose, v3};

impl Plan<'_> {
    /// Samples a pose on a wall's face for an opening at height `sill`. Rejects wall projections, which have no space
    /// behind them.
    fn find_opening_pose(&self, [width, height]: [f32; 2], sill: f32) -> Option<Pose> {
        let pose = self
            .find_wall_pose(v3(width + self.rng.uniform(0.14, 0.28), 0.1, height), sill, 0.3)?
            .translated(0.0, -0.05, 0.0);
        let behind = Bounds::from_size(v3(0.1, 0.1, 0.1)).transform_by(pose.translated(0.0, -0.6, 0.0));
        (!self.is_inside(&behind)).then_some(pose)
    }

    fn cut_opening(&mut self, [width, height]: [f32; 2], pose: Pose) {
        self.cutouts.push(
            Bounds::from_size(v3(width + 0.06, 0.06, height + 0.03)).transform_by(pose.translated(0.0, 0.0, 0.001)),
        );
    }

    /// Adds a closed, ajar or open door, or an empty doorway. Returns the pose of its opening.
    pub(super) fn add_door(&mut self) -> Option<Pose> {
        let rng = self.rng;
        let mut style =
            rng.choose_between(0.7, self.door_style, DoorStyle::sample(rng, self.is_domestic, self.wall_material));
        let leaf_count = rng.choose_between(0.16, 2.0, 1.0);
        if leaf_count > 1.0 {
            style.leaf_size[0] *= rng.uniform(0.65, 1.0);
        }
        let opening = [style.leaf_size[0] * leaf_count, style.leaf_size[1]];
        let pose = (0..2).find_map(|_| self.find_opening_pose(opening, 0.0))?;
        self.place_door(style, opening, pose);
        Some(pose)
    }

    /// Adds up to `count` doors in a row along one wall, as in a corridor.
    pub(super) fn add_door_row(&mut self, count: usize) -> Option<()> {
        let (style, mut pose) = (self.door_style, self.add_door()?);
        let pitch = (style.leaf_size[0] + self.rng.uniform(0.3, 2.2)) * self.rng.choose(&[-1.0, 1.0]);
        for _ in 1..count {
            pose = pose.translated(pitch, 0.0, 0.0);
            self.fits_opening(style.leaf_size, pose).then(|| self.place_door(style, style.leaf_size, pose))?;
        }
        Some(())
    }

    /// Whether the wall continues behind `pose` and the space in front of it is free.
    fn fits_opening(&self, [width, height]: [f32; 2], pose: Pose) -> bool {
        let is_wall = |x: f32| !self.is_inside(&Bounds::from_points([pose.translated(x * width, -0.2, 0.1).position]));
        is_wall(-0.5) && is_wall(0.5) && self.is_free(v3(width + 0.2, 0.1, height), pose.translated(0.0, 0.05, 0.0))
    }

    pub(super) fn place_door(&mut self, style: DoorStyle, opening: [f32; 2], pose: Pose) {
        let (rng, [width, height]) = (self.rng, style.leaf_size);
        self.cut_opening(opening, pose);
        let (mut frame, leaf) = (style.build_frame(rng, opening), style.build_leaf(rng));
        let (is_double, side) = (opening[0] > width * 1.5, rng.choose(&[-1.0, 1.0]));
        let compute_leaf_pose = |swing: f32, recess: f32| {
            let hinge = Pose::from_xyz(side * opening[0] / 2.0, -recess, 0.0);
            hinge.rotated(if side < 0.0 { swing } else { PI - swing }).translated(width / 2.0, 0.0, 0.0)
        };
        let inward_swing = rng.choose_weighted(&[
            (5.0, rng.uniform(1.3, 1.8)),
            (2.0, rng.uniform(0.5, 1.3)),
            (3.0, rng.uniform(2.4, 3.05)),
        ]);
        let open_swing = rng.choose_between(0.2, -rng.uniform(0.7, 1.6), inward_swing);
        let local = compute_leaf_pose(open_swing, if open_swing < 0.0 { 0.12 } else { -0.05 });
        let swung = Pose::new(pose.to_world(local.position), pose.yaw + local.yaw);
        let can_open =
            !is_double && (open_swing < 0.0 || self.is_collision_free(v3(width, 0.05, height), swung, |_| false));
        let state = rng.uniform(0.0, if can_open { 1.0 } else { 0.62 });
        // A closed door may have no clearance, to simulate an unused door that furniture blocks.
        if state > 0.58 || rng.bernoulli(0.65) {
            self.reserve_clearance(v3(opening[0] * 0.9, 0.6, 2.0), pose.translated(0.0, 0.3, 0.0));
        }
        if state < 0.66 {
            let recess = rng.choose_between(0.6, rng.uniform(0.005, 0.04), rng.uniform(0.04, 0.14));
            let swing = if state < 0.58 { 0.0 } else { rng.uniform_symmetric(0.35) };
            frame.add(&leaf, compute_leaf_pose(swing, recess));
            if is_double {
                // Sliding leaves run on separate tracks.
                let recess = recess + rng.choose_between(0.4, 0.04, 0.0);
                frame.add(
                    &leaf,
                    Pose::from_xyz(-side * width / 2.0, -recess, 0.0).rotated(if side < 0.0 { PI } else { 0.0 }),
                );
            }
            frame.kind = Kind::Door;
            if self.is_domestic && rng.bernoulli(0.12) {
                let coat = self.sample_shape(rng.choose(&[Kind::Clothes, Kind::Towel]));
                self.mount_on_wall(&coat, pose.translated(0.0, coat.size().y / 2.0, 1.8 - coat.size().z));
            }
        } else {
            if !self.is_inside(&Bounds::from_points([pose.translated(0.0, -0.6, 0.1).position])) {
                self.add_adjoining_space(pose);
            }
            if rng.bernoulli(0.87) {
                let faces_room = swung.to_local(self.size / 2.0).y > 0.0;
                let mut oriented = Shape::new(Kind::Door);
                oriented.add(&leaf, Pose::from_xyz(0.0, 0.0, 0.0).rotated(if faces_room { 0.0 } else { PI }));
                self.place_item(&oriented, swung.rotated(if faces_room { 0.0 } else { PI }));
                frame.kind = Kind::Clutter;
            }
        }
        self.place_item(&frame, pose);
        if !self.is_domestic && rng.bernoulli(0.12) {
            let sill = rng.choose(&[0.15, 0.9]);
            let sidelight = [rng.uniform(0.35, 0.9), height - sill];
            let beside = pose.translated(side * ((opening[0] + sidelight[0]) / 2.0 + 0.24), 0.0, sill);
            if self.fits_opening(sidelight, beside) {
                self.cut_opening(sidelight, beside);
                self.place_item(&fixtures::build_window(rng, sidelight), beside);
            }
        }
    }

    pub(super) fn add_elevator(&mut self) -> Option<usize> {
        let opening = [self.rng.uniform(0.9, 1.3), 2.1];
        let pose = self.find_opening_pose([opening[0] + 0.4, opening[1]], 0.0)?;
        self.cut_opening(opening, pose);
        self.reserve_clearance(v3(opening[0], 1.0, 2.0), pose.translated(0.0, 0.5, 0.0));
        Some(self.place_item(&doors::build_elevator(self.rng, opening), pose))
    }

    /// Adds one window or a row of identical windows, randomly with curtains and a radiator.
    pub(super) fn add_windows(&mut self) -> Option<()> {
        let rng = self.rng;
        let top = rng.uniform(1.85, self.size.z - 0.12);
        let [full, usual, small] = [rng.uniform(0.1, 0.5), rng.uniform(0.7, 1.2), top - rng.uniform(0.45, 0.85)];
        let sill = rng.choose_weighted(&[(1.2, full), (7.0, usual), (1.8, small)]);
        let opening = [rng.choose_between(0.28, rng.uniform(1.7, 3.6), rng.uniform(0.55, 1.7)), top - sill];
        let mut pose = self.find_opening_pose(opening, sill)?;
        let (pitch, cloth) = (
            opening[0] + rng.uniform(0.25, 1.2),
            rng.choose_between(0.25, rng.sample_marked_white_material(), rng.sample_fabric()),
        );
        let has_curtains = rng.bernoulli(if self.is_domestic { 0.45 } else { 0.1 });
        for _ in 0..rng.choose(&[1, 1, 2, 3]) {
            let is_drawn = has_curtains && rng.bernoulli(0.5);
            if !is_drawn {
                self.cut_opening(opening, pose);
                self.place_item(&fixtures::build_window(rng, opening), pose);
                for _ in 0..(self.clutter_level * rng.uniform(-3.0, 4.0)) as usize {
                    let shape = rng.choose_between(
                        0.15,
                        self.sample_shape(Kind::SmallPlant),
                        clutter::build_small_item(rng, 0.25),
                    );
                    self.place_item(&shape, pose.translated(rng.uniform_symmetric(opening[0] * 0.4), 0.0, 0.0));
                }
            }
            let foot = pose.translated(0.0, 0.0, -sill);
            if has_curtains {
                let hem = rng.choose_between(0.6, 0.05, (sill - 0.15).max(0.05));
                let width = if is_drawn {
                    opening[0] + rng.uniform(0.1, 0.6)
                } else {
                    rng.uniform(0.3, 0.3 + opening[0] * 0.25)
                };
                let sides: &[f32] = if is_drawn { &[0.0] } else { &[-0.5, 0.5] };
                for side in sides {
                    let curtain_pose = foot.translated(side * (opening[0] - width + 0.4), 0.14, hem);
                    let curtain = fixtures::build_curtain(rng, [width, top + 0.1 - hem], cloth);
                    if self.is_inside(&curtain.bounds().transform_by(curtain_pose)) {
                        self.place_item(&curtain, curtain_pose);
                    }
                }
            }
            if !is_drawn && rng.bernoulli(0.35) {
                let radiator = self.sample_shape(Kind::Radiator);
                self.try_place_item(&radiator, foot.translated(0.0, radiator.size().y / 2.0 + 0.03, 0.1));
            }
            pose = pose.translated(pitch, 0.0, 0.0);
            if !self.fits_opening(opening, pose) {
                break;
            }
        }
        Some(())
    }
}
