//! Evaluates the positional encoding MLP as a piecewise linear function of the offset.
//!
//! A grid covers the offsets. For the hidden units that are active at a cell's centre, the MLP is a single affine map,
//! which is stored in a table. For an offset in that cell only a few pre-activations change sign, and each adds
//! |pre-activation| times its column of the weight. The result is exact, and needs a fraction of the matmul's FLOPs.

use super::buffer::{Scratch, allocate_uninit};
use super::gemm::{Accumulator, gemm};
use super::linear::MULTIPLY_ADDS_PER_CYCLE;
use super::matrix::{Matrix, MatrixMut, transpose};
use super::pack::{PackedLhs, PackedRhs};
use super::position::{EncodingInputs, apply_first_layer};
use super::tasks::run_tasks;
use crate::simd::{Isa, LANES, SimdVector, iter_strips, pad_to_lanes, prefetch_line, with_simd};

/// Table rows per cell: the coefficients of x, y and z, and the constant term.
const TERMS: usize = 4;
/// Hidden units per word of a bit mask.
const UNITS_PER_WORD: usize = 64;

/// A cubic grid with one cell centred on the origin. The outermost cells are unbounded.
struct Grid {
    cells_per_axis: usize,
    cell_size: f32,
}

impl Grid {
    fn from_offsets(offsets: &[[f32; 3]]) -> Self {
        // Smaller cells need fewer corrections, but a larger table takes longer to build and exceeds the cache.
        let cells_per_axis = ((offsets.len() as f32 / 150.0).cbrt() as usize | 1).min(7);
        let sample = offsets.iter().step_by(offsets.len() / 1024 * 2 + 1);
        let (count, squares) =
            (sample.len() * 3, sample.flatten().map(|coordinate| coordinate * coordinate).sum::<f32>());
        // The grid extends two RMS offsets from the origin along each axis.
        Self { cells_per_axis, cell_size: 4.0 * (squares / count.max(1) as f32).sqrt() / cells_per_axis as f32 }
    }

    fn cell_count(&self) -> usize {
        self.cells_per_axis.pow(3)
    }

    fn get_cell_centre(&self, cell: usize) -> [f32; 3] {
        let steps = [
            cell / self.cells_per_axis / self.cells_per_axis,
            cell / self.cells_per_axis % self.cells_per_axis,
            cell % self.cells_per_axis,
        ];
        steps.map(|step| (step as f32 - (self.cells_per_axis / 2) as f32) * self.cell_size)
    }

    /// Returns the cell index of each offset.
    fn find_cells(&self, isa: Isa, offsets: &[[f32; 3]]) -> Vec<usize> {
        let mut steps = allocate_uninit::<[u8; LANES]>(offsets.as_flattened().len().div_ceil(LANES));
        with_simd!(isa, |V| {
            let (scale, middle, last) =
                (self.cell_size.recip(), self.cells_per_axis as f32 / 2.0, V::splat((self.cells_per_axis - 1) as f32));
            for (start, steps) in iter_strips(3 * offsets.len()).zip(&mut steps) {
                // With this operand order, `max` maps NaN to 0.
                let step =
                    V::load(offsets.as_flattened(), start).mul_add(V::splat(scale), V::splat(middle)).max(V::zero());
                *steps = step.select_greater(last, last, step).to_bytes();
            }
        });
        let steps = &steps.as_flattened().as_chunks::<3>().0[..offsets.len()];
        steps
            .iter()
            .map(|steps| steps.iter().fold(0, |cell, &step| cell * self.cells_per_axis + usize::from(step)))
            .collect()
    }
}

pub struct PiecewiseEncoding<'a> {
    code: &'a EncodingInputs<'a>,
    grid: Grid,
    /// Bit mask of the hidden units that are active at each cell's centre.
    active_units: Vec<u64>,
    /// `[cells * 4, outputs]`, with padded rows.
    table: Scratch,
    /// The transposed weight, `[hidden, outputs]`, with padded rows.
    columns: Scratch,
}

/// For a block of offsets, the hidden units whose sign differs from that at their cell's centre.
struct Corrections {
    cells: Vec<usize>,
    /// Pre-activations of all hidden units, as `[strip, offset]`.
    hidden: Scratch,
    /// Indices of the flipped units, stored as `u32` bit patterns.
    units: Scratch,
    /// End of each offset's range in `units`.
    ends: Vec<usize>,
}

impl<'a> PiecewiseEncoding<'a> {
    pub fn new(encoding: &'a EncodingInputs) -> Self {
        let (backend, grid, width) =
            (encoding.backend.with_f32(), Grid::from_offsets(encoding.offsets), pad_to_lanes(encoding.output_width()));
        let mut columns = Scratch::allocate_uninit(encoding.hidden * width);
        transpose(backend.isa, encoding.weight, MatrixMut::new(&mut columns, width), false);
        let centres: Vec<_> = (0..grid.cell_count()).map(|cell| grid.get_cell_centre(cell)).collect();
        let (active_units, _) = compute_hidden_units(encoding, &centres);
        let weight = PackedRhs::new(backend, Matrix::new(&columns, width));
        let mut table = Scratch::allocate_uninit(grid.cell_count() * TERMS * width);
        run_tasks(
            table.len() * encoding.hidden / MULTIPLY_ADDS_PER_CYCLE,
            MatrixMut::new(&mut table, width).into_bands(16 * TERMS),
            |mut band| {
                let mut first = Scratch::allocate_uninit(band.row_count() * encoding.hidden);
                with_simd!(backend.isa, |V| {
                    for (row, target) in band.row_range().zip(first.chunks_exact_mut(encoding.hidden)) {
                        let active: &[u16] =
                            bytemuck::cast_slice(&active_units[row / TERMS * count_mask_words(encoding)..]);
                        for ((column, strip), &active) in iter_strips(encoding.hidden).zip(&encoding.first).zip(active)
                        {
                            V::zero().masked_add(active, V::from_array(strip[row % TERMS])).store(target, column);
                        }
                    }
                });
                gemm(
                    &PackedLhs::new(backend, Matrix::new(&first, encoding.hidden)),
                    &weight,
                    Accumulator::Zero,
                    &mut band,
                );
                for constant in (TERMS - 1..band.row_count()).step_by(TERMS) {
                    band.row(constant).iter_mut().zip(encoding.bias).for_each(|(value, bias)| *value += bias);
                }
            },
        );
        Self { code: encoding, grid, active_units, table, columns }
    }

    /// Returns the encodings of `offsets`, with rows padded to a multiple of the SIMD width.
    pub fn encode_offsets(&self, offsets: &[[f32; 3]]) -> Scratch {
        let (corrections, width) = (self.compute_corrections(offsets), pad_to_lanes(self.code.output_width()));
        let mut encodings = Scratch::allocate_uninit(offsets.len() * width);
        with_simd!(self.code.backend.isa, |V| {
            let mut column = 0;
            while column < width {
                column += match (width - column) / LANES {
                    18.. if V::HAS_32_REGISTERS => {
                        self.encode_strips::<V, 18>(offsets, &corrections, column, &mut encodings)
                    }
                    12.. if V::HAS_32_REGISTERS => {
                        self.encode_strips::<V, 12>(offsets, &corrections, column, &mut encodings)
                    }
                    6.. => self.encode_strips::<V, 6>(offsets, &corrections, column, &mut encodings),
                    3.. => self.encode_strips::<V, 3>(offsets, &corrections, column, &mut encodings),
                    _ => self.encode_strips::<V, 1>(offsets, &corrections, column, &mut encodings),
                };
            }
        });
        encodings
    }

    fn compute_corrections(&self, offsets: &[[f32; 3]]) -> Corrections {
        /// Unit indices are written in batches of this size, including unused trailing slots, to avoid branch
        /// mispredictions.
        const BATCH: usize = 6;
        let (isa, words) = (self.code.backend.isa, count_mask_words(self.code));
        let (cells, (mut flipped, hidden)) =
            (self.grid.find_cells(isa, offsets), compute_hidden_units(self.code, offsets));
        for word in 0..words {
            for (flipped, cell) in flipped.chunks_exact_mut(words).zip(&cells) {
                flipped[word] ^= self.active_units[cell * words + word];
            }
        }
        let (mut units, mut ends) =
            (Scratch::allocate_uninit(flipped.len() * UNITS_PER_WORD + BATCH), allocate_uninit(offsets.len()));
        with_simd!(isa, |_V| {
            let (units, mut end): (&mut [u32], _) = (bytemuck::cast_slice_mut(&mut units), 0);
            for (flipped, row_end) in flipped.chunks_exact(words).zip(&mut ends) {
                for (first_unit, &(mut flipped)) in (0u32..).step_by(UNITS_PER_WORD).zip(flipped) {
                    let mut next = end;
                    end += flipped.count_ones() as usize;
                    loop {
                        for unit in &mut units[next..next + BATCH] {
                            *unit = first_unit + flipped.trailing_zeros();
                            flipped &= flipped.wrapping_sub(1);
                        }
                        next += BATCH;
                        if next >= end {
                            break;
                        }
                    }
                }
                *row_end = end;
            }
        });
        Corrections { cells, hidden, units, ends }
    }

    /// Computes `STRIPS` strips of every encoding, and returns the number of columns written.
    #[inline(always)]
    fn encode_strips<V: SimdVector, const STRIPS: usize>(
        &self,
        offsets: &[[f32; 3]],
        Corrections { cells, hidden, units, ends }: &Corrections,
        column: usize,
        encodings: &mut [f32],
    ) -> usize {
        let (width, table, columns, hidden) =
            (pad_to_lanes(self.code.output_width()), &self.table[column..], &self.columns[column..], &**hidden);
        let (units, mut start): (&[u32], _) = (bytemuck::cast_slice(units), 0);
        for (row, output_row) in encodings.chunks_exact_mut(width).enumerate() {
            let terms = &table[cells[row] * TERMS * width..];
            let next_terms = &table[cells[(row + 1).min(cells.len() - 1)] * TERMS * width..];
            for term in 0..TERMS {
                for strip in 0..STRIPS {
                    prefetch_line(next_terms.as_ptr().wrapping_add(term * width + strip * LANES));
                }
            }
            let mut sums = [V::zero(); STRIPS];
            add_scaled_values(&mut sums, 1.0, &terms[(TERMS - 1) * width..]);
            for (term, coordinate) in offsets[row].into_iter().enumerate() {
                add_scaled_values(&mut sums, coordinate, &terms[term * width..]);
            }
            for &unit in &units[start..ends[row]] {
                let unit = unit as usize;
                let magnitude = hidden[(unit / LANES * offsets.len() + row) * LANES + unit % LANES].abs();
                add_scaled_values(&mut sums, magnitude, &columns[unit * width..]);
            }
            start = ends[row];
            for (sum, slot) in sums.into_iter().zip(output_row[column..][..STRIPS * LANES].as_chunks_mut().0) {
                *slot = sum.to_array();
            }
        }
        STRIPS * LANES
    }
}

#[inline(always)]
fn add_scaled_values<V: SimdVector, const STRIPS: usize>(sums: &mut [V; STRIPS], factor: f32, values: &[f32]) {
    for (sum, &values) in sums.iter_mut().zip(values[..STRIPS * LANES].as_chunks().0) {
        *sum = V::splat(factor).mul_add(V::from_array(values), *sum);
    }
}

fn count_mask_words(encoding: &EncodingInputs) -> usize {
    encoding.hidden.div_ceil(UNITS_PER_WORD)
}

/// Returns each offset's bit mask of active units, and the pre-activations as `[strip, offset]`.
fn compute_hidden_units(encoding: &EncodingInputs, offsets: &[[f32; 3]]) -> (Vec<u64>, Scratch) {
    let mut active = vec![0; offsets.len() * count_mask_words(encoding)];
    let mut values = Scratch::allocate_uninit(encoding.first.len() * offsets.len() * LANES);
    let (bits, stride): (&mut [u16], _) =
        (bytemuck::cast_slice_mut(&mut active), count_mask_words(encoding) * UNITS_PER_WORD / LANES);
    with_simd!(encoding.backend.isa, |V| {
        for (strip, (&first, values)) in
            encoding.first.iter().zip(values.as_chunks_mut().0.chunks_exact_mut(offsets.len())).enumerate()
        {
            for (row, (&offset, slot)) in offsets.iter().zip(values).enumerate() {
                let value = apply_first_layer::<V>(&first, offset);
                (*slot, bits[row * stride + strip]) = (value.to_array(), value.compare_greater(V::zero()));
            }
        }
    });
    (active, values)
}
