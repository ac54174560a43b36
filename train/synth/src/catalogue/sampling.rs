//! Samples triangle meshes into quantised surfels, the form in which the catalogue keeps and stores them.

use rustc_hash::FxHashSet;

use crate::colour::Rgb;
use crate::rng::{SharedRng, compute_cell};
use crate::shape::{SPACING, Surfel};
use crate::space::{V3, v3};

/// Position (three little-endian `i16`, in millimetres), normal (three `i8`), colour (three `u8`), whether the
/// material is glass, and the material's index.
pub type PackedSurfel = [u8; 14];

/// Returns the surfel and its material's index.
pub fn unpack_surfel(bytes: &PackedSurfel) -> (Surfel, u8) {
    let position =
        V3::from_fn(|axis, _| f32::from(i16::from_le_bytes([bytes[axis * 2], bytes[axis * 2 + 1]])) / 1000.0);
    let normal = V3::from_fn(|axis, _| f32::from(bytes[6 + axis].cast_signed()) / 127.0);
    let colour = v3(bytes[9].into(), bytes[10].into(), bytes[11].into()) / 255.0;
    let response = match bytes[12] {
        0 if colour.max() < 0.13 => 0.8,
        0 => 1.0,
        _ => 0.25,
    };
    (Surfel { position, normal, colour, response, two_sided: true, wooden: false }, bytes[13])
}

/// Collects at most one surfel for each cell of a grid slightly finer than [`SPACING`].
pub struct Sampler {
    rng: SharedRng,
    occupied_cells: FxHashSet<[i32; 3]>,
    pub surfels: Vec<PackedSurfel>,
}

impl Sampler {
    pub fn new() -> Self {
        Self { rng: SharedRng::new(0), occupied_cells: FxHashSet::default(), surfels: Vec::new() }
    }

    /// `get_colour` takes barycentric weights.
    pub fn add_triangle(
        &mut self,
        [a, b, c]: [V3; 3],
        material: usize,
        is_glass: bool,
        get_colour: impl Fn([f32; 3]) -> Rgb,
    ) {
        let cross = (b - a).cross(&(c - a));
        let sample_count = (cross.norm() / 2.0 * 7.0 / (SPACING * SPACING) + self.rng.uniform(0.0, 1.0)) as usize;
        for _ in 0..sample_count {
            let (spread, side) = (self.rng.uniform(0.0, 1.0).sqrt(), self.rng.uniform(0.0, 1.0));
            let weights = [1.0 - spread, spread * side, spread * (1.0 - side)];
            let position = a * weights[0] + b * weights[1] + c * weights[2];
            if self.occupied_cells.insert(compute_cell(position / (SPACING * 0.85))) {
                let (normal, colour, mut bytes) = (cross.normalize(), get_colour(weights), [0; 14]);
                for axis in 0..3 {
                    bytes[axis * 2..][..2].copy_from_slice(&((position[axis] * 1000.0).round() as i16).to_le_bytes());
                    bytes[6 + axis] = ((normal[axis] * 127.0).round() as i8).cast_unsigned();
                    bytes[9 + axis] = (colour[axis] * 255.0).round() as u8;
                }
                (bytes[12], bytes[13]) = (is_glass.into(), material.min(255) as u8);
                self.surfels.push(bytes);
            }
        }
    }
}
