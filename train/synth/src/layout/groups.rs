//! Furniture groups: workplaces, lounges and beds.

use std::f32::consts::{FRAC_PI_2, PI};

use super::Plan;
use crate::furniture::{appliances, beds, equipment, storage, tables};
use crate::kinds::Kind;
use crate::shape::Shape;
use crate::space::{Pose, v3};

impl Plan<'_> {
    fn add_desk_items(&mut self, desk: usize, chair: &Shape, screens: f32) {
        let (rng, size, pose) = (self.rng, self.items[desk].size, self.items[desk].pose);
        let (x, rear) = (rng.uniform_symmetric(size.x * 0.18), -size.y / 2.0);
        let front = rear + size.y.min(0.8);
        if rng.bernoulli(screens) {
            let monitor = self.sample_shape(Kind::Monitor);
            let half = monitor.size().x / 2.0 + 0.03;
            for offset in rng.choose_between(0.4, vec![-half, half], vec![0.0]) {
                self.place_on_top_at(
                    desk,
                    &monitor,
                    [x + offset, rear + rng.uniform(0.16, 0.28)],
                    offset * 0.6 + rng.normal(0.12),
                );
            }
            self.place_on_top_at(desk, &self.sample_shape(Kind::Keyboard), [x, front - 0.17], rng.normal(0.1));
            if rng.bernoulli(0.45) {
                let (tower, x) =
                    (self.sample_shape(Kind::ComputerTower), rng.choose(&[-1.0, 1.0]) * (size.x / 2.0 - 0.22));
                let below = pose.translated(x, rear + 0.32, 0.0);
                let is_open = !self.items[desk].shape.surfels.iter().any(|surfel| {
                    (surfel.position - below.position - v3(0.0, 0.0, 0.3)).norm() < 0.27 && surfel.position.z > 0.1
                });
                if is_open && rng.bernoulli(0.6) {
                    self.place_item(&tower, below);
                } else {
                    self.place_on_top_at(desk, &tower, [x, rear + 0.3], rng.normal(0.08));
                }
            }
        }
        if !self.is_domestic && rng.bernoulli(0.2) {
            let back = equipment::build_partition(rng, size.x);
            self.try_place_item(&back, pose.translated(0.0, rear - 0.045, 0.0));
            let beside = pose.translated(rng.choose(&[-0.5, 0.5]) * (size.x + 0.1), 0.1, 0.0).rotated(FRAC_PI_2);
            self.try_place_item(&equipment::build_partition(rng, size.y + 0.15), beside);
        }
        if rng.bernoulli(0.18) {
            let drawers = storage::build_cabinet(
                rng,
                Kind::FilingCabinet,
                [0.42, 0.5, rng.uniform(0.48, 0.64)],
                rng.sample_neutral_material(),
            );
            self.place_beside(desk, &drawers, rng.choose(&[-1.0, 1.0]), 0.04);
        }
        if rng.bernoulli(0.12) {
            let (top, mut hutch) = (size.z, Shape::default());
            hutch.add(
                &storage::build_hutch(rng, [size.x, 0.28], top, rng.uniform(0.3, 0.6)),
                Pose::from_xyz(0.0, rear + 0.14, 0.0),
            );
            self.extend_item(desk, &hutch);
        }
        if rng.bernoulli(0.85) {
            self.add_seat(desk, chair, pose.translated(x, front, 0.0).rotated(PI));
        }
    }

    /// Adds up to `count` desks with chairs and screens: along walls, or in facing pairs.
    pub(super) fn add_desks(&mut self, count: usize, office_chair_probability: f32) {
        let rng = self.rng;
        let (mut desk, mut chair, mut last) =
            (self.sample_shape(Kind::Desk), self.sample_chair(office_chair_probability), None);
        for _ in 0..count {
            let size = desk.size();
            let adjoining = last.filter(|_| rng.bernoulli(0.65)).and_then(|last: usize| {
                let opposite = self.items[last]
                    .pose
                    .translated(0.0, -(size.y + self.items[last].size.y) / 2.0 - 0.02, 0.0)
                    .rotated(PI);
                self.try_place_item(&desk, opposite)
                    .or_else(|| self.place_beside(last, &desk, rng.choose(&[-1.0, 1.0]), 0.03))
            });
            let free_standing = self.find_floor_pose(size, 0.7).filter(|_| rng.bernoulli(0.3));
            last = adjoining
                .or_else(|| self.try_place_item(&desk, free_standing?))
                .or_else(|| self.place_at_wall(&desk, 0.75));
            if let Some(index) = last {
                self.add_desk_items(index, &chair, office_chair_probability + 0.1);
            }
            if rng.bernoulli(0.3) {
                desk = self.sample_shape(Kind::Desk);
            }
            if rng.bernoulli(0.4) {
                chair = self.sample_chair(office_chair_probability);
            }
        }
    }

    /// Adds rows of identical chairs, with or without tables.
    pub(super) fn add_seat_rows(&mut self) {
        let rng = self.rng;
        let (chair, has_tables, seat_count) = (self.sample_chair(0.15), rng.bernoulli(0.75), rng.uniform_integer(1, 3));
        let width = seat_count as f32 * rng.uniform(0.62, 0.75);
        let table = tables::build_table(rng, [width, rng.uniform(0.45, 0.7), 0.74], false);
        let table = Shape { kind: if seat_count == 1 { Kind::Desk } else { Kind::Table }, ..table };
        let pitch = if has_tables {
            [width + rng.uniform(0.05, 0.9), rng.uniform(1.4, 1.9)]
        } else {
            [chair.size().x + 0.12, 1.2]
        };
        for row in 0..(((self.size.y - 1.8) / pitch[1]) as usize).clamp(1, 3) {
            for column in
                0..(((self.size.x - 1.0) / pitch[0]) as usize).min(6 / if has_tables { seat_count } else { 1 })
            {
                let pose = Pose::from_xyz(0.5 + (column as f32 + 0.5) * pitch[0], 1.3 + row as f32 * pitch[1], 0.0)
                    .rotated(rng.normal(0.04));
                let Some(index) = self.try_place_item(if has_tables { &table } else { &chair }, pose) else {
                    continue;
                };
                for seat_index in (0..seat_count).filter(|_| has_tables && rng.bernoulli(0.85)) {
                    let x = width * ((seat_index as f32 + 0.5) / seat_count as f32 - 0.5);
                    self.add_seat(index, &chair, pose.translated(x, -table.size().y / 2.0, 0.0));
                }
            }
        }
    }

    pub(super) fn add_television(&mut self, opposite: Option<Pose>) -> Option<usize> {
        let (rng, stand) = (self.rng, self.sample_shape(self.rng.choose_between(0.7, Kind::TvStand, Kind::Dresser)));
        let facing = opposite.and_then(|viewer| {
            let mut poses = (0..40).map(|step| viewer.translated(0.0, 5.0 - step as f32 * 0.08, 0.0).rotated(PI));
            poses.find(|&pose| self.is_free(stand.size(), pose))
        });
        let support = (rng.bernoulli(0.2).then(|| self.place_in_corner(&stand)).flatten())
            .or_else(|| facing.map(|pose| self.place_item(&stand, pose)))
            .or_else(|| self.place_at_wall(&stand, 0.6));
        let (set, size) = (self.sample_shape(Kind::Tv), stand.size());
        let standing = support.and_then(|support| self.place_on_top_at(support, &set, [0.0, 0.0], rng.normal(0.08)));
        if let Some(support) = support.filter(|_| set.size().x < size.x && rng.bernoulli(0.25)) {
            self.extend_item(support, &storage::build_hutch(rng, [size.x, size.y], size.z, set.size().z + 0.1));
        }
        standing.or_else(|| self.add_wall_television())
    }

    /// Adds a television flat on a wall or on a bracket, which may tilt it forwards.
    pub(super) fn add_wall_television(&mut self) -> Option<usize> {
        let rng = self.rng;
        let (mut set, bracket) = (appliances::build_display(rng, rng.uniform(0.7, 1.8), 0.0), rng.uniform(0.0, 0.2));
        if rng.bernoulli(0.45) {
            let size = set.size();
            set.add_cuboid([0.0, -bracket / 2.0, 0.0], [size.x, bracket, size.z], rng.sample_black_material());
        }
        set.tilt(-rng.uniform(0.0, bracket));
        set.add_rod([0.0, -0.03, 0.25], [0.0, -0.03 - bracket, 0.25], 0.03, rng.sample_black_material());
        self.hang_on_wall(&set.into_centred(), rng.uniform(1.25, 2.0))
    }

    /// Adds a sofa with tables, seats, lamps and pillows. Returns the sofa's pose.
    pub(super) fn add_lounge(&mut self) -> Option<Pose> {
        let rng = self.rng;
        let sofa = self.sample_shape(rng.choose_between(0.22, Kind::CornerSofa, Kind::Sofa));
        let (size, armchair) = (sofa.size(), self.sample_shape(Kind::Armchair));
        let free_standing = self.find_floor_pose(size, 0.6).filter(|_| rng.bernoulli(0.3));
        let index = free_standing.map(|pose| self.place_item(&sofa, pose)).or_else(|| {
            let pose = self.find_wall_pose(size + v3(0.0, 0.1, 0.0), 0.0, 0.7)?;
            Some(self.place_item(&sofa, pose))
        })?;
        let pose = self.items[index].pose;
        let middle = pose.translated(rng.uniform_symmetric(0.2), rng.uniform(1.55, 1.85) - size.y / 2.0, 0.0);
        if rng.bernoulli(0.75) {
            let table = self.sample_shape(rng.choose_between(0.14, Kind::Ottoman, Kind::CoffeeTable));
            let is_inside_corner = sofa.kind == Kind::CornerSofa && table.size().x < size.x - 1.9;
            if self.is_collision_free(table.size(), middle, |other| is_inside_corner && other == index) {
                self.place_item(&table, middle);
            } else {
                self.try_place_item(&table, pose.translated(0.0, size.y / 2.0 + 0.6, 0.0));
            }
        }
        for side in [-1.0, 1.0] {
            if rng.bernoulli(0.45) {
                let seat = if rng.bernoulli(0.25) { &sofa } else { &armchair };
                let extent = size.x / 2.0 + rng.uniform(0.3, 0.7);
                self.try_place_item(
                    seat,
                    middle
                        .translated(side * extent, rng.uniform(0.0, 0.5), 0.0)
                        .rotated(side * FRAC_PI_2 + rng.normal(0.25)),
                );
            }
            if rng.bernoulli(0.4) {
                let kind =
                    rng.choose(&[Kind::SideTable, Kind::SideTable, Kind::FloorLamp, Kind::FloorLamp, Kind::Plant]);
                self.place_beside(index, &self.sample_shape(kind), side, rng.uniform(0.04, 0.2));
            }
            for slot in 0..rng.choose(&[0, 0, 1, 1, 2]).min((size.x / 0.95) as usize) {
                let inset = rng.uniform(0.38, 0.55) + slot as f32 * 0.4;
                let pillow_pose =
                    pose.translated(side * (size.x / 2.0 - inset), rng.uniform(0.4, 0.55) - size.y / 2.0, 0.43);
                self.place_on_support(
                    index,
                    &self.sample_shape(Kind::Pillow),
                    pillow_pose.rotated(side * rng.uniform(0.0, 0.6)),
                );
            }
        }
        if rng.bernoulli(0.35) {
            self.add_rug(middle);
        }
        Some(pose)
    }

    /// Adds one bed or two identical beds, with pillows and nightstands.
    pub(super) fn add_beds(&mut self) -> Option<Pose> {
        let rng = self.rng;
        let (bed, nightstand) = (
            self.sample_shape(rng.choose_between(0.08, Kind::BunkBed, Kind::Bed)),
            self.sample_shape(Kind::Nightstand),
        );
        let size = bed.size();
        let lengthways =
            self.find_wall_pose(v3(size.y, size.x, size.z), 0.0, 0.5).filter(|_| size.x < 1.5 && rng.bernoulli(0.4));
        let first = lengthways
            .map(|pose| self.place_item(&bed, pose.rotated(FRAC_PI_2)))
            .or_else(|| self.place_at_wall(&bed, 0.3))?;
        let second = rng
            .bernoulli(0.25)
            .then(|| self.place_beside(first, &bed, 1.0, 0.8).or_else(|| self.place_at_wall(&bed, 0.3)));
        for index in [Some(first), second.flatten()].into_iter().flatten() {
            let linen = rng.choose_between(0.55, rng.sample_white_material(), rng.sample_fabric());
            for x in if size.x > 1.3 { vec![-size.x * 0.22, size.x * 0.22] } else { vec![0.0] } {
                let pillow = beds::build_pillow(rng, [rng.uniform(0.5, 0.78), 0.44], rng.uniform(0.0, 1.1), linen);
                self.place_on_top_at(index, &pillow, [x, rng.uniform(0.36, 0.48) - size.y / 2.0], rng.normal(0.12));
            }
            for side in [-1.0, 1.0].into_iter().filter(|_| rng.bernoulli(0.65)) {
                let distinct_shape = rng.bernoulli(0.3).then(|| self.sample_shape(Kind::Nightstand));
                self.place_beside(index, distinct_shape.as_ref().unwrap_or(&nightstand), side, rng.uniform(0.01, 0.2));
            }
        }
        Some(self.items[first].pose)
    }

    /// Adds up to `count` items of `kind` side by side along a wall.
    pub(super) fn add_row(&mut self, kind: Kind, count: usize) -> Option<usize> {
        let (rng, shape) = (self.rng, self.sample_shape(kind));
        let (side, gap) = (rng.choose(&[-1.0, 1.0]), rng.choose_between(0.4, 0.0, rng.uniform(0.02, 0.15)));
        let first = self.place_at_wall(&shape, 0.5)?;
        (1..count).try_fold(first, |last, _| {
            let other = (!kind.is_seat() && rng.bernoulli(0.4)).then(|| self.sample_shape(kind));
            self.place_beside(last, other.as_ref().unwrap_or(&shape), side, gap)
        })
    }

    pub(super) fn add_rug(&mut self, pose: Pose) {
        let rug = self.sample_shape(Kind::Rug);
        let area = rug.bounds().transform_by(pose);
        if self.is_inside(&area)
            && !self.items.iter().any(|item| item.shape.kind == Kind::Rug && item.bounds.intersects(&area))
        {
            self.place_item(&rug, pose);
            let covered = area.expanded(v3(-0.03, -0.03, 0.01));
            if (2.0 * pose.yaw).sin().abs() < 0.03 {
                self.cutouts.push(covered);
            }
        }
    }
}
