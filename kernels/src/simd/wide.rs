//! Groups of SIMD vectors that share one bounds check and one loop iteration.

use std::ops::{Add, Mul, Sub};

use super::{LANES, SimdVector};

/// `N` adjacent SIMD vectors. Only `N == 1` may extend past the end of a row.
#[derive(Clone, Copy)]
pub struct VectorGroup<V, const N: usize>([V; N]);

/// Evaluates `|W, column| body` over a row, where `W` is the widest [`VectorGroup`] that fits at `column`.
macro_rules! for_each_vector_group {
    ($lanes:ty, $width:expr, |$wide:ident, $column:ident| $body:expr) => {{
        let (width, mut $column) = ($width, 0);
        while <$lanes as $crate::simd::SimdVector>::HAS_32_REGISTERS && $column + 4 * $crate::simd::LANES <= width {
            type $wide = $crate::simd::wide::VectorGroup<$lanes, 4>;
            $body;
            $column += 4 * $crate::simd::LANES;
        }
        while $column + 2 * $crate::simd::LANES <= width {
            type $wide = $crate::simd::wide::VectorGroup<$lanes, 2>;
            $body;
            $column += 2 * $crate::simd::LANES;
        }
        while $column < width {
            type $wide = $crate::simd::wide::VectorGroup<$lanes, 1>;
            $body;
            $column += $crate::simd::LANES;
        }
    }};
}
pub(crate) use for_each_vector_group;

macro_rules! map_strips {
    (|$strip:ident| $value:expr) => {{
        let mut strips = [V::zero(); N];
        for ($strip, slot) in strips.iter_mut().enumerate() {
            *slot = $value;
        }
        VectorGroup(strips)
    }};
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<V: SimdVector, const N: usize> $name for VectorGroup<V, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                map_strips!(|s| self.0[s].$method(other.0[s]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul);

/// The methods mirror those of [`SimdVector`]. Byte and bit-mask rows have one entry per vector.
impl<V: SimdVector, const N: usize> VectorGroup<V, N> {
    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self([V::splat(value); N])
    }

    #[inline(always)]
    pub fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    pub fn load(values: &[f32], column: usize) -> Self {
        if N == 1 {
            return Self([V::load(values, column); N]);
        }
        let values = &values[column..column + N * LANES];
        map_strips!(|s| V::load_full(values, s * LANES))
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], column: usize) {
        if N == 1 {
            return self.0[0].store(values, column);
        }
        let values = &mut values[column..column + N * LANES];
        for (s, strip) in self.0.into_iter().enumerate() {
            strip.store(values, s * LANES);
        }
    }

    #[inline(always)]
    pub fn add_to(self, values: &mut [f32], column: usize) {
        (Self::load(values, column) + self).store(values, column);
    }

    #[inline(always)]
    pub fn load_bytes(bytes: &[[u8; LANES]], column: usize) -> Self {
        let bytes = &bytes[column / LANES..column / LANES + N];
        map_strips!(|s| V::from_bytes(bytes[s]))
    }

    #[inline(always)]
    pub fn store_bytes(self, bytes: &mut [[u8; LANES]], column: usize) {
        for (slot, strip) in bytes[column / LANES..column / LANES + N].iter_mut().zip(&self.0) {
            *slot = strip.to_bytes();
        }
    }

    #[inline(always)]
    pub fn store_positive_mask(self, bits: &mut [u16], column: usize) {
        for (slot, strip) in bits[column / LANES..column / LANES + N].iter_mut().zip(&self.0) {
            *slot = strip.compare_greater(V::zero());
        }
    }

    /// Zeroes the lanes whose bit in `bits` is clear.
    #[inline(always)]
    pub fn apply_mask(self, bits: &[u16], column: usize) -> Self {
        let bits = &bits[column / LANES..column / LANES + N];
        map_strips!(|s| V::zero().masked_add(bits[s], self.0[s]))
    }

    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        map_strips!(|s| self.0[s].mul_add(factor.0[s], term.0[s]))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        map_strips!(|s| self.0[s].max(other.0[s]))
    }

    #[inline(always)]
    pub fn select_greater(self, other: Self, then: Self, otherwise: Self) -> Self {
        map_strips!(|s| self.0[s].select_greater(other.0[s], then.0[s], otherwise.0[s]))
    }

    #[inline(always)]
    pub fn select_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        map_strips!(|s| self.0[s].select_equal(other.0[s], then.0[s], otherwise.0[s]))
    }

    /// Like [`SimdVector::permute`], with a separate start offset and permutation for each vector.
    #[inline(always)]
    pub fn load_permuted_lanes(values: &[f32], permutations: &[(usize, [u8; LANES])], column: usize) -> Self {
        let permutations = &permutations[column / LANES..column / LANES + N];
        map_strips!(|s| V::load_partial(&values[permutations[s].0..]).permute(permutations[s].1))
    }
}
