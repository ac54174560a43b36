//! int16 matmul operands on AVX2. Each 32-bit word packs two values that are adjacent along the reduction axis.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::gemm::PackedType;
use crate::simd::SimdVector;
use crate::simd::avx2::{Avx2, intrinsic, map_halves};

pub struct Int16;

impl PackedType for Int16 {
    type Vector = Avx2;
    const VALUES_PER_WORD: usize = 2;
    const IS_QUANTISED: bool = true;

    #[inline(always)]
    fn multiply_add(a: Avx2, b: Avx2, sum: Avx2) -> Avx2 {
        map_halves!(|h| add_products(cast(a.0[h]), cast(b.0[h]), cast(sum.0[h])))
    }

    #[inline(always)]
    fn to_f32(sum: Avx2) -> Avx2 {
        map_halves!(|h| _mm256_cvtepi32_ps(cast(sum.0[h])))
    }

    #[inline(always)]
    fn pack_adjacent_values(first: Avx2, second: Avx2) -> Avx2 {
        let both = [round_to_i32(first).0, round_to_i32(second).0];
        map_halves!(|h| _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(
            cast(both[h][0]),
            cast(both[h][1])
        )))
    }

    #[inline(always)]
    fn pack_interleaved_values(first: Avx2, second: Avx2) -> Avx2 {
        let (low, high) = (round_to_i32(first), round_to_i32(second).shift_left(16));
        map_halves!(|h| _mm256_blend_epi16::<0b1010_1010>(cast(low.0[h]), cast(high.0[h])))
    }

    fn extract_value(word: f32, index: usize) -> f32 {
        cast::<f32, [i16; 2]>(word)[index].into()
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_products(a: __m256i, b: __m256i, sum: __m256i) -> __m256i {
    let mut sum = _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
    // Without this barrier, LLVM reassociates the additions of an unrolled loop and spills the sums.
    // SAFETY: the template has no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags, pure)) };
    sum
}

#[inline(always)]
fn round_to_i32(values: Avx2) -> Avx2 {
    map_halves!(|h| _mm256_cvtps_epi32(values.0[h]))
}
