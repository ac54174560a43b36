//! The positional encoding e = W·relu(first·[offset, 1]) + b and its gradients, computed per block of centres.

use std::ops::Range;

use super::buffer::Scratch;
use super::elementwise::{add_column_sums, reduce_partial_sums};
use super::gemm::{Accumulator, PackedType, gemm, with_packed_type};
use super::linear::MULTIPLY_ADDS_PER_CYCLE;
use super::matrix::{Matrix, MatrixMut};
use super::pack::{PackedLhs, PackedRhs};
use crate::Backend;
use crate::neighbour_table::{HostNeighbourTable, NONE};
use crate::simd::{LANES, SimdVector, iter_strips, pad_to_lanes, prefetch, with_simd};

/// Neighbours per block, chosen so that their encodings stay in cache until they are consumed.
const BLOCK_NEIGHBOURS: usize = 32;

/// A positional encoding's parameters, and the neighbours that it is evaluated for.
pub struct EncodingInputs<'a> {
    pub backend: Backend,
    pub links: &'a HostNeighbourTable,
    pub offsets: &'a [[f32; 3]],
    /// First layer: for each strip of hidden units, the weights of x, y and z, and the bias.
    pub first: Vec<[[f32; LANES]; 4]>,
    pub hidden: usize,
    /// `[outputs, hidden]`.
    pub weight: Matrix<'a>,
    pub bias: &'a [f32],
}

/// Returns the first layer's pre-activations for one offset.
#[inline(always)]
pub fn apply_first_layer<V: SimdVector>(first: &[[f32; LANES]; 4], [x, y, z]: [f32; 3]) -> V {
    let sum = V::splat(x).mul_add(V::from_array(first[0]), V::from_array(first[3]));
    V::splat(z).mul_add(V::from_array(first[2]), V::splat(y).mul_add(V::from_array(first[1]), sum))
}

/// Packs a first layer of `[hidden, 4]` into the layout of [`EncodingInputs::first`].
pub fn pack_first_layer(first: Matrix) -> Vec<[[f32; LANES]; 4]> {
    let mut strips = vec![[[0.0; LANES]; 4]; first.row_count().div_ceil(LANES)];
    for unit in 0..first.row_count() {
        for (input, &weight) in first.row(unit).iter().enumerate() {
            strips[unit / LANES][input][unit % LANES] = weight;
        }
    }
    strips
}

impl EncodingInputs<'_> {
    #[inline(always)]
    pub fn output_width(&self) -> usize {
        self.bias.len()
    }

    pub fn estimate_cycles(&self) -> usize {
        self.offsets.len() * self.hidden * pad_to_lanes(self.output_width()) / MULTIPLY_ADDS_PER_CYCLE
    }

    /// Returns the number of centres per task of the forward pass.
    pub fn get_centres_per_task(&self) -> usize {
        self.get_centres_per_block() * (192 / self.hidden).max(1) * 8
    }

    /// Returns the number of centres whose encodings are computed together.
    pub fn get_centres_per_block(&self) -> usize {
        (BLOCK_NEIGHBOURS * 96 / self.hidden.max(48) / self.links.k).max(1)
    }

    pub fn slice_offsets(&self, centres: Range<usize>) -> &[[f32; 3]] {
        &self.offsets[centres.start * self.links.k..centres.end * self.links.k]
    }

    /// Prefetches the neighbours' rows of `values` for `centres`, and the offsets of the next block.
    pub fn prefetch_neighbours(&self, centres: Range<usize>, values: Matrix) {
        let next_block = centres.end..self.links.centre_count().min(centres.end + centres.len());
        prefetch(self.slice_offsets(next_block).as_flattened());
        let index = &self.links.index[centres.start * self.links.k..centres.end * self.links.k];
        index.iter().filter(|&&row| row != NONE).for_each(|&row| prefetch(values.row(row as usize)));
    }

    /// Computes the encodings of the neighbours of `centres` by a matmul with `weight` (`[hidden, outputs]`), with rows
    /// padded to the SIMD width. Also prefetches the neighbours' rows of `values`.
    pub fn encode_block(&self, weight: &PackedRhs, centres: Range<usize>, values: Matrix) -> Scratch {
        let offsets = self.slice_offsets(centres.clone());
        self.prefetch_neighbours(centres, values);
        let mut hidden = PackedLhs::allocate_uninit(self.backend, offsets.len(), self.hidden);
        with_packed_type!(self.backend, |W| {
            type V = <W as PackedType>::Vector;
            for (vector, first) in self.first.chunks(W::VALUES_PER_WORD).enumerate() {
                // With an odd number of strips, the second half of the last word is never read.
                let (first, second) = (first[0], first[first.len() - 1]);
                for (slot, &offset) in hidden.iter_vectors_mut(vector).zip(offsets) {
                    let (first, second) =
                        (apply_first_layer::<V>(&first, offset), apply_first_layer::<V>(&second, offset));
                    *slot = W::pack_adjacent_values(first.relu(), second.relu()).to_array();
                }
            }
        });
        let mut encodings = Scratch::allocate_uninit(offsets.len() * pad_to_lanes(self.output_width()));
        let mut bias = self.bias.to_vec();
        bias.resize(pad_to_lanes(bias.len()), 0.0);
        gemm(&hidden, weight, Accumulator::Bias(&bias), &mut MatrixMut::new(&mut encodings, bias.len()));
        encodings
    }

    /// Backpropagates the `gradient` of the encodings of `centres` into `sums`. `weight` is `[outputs, hidden]`.
    pub fn accumulate_gradient(
        &self,
        weight: &PackedRhs,
        centres: Range<usize>,
        gradient: Matrix,
        sums: &mut EncodingGradient,
    ) {
        let (backend, offsets, width) = (self.backend, self.slice_offsets(centres), pad_to_lanes(self.hidden));
        let mut grad_hidden = Scratch::allocate_uninit(offsets.len() * width);
        gemm(
            &PackedLhs::new(backend, gradient),
            weight,
            Accumulator::Zero,
            &mut MatrixMut::new(&mut grad_hidden, width),
        );
        let mut hidden = PackedRhs::allocate_uninit(backend, offsets.len(), self.hidden);
        with_packed_type!(backend, |W| {
            type V = <W as PackedType>::Vector;
            let grad_hidden = &*grad_hidden;
            for (column, &first) in iter_strips(width).zip(&self.first) {
                let mut grad_first = [V::zero(); 4];
                hidden.fill_strip::<W>(
                    column,
                    #[inline(always)]
                    |row| {
                        let value = apply_first_layer::<V>(&first, offsets[row]);
                        let grad =
                            value.select_greater(V::zero(), V::load_full(grad_hidden, row * width + column), V::zero());
                        for (sum, input) in grad_first.iter_mut().zip(offsets[row]) {
                            *sum = grad.mul_add(V::splat(input), *sum);
                        }
                        grad_first[3] = grad_first[3] + grad;
                        value.relu()
                    },
                );
                for (sum, row) in grad_first.into_iter().zip(sums.first.chunks_exact_mut(self.hidden)) {
                    sum.add_to(row, column);
                }
            }
        });
        let mut grad_weight = MatrixMut::new(&mut sums.weight, self.hidden);
        gemm(&PackedLhs::from_transposed(backend, gradient), &hidden, Accumulator::Target, &mut grad_weight);
        add_column_sums(backend.isa, gradient, &mut sums.bias);
    }

    pub fn create_zero_gradient(&self) -> EncodingGradient {
        let zeros = |rows: usize| vec![0.0; rows * self.hidden];
        EncodingGradient { first: zeros(4), weight: zeros(self.output_width()), bias: vec![0.0; self.output_width()] }
    }

    /// Reduces `partial_sums` to the gradients of the first layer, the weight and the bias.
    pub fn reduce_gradients(&self, partial_sums: Vec<EncodingGradient>) -> [Option<Vec<f32>>; 3] {
        let (first, (weight, bias)): (Vec<_>, (Vec<_>, Vec<_>)) = partial_sums
            .into_iter()
            .map(|partial_sum| (partial_sum.first, (partial_sum.weight, partial_sum.bias)))
            .unzip();
        let first = reduce_partial_sums(4 * self.hidden, first);
        let first = (0..first.len()).map(|index| first[index % 4 * self.hidden + index / 4]).collect();
        [
            Some(first),
            Some(reduce_partial_sums(self.output_width() * self.hidden, weight)),
            Some(reduce_partial_sums(self.output_width(), bias)),
        ]
    }

    /// Returns the ReLU bit mask of each neighbour for the `STRIPS` strips starting at `first_strip`.
    pub fn compute_relu_masks<const STRIPS: usize>(
        &self,
        centres: Range<usize>,
        first_strip: usize,
    ) -> Vec<[u16; STRIPS]> {
        let offsets = self.slice_offsets(centres);
        let mut active = vec![[0; STRIPS]; offsets.len()];
        with_simd!(self.backend.isa, |V| {
            for (strip, &first) in self.first[first_strip..].iter().take(STRIPS).enumerate() {
                for (bits, &offset) in active.iter_mut().zip(offsets) {
                    bits[strip] = apply_first_layer::<V>(&first, offset).compare_greater(V::zero());
                }
            }
        });
        active
    }
}

/// A partial sum of the positional encoding's parameter gradients.
pub struct EncodingGradient {
    /// `[4, hidden]`.
    pub first: Vec<f32>,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}
