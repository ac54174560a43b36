//! int16 matmul operands on AVX-512 with VNNI, in the layout of [`Int16`].

use std::arch::x86_64::*;

use bytemuck::cast;

use super::gemm::PackedType;
use super::int16::Int16;
use crate::simd::avx2::intrinsic;
use crate::simd::avx512::{self, Avx512};

pub struct Int16Vnni;

pub fn is_supported() -> bool {
    avx512::is_supported() && is_x86_feature_detected!("avx512vnni")
}

impl PackedType for Int16Vnni {
    type Vector = Avx512;
    const VALUES_PER_WORD: usize = 2;
    const IS_QUANTISED: bool = true;

    #[inline(always)]
    fn multiply_add(a: Avx512, b: Avx512, sum: Avx512) -> Avx512 {
        Avx512(cast(intrinsic!(_mm512_dpwssd_epi32(cast(sum.0), cast(a.0), cast(b.0)))))
    }

    #[inline(always)]
    fn to_f32(sum: Avx512) -> Avx512 {
        Avx512(intrinsic!(_mm512_cvtepi32_ps(cast(sum.0))))
    }

    #[inline(always)]
    fn pack_adjacent_values(first: Avx512, second: Avx512) -> Avx512 {
        Avx512(cast(intrinsic!([
            _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(first.0)),
            _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(second.0))
        ])))
    }

    #[inline(always)]
    fn pack_interleaved_values(first: Avx512, second: Avx512) -> Avx512 {
        const ODD_LANES: u32 = 0xaaaa_aaaa;
        let high = intrinsic!(_mm512_slli_epi32::<16>(_mm512_cvtps_epi32(second.0)));
        Avx512(cast(intrinsic!(_mm512_mask_blend_epi16(ODD_LANES, _mm512_cvtps_epi32(first.0), high))))
    }

    fn extract_value(word: f32, index: usize) -> f32 {
        Int16::extract_value(word, index)
    }
}
