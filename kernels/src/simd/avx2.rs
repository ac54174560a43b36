//! A 16-lane vector in two 256-bit AVX2 registers.

use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;

use super::portable::Portable;
use super::{LANES, SimdVector};

#[derive(Clone, Copy)]
pub struct Avx2(pub [__m256; 2]);

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
}

macro_rules! intrinsic {
    ($call:expr) => {
        // SAFETY: this type is used only inside `with_simd!`. Masked accesses stay within their slices.
        unsafe { $call }
    };
}

macro_rules! map_halves {
    (|$half:ident| $value:expr) => {{
        let $half = 0;
        let low = cast(intrinsic!($value));
        let $half = 1;
        Avx2([low, cast(intrinsic!($value))])
    }};
}

pub(crate) use {intrinsic, map_halves};

macro_rules! operators {
    ($($name:ident $method:ident $intrinsic:ident),*) => {$(
        impl $name for Avx2 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                map_halves!(|h| $intrinsic(self.0[h], other.0[h]))
            }
        }
    )*};
}
operators!(Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Avx2 {
    #[inline(always)]
    fn compare<const TEST: i32>(self, other: Self) -> Self {
        map_halves!(|h| _mm256_cmp_ps::<TEST>(self.0[h], other.0[h]))
    }

    #[inline(always)]
    fn blend(self, then: Self, otherwise: Self) -> Self {
        map_halves!(|h| _mm256_blendv_ps(otherwise.0[h], then.0[h], self.0[h]))
    }
}

impl SimdVector for Avx2 {
    const HAS_32_REGISTERS: bool = false;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([intrinsic!(_mm256_set1_ps(value)); 2])
    }

    #[inline(always)]
    fn from_array(values: [f32; LANES]) -> Self {
        Self(cast(values))
    }

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        cast(self.0)
    }

    #[inline(always)]
    fn from_bytes(bytes: [u8; LANES]) -> Self {
        let halves: [i64; 2] = cast(bytes);
        map_halves!(|h| _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(halves[h]))))
    }

    #[inline(always)]
    fn to_bytes(self) -> [u8; LANES] {
        let quarters: [__m128i; 4] = cast(map_halves!(|h| _mm256_cvttps_epi32(self.0[h])).0);
        let [a, b, c, d] = quarters;
        cast(intrinsic!(_mm_packus_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d))))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        map_halves!(|h| _mm256_fmadd_ps(self.0[h], factor.0[h], term.0[h]))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        map_halves!(|h| _mm256_max_ps(self.0[h], other.0[h]))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        map_halves!(|h| _mm256_sqrt_ps(self.0[h]))
    }

    #[inline(always)]
    fn select_greater(self, other: Self, then: Self, otherwise: Self) -> Self {
        self.compare::<_CMP_GT_OQ>(other).blend(then, otherwise)
    }

    #[inline(always)]
    fn select_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        self.compare::<_CMP_EQ_OQ>(other).blend(then, otherwise)
    }

    #[inline(always)]
    fn compare_greater(self, other: Self) -> u16 {
        let [low, high] = self.compare::<_CMP_GT_OQ>(other).0;
        intrinsic!(_mm256_movemask_ps(low) | _mm256_movemask_ps(high) << 8) as u16
    }

    #[inline(always)]
    fn masked_add(self, bits: u16, term: Self) -> Self {
        let to_sign: [__m256i; 2] = cast([31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16]);
        let set =
            map_halves!(|h| _mm256_srai_epi32::<31>(_mm256_sllv_epi32(_mm256_set1_epi32(bits.into()), to_sign[h])));
        self + map_halves!(|h| _mm256_and_ps(set.0[h], term.0[h]))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let low = map_halves!(|h| _mm256_unpacklo_ps(self.0[h], other.0[h]));
        let high = map_halves!(|h| _mm256_unpackhi_ps(self.0[h], other.0[h]));
        let first = map_halves!(|h| _mm256_permute2f128_ps::<0x20>(low.0[h], high.0[h]));
        let second = map_halves!(|h| _mm256_permute2f128_ps::<0x31>(low.0[h], high.0[h]));
        (Self([first.0[0], second.0[0]]), Self([first.0[1], second.0[1]]))
    }

    #[inline(always)]
    fn permute(self, lanes: [u8; LANES]) -> Self {
        let halves: [i64; 2] = cast(lanes);
        let lanes = map_halves!(|h| _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(halves[h])));
        let low = map_halves!(|h| _mm256_permutevar8x32_ps(self.0[0], cast(lanes.0[h])));
        let high = map_halves!(|h| _mm256_permutevar8x32_ps(self.0[1], cast(lanes.0[h])));
        lanes.shift_left(28).blend(high, low)
    }

    #[inline(always)]
    fn add_bits(self, other: Self) -> Self {
        map_halves!(|h| _mm256_add_epi32(cast(self.0[h]), cast(other.0[h])))
    }

    #[inline(always)]
    fn mul_bits(self, other: Self) -> Self {
        map_halves!(|h| _mm256_mullo_epi32(cast(self.0[h]), cast(other.0[h])))
    }

    #[inline(always)]
    fn xor_bits(self, other: Self) -> Self {
        map_halves!(|h| _mm256_xor_ps(self.0[h], other.0[h]))
    }

    #[inline(always)]
    fn shift_left(self, count: i32) -> Self {
        map_halves!(|h| _mm256_sll_epi32(cast(self.0[h]), _mm_cvtsi32_si128(count)))
    }

    #[inline(always)]
    fn shift_right(self, count: i32) -> Self {
        map_halves!(|h| _mm256_srl_epi32(cast(self.0[h]), _mm_cvtsi32_si128(count)))
    }

    #[inline(always)]
    fn load_partial(values: &[f32]) -> Self {
        if let Some(whole) = values.first_chunk() {
            return Self::from_array(*whole);
        }
        let inside = Self::splat(values.len() as f32).compare::<_CMP_GT_OQ>(Self::lane_indices());
        map_halves!(|h| _mm256_maskload_ps(values.as_ptr().wrapping_add(8 * h), cast(inside.0[h])))
    }

    /// Avoids masked stores, which are very slow on AMD CPUs.
    #[inline(always)]
    fn store_partial(self, values: &mut [f32]) {
        Portable::from_array(self.to_array()).store_partial(values);
    }
}
