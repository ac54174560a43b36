//! Door leaves, door frames and elevator entrances.

use super::fixtures::add_surround;
use crate::kinds::Kind;
use crate::material::Material;
use crate::rng::SharedRng;
use crate::shape::Shape;
use crate::space::V3;

#[derive(Clone, Copy, PartialEq)]
enum LeafType {
    Flush,
    Panelled,
    /// A leaf with a narrow glass pane.
    VisionPanel,
    Glazed,
    Louvred,
}

/// The size, type and materials common to the doors of one building.
#[derive(Clone, Copy)]
pub struct DoorStyle {
    /// The width and height of one leaf.
    pub leaf_size: [f32; 2],
    leaf_type: LeafType,
    leaf_material: Material,
    frame_material: Material,
    frame_width: f32,
    is_domestic: bool,
}

impl DoorStyle {
    pub fn sample(rng: &SharedRng, is_domestic: bool, wall_material: Material) -> Self {
        let leaf_material = rng.choose_weighted(&[
            (if is_domestic { 4.0 } else { 1.8 }, rng.sample_white_material()),
            (1.0, wall_material.scale_brightness(rng.uniform(0.88, 1.06))),
            (5.0, rng.sample_veneer()),
            (1.0, rng.sample_grey_material()),
            (0.8, rng.sample_desaturated_material()),
            (0.4, rng.sample_plastic()),
        ]);
        let domestic_weight = f32::from(is_domestic);
        Self {
            leaf_size: [
                rng.uniform(0.66, 0.95) + (1.0 - domestic_weight) * rng.uniform(0.0, 0.25),
                rng.uniform(1.96, 2.2),
            ],
            leaf_type: rng.choose_weighted(&[
                (6.0, LeafType::Flush),
                (0.8 + 4.0 * domestic_weight, LeafType::Panelled),
                (1.8 - 1.6 * domestic_weight, LeafType::VisionPanel),
                (0.8, LeafType::Glazed),
                (0.4 * domestic_weight, LeafType::Louvred),
            ]),
            leaf_material,
            frame_material: rng.choose_weighted(&[
                (4.0, leaf_material),
                (2.0, rng.sample_white_material()),
                (1.5, wall_material),
                (2.0, rng.sample_neutral_material()),
            ]),
            frame_width: rng.choose_between(0.3, 0.035, rng.uniform(0.035, 0.12)),
            is_domestic,
        }
    }

    /// Builds the frame of `opening`, in a wall whose face is y = 0.
    pub fn build_frame(&self, rng: &SharedRng, opening: [f32; 2]) -> Shape {
        let mut shape = Shape::new(Kind::Doorway);
        let section = [self.frame_width, rng.uniform(0.14, 0.22)];
        add_surround(
            &mut shape,
            opening,
            section,
            rng.choose_between(0.5, 0.003, rng.uniform(0.005, 0.03)),
            self.frame_material,
        );
        shape
    }

    /// Builds a leaf in the plane y = 0, with its handle towards +x.
    pub fn build_leaf(&self, rng: &SharedRng) -> Shape {
        let ([width, height], material) = (self.leaf_size, self.leaf_material);
        let mut shape = Shape::new(Kind::Door);
        shape.add_cuboid([0.0; 3], [width, 0.04, height], material);
        let rectangle = |x: f32, half_width: f32, [low, high]: [f32; 2]| {
            move |point: V3| (point.x - x).abs() < half_width && point.z > low && point.z < high
        };
        let glass = rng.choose_weighted(&[
            (2.0, rng.sample_grey_material()),
            (1.0, rng.sample_black_material()),
            (1.0, rng.sample_daylight()),
        ]);
        let glass = glass.with_response(rng.uniform(0.0, 0.9));
        match self.leaf_type {
            LeafType::Flush => {}
            LeafType::Panelled => {
                let columns: &[f32] = rng.choose_between(0.5, &[-0.21, 0.21], &[0.0]);
                let (half_width, shade) = (width * 0.37 / columns.len() as f32 - 0.02, rng.uniform(0.72, 0.95));
                for (x, rows) in columns.iter().flat_map(|x| [[0.2, 0.85], [1.03, height - 0.15]].map(|rows| (x, rows)))
                {
                    let inner_rows = [rows[0] + 0.04, rows[1] - 0.04];
                    shape.set_material(material.scale_brightness(shade), rectangle(x * width, half_width, rows));
                    shape.set_material(
                        material.scale_brightness(0.98),
                        rectangle(x * width, half_width - 0.04, inner_rows),
                    );
                }
            }
            LeafType::VisionPanel => {
                let rows = [rng.uniform(0.9, 1.4), height - 0.25];
                shape.set_material(glass, rectangle(width * rng.choose(&[0.0, 0.22]), rng.uniform(0.06, 0.18), rows));
            }
            LeafType::Glazed => {
                shape
                    .set_material(glass, rectangle(0.0, width / 2.0 - 0.12, [rng.choose(&[0.25, 1.0]), height - 0.15]));
            }
            LeafType::Louvred => shape.set_material(material.scale_brightness(0.75), |point| {
                rectangle(0.0, width / 2.0 - 0.08, [0.15, height - 0.1])(point) && (point.z * 70.0).sin() > 0.2
            }),
        }
        if !self.is_domestic && rng.bernoulli(0.2) {
            shape.set_material(
                rng.choose_between(0.7, rng.sample_steel(), rng.sample_black_material()),
                rectangle(0.0, width, [0.0, 0.25]),
            );
        }
        for _ in 0..rng.choose(&[0, 0, 0, 0, 1, 1, 3]) {
            let bottom = rng.uniform(1.1, 1.55);
            let notice = rectangle(
                rng.uniform_symmetric(0.2),
                rng.uniform(0.06, 0.16),
                [bottom, bottom + rng.uniform(0.1, 0.35)],
            );
            shape.set_material(rng.choose_between(0.6, rng.sample_white_material(), rng.sample_artwork()), notice);
        }
        if rng.bernoulli(0.5) {
            // Darkens the leaf's border to simulate the shadow in the gap to its frame.
            shape.set_material(material.scale_brightness(rng.uniform(0.4, 0.85)), |point| {
                point.x.abs() > width / 2.0 - 0.025 || point.z < 0.03
            });
        }
        let metal = rng.choose_weighted(&[
            (5.0, rng.sample_steel()),
            (2.0, rng.sample_black_material()),
            (1.0, rng.sample_cardboard()),
        ]);
        let handle_height = rng.uniform(0.88, 1.08);
        match rng.uniform_integer(0, 9) {
            0 | 3 => {}
            1 if !self.is_domestic => shape.add_cuboid([0.0, 0.0, handle_height], [width - 0.12, 0.15, 0.06], metal),
            2 => shape.add_cuboid([width / 2.0 - 0.1, 0.0, handle_height - 0.1], [0.08, 0.07, 0.3], metal),
            _ => {
                let size = [rng.uniform(0.06, 0.14), rng.uniform(0.05, 0.15), 0.06];
                shape.add_rounded_box([width / 2.0 - 0.1, 0.0, handle_height], size, 0.03, metal);
            }
        }
        if !self.is_domestic && rng.bernoulli(0.25) {
            shape.add_cuboid([-width * 0.25, 0.04, height - 0.1], [0.28, 0.06, 0.07], rng.sample_grey_material());
        }
        shape
    }
}

/// Builds closed sliding doors of `width` by `height`, recessed in a wall at y = 0, with an adjacent call panel.
pub fn build_elevator(rng: &SharedRng, [width, height]: [f32; 2]) -> Shape {
    let (metal, recess, mut shape) = (rng.sample_steel(), rng.uniform(0.12, 0.3), Shape::new(Kind::Elevator));
    add_surround(&mut shape, [width, height], [rng.uniform(0.06, 0.2), recess + 0.02], 0.02, metal);
    shape.add_panel([0.0, -recess, 0.0], [width, height], metal);
    shape.set_material(metal.scale_brightness(0.4), |point| point.x.abs() < 0.02 && point.y < 0.01 - recess);
    shape.add_cuboid([width / 2.0 + 0.25, 0.015, 1.0], [0.1, 0.02, 0.25], rng.sample_grey_material());
    shape
}
