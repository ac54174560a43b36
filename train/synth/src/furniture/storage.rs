//! Cabinets and shelves.

use super::clutter::build_small_item;
use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::{SPACING, Shape};
use crate::space::Pose;

/// Builds a cabinet of `kind` with doors or drawers, and randomly an open compartment.
pub fn build_cabinet(rng: &SharedRng, kind: Kind, [width, depth, height]: [f32; 3], material: Material) -> Shape {
    let mut shape = Shape::new(kind);
    let plinth = match kind {
        Kind::WallCabinet => 0.0,
        Kind::BaseCabinet | Kind::Vanity => 0.1,
        _ => rng.choose_between(0.2, rng.uniform(0.1, 0.2), 0.04),
    };
    let (body, front) = (height - plinth, depth / 2.0);
    let carcass = rng.choose_between(0.15, rng.sample_board_finish(), material);
    shape.add_cuboid([0.0, 0.0, plinth], [width, depth, body], carcass);
    shape.remove_region(|point| point.y > front - 0.001);
    if kind == Kind::WallCabinet {
        shape.add_cuboid([0.0, 0.0, -0.01], [width, depth, 0.01], carcass);
    } else if plinth > 0.1 {
        shape.add_legs([width - 0.04, depth - 0.04, plinth], 0.022, 0.0, carcass);
    } else {
        shape.add_panel(
            [0.0, front - plinth * 0.6, 0.0],
            [width, plinth],
            rng.choose_between(0.4, rng.sample_black_material(), material.scale_brightness(0.7)),
        );
    }
    let is_drawer_unit = matches!(kind, Kind::Dresser | Kind::FilingCabinet | Kind::Nightstand);
    let columns = (width / rng.uniform(0.38, if is_drawer_unit { 0.95 } else { 0.62 })).round().max(1.0);
    let (handle, relief) = (
        rng.choose_between(0.6, rng.sample_steel(), rng.sample_frame_finish()),
        rng.choose_between(0.35, rng.uniform(0.8, 0.95), 1.0),
    );
    let seams = rng.choose_between(0.5, rng.uniform(0.85, 1.0), rng.uniform(0.45, 0.9));
    let has_handles = rng.bernoulli(0.7);
    let glazing = (matches!(kind, Kind::Cabinet | Kind::WallCabinet) && rng.bernoulli(0.12))
        .then(|| rng.sample_artwork().scale_brightness(0.7).with_response(0.6));
    let open = match kind {
        Kind::TvStand | Kind::Nightstand => 0.3,
        Kind::Cabinet | Kind::WallCabinet => 0.1,
        _ => 0.02,
    };
    for column in 0..columns as usize {
        let (x, span) = (width * ((column as f32 + 0.5) / columns - 0.5), width / columns);
        let has_drawers = is_drawer_unit || (height < 1.2 && kind != Kind::WallCabinet && rng.bernoulli(0.25));
        let rows = (body / if has_drawers { rng.uniform(0.2, 0.32) } else { 1.5 }).round().max(1.0);
        for row in 0..rows as usize {
            let (z, cell_height) = (plinth + body * row as f32 / rows, body / rows);
            if rng.bernoulli(open) {
                shape.add_cuboid([x, 0.0, z], [span, depth, 0.02], carcass.scale_brightness(0.7));
                shape.add_panel([x, 0.03 - front, z], [span, cell_height], carcass.scale_brightness(0.5));
                shape.add(&build_small_item(rng, cell_height.min(0.28)), Pose::from_xyz(x, 0.0, z + 0.02));
                continue;
            }
            let mut leaf = Shape::default();
            leaf.add_panel([0.0; 3], [span, cell_height], material.scale_brightness(rng.uniform(0.94, 1.03)));
            leaf.set_material(glazing.unwrap_or(material.scale_brightness(relief)), |point| {
                point.x.abs() < span / 2.0 - 0.07 && (point.z - cell_height / 2.0).abs() < cell_height / 2.0 - 0.07
            });
            leaf.set_material(material.scale_brightness(seams), |point| {
                point.x > span / 2.0 - 0.025 || point.z > cell_height - 0.025
            });
            if has_handles && has_drawers {
                leaf.add_rod([-0.06, 0.025, cell_height * 0.6], [0.06, 0.025, cell_height * 0.6], 0.012, handle);
            } else if has_handles {
                let grip =
                    [(span / 2.0 - 0.05) * [1.0, -1.0][column % 2], 0.025, (0.95 - z).clamp(0.0, cell_height * 0.7)];
                leaf.add_rod(grip, [grip[0], 0.025, grip[2] + 0.13], 0.012, handle);
            }
            // With probability 0.04, a door or drawer is partly open.
            let opening = rng.choose_between(0.04, rng.uniform(0.03, 0.12), 0.0);
            let pose = Pose::from_xyz(x, front + opening, z);
            shape.add(&leaf, if has_drawers { pose } else { pose.rotated(2.0 * opening / span) });
        }
    }
    if !matches!(kind, Kind::WallCabinet | Kind::BaseCabinet | Kind::Vanity) && height < 1.4 && rng.bernoulli(0.3) {
        let top =
            rng.choose_between(0.5, material, rng.choose_between(0.5, rng.sample_stone(), rng.sample_board_finish()));
        shape.add_cuboid([0.0, 0.01, height], [width + 0.04, depth + 0.02, 0.03], top);
    }
    shape
}

/// Builds shelves with books or goods: a bookcase, an open rack or wall-mounted boards.
pub fn build_shelving(rng: &SharedRng, kind: Kind, [width, depth, height]: [f32; 3]) -> Shape {
    let has_case = rng.bernoulli(match kind {
        Kind::Bookshelf => 0.9,
        Kind::Shelf => 0.6,
        _ => 0.25,
    });
    let material = if has_case { rng.sample_board_finish() } else { rng.sample_frame_finish() };
    let mut shape = Shape::new(kind);
    let pitch = if kind == Kind::Shelf { rng.uniform(0.28, 0.55) } else { rng.uniform(0.28, 0.4) };
    let levels = (height / pitch).round().max(1.0);
    let pitch = height / levels;
    let (occupancy, book_fraction) = sample_contents(rng, kind);
    // Some units have doors or drawers in their lowest levels.
    let closed_count = if has_case && levels > 1.5 && kind != Kind::WallShelf && rng.bernoulli(0.25) {
        (levels * 0.4).max(1.0) as usize
    } else {
        0
    };
    if closed_count > 0 {
        let size = [width, depth, closed_count as f32 * pitch];
        shape.add(
            &build_cabinet(rng, rng.choose(&[Kind::Dresser, Kind::Cabinet]), size, material),
            Pose::from_xyz(0.0, 0.0, 0.0),
        );
    }
    for level in closed_count..=levels as usize {
        let z = level as f32 * pitch;
        if level < levels as usize {
            let row = build_goods(rng, [width - 0.06, depth, pitch - 0.05], occupancy, book_fraction);
            shape.add(&row, Pose::from_xyz(0.0, 0.0, z + 0.03));
        } else if kind == Kind::WallShelf && !has_case {
            break;
        }
        shape.add_cuboid([0.0, 0.0, z], [width, depth, 0.03], material);
    }
    if has_case {
        let bays = (width / rng.choose_between(0.35, pitch, 0.85)).round().max(1.0);
        for side in 0..=bays as usize {
            shape.add_cuboid([width * (side as f32 / bays - 0.5), 0.0, 0.0], [0.025, depth, height], material);
        }
        if rng.bernoulli(0.75) {
            shape.add_cuboid(
                [0.0, -depth / 2.0, 0.0],
                [width, 0.01, height],
                material.scale_brightness(rng.uniform(0.55, 0.95)),
            );
        }
    } else if kind != Kind::WallShelf {
        shape.add_legs([width, depth, height], rng.uniform(0.014, 0.028), 0.0, material);
    }
    shape
}

/// Samples the fraction of a shelf that is occupied, and the fraction of its goods that are books.
fn sample_contents(rng: &SharedRng, kind: Kind) -> (f32, f32) {
    if kind == Kind::Bookshelf {
        (rng.uniform(0.6, 1.2), 0.85)
    } else {
        (rng.uniform(-0.15, 1.2), rng.uniform(-0.2, 0.3))
    }
}

/// Adds items to the boards of `shape`, a centred mesh of empty shelves.
pub fn fill_shelves(rng: &SharedRng, shape: &mut Shape) {
    const BIN_HEIGHT: f32 = 0.05;
    let (size, (occupancy, book_fraction)) = (shape.size(), sample_contents(rng, shape.kind));
    let mut areas = vec![0.0; (size.z / BIN_HEIGHT) as usize + 2];
    for surfel in shape.surfels.iter().filter(|surfel| surfel.normal.z.abs() > 0.9) {
        areas[(surfel.position.z / BIN_HEIGHT) as usize] += SPACING * SPACING;
    }
    let boards = (0..areas.len()).filter(|&bin| areas[bin] > 0.4 * size.x * size.y);
    let heights: Vec<f32> = boards.map(|bin| (bin as f32 + 0.7) * BIN_HEIGHT).collect();
    for pair in heights.windows(2).filter(|pair| pair[1] - pair[0] > 0.18) {
        let space = [size.x - 0.08, size.y * 0.9, (pair[1] - pair[0] - 0.05).min(0.4)];
        shape.add(&build_goods(rng, space, occupancy, book_fraction), Pose::from_xyz(0.0, 0.0, pair[0]));
    }
}

/// Builds side panels and a filled shelf on a surface at z = `base`, around an opening of height `bay`.
pub fn build_hutch(rng: &SharedRng, [width, depth]: [f32; 2], base: f32, bay: f32) -> Shape {
    let (material, upper, mut shape) = (rng.sample_board_finish(), rng.uniform(0.2, 0.5), Shape::default());
    for side in [-0.5, 0.5] {
        shape.add_cuboid([side * width, 0.0, base], [0.03, depth, bay + upper], material);
    }
    shape.add(&build_shelving(rng, Kind::WallShelf, [width, depth, upper]), Pose::from_xyz(0.0, 0.0, base + bay));
    if rng.bernoulli(0.6) {
        shape.add_panel([0.0, -depth / 2.0, base], [width, bay], material.scale_brightness(0.7));
    }
    shape
}

/// Builds the contents of one shelf board.
pub(super) fn build_goods(
    rng: &SharedRng,
    [width, depth, height]: [f32; 3],
    occupancy: f32,
    book_fraction: f32,
) -> Shape {
    let (mut row, mut x) = (Shape::default(), -width / 2.0);
    while x < width / 2.0 - 0.1 {
        let span = rng.uniform(0.1, 0.42).min(width / 2.0 - x);
        let (middle, size) = (x + span / 2.0, [span, depth * rng.uniform(0.6, 0.95), height * rng.uniform(0.5, 0.97)]);
        x += span;
        if !rng.bernoulli(occupancy) {
            continue;
        }
        if rng.bernoulli(book_fraction) {
            row.add_cuboid([middle, rng.uniform_symmetric(0.02), 0.0], size, rng.sample_book_spines());
        } else if rng.bernoulli(0.55) {
            let size = [span * 0.88, size[1], size[2]];
            row.add_rounded_box(
                [middle, rng.uniform(-0.03, 0.08), 0.0],
                size,
                rng.uniform(0.01, 0.07),
                rng.sample_any_finish(),
            );
        } else {
            row.add(
                &build_small_item(rng, span.min(height)),
                Pose::from_xyz(middle, depth * rng.uniform(0.0, 0.2), 0.0),
            );
        }
    }
    row.displace_surface(rng, rng.uniform(0.0, 0.04), 9.0);
    row
}
