//! A 16-lane vector in one AVX-512 register.

use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;

use super::{LANES, SimdVector};

#[derive(Clone, Copy)]
pub struct Avx512(pub __m512);

pub fn is_supported() -> bool {
    super::avx2::is_supported()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("bmi2")
}

macro_rules! intrinsic {
    ($call:expr) => {
        // SAFETY: this type is used only inside `with_simd!`. Masked accesses stay within their slices.
        unsafe { $call }
    };
}

macro_rules! operators {
    ($($name:ident $method:ident $intrinsic:ident),*) => {$(
        impl $name for Avx512 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(intrinsic!($intrinsic(self.0, other.0)))
            }
        }
    )*};
}
operators!(Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

#[inline(always)]
fn create_prefix_mask(count: usize) -> __mmask16 {
    ((1u32 << count.min(LANES)) - 1) as __mmask16
}

impl SimdVector for Avx512 {
    const HAS_32_REGISTERS: bool = true;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(intrinsic!(_mm512_set1_ps(value)))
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
        Self(intrinsic!(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(cast(bytes)))))
    }

    #[inline(always)]
    fn to_bytes(self) -> [u8; LANES] {
        cast(intrinsic!(_mm512_cvtepi32_epi8(_mm512_cvttps_epi32(self.0))))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(intrinsic!(_mm512_fmadd_ps(self.0, factor.0, term.0)))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(intrinsic!(_mm512_max_ps(self.0, other.0)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(intrinsic!(_mm512_sqrt_ps(self.0)))
    }

    #[inline(always)]
    fn select_greater(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self(intrinsic!(_mm512_mask_blend_ps(self.compare_greater(other), otherwise.0, then.0)))
    }

    #[inline(always)]
    fn select_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self(intrinsic!(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0), otherwise.0, then.0)))
    }

    #[inline(always)]
    fn compare_greater(self, other: Self) -> u16 {
        intrinsic!(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, other.0))
    }

    #[inline(always)]
    fn masked_add(self, bits: u16, term: Self) -> Self {
        Self(intrinsic!(_mm512_mask_add_ps(self.0, bits, self.0, term.0)))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let low: [u32; LANES] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
        let high: [u32; LANES] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
        (
            Self(intrinsic!(_mm512_permutex2var_ps(self.0, cast(low), other.0))),
            Self(intrinsic!(_mm512_permutex2var_ps(self.0, cast(high), other.0))),
        )
    }

    #[inline(always)]
    fn permute(self, lanes: [u8; LANES]) -> Self {
        Self(intrinsic!(_mm512_permutexvar_ps(_mm512_cvtepu8_epi32(cast(lanes)), self.0)))
    }

    #[inline(always)]
    fn add_bits(self, other: Self) -> Self {
        Self(cast(intrinsic!(_mm512_add_epi32(cast(self.0), cast(other.0)))))
    }

    #[inline(always)]
    fn mul_bits(self, other: Self) -> Self {
        Self(cast(intrinsic!(_mm512_mullo_epi32(cast(self.0), cast(other.0)))))
    }

    #[inline(always)]
    fn xor_bits(self, other: Self) -> Self {
        Self(cast(intrinsic!(_mm512_xor_si512(cast(self.0), cast(other.0)))))
    }

    #[inline(always)]
    fn shift_left(self, count: i32) -> Self {
        Self(cast(intrinsic!(_mm512_sll_epi32(cast(self.0), _mm_cvtsi32_si128(count)))))
    }

    #[inline(always)]
    fn shift_right(self, count: i32) -> Self {
        Self(cast(intrinsic!(_mm512_srl_epi32(cast(self.0), _mm_cvtsi32_si128(count)))))
    }

    #[inline(always)]
    fn load_partial(values: &[f32]) -> Self {
        Self(intrinsic!(_mm512_maskz_loadu_ps(create_prefix_mask(values.len()), values.as_ptr())))
    }

    #[inline(always)]
    fn store_partial(self, values: &mut [f32]) {
        intrinsic!(_mm512_mask_storeu_ps(values.as_mut_ptr(), create_prefix_mask(values.len()), self.0));
    }
}
