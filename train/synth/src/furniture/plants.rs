//! Potted plants.

use std::f32::consts::PI;

use super::clutter::build_heap;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, V3};

/// Adds a leaf of `width` from `root` along `axis`, with its tip lowered by `droop` metres.
fn add_leaf(rng: &SharedRng, shape: &mut Shape, root: V3, axis: V3, [width, droop]: [f32; 2], material: Material) {
    let across = (axis.cross(&V3::z()) + rng.uniform_vector(0.4 * axis.norm())).normalize() * width;
    shape.add_surface(
        [width, axis.norm() + droop * 0.5],
        material.scale_brightness(rng.uniform(0.55, 1.45)),
        |u, v| root + axis * v + across * ((u - 0.5) * (0.3 + 2.8 * v * (1.0 - v))) - V3::z() * (droop * v * v),
    );
}

/// Adds a pot, on legs if `base` is above 0, and returns the height of its rim.
fn add_pot(rng: &SharedRng, shape: &mut Shape, base: f32, radius: f32) -> f32 {
    let material = rng.choose_weighted(&[
        (3.0, rng.sample_white_material()),
        (3.0, rng.sample_cardboard()),
        (2.0, rng.sample_black_material()),
        (2.0, rng.sample_plastic()),
    ]);
    let height = radius * rng.choose_between(0.2, rng.uniform(0.6, 1.2), rng.uniform(1.4, 2.6));
    if rng.bernoulli(0.2) {
        shape.add_cuboid([0.0, 0.0, base], [radius * rng.uniform(1.7, 3.2), radius * 1.7, height], material);
    } else {
        let profile =
            [[radius * rng.uniform(0.6, 1.0), 0.0], [radius * rng.uniform(0.85, 1.15), height * 0.6], [radius, height]];
        shape.add_revolution([0.0, 0.0, base], &profile, material);
    }
    shape.add_revolution(
        [0.0, 0.0, base + height],
        &[[radius - 0.01, 0.005], [0.0, 0.005]],
        rng.sample_wood().scale_brightness(0.35),
    );
    if base > 0.0 {
        shape.add_legs([radius * 1.7, radius * 1.7, base], 0.016, 0.03, rng.sample_frame_finish());
    }
    base + height
}

pub fn build_plant(rng: &SharedRng, height: f32) -> Shape {
    let mut shape = Shape::default();
    let base = rng.choose_between(if height > 0.9 { 0.2 } else { 0.0 }, rng.uniform(0.15, 0.4), 0.0);
    let rim = add_pot(rng, &mut shape, base, 0.05 + height * rng.uniform(0.05, 0.11));
    let (crown, spread) = ((height - rim).max(0.1), 0.07 + height * rng.uniform(0.12, 0.3));
    let material = rng.choose_between(0.06, rng.sample_wood(), rng.sample_foliage());
    let radial = |length: f32| Pose::new(V3::zeros(), rng.uniform_symmetric(PI)).rotate(V3::y() * length);
    match rng.uniform_integer(0, 9) {
        // Adds large leaves along several stems, as on a fig or a rubber plant.
        0..=2 => {
            let length = 0.08 + height * rng.uniform(0.06, 0.16);
            for _ in 0..rng.uniform_integer(1, 4) {
                let stem = radial(spread * rng.uniform(0.0, 0.6)) + V3::z() * crown * rng.uniform(0.65, 0.95);
                shape.add_rod([0.0, 0.0, rim], (V3::z() * rim + stem).into(), 0.01, material.scale_brightness(0.7));
                for _ in 0..rng.uniform_integer(6, 16) {
                    let (root, rise) = (V3::z() * rim + stem * rng.uniform(0.25, 1.0), rng.uniform(-0.3, 0.9) * length);
                    add_leaf(rng, &mut shape, root, radial(length) + V3::z() * rise, [length * 0.7, 0.04], material);
                }
            }
        }
        // Adds long leaves that radiate from one point, as on a palm, a fern or a snake plant.
        3..=5 => {
            let (trunk, arch) = (crown * rng.choose(&[0.0, 0.0, 0.5]), rng.uniform(0.0, 0.7));
            shape.add_rod([0.0, 0.0, rim], [0.0, 0.0, rim + trunk], 0.025, rng.sample_wood());
            for _ in 0..rng.uniform_integer(10, 28) {
                let rise = (crown - trunk) * rng.uniform(0.5, 1.0 + arch);
                let axis = radial(spread * rng.uniform(0.3, 0.7 + arch)) + V3::z() * rise;
                add_leaf(
                    rng,
                    &mut shape,
                    V3::z() * (rim + trunk),
                    axis,
                    [rng.uniform(0.04, 0.12), rise * arch],
                    material,
                );
            }
        }
        // Adds dense foliage as clusters, since a scan does not resolve its leaves.
        style => {
            let (bottom, has_flowers) = (rim + crown * rng.uniform(0.0, 0.45), height < 0.7 && rng.bernoulli(0.3));
            shape.add_rod([0.0, 0.0, rim], [0.0, 0.0, rim + crown * 0.7], 0.015, rng.sample_wood());
            let sample_position =
                || radial(spread * rng.uniform(0.0, 0.7)) + V3::z() * rng.uniform(bottom, rim + crown * 0.9);
            for _ in 0..if style < 8 { rng.uniform_integer(3, 8) } else { 0 } {
                let side = spread * rng.uniform(0.6, 1.1);
                let mut clump = build_heap(rng, [side, side, side.min(crown)], material.with_response(0.8));
                clump.displace_surface(rng, 0.04, 16.0);
                shape.add(&clump, Pose::new(sample_position() - V3::z() * side.min(crown) * 0.4, 0.0));
            }
            let blossom = rng.choose_between(0.3, rng.sample_white_material(), rng.sample_saturated_material());
            for _ in 0..(20.0 + height * rng.uniform(20.0, 90.0)) as usize {
                let axis = radial(rng.uniform(0.06, 0.14)) + V3::z() * rng.uniform_symmetric(0.1);
                let leaf_material = rng.choose_between(if has_flowers { 0.4 } else { 0.0 }, blossom, material);
                add_leaf(rng, &mut shape, sample_position(), axis, [rng.uniform(0.04, 0.09), 0.0], leaf_material);
            }
        }
    }
    shape
}
