//! Containers, luggage, people and other movable items.

use std::f32::consts::{FRAC_PI_2, TAU};

use super::clutter::build_heap;
use crate::colour::hsv_to_rgb;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, V3, v3};

/// Builds a container that narrows downwards according to `taper`, with a lid if `lid` is true.
pub(super) fn build_container(
    [width, depth, height]: [f32; 3],
    round: bool,
    lid: bool,
    taper: f32,
    material: Material,
) -> Shape {
    let mut shape = Shape::default();
    if round {
        shape.add_cylinder([0.0; 3], width / 2.0, height, material);
    } else {
        shape.add_cuboid([0.0; 3], [width, depth, height], material);
    }
    for surfel in &mut shape.surfels {
        surfel.two_sided = true;
        if !lid && surfel.normal.z > 0.9 {
            surfel.position.z *= 0.3;
            surfel.colour *= 0.6;
        }
        let narrowing = 1.0 - taper * (1.0 - surfel.position.z / height);
        surfel.position.component_mul_assign(&v3(narrowing, narrowing, 1.0));
    }
    shape
}

pub fn build_trash_can(rng: &SharedRng) -> Shape {
    let height = rng.choose_between(0.6, rng.uniform(0.27, 0.45), rng.uniform(0.48, 0.98));
    let width = 0.15 + height * rng.uniform(0.2, 0.5);
    let recycling_blue =
        Material::from_colour(hsv_to_rgb(rng.uniform(205.0, 228.0), rng.uniform(0.55, 0.9), rng.uniform(0.35, 0.8)));
    let (lid, material) = (
        rng.bernoulli(height * 0.7),
        rng.choose_weighted(&[
            (3.5, rng.sample_plastic()),
            (2.0, rng.sample_black_material()),
            (1.2, rng.sample_steel()),
            (2.0, rng.sample_grey_material()),
            (1.5, recycling_blue),
        ]),
    );
    let mut shape = build_container(
        [width, width * rng.uniform(0.55, 1.0), height],
        rng.bernoulli(0.4),
        lid,
        rng.uniform(0.0, 0.25),
        material,
    );
    if rng.bernoulli(0.45) {
        // Recolours the top to simulate a liner folded over the rim, or a lid of another colour.
        let overhang = rng.uniform(0.05, 0.2);
        shape.set_material(rng.sample_neutral_material(), |point| point.z > height - overhang);
        shape.displace_surface(rng, rng.uniform(0.0, 0.025), 12.0);
    }
    if lid && rng.bernoulli(0.35) {
        shape.add_rounded_box([0.0, 0.0, height - 0.08], [width * 0.9, width * 0.7, 0.2], 0.12, material);
    }
    if !lid && rng.bernoulli(0.5) {
        shape.add(
            &build_heap(rng, [width * 0.7, width * 0.6, 0.15], rng.sample_marked_white_material()),
            Pose::from_xyz(0.0, 0.0, height * 0.55),
        );
    }
    shape
}

pub fn build_basket(rng: &SharedRng) -> Shape {
    let size = [rng.uniform(0.4, 0.62), rng.uniform(0.32, 0.44), rng.uniform(0.25, 0.6)];
    let material = rng.choose_weighted(&[
        (2.0, rng.sample_white_material()),
        (2.0, rng.sample_cardboard()),
        (1.0, rng.sample_plastic()),
    ]);
    let mut shape = build_container(size, rng.bernoulli(0.35), false, 0.2, material.with_response(0.85));
    shape.add(
        &build_heap(rng, [size[0] * 0.85, size[1] * 0.85, 0.25], rng.sample_artwork()),
        Pose::from_xyz(0.0, 0.0, size[2] - 0.17),
    );
    shape
}

pub fn build_carton(rng: &SharedRng) -> Shape {
    let size = [rng.uniform(0.19, 0.66), rng.uniform(0.13, 0.47), rng.uniform(0.14, 0.48)];
    let (material, open) =
        (rng.choose_between(0.5, rng.sample_cardboard(), rng.sample_any_finish()), rng.bernoulli(0.25));
    let mut shape = build_container(size, false, !open, 0.0, material);
    if rng.bernoulli(0.5) {
        shape.set_material(rng.sample_any_finish(), |point| {
            point.x.abs() < size[0] * 0.22 && (point.z / size[2] - 0.55).abs() < 0.2
        });
    }
    if open && rng.bernoulli(0.6) {
        shape.add(&super::clutter::build_pile(rng), Pose::from_xyz(0.0, 0.0, (size[2] - 0.2).max(0.0)));
    } else if !open && rng.bernoulli(0.25) {
        shape.add_cuboid([0.0, 0.0, size[2] - 0.03], [size[0] + 0.025, size[1] + 0.025, 0.045], rng.sample_plastic());
    }
    for side in [-1.0, 1.0].into_iter().filter(|_| open) {
        let flap = v3(0.0, side * rng.uniform(0.02, 0.12), rng.uniform(0.0, 0.12));
        shape.add_surface([size[0], 0.16], material, |u, v| {
            v3((u - 0.5) * size[0], side * size[1] / 2.0, size[2]) + flap * v
        });
    }
    shape
}

pub fn build_backpack(rng: &SharedRng) -> Shape {
    let [width, depth, height] = [rng.uniform(0.28, 0.4), rng.uniform(0.16, 0.27), rng.uniform(0.34, 0.52)];
    let (material, mut shape) =
        (rng.choose_between(0.35, rng.sample_black_material(), rng.sample_fabric()), Shape::default());
    shape.add_rounded_box([0.0; 3], [width, depth, height], 0.11, material);
    shape.add_rounded_box(
        [0.0, depth / 2.0, 0.03],
        [width * 0.75, 0.12, height * 0.55],
        0.05,
        rng.choose_between(0.3, rng.sample_fabric(), material),
    );
    for x in [-0.08, 0.08] {
        shape.add_rod(
            [x, -depth / 2.0, height * 0.9],
            [x * 1.8, -depth / 2.0 - 0.06, 0.05],
            0.022,
            rng.sample_black_material(),
        );
    }
    shape.displace_surface(rng, 0.035, 8.0);
    shape.tilt(rng.choose_between(0.25, FRAC_PI_2, rng.uniform(0.0, 0.45)));
    shape
}

pub fn build_suitcase(rng: &SharedRng) -> Shape {
    let height = rng.uniform(0.5, 0.78);
    let (size, mut shape) = ([height * 0.66, rng.uniform(0.2, 0.32), height], Shape::default());
    shape.add_rounded_box(
        [0.0; 3],
        size,
        0.05,
        rng.choose_between(0.4, rng.sample_black_material(), rng.sample_plastic()),
    );
    let handle = height + rng.choose_between(0.3, 0.3, 0.04);
    for x in [-0.08, 0.08] {
        shape.add_rod([x, -0.08, height], [x, -0.08, handle], 0.011, rng.sample_steel());
    }
    shape.add_rod([-0.08, -0.08, handle], [0.08, -0.08, handle], 0.016, rng.sample_black_material());
    shape.tilt(rng.choose_between(0.2, FRAC_PI_2, 0.0));
    shape
}

pub fn build_person(rng: &SharedRng, is_seated: bool) -> Shape {
    let (shirt, trousers) = (
        rng.sample_fabric(),
        rng.choose_between(0.5, rng.sample_black_material(), rng.sample_fabric().scale_brightness(0.7)),
    );
    let skin =
        Material::from_colour(hsv_to_rgb(rng.uniform(16.0, 28.0), rng.uniform(0.28, 0.55), rng.uniform(0.3, 0.88)));
    let (hip, girth, mut shape) = (if is_seated { 0.52 } else { 0.88 }, rng.uniform(0.9, 1.2), Shape::default());
    shape.add_rounded_box([0.0, 0.0, hip - 0.05], [0.38 * girth, 0.23 * girth, 0.62], 0.11, shirt);
    shape.add_rounded_box([0.0, 0.02, hip + 0.57], [0.17, 0.2, 0.25], 0.1, skin);
    shape.set_material(rng.choose_between(0.6, rng.sample_black_material(), rng.sample_wood()), |point| {
        point.z > hip + 0.6 && point.z - point.y > hip + 0.68
    });
    for side in [-1.0, 1.0] {
        let knee = [side * 0.11, if is_seated { 0.42 } else { rng.uniform_symmetric(0.1) }, 0.5];
        let foot = [side * rng.uniform(0.08, 0.18), knee[1] + rng.uniform_symmetric(0.1), 0.03];
        shape.add_rod([side * 0.09, 0.0, hip], knee, 0.08 * girth, trousers);
        shape.add_rod(knee, foot, 0.058, trousers);
        shape.add_rounded_box([foot[0], foot[1] + 0.05, 0.0], [0.1, 0.26, 0.09], 0.04, rng.sample_black_material());
        let (elbow, raised) =
            ([side * 0.26 * girth, rng.uniform(-0.05, 0.12), hip + 0.22], is_seated || rng.bernoulli(0.4));
        shape.add_rod([side * 0.2 * girth, 0.0, hip + 0.5], elbow, 0.05, shirt);
        let hand = if raised { [side * 0.13, 0.34, hip + 0.26] } else { [elbow[0], 0.08, hip - 0.1] };
        shape.add_rod(elbow, hand, 0.04, rng.choose_between(0.5, skin, shirt));
    }
    shape.displace_surface(rng, 0.015, 8.0);
    shape.scale(V3::repeat(rng.uniform(0.92, 1.08)));
    shape
}

pub fn build_piano(rng: &SharedRng) -> Shape {
    let (width, case, mut shape) = (
        rng.uniform(1.35, 1.55),
        rng.choose_between(0.5, rng.sample_black_material(), rng.sample_wood()),
        Shape::default(),
    );
    let (base, top) = (rng.choose_between(0.3, 0.55, 0.0), rng.uniform(0.85, 1.4));
    shape.add_cuboid([0.0, 0.0, base], [width, 0.36, top - base], case);
    shape.add_legs([width, 0.3, base], 0.03, 0.0, case);
    shape.add_cuboid([0.0, 0.3, 0.62], [width, 0.26, 0.11], case);
    if rng.bernoulli(0.7) {
        shape.set_material(rng.sample_white_material(), |point| {
            point.y > 0.27 && point.z > 0.725 && point.x.abs() < 0.61
        });
    }
    for side in [-0.47, 0.47] {
        shape.add_rod([side * width, 0.38, 0.0], [side * width, 0.38, 0.62], 0.03, case);
    }
    shape
}

pub fn build_rug(rng: &SharedRng) -> Shape {
    let (width, mut shape) = (rng.uniform(0.7, 2.6), Shape::default());
    let (depth, material) =
        (width * rng.uniform(0.55, 0.8), rng.choose_between(0.4, rng.sample_artwork(), rng.sample_fabric()));
    shape.add_cuboid([0.0; 3], [width, depth, 0.015], material.with_response(1.0));
    if rng.bernoulli(0.4) {
        shape.set_material(rng.sample_fabric(), |point| {
            point.x.abs() > width / 2.0 - 0.12 || point.y.abs() > depth / 2.0 - 0.12
        });
    }
    shape
}

pub fn build_bicycle(rng: &SharedRng) -> Shape {
    let (frame, tyre, mut shape) =
        (rng.sample_plastic(), rng.sample_black_material().with_response(1.0), Shape::default());
    for hub in [-0.53, 0.53] {
        let on_rim = |step: usize| {
            let (sin, cos) = (step as f32 * TAU / 14.0).sin_cos();
            [hub + 0.32 * cos, 0.0, 0.34 + 0.32 * sin]
        };
        (0..14).for_each(|step| shape.add_rod(on_rim(step), on_rim(step + 1), 0.026, tyre));
    }
    let [rear, crank, saddle, head, fork] =
        [[-0.53, 0.34], [-0.1, 0.3], [-0.25, 0.9], [0.36, 0.92], [0.53, 0.34]].map(|[x, z]| [x, 0.0, z]);
    for (from, to) in [(rear, crank), (rear, saddle), (crank, saddle), (crank, head), (saddle, head), (head, fork)] {
        shape.add_rod(from, to, 0.024, frame);
    }
    shape.add_rod([0.36, -0.26, 1.0], [0.36, 0.26, 1.0], 0.02, tyre);
    shape.add_rounded_box(saddle, [0.26, 0.15, 0.07], 0.04, tyre);
    shape
}

pub fn build_shoes(rng: &SharedRng) -> Shape {
    let (material, mut shoe, mut shape) = (rng.sample_fabric(), Shape::default(), Shape::default());
    shoe.add_rounded_box([0.0; 3], [0.1, 0.28, 0.08], 0.04, material);
    shoe.add_rounded_box([0.0, -0.07, 0.0], [0.1, 0.13, rng.uniform(0.1, 0.24)], 0.04, material);
    for x in [-0.07, 0.07] {
        shape.add(&shoe, Pose::from_xyz(x, rng.uniform_symmetric(0.05), 0.0).rotated(rng.uniform_symmetric(0.3)));
    }
    shape
}
