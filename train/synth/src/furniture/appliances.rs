//! Screens, office machines and kitchen appliances.

use std::f32::consts::FRAC_PI_2;

use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, V3};

pub(super) fn build_casing(kind: Kind, size: [f32; 3], radius: f32, material: Material) -> Shape {
    let mut shape = Shape::new(kind);
    shape.add_rounded_box([0.0; 3], size, radius, material);
    shape
}

/// Returns a predicate for points on an item's front face, with x in `left..right` and z in `low..high`.
pub(super) fn select_front_region(depth: f32, [left, right]: [f32; 2], [low, high]: [f32; 2]) -> impl Fn(V3) -> bool {
    move |point| point.y > depth / 2.0 - 0.012 && point.x > left && point.x < right && point.z > low && point.z < high
}

/// Builds a flat screen of `width` on a stand of height `lift`, or without a stand if `lift` is 0.
pub fn build_display(rng: &SharedRng, width: f32, lift: f32) -> Shape {
    let (height, depth) = (width * rng.uniform(0.56, if width < 0.52 { 0.8 } else { 0.63 }), rng.uniform(0.03, 0.11));
    let (body, mut shape) =
        (rng.choose_between(0.2, rng.sample_neutral_material(), rng.sample_black_material()), Shape::new(Kind::Tv));
    shape.add_cuboid([0.0, 0.0, lift], [width, depth, height], body);
    shape.set_material(
        rng.sample_screen(),
        select_front_region(depth, [0.03 - width / 2.0, width / 2.0 - 0.03], [lift + 0.03, lift + height - 0.03]),
    );
    if rng.bernoulli(0.2) {
        // Adds a bright region that simulates screen content or a lamp's reflection.
        let (left, low) = (width * rng.uniform(-0.45, 0.2), lift + height * rng.uniform(0.1, 0.6));
        let [right, high] = [left + width * rng.uniform(0.12, 0.4), low + height * rng.uniform(0.2, 0.7)];
        shape.set_material(rng.sample_daylight(), select_front_region(depth, [left, right], [low, high]));
    }
    if lift > 0.0 {
        shape.add_rounded_box([0.0; 3], [width * 0.42, 0.19, 0.02], 0.06, body);
        shape.add_rod([0.0, -0.04, 0.0], [0.0, -0.04, lift + 0.12], 0.03, body);
    }
    shape
}

pub fn build_tube_television(rng: &SharedRng) -> Shape {
    let width = rng.uniform(0.5, 0.85);
    let (depth, height) = (width * 0.7, width * 0.8);
    let mut shape = build_casing(
        Kind::Tv,
        [width, depth, height],
        0.04,
        rng.choose_between(0.4, rng.sample_grey_material(), rng.sample_black_material()),
    );
    shape.set_material(
        rng.sample_screen(),
        select_front_region(depth, [-0.42 * width, 0.42 * width], [0.15 * height, 0.93 * height]),
    );
    shape
}

pub fn build_laptop(rng: &SharedRng) -> Shape {
    let (width, depth, body) = (rng.uniform(0.3, 0.39), rng.uniform(0.21, 0.26), rng.sample_neutral_material());
    let mut shape = build_casing(Kind::Laptop, [width, depth, 0.025], 0.01, body);
    shape.set_material(rng.sample_black_material(), |point| point.y < 0.02 && point.x.abs() < width * 0.43);
    let mut lid = build_casing(Kind::Laptop, [width, 0.015, depth], 0.005, body);
    lid.set_material(rng.sample_screen(), |point| point.y > 0.0);
    lid.tilt(rng.uniform(0.1, 0.5));
    shape.add(&lid, Pose::from_xyz(0.0, -depth / 2.0, 0.02));
    shape
}

pub fn build_keyboard(rng: &SharedRng) -> Shape {
    let size = [rng.uniform(0.38, 0.48), rng.uniform(0.13, 0.19), 0.035];
    build_casing(
        Kind::Keyboard,
        size,
        0.01,
        rng.choose_between(0.75, rng.sample_black_material(), rng.sample_neutral_material()).with_response(1.0),
    )
}

pub fn build_printer(rng: &SharedRng, [width, depth, height]: [f32; 3]) -> Shape {
    let (body, trim) = (
        rng.choose_between(0.5, rng.sample_white_material(), rng.sample_neutral_material()),
        rng.choose_between(0.5, rng.sample_black_material(), rng.sample_grey_material()),
    );
    let mut shape = build_casing(Kind::Printer, [width, depth, height * 0.88], 0.03, body);
    shape.set_material(trim, select_front_region(depth, [-width * 0.35, width * 0.35], [height * 0.58, height * 0.75]));
    shape.add_rounded_box(
        [0.0, -depth * 0.1, height * 0.86],
        [width * 0.85, depth * 0.7, height * 0.14],
        0.02,
        rng.choose_between(0.5, trim, body),
    );
    shape.add_cuboid([0.0, depth / 2.0 + 0.04, height * rng.uniform(0.3, 0.8)], [width * 0.55, 0.12, 0.025], trim);
    shape
}

pub fn build_refrigerator(rng: &SharedRng) -> Shape {
    let small = rng.bernoulli(0.25);
    let height = if small { rng.uniform(0.65, 0.9) } else { rng.uniform(1.45, 1.95) };
    let width = if small { rng.uniform(0.46, 0.58) } else { rng.uniform(0.56, 0.92) };
    let (depth, body) = (width.min(0.72) + rng.uniform(0.0, 0.06), rng.sample_appliance_finish());
    let mut shape = build_casing(Kind::Refrigerator, [width, depth, height], rng.uniform(0.015, 0.05), body);
    let seam = height * rng.choose(&[0.05, 0.36, 0.68, 0.72]);
    shape.set_material(
        body.scale_brightness(0.45),
        select_front_region(depth, [-width, width], [seam - 0.018, seam + 0.018]),
    );
    let (x, y) = (if width > 0.82 { 0.0 } else { width * 0.4 }, depth / 2.0 + 0.035);
    shape.add_rod(
        [x, y, height * 0.45],
        [x, y, height * 0.85],
        0.018,
        rng.choose_between(0.5, rng.sample_steel(), body),
    );
    for _ in 0..rng.choose_between(0.4, rng.uniform_integer(2, 8), 0) {
        let (x, z) = (rng.uniform_symmetric(width * 0.35), height * rng.uniform(0.55, 0.9));
        shape.set_material(
            rng.sample_any_finish(),
            select_front_region(depth, [x - 0.07, x + 0.07], [z, z + rng.uniform(0.06, 0.22)]),
        );
    }
    shape
}

pub fn build_stove(rng: &SharedRng, width: f32, height: f32) -> Shape {
    let (depth, body) = (0.64, rng.sample_appliance_finish());
    let mut shape = build_casing(Kind::Stove, [width, depth, height], 0.015, body);
    shape.set_material(
        rng.sample_black_material(),
        select_front_region(depth, [-width * 0.38, width * 0.38], [0.28, rng.uniform(0.55, 0.7)]),
    );
    if rng.bernoulli(0.55) {
        shape.set_material(rng.sample_black_material(), |point| point.z > height - 0.01);
    }
    for [x, y] in [[-0.24, -0.13], [0.24, -0.13], [-0.24, 0.15], [0.24, 0.15]] {
        shape.add_cylinder([x * width, y, height], rng.uniform(0.07, 0.11), 0.025, rng.sample_black_material());
    }
    shape.add_rod([-width * 0.42, 0.36, 0.73], [width * 0.42, 0.36, 0.73], 0.016, rng.sample_steel());
    if rng.bernoulli(0.5) {
        shape.add_cuboid([0.0, -0.28, height], [width, 0.07, rng.uniform(0.1, 0.24)], body);
    }
    shape
}

pub fn build_microwave(rng: &SharedRng) -> Shape {
    let [width, depth, height] = [rng.uniform(0.44, 0.62), rng.uniform(0.32, 0.42), rng.uniform(0.26, 0.36)];
    let mut shape = build_casing(Kind::Microwave, [width, depth, height], 0.015, rng.sample_appliance_finish());
    shape.set_material(
        rng.sample_black_material(),
        select_front_region(depth, [-width * 0.44, width * 0.22], [0.04, height - 0.04]),
    );
    shape
}

pub fn build_dishwasher(rng: &SharedRng, height: f32) -> Shape {
    let mut shape = build_casing(Kind::Dishwasher, [0.6, 0.6, height], 0.01, rng.sample_appliance_finish());
    shape.set_material(rng.sample_neutral_material(), select_front_region(0.6, [-0.3, 0.3], [height - 0.12, height]));
    shape.set_material(rng.sample_black_material(), select_front_region(0.6, [-0.3, 0.3], [0.0, 0.09]));
    shape.add_rod([-0.22, 0.33, height - 0.15], [0.22, 0.33, height - 0.15], 0.015, rng.sample_steel());
    shape
}

pub fn build_washing_machine(rng: &SharedRng) -> Shape {
    let [width, depth, height] = [rng.uniform(0.58, 0.7), rng.uniform(0.55, 0.7), rng.uniform(0.83, 0.98)];
    let body = rng.choose_between(0.85, rng.sample_white_material(), rng.sample_grey_material());
    let mut shape = build_casing(Kind::WashingMachine, [width, depth, height], 0.025, body);
    if rng.bernoulli(0.75) {
        let mut porthole = Shape::default();
        porthole.add_cylinder([0.0; 3], 0.22, 0.05, rng.sample_neutral_material());
        porthole.set_material(rng.sample_black_material(), |point| point.xy().norm() < 0.16);
        porthole.tilt(-FRAC_PI_2);
        shape.add(&porthole, Pose::from_xyz(0.0, depth / 2.0, height * 0.52));
    } else {
        shape.add_rounded_box(
            [0.0, 0.07 - depth / 2.0, height],
            [width, 0.13, 0.15],
            0.03,
            rng.sample_neutral_material(),
        );
    }
    shape
}

pub fn build_coffee_machine(rng: &SharedRng) -> Shape {
    let [width, depth, height] = [rng.uniform(0.18, 0.34), rng.uniform(0.24, 0.38), rng.uniform(0.3, 0.45)];
    let (body, mut shape) =
        (rng.choose_between(0.65, rng.sample_black_material(), rng.sample_appliance_finish()), Shape::default());
    shape.add_rounded_box([0.0, -depth * 0.25, 0.0], [width, depth * 0.5, height], 0.03, body);
    shape.add_rounded_box([0.0, 0.0, height * 0.68], [width, depth, height * 0.32], 0.04, body);
    shape.add_cuboid([0.0; 3], [width, depth, 0.04], body);
    shape.add_cylinder([0.0, depth * 0.22, 0.04], 0.065, height * 0.4, rng.sample_steel());
    shape
}

pub fn build_fan(rng: &SharedRng) -> Shape {
    let (radius, hub) = (rng.uniform(0.16, 0.25), rng.uniform(0.35, 1.15));
    let (body, mut shape, mut cage) = (rng.sample_neutral_material(), Shape::default(), Shape::default());
    shape.add_revolution([0.0; 3], &[[radius * 0.85, 0.01], [0.025, 0.06], [0.025, hub]], body);
    cage.add_revolution(
        [0.0; 3],
        &[[0.0, -0.14], [0.07, -0.06], [radius, -0.03], [radius, 0.03], [0.0, 0.07]],
        body.with_response(0.7),
    );
    cage.tilt(-FRAC_PI_2);
    shape.add(&cage, Pose::from_xyz(0.0, 0.05, hub));
    shape
}
