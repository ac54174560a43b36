//! Machines and equipment of offices, corridors, kitchens and gyms.

use std::f32::consts::TAU;

use super::appliances::{build_casing, select_front_region};
use super::seats::add_star_base;
use super::storage::build_goods;
use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, v3};

/// Adds a ring of `radius`, centred on `[x, y, z]`, whose axis is parallel to x.
fn add_wheel(shape: &mut Shape, [x, y, z]: [f32; 3], radius: f32, material: Material) {
    let on_rim = |step: usize| {
        let (sin, cos) = (step as f32 * TAU / 12.0).sin_cos();
        [x, y + radius * cos, z + radius * sin]
    };
    (0..12).for_each(|step| shape.add_rod(on_rim(step), on_rim(step + 1), 0.025, material));
}

pub fn build_vending_machine(rng: &SharedRng) -> Shape {
    let size @ [width, depth, height] = [rng.uniform(0.7, 1.15), rng.uniform(0.7, 0.92), rng.uniform(1.78, 1.95)];
    let mut shape = build_casing(
        Kind::VendingMachine,
        size,
        0.02,
        rng.choose_between(0.55, rng.sample_black_material(), rng.sample_plastic()),
    );
    let (right, bottom) = (width * rng.uniform(0.15, 0.3), rng.uniform(0.45, 0.65));
    let window = || select_front_region(depth, [0.06 - width / 2.0, right], [bottom, height - 0.1]);
    if rng.bernoulli(0.65) {
        shape.remove_region(window());
        let (window_width, x) = (right + width / 2.0 - 0.06, (right + 0.06 - width / 2.0) / 2.0);
        let mut products = Shape::default();
        products.add_panel(
            [x, depth / 2.0 - 0.12, bottom],
            [window_width, height - 0.1 - bottom],
            rng.sample_packaging(),
        );
        products.set_material(rng.sample_black_material(), |point| (point.z * 28.0).sin() > 0.5);
        products.displace_surface(rng, 0.07, 11.0);
        shape.surfels.append(&mut products.surfels);
    } else {
        shape.set_material(rng.sample_artwork(), window());
    }
    shape.set_material(
        rng.sample_grey_material(),
        select_front_region(depth, [right + 0.05, width / 2.0 - 0.04], [0.9, 1.4]),
    );
    shape.set_material(
        rng.sample_grey_material().scale_brightness(0.5),
        select_front_region(depth, [-width * 0.35, right], [0.2, 0.36]),
    );
    shape
}

pub fn build_water_dispenser(rng: &SharedRng) -> Shape {
    let size @ [width, depth, height] = [rng.uniform(0.3, 0.4), rng.uniform(0.3, 0.4), rng.uniform(0.9, 1.15)];
    let mut shape = build_casing(Kind::WaterDispenser, size, 0.04, rng.sample_appliance_finish());
    shape.set_material(
        rng.sample_grey_material().scale_brightness(0.6),
        select_front_region(depth, [-width * 0.33, width * 0.33], [height - 0.35, height - 0.08]),
    );
    if rng.bernoulli(0.7) {
        let water =
            Material::from_colour(v3(0.4, 0.58, 0.8) * rng.uniform(0.6, 1.15)).with_response(rng.uniform(0.5, 1.0));
        shape.add_revolution([0.0, 0.0, height], &[[0.06, 0.0], [0.135, 0.07], [0.135, 0.4], [0.0, 0.42]], water);
    }
    shape
}

pub fn build_computer_tower(rng: &SharedRng) -> Shape {
    let size @ [width, depth, height] = [rng.uniform(0.16, 0.25), rng.uniform(0.38, 0.55), rng.uniform(0.35, 0.52)];
    let body = rng.choose_between(0.7, rng.sample_black_material().with_response(1.0), rng.sample_neutral_material());
    let mut shape = build_casing(Kind::ComputerTower, size, 0.015, body);
    shape.set_material(
        rng.choose_between(0.5, rng.sample_grey_material(), body),
        select_front_region(depth, [-width, width], [height * rng.uniform(0.0, 0.7), height]),
    );
    shape
}

pub fn build_speaker(rng: &SharedRng) -> Shape {
    let (width, height) =
        (rng.uniform(0.2, 0.36), rng.choose_between(0.5, rng.uniform(0.8, 1.15), rng.uniform(0.3, 0.55)));
    let depth = width * rng.uniform(0.9, 1.25);
    let mut shape = build_casing(
        Kind::Speaker,
        [width, depth, height],
        0.015,
        rng.choose_between(0.6, rng.sample_black_material(), rng.sample_wood()),
    );
    shape.set_material(rng.sample_black_material(), select_front_region(depth, [-width, width], [0.04, height]));
    shape.set_material(rng.sample_grey_material(), |point| {
        point.y > depth * 0.45 && point.x.hypot(point.z - height * 0.65) < width * 0.3
    });
    shape
}

pub fn build_projector_screen(rng: &SharedRng) -> Shape {
    let (width, height, mut shape) = (rng.uniform(1.5, 2.6), rng.uniform(1.1, 1.6), Shape::default());
    shape.add_cuboid([0.0; 3], [width, 0.01, height], rng.sample_white_material().scale_brightness(1.12));
    if rng.bernoulli(0.6) {
        shape.set_material(rng.sample_black_material(), |point| point.x.abs() > width / 2.0 - 0.04 || point.z < 0.05);
    }
    shape.add_cuboid([0.0, -0.06, height], [width + 0.12, rng.uniform(0.14, 0.3), 0.1], rng.sample_neutral_material());
    shape
}

pub fn build_partition(rng: &SharedRng, width: f32) -> Shape {
    let (height, mut shape) = (rng.uniform(1.05, 1.8), Shape::new(Kind::Partition));
    let cloth = rng.choose_weighted(&[
        (3.0, rng.sample_grey_material()),
        (2.0, rng.sample_beige_material()),
        (2.0, rng.sample_desaturated_material()),
        (1.0, rng.sample_white_material()),
    ]);
    shape.add_cuboid([0.0; 3], [width, 0.06, height], cloth);
    shape.set_material(rng.sample_neutral_material(), |point| {
        point.x.abs() > width / 2.0 - 0.03 || point.z > height - 0.03
    });
    for _ in 0..rng.choose(&[0, 0, 2, 5]) {
        let (x, z) = (rng.uniform_symmetric(width * 0.4), rng.uniform(0.9, height));
        shape.set_material(rng.sample_marked_white_material(), |point| {
            (point.x - x).abs() < 0.1 && (point.z - z).abs() < 0.13
        });
    }
    shape
}

/// Builds a whiteboard on a wheeled stand.
pub fn build_mobile_whiteboard(rng: &SharedRng) -> Shape {
    let (width, bottom, metal) = (rng.uniform(0.7, 1.9), rng.uniform(0.55, 0.9), rng.sample_neutral_material());
    let mut shape = Shape::new(Kind::Whiteboard);
    shape.add_cuboid(
        [0.0, 0.0, bottom],
        [width, 0.04, rng.uniform(1.8, 1.98) - bottom],
        rng.sample_marked_white_material().scale_brightness(1.05),
    );
    for x in [-width / 2.0, width / 2.0] {
        shape.add_rod([x, 0.0, 0.08], [x, 0.0, 1.8], 0.022, metal);
        shape.add_rod([x, -0.27, 0.07], [x, 0.27, 0.07], 0.025, metal);
    }
    shape
}

pub fn build_cart(rng: &SharedRng) -> Shape {
    let size @ [width, depth, height] = [rng.uniform(0.55, 1.05), rng.uniform(0.38, 0.6), rng.uniform(0.72, 1.05)];
    let (material, mut shape) = (rng.choose_between(0.4, rng.sample_steel(), rng.sample_plastic()), Shape::default());
    shape.add_legs(size, 0.018, 0.0, material);
    let tray_count = rng.uniform_integer(2, 3);
    for tray in 0..tray_count {
        let z = 0.14 + (height - 0.2) * tray as f32 / (tray_count - 1) as f32;
        shape.add_cuboid([0.0, 0.0, z], [width, depth, rng.uniform(0.03, 0.08)], material);
        shape.add(&build_goods(rng, [width - 0.08, depth, 0.22], 0.45, 0.1), Pose::from_xyz(0.0, 0.0, z + 0.05));
    }
    shape.add_rod(
        [width / 2.0 + 0.08, -depth / 2.0, height + 0.06],
        [width / 2.0 + 0.08, depth / 2.0, height + 0.06],
        0.02,
        material,
    );
    for [x, y] in [[-0.45, -0.42], [-0.45, 0.42], [0.45, -0.42], [0.45, 0.42]] {
        shape.add_rounded_box([x * width, y * depth, 0.0], [0.1, 0.05, 0.11], 0.04, rng.sample_black_material());
    }
    shape
}

pub fn build_ladder(rng: &SharedRng) -> Shape {
    let (height, material, mut shape) = (
        rng.uniform(0.9, 2.0),
        rng.choose_between(0.6, rng.sample_steel(), rng.sample_frame_finish()),
        Shape::default(),
    );
    let (spread, is_open) = (height * rng.uniform(0.15, 0.25), rng.bernoulli(0.5));
    for x in [-0.21, 0.21] {
        shape.add_rod([x * 1.15, spread, 0.0], [x, 0.0, height], 0.026, material);
        if is_open {
            shape.add_rod([x * 1.15, -spread, 0.0], [x, 0.0, height], 0.02, material);
        }
    }
    for rung in 1..=(height / 0.27) as usize {
        let z = rung as f32 * 0.27;
        shape.add_cuboid([0.0, spread * (1.0 - z / height), z - 0.03], [0.42, 0.09, 0.03], material);
    }
    shape
}

/// Builds a straight staircase that rises towards -y.
pub fn build_stairs(rng: &SharedRng) -> Shape {
    let (width, rise, run) = (rng.uniform(0.8, 1.4), rng.uniform(0.16, 0.2), rng.uniform(0.23, 0.29));
    let (step_count, tread, mut shape) = (rng.uniform_integer(4, 11), rng.sample_flooring(), Shape::default());
    let (riser, rail) = (rng.choose_between(0.5, rng.sample_white_material(), tread), rng.sample_frame_finish());
    for step in 0..step_count {
        let (y, top) = (-run * step as f32, rise * (step + 1) as f32);
        shape.add_cuboid([0.0, y, top - 0.03], [width, run + 0.02, 0.03], tread);
        shape.add_panel([0.0, y + run / 2.0, top - rise], [width, rise], riser);
        shape.add_face(v3(width / 2.0, y - run / 2.0, 0.0), v3(0.0, run, 0.0), v3(0.0, 0.0, top), riser);
        shape.add_face(v3(-width / 2.0, y + run / 2.0, 0.0), v3(0.0, -run, 0.0), v3(0.0, 0.0, top), riser);
    }
    if rng.bernoulli(0.6) {
        let (x, last) = (width * rng.choose(&[-0.48, 0.48]), step_count.min(7) as f32 - 1.0);
        shape.add_rod([x, 0.0, rise + 0.85], [x, -run * last, rise * (last + 1.0) + 0.85], 0.025, rail);
        for step in (0..=last as usize).map(|step| step as f32) {
            shape.add_rod(
                [x, -run * step, rise * (step + 1.0)],
                [x, -run * step, rise * (step + 1.0) + 0.85],
                0.012,
                rail,
            );
        }
    }
    shape
}

pub fn build_fire_extinguisher(rng: &SharedRng) -> Shape {
    let (radius, height, mut shape) = (rng.uniform(0.06, 0.095), rng.uniform(0.36, 0.55), Shape::default());
    let red = Material::from_colour(v3(0.78, 0.1, 0.09) * rng.uniform(0.65, 1.15));
    shape.add_revolution([0.0; 3], &[[radius, 0.0], [radius, height - 0.06], [0.02, height]], red);
    shape.set_material(rng.sample_marked_white_material(), |point| {
        point.y > radius * 0.7 && (point.z - height * 0.5).abs() < 0.06
    });
    shape.add_rounded_box([0.02, 0.0, height], [0.13, 0.04, 0.09], 0.02, rng.sample_black_material());
    shape
}

pub fn build_range_hood(rng: &SharedRng, width: f32) -> Shape {
    let (material, height, mut shape) =
        (rng.sample_appliance_finish(), rng.uniform(0.1, 0.25), Shape::new(Kind::RangeHood));
    let taper = rng.choose_between(0.5, 0.55, 0.05);
    shape.add_cuboid([0.0, 0.24, 0.0], [width, 0.48, height], material);
    shape.map_positions(|point| {
        v3(point.x * (1.0 - taper * point.z / height), point.y * (1.0 - taper * point.z / height), point.z)
    });
    if taper > 0.1 || rng.bernoulli(0.3) {
        shape.add_cuboid([0.0, 0.12, height], [0.28, 0.24, rng.uniform(0.35, 0.55)], material);
    }
    shape.into_centred()
}

pub fn build_air_conditioner(rng: &SharedRng) -> Shape {
    let split_unit = [rng.uniform(0.75, 1.1), rng.uniform(0.19, 0.26), rng.uniform(0.26, 0.33)];
    let size @ [width, depth, height] = rng.choose_between(0.7, split_unit, [rng.uniform(0.5, 0.68), 0.28, 0.4]);
    let mut shape = build_casing(Kind::AirConditioner, size, 0.05, rng.sample_white_material());
    shape.set_material(
        rng.sample_grey_material(),
        select_front_region(depth - 0.06, [-width * 0.44, width * 0.44], [0.0, height * rng.uniform(0.2, 0.45)]),
    );
    shape
}

pub fn build_pool_table(rng: &SharedRng) -> Shape {
    let (width, wood, mut shape) = (
        rng.uniform(1.9, 2.6),
        rng.choose_between(0.7, rng.sample_wood(), rng.sample_black_material()),
        Shape::default(),
    );
    let felt =
        rng.choose_weighted(&[(6.0, v3(0.12, 0.45, 0.25)), (2.0, v3(0.12, 0.3, 0.6)), (1.0, v3(0.5, 0.12, 0.14))]);
    let (depth, felt) = (width * 0.56, Material::from_colour(felt * rng.uniform(0.7, 1.3)));
    let is_bed = |x: f32, y: f32| x.abs() < width / 2.0 - 0.11 && y.abs() < depth / 2.0 - 0.11;
    shape.add_cuboid([0.0, 0.0, 0.55], [width, depth, 0.26], wood);
    shape.set_material(felt, |point| point.z > 0.8 && is_bed(point.x, point.y));
    shape.map_positions(|point| if is_bed(point.x, point.y) { v3(point.x, point.y, point.z - 0.04) } else { point });
    shape.add_legs([width - 0.25, depth - 0.2, 0.55], rng.uniform(0.06, 0.1), 0.0, wood);
    shape
}

pub fn build_treadmill(rng: &SharedRng) -> Shape {
    let (width, length, height) = (rng.uniform(0.68, 0.88), rng.uniform(1.5, 1.95), rng.uniform(1.1, 1.35));
    let (body, mut shape) =
        (rng.choose_between(0.5, rng.sample_grey_material(), rng.sample_black_material()), Shape::default());
    shape.add_rounded_box([0.0; 3], [width, length, 0.18], 0.04, body);
    shape.set_material(rng.sample_black_material(), |point| point.x.abs() < width * 0.35);
    for x in [-width / 2.0, width / 2.0] {
        shape.add_rod([x, 0.1 - length / 2.0, 0.1], [x, 0.25 - length / 2.0, height], 0.035, body);
        shape.add_rod([x, 0.25 - length / 2.0, height - 0.15], [x, 0.75 - length / 2.0, height - 0.2], 0.028, body);
    }
    shape.add_rounded_box(
        [0.0, 0.2 - length / 2.0, height - 0.1],
        [width, 0.18, 0.28],
        0.05,
        rng.sample_black_material(),
    );
    shape
}

/// Builds an exercise bike, or a cross trainer with long handles.
pub fn build_exercise_machine(rng: &SharedRng) -> Shape {
    let (length, body, mut shape) = (rng.uniform(0.9, 1.6), rng.sample_neutral_material(), Shape::default());
    shape.add_rounded_box([0.0, -length * 0.1, 0.08], [0.2, length * 0.6, rng.uniform(0.4, 0.55)], 0.2, body);
    for y in [-length / 2.0, length / 2.0] {
        shape.add_rod([-0.27, y, 0.04], [0.27, y, 0.04], 0.035, rng.sample_black_material());
        shape.add_rod([0.0, y, 0.05], [0.0, 0.0, 0.15], 0.035, body);
    }
    let (y, top) = (-length * 0.35, rng.uniform(1.1, 1.4));
    shape.add_rod([0.0, y, 0.3], [0.0, y, top], 0.04, body);
    shape.add_rounded_box([0.0, y, top - 0.05], [0.3, 0.1, 0.2], 0.04, rng.sample_black_material());
    for x in [-0.25, 0.25] {
        let low = if length > 1.25 { 0.3 } else { top - 0.15 };
        shape.add_rod(
            [x, y + rng.uniform_symmetric(0.2), low],
            [x, y + rng.uniform_symmetric(0.15), top + 0.2],
            0.022,
            rng.sample_black_material(),
        );
    }
    if length <= 1.25 {
        shape.add_rod([0.0, 0.1, 0.4], [0.0, length * 0.25, 0.88], 0.03, body);
        shape.add_rounded_box([0.0, length * 0.25, 0.86], [0.24, 0.28, 0.08], 0.05, rng.sample_black_material());
    }
    shape
}

pub fn build_wheelchair(rng: &SharedRng) -> Shape {
    let (cloth, metal, mut shape) = (
        rng.choose_between(0.7, rng.sample_black_material(), rng.sample_fabric()),
        rng.sample_steel(),
        Shape::default(),
    );
    shape.add_rounded_box([0.0, 0.05, 0.45], [0.46, 0.44, 0.06], 0.03, cloth);
    shape.add_rounded_box([0.0, -0.2, 0.5], [0.46, 0.04, 0.4], 0.02, cloth);
    for x in [-0.25, 0.25] {
        add_wheel(&mut shape, [x * 1.22, -0.12, 0.31], 0.29, rng.sample_grey_material());
        shape.add_rod([x, -0.2, 0.3], [x, -0.24, 0.92], 0.016, metal);
        shape.add_rod([x, -0.24, 0.92], [x, -0.36, 0.92], 0.02, cloth);
        shape.add_rod([x, -0.2, 0.7], [x, 0.18, 0.7], 0.026, cloth);
        shape.add_rod([x, 0.25, 0.48], [x * 0.8, 0.42, 0.1], 0.018, metal);
        shape.add_cuboid([x * 0.5, 0.46, 0.08], [0.17, 0.15, 0.02], cloth);
    }
    shape
}

/// Builds a coat stand or a clothes rail, with garments.
pub fn build_coat_rack(rng: &SharedRng) -> Shape {
    let (height, material, mut shape) = (rng.uniform(1.5, 1.85), rng.sample_frame_finish(), Shape::default());
    let half_width = rng.choose_between(0.4, rng.uniform(0.4, 0.7), 0.0);
    if half_width > 0.0 {
        for x in [-half_width, half_width] {
            shape.add_rod([x, 0.0, 0.05], [x, 0.0, height], 0.018, material);
            shape.add_rod([x, -0.22, 0.05], [x, 0.22, 0.05], 0.018, material);
        }
        shape.add_rod([-half_width, 0.0, height], [half_width, 0.0, height], 0.018, material);
    } else {
        add_star_base(&mut shape, 4, 0.24, height, material);
        for [x, y] in [[0.18, 0.0], [-0.18, 0.0], [0.0, 0.18], [0.0, -0.18]] {
            shape.add_rod([0.0, 0.0, height - 0.2], [x, y, height], 0.014, material);
        }
    }
    for _ in 0..rng.uniform_integer(1, 4) + (half_width * 9.0) as usize {
        let length = rng.uniform(0.6, 1.1);
        let coat = super::fixtures::build_hanging_cloth(rng, [0.42, rng.uniform(0.1, 0.2), length]);
        let pose = Pose::from_xyz(
            rng.uniform_symmetric(half_width.max(0.14) - 0.05),
            rng.uniform_symmetric(0.08),
            height - 0.05 - length,
        );
        shape.add(&coat, pose.rotated(if half_width > 0.0 { TAU / 4.0 } else { rng.uniform_symmetric(TAU) }));
    }
    shape
}
