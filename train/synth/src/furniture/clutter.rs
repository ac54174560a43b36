//! Procedural shapes of clutter, mostly without a class.

use std::f32::consts::PI;

use super::fixtures::build_hanging_cloth;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::Pose;

/// Builds a rounded box of `size` with a noise-displaced surface, such as a heap of cloth.
pub fn build_heap(rng: &SharedRng, size: [f32; 3], material: Material) -> Shape {
    let mut shape = Shape::default();
    shape.add_rounded_box([0.0; 3], size, 0.25, material);
    shape.displace_surface(rng, size[2].min(0.3) * 0.3, 9.0);
    shape
}

/// Builds a cup, bowl, packet, paper stack or irregular shape, with a maximum size of `limit`.
pub fn build_small_item(rng: &SharedRng, limit: f32) -> Shape {
    let (material, mut shape) = (rng.sample_any_finish(), Shape::default());
    let side = |low: f32| limit * rng.uniform(low, 1.0);
    match rng.uniform_integer(1, 7) {
        1 => shape.add_cylinder([0.0; 3], side(0.4) * 0.3, side(0.3) * 0.85, material),
        2 => {
            let radius = side(0.5) / 2.0;
            shape.add_revolution(
                [0.0; 3],
                &[[0.0, 0.01], [radius * 0.6, 0.01], [radius, radius * rng.uniform(0.2, 0.9)]],
                material,
            );
        }
        3 | 4 => {
            let paper = rng.choose_between(0.6, rng.sample_marked_white_material(), material);
            shape.add_cuboid([0.0; 3], [side(0.8), side(0.8) * 0.75, rng.uniform(0.015, 0.1)], paper);
        }
        5 => shape = build_heap(rng, [side(0.4), side(0.4), side(0.3) * 0.7], material),
        _ => shape.add_cuboid([0.0; 3], [side(0.3), side(0.3) * 0.6, side(0.3)], material),
    }
    shape
}

/// Builds a pile of 2 to 5 overlapping small items.
pub fn build_pile(rng: &SharedRng) -> Shape {
    let mut shape = Shape::default();
    for _ in 0..rng.uniform_integer(2, 5) {
        let pose = Pose::from_xyz(rng.uniform_symmetric(0.12), rng.uniform_symmetric(0.07), rng.uniform(0.0, 0.12));
        shape.add(&build_small_item(rng, 0.3), pose.rotated(rng.uniform_symmetric(PI)));
    }
    shape.into_centred()
}

/// Builds an unlabelled machine of about `size` from boxes, cylinders and rods.
pub fn build_random_machine(rng: &SharedRng, [width, depth, height]: [f32; 3]) -> Shape {
    let (body, mut shape) =
        (rng.choose_between(0.7, rng.sample_neutral_material(), rng.sample_any_finish()), Shape::default());
    let mut joint = [0.0; 3];
    for _ in 0..rng.uniform_integer(2, 6) {
        let material = rng.choose_between(0.3, rng.sample_any_finish(), body);
        let size = [width, depth, height].map(|side| side * rng.uniform(0.15, 0.7));
        match rng.uniform_integer(0, 3) {
            0 => shape.add_cylinder(joint, size[0].min(size[1]) / 2.0, size[2], material),
            1 => {}
            _ => shape.add_rounded_box(joint, size, rng.uniform(0.01, 0.12), material),
        }
        let next =
            [rng.uniform_symmetric(width * 0.3), rng.uniform_symmetric(depth * 0.3), height * rng.uniform(0.0, 0.75)];
        shape.add_rod(joint, next, rng.uniform(0.015, 0.05), body);
        joint = next;
    }
    shape.add_rounded_box([0.0; 3], [width * 0.6, depth * 0.7, height * 0.15], 0.03, body);
    shape
}

pub fn build_hanging_clothes(rng: &SharedRng) -> Shape {
    let mut shape = Shape::default();
    for coat in 0..rng.uniform_integer(1, 4) {
        let length = rng.uniform(0.65, 1.1);
        let cloth = build_hanging_cloth(rng, [rng.uniform(0.35, 0.5), rng.uniform(0.14, 0.28), length]);
        shape.add(&cloth, Pose::from_xyz(coat as f32 * 0.24, 0.0, -length));
    }
    shape
}

/// Builds a large unlabelled item: a sack, a leaning board, a roll, a broom, a machine or a pile.
pub fn build_unknown_object(rng: &SharedRng) -> Shape {
    let (material, mut shape) = (rng.sample_any_finish(), Shape::default());
    match rng.uniform_integer(0, 8) {
        0 => shape = build_heap(rng, [rng.uniform(0.3, 0.9), rng.uniform(0.3, 0.6), rng.uniform(0.12, 0.6)], material),
        1 => {
            shape.add_cuboid(
                [0.0; 3],
                [rng.uniform(0.25, 0.6), rng.uniform(0.04, 0.15), rng.uniform(0.9, 1.6)],
                material,
            );
            shape.tilt(0.17);
        }
        2 => {
            // A vertical cylinder, which represents a roll or a tube.
            shape.add_cylinder([0.0; 3], rng.uniform(0.06, 0.16), rng.uniform(0.6, 1.5), material);
            shape.tilt(rng.uniform(0.05, 0.2));
        }
        3 => {
            shape.add_rounded_box([0.0; 3], [0.3, rng.uniform(0.1, 0.3), rng.uniform(0.08, 0.6)], 0.08, material);
            shape.add_rod([0.0; 3], [0.0, -0.12, rng.uniform(1.0, 1.4)], 0.02, rng.sample_plastic());
        }
        4..=6 => {
            shape = build_random_machine(rng, [rng.uniform(0.4, 1.0), rng.uniform(0.4, 2.0), rng.uniform(0.5, 2.0)])
        }
        _ => {
            for _ in 0..rng.uniform_integer(3, 9) {
                let pose =
                    Pose::from_xyz(rng.uniform_symmetric(0.3), rng.uniform_symmetric(0.18), rng.uniform(0.0, 0.25));
                shape.add(&build_small_item(rng, 0.42), pose.rotated(rng.uniform_symmetric(PI)));
            }
        }
    }
    shape.into_centred()
}
