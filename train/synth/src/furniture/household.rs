//! Portable household goods.

use std::f32::consts::FRAC_PI_2;

use super::appliances::build_casing;
use super::portable_items::build_container;
use crate::kinds::Kind;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, v3};

pub fn build_ironing_board(rng: &SharedRng) -> Shape {
    let (length, height, metal) = (rng.uniform(1.1, 1.45), rng.uniform(0.78, 0.93), rng.sample_neutral_material());
    let mut shape = Shape::default();
    shape.add_rounded_box(
        [0.0, 0.0, height - 0.04],
        [length, rng.uniform(0.33, 0.42), 0.04],
        0.05,
        rng.sample_fabric(),
    );
    shape.map_positions(|point| v3(point.x, point.y * (1.0 - 3.0 * (point.x / length).max(0.0).powi(2)), point.z));
    for x in [-0.35 * length, 0.35 * length] {
        shape.add_rod([x, 0.0, 0.02], [-x * 0.7, 0.0, height - 0.04], 0.018, metal);
        shape.add_rod([x, -0.19, 0.02], [x, 0.19, 0.02], 0.018, metal);
    }
    shape
}

pub fn build_vacuum_cleaner(rng: &SharedRng) -> Shape {
    let (body, mut shape) = (rng.sample_plastic(), Shape::default());
    if rng.bernoulli(0.7) {
        shape.add_rounded_box(
            [0.0, 0.08, 0.0],
            [0.32, 0.28, 0.11],
            0.04,
            rng.choose_between(0.5, rng.sample_black_material(), body),
        );
        shape.add_rod([0.0, 0.0, 0.12], [0.0, -0.03, rng.uniform(0.55, 0.8)], rng.uniform(0.06, 0.11), body);
    } else {
        shape.add_rounded_box([0.0, 0.15, 0.0], [0.3, 0.42, rng.uniform(0.25, 0.4)], 0.13, body);
        shape.add_rod([0.0, 0.3, 0.25], [0.0, -0.05, 0.9], 0.022, rng.sample_black_material());
    }
    shape.add_rod([0.0; 3], [0.0, -0.07, rng.uniform(1.0, 1.15)], 0.024, rng.sample_grey_material());
    shape
}

/// Builds a guitar that is tilted backwards.
pub fn build_guitar(rng: &SharedRng) -> Shape {
    let (material, depth, mut shape) =
        (rng.choose_between(0.7, rng.sample_veneer(), rng.sample_plastic()), rng.uniform(0.05, 0.11), Shape::default());
    for (radius, y) in [(0.19, 0.19), (0.145, 0.38)] {
        shape.add_revolution([0.0, y, 0.0], &[[0.0, 0.0], [radius, 0.0], [radius, depth], [0.0, depth]], material);
    }
    shape.set_material(rng.sample_black_material(), |point| point.x.hypot(point.y - 0.36) < 0.05);
    shape.add_cuboid([0.0, 0.76, 0.0], [0.06, 0.52, 0.035], rng.sample_wood().scale_brightness(0.5));
    shape.tilt(FRAC_PI_2 + rng.uniform(0.1, 0.3));
    shape
}

pub fn build_bucket(rng: &SharedRng) -> Shape {
    let width = rng.uniform(0.27, 0.36);
    let material = rng.choose_between(0.6, rng.sample_saturated_material(), rng.sample_white_material());
    build_container([width, width, width * rng.uniform(0.8, 1.0)], true, false, 0.25, material)
}

pub fn build_kettle(rng: &SharedRng) -> Shape {
    let (radius, height, mut shape) = (rng.uniform(0.075, 0.1), rng.uniform(0.19, 0.26), Shape::default());
    shape.add_revolution(
        [0.0; 3],
        &[[radius, 0.0], [radius * 0.8, height * 0.9], [0.0, height]],
        rng.sample_appliance_finish(),
    );
    shape.add_rod([radius + 0.04, 0.0, 0.04], [radius + 0.02, 0.0, height], 0.018, rng.sample_black_material());
    shape.add_rod([-radius * 0.7, 0.0, height * 0.7], [-radius - 0.03, 0.0, height * 0.9], 0.018, rng.sample_steel());
    shape
}

pub fn build_toaster(rng: &SharedRng) -> Shape {
    let size = [rng.uniform(0.26, 0.36), rng.uniform(0.16, 0.26), rng.uniform(0.17, 0.21)];
    let mut shape = build_casing(Kind::Toaster, size, 0.04, rng.sample_appliance_finish());
    shape.set_material(rng.sample_black_material(), |point| {
        point.z > size[2] - 0.005 && point.x.abs() < size[0] * 0.33 && point.y.abs() < 0.05
    });
    shape
}

pub fn build_vase(rng: &SharedRng) -> Shape {
    let (height, mut shape) = (rng.uniform(0.24, 0.5), Shape::default());
    let radius = height * rng.uniform(0.22, 0.36);
    let profile = [
        [radius * 0.55, 0.0],
        [radius, height * rng.uniform(0.25, 0.6)],
        [radius * 0.4, height * 0.85],
        [radius * 0.55, height],
    ];
    shape.add_revolution([0.0; 3], &profile, rng.sample_any_finish());
    shape
}

pub fn build_bottle(rng: &SharedRng) -> Shape {
    let (radius, height, mut shape) = (rng.uniform(0.034, 0.052), rng.uniform(0.22, 0.34), Shape::default());
    let material = rng.sample_plastic().with_response(rng.uniform(0.7, 1.3));
    shape.add_revolution(
        [0.0; 3],
        &[[radius, 0.0], [radius, height * 0.68], [0.016, height * 0.85], [0.016, height]],
        material,
    );
    shape.set_material(rng.sample_any_finish(), |point| (point.z / height - 0.4).abs() < 0.15);
    shape
}

/// Builds one horizontal book or a stack of books.
pub fn build_books(rng: &SharedRng) -> Shape {
    let (mut shape, mut height) = (Shape::default(), 0.0);
    for _ in 0..rng.choose(&[1, 1, 2, 3, 5]) {
        let (size, mut book) =
            ([rng.uniform(0.22, 0.3), rng.uniform(0.16, 0.22), rng.uniform(0.025, 0.05)], Shape::default());
        book.add_cuboid([0.0; 3], size, rng.choose_between(0.5, rng.sample_artwork(), rng.sample_saturated_material()));
        shape.add(&book, Pose::from_xyz(rng.uniform_symmetric(0.015), 0.0, height).rotated(rng.normal(0.15)));
        height += size[2];
    }
    shape
}

pub fn build_telephone(rng: &SharedRng) -> Shape {
    let material =
        rng.choose_between(0.75, rng.sample_black_material().with_response(1.0), rng.sample_neutral_material());
    let mut shape = build_casing(Kind::Telephone, [rng.uniform(0.2, 0.25), 0.2, 0.05], 0.015, material);
    shape.set_material(rng.sample_grey_material(), |point| point.x > 0.0 && point.y < -0.02);
    shape.add_rounded_box([-0.08, 0.0, 0.04], [0.06, 0.22, 0.05], 0.025, material);
    shape.tilt(-rng.uniform(0.25, 0.7));
    shape
}
