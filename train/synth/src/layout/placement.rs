//! Placement of single items: on furniture, on the floor and on walls.

use std::f32::consts::FRAC_PI_2;

use super::{Item, Plan};
use crate::furniture::{clutter, equipment};
use crate::kinds::Kind::{self, *};
use crate::shape::Shape;
use crate::space::{Bounds, Pose, V3, v3};

/// Returns the kinds that may lie on `kind`, each with its probability at an average clutter level.
fn get_supported_kinds(kind: Kind) -> &'static [(f32, Kind)] {
    #[rustfmt::skip]
    let items: &[(f32, Kind)] = match kind {
        Desk => &[
            (0.25, Laptop), (0.22, TableLamp), (0.08, Printer), (0.1, SmallPlant), (0.12, Box), (0.06, Backpack),
            (0.18, Telephone), (0.25, Book), (0.2, Bottle), (0.03, Speaker), (0.03, Fan),
        ],
        Table => &[
            (0.1, Laptop), (0.1, SmallPlant), (0.09, Box), (0.05, Backpack), (0.05, Monitor), (0.03, Printer),
            (0.03, Microwave), (0.1, Bottle), (0.08, Book), (0.05, Vase), (0.03, Telephone), (0.02, Keyboard),
        ],
        CoffeeTable => &[(0.1, Laptop), (0.3, SmallPlant), (0.25, Book), (0.08, Vase), (0.08, Bottle)],
        SideTable | Nightstand => &[(0.5, TableLamp), (0.14, SmallPlant), (0.14, Book), (0.06, Telephone), (0.05, Vase)],
        Counter => &[
            (0.3, Microwave), (0.25, CoffeeMachine), (0.08, SmallPlant), (0.08, Box), (0.25, Kettle), (0.22, Toaster),
            (0.25, Bottle),
        ],
        Cabinet | Dresser | FilingCabinet => &[
            (0.1, Printer), (0.17, SmallPlant), (0.14, TableLamp), (0.2, Box), (0.05, Microwave), (0.08, Tv),
            (0.03, Fan), (0.03, CoffeeMachine), (0.1, Vase), (0.1, Book), (0.08, Picture), (0.03, Speaker),
            (0.02, Kettle),
        ],
        TvStand => &[(0.15, SmallPlant), (0.12, Speaker), (0.12, Book), (0.08, Vase)],
        Fireplace | Piano => &[(0.4, Picture), (0.25, Vase), (0.2, SmallPlant)],
        Wardrobe | Shelf | Bookshelf | WashingMachine => &[
            (0.35, Box), (0.25, Box), (0.08, Basket), (0.12, SmallPlant), (0.04, Suitcase), (0.04, Picture),
            (0.03, Printer), (0.04, TableLamp),
        ],
        WallCabinet | WallShelf => &[(0.15, Box), (0.06, SmallPlant)],
        Refrigerator => &[(0.25, Microwave), (0.15, Box)],
        Stove => &[(0.2, Kettle)],
        Bed => &[(0.25, Clothes), (0.12, Backpack), (0.08, Laptop), (0.25, Pillow), (0.06, Towel), (0.05, Book)],
        Sofa | CornerSofa | Bench => &[(0.15, Clothes), (0.12, Backpack), (0.05, Laptop), (0.1, Pillow), (0.05, Book)],
        Armchair => &[(0.25, Pillow), (0.06, Clothes), (0.05, Backpack)],
        Chair | OfficeChair => &[(0.04, Backpack), (0.03, Clothes), (0.02, Pillow), (0.01, Box)],
        Box => &[(0.45, Box)],
        _ => &[],
    };
    items
}

impl Plan<'_> {
    fn sample_lying_shape(&self, kind: Kind) -> Shape {
        let rng = self.rng;
        if kind == Picture {
            let mut leaning = self.sample_shape(kind);
            leaning.scale(V3::repeat((0.6 / leaning.size().max()).min(1.0)));
            leaning.tilt(rng.uniform(0.1, 0.25));
            return leaning.into_centred();
        }
        if !matches!(kind, Clothes | Towel) {
            return self.sample_shape(kind);
        }
        let size = [rng.uniform(0.35, 0.65), rng.uniform(0.28, 0.45), rng.uniform(0.08, 0.22)];
        Shape { kind, ..clutter::build_heap(rng, size, rng.sample_fabric()) }.into_centred()
    }

    /// Places labelled items and clutter on every item with a top surface.
    pub(super) fn populate_surfaces(&mut self) {
        let rng = self.rng;
        for index in 0..self.items.len() {
            let (kind, size) = (self.items[index].shape.kind, self.items[index].size);
            let in_bathroom = self.items.iter().any(|item| item.shape.kind == Toilet);
            for &(probability, item_kind) in
                get_supported_kinds(kind).iter().filter(|_| !(in_bathroom && kind == Counter))
            {
                if rng.bernoulli(probability * (0.6 + self.clutter_level * 0.55)) {
                    self.place_on_top(index, &self.sample_lying_shape(item_kind));
                }
            }
            let per_square_metre = match kind.class() {
                Some("counter") => 14.0,
                Some("desk" | "nightstand") => 13.0,
                Some("table" | "cabinet" | "bookshelf" | "shelf" | "refrigerator" | "piano" | "fireplace") => 5.0,
                Some("stove") => 3.0,
                Some("bed" | "sofa" | "washing machine" | "bench") => 1.0,
                _ => 0.0,
            };
            let count =
                size.x * size.y * per_square_metre * self.clutter_level * rng.uniform(0.0, 1.8) + rng.uniform(0.0, 0.9);
            for _ in 0..(count as usize).min(20) {
                let small_item = if rng.bernoulli(0.12) && size.z > 0.65 {
                    clutter::build_pile(rng)
                } else if rng.bernoulli(0.22) {
                    self.sample_shape(Clutter)
                } else {
                    clutter::build_small_item(rng, rng.uniform(0.16, 0.36))
                };
                self.place_on_top(index, &small_item);
            }
        }
    }

    /// Samples a shape of `kind` and places it by the rule for that kind.
    pub(super) fn add_item(&mut self, kind: Kind) -> Option<usize> {
        let rng = self.rng;
        if kind == Elevator {
            return self.add_elevator();
        }
        let shape = self.sample_shape(kind);
        match kind {
            Picture if rng.bernoulli(0.08) => {
                let mut leaning = shape;
                leaning.tilt(rng.uniform(0.1, 0.3));
                self.place_at_wall(&leaning.into_centred(), 0.0)
            }
            Picture => self.hang_above_furniture(&shape).or_else(|| self.hang_pictures(&shape)),
            Whiteboard if rng.bernoulli(0.15) => {
                let board = equipment::build_mobile_whiteboard(rng);
                self.place_at_wall(&board, 0.3).or_else(|| self.place_on_floor(&board))
            }
            ProjectorScreen | AirConditioner => {
                self.hang_on_wall(&shape, self.size.z - shape.size().z / 2.0 - rng.uniform(0.05, 0.25))
            }
            WallLamp => self.hang_on_wall(&shape, rng.uniform(1.5, 2.0)),
            HangingLamp => {
                let position = v3(rng.uniform(0.25, 0.75), rng.uniform(0.25, 0.75), 1.0).component_mul(&self.size);
                self.try_place_item(&shape, Pose::new(position - V3::z() * shape.size().z, 0.0))
            }
            Urinal => self.hang_on_wall(&shape, 0.9),
            FireExtinguisher if rng.bernoulli(0.7) => self.hang_on_wall(&shape, rng.uniform(0.7, 1.3)),
            Stairs if rng.bernoulli(0.6) => {
                let size = shape.size();
                let pose = self.find_wall_pose(v3(size.y, size.x, size.z), 0.0, 0.3)?;
                Some(self.place_item(&shape, pose.rotated(rng.choose(&[-FRAC_PI_2, FRAC_PI_2]))))
            }
            PoolTable => self.find_floor_pose(shape.size(), 0.5).map(|pose| self.place_item(&shape, pose)),
            Plant | FloorLamp => {
                let in_corner = if rng.bernoulli(0.3) { self.place_in_corner(&shape) } else { None };
                in_corner.or_else(|| self.place_loose_item(&shape)).or_else(|| self.place_on_floor(&shape))
            }
            Guitar | VacuumCleaner | Bucket if rng.bernoulli(0.4) => self.place_loose_item(&shape),
            TrashCan if rng.bernoulli(0.2) => {
                let first = self.place_at_wall(&shape, 0.0)?;
                let mut second = shape;
                second.set_material(rng.sample_plastic(), |_| true);
                self.place_beside(first, &second, rng.choose(&[-1.0, 1.0]), rng.uniform(0.01, 0.1))
            }
            Whiteboard | Blackboard | Noticeboard | Mirror => self.hang_on_wall(&shape, rng.uniform(1.35, 1.6)),
            WallShelf if shape.size().z > 1.3 => self.hang_on_wall(&shape, rng.uniform(1.1, 1.3)),
            WallShelf => self.hang_on_wall(&shape, rng.uniform(0.9, 1.9)),
            WallCabinet => self.hang_on_wall(&shape, rng.uniform(1.5, 1.85)),
            Clock => self.hang_on_wall(&shape, rng.uniform(1.8, 2.15)),
            Towel | Clothes => self.hang_on_wall(&shape, rng.uniform(1.0, 1.4)),
            Radiator => self.hang_on_wall(&shape, 0.4),
            Tv => self.add_wall_television(),
            Rug => {
                self.add_rug(self.find_floor_pose(v3(0.6, 0.6, 0.1), 0.1)?);
                None
            }
            Person => self.place_on_floor(&shape),
            Chair | OfficeChair | Armchair | Stool | Ottoman | Fan | Cart | Partition | IroningBoard | Wheelchair
            | Ladder | ExerciseMachine
                if rng.bernoulli(0.5) =>
            {
                self.place_on_floor(&shape)
            }
            TrashCan | Backpack | Box | Basket | Suitcase | Shoes | Unknown | Clutter => self.place_loose_item(&shape),
            Armchair | Cabinet | Shelf if rng.bernoulli(0.1) => self.place_in_corner(&shape),
            Bicycle | Fan | Guitar | VacuumCleaner | Bucket | CoatRack | Speaker | Ladder | FireExtinguisher => {
                self.place_at_wall(&shape, 0.0)
            }
            _ => self.place_at_wall(&shape, 0.45),
        }
    }

    /// Randomly mounts `shape` on the wall above a sofa, bed, desk or low cabinet that is adjacent to that wall.
    fn hang_above_furniture(&mut self, shape: &Shape) -> Option<usize> {
        let (rng, size) = (self.rng, shape.size());
        let is_low_furniture = |item: &&Item| {
            matches!(item.shape.kind.class(), Some("sofa" | "bed" | "desk" | "cabinet")) && item.bounds.high.z < 1.3
        };
        let candidates: Vec<&Item> = self.items.iter().filter(is_low_furniture).collect();
        let item = rng.choose_optional(&candidates).filter(|_| rng.bernoulli(0.35))?;
        let height = item.bounds.high.z.max(0.85) + rng.uniform(0.08, 0.5);
        let pose = self.walls.iter().find_map(|wall| {
            let local = wall.start.to_local(item.pose.position);
            let x = local.x + rng.uniform_symmetric(item.size.x * 0.35);
            let is_behind = (0.0..item.size.y / 2.0 + 0.25).contains(&local.y);
            let is_within_wall = x > size.x / 2.0 && x < wall.length - size.x / 2.0;
            (is_behind && is_within_wall).then(|| wall.start.translated(x, size.y / 2.0, height))
        })?;
        self.is_free(size + v3(0.0, 0.02, 0.0), pose).then(|| self.mount_on_wall(shape, pose))
    }

    fn hang_pictures(&mut self, first: &Shape) -> Option<usize> {
        let rng = self.rng;
        let mut last = self.hang_on_wall(first, rng.uniform(1.05, 1.95))?;
        for _ in 0..rng.choose(&[0, 0, 0, 1, 2]) {
            let (next, item) = (self.sample_shape(Picture), &self.items[last]);
            let (size, gap) = (next.size(), rng.uniform(0.1, 0.5));
            let pose = item.pose.translated(
                (item.size.x + size.x) / 2.0 + gap,
                (size.y - item.size.y) / 2.0,
                (item.size.z - size.z) / 2.0,
            );
            let backing = pose.translated(size.x / 2.0, -0.1, 0.0).position;
            let on_wall = !self.is_inside(&Bounds::from_points([backing]));
            last =
                (on_wall && self.is_free(size + v3(0.0, 0.02, 0.0), pose)).then(|| self.mount_on_wall(&next, pose))?;
        }
        Some(last)
    }

    /// Places the portable `shape` under a table, beside furniture, against a wall or on unoccupied floor.
    fn place_loose_item(&mut self, shape: &Shape) -> Option<usize> {
        let (rng, size) = (self.rng, shape.size());
        let standing: Vec<usize> = (0..self.items.len())
            .filter(|&index| self.items[index].bounds.low.z < 0.05 && self.items[index].size.z > 0.4)
            .collect();
        let near_furniture = (0..3).find_map(|_| {
            let other = rng.choose_optional(&standing).filter(|_| rng.bernoulli(0.45))?;
            let item = &self.items[other];
            if matches!(item.shape.kind, Desk | Table) && size.z < 0.58 && rng.bernoulli(0.6) {
                let pose = item.pose.translated(
                    rng.uniform_symmetric(item.size.x * 0.3),
                    rng.uniform(0.0, item.size.y * 0.3),
                    0.0,
                );
                self.is_collision_free(size, pose, |index| index == other).then(|| self.place_item(shape, pose))
            } else {
                self.place_beside(other, shape, rng.choose(&[-1.0, 1.0]), rng.uniform(0.0, 0.45).powi(2))
            }
        });
        near_furniture
            .or_else(|| if rng.bernoulli(0.75) { self.place_at_wall(shape, 0.0) } else { self.place_on_floor(shape) })
    }

    /// Adds unlabelled switches, notices, dispensers and pipes.
    pub(super) fn add_fittings(&mut self) {
        let rng = self.rng;
        for _ in 0..rng.uniform_integer(2, 9) {
            let (mut fitting, material) =
                (Shape::default(), rng.choose_between(0.6, rng.sample_white_material(), rng.sample_plastic()));
            match rng.uniform_integer(0, 5) {
                0 => fitting.add_rod([0.0; 3], [0.0, 0.0, 2.15], rng.uniform(0.02, 0.06), material),
                1 => fitting.add_cuboid([0.0; 3], [0.21, 0.005, 0.29], rng.sample_marked_white_material()),
                2 => fitting.add_rounded_box(
                    [0.0; 3],
                    [rng.uniform(0.15, 0.4), rng.uniform(0.1, 0.2), rng.uniform(0.2, 0.5)],
                    0.04,
                    material,
                ),
                _ => fitting.add_cuboid([0.0; 3], [rng.uniform(0.07, 0.18), 0.03, rng.uniform(0.08, 0.16)], material),
            }
            self.hang_on_wall(&fitting, rng.uniform(0.4, 1.7));
        }
    }
}
