//! Floor, table, wall and ceiling lamps.

use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::Pose;

/// Builds a lamp shade of about `radius` whose top is at z = 0. It is emissive with probability 0.45.
fn build_shade(rng: &SharedRng, radius: f32) -> Shape {
    let unlit = rng.choose_weighted(&[
        (4.0, rng.sample_white_material()),
        (2.5, rng.sample_beige_material()),
        (2.0, rng.sample_plastic()),
    ]);
    let material = rng.choose_between(
        0.45,
        Material::from_colour(rng.sample_beige_material().sample_colour(Default::default()).add_scalar(0.42)),
        unlit,
    );
    let (height, mut shape) = (radius * rng.uniform(1.0, 1.9), Shape::default());
    let profile = match rng.uniform_integer(0, 9) {
        0 | 1 => vec![[0.03, -radius * 0.7], [radius * 0.7, -radius * 0.45], [radius, 0.0]],
        2 => vec![
            [0.0, -height],
            [radius * 0.8, -height * 0.8],
            [radius, -height * 0.5],
            [radius * 0.7, -height * 0.15],
            [0.0, 0.0],
        ],
        3 => vec![[radius, -radius], [radius * 0.75, -radius * 0.35], [0.0, 0.0]],
        4 => {
            shape.add_cuboid([0.0, 0.0, -height], [radius * 1.7, radius * 1.5, height], material);
            return shape;
        }
        _ => vec![[radius, -height], [radius * rng.uniform(0.5, 1.05), 0.0]],
    };
    shape.add_revolution([0.0; 3], &profile, material);
    shape
}

/// Builds a table lamp if `height` is under 1 m, otherwise a floor lamp.
pub fn build_standing_lamp(rng: &SharedRng, height: f32) -> Shape {
    let (stand, mut shape) = (rng.sample_frame_finish(), Shape::default());
    let (radius, pole) = (rng.uniform(0.09, 0.17) + height * 0.04, rng.uniform(0.008, 0.024));
    let style = rng.uniform_integer(0, 9);
    let shade = build_shade(rng, if style < 3 { radius * 0.7 } else { radius });
    let neck = height - shade.size().z;
    match style {
        // The stand is an arc or a jointed arm.
        0..=2 => {
            let extent = height * rng.uniform(0.12, 0.45);
            let joints =
                [[0.0; 3], [0.0, -0.04, height * 0.65], [0.0, extent * 0.5, height], [0.0, extent, height - 0.03]];
            joints.windows(2).for_each(|pair| shape.add_rod(pair[0], pair[1], pole, stand));
            shape.add(&shade, Pose::from_xyz(0.0, extent, height - 0.03));
            if height > 1.0 && rng.bernoulli(0.25) {
                shape.add(&shade, Pose::from_xyz(0.15, 0.0, height * 0.8));
            }
        }
        _ => {
            if height < 1.0 && rng.bernoulli(0.55) {
                let profile = [[0.05, 0.0], [rng.uniform(0.05, 0.11), neck * rng.uniform(0.2, 0.6)], [0.02, neck]];
                shape.add_revolution([0.0; 3], &profile, rng.sample_plastic());
            } else if style == 3 {
                shape.add_legs([0.06, 0.06, neck], pole, height * 0.12, stand);
            } else {
                shape.add_rod([0.0; 3], [0.0, 0.0, neck + 0.05], pole, stand);
            }
            shape.add(&shade, Pose::from_xyz(0.0, 0.0, height));
        }
    }
    shape.add_cylinder([0.0; 3], radius * 0.65, 0.03, stand);
    shape
}

pub fn build_wall_lamp(rng: &SharedRng) -> Shape {
    let (radius, mut shape) = (rng.uniform(0.1, 0.15), Shape::default());
    shape.add(&build_shade(rng, radius), Pose::from_xyz(0.0, radius + 0.03, 0.15));
    shape.add_rod([0.0, 0.0, -0.08], [0.0, radius, -0.05], 0.025, rng.sample_frame_finish());
    shape
}

pub fn build_hanging_lamp(rng: &SharedRng) -> Shape {
    let mut shape = build_shade(rng, rng.uniform(0.13, 0.28));
    shape.add_rod([0.0; 3], [0.0, 0.0, rng.uniform(0.15, 0.5)], 0.006, rng.sample_neutral_material());
    shape
}
