//! A portable 16-lane f32 vector, so that each operator is written once for every instruction set.
//!
//! Only [`with_simd!`] may name the x86 vector types, because it dispatches on the detected CPU features. Code inside
//! that macro must be inlined into it: use `for` loops and `#[inline(always)]` functions, not closures.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod math;
pub mod portable;
pub mod wide;

use std::ops::{Add, Div, Mul, Sub};

pub const LANES: usize = 16;

/// An instruction set that this CPU supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// Evaluates `$body` in a separate function compiled with `$features`, which the CPU must support, and with `$name`
/// aliased to `$type`. The function is local so that profiles show the operator's name.
#[cfg(target_arch = "x86_64")]
macro_rules! with_target_features {
    ($name:ident = $type:ty, $features:literal, $body:expr) => {{
        #[target_feature(enable = $features)]
        fn run_with_features<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        let body = $crate::simd::annotate_closure(
            #[inline(always)]
            || {
                type $name = $type;
                $body
            },
        );
        // SAFETY: only `Backend::list_cpu_backends` constructs the values that select this code, after feature
        // detection.
        unsafe { run_with_features(body) }
    }};
}

/// Returns `body` unchanged. As a function argument, a closure can carry `#[inline(always)]`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn annotate_closure<R, Body: FnOnce() -> R>(body: Body) -> Body {
    body
}

/// Evaluates `|V| body` compiled for the given [`Isa`], with `V` as its vector type.
macro_rules! with_simd {
    ($isa:expr, |$lanes:ident| $body:expr) => {
        match $isa {
            $crate::simd::Isa::Portable => {
                type $lanes = $crate::simd::portable::Portable;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 => {
                $crate::simd::with_target_features!($lanes = $crate::simd::avx2::Avx2, "avx2,fma,bmi1,popcnt", $body)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 => {
                $crate::simd::with_target_features!(
                    $lanes = $crate::simd::avx512::Avx512,
                    "avx512f,avx512bw,bmi1,bmi2,popcnt",
                    $body
                )
            }
        }
    };
}
pub(crate) use with_simd;
#[cfg(target_arch = "x86_64")]
pub(crate) use with_target_features;

/// Iterates over the first column of each SIMD vector in a row of `width` values.
#[inline(always)]
pub fn iter_strips(width: usize) -> impl Iterator<Item = usize> {
    (0..width.div_ceil(LANES)).map(|strip| strip * LANES)
}

#[inline(always)]
pub fn pad_to_lanes(width: usize) -> usize {
    width.next_multiple_of(LANES)
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch_line<T>(address: *const T) {
    cfg_select! {
        target_arch = "x86_64" => {
            // SAFETY: every x86-64 CPU supports this instruction, and it cannot fault.
            unsafe { std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast()) };
        }
        _ => {
            let _ = address;
        }
    }
}

/// Prefetches every cache line of `values`.
#[inline(always)]
pub fn prefetch(values: &[f32]) {
    for offset in iter_strips(values.len() + 1) {
        prefetch_line(values.as_ptr().wrapping_add(offset));
    }
}

pub trait SimdVector: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// Whether the instruction set has 32 registers of this width.
    const HAS_32_REGISTERS: bool;

    fn splat(value: f32) -> Self;
    fn from_array(values: [f32; LANES]) -> Self;
    fn to_array(self) -> [f32; LANES];
    fn from_bytes(bytes: [u8; LANES]) -> Self;
    /// Converts lanes that hold integers in 0..=255.
    fn to_bytes(self) -> [u8; LANES];

    /// Computes `self * factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Returns the lane-wise maximum, or `other` where either lane is NaN.
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    fn select_greater(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn select_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// Returns a mask whose bit i is set if lane i is greater than that of `other`.
    fn compare_greater(self, other: Self) -> u16;
    /// Adds `term` in the lanes whose bit is set in `bits`.
    fn masked_add(self, bits: u16, term: Self) -> Self;
    /// Interleaves the lanes of `self` and `other`, and returns the low half and the high half.
    fn interleave(self, other: Self) -> (Self, Self);
    /// Returns a vector whose lane i is lane `lanes[i]` of `self`.
    fn permute(self, lanes: [u8; LANES]) -> Self;

    // Wrapping integer arithmetic on the lanes' bit patterns.
    fn add_bits(self, other: Self) -> Self;
    fn mul_bits(self, other: Self) -> Self;
    fn xor_bits(self, other: Self) -> Self;
    fn shift_left(self, count: i32) -> Self;
    fn shift_right(self, count: i32) -> Self;

    /// Loads up to 16 values, zero-padded. Slower than [`SimdVector::load`] on a full vector, but may avoid a branch.
    fn load_partial(values: &[f32]) -> Self;
    fn store_partial(self, values: &mut [f32]);

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn splat_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    /// Loads 16 values starting at `offset`, zero-padded past the end of `values`.
    #[inline(always)]
    fn load(values: &[f32], offset: usize) -> Self {
        let values = &values[offset..];
        match values.first_chunk() {
            Some(chunk) => Self::from_array(*chunk),
            None => Self::load_partial(values),
        }
    }

    /// Loads 16 values starting at `offset`, all of which must be in bounds.
    #[inline(always)]
    fn load_full(values: &[f32], offset: usize) -> Self {
        Self::load(&values[offset..offset + LANES], 0)
    }

    /// Stores the lanes that fit in `values`, starting at `offset`.
    #[inline(always)]
    fn store(self, values: &mut [f32], offset: usize) {
        let values = &mut values[offset..];
        match values.first_chunk_mut() {
            Some(chunk) => *chunk = self.to_array(),
            None => self.store_partial(values),
        }
    }

    #[inline(always)]
    fn add_to(self, values: &mut [f32], offset: usize) {
        (Self::load(values, offset) + self).store(values, offset);
    }

    /// Returns [0, 1, ..., 15].
    #[inline(always)]
    fn lane_indices() -> Self {
        Self::from_bytes([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15])
    }

    /// Keeps the first `count` lanes, and sets the others to `fill_value`.
    #[inline(always)]
    fn fill_tail(self, count: usize, fill_value: f32) -> Self {
        if count >= LANES {
            return self;
        }
        Self::splat(count as f32).select_greater(Self::lane_indices(), self, Self::splat(fill_value))
    }

    #[inline(always)]
    fn relu(self) -> Self {
        Self::zero().max(self)
    }

    #[inline(always)]
    fn reduce_sum(mut self) -> f32 {
        for _ in 0..4 {
            let (low, high) = self.interleave(self);
            self = low + high;
        }
        self.to_array()[0]
    }

    #[inline(always)]
    fn reduce_max(mut self) -> f32 {
        for _ in 0..4 {
            let (low, high) = self.interleave(self);
            self = low.max(high);
        }
        self.to_array()[0]
    }

    #[inline(always)]
    fn transpose(mut rows: [Self; LANES]) -> [Self; LANES] {
        for _ in 0..4 {
            let previous = rows;
            for row in 0..LANES / 2 {
                (rows[2 * row], rows[2 * row + 1]) = previous[row].interleave(previous[row + LANES / 2]);
            }
        }
        rows
    }
}
