//! A seeded random number generator, and noise functions.

use std::cell::RefCell;

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::space::V3;

/// The random number generator of one room. It is shared by reference, so that one expression can contain several
/// calls.
pub struct SharedRng(RefCell<Pcg64Mcg>);

impl SharedRng {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(Pcg64Mcg::seed_from_u64(seed)))
    }

    pub fn sample_seed(&self) -> u32 {
        self.0.borrow_mut().random()
    }

    pub fn uniform(&self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.0.borrow_mut().random::<f32>()
    }

    /// Samples uniformly between `-limit` and `limit`.
    pub fn uniform_symmetric(&self, limit: f32) -> f32 {
        self.uniform(-limit, limit)
    }

    pub fn normal(&self, deviation: f32) -> f32 {
        deviation * self.0.borrow_mut().sample::<f32, _>(StandardNormal)
    }

    /// Samples a vector whose components are uniform between `-limit` and `limit`.
    pub fn uniform_vector(&self, limit: f32) -> V3 {
        V3::from_fn(|_, _| self.uniform_symmetric(limit))
    }

    /// Samples eight values uniformly from -1..1 with 8-bit resolution, from one `u64`. Used for per-point noise.
    pub fn sample_signed_bytes(&self) -> [f32; 8] {
        self.0.borrow_mut().random::<u64>().to_le_bytes().map(|byte| f32::from(byte) / 127.5 - 1.0)
    }

    pub fn bernoulli(&self, probability: f32) -> bool {
        self.uniform(0.0, 1.0) < probability
    }

    /// Returns `rare` with `probability`, otherwise `usual`.
    pub fn choose_between<T>(&self, probability: f32, rare: T, usual: T) -> T {
        if self.bernoulli(probability) { rare } else { usual }
    }

    /// Samples uniformly from `low..=high`.
    pub fn uniform_integer(&self, low: usize, high: usize) -> usize {
        self.0.borrow_mut().random_range(low as u32..=high.max(low) as u32) as usize
    }

    pub fn choose<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.uniform_integer(0, choices.len() - 1)]
    }

    pub fn choose_optional<T: Copy>(&self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.choose(choices))
    }

    pub fn choose_weighted<T: Copy>(&self, choices: &[(f32, T)]) -> T {
        let mut remaining_weight = self.uniform(0.0, choices.iter().map(|choice| choice.0).sum());
        let selected = choices.iter().find(|choice| {
            remaining_weight -= choice.0;
            remaining_weight < 0.0
        });
        selected.unwrap_or(&choices[0]).1
    }
}

/// Hashes a cell of the integer lattice and `seed` to a value in 0..1.
pub fn hash_cell([x, y, z]: [i32; 3], seed: u32) -> f32 {
    let mut hash = seed
        ^ (x as u32).wrapping_mul(0x8da6_b343)
        ^ (y as u32).wrapping_mul(0xd816_3841)
        ^ (z as u32).wrapping_mul(0xcb1a_b31f);
    hash = (hash ^ hash >> 15).wrapping_mul(0x2c1b_3c6d);
    hash = (hash ^ hash >> 13).wrapping_mul(0x297a_2d39);
    (hash >> 8) as f32 / (1 << 24) as f32
}

/// Returns the lattice cell that holds a point, for coordinates above -4096.
pub fn compute_cell(point: V3) -> [i32; 3] {
    [point.x, point.y, point.z].map(|value| (value + 4096.0) as i32 - 4096)
}

/// Returns value noise in 0..1, with features about one unit wide.
pub fn compute_value_noise(point: V3, seed: u32) -> f32 {
    let [x, y, z] = compute_cell(point);
    let mix = |a: f32, b: f32, fraction: f32| a + (b - a) * fraction;
    let row = |y, z| mix(hash_cell([x, y, z], seed), hash_cell([x + 1, y, z], seed), point.x - x as f32);
    let layer = |z| mix(row(y, z), row(y + 1, z), point.y - y as f32);
    mix(layer(z), layer(z + 1), point.z - z as f32)
}

/// Returns a piecewise quadratic approximation of a sine wave between -1 and 1 with period 1, for `phase` above -256.
pub fn approximate_sine(phase: f32) -> f32 {
    let shifted = phase + 256.0;
    let saw = (shifted - shifted as i32 as f32) * 2.0 - 1.0;
    4.0 * saw * (1.0 - saw.abs())
}
