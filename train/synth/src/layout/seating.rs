//! Tables, and the seats around them.

use std::f32::consts::{FRAC_PI_2, PI, TAU};

use super::Plan;
use crate::furniture::{seats, tables};
use crate::kinds::Kind;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, v3};

impl Plan<'_> {
    pub(super) fn sample_chair(&self, office_chair_probability: f32) -> Shape {
        if self.rng.bernoulli(office_chair_probability) {
            self.sample_shape(Kind::OfficeChair)
        } else if self.rng.bernoulli(0.12) {
            Shape { kind: Kind::Chair, ..seats::build_tub_chair(self.rng) }.into_centred()
        } else {
            self.sample_shape(Kind::Chair)
        }
    }

    /// Places `chair` at the edge of `table`, pushed in or pulled out. `edge` faces the table.
    pub(super) fn add_seat(&mut self, table: usize, chair: &Shape, edge: Pose) -> Option<usize> {
        let (rng, size) = (self.rng, chair.size());
        let sample_pose = |_| {
            let is_askew = rng.bernoulli(0.15 + 0.3 * self.clutter_level);
            let setback = if is_askew { rng.uniform(0.15, 0.55) } else { rng.uniform(-0.1, 0.25) };
            let turn = rng.normal(if is_askew { 0.7 } else { 0.08 });
            (edge.translated(rng.uniform_symmetric(0.05), -setback, 0.0).rotated(turn), setback)
        };
        let footprint = v3(size.x * 0.8, size.y * 0.8, size.z);
        let (pose, setback) = (0..3)
            .map(sample_pose)
            .find(|&(pose, _)| self.is_collision_free(footprint, pose, |index| index == table))?;
        let seat = self.place_item(chair, pose);
        if setback > 0.12 && chair.kind != Kind::Stool && rng.bernoulli(0.02) {
            let person = self.sample_shape(Kind::SeatedPerson);
            self.place_on_support(seat, &person, pose.translated(0.0, (person.size().y - size.y) / 2.0 + 0.08, 0.0));
        }
        Some(seat)
    }

    /// Places `table` at `pose`, with copies of `chair` around it.
    pub(super) fn add_table_with_seats(&mut self, table: &Shape, chair: &Shape, pose: Pose) -> usize {
        let (rng, size) = (self.rng, table.size());
        let (index, seat_probability) = (self.place_item(table, pose), rng.uniform(0.6, 1.25));
        let mut edges = Vec::new();
        if table.is_round() && size.x < size.y * 1.25 {
            let (count, phase) = ((size.x * rng.uniform(2.8, 4.6)).max(2.0) as usize, rng.uniform_symmetric(PI));
            edges.extend((0..count).map(|seat| {
                pose.rotated(phase + TAU * seat as f32 / count as f32).translated(0.0, -size.x / 2.0, 0.0)
            }));
        } else {
            let pitch = chair.size().x + rng.uniform(0.02, 0.3);
            for side in 0..4 {
                let (length, across) = if side % 2 == 0 { (size.x, size.y) } else { (size.y, size.x) };
                let count = if side % 2 == 0 { (length / pitch).max(1.0) as usize } else { rng.uniform_integer(0, 1) };
                let along = (0..count).map(|seat| length * ((seat as f32 + 0.5) / count as f32 - 0.5));
                edges.extend(along.map(|x| pose.rotated(side as f32 * FRAC_PI_2).translated(x, -across / 2.0, 0.0)));
            }
        }
        for edge in edges.into_iter().filter(|_| rng.bernoulli(seat_probability)) {
            let distinct_shape = rng.bernoulli(0.1).then(|| self.sample_chair(0.2));
            self.add_seat(index, distinct_shape.as_ref().unwrap_or(chair), edge);
        }
        index
    }

    /// Adds up to `count` tables with chairs, mostly identical.
    pub(super) fn add_dining_tables(&mut self, count: usize) {
        let rng = self.rng;
        let (mut table, chair) = (self.sample_shape(Kind::Table), self.sample_chair(0.08));
        for _ in 0..count {
            for _ in 0..3 {
                let size = table.size();
                let by_wall = self.find_wall_pose(size, 0.0, 0.6).filter(|_| rng.bernoulli(0.2));
                let free_pose = by_wall
                    .or_else(|| [0.7, 0.5, 0.35].into_iter().find_map(|margin| self.find_floor_pose(size, margin)));
                let placed = free_pose.map(|pose| self.add_table_with_seats(&table, &chair, pose)).is_some();
                if !placed || rng.bernoulli(0.25) {
                    table = self.sample_shape(Kind::Table);
                }
                if placed {
                    break;
                }
            }
        }
    }

    /// Adds a tall table or a counter, with stools.
    pub(super) fn add_bar(&mut self) -> Option<()> {
        let rng = self.rng;
        let cell_height =
            tables::build_table(rng, [rng.uniform(0.6, 2.8), rng.uniform(0.42, 0.75), rng.uniform(0.92, 1.15)], false);
        let bar = rng.choose_between(0.45, self.sample_shape(Kind::Counter), cell_height);
        let (size, stool) = (bar.size(), self.sample_shape(Kind::Stool));
        let pose = self.find_floor_pose(size, 0.55)?;
        let (index, count) = (self.place_item(&bar, pose), (size.x / 0.6) as usize);
        for seat in (0..count).filter(|_| rng.bernoulli(0.8)) {
            let x = size.x * ((seat as f32 + 0.5) / count as f32 - 0.5);
            self.add_seat(index, &stool, pose.translated(x, size.y / 2.0 + 0.15, 0.0).rotated(PI));
        }
        Some(())
    }

    pub(super) fn add_meeting_table(&mut self) -> Option<usize> {
        let rng = self.rng;
        let (long, short) = (self.size.x.max(self.size.y), self.size.x.min(self.size.y));
        let size =
            [(long - rng.uniform(1.9, 3.0)).clamp(1.4, 5.5), (short - 2.2).clamp(0.8, rng.uniform(1.0, 1.6)), 0.74];
        let table = tables::build_table(rng, size, rng.bernoulli(0.2));
        let pose = (0..4).find_map(|_| self.find_floor_pose(table.size(), 0.45))?;
        Some(self.add_table_with_seats(&table, &self.sample_chair(0.55), pose))
    }

    /// Adds pairs of built-in seats that face each other across a table, perpendicular to a wall.
    pub(super) fn add_booths(&mut self) -> Option<()> {
        let rng = self.rng;
        let (length, across) = (rng.uniform(1.1, 1.9), rng.uniform(0.65, 1.1));
        let seat = seats::build_booth(rng, length).into_centred();
        let table = tables::build_table(rng, [length * rng.uniform(0.65, 0.95), across, 0.74], false);
        let depth = seat.size().y;
        let bay = v3(across + 2.0 * depth, length, 0.8);
        let (mut pose, step) = (self.find_wall_pose(bay, 0.0, 0.6)?, bay.x * rng.choose(&[-1.01, 1.01]));
        for _ in 0..rng.uniform_integer(1, 3) {
            self.place_item(&table, pose.rotated(FRAC_PI_2));
            for side in [-1.0, 1.0] {
                self.place_item(
                    &seat,
                    pose.translated(side * (across + depth - 0.05) / 2.0, 0.0, 0.0).rotated(side * FRAC_PI_2),
                );
            }
            pose = pose.translated(step, 0.0, 0.0);
            self.is_free(bay, pose).then_some(())?;
        }
        Some(())
    }

    /// Adds one long built-in seat along a wall, with tables in front of it and chairs on their opposite side.
    pub(super) fn add_banquette(&mut self) -> Option<()> {
        let rng = self.rng;
        let (width, across, count) = (rng.uniform(0.65, 1.5), rng.uniform(0.6, 0.95), rng.uniform_integer(1, 3));
        let pitch = width + rng.uniform(0.35, 0.7);
        let build =
            rng.choose_between(0.3, seats::build_fitted_bench as fn(&SharedRng, f32) -> Shape, seats::build_booth);
        let (seat, chair) = (build(rng, pitch * count as f32).into_centred(), self.sample_chair(0.0));
        let (table, size) = (tables::build_table(rng, [width, across, 0.74], false), seat.size());
        let pose = self.find_wall_pose(v3(size.x, size.y + across, 0.8), 0.0, 0.6)?;
        self.place_item(&seat, pose.translated(0.0, -across / 2.0, 0.0));
        for table_index in 0..count {
            self.add_table_with_seats(
                &table,
                &chair,
                pose.translated(pitch * (table_index as f32 + 0.5) - size.x / 2.0, size.y / 2.0 - 0.03, 0.0),
            );
        }
        Some(())
    }
}
