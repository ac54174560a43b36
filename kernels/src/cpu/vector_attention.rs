//! Grouped vector attention on the CPU: the query-key relations that give the logits, and the softmax-weighted sum.

use std::ops::Range;

use super::buffer::{Scratch, allocate_uninit};
use super::gather::{load_row_or_zero, scatter_add, sum_over_references};
use super::gemm::{Accumulator, gemm};
use super::matrix::{Matrix, MatrixMut};
use super::pack::{PackedLhs, PackedRhs};
use super::position::EncodingInputs;
use super::tasks::{get_reduction_task_rows, run_tasks, split_range};
use crate::neighbour_table::NONE;
use crate::simd::math::exp;
use crate::simd::wide::{VectorGroup, for_each_vector_group};
use crate::simd::{LANES, SimdVector, iter_strips, pad_to_lanes, with_simd};

/// Computes `keys[j] - queries[i] + e[i, j]`, with one row per neighbour.
pub fn relations_forward(encoding: &EncodingInputs, keys: Matrix, queries: Matrix) -> Vec<f32> {
    let (links, width, weight) =
        (encoding.links, keys.width(), PackedRhs::from_transposed(encoding.backend, encoding.weight));
    let mut output = allocate_uninit(links.index.len() * width);
    run_tasks(
        encoding.estimate_cycles(),
        MatrixMut::new(&mut output, width).into_bands(encoding.get_centres_per_task() * links.k),
        |mut band| {
            let first_centre = band.row_range().start / links.k;
            for block in split_range(band.row_count() / links.k, encoding.get_centres_per_block()) {
                let encodings =
                    encoding.encode_block(&weight, first_centre + block.start..first_centre + block.end, keys);
                with_simd!(encoding.backend.isa, |V| {
                    for (local_row, encodings) in block.zip(encodings.chunks_exact(links.k * pad_to_lanes(width))) {
                        for_each_vector_group!(V, width, |W, column| {
                            let query = W::load(queries.row(first_centre + local_row), column);
                            for (slot, &row) in links.get_neighbours(first_centre + local_row).iter().enumerate() {
                                let relation = load_row_or_zero(keys, row, column) - query
                                    + W::load(encodings, slot * pad_to_lanes(width) + column);
                                relation.store(band.row(local_row * links.k + slot), column);
                            }
                        });
                    }
                });
            }
        },
    );
    output
}

/// Returns the gradients of the keys, the queries and the encoding. `rows` holds the key and query row counts.
pub fn relations_backward(encoding: &EncodingInputs, gradient: Matrix, rows: [usize; 2]) -> [Option<Vec<f32>>; 5] {
    let (links, width, isa) = (encoding.links, gradient.width(), encoding.backend.isa);
    let weight = &PackedRhs::new(encoding.backend, encoding.weight);
    let mut grad_queries = vec![0.0; rows[1] * width];
    let centres = MatrixMut::new(&mut grad_queries[..links.centre_count() * width], width);
    let partial_sums = run_tasks(
        2 * encoding.estimate_cycles(),
        centres.into_bands(get_reduction_task_rows(links.centre_count(), 256)),
        |mut band| {
            let (first, mut sums) = (band.row_range().start, encoding.create_zero_gradient());
            for block in split_range(band.row_count(), 2 * encoding.get_centres_per_block()) {
                let centres = first + block.start..first + block.end;
                let gradient = gradient.slice_rows(centres.start * links.k..centres.end * links.k);
                encoding.accumulate_gradient(weight, centres, gradient, &mut sums);
                with_simd!(isa, |V| {
                    for (centre, local_row) in block.enumerate() {
                        for column in iter_strips(width) {
                            let mut sum = V::zero();
                            for slot in 0..links.k {
                                sum = sum - V::load(gradient.row(centre * links.k + slot), column);
                            }
                            sum.store(band.row(local_row), column);
                        }
                    }
                });
            }
            sums
        },
    );
    let [first, weight, bias] = encoding.reduce_gradients(partial_sums);
    [Some(scatter_add(isa, links, gradient, rows[0])), Some(grad_queries), first, weight, bias]
}

/// Computes Σ over neighbours j of `softmax(logits)[j, group of c] * (v[j, c] + e[j, c])`.
pub struct NeighbourAttention<'a> {
    code: &'a EncodingInputs<'a>,
    v: Matrix<'a>,
    groups: usize,
    /// For each strip of channels: its first group, and each lane's group relative to that one.
    lanes: Vec<(usize, [u8; LANES])>,
}

impl<'a> NeighbourAttention<'a> {
    pub fn new(encoding: &'a EncodingInputs, v: Matrix<'a>, groups: usize) -> Self {
        let group_size = v.width() / groups;
        let strip = |column: usize| {
            (
                column / group_size,
                std::array::from_fn(|lane| ((column + lane) / group_size - column / group_size) as u8),
            )
        };
        Self { code: encoding, v, groups, lanes: iter_strips(v.width()).map(strip).collect() }
    }

    /// Broadcasts one neighbour's per-group `weights` to the channels starting at `column`.
    #[inline(always)]
    fn broadcast_weights<V: SimdVector, const N: usize>(&self, weights: &[f32], column: usize) -> VectorGroup<V, N> {
        VectorGroup::load_permuted_lanes(weights, &self.lanes, column)
    }

    /// Computes the softmax over each centre's slots, including those of missing neighbours.
    fn softmax(&self, logits: Matrix, centres: Range<usize>, mut weights: MatrixMut) {
        let slots = self.code.links.k;
        with_simd!(self.code.backend.isa, |V| {
            let (logits, mut slot_values) = (logits, vec![V::zero(); slots]);
            for (local_row, centre) in centres.enumerate() {
                for column in iter_strips(self.groups) {
                    let (mut maximum, mut sum) = (V::splat(f32::MIN), V::zero());
                    for (slot, value) in slot_values.iter_mut().enumerate() {
                        *value = V::load_partial(&logits.row(centre * slots + slot)[column..]);
                        maximum = maximum.max(*value);
                    }
                    for value in &mut slot_values {
                        *value = exp(*value - maximum);
                        sum = sum + *value;
                    }
                    let inverse_sum = V::splat(1.0) / sum;
                    for (slot, &value) in slot_values.iter().enumerate() {
                        (value * inverse_sum).store_partial(&mut weights.row(local_row * slots + slot)[column..]);
                    }
                }
            }
        });
    }

    /// Returns the output, and the softmax of `logits`.
    pub fn forward(&self, logits: Matrix) -> (Vec<f32>, Vec<f32>) {
        let (encoding, links, width, groups) = (self.code, self.code.links, self.v.width(), self.groups);
        let weight = PackedRhs::from_transposed(encoding.backend, encoding.weight);
        let (mut output, mut softmax) = (allocate_uninit(links.centre_count() * width), allocate_uninit(logits.len()));
        let bands = MatrixMut::new(&mut output, width).into_bands(encoding.get_centres_per_task());
        run_tasks(
            encoding.estimate_cycles(),
            bands.zip(softmax.chunks_mut(encoding.get_centres_per_task() * links.k * groups)),
            |(mut band, softmax)| {
                self.softmax(logits, band.row_range(), MatrixMut::new(softmax, groups));
                let (first_centre, softmax) = (band.row_range().start, Matrix::new(softmax, groups));
                for block in split_range(band.row_count(), encoding.get_centres_per_block()) {
                    let encodings =
                        encoding.encode_block(&weight, first_centre + block.start..first_centre + block.end, self.v);
                    with_simd!(encoding.backend.isa, |V| {
                        for (local_row, encodings) in block.zip(encodings.chunks_exact(links.k * pad_to_lanes(width))) {
                            for_each_vector_group!(V, width, |W, column| {
                                let mut sum = W::zero();
                                for (slot, &row) in links.get_neighbours(first_centre + local_row).iter().enumerate() {
                                    if row != NONE {
                                        let value = W::load(self.v.row(row as usize), column)
                                            + W::load(encodings, slot * pad_to_lanes(width) + column);
                                        sum = value.mul_add(
                                            self.broadcast_weights(softmax.row(local_row * links.k + slot), column),
                                            sum,
                                        );
                                    }
                                }
                                sum.store(band.row(local_row), column);
                            });
                        }
                    });
                }
            },
        );
        (output, softmax)
    }

    /// Returns the gradients of v, the logits and the encoding's parameters.
    pub fn backward(&self, softmax: Matrix, gradient: Matrix) -> [Option<Vec<f32>>; 5] {
        let (encoding, links, width) = (self.code, self.code.links, self.v.width());
        let (weight, backward_weight) = (
            PackedRhs::from_transposed(encoding.backend, encoding.weight),
            PackedRhs::new(encoding.backend, encoding.weight),
        );
        let mut grad_logits = allocate_uninit(softmax.len());
        let bands = MatrixMut::new(&mut grad_logits, self.groups)
            .into_bands(get_reduction_task_rows(links.centre_count(), 256) * links.k);
        let partial_sums = run_tasks(3 * encoding.estimate_cycles(), bands, |mut band| {
            let (first, mut sums) = (band.row_range().start / links.k, encoding.create_zero_gradient());
            for block in split_range(band.row_count() / links.k, encoding.get_centres_per_block()) {
                let centres = first + block.start..first + block.end;
                let mut encodings = encoding.encode_block(&weight, centres.clone(), self.v);
                let grad_logits = band.slice_rows(block.start * links.k..block.end * links.k);
                let rows = grad_logits.row_count();
                self.block_backward(centres.clone(), softmax, gradient, &mut encodings, grad_logits);
                encoding.accumulate_gradient(
                    &backward_weight,
                    centres,
                    Matrix::with_stride(&encodings, rows, width, pad_to_lanes(width)),
                    &mut sums,
                );
            }
            sums
        });
        let grad_v =
            sum_over_references!(encoding.backend.isa, links, self.v.row_count(), width, |W, centre, slot, column| {
                W::load(gradient.row(centre), column)
                    * self.broadcast_weights(softmax.row(centre * links.k + slot), column)
            });
        let [first, weight, bias] = encoding.reduce_gradients(partial_sums);
        [Some(grad_v), Some(grad_logits), first, weight, bias]
    }

    /// Overwrites `encodings` with their gradients, and writes the gradients of the logits.
    fn block_backward(
        &self,
        centres: Range<usize>,
        softmax: Matrix,
        gradient: Matrix,
        encodings: &mut [f32],
        mut grad_logits: MatrixMut,
    ) {
        let (links, width, backend) = (self.code.links, pad_to_lanes(self.v.width()), self.code.backend);
        let mut products = Scratch::zeros(encodings.len());
        with_simd!(backend.isa, |V| {
            for (local_row, centre) in centres.clone().enumerate() {
                for_each_vector_group!(V, self.v.width(), |W, column| {
                    let grad = W::load(gradient.row(centre), column);
                    for (slot, &row) in links.get_neighbours(centre).iter().enumerate() {
                        let (offset, mut grad_encoding) = ((local_row * links.k + slot) * width + column, W::zero());
                        if row != NONE {
                            grad_encoding = grad * self.broadcast_weights(softmax.row(centre * links.k + slot), column);
                            let value = W::load(self.v.row(row as usize), column) + W::load(encodings, offset);
                            (grad_encoding * value).store(&mut products, offset);
                        }
                        grad_encoding.store(encodings, offset);
                    }
                });
            }
        });
        // Sum the channels of each group by a matmul with a 0/1 membership matrix.
        let mut membership = PackedRhs::allocate_uninit(backend.with_f32(), self.v.width(), self.groups);
        let mut group_sums = Scratch::allocate_uninit(grad_logits.row_count() * pad_to_lanes(self.groups));
        with_simd!(backend.isa, |V| {
            for column in iter_strips(self.groups) {
                let lane_groups = V::lane_indices() + V::splat(column as f32);
                membership.fill_strip::<V>(
                    column,
                    #[inline(always)]
                    |channel| {
                        let (first, lanes) = &self.lanes[channel / LANES];
                        let group = first + usize::from(lanes[channel % LANES]);
                        lane_groups.select_equal(V::splat(group as f32), V::splat(1.0), V::zero())
                    },
                );
            }
        });
        let products = Matrix::with_stride(&products, grad_logits.row_count(), self.v.width(), width);
        let mut target = MatrixMut::new(&mut group_sums, pad_to_lanes(self.groups));
        gemm(&PackedLhs::new(backend.with_f32(), products), &membership, Accumulator::Zero, &mut target);
        with_simd!(backend.isa, |V| {
            let group_sums = Matrix::new(&group_sums, pad_to_lanes(self.groups));
            for (local_row, centre) in centres.enumerate() {
                for column in iter_strips(self.groups) {
                    let (rows, mut sum) = (local_row * links.k..(local_row + 1) * links.k, V::zero());
                    for row in rows.clone() {
                        sum = sum + V::load_full(group_sums.row(row), column);
                    }
                    for (slot, row) in rows.enumerate() {
                        let weight = V::load(softmax.row(centre * links.k + slot), column);
                        (V::load_full(group_sums.row(row), column) - weight * sum).store(grad_logits.row(row), column);
                    }
                }
            }
        });
    }
}
