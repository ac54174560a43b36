//! Windows and wall-mounted items.

use std::f32::consts::FRAC_PI_2;

use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::{SharedRng, compute_value_noise};
use crate::shape::Shape;
use crate::space::v3;

/// Adds a frame of `breadth` and `depth` along the sides and top of a `width` by `height` opening, extending backwards
/// from y = `front`.
pub(super) fn add_surround(
    shape: &mut Shape,
    [width, height]: [f32; 2],
    [breadth, depth]: [f32; 2],
    front: f32,
    material: Material,
) {
    let y = front - depth / 2.0;
    for side in [-0.5, 0.5] {
        shape.add_cuboid([side * (width + breadth), y, 0.0], [breadth, depth, height], material);
    }
    shape.add_cuboid([0.0, y, height], [width + 2.0 * breadth, depth, breadth], material);
}

/// Builds a window of `width` by `height` with its reveal and sill, recessed into a wall whose face is y = 0.
pub fn build_window(rng: &SharedRng, [width, height]: [f32; 2]) -> Shape {
    let (frame, recess) = (
        rng.choose_between(0.6, rng.sample_white_material(), rng.sample_frame_finish()),
        rng.uniform(0.0, 0.6).powi(2) + 0.02,
    );
    let bar = rng.uniform(0.04, 0.08);
    let mut shape = Shape::new(Kind::Window);
    add_surround(
        &mut shape,
        [width, height],
        [rng.uniform(0.04, 0.1), recess + 0.03],
        0.015,
        rng.choose_between(0.35, rng.sample_white_material(), frame),
    );
    let sill = rng.choose_between(0.2, rng.uniform(0.09, 0.22), rng.uniform(0.01, 0.09));
    shape.add_cuboid([0.0, (sill - recess) / 2.0, -0.04], [width + 0.1, recess + sill, 0.04], frame);
    let panes = (width / rng.uniform(0.45, 1.3)).round().max(1.0);
    for upright in 0..=panes as usize {
        shape.add_cuboid([(width - bar) * (upright as f32 / panes - 0.5), -recess, 0.0], [bar, 0.04, height], frame);
    }
    for fraction in [0.0, 1.0, rng.choose(&[0.0, 0.5, 0.7])] {
        shape.add_cuboid([0.0, -recess, (height - bar) * fraction], [width, 0.04, bar], frame);
    }
    let view = rng.choose_weighted(&[
        (2.5, rng.sample_marked_white_material().scale_brightness(1.15)),
        (0.8, rng.sample_screen()),
        (4.0, rng.sample_daylight()),
    ]);
    let mut glass = Shape::default();
    glass.add_panel([0.0, -recess - 0.02, 0.0], [width, height], view.with_response(rng.uniform(-0.1, 1.3)));
    glass.displace_surface(rng, rng.uniform(0.0, 0.4).powi(2), rng.uniform(4.0, 12.0));
    if rng.bernoulli(0.35) {
        let blind_length = height * rng.uniform(0.25, 1.5).min(1.0);
        let slats = rng.choose_between(
            0.7,
            rng.sample_white_material(),
            rng.choose_between(0.5, rng.sample_beige_material(), rng.sample_grey_material()),
        );
        glass.remove_region(|point| point.z > height - blind_length);
        let mut blind = Shape::default();
        blind.add_panel([0.0, -recess * rng.uniform(0.0, 0.7), height - blind_length], [width, blind_length], slats);
        let (axis, pitch) = (rng.choose(&[0, 2, 2]), rng.uniform(50.0, 90.0));
        blind.set_material(slats.scale_brightness(rng.uniform(0.7, 1.0)), |point| (point[axis] * pitch).sin() > 0.3);
        blind.displace_surface(rng, 0.015, 20.0);
        shape.surfels.append(&mut blind.surfels);
        if blind_length > height * 0.6 {
            shape.kind = Kind::Blinds;
        }
    }
    shape.surfels.append(&mut glass.surfels);
    shape
}

pub fn build_curtain(rng: &SharedRng, [width, height]: [f32; 2], material: Material) -> Shape {
    let (depth, pitch, seed) = (rng.uniform(0.012, 0.08), rng.uniform(12.0, 48.0), rng.sample_seed());
    let mut shape = Shape::new(Kind::Curtain);
    shape.add_surface([width * 1.5, height], material, |across, up| {
        let x = (across - 0.5) * width;
        let phase = x * pitch + 7.0 * compute_value_noise(v3(x * 3.0, up * 0.8, 0.0), seed);
        v3(x, phase.sin() * depth * (1.2 - 0.5 * up), up * height)
    });
    for surfel in &mut shape.surfels {
        surfel.colour *= 0.92 + 0.14 * surfel.position.y / depth;
    }
    shape
}

/// Builds a `width` by `height` panel of material `content`, with a border of width `border` and material `frame`.
fn build_framed_panel([width, height]: [f32; 2], depth: f32, border: f32, frame: Material, content: Material) -> Shape {
    let mut shape = Shape::default();
    shape.add_cuboid([0.0; 3], [width, depth, height], frame);
    shape.set_material(content, |point| {
        point.x.abs() < width / 2.0 - border && (point.z - height / 2.0).abs() < height / 2.0 - border
    });
    shape
}

/// Builds a framed picture, a canvas or a poster.
pub fn build_picture(rng: &SharedRng) -> Shape {
    let height = rng.choose_between(0.42, rng.uniform(0.6, 1.15), rng.uniform(0.28, 0.65));
    let width = height * rng.choose_between(0.1, rng.uniform(1.6, 2.3), rng.uniform(0.62, 1.55));
    let border = rng.choose_between(0.45, 0.0, rng.uniform(0.02, 0.07));
    let depth = rng.uniform(if border > 0.0 { 0.012 } else { 0.002 }, 0.045);
    let (has_mount, is_poster) = (rng.bernoulli(0.25), border == 0.0 && rng.bernoulli(0.45));
    let content = match (has_mount, is_poster) {
        (true, _) => rng.sample_white_material(),
        (_, true) => rng.choose_between(0.5, rng.sample_marked_white_material(), rng.sample_plastic()),
        _ => rng.sample_artwork().scale_brightness(rng.uniform(0.5, 1.05)),
    };
    let mut shape = build_framed_panel([width, height], depth, border, rng.sample_frame_finish(), content);
    if has_mount {
        shape.set_material(rng.sample_artwork(), |point| {
            point.x.abs() < width * 0.33 && (point.z - height / 2.0).abs() < height * 0.33
        });
    }
    for _ in 0..if is_poster { rng.uniform_integer(2, 5) } else { 0 } {
        let [x, z] = [rng.uniform_symmetric(width * 0.25), height * rng.uniform(0.1, 0.9)];
        let [half_width, half_height] = [width * rng.uniform(0.15, 0.5), height * rng.uniform(0.06, 0.25)];
        shape.set_material(rng.sample_any_finish(), |point| {
            (point.x - x).abs() < half_width && (point.z - z).abs() < half_height
        });
    }
    shape
}

pub fn build_mirror(rng: &SharedRng) -> Shape {
    let glass = rng
        .choose_between(0.5, rng.sample_steel(), rng.sample_marked_white_material().scale_brightness(0.75))
        .with_response(rng.uniform(0.05, 0.5));
    build_framed_panel(
        [rng.uniform(0.4, 1.1), rng.uniform(0.55, rng.choose(&[1.0, 1.0, 1.6]))],
        0.03,
        rng.uniform(0.03, 0.07),
        rng.sample_frame_finish(),
        glass,
    )
}

pub fn build_board(rng: &SharedRng, kind: Kind) -> Shape {
    let size = [
        rng.uniform(0.8, if kind == Kind::Noticeboard { 1.6 } else { rng.choose(&[2.0, 2.5, 4.2]) }),
        rng.uniform(0.7, 1.3),
    ];
    let surface = match kind {
        Kind::Blackboard => {
            rng.choose_between(0.5, rng.sample_foliage().scale_brightness(0.6), rng.sample_black_material())
        }
        Kind::Noticeboard => rng.sample_cardboard(),
        _ => rng
            .sample_marked_white_material()
            .scale_brightness(rng.uniform(0.85, 1.1))
            .with_response(rng.uniform(0.8, 1.6)),
    };
    let mut shape = build_framed_panel(
        size,
        0.03,
        0.03,
        rng.choose_between(0.25, rng.sample_wood(), rng.sample_grey_material()),
        surface,
    );
    if kind == Kind::Noticeboard {
        for _ in 0..rng.uniform_integer(2, 9) {
            let (x, z) = (rng.uniform_symmetric(size[0] / 2.0 - 0.15), rng.uniform(0.2, size[1] - 0.2));
            shape.set_material(
                rng.choose_between(0.7, rng.sample_white_material(), rng.sample_saturated_material()),
                |point| (point.x - x).abs() < 0.1 && (point.z - z).abs() < 0.14,
            );
        }
    } else {
        shape.add_cuboid([0.0, 0.035, 0.0], [size[0] * rng.uniform(0.4, 1.0), 0.05, 0.02], rng.sample_grey_material());
    }
    shape
}

pub fn build_clock(rng: &SharedRng) -> Shape {
    let (radius, mut shape) = (rng.uniform(0.13, 0.21), Shape::default());
    shape.add_cylinder([0.0; 3], radius, 0.045, rng.sample_frame_finish());
    shape.set_material(rng.sample_marked_white_material(), |point| point.xy().norm() < radius - 0.03);
    shape.tilt(-FRAC_PI_2);
    shape
}

pub fn build_radiator(rng: &SharedRng) -> Shape {
    let size = [rng.uniform(0.55, 1.6), rng.uniform(0.07, 0.2), rng.uniform(0.4, 0.72)];
    let (material, pitch, mut shape) = (
        rng.choose_between(0.8, rng.sample_white_material(), rng.sample_grey_material()),
        rng.uniform(60.0, 110.0),
        Shape::default(),
    );
    shape.add_rounded_box([0.0; 3], size, 0.02, material);
    shape.set_material(material.scale_brightness(rng.uniform(0.6, 0.92)), |point| {
        (point.x * pitch).sin() > 0.3 || point.z > size[2] - 0.005
    });
    shape
}

pub fn build_fireplace(rng: &SharedRng) -> Shape {
    let (opening, depth) = ([rng.uniform(0.6, 0.9), rng.uniform(0.6, 0.8)], rng.uniform(0.2, 0.4));
    let (breadth, mut shape) = (rng.uniform(0.22, 0.38), Shape::default());
    add_surround(
        &mut shape,
        opening,
        [breadth, depth],
        depth,
        rng.choose_between(0.5, rng.sample_tiles(), rng.sample_stone()),
    );
    shape.add_panel([0.0, 0.06, 0.0], opening, rng.sample_black_material());
    let width = opening[0] + 2.0 * breadth + 0.12;
    shape.add_cuboid(
        [0.0, depth / 2.0 + 0.03, opening[1] + breadth],
        [width, depth + 0.06, 0.06],
        rng.sample_board_finish(),
    );
    shape.add_cuboid([0.0, depth, 0.0], [width, depth * 2.0, 0.04], rng.sample_stone());
    shape
}

pub fn build_hanging_cloth(rng: &SharedRng, size: [f32; 3]) -> Shape {
    let mut cloth = Shape::default();
    cloth.add_rounded_box(
        [0.0; 3],
        size,
        0.05,
        rng.choose_between(0.35, rng.sample_white_material(), rng.sample_fabric()),
    );
    let gather = rng.choose_between(0.4, 0.6, 0.0);
    cloth.map_positions(|point| v3(point.x * (1.0 - gather * (point.z / size[2]).powi(3)), point.y, point.z));
    cloth.displace_surface(rng, 0.025, 9.0);
    cloth
}

pub fn build_pillar(rng: &SharedRng, height: f32, material: Material) -> Shape {
    let (width, mut shape) = (rng.uniform(0.25, 0.65), Shape::new(Kind::Pillar));
    if rng.bernoulli(0.4) {
        shape.add_revolution([0.0; 3], &[[width / 2.0, 0.0], [width / 2.0, height]], material);
    } else {
        shape.add_cuboid([0.0; 3], [width, width * rng.uniform(0.8, 1.2), height], material);
    }
    shape
}
