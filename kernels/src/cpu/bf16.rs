//! bf16 matmul operands on AVX-512. Each 32-bit word packs two values that are adjacent along the reduction axis.

use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::cast;

use super::gemm::PackedType;
use crate::simd::avx512::{self, Avx512};

pub struct Bf16;

pub fn is_supported() -> bool {
    avx512::is_supported() && is_x86_feature_detected!("avx512bf16")
}

impl PackedType for Bf16 {
    type Vector = Avx512;
    const VALUES_PER_WORD: usize = 2;

    #[inline(always)]
    fn multiply_add(a: Avx512, b: Avx512, sum: Avx512) -> Avx512 {
        // SAFETY: this type is used only inside `with_packed_type!`, and both vector types are 512 bits without
        // padding.
        unsafe {
            Avx512(_mm512_dpbf16_ps(sum.0, transmute::<__m512, __m512bh>(a.0), transmute::<__m512, __m512bh>(b.0)))
        }
    }

    #[inline(always)]
    fn pack_adjacent_values(first: Avx512, second: Avx512) -> Avx512 {
        // SAFETY: see `multiply_add`.
        unsafe { Avx512(transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(second.0, first.0))) }
    }

    #[inline(always)]
    fn pack_interleaved_values(first: Avx512, second: Avx512) -> Avx512 {
        const INTERLEAVE: [u16; 32] = [
            0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
            30, 15, 31,
        ];
        // SAFETY: see `multiply_add`.
        unsafe {
            Avx512(cast(_mm512_permutexvar_epi16(cast(INTERLEAVE), cast(Self::pack_adjacent_values(first, second).0))))
        }
    }

    fn extract_value(word: f32, index: usize) -> f32 {
        f32::from_bits(word.to_bits() >> (16 * index) << 16)
    }
}
