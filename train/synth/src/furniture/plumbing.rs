//! Sinks, toilets and baths.

use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::{Pose, v3};

/// Builds a basin of vertical depth `drop` with a flat rim at z = 0. `squareness` is 2 for an ellipse, and higher for a
/// more rectangular outline.
fn build_basin([width, depth, drop]: [f32; 3], rim: f32, squareness: f32, material: Material) -> Shape {
    let mut shape = Shape::new(Kind::Sink);
    let dense = 1.0 + drop * 4.0;
    shape.add_surface([width * dense, depth * dense], material, |u, v| {
        let (x, y) = ((u - 0.5) * width, (v - 0.5) * depth);
        let extent =
            (x / (width / 2.0 - rim)).abs().powf(squareness) + (y / (depth / 2.0 - rim)).abs().powf(squareness);
        v3(x, y, -drop * (1.0 - extent * extent).max(0.0))
    });
    for surfel in &mut shape.surfels {
        surfel.colour *= 1.0 + 0.15 * surfel.position.z / drop;
    }
    shape
}

pub fn build_tap(rng: &SharedRng, height: f32) -> Shape {
    let (chrome, mut shape) = (rng.sample_steel(), Shape::default());
    shape.add_rod([0.0; 3], [0.0, 0.0, height], 0.02, chrome);
    shape.add_rod([0.0, 0.0, height], [0.0, 0.15, height - 0.02], 0.015, chrome);
    shape
}

/// Builds a basin of `width` by `depth` that is recessed into a countertop at z = 0.
pub fn build_inset_sink(rng: &SharedRng, [width, depth]: [f32; 2], kitchen: bool) -> Shape {
    let material =
        rng.choose_between(if kitchen { 0.8 } else { 0.08 }, rng.sample_steel(), rng.sample_white_material());
    let squareness = if kitchen { rng.uniform(4.0, 8.0) } else { rng.uniform(2.0, 4.0) };
    let bowls = if width > 0.72 { vec![-width / 4.0, width / 4.0] } else { vec![0.0] };
    let bowl = build_basin([width / bowls.len() as f32, depth, rng.uniform(0.11, 0.2)], 0.03, squareness, material);
    let mut shape = Shape::new(Kind::Sink);
    for x in bowls {
        shape.add(&bowl, Pose::from_xyz(x, 0.0, 0.008));
    }

    shape
}

/// Builds a wall-mounted basin.
pub fn build_washbasin(rng: &SharedRng) -> Shape {
    let (width, depth, material) = (rng.uniform(0.42, 0.68), rng.uniform(0.36, 0.5), rng.sample_white_material());
    let mut shape = Shape::default();
    shape.add_rounded_box([0.0, 0.0, -0.2], [width, depth, 0.3], rng.uniform(0.04, 0.14), material);
    shape.remove_region(|point| point.z > 0.0);
    shape.surfels.extend(build_basin([width, depth, 0.13], 0.05, rng.uniform(2.0, 4.0), material).surfels);

    shape
}

pub fn build_toilet(rng: &SharedRng) -> Shape {
    let (material, seat, radius) = (rng.sample_white_material(), rng.uniform(0.38, 0.45), rng.uniform(0.175, 0.2));
    let (open, mut bowl) = (rng.bernoulli(0.5), Shape::default());
    let mut profile = vec![[0.12, 0.0], [0.11, 0.18], [radius, seat - 0.07], [radius, seat], [radius - 0.06, seat]];
    profile.extend(if open {
        [[0.08, seat - 0.16], [0.0, seat - 0.2]]
    } else {
        [[0.08, seat + 0.01], [0.0, seat + 0.01]]
    });
    bowl.add_revolution([0.0; 3], &profile, material);
    bowl.scale(v3(1.0, rng.uniform(1.2, 1.4), 1.0));
    let mut shape = Shape::default();
    shape.add(&bowl, Pose::from_xyz(0.0, 0.42, 0.0));
    shape.add_rounded_box([0.0, 0.17, 0.1], [0.24, 0.32, seat - 0.1], 0.05, material);
    if rng.bernoulli(0.75) {
        shape.add_rounded_box([0.0, 0.1, seat], [rng.uniform(0.36, 0.5), 0.2, rng.uniform(0.3, 0.42)], 0.04, material);
    } else {
        shape.add_rod([0.0, 0.06, seat], [0.0, 0.06, seat + 0.3], 0.025, rng.sample_steel());
    }
    if open && rng.bernoulli(0.7) {
        shape.add_rounded_box([0.0, 0.22, seat], [radius * 2.0, 0.03, 0.42], 0.16, material);
    }
    shape
}

pub fn build_bathtub(rng: &SharedRng) -> Shape {
    let [width, depth, height] = [rng.uniform(1.4, 1.75), rng.uniform(0.7, 0.82), rng.uniform(0.38, 0.58)];
    let (material, mut shape) =
        (rng.choose_between(0.9, rng.sample_white_material(), rng.sample_beige_material()), Shape::default());
    shape.add_cuboid([0.0; 3], [width, depth, height], rng.choose_between(0.2, rng.sample_tiles(), material));
    shape.remove_region(|point| point.z > height - 0.001);
    let tub = build_basin([width, depth, height - 0.08], 0.07, rng.uniform(3.0, 6.0), material);
    shape.add(&tub, Pose::from_xyz(0.0, 0.0, height));
    shape
}

pub fn build_urinal(rng: &SharedRng) -> Shape {
    let (width, depth, height) = (rng.uniform(0.34, 0.46), rng.uniform(0.28, 0.38), rng.uniform(0.55, 0.8));
    let mut shape = Shape::default();
    shape.add_rounded_box([0.0, depth / 2.0, 0.0], [width, depth, height], 0.12, rng.sample_white_material());
    shape.map_positions(|point| {
        let is_hollow = point.x.abs() < width * 0.35 && (0.2..height - 0.08).contains(&point.z);
        v3(point.x, point.y * if is_hollow { 0.25 } else { 1.0 - 0.5 * point.z / height }, point.z)
    });
    shape.add_rod([0.0, 0.05, height], [0.0, 0.05, height + 0.22], 0.025, rng.sample_steel());
    shape
}

/// Builds a shower tray with tiled rear and side walls, fittings and a glass screen.
pub fn build_shower(rng: &SharedRng) -> Shape {
    let (width, depth, height) = (rng.uniform(0.8, 1.3), rng.uniform(0.78, 0.95), rng.uniform(1.85, 2.05));
    let (lining, metal, mut shape) = (
        rng.choose_between(0.6, rng.sample_tiles(), rng.sample_white_material()),
        rng.sample_steel(),
        Shape::default(),
    );
    shape.add_cuboid([0.0; 3], [width, depth, rng.uniform(0.05, 0.16)], rng.sample_white_material());
    shape.add_panel([0.0, 0.02 - depth / 2.0, 0.0], [width, height], lining);
    shape.add_cuboid([rng.choose(&[-0.5, 0.5]) * width, 0.0, 0.0], [0.04, depth, height], lining);
    shape.add_rod([0.0, 0.08 - depth / 2.0, 1.0], [0.0, 0.08 - depth / 2.0, height - 0.05], 0.02, metal);
    shape.add_cylinder([0.0, 0.25 - depth / 2.0, height - 0.08], 0.09, 0.04, metal);
    shape.add_legs([width, depth, height], 0.018, 0.0, metal);
    shape.add_panel(
        [0.0, depth / 2.0, 0.1],
        [width, height - 0.1],
        rng.sample_marked_white_material().with_response(rng.uniform(0.0, 0.5)),
    );
    // Depth cameras return no depth for clear glass.
    shape.surfels.retain(|surfel| surfel.response > 0.3);
    shape
}
