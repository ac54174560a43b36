//! Placement of built-in kitchen units.

use std::f32::consts::FRAC_PI_2;

use super::Plan;
use crate::furniture::{appliances, equipment, plumbing, storage};
use crate::kinds::Kind;
use crate::material::Material;
use crate::shape::Shape;
use crate::space::{Bounds, Pose, v3};

const DEPTH: f32 = 0.6;

/// The materials and heights common to the units of one kitchen.
#[derive(Clone, Copy)]
struct Style {
    fronts: Material,
    worktop: Material,
    height: f32,
    /// The lower and upper edges of the wall cabinets.
    upper: [f32; 2],
    /// The material of the panel between the wall cabinets and the ceiling, or `None` if there is no panel.
    bulkhead: Option<Material>,
}

impl Plan<'_> {
    /// Adds up to `runs` rows of kitchen units. The second row continues around a corner if there is space.
    pub(super) fn add_kitchen(&mut self, runs: usize) {
        let rng = self.rng;
        let (height, bottom) = (rng.uniform(0.84, 0.9), rng.uniform(1.35, 1.52));
        let style = Style {
            fronts: rng.choose_between(0.12, rng.sample_saturated_material(), rng.sample_board_finish()),
            worktop: rng.choose_between(0.7, rng.sample_stone(), rng.sample_board_finish()),
            height,
            bulkhead: rng.bernoulli(0.3).then(|| rng.sample_white_material()),
            upper: [bottom, (bottom + rng.uniform(0.55, 0.95)).min(self.size.z - 0.03)],
        };
        let mut requested = vec![Kind::Sink];
        let extra_items = [(0.65, Kind::Stove), (0.7, Kind::Refrigerator), (0.3, Kind::Dishwasher)];
        requested.extend(extra_items.iter().filter(|extra| rng.bernoulli(extra.0)).map(|extra| extra.1));
        let mut last: Option<(Pose, f32)> = None;
        for _ in 0..runs {
            let run_placement = (0..10).find_map(|attempt| {
                let length = rng.uniform(1.5, 4.8 - attempt as f32 * 0.33);
                let size = v3(length, DEPTH, height);
                let round_corner = last.map(|(pose, other)| {
                    pose.translated((other - DEPTH) / 2.0, (DEPTH + length) / 2.0 + 0.04, 0.0).rotated(FRAC_PI_2)
                });
                let pose = round_corner
                    .filter(|&pose| self.is_free(size, pose))
                    .or_else(|| self.find_wall_pose(size, 0.0, 0.8))?;
                Some((pose, length))
            });
            let Some((pose, length)) = run_placement else { continue };
            self.add_kitchen_run(pose.translated(-length / 2.0, -DEPTH / 2.0, 0.0), length, style, &mut requested);
            last = run_placement;
        }
        if requested.contains(&Kind::Refrigerator) {
            self.add_row(Kind::Refrigerator, 1);
        }
        if self.size.x * self.size.y > 18.0 && rng.bernoulli(0.3) {
            let length = rng.uniform(1.2, 2.2);
            if let Some(pose) = self.find_floor_pose(v3(length, DEPTH, 1.0), 0.7) {
                self.add_base_cabinets(
                    pose.translated(-length / 2.0, -DEPTH / 2.0, 0.0),
                    length,
                    style,
                    &mut requested,
                );
            }
        }
        if let Some((pose, length)) = last {
            self.reserve_clearance(v3(length * 0.8, 0.4, 1.0), pose.translated(0.0, 0.55, 0.0));
        }
    }

    /// Adds a row of units of `length` from `start`, on the wall's face. Removes placed appliances from `requested`.
    fn add_kitchen_run(&mut self, mut start: Pose, mut length: f32, style: Style, requested: &mut Vec<Kind>) {
        let rng = self.rng;
        let fridge = self.sample_shape(Kind::Refrigerator);
        let size = fridge.size();
        let item_pose = start.translated(size.x / 2.0, size.y / 2.0 + 0.03, 0.0);
        if length > 2.2 && self.is_free(size, item_pose) && remove_requested_kind(requested, Kind::Refrigerator) {
            self.place_item(&fridge, item_pose);
            if style.upper[1] - size.z > 0.35 && rng.bernoulli(0.5) {
                let bridge = storage::build_cabinet(
                    rng,
                    Kind::WallCabinet,
                    [size.x, 0.4, style.upper[1] - size.z - 0.05],
                    style.fronts,
                );
                self.mount_on_wall(&bridge, start.translated(size.x / 2.0, 0.2, size.z + 0.05));
            }
            (start, length) = (start.translated(size.x + 0.04, 0.0, 0.0), length - size.x - 0.04);
        }
        if length > 2.6 && rng.bernoulli(0.2) {
            let larder = storage::build_cabinet(rng, Kind::Cabinet, [0.6, DEPTH, style.upper[1]], style.fronts);
            if self.try_place_item(&larder, start.translated(0.3, DEPTH / 2.0, 0.0)).is_some() {
                (start, length) = (start.translated(0.6, 0.0, 0.0), length - 0.6);
            }
        }
        let mut stretches = vec![[0.0, length]];
        if length > 1.9 && remove_requested_kind(requested, Kind::Stove) {
            let width = rng.uniform(0.58, 0.78);
            let x = rng.choose_between(0.25, 0.0, rng.uniform(0.35, length - width - 0.35));
            self.place_item(
                &appliances::build_stove(rng, width, style.height + 0.03),
                start.translated(x + width / 2.0, 0.33, 0.0),
            );
            let above =
                rng.choose_between(0.3, self.sample_shape(Kind::Microwave), equipment::build_range_hood(rng, width));
            self.try_place_item(&above, start.translated(x + width / 2.0, above.size().y / 2.0, 1.52));
            stretches = vec![[0.0, x], [x + width, length]];
        }
        let (splashback, has_wall_cabinets) = (rng.sample_tiles(), rng.bernoulli(0.82));
        for [from, to] in stretches.into_iter().filter(|[from, to]| to - from > 0.25) {
            self.add_base_cabinets(start.translated(from, 0.0, 0.0), to - from, style, requested);
            if has_wall_cabinets {
                self.add_wall_cabinets(start.translated(from, 0.0, 0.0), to - from, style);
            }
        }
        let (band, middle) = (
            v3(length, 0.04, style.upper[0] - style.height - 0.05),
            start.translated(length / 2.0, 0.0, style.height + 0.04),
        );
        let covered = Bounds::from_size(band).transform_by(middle);
        if rng.bernoulli(0.5) && !self.cutouts.iter().any(|cutout| cutout.intersects(&covered)) {
            let mut tiles = Shape::default();
            tiles.add_panel([0.0, 0.005, 0.0], [length, band.z], splashback);
            self.shell.add(&tiles, middle);
            self.cutouts.push(covered);
        }
    }

    /// Adds base cabinets under one countertop of `length`, from `start`.
    fn add_base_cabinets(&mut self, start: Pose, length: f32, style: Style, requested: &mut Vec<Kind>) {
        let rng = self.rng;
        let mut cabinets = length;
        if length > 1.5 && remove_requested_kind(requested, Kind::Dishwasher) {
            cabinets -= 0.6;
            self.place_item(
                &appliances::build_dishwasher(rng, style.height - 0.01),
                start.translated(length - 0.3, 0.3, 0.0),
            );
        }
        let mut base =
            storage::build_cabinet(rng, Kind::BaseCabinet, [cabinets, DEPTH - 0.03, style.height], style.fronts);
        base.remove_region(|point| point.z > style.height - 0.001);
        self.place_item(&base, start.translated(cabinets / 2.0, DEPTH / 2.0 - 0.015, 0.0));
        let sink = (cabinets > 0.95 && remove_requested_kind(requested, Kind::Sink)).then(|| {
            let width = rng.uniform(0.45, 0.86);
            (
                (cabinets - length) / 2.0 + rng.uniform_symmetric((cabinets - width) / 2.0 - 0.04),
                [width, rng.uniform(0.4, 0.48)],
            )
        });
        self.add_counter(
            start.translated(length / 2.0, DEPTH / 2.0 + 0.01, style.height),
            [length, DEPTH + 0.02],
            style.worktop,
            sink.as_slice(),
            true,
        );
    }

    /// Adds a countertop with `sinks`, each given by its x offset and its size.
    pub(super) fn add_counter(
        &mut self,
        pose: Pose,
        [length, depth]: [f32; 2],
        material: Material,
        sinks: &[(f32, [f32; 2])],
        kitchen: bool,
    ) -> usize {
        let (rng, mut top) = (self.rng, Shape::new(Kind::Counter));
        top.add_cuboid([0.0; 3], [length, depth, 0.04], material);
        top.add_cuboid([0.0, 0.01 - depth / 2.0, 0.04], [length, 0.02, rng.uniform(0.02, 0.11)], material);
        top.remove_region(|point| {
            sinks.iter().any(|(x, size)| (point.x - x).abs() < size[0] / 2.0 && point.y.abs() < size[1] / 2.0)
        });
        let index = self.place_item(&top, pose);
        for &(x, size) in sinks {
            self.place_on_support(
                index,
                &plumbing::build_inset_sink(rng, size, kitchen),
                pose.translated(x, 0.0, 0.04),
            );
            let tap = plumbing::build_tap(rng, if kitchen { rng.uniform(0.12, 0.3) } else { 0.11 });
            self.place_item(&tap, pose.translated(x, -size[1] / 2.0, 0.04));
        }
        index
    }

    /// Adds wall cabinets along `length` metres from `start`, except in front of windows.
    fn add_wall_cabinets(&mut self, start: Pose, length: f32, style: Style) {
        let (rng, [bottom, top]) = (self.rng, style.upper);
        let (depth, bays) = (rng.uniform(0.3, 0.38), (length / 0.4).ceil());
        let bay = length / bays;
        let is_free = |index: usize| {
            self.is_free(
                v3(bay, depth, top - bottom),
                start.translated((index as f32 + 0.5) * bay, depth / 2.0, bottom),
            )
        };
        let free: Vec<(usize, bool)> = (0..bays as usize).map(|index| (index, is_free(index))).collect();
        for run in free.chunk_by(|a, b| a.1 == b.1).filter(|run| run[0].1) {
            let size = [run.len() as f32 * bay, depth, top - bottom];
            let shape = if rng.bernoulli(0.1) {
                storage::build_shelving(rng, Kind::WallShelf, size)
            } else {
                storage::build_cabinet(rng, Kind::WallCabinet, size, style.fronts)
            };
            let item_pose = start.translated(run[0].0 as f32 * bay + size[0] / 2.0, depth / 2.0, bottom);
            self.mount_on_wall(&shape, item_pose);
            if let Some(plaster) = style.bulkhead {
                let mut bulkhead = Shape::default();
                bulkhead.add_cuboid([0.0, 0.0, size[2]], [size[0], depth + 0.04, self.size.z - top], plaster);
                self.shell.add(&bulkhead, item_pose);
            }
        }
    }
}

fn remove_requested_kind(requested: &mut Vec<Kind>, kind: Kind) -> bool {
    requested.iter().position(|&other| other == kind).map(|index| requested.remove(index)).is_some()
}
