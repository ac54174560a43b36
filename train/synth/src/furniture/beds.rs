//! Beds and pillows.

use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::{SharedRng, compute_value_noise};
use crate::shape::Shape;
use crate::space::{Pose, v3};

/// Builds a mattress of `width` by `length` with its top face at z = `top`, under a flat or folded cover.
fn build_bedding(rng: &SharedRng, [width, length, top]: [f32; 3]) -> Shape {
    let mut shape = Shape::default();
    shape.add_rounded_box(
        [0.0, 0.0, top - 0.22],
        [width, length, 0.22],
        0.06,
        rng.choose_between(0.55, rng.sample_white_material(), rng.sample_fabric()),
    );
    let (clutter_level, seed) = (rng.choose_between(0.5, rng.uniform(0.1, 0.28), 0.04), rng.sample_seed());
    let (drop, start, skew) =
        (rng.uniform(0.1, 0.38).min(top), rng.uniform(0.0, 0.35), rng.uniform_symmetric(clutter_level * 2.0));
    let (across, along) = (width + 2.0 * drop, length * (1.0 - start) + drop);
    shape.add_surface(
        [across * 1.1, along * 1.1],
        rng.choose_between(0.25, rng.sample_white_material(), rng.sample_fabric()),
        |u, v| {
            let x = (u - 0.5) * across;
            let y = (length * (start - 0.5) + v * along + skew * x * (1.0 - v)).max(-length / 2.0);
            let hang = (x.abs() - width / 2.0).max(y - length / 2.0).max(0.0);
            let folds = compute_value_noise(v3(x * 4.0, y * 5.5, 0.0), seed).powi(2);
            let (half_width, half_length) = (width / 2.0 + 0.02 + folds * 0.06, length / 2.0 + 0.02 + folds * 0.06);
            v3(x.clamp(-half_width, half_width), y.min(half_length), top + 0.04 + folds * clutter_level - hang)
        },
    );
    shape
}

pub fn build_bed(rng: &SharedRng) -> Shape {
    let width = rng.choose(&[0.92, 1.0, 1.38, 1.55, 1.8]) + rng.uniform_symmetric(0.05);
    let (length, top, frame) = (
        rng.uniform(1.9, 2.1),
        rng.uniform(0.38, 0.72),
        rng.choose_between(0.25, rng.sample_fabric(), rng.sample_board_finish()),
    );
    let mut shape = build_bedding(rng, [width, length, top]);
    let clearance = rng.choose_between(0.5, 0.0, (top - 0.32).max(0.0));
    shape.add_cuboid([0.0, 0.0, clearance], [width, length, top - 0.2 - clearance], frame);
    shape.add_legs([width, length, top - 0.2], 0.03, 0.0, frame);
    if rng.bernoulli(0.75) {
        let size = [width + 0.05, rng.uniform(0.04, 0.1), top + rng.uniform(0.1, 0.55)];
        shape.add_rounded_box([0.0, -length / 2.0 - 0.04, 0.1], size, 0.04, frame);
        if rng.bernoulli(0.3) {
            shape.add_cuboid([0.0, length / 2.0 + 0.08, 0.1], [width, 0.04, top + rng.uniform(-0.1, 0.15)], frame);
        }
    }
    shape
}

pub fn build_bunk_bed(rng: &SharedRng) -> Shape {
    let (width, length, upper, frame) =
        (rng.uniform(0.9, 1.05), 2.0, rng.uniform(1.3, 1.55), rng.sample_frame_finish());
    let mut shape = build_bedding(rng, [width, length, 0.45]);
    shape.add(&build_bedding(rng, [width, length, 0.25]), Pose::from_xyz(0.0, 0.0, upper - 0.25));
    shape.add_legs([width + 0.1, length + 0.1, upper + 0.25], 0.03, 0.0, frame);
    for height in [0.25, upper - 0.2, upper + 0.2] {
        for side in [-0.52, 0.52] {
            shape.add_cuboid([side * width, 0.0, height], [0.03, length, 0.08], frame);
            shape.add_cuboid([0.0, side * length, height], [width, 0.03, 0.08], frame);
        }
    }
    shape
}

/// Builds a pillow whose rear edge is raised by `lean` radians.
pub fn build_pillow(rng: &SharedRng, [width, depth]: [f32; 2], lean: f32, material: Material) -> Shape {
    let mut shape = Shape::new(Kind::Pillow);
    shape.add_rounded_box([0.0; 3], [width, depth, rng.uniform(0.11, 0.19)], 0.14, material);
    shape.displace_surface(rng, 0.02, 7.0);
    shape.tilt(-lean);
    shape.into_centred()
}
