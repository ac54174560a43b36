//! Chairs, sofas and other seats.

use std::f32::consts::{FRAC_PI_2, TAU};

use super::fixtures::build_hanging_cloth;
use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, v3};

/// Adds a vertical rod up to `height` and `spokes` radial legs of length `extent`.
pub fn add_star_base(shape: &mut Shape, spokes: usize, extent: f32, height: f32, material: Material) {
    shape.add_rod([0.0, 0.0, 0.08], [0.0, 0.0, height], 0.028, material);
    for spoke in 0..spokes {
        let (sin, cos) = (TAU * (spoke as f32 + 0.5) / spokes as f32).sin_cos();
        shape.add_rod([0.0, 0.0, 0.12], [cos * extent, sin * extent, 0.04], 0.021, material);
    }
}

fn add_armrests(rng: &SharedRng, shape: &mut Shape, [width, depth, seat]: [f32; 3], material: Material) {
    let (height, front) = (seat + rng.uniform(0.17, 0.25), depth * rng.uniform(0.1, 0.45));
    let radius = rng.uniform(0.014, 0.032);
    for x in [-width / 2.0 - 0.02, width / 2.0 + 0.02] {
        shape.add_rod([x, -depth / 2.0, height], [x, front, height], radius, material);
        shape.add_rod([x, front - 0.03, seat - 0.04], [x, front - 0.03, height], radius * 0.8, material);
    }
}

/// Tilts and curves the vertical backrest `back`, and adds it to `shape` at y = `-depth / 2` and z = `seat`.
fn attach_back(rng: &SharedRng, shape: &mut Shape, mut back: Shape, depth: f32, seat: f32) {
    let (curve, taper) = (rng.uniform(0.0, 1.6), rng.uniform(-0.5, 0.2));
    back.map_positions(|point| v3(point.x * (1.0 + taper * point.z), point.y + curve * point.x * point.x, point.z));
    back.tilt(rng.uniform(0.03, 0.28));
    shape.add(&back, Pose::from_xyz(0.0, -depth / 2.0, seat));
}

/// Adds a jacket to the backrest `back` with probability 0.08.
fn add_jacket(rng: &SharedRng, back: &mut Shape, width: f32, height: f32) {
    if rng.bernoulli(0.08) {
        let length = rng.uniform(0.4, 0.65);
        back.add(
            &build_hanging_cloth(rng, [width + 0.05, 0.14, length]),
            Pose::from_xyz(0.0, -0.02, height + 0.03 - length),
        );
    }
}

pub fn build_chair(rng: &SharedRng) -> Shape {
    let (width, depth, seat) = (rng.uniform(0.38, 0.53), rng.uniform(0.38, 0.5), rng.uniform(0.42, 0.49));
    let frame = rng.sample_frame_finish();
    let cover = rng.choose_weighted(&[
        (if frame.wooden { 5.0 } else { 0.7 }, frame),
        (4.0, rng.sample_fabric()),
        (1.0, rng.sample_wood()),
    ]);
    let radius = if frame.wooden { rng.uniform(0.016, 0.026) } else { rng.uniform(0.008, 0.016) };
    let padding = rng.uniform(0.025, 0.09);
    let backing = rng.choose_weighted(&[(7.5, cover), (1.5, frame), (1.0, rng.sample_fabric())]);
    let mut shape = Shape::default();
    if rng.bernoulli(0.2) {
        shape.add_cylinder([0.0, 0.0, seat - padding], width / 2.0, padding, cover);
    } else {
        shape.add_rounded_box([0.0, 0.0, seat - padding], [width, depth, padding], rng.uniform(0.02, 0.08), cover);
    }
    match rng.uniform_integer(0, 9) {
        0 => add_star_base(&mut shape, 4, 0.28, seat, frame),
        style @ (1 | 2) => {
            for x in [-width / 2.0, width / 2.0] {
                let (front, rear) = (depth / 2.0, -depth / 2.0);
                let top = if style == 1 { front } else { rear };
                shape.add_rod([x, front, 0.0], [x, top, seat], radius, frame);
                shape.add_rod([x, rear, 0.01], [x, front, if style == 1 { 0.01 } else { seat }], radius, frame);
            }
        }
        _ => shape.add_legs([width, depth, seat - padding], radius, rng.uniform(0.0, 0.05), frame),
    }
    let (height, mut back) = (rng.uniform(0.28, 0.56), Shape::default());
    for x in [-width / 2.0 + radius, width / 2.0 - radius] {
        back.add_rod([x, 0.0, 0.0], [x, 0.0, height - 0.03], radius, frame);
    }
    match rng.uniform_integer(0, 6) {
        0 => {
            let (bars, thickness) = (rng.uniform_integer(2, 5), rng.uniform(0.009, 0.02));
            for bar in 0..bars {
                let x = width * ((bar + 1) as f32 / (bars + 1) as f32 - 0.5);
                back.add_rod([x, 0.0, 0.0], [x, 0.0, height], thickness, frame);
            }
            back.add_cuboid([0.0, 0.0, height - 0.07], [width, 0.025, 0.07], frame);
        }
        1 => {
            for fraction in [0.4, 0.7, 1.0] {
                back.add_cuboid([0.0, 0.0, height * fraction - 0.06], [width, 0.02, 0.06], frame);
            }
        }
        style => {
            let start = if style < 4 { 0.0 } else { height * rng.uniform(0.2, 0.6) };
            back.add_rounded_box(
                [0.0, 0.0, start],
                [width, padding.min(0.07), height - start],
                rng.uniform(0.02, 0.12),
                backing,
            );
        }
    }
    add_jacket(rng, &mut back, width, height);
    attach_back(rng, &mut shape, back, depth, seat);
    if rng.bernoulli(0.3) {
        add_armrests(rng, &mut shape, [width, depth, seat], frame);
    }
    shape
}

pub fn build_office_chair(rng: &SharedRng) -> Shape {
    let (width, depth, seat) = (rng.uniform(0.44, 0.55), rng.uniform(0.43, 0.52), rng.uniform(0.44, 0.56));
    let (cover, frame) = (
        rng.choose_between(0.45, rng.sample_black_material(), rng.sample_fabric()),
        rng.choose_between(0.25, rng.sample_steel(), rng.sample_black_material()),
    );
    let mut shape = Shape::default();
    add_star_base(&mut shape, 5, rng.uniform(0.27, 0.35), seat - 0.05, frame);
    shape.add_rounded_box([0.0, 0.0, seat - 0.09], [width, depth, 0.09], 0.1, cover);
    let (start, height, mut back) = (rng.uniform(0.0, 0.17), rng.uniform(0.42, 0.68), Shape::default());
    let size = [width * rng.uniform(0.82, 1.0), rng.uniform(0.04, 0.1), height - start];
    back.add_rounded_box(
        [0.0, 0.0, start],
        size,
        rng.uniform(0.06, 0.17),
        rng.choose_between(0.25, rng.sample_black_material(), cover),
    );
    back.add_rod([0.0, -0.04, -0.08], [0.0, -0.04, start + 0.15], 0.03, frame);
    if rng.bernoulli(0.15) {
        back.add_rounded_box([0.0, 0.02, height], [0.28, 0.07, 0.16], 0.06, cover);
    }
    add_jacket(rng, &mut back, width, height);
    attach_back(rng, &mut shape, back, depth, seat);
    if rng.bernoulli(0.7) {
        add_armrests(rng, &mut shape, [width + 0.04, depth * 0.7, seat], frame);
    }
    shape
}

/// Builds a chair whose backrest and armrests form one curved surface.
pub fn build_tub_chair(rng: &SharedRng) -> Shape {
    let (radius, seat, top) = (rng.uniform(0.25, 0.38), rng.uniform(0.4, 0.47), rng.uniform(0.68, 0.9));
    let (cover, wrap, droop) = (rng.sample_fabric(), rng.uniform(2.8, 4.4), rng.uniform(0.0, 0.22));
    let bottom = rng.choose_between(0.3, 0.05, seat - 0.1);
    let mut shape = Shape::default();
    shape.add_cylinder(
        [0.0, 0.02, bottom],
        radius - 0.02,
        seat - bottom,
        rng.choose_between(0.25, rng.sample_fabric(), cover),
    );
    let start = rng.choose_between(0.3, seat + 0.1, bottom);
    for wall in [radius, radius + rng.uniform(0.02, 0.07)] {
        shape.add_surface([wrap * wall * 1.1, top - start], cover, |round, up| {
            let (sin, cos) = ((round - 0.5) * wrap).sin_cos();
            let extent = wall + 0.04 * up;
            v3(sin * extent, -cos * extent, start + up * (top - start - droop * (2.0 * round - 1.0).powi(2)))
        });
    }
    if rng.bernoulli(0.2) {
        add_star_base(&mut shape, 4, radius, bottom, rng.sample_steel());
    } else {
        shape.add_legs([radius * 1.5, radius * 1.5, start], rng.uniform(0.01, 0.024), 0.04, rng.sample_frame_finish());
    }
    shape
}

/// Builds a cushioned seat of `width` in an exposed frame, with open or panelled armrests.
pub fn build_framed_seat(rng: &SharedRng, width: f32) -> Shape {
    let (depth, seat_height, arm_height) = (rng.uniform(0.58, 0.8), rng.uniform(0.38, 0.47), rng.uniform(0.54, 0.66));
    let (frame, cover, mut shape) = (rng.sample_frame_finish(), rng.sample_fabric(), Shape::default());
    let (thickness, arm_width) = (rng.uniform(0.08, 0.18), rng.uniform(0.04, 0.09));
    let inner_width = width - 2.0 * arm_width;
    shape.add_rounded_box([0.0, 0.0, seat_height - thickness], [inner_width, depth, thickness], 0.05, cover);
    shape.add_legs([width, depth, arm_height], arm_width / 2.5, 0.0, frame);
    let panel_height = rng.choose_between(0.3, arm_height - 0.08, 0.04);
    for side in [-0.5, 0.5] {
        let base = [side * (width - arm_width), 0.0, arm_height - panel_height];
        shape.add_cuboid(base, [arm_width, depth, panel_height], frame);
    }
    let mut back = Shape::default();
    back.add_rounded_box([0.0; 3], [inner_width, thickness, rng.uniform(0.32, 0.55)], 0.06, cover);
    back.tilt(rng.uniform(0.1, 0.35));
    shape.add(&back, Pose::from_xyz(0.0, (thickness - depth) / 2.0, seat_height - 0.03));
    shape
}

/// Builds an upholstered seat of `width`. If `corner` is true, adds a perpendicular section or a long seat at one end.
pub fn build_sofa(rng: &SharedRng, width: f32, corner: bool) -> Shape {
    let (depth, seat, top) =
        (rng.uniform(0.72, 1.0).min(width + 0.05), rng.uniform(0.38, 0.48), rng.uniform(0.62, 1.02));
    let (cover, radius, feet) = (rng.sample_fabric(), rng.uniform(0.03, 0.13), rng.uniform(0.02, 0.17));
    let (arm, arm_top) =
        (rng.choose_between(0.15, 0.0, rng.uniform(0.08, 0.26).min(width * 0.2)), rng.uniform(0.53, 0.7));
    let (thickness, lean) = (rng.uniform(0.14, 0.26), rng.uniform(0.08, 0.3));
    let wing = |width: f32, arms: &[f32]| {
        let mut shape = Shape::default();
        shape.add_legs([width - 0.1, depth - 0.1, feet], 0.025, 0.0, rng.sample_frame_finish());
        shape.add_rounded_box([0.0, 0.0, feet], [width, depth, seat - feet - 0.1], 0.03, cover);
        shape.add_rounded_box([0.0, 0.07 - depth / 2.0, feet], [width, 0.14, top - feet - 0.06], radius, cover);
        let inner = width - 2.0 * arm;
        let seats = (inner / rng.uniform(0.55, 1.0)).round().max(1.0);
        for seat_index in 0..seats as usize {
            let x = inner * ((seat_index as f32 + 0.5) / seats - 0.5);
            shape.add_rounded_box([x, 0.07, seat - 0.15], [inner / seats, depth - 0.12, 0.15], radius, cover);
            let mut back = Shape::default();
            back.add_rounded_box([0.0; 3], [inner / seats, thickness, top - seat + 0.03], radius, cover);
            back.tilt(lean);
            shape.add(&back, Pose::from_xyz(x, thickness / 2.0 + 0.12 - depth / 2.0, seat - 0.03));
        }
        for side in arms.iter().filter(|_| arm > 0.0) {
            shape.add_rounded_box([side * (width - arm) / 2.0, 0.0, feet], [arm, depth, arm_top - feet], radius, cover);
        }
        shape
    };
    let mut shape = wing(width, &[-1.0, 1.0]);
    if corner {
        let (length, side) = (rng.uniform(0.6, 1.5), rng.choose(&[-1.0, 1.0]));
        let (x, y) = (side * (width - depth) / 2.0, (depth + length) / 2.0 - 0.05);
        if length < 0.9 {
            shape.add_rounded_box([x, y, feet], [depth, length, seat - feet], radius, cover);
        } else {
            shape.add(&wing(length, &[side]), Pose::from_xyz(x, y, 0.0).rotated(side * FRAC_PI_2));
        }
    }
    if rng.bernoulli(0.2) {
        let (middle, extent) = (rng.uniform_symmetric(width * 0.4), rng.uniform(0.25, 0.6));
        shape.set_material(rng.sample_fabric(), |point| {
            (point.x - middle + point.y * 0.2).abs() < extent.min(width * 0.25) && point.z > 0.25
        });
    }
    shape.displace_surface(rng, rng.uniform(0.0, 0.035), 5.0);
    shape
}

/// Builds a built-in seat of `width` with a tall backrest and no armrests.
pub fn build_booth(rng: &SharedRng, width: f32) -> Shape {
    let (depth, top, cover) = (rng.uniform(0.55, 0.72), rng.uniform(0.82, 1.35), rng.sample_fabric());
    let mut shape = Shape::new(Kind::Booth);
    shape.add_cuboid(
        [0.0, -0.04, 0.0],
        [width, depth - 0.08, 0.34],
        rng.choose_between(0.5, rng.sample_board_finish(), cover),
    );
    shape.add_rounded_box([0.0, 0.0, 0.33], [width, depth, 0.13], 0.05, cover);
    let back = rng.choose_between(0.2, rng.sample_fabric(), cover);
    shape.add_rounded_box([0.0, 0.08 - depth / 2.0, 0.4], [width, rng.uniform(0.1, 0.18), top - 0.4], 0.05, back);
    shape
}

/// Builds a `Kind::Bench` of `width` from the shape of `build_booth`, with a board finish.
pub fn build_fitted_bench(rng: &SharedRng, width: f32) -> Shape {
    let mut shape = Shape { kind: Kind::Bench, ..build_booth(rng, width) };
    shape.set_material(rng.sample_board_finish(), |_| true);
    shape.scale(v3(1.0, rng.uniform(0.7, 0.9), 1.0));
    shape
}

pub fn build_stool(rng: &SharedRng, height: f32) -> Shape {
    let (radius, padding, frame) = (rng.uniform(0.15, 0.21), rng.uniform(0.03, 0.09), rng.sample_frame_finish());
    let cover = rng.choose_between(0.5, rng.sample_fabric(), rng.sample_wood());
    let mut shape = Shape::default();
    if rng.bernoulli(0.65) {
        shape.add_cylinder([0.0, 0.0, height - padding], radius, padding, cover);
    } else {
        shape.add_rounded_box([0.0, 0.0, height - padding], [radius * 2.1, radius * 1.9, padding], 0.03, cover);
    }
    if rng.bernoulli(0.25) {
        shape.add_revolution([0.0; 3], &[[radius, 0.01], [0.03, 0.04], [0.03, height - padding]], frame);
    } else {
        shape.add_legs([radius * 1.5, radius * 1.5, height - padding], rng.uniform(0.011, 0.024), 0.05, frame);
        for y in [-radius * 0.85, radius * 0.85] {
            shape.add_rod([-radius, y, height * 0.35], [radius, y, height * 0.35], 0.012, frame);
        }
    }
    shape
}

pub fn build_bench(rng: &SharedRng) -> Shape {
    let (width, depth, seat) = (rng.uniform(0.95, 2.0), rng.uniform(0.3, 0.5), rng.uniform(0.4, 0.48));
    let (cover, thickness) = (rng.choose_between(0.35, rng.sample_fabric(), rng.sample_wood()), rng.uniform(0.04, 0.1));
    let mut shape = Shape::default();
    shape.add_rounded_box([0.0, 0.0, seat - thickness], [width, depth, thickness], 0.02, cover);
    shape.add_legs([width - 0.1, depth, seat - thickness], rng.uniform(0.018, 0.04), 0.0, rng.sample_frame_finish());
    if rng.bernoulli(0.3) {
        shape.add_cuboid([0.0, -depth / 2.0, seat + 0.12], [width, 0.03, rng.uniform(0.15, 0.3)], cover);
    }
    shape
}

pub fn build_ottoman(rng: &SharedRng) -> Shape {
    let (width, height, mut shape) = (rng.uniform(0.38, 0.7), rng.uniform(0.32, 0.45), Shape::default());
    if rng.bernoulli(0.35) {
        shape.add_cylinder([0.0; 3], width / 2.0, height, rng.sample_fabric());
    } else {
        shape.add_rounded_box(
            [0.0; 3],
            [width * rng.uniform(1.0, 1.3), width, height],
            rng.uniform(0.04, 0.15),
            rng.sample_fabric(),
        );
    }
    shape
}
