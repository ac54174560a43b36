//! The GEMM that every CPU operator uses: a register-tiled microkernel over packed operands.

use super::matrix::MatrixMut;
use super::pack::{PackedLhs, PackedRhs};
use crate::simd::{LANES, SimdVector, pad_to_lanes, prefetch_line};

/// Maximum number of columns per microkernel call.
pub const PANEL_WIDTH: usize = 3 * LANES;
/// Unroll factor of the depth loop in the 16-register microkernel, which is bound by instruction throughput when a core
/// runs two threads.
const UNROLLED_STEPS: usize = 4;

/// Defines how matmul operands are packed into 32-bit words. It is the only code that depends on the data type.
pub trait PackedType {
    type Vector: SimdVector;
    /// Number of values packed into one word.
    const VALUES_PER_WORD: usize;
    /// Whether values are quantised to integers, with one scale per row of the left operand and column of the right.
    const IS_QUANTISED: bool = false;

    fn multiply_add(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    /// Packs 32 consecutive values into words. With one value per word, `second` is ignored.
    fn pack_adjacent_values(first: Self::Vector, second: Self::Vector) -> Self::Vector;
    /// Packs each lane of `first` with the same lane of `second`. With one value per word, `second` is ignored.
    fn pack_interleaved_values(first: Self::Vector, second: Self::Vector) -> Self::Vector;
    fn extract_value(word: f32, index: usize) -> f32;

    /// Converts an accumulator to f32.
    #[inline(always)]
    fn to_f32(sum: Self::Vector) -> Self::Vector {
        sum
    }
}

impl<V: SimdVector> PackedType for V {
    type Vector = V;
    const VALUES_PER_WORD: usize = 1;

    #[inline(always)]
    fn multiply_add(a: V, b: V, sum: V) -> V {
        a.mul_add(b, sum)
    }

    #[inline(always)]
    fn pack_adjacent_values(first: V, _: V) -> V {
        first
    }

    #[inline(always)]
    fn pack_interleaved_values(first: V, _: V) -> V {
        first
    }

    fn extract_value(word: f32, _: usize) -> f32 {
        word
    }
}

/// Evaluates `|W| body` compiled for the given `Backend`, with `W` as its [`PackedType`].
macro_rules! with_packed_type {
    ($backend:expr, |$word:ident| $body:expr) => {
        match $backend.dtype {
            $crate::backend::ComputeDType::F32 => $crate::simd::with_simd!($backend.isa, |$word| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::backend::ComputeDType::Int16 if $backend.isa == $crate::simd::Isa::Avx512 => {
                $crate::simd::with_target_features!(
                    $word = $crate::cpu::int16_vnni::Int16Vnni,
                    "avx512f,avx512bw,avx512vnni,bmi2",
                    $body
                )
            }
            #[cfg(target_arch = "x86_64")]
            $crate::backend::ComputeDType::Int16 => {
                $crate::simd::with_target_features!($word = $crate::cpu::int16::Int16, "avx2,fma", $body)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::backend::ComputeDType::Bf16 => {
                $crate::simd::with_target_features!(
                    $word = $crate::cpu::bf16::Bf16,
                    "avx512f,avx512bw,avx512bf16,bmi2",
                    $body
                )
            }
        }
    };
}
pub(crate) use with_packed_type;

/// Initial value of the accumulators.
#[derive(Clone, Copy)]
pub enum Accumulator<'a> {
    Zero,
    /// One bias per column of `target`.
    Bias(&'a [f32]),
    /// The current contents of `target`.
    Target,
}

impl Accumulator<'_> {
    pub fn zero_if(is_first: bool) -> Self {
        if is_first { Self::Zero } else { Self::Target }
    }
}

/// Computes `target = init + lhs · rhs` on the calling thread.
pub fn gemm(lhs: &PackedLhs, rhs: &PackedRhs, init: Accumulator, target: &mut MatrixMut) {
    gemm_with_options(lhs, rhs, GemmOptions { init, ..GemmOptions::DEFAULT }, target);
}

#[derive(Clone, Copy)]
pub struct GemmOptions<'a> {
    pub init: Accumulator<'a>,
    /// Column of `rhs` that maps to column 0 of `target`. Must be a multiple of 16.
    pub first_column: usize,
    /// Results are clamped to at least this value; 0 gives a fused ReLU.
    pub lower_bound: f32,
    /// Memory to prefetch during the matmul.
    pub prefetch_target: &'a [f32],
}

impl GemmOptions<'_> {
    pub const DEFAULT: Self =
        Self { init: Accumulator::Zero, first_column: 0, lower_bound: f32::NEG_INFINITY, prefetch_target: &[] };
}

pub fn gemm_with_options(lhs: &PackedLhs, rhs: &PackedRhs, options: GemmOptions, target: &mut MatrixMut) {
    let GemmOptions { init, first_column, lower_bound, prefetch_target } = options;
    let (rows, width) = (target.row_count(), target.width());
    assert!(lhs.backend == rhs.backend && lhs.depth == rhs.depth && lhs.rows == rows);
    assert!(first_column.is_multiple_of(LANES) && first_column + width <= pad_to_lanes(rhs.width));
    let (target, target_stride) = target.as_strided_ptr();
    let (initial, initial_stride) = match init {
        Accumulator::Zero => (None, 0),
        Accumulator::Bias(bias) => (Some(bias[..width].as_ptr()), 0),
        Accumulator::Target => (Some(target.cast_const()), target_stride),
    };
    let task = GemmTask {
        lhs: lhs.words().as_ptr(),
        lhs_strides: lhs.strides,
        rhs: rhs.words[first_column * rhs.depth_words..].as_ptr(),
        lhs_scales: lhs.scales.as_ptr(),
        rhs_scales: rhs.scales.as_ptr().wrapping_add(first_column),
        depth_words: rhs.depth_words,
        initial,
        initial_stride,
        target,
        target_stride,
        rows,
        width,
        lower_bound,
        prefetch_address: prefetch_target.as_ptr().cast(),
        prefetch_stride: size_of_val(prefetch_target),
    };
    // SAFETY: the assertions above checked the operand shapes against `target`.
    with_packed_type!(lhs.backend, |W| unsafe { task.run::<W>() });
}

#[derive(Clone, Copy)]
struct GemmTask {
    lhs: *const f32,
    lhs_strides: [usize; 2],
    rhs: *const f32,
    lhs_scales: *const f32,
    rhs_scales: *const f32,
    depth_words: usize,
    initial: Option<*const f32>,
    initial_stride: usize,
    target: *mut f32,
    target_stride: usize,
    rows: usize,
    width: usize,
    lower_bound: f32,
    /// Next address to prefetch, and the stride in bytes. On entry to `run`, the stride holds the total byte count.
    prefetch_address: *const u8,
    prefetch_stride: usize,
}

/// Repeats `$body` for each `$index` below the constant `$count`, which is at most 8. LLVM does not unroll loops of this
/// size, and keeps an array in registers only if all its indices are constant.
macro_rules! unroll {
    ($index:ident < $count:expr, $body:block) => {
        unroll!($index < $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident < $count:expr, $body:block, $($value:literal)*) => {$(
        if const { $value < $count } {
            let $index = $value % $count;
            $body
        }
    )*};
}

/// Safety of every method: the pointers must be valid for the stored sizes, and `row` and `column` within them.
impl GemmTask {
    #[inline(always)]
    unsafe fn run<W: PackedType>(mut self) {
        if self.prefetch_stride == 0 {
            self.prefetch_address = self.rhs.cast();
        } else {
            let (rows, columns) = if W::Vector::HAS_32_REGISTERS { (8, PANEL_WIDTH) } else { (6, LANES) };
            let steps = self.rows.div_ceil(rows) * self.width.div_ceil(columns) * self.depth_words;
            self.prefetch_stride = self.prefetch_stride.div_ceil(steps.max(1)).min(size_of::<[f32; LANES]>());
        }
        let mut column = 0;
        while column < self.width {
            // SAFETY: each panel covers at most the remaining strips.
            column += unsafe {
                match (self.width - column).div_ceil(LANES) {
                    _ if !W::Vector::HAS_32_REGISTERS => self.compute_panel::<W, 6, 1>(column),
                    1 => self.compute_panel::<W, 8, 1>(column),
                    2 | 4 => self.compute_panel::<W, 8, 2>(column),
                    _ => self.compute_panel::<W, 8, 3>(column),
                }
            };
        }
    }

    /// Computes every row of `STRIPS` strips starting at `column`, and returns the number of columns computed.
    #[inline(always)]
    unsafe fn compute_panel<W: PackedType, const ROWS: usize, const STRIPS: usize>(&mut self, column: usize) -> usize {
        let mut row = 0;
        while row < self.rows {
            // SAFETY: each tile covers at most the remaining rows.
            row += unsafe {
                match self.rows - row {
                    remaining if remaining >= ROWS => self.compute_tile::<W, ROWS, STRIPS>(row, column),
                    5 if STRIPS == 1 => self.compute_tile::<W, 5, STRIPS>(row, column),
                    4.. => self.compute_tile::<W, 4, STRIPS>(row, column),
                    2.. => self.compute_tile::<W, 2, STRIPS>(row, column),
                    _ => self.compute_tile::<W, 1, STRIPS>(row, column),
                }
            };
        }
        STRIPS * LANES
    }

    /// Returns `sums` plus `count * STEPS` depth steps, and advances `operands`.
    #[inline(always)]
    unsafe fn accumulate_products<W: PackedType, const ROWS: usize, const STRIPS: usize, const STEPS: usize>(
        &mut self,
        mut sums: [[W::Vector; STRIPS]; ROWS],
        operands: &mut (*const f32, *const [f32; LANES]),
        [row_stride, depth_stride]: [usize; 2],
        count: usize,
    ) -> [[W::Vector; STRIPS]; ROWS] {
        for _ in 0..count {
            prefetch_line(self.prefetch_address);
            self.prefetch_address = self.prefetch_address.wrapping_add(STEPS * self.prefetch_stride);
            let (lhs, rhs) = *operands;
            // SAFETY: the caller limits the steps to the depth of both operands.
            unsafe {
                unroll!(step < STEPS, {
                    let mut columns = [W::Vector::zero(); STRIPS];
                    for (strip, column) in columns.iter_mut().enumerate() {
                        *column = W::Vector::from_array(*rhs.add(strip * self.depth_words + step));
                    }
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let lhs_value = W::Vector::splat(*lhs.add(row * row_stride + step * depth_stride));
                        for (sum, column) in sums.iter_mut().zip(columns) {
                            *sum = W::multiply_add(lhs_value, column, *sum);
                        }
                    }
                });
            }
            *operands = (lhs.wrapping_add(STEPS * depth_stride), rhs.wrapping_add(STEPS));
        }
        sums
    }

    #[inline(always)]
    unsafe fn compute_tile<W: PackedType, const ROWS: usize, const STRIPS: usize>(
        &mut self,
        row: usize,
        column: usize,
    ) -> usize {
        let mut sums = [[W::Vector::zero(); STRIPS]; ROWS];
        // SAFETY: the tile lies within `target`, and `rhs` is padded to whole strips.
        unsafe {
            for r in 0..ROWS {
                for s in 0..STRIPS {
                    prefetch_line(self.target.add((row + r) * self.target_stride + column + s * LANES));
                }
            }
            let lhs = self.lhs.wrapping_add(row * self.lhs_strides[0]);
            let (operands, mut step_count) =
                (&mut (lhs, self.rhs.add(column * self.depth_words).cast()), self.depth_words);
            if !W::Vector::HAS_32_REGISTERS && ROWS >= 4 {
                let count = step_count / UNROLLED_STEPS;
                step_count %= UNROLLED_STEPS;
                // One of `lhs_strides` is always 1. Passing it as a constant eliminates its address arithmetic.
                sums = match self.lhs_strides {
                    [stride, 1] => {
                        self.accumulate_products::<W, _, _, UNROLLED_STEPS>(sums, operands, [stride, 1], count)
                    }
                    [_, stride] => {
                        self.accumulate_products::<W, _, _, UNROLLED_STEPS>(sums, operands, [1, stride], count)
                    }
                };
            }
            let sums = self.accumulate_products::<W, _, _, 1>(sums, operands, self.lhs_strides, step_count);
            let task = *self;
            if column + STRIPS * LANES <= self.width {
                unroll!(r < ROWS, {
                    for (s, &sum) in sums[r].iter().enumerate() {
                        task.store_sum::<W>(sum, row + r, column + s * LANES, LANES);
                    }
                });
            } else {
                // Indexing a copy keeps `sums` in registers.
                let spilled = std::hint::black_box(sums);
                for (index, &sum) in spilled.as_flattened().iter().enumerate() {
                    let column = column + index % STRIPS * LANES;
                    task.store_sum::<W>(sum, row + index / STRIPS, column, LANES.min(self.width - column));
                }
            }
        }
        ROWS
    }

    /// Applies the scales, the initial value and the lower bound to `sum`, and stores its first `lane_count` lanes.
    #[inline(always)]
    unsafe fn store_sum<W: PackedType>(&self, sum: W::Vector, row: usize, column: usize, lane_count: usize) {
        use std::slice::{from_raw_parts, from_raw_parts_mut};
        let mut sum = W::to_f32(sum);
        // SAFETY: the lanes lie within `target`, and `rhs_scales` is padded to whole strips.
        unsafe {
            if W::IS_QUANTISED {
                let scales = W::Vector::from_array(*self.rhs_scales.add(column).cast());
                sum = sum * scales * W::Vector::splat(*self.lhs_scales.add(row));
            }
            if let Some(initial) = self.initial {
                sum = sum
                    + W::Vector::load(from_raw_parts(initial.add(row * self.initial_stride + column), lane_count), 0);
            }
            let target = from_raw_parts_mut(self.target.add(row * self.target_stride + column), lane_count);
            W::Vector::splat(self.lower_bound).max(sum).store(target, 0);
        }
    }
}
