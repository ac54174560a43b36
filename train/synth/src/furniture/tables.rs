//! Tables, desks and free-standing counters.

use super::{seats::add_star_base, storage};
use crate::kinds::Kind;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, v3};

pub fn build_dining_table(rng: &SharedRng) -> Shape {
    let (height, side) = (rng.uniform(0.7, 0.78), rng.uniform(0.6, 1.3));
    match rng.uniform_integer(0, 10) {
        0..=2 => build_table(rng, [side, side, height], true),
        3 | 4 => build_table(rng, [side.min(1.0), side.min(1.0), height], false),
        5 => build_table(rng, [rng.uniform(0.9, 2.4), rng.uniform(0.4, 0.7), height + rng.uniform(0.0, 0.12)], false),
        _ => build_table(rng, [rng.uniform(1.1, 2.4), rng.uniform(0.65, 1.15), height], rng.bernoulli(0.1)),
    }
}

pub fn build_table(rng: &SharedRng, [width, depth, height]: [f32; 3], round: bool) -> Shape {
    let (top, thickness) = (rng.sample_board_finish(), rng.uniform(0.02, 0.06));
    let (frame, under) = (rng.choose_between(0.45, top, rng.sample_frame_finish()), height - thickness);
    let top = rng.choose_between(0.08, top.with_response(rng.uniform(0.45, 0.85)), top);
    let mut shape = Shape::new(Kind::Table);
    if round {
        shape.add_cylinder([0.0, 0.0, under], width / 2.0, thickness, top);
        shape.scale(v3(1.0, depth / width, 1.0));
    } else {
        shape.add_cuboid([0.0, 0.0, under], [width, depth, thickness], top);
    }
    let inset = if round { 0.68 } else { rng.uniform(0.82, 0.99) };
    let pedestal = rng.bernoulli(if round { 0.6 } else { 0.25 });
    if pedestal {
        let (mut foot, extent) = (Shape::default(), depth * rng.uniform(0.25, 0.38));
        if rng.bernoulli(0.5) {
            add_star_base(&mut foot, 4, extent, under, frame);
        } else {
            let column = rng.uniform(0.03, 0.08);
            foot.add_revolution([0.0; 3], &[[extent, 0.01], [column, 0.05], [column, under]], frame);
        }
        let foot_offsets = if width > 1.35 { vec![-0.3 * width, 0.3 * width] } else { vec![0.0] };
        for x in foot_offsets {
            shape.add(&foot, Pose::from_xyz(x, 0.0, 0.0));
        }
    } else if rng.bernoulli(0.15) {
        for side in [-0.5, 0.5] {
            shape.add_cuboid([side * width * inset, 0.0, 0.0], [0.04, depth * inset, under], frame);
        }
    } else {
        let splay = rng.choose_between(0.2, 0.04, 0.0);
        shape.add_legs([width * inset, depth * inset, under - 0.02], rng.uniform(0.012, 0.04), splay, frame);
        if rng.bernoulli(0.45) {
            shape.add_cuboid([0.0, 0.0, under - 0.08], [width * inset, depth * inset, 0.07], frame);
        }
        if height < 0.68 && rng.bernoulli(0.35) {
            shape.add_cuboid([0.0, 0.0, 0.12], [width * inset, depth * inset, 0.02], top);
        }
    }
    if rng.bernoulli(0.12) {
        // Adds a place mat or a table runner.
        let extent = [width * rng.uniform(0.15, 0.5), depth * rng.uniform(0.1, 0.3)];
        shape.set_material(rng.sample_fabric(), |point| {
            point.z > height - 0.005 && point.x.abs() < extent[0] && point.y.abs() < extent[1]
        });
    }
    if !round && height > 0.68 && rng.bernoulli(0.07) {
        let (drop, cloth) =
            (rng.uniform(0.15, 0.45), rng.choose_between(0.5, rng.sample_white_material(), rng.sample_fabric()));
        shape.remove_region(|point| point.z > height - drop);
        shape.add_rounded_box([0.0, 0.0, height - drop], [width + 0.03, depth + 0.03, drop], 0.02, cloth);
    }
    shape
}

/// Builds a low table of `[width, depth, height]` with a solid base: a chest, or a table top on a plinth.
pub fn build_block_table(rng: &SharedRng, [width, depth, height]: [f32; 3]) -> Shape {
    let (top, inset, feet) =
        (rng.sample_board_finish(), rng.uniform(0.7, 1.0), rng.choose_between(0.5, 0.0, rng.uniform(0.05, 0.18)));
    let (body, mut shape) = (rng.choose_between(0.3, rng.sample_frame_finish(), top), Shape::default());
    shape.add_cuboid([0.0, 0.0, height - 0.04], [width, depth, 0.04], top);
    shape.add_cuboid([0.0, 0.0, feet], [width * inset, depth * inset, height - 0.04 - feet], body);
    shape.add_legs([width * inset, depth * inset, feet], 0.025, 0.0, body);
    shape
}

pub fn build_desk(rng: &SharedRng) -> Shape {
    let (width, depth, height) = (rng.uniform(0.9, 2.1), rng.uniform(0.5, 0.88), rng.uniform(0.71, 0.77));
    let (top, under) = (rng.sample_board_finish(), height - 0.035);
    let frame = rng.choose_between(0.5, top, rng.sample_frame_finish());
    let mut shape = Shape::new(Kind::Desk);
    shape.add_cuboid([0.0, 0.0, under], [width, depth, 0.035], top);
    let (style, drawers) = (rng.uniform_integer(0, 2), rng.choose(&[0, 0, 0, 1, 1, 2]));
    for (index, side) in [-0.5, 0.5].into_iter().enumerate() {
        let x = side * (width - 0.06);
        if index < drawers && width > 0.9 + 0.4 * index as f32 {
            let pedestal = storage::build_cabinet(rng, Kind::Dresser, [0.4, depth - 0.05, under], frame);
            shape.add(&pedestal, Pose::from_xyz(side * (width - 0.42), 0.0, 0.0));
        } else if style == 0 {
            shape.add_cuboid([x, 0.0, 0.0], [0.03, depth - 0.03, under], frame);
        } else if style == 1 {
            shape.add_rod([x, 0.0, 0.0], [x, 0.0, under], 0.035, frame);
            shape.add_rod([x, -depth * 0.45, 0.02], [x, depth * 0.45, 0.02], 0.025, frame);
        } else {
            for y in [0.04 - depth / 2.0, depth / 2.0 - 0.04] {
                shape.add_rod([x, y, 0.0], [x, y, under], 0.022, frame);
            }
        }
    }
    if rng.bernoulli(0.15) {
        shape.add_cuboid([0.0, 0.0, under - 0.13], [width - 0.06, depth - 0.04, 0.13], frame);
    }
    if rng.bernoulli(0.35) {
        shape.add_cuboid([0.0, 0.05 - depth / 2.0, 0.3], [width - 0.06, 0.02, under - 0.3], frame);
    }
    if rng.bernoulli(0.18) {
        let (length, x) = (rng.uniform(0.6, 1.0), rng.choose(&[-0.5, 0.5]) * (width - 0.5));
        shape.add_cuboid([x, (depth + length) / 2.0, under], [0.5, length, 0.035], top);
        shape.add_cuboid([x, depth / 2.0 + length - 0.03, 0.0], [0.48, 0.03, under], frame);
    }
    shape
}

/// Builds a bar, reception or shop counter.
pub fn build_service_counter(rng: &SharedRng) -> Shape {
    let (width, depth, height) = (rng.uniform(1.3, 3.0), rng.uniform(0.5, 0.8), rng.uniform(0.9, 1.12));
    let mut shape = Shape::default();
    shape.add_cuboid([0.0, -0.05, 0.0], [width - 0.05, depth - 0.15, height - 0.05], rng.sample_board_finish());
    shape.add_cuboid(
        [0.0, 0.0, height - 0.05],
        [width, depth, 0.05],
        rng.choose_between(0.5, rng.sample_stone(), rng.sample_board_finish()),
    );
    shape
}
