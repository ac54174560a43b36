//! Strided views of row-major matrices.

use std::marker::PhantomData;
use std::ops::Range;

use super::tasks::{get_block_rows, split_range};
use crate::simd::{Isa, LANES, SimdVector, iter_strips, with_simd};

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    width: usize,
    stride: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f32], width: usize) -> Self {
        Self::with_stride(values, values.len() / width, width, width)
    }

    pub fn with_stride(values: &'a [f32], rows: usize, width: usize, stride: usize) -> Self {
        assert!(rows == 0 || (rows - 1) * stride + width <= values.len());
        Self { values, rows, width, stride }
    }

    #[inline(always)]
    pub fn row_count(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn len(&self) -> usize {
        self.rows * self.width
    }

    /// Returns the underlying slice, from the first element, and the row stride.
    pub fn as_strided_slice(&self) -> (&'a [f32], usize) {
        (self.values, self.stride)
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [f32] {
        assert!(row < self.rows);
        // SAFETY: `with_stride` checked that every row lies within `values`.
        unsafe { std::slice::from_raw_parts(self.values.as_ptr().add(row * self.stride), self.width) }
    }

    /// Returns the memory that `rows` occupy, clamped to the matrix.
    pub fn get_memory_range(&self, rows: Range<usize>) -> &'a [f32] {
        &self.values[(rows.start * self.stride).min(self.values.len())..(rows.end * self.stride).min(self.values.len())]
    }

    pub fn slice(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.width);
        let values = self.values.get(rows.start * self.stride + columns.start..).unwrap_or_default();
        Self::with_stride(values, rows.len(), columns.len(), self.stride)
    }

    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        self.slice(rows, 0..self.width)
    }
}

/// A mutable matrix view. It can be split into disjoint tiles for different threads; each records its row and column
/// range.
pub struct MatrixMut<'a> {
    start: *mut f32,
    rows: Range<usize>,
    columns: Range<usize>,
    stride: usize,
    borrowed: PhantomData<&'a mut [f32]>,
}

// SAFETY: like `&mut [f32]`, a view has exclusive access to its elements.
unsafe impl Send for MatrixMut<'_> {}

impl<'a> MatrixMut<'a> {
    pub fn new(values: &'a mut [f32], width: usize) -> Self {
        let rows = 0..values.len() / width;
        Self { start: values.as_mut_ptr(), rows, columns: 0..width, stride: width, borrowed: PhantomData }
    }

    #[inline(always)]
    pub fn row_count(&self) -> usize {
        self.rows.end - self.rows.start
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.columns.end - self.columns.start
    }

    /// Returns this view's row range in the parent matrix.
    #[inline(always)]
    pub fn row_range(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn column_range(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// Returns the pointer to the first element, and the row stride.
    pub fn as_strided_ptr(&mut self) -> (*mut f32, usize) {
        (self.start, self.stride)
    }

    /// Returns the row at an index relative to this view.
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.row_count());
        // SAFETY: the row is within this view, which is mutably borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride), self.width()) }
    }

    pub fn slice(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        self.slice_with_aliasing(rows, columns)
    }

    pub fn slice_rows(&mut self, rows: Range<usize>) -> MatrixMut<'_> {
        self.slice_with_aliasing(rows, 0..self.width())
    }

    /// Splits the view into tiles of at most `rows` by `width`, in row-major order.
    pub fn into_tiles(self, rows: usize, width: usize) -> impl Iterator<Item = Self> {
        let total_width = self.width();
        let tile_ranges = split_range(self.row_count(), rows)
            .flat_map(move |r| split_range(total_width, width).map(move |c| (r.clone(), c)));
        tile_ranges.map(move |(rows, columns)| self.slice_with_aliasing(rows, columns))
    }

    /// Splits the view into full-width tiles of at most `rows` rows.
    pub fn into_bands(self, rows: usize) -> impl Iterator<Item = Self> {
        let width = self.width();
        self.into_tiles(rows, width)
    }

    /// Splits the view into cache-sized bands for row-wise operators.
    pub fn into_blocks(self) -> impl Iterator<Item = Self> {
        let rows = get_block_rows(self.width());
        self.into_bands(rows)
    }

    pub fn clear(&mut self) {
        (0..self.row_count()).for_each(|row| self.row(row).fill(0.0));
    }

    /// Returns an aliasing sub-view. Callers must ensure that views in use at the same time are disjoint.
    fn slice_with_aliasing(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.row_count());
        assert!(columns.start <= columns.end && columns.end <= self.width());
        Self {
            start: self.start.wrapping_add(rows.start * self.stride + columns.start),
            rows: self.rows.start + rows.start..self.rows.start + rows.end,
            columns: self.columns.start + columns.start..self.columns.start + columns.end,
            ..*self
        }
    }
}

/// Loads and transposes the 16 x 16 tile at (`first_row`, `column`), zero-padded outside the matrix.
#[inline(always)]
pub fn load_transposed_tile<V: SimdVector>(source: Matrix, first_row: usize, column: usize) -> [V; LANES] {
    let mut tile = [V::zero(); LANES];
    for (row, lanes) in (first_row..source.row_count()).zip(&mut tile) {
        *lanes = V::load(source.row(row), column);
    }
    V::transpose(tile)
}

/// Writes the transpose of `source` to `target`, or accumulates it if `accumulate` is set. The remaining lanes of each
/// row's last vector receive zeros.
pub fn transpose(isa: Isa, source: Matrix, mut target: MatrixMut, accumulate: bool) {
    with_simd!(isa, |V| {
        for first_row in iter_strips(source.row_count()) {
            for column in iter_strips(source.width()) {
                for (row, lanes) in (column..source.width()).zip(load_transposed_tile::<V>(source, first_row, column)) {
                    if accumulate {
                        lanes.add_to(target.row(row), first_row)
                    } else {
                        lanes.store(target.row(row), first_row)
                    }
                }
            }
        }
    });
}
