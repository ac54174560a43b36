//! Surface finishes, and the palettes they are sampled from.

use crate::colour::{Rgb, hsv_to_rgb};
use crate::rng::{SharedRng, compute_cell, compute_value_noise, hash_cell};
use crate::space::{V3, v3};

#[derive(Clone, Copy)]
enum Pattern {
    Plain,
    /// Cells per metre along each axis, each with a random mix of the two colours: planks, tiles, stripes.
    Cells(V3),
    /// Smoothly blended patches of the second colour.
    Blotches(f32),
    /// Cells of unrelated colours: book spines, packets, collages.
    RandomCells(V3),
    /// Smooth regions of both colours and a third, with finer detail in lightness: paintings, photographs and prints.
    Image(f32),
    /// Staggered rectangles per metre along each axis, with joints of the second colour: bricks and tiles.
    Masonry(V3),
}

#[derive(Clone, Copy)]
pub struct Material {
    base: Rgb,
    accent: Rgb,
    pattern: Pattern,
    seed: u32,
    /// The fraction of the surface for which a depth camera returns depth, from 0 to 1.
    pub response: f32,
    pub wooden: bool,
}

impl Material {
    pub fn from_colour(base: Rgb) -> Self {
        let response = if base.max() < 0.13 { 0.8 } else { 1.0 };
        Self { base, accent: base, pattern: Pattern::Plain, seed: 0, response, wooden: false }
    }

    pub fn with_response(self, response: f32) -> Self {
        Self { response, ..self }
    }

    pub fn scale_brightness(self, factor: f32) -> Self {
        Self { base: self.base * factor, accent: self.accent * factor, ..self }
    }

    pub fn sample_colour(&self, point: V3) -> Rgb {
        let cell_of = |density: V3| compute_cell(point.component_mul(&density) + V3::repeat(0.37));
        match self.pattern {
            Pattern::Plain => self.base,
            Pattern::Cells(density) => self.base.lerp(&self.accent, hash_cell(cell_of(density), self.seed)),
            Pattern::Blotches(density) => self
                .base
                .lerp(&self.accent, (compute_value_noise(point * density, self.seed) * 3.5 - 1.6).clamp(0.0, 1.0)),
            Pattern::Image(density) => {
                let [region, overlay, detail] = [(0.5, 1), (0.8, 2), (2.6, 3)]
                    .map(|(scale, salt)| compute_value_noise(point * (density * scale), self.seed ^ salt));
                let random = |index: i32| hash_cell([index, 0, 0], self.seed);
                let third = hsv_to_rgb(random(0).powi(2) * 360.0, random(1) * 0.8, 0.1 + random(2) * 0.85);
                let colour = self.base.lerp(&self.accent, (region * 6.0 - 2.5).clamp(0.0, 1.0));
                colour.lerp(&third, (overlay * 7.0 - 3.8).clamp(0.0, 1.0)) * (1.0 + (detail - 0.6) * random(3) * 1.2)
            }
            Pattern::Masonry(density) => {
                let mut scaled = point.component_mul(&density) + V3::repeat(100.37);
                scaled.x += (scaled.z as i32 % 2) as f32 * 0.5;
                let is_joint = (0..3).any(|axis| scaled[axis].fract() < density[axis] * 0.015);
                if is_joint {
                    self.accent
                } else {
                    self.base * (0.82 + 0.18 * hash_cell(compute_cell(scaled), self.seed))
                }
            }
            Pattern::RandomCells(density) => {
                let sample_channel = |index: u32| hash_cell(cell_of(density), self.seed.wrapping_add(index * 7919));
                hsv_to_rgb(
                    sample_channel(0).powi(2) * 360.0,
                    sample_channel(1).powi(2) * 0.85,
                    0.12 + sample_channel(2) * 0.8,
                )
                .lerp(&self.base, 0.25)
            }
        }
    }
}

/// Material palettes: each method samples a `Material` from one distribution.
impl SharedRng {
    fn sample_tone(&self, hue: [f32; 2], saturation: [f32; 2], value: [f32; 2]) -> Material {
        let [hue, saturation, value] = [hue, saturation, value].map(|[low, high]| self.uniform(low, high));
        Material::from_colour(hsv_to_rgb(hue, saturation, value))
    }

    fn apply_pattern(&self, material: Material, accent: Material, pattern: Pattern) -> Material {
        Material { accent: accent.base, pattern, seed: self.sample_seed(), ..material }
    }

    fn sample_mixture(&self, palettes: &[(f32, Palette)]) -> Material {
        self.choose_weighted(palettes)(self)
    }

    pub fn sample_white_material(&self) -> Material {
        self.sample_tone([20.0, 70.0], [0.0, 0.1], [0.74, 0.93])
    }

    pub fn sample_black_material(&self) -> Material {
        self.sample_tone([0.0, 360.0], [0.0, 0.18], [0.06, 0.2])
    }

    pub fn sample_grey_material(&self) -> Material {
        self.sample_tone([20.0, 240.0], [0.0, 0.1], [0.28, 0.66])
    }

    pub fn sample_beige_material(&self) -> Material {
        self.sample_tone([28.0, 50.0], [0.16, 0.36], [0.62, 0.88])
    }

    pub fn sample_cardboard(&self) -> Material {
        self.sample_tone([26.0, 36.0], [0.4, 0.58], [0.48, 0.72])
    }

    pub fn sample_foliage(&self) -> Material {
        self.sample_tone([65.0, 135.0], [0.28, 0.75], [0.17, 0.52])
    }

    pub fn sample_saturated_material(&self) -> Material {
        let hues = [(3.0, 357.0), (1.0, 25.0), (1.0, 52.0), (1.2, 88.0), (1.2, 140.0), (0.5, 185.0), (3.5, 218.0)];
        let hue = self.choose_between(0.12, self.choose(&[278.0, 328.0]), self.choose_weighted(&hues));
        let (min_saturation, min_value) = if (20.0..60.0).contains(&hue) { (0.7, 0.76) } else { (0.38, 0.28) };
        self.sample_tone([hue - 8.0, hue + 8.0], [min_saturation, 0.9], [min_value, 0.92])
    }

    pub fn sample_wood(&self) -> Material {
        let value = self.uniform(0.16, 0.88);
        let material = self.sample_tone([12.0 + value * 16.0, 24.0 + value * 19.0], [0.28, 0.76], [value, value]);
        let grain = Pattern::Cells(v3(self.uniform(1.0, 3.0), self.uniform(6.0, 25.0), self.uniform(1.0, 8.0)));
        Material {
            wooden: true,
            ..self.apply_pattern(material, material.scale_brightness(self.uniform(0.78, 0.97)), grain)
        }
    }

    /// Samples a wood material with a vertical grain and often a higher saturation, for doors.
    pub fn sample_veneer(&self) -> Material {
        let value = self.uniform(0.18, 0.9);
        let material = self.sample_tone([12.0 + value * 17.0, 23.0 + value * 20.0], [0.3, 0.85], [value, value]);
        let grain = Pattern::Cells(v3(self.uniform(5.0, 22.0), 0.0, self.uniform(0.2, 1.5)));
        Material {
            wooden: true,
            ..self.apply_pattern(material, material.scale_brightness(self.uniform(0.8, 0.98)), grain)
        }
    }

    /// Samples a low-saturation material, for upholstery and painted furniture.
    pub fn sample_desaturated_material(&self) -> Material {
        Material::from_colour(
            self.sample_saturated_material().base.lerp(&self.sample_grey_material().base, self.uniform(0.3, 0.7))
                * self.uniform(0.5, 1.1),
        )
    }

    /// Samples a pattern of rows of small packets.
    pub fn sample_packaging(&self) -> Material {
        self.apply_pattern(
            self.sample_plastic(),
            self.sample_white_material(),
            Pattern::RandomCells(V3::repeat(self.uniform(7.0, 14.0))),
        )
    }

    pub fn sample_brick(&self) -> Material {
        let material = self.choose_between(
            0.5,
            self.sample_tone([8.0, 25.0], [0.35, 0.65], [0.35, 0.7]),
            self.sample_white_material(),
        );
        let joints = self.choose_between(0.5, self.sample_grey_material(), material.scale_brightness(0.75));
        self.apply_pattern(material, joints, Pattern::Masonry(v3(1.0, 1.0, 2.5) * self.uniform(2.0, 4.5)))
    }

    pub fn sample_steel(&self) -> Material {
        let material = self.sample_tone([30.0, 220.0], [0.0, 0.07], [0.45, 0.72]);
        self.apply_pattern(material, material.scale_brightness(0.65), Pattern::Blotches(3.0))
            .with_response(self.uniform(0.6, 1.0))
    }

    pub fn sample_screen(&self) -> Material {
        let off = self.apply_pattern(
            self.sample_black_material(),
            self.sample_black_material().scale_brightness(1.4),
            Pattern::Blotches(3.0),
        );
        self.choose_between(0.17, self.sample_artwork(), off).with_response(self.uniform(0.4, 1.2))
    }

    pub fn sample_neutral_material(&self) -> Material {
        self.sample_mixture(&[
            (3.0, Self::sample_white_material),
            (3.0, Self::sample_black_material),
            (2.5, Self::sample_grey_material),
            (1.0, Self::sample_beige_material),
        ])
    }

    pub fn sample_plastic(&self) -> Material {
        self.sample_mixture(&[
            (3.5, Self::sample_neutral_material),
            (1.7, Self::sample_saturated_material),
            (0.5, Self::sample_desaturated_material),
        ])
    }

    /// Samples a finish for legs and frames.
    pub fn sample_frame_finish(&self) -> Material {
        self.sample_mixture(&[
            (3.0, Self::sample_wood),
            (2.0, Self::sample_steel),
            (2.0, Self::sample_black_material),
            (1.0, Self::sample_white_material),
        ])
    }

    /// Samples a finish for table tops, cabinet bodies and doors.
    pub fn sample_board_finish(&self) -> Material {
        self.sample_mixture(&[
            (4.0, Self::sample_wood),
            (1.5, Self::sample_veneer),
            (2.2, Self::sample_white_material),
            (2.0, Self::sample_neutral_material),
            (0.5, Self::sample_saturated_material),
            (0.4, Self::sample_desaturated_material),
        ])
    }

    pub fn sample_appliance_finish(&self) -> Material {
        self.sample_mixture(&[
            (5.0, Self::sample_white_material),
            (3.0, Self::sample_steel),
            (1.5, Self::sample_black_material),
            (0.5, Self::sample_plastic),
        ])
    }

    pub fn sample_fabric(&self) -> Material {
        let leather = |rng: &SharedRng| Material::from_colour(rng.sample_wood().base * 0.75);
        let material = self.sample_mixture(&[
            (4.5, Self::sample_neutral_material),
            (3.0, Self::sample_saturated_material),
            (2.0, Self::sample_desaturated_material),
            (1.0, Self::sample_beige_material),
            (1.2, leather),
        ]);
        let mut stripes = V3::zeros();
        stripes[self.uniform_integer(0, 1)] = self.uniform(6.0, 20.0);
        match self.uniform_integer(0, 9) {
            0 => self.apply_pattern(material, self.sample_plastic(), Pattern::Cells(stripes)),
            1 => self.apply_pattern(material, self.sample_plastic(), Pattern::Blotches(self.uniform(6.0, 22.0))),
            _ => self.apply_pattern(
                material,
                material.scale_brightness(self.uniform(0.75, 1.0)),
                Pattern::Blotches(self.uniform(3.0, 12.0)),
            ),
        }
    }

    pub fn sample_stone(&self) -> Material {
        let material = self.sample_mixture(&[(3.0, Self::sample_neutral_material), (1.0, Self::sample_beige_material)]);
        self.apply_pattern(
            material,
            material.scale_brightness(self.uniform(0.65, 1.0)),
            Pattern::Cells(V3::repeat(self.uniform(10.0, 30.0))),
        )
    }

    pub fn sample_tiles(&self) -> Material {
        let material = self.sample_mixture(&[
            (4.0, Self::sample_white_material),
            (3.0, Self::sample_beige_material),
            (2.0, Self::sample_grey_material),
            (0.4, Self::sample_saturated_material),
        ]);
        let accent = self.choose_between(
            0.1,
            self.sample_neutral_material(),
            material.scale_brightness(self.uniform(0.75, 0.97)),
        );
        let density = V3::repeat(self.uniform(2.0, 9.0));
        self.apply_pattern(
            material,
            accent,
            self.choose_between(0.4, Pattern::Masonry(density), Pattern::Cells(density)),
        )
    }

    pub fn sample_flooring(&self) -> Material {
        let carpet = |rng: &SharedRng| {
            let material = Material::from_colour(
                rng.sample_fabric().base.lerp(&rng.sample_grey_material().base, rng.uniform(0.45, 0.95)),
            );
            rng.apply_pattern(
                material,
                material.scale_brightness(rng.uniform(0.65, 0.95)),
                Pattern::Cells(V3::repeat(rng.uniform(1.5, 25.0))),
            )
        };
        let laminate = |rng: &SharedRng| {
            let wood = rng.sample_wood();
            let material =
                Material::from_colour(wood.base.lerp(&rng.sample_grey_material().base, rng.uniform(0.0, 0.7)));
            let planks = Pattern::Cells(v3(rng.uniform(0.6, 1.5), rng.uniform(5.0, 12.0), 0.0));
            rng.apply_pattern(material, material.scale_brightness(rng.uniform(0.65, 0.92)), planks)
        };
        self.sample_mixture(&[
            (2.0, Self::sample_wood),
            (2.0, laminate),
            (4.0, carpet),
            (1.5, Self::sample_tiles),
            (1.2, Self::sample_stone),
        ])
    }

    pub fn sample_plaster(&self) -> Material {
        let pastel = |rng: &SharedRng| {
            Material::from_colour(
                rng.sample_saturated_material().base.lerp(&rng.sample_white_material().base, rng.uniform(0.15, 0.9)),
            )
        };
        let wallpaper = |rng: &SharedRng| {
            let material = rng.choose_between(0.5, rng.sample_beige_material(), rng.sample_white_material());
            let accent = Material::from_colour(
                material.base.lerp(&rng.sample_desaturated_material().base, rng.uniform(0.15, 0.6)),
            );
            let stripes = Pattern::Cells(V3::x() * rng.uniform(5.0, 14.0));
            rng.apply_pattern(
                material,
                accent,
                rng.choose_between(0.4, stripes, Pattern::Blotches(rng.uniform(8.0, 20.0))),
            )
        };
        self.sample_mixture(&[
            (7.0, Self::sample_white_material),
            (2.8, Self::sample_beige_material),
            (1.6, pastel),
            (0.4, Self::sample_grey_material),
            (0.3, Self::sample_tiles),
            (0.4, Self::sample_veneer),
            (0.5, Self::sample_brick),
            (0.4, wallpaper),
        ])
    }

    pub fn sample_book_spines(&self) -> Material {
        self.apply_pattern(
            self.sample_neutral_material(),
            self.sample_white_material(),
            Pattern::RandomCells(v3(self.uniform(10.0, 30.0), 0.0, 0.0)),
        )
    }

    pub fn sample_artwork(&self) -> Material {
        let density = self.uniform(3.0, 14.0);
        let pattern = self.choose_weighted(&[
            (1.5, Pattern::RandomCells(V3::repeat(density))),
            (2.0, Pattern::Blotches(density)),
            (6.5, Pattern::Image(density)),
        ]);
        self.apply_pattern(
            self.choose_between(0.25, self.sample_black_material(), self.sample_plastic()),
            self.choose_between(0.5, self.sample_plastic(), self.sample_fabric()),
            pattern,
        )
    }

    /// Samples a near-white material with low-contrast marks that simulate writing or reflections.
    pub fn sample_marked_white_material(&self) -> Material {
        let material = self.sample_white_material();
        let marks = Material::from_colour(material.base.lerp(&self.sample_plastic().base, self.uniform(0.05, 0.45)));
        self.apply_pattern(material, marks, Pattern::Blotches(self.uniform(3.0, 16.0)))
    }

    /// Samples an overexposed window view: sky, glare and foliage.
    pub fn sample_daylight(&self) -> Material {
        let outside = self.choose_between(
            0.6,
            self.sample_tone([195.0, 225.0], [0.15, 0.5], [0.6, 1.0]),
            self.sample_foliage().scale_brightness(1.5),
        );
        let glare = self.sample_tone([190.0, 230.0], [0.0, 0.25], [0.85, 1.3]);
        self.apply_pattern(glare, outside, Pattern::Blotches(self.uniform(2.0, 9.0)))
    }

    /// Samples a finish for small items.
    pub fn sample_any_finish(&self) -> Material {
        self.sample_mixture(&[
            (5.0, Self::sample_plastic),
            (2.0, Self::sample_artwork),
            (1.5, Self::sample_white_material),
            (1.0, Self::sample_cardboard),
        ])
    }
}

pub type Palette = fn(&SharedRng) -> Material;
