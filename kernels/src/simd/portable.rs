//! A vector backed by an array, which the compiler auto-vectorises to NEON or SSE2.

use std::ops::{Add, Div, Mul, Sub};

use super::{LANES, SimdVector};

#[derive(Clone, Copy)]
pub struct Portable([f32; LANES]);

macro_rules! map_lanes {
    (|$lane:ident| $value:expr) => {{
        let mut lanes = [0.0; LANES];
        for ($lane, slot) in lanes.iter_mut().enumerate() {
            *slot = $value;
        }
        Portable(lanes)
    }};
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Portable {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                map_lanes!(|i| self.0[i].$method(other.0[i]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl SimdVector for Portable {
    const HAS_32_REGISTERS: bool = false;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    fn from_array(values: [f32; LANES]) -> Self {
        Self(values)
    }

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        self.0
    }

    #[inline(always)]
    fn from_bytes(bytes: [u8; LANES]) -> Self {
        map_lanes!(|i| f32::from(bytes[i]))
    }

    #[inline(always)]
    fn to_bytes(self) -> [u8; LANES] {
        self.0.map(|value| value as u8)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        if cfg!(target_arch = "aarch64") {
            map_lanes!(|i| self.0[i].mul_add(factor.0[i], term.0[i]))
        } else {
            self * factor + term
        }
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.select_greater(other, self, other)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        map_lanes!(|i| self.0[i].sqrt())
    }

    #[inline(always)]
    fn select_greater(self, other: Self, then: Self, otherwise: Self) -> Self {
        map_lanes!(|i| if self.0[i] > other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline(always)]
    fn select_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        map_lanes!(|i| if self.0[i] == other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline(always)]
    fn compare_greater(self, other: Self) -> u16 {
        (0..LANES).fold(0, |bits, i| bits | u16::from(self.0[i] > other.0[i]) << i)
    }

    #[inline(always)]
    fn masked_add(self, bits: u16, term: Self) -> Self {
        self + map_lanes!(|i| if u32::from(bits) & 1 << i != 0 { term.0[i] } else { 0.0 })
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let both = [self.0, other.0];
        (map_lanes!(|i| both[i % 2][i / 2]), map_lanes!(|i| both[i % 2][(LANES + i) / 2]))
    }

    #[inline(always)]
    fn permute(self, lanes: [u8; LANES]) -> Self {
        map_lanes!(|i| self.0[usize::from(lanes[i]) % LANES])
    }

    #[inline(always)]
    fn add_bits(self, other: Self) -> Self {
        map_lanes!(|i| f32::from_bits(self.0[i].to_bits().wrapping_add(other.0[i].to_bits())))
    }

    #[inline(always)]
    fn mul_bits(self, other: Self) -> Self {
        map_lanes!(|i| f32::from_bits(self.0[i].to_bits().wrapping_mul(other.0[i].to_bits())))
    }

    #[inline(always)]
    fn xor_bits(self, other: Self) -> Self {
        map_lanes!(|i| f32::from_bits(self.0[i].to_bits() ^ other.0[i].to_bits()))
    }

    #[inline(always)]
    fn shift_left(self, count: i32) -> Self {
        map_lanes!(|i| f32::from_bits(self.0[i].to_bits() << count))
    }

    #[inline(always)]
    fn shift_right(self, count: i32) -> Self {
        map_lanes!(|i| f32::from_bits(self.0[i].to_bits() >> count))
    }

    #[inline(always)]
    fn load_partial(values: &[f32]) -> Self {
        Self(values.first_chunk().copied().unwrap_or_else(|| copy_with_zero_padding(values)))
    }

    #[inline(always)]
    fn store_partial(self, values: &mut [f32]) {
        match values.first_chunk_mut() {
            Some(whole) => *whole = self.0,
            None => copy_prefix(self.0, values),
        }
    }
}

#[cold]
fn copy_with_zero_padding(values: &[f32]) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}

#[cold]
fn copy_prefix(lanes: [f32; LANES], values: &mut [f32]) {
    values.copy_from_slice(&lanes[..values.len()]);
}
