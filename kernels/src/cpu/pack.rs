//! Packed matmul operands, in the data type and memory order that the microkernel reads. *Depth* is the reduction axis.

use std::ops::Range;

use super::buffer::{Scratch, allocate_uninit};
use super::gemm::{PackedType, with_packed_type};
use super::matrix::{Matrix, load_transposed_tile};
use crate::Backend;
use crate::simd::math::dot;
use crate::simd::{LANES, SimdVector, iter_strips, pad_to_lanes, with_simd};

enum PackedWords<'a> {
    Borrowed(&'a [f32]),
    Packed(Scratch),
}

/// The left operand, `[rows, depth]`. An f32 operand is borrowed without packing.
pub struct PackedLhs<'a> {
    pub(super) backend: Backend,
    words: PackedWords<'a>,
    /// Quantisation scale of each row; empty for floating-point types.
    pub(super) scales: Vec<f32>,
    pub(super) rows: usize,
    pub(super) depth: usize,
    /// Row stride and depth stride, in words.
    pub(super) strides: [usize; 2],
}

impl<'a> PackedLhs<'a> {
    pub fn new(backend: Backend, source: Matrix<'a>) -> Self {
        let (words, scales, stride) = if backend.is_f32() {
            (PackedWords::Borrowed(source.as_strided_slice().0), Vec::new(), source.as_strided_slice().1)
        } else {
            let stride = pad_to_lanes(count_depth_words(backend, source.width()));
            let (words, scales) = pack_rows(backend, source, stride);
            (PackedWords::Packed(words), scales, stride)
        };
        Self { backend, words, scales, rows: source.row_count(), depth: source.width(), strides: [stride, 1] }
    }

    /// Packs a `source` of `[depth, rows]`.
    pub fn from_transposed(backend: Backend, source: Matrix<'a>) -> Self {
        let (words, scales, stride) = if backend.is_f32() {
            (PackedWords::Borrowed(source.as_strided_slice().0), Vec::new(), source.as_strided_slice().1)
        } else {
            // A stride of an odd number of cache lines avoids cache set conflicts.
            let stride = pad_to_lanes(source.width()) | LANES;
            let len = stride * count_depth_words(backend, source.row_count());
            let (words, scales) = pack_columns(backend, source, len, [LANES, stride]);
            (PackedWords::Packed(words), scales, stride)
        };
        Self { backend, words, scales, rows: source.width(), depth: source.row_count(), strides: [1, stride] }
    }

    /// Allocates an operand that the caller fills through [`PackedLhs::iter_vectors_mut`].
    pub fn allocate_uninit(backend: Backend, rows: usize, depth: usize) -> Self {
        let stride = pad_to_lanes(count_depth_words(backend, depth));
        assert_eq!(backend, backend.without_quantisation());
        let words = PackedWords::Packed(Scratch::allocate_uninit(rows * stride));
        Self { backend, words, scales: Vec::new(), rows, depth, strides: [stride, 1] }
    }

    /// Iterates over the SIMD vector at index `vector` of each row of an uninitialised operand.
    #[inline(always)]
    pub fn iter_vectors_mut(&mut self, vector: usize) -> impl Iterator<Item = &mut [f32; LANES]> {
        let words: &mut [f32] = match &mut self.words {
            PackedWords::Borrowed(_) => &mut [],
            PackedWords::Packed(words) => words,
        };
        words.as_chunks_mut().0.chunks_exact_mut(self.strides[0] / LANES).map(move |row| &mut row[vector])
    }

    pub(super) fn words(&self) -> &[f32] {
        match &self.words {
            PackedWords::Borrowed(words) => words,
            PackedWords::Packed(words) => words,
        }
    }
}

/// The right operand, `[depth, width]`, packed as strips of 16 columns.
pub struct PackedRhs {
    pub(super) backend: Backend,
    pub(super) words: Scratch,
    /// Quantisation scale of each column, padded to whole strips; empty for floating-point types.
    pub(super) scales: Vec<f32>,
    pub(super) width: usize,
    pub(super) depth: usize,
    pub(super) depth_words: usize,
}

impl PackedRhs {
    pub fn new(backend: Backend, source: Matrix) -> Self {
        let (depth, width) = (source.row_count(), source.width());
        let depth_words = count_depth_words(backend, depth);
        let (words, scales) =
            pack_columns(backend, source, pad_to_lanes(width) * depth_words, [LANES * depth_words, LANES]);
        Self { backend, words, scales, width, depth, depth_words }
    }

    /// Packs a `source` of `[width, depth]`, such as a linear layer's weight.
    pub fn from_transposed(backend: Backend, source: Matrix) -> Self {
        let (width, depth) = (source.row_count(), source.width());
        let depth_words = count_depth_words(backend, depth);
        let (mut words, mut scales) = (Scratch::allocate_uninit(pad_to_lanes(width) * depth_words), Vec::new());
        for (first_column, strip) in iter_strips(width).zip(words.chunks_mut(LANES * depth_words)) {
            let lhs = PackedLhs::new(backend, source.slice_rows(first_column..width.min(first_column + LANES)));
            scales.extend(&lhs.scales);
            scales.resize(pad_to_lanes(scales.len()), 0.0);
            let rows = Matrix::with_stride(lhs.words(), lhs.rows, depth_words, lhs.strides[0]);
            with_simd!(backend.isa, |V| {
                for (column, tile) in iter_strips(depth_words).zip(strip.as_chunks_mut().0.chunks_mut(LANES)) {
                    for (slot, lanes) in tile.iter_mut().zip(load_transposed_tile::<V>(rows, 0, column)) {
                        *slot = lanes.to_array();
                    }
                }
            });
        }
        Self { backend, words, scales, width, depth, depth_words }
    }

    /// Allocates an operand that the caller fills through [`PackedRhs::fill_strip`].
    pub fn allocate_uninit(backend: Backend, depth: usize, width: usize) -> Self {
        let depth_words = count_depth_words(backend, depth);
        let words = Scratch::allocate_uninit(pad_to_lanes(width) * depth_words);
        let scale_count = if backend == backend.without_quantisation() { 0 } else { pad_to_lanes(width) };
        Self { backend, words, scales: vec![1.0; scale_count], width, depth, depth_words }
    }

    /// Sets the quantisation scales of the 16 columns starting at `column` from their sums of squares. Returns the
    /// factors by which the caller of [`PackedRhs::fill_strip`] must multiply each row.
    #[inline(always)]
    pub fn set_scales<V: SimdVector>(&mut self, column: usize, squares: V) -> V {
        let scales = compute_quantisation_scales(squares);
        scales.store(&mut self.scales, column);
        V::splat(1.0) / scales
    }

    /// Fills the 16 columns starting at `column`, calling `load_row` for each depth index in order.
    #[inline(always)]
    pub fn fill_strip<W: PackedType>(&mut self, column: usize, mut load_row: impl FnMut(usize) -> W::Vector) {
        let slots = self.words[column * self.depth_words..][..LANES * self.depth_words].as_chunks_mut().0;
        for (word, slot) in slots.iter_mut().enumerate() {
            let first = load_row(word * W::VALUES_PER_WORD);
            let second = if W::VALUES_PER_WORD == 2 && 2 * word + 1 < self.depth {
                load_row(2 * word + 1)
            } else {
                SimdVector::zero()
            };
            *slot = W::pack_interleaved_values(first, second).to_array();
        }
    }

    /// Returns the memory that `columns` occupy, clamped to the operand.
    pub fn get_memory_range(&self, columns: Range<usize>) -> &[f32] {
        let [start, end] = [columns.start, columns.end].map(|column| (column * self.depth_words).min(self.words.len()));
        &self.words[start..end]
    }

    /// Inverts [`PackedRhs::from_transposed`], up to the rounding of the packed type.
    pub fn unpack(&self) -> Vec<f32> {
        let (values_per_word, extract_value): (usize, fn(f32, usize) -> f32) =
            with_packed_type!(self.backend, |W| (W::VALUES_PER_WORD, W::extract_value as fn(f32, usize) -> f32));
        let value = |column: usize, depth: usize| {
            let word = (column / LANES * self.depth_words + depth / values_per_word) * LANES + column % LANES;
            extract_value(self.words[word], depth % values_per_word) * self.scales.get(column).unwrap_or(&1.0)
        };
        (0..self.width * self.depth).map(|index| value(index / self.depth, index % self.depth)).collect()
    }
}

fn count_depth_words(backend: Backend, depth: usize) -> usize {
    if backend.is_f32() { depth } else { depth.div_ceil(2) }
}

/// Returns the quantisation scales of vectors with the given sums of squares. Each quantised vector has an L2 norm of
/// 32,000, so by the Cauchy-Schwarz inequality no dot product overflows an i32.
#[inline(always)]
fn compute_quantisation_scales<V: SimdVector>(squares: V) -> V {
    V::splat(1e-36).max(squares).sqrt() * V::splat(1.0 / 32_000.0)
}

/// Packs adjacent columns into words, with a row stride of `stride`. Also returns any quantisation scales.
fn pack_rows(backend: Backend, source: Matrix, stride: usize) -> (Scratch, Vec<f32>) {
    let (mut words, mut scales) = (Scratch::allocate_uninit(source.row_count() * stride), Vec::new());
    with_packed_type!(backend, |W| {
        type V = <W as PackedType>::Vector;
        if W::IS_QUANTISED {
            scales = allocate_uninit(source.row_count());
            for (row, squares) in scales.iter_mut().enumerate() {
                *squares = dot::<V>(source.row(row), source.row(row));
            }
            for column in iter_strips(scales.len()) {
                compute_quantisation_scales(V::load(&scales, column)).store(&mut scales, column);
            }
        }
        for (row, target) in words.chunks_exact_mut(stride).enumerate() {
            let (chunks, remainder) = source.row(row).as_chunks::<{ 2 * LANES }>();
            let (target, inverse_scale) =
                (target.as_chunks_mut().0, V::splat(if W::IS_QUANTISED { scales[row].recip() } else { 1.0 }));
            for (values, slot) in chunks.iter().zip(&mut *target) {
                *slot =
                    W::pack_adjacent_values(V::load(values, 0) * inverse_scale, V::load(values, LANES) * inverse_scale)
                        .to_array();
            }
            if let Some(slot) = target.get_mut(chunks.len()) {
                let (first, second) = remainder.split_at(remainder.len().min(LANES));
                // Skip the load if `second` is empty: a masked load of zero lanes would still fetch the next cache
                // line.
                let second = if second.is_empty() { V::zero() } else { V::load_partial(second) };
                *slot =
                    W::pack_adjacent_values(V::load_partial(first) * inverse_scale, second * inverse_scale).to_array();
            }
        }
    });
    (words, scales)
}

/// Packs adjacent rows into words, and returns any quantisation scales. `strides` is the strip stride and the row
/// stride.
fn pack_columns(backend: Backend, source: Matrix, len: usize, strides: [usize; 2]) -> (Scratch, Vec<f32>) {
    let (mut words, mut scales, mut inverse_scales) = (Scratch::allocate_uninit(len), Vec::new(), Vec::new());
    let (slots, [strip_stride, row_stride]) = (words.as_chunks_mut().0, strides.map(|stride| stride / LANES));
    with_packed_type!(backend, |W| {
        type V = <W as PackedType>::Vector;
        if W::IS_QUANTISED {
            for column in iter_strips(source.width()) {
                let mut squares = V::zero();
                for row in 0..source.row_count() {
                    let values = V::load(source.row(row), column);
                    squares = values.mul_add(values, squares);
                }
                scales.extend(compute_quantisation_scales(squares).to_array());
                inverse_scales.push((V::splat(1.0) / compute_quantisation_scales(squares)).to_array());
            }
        }
        for word_row in 0..source.row_count().div_ceil(W::VALUES_PER_WORD) {
            let row = word_row * W::VALUES_PER_WORD;
            let paired = W::VALUES_PER_WORD == 2 && row + 1 < source.row_count();
            let (first, second) = (source.row(row), source.row(row + usize::from(paired)));
            for (strip, column) in iter_strips(first.len()).enumerate() {
                let inverse_scale = if W::IS_QUANTISED { V::from_array(inverse_scales[strip]) } else { V::splat(1.0) };
                let second = if paired { V::load(second, column) } else { V::zero() };
                let pairs = W::pack_interleaved_values(V::load(first, column) * inverse_scale, second * inverse_scale);
                slots[word_row * row_stride + strip * strip_stride] = pairs.to_array();
            }
        }
    });
    (words, scales)
}
