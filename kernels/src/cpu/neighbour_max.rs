//! Maximum over neighbours of the value plus the positional encoding.

use std::ops::Range;

use super::buffer::Scratch;
use super::elementwise::add_column_sums;
use super::gather::{Argmax, RunningMax, load_row_or_zero, run_max_reduction};
use super::matrix::Matrix;
use super::piecewise::PiecewiseEncoding;
use super::position::{EncodingGradient, EncodingInputs};
use super::tasks::{get_reduction_task_rows, run_tasks, split_range};
use crate::simd::wide::for_each_vector_group;
use crate::simd::{LANES, SimdVector, pad_to_lanes, with_simd};

/// SIMD vectors of hidden units per task of the backward pass.
const STRIPS: usize = 3;
/// Centres per block of the backward pass, chosen so that their offsets and ReLU masks stay in the L1 cache.
const BLOCK_CENTRES: usize = 48;

pub fn forward(encoding: &EncodingInputs, v: Matrix) -> (Vec<f32>, Argmax) {
    let (links, width, piecewise) = (encoding.links, pad_to_lanes(v.width()), PiecewiseEncoding::new(encoding));
    run_max_reduction(
        links.centre_count(),
        v.width(),
        encoding.get_centres_per_task(),
        encoding.estimate_cycles(),
        |mut band, argmax| {
            let first_centre = band.row_range().start;
            for block in split_range(band.row_count(), encoding.get_centres_per_block()) {
                encoding.prefetch_neighbours(first_centre + block.start..first_centre + block.end, v);
                let encodings = piecewise
                    .encode_offsets(encoding.slice_offsets(first_centre + block.start..first_centre + block.end));
                with_simd!(encoding.backend.isa, |V| {
                    for (local_row, encodings) in block.zip(encodings.chunks_exact(links.k * width)) {
                        for_each_vector_group!(V, v.width(), |W, column| {
                            let mut maximum = RunningMax::new();
                            for (slot, &row) in links.get_neighbours(first_centre + local_row).iter().enumerate() {
                                maximum.update(
                                    load_row_or_zero(v, row, column) + W::load(encodings, slot * width + column),
                                );
                            }
                            maximum.store(band.row(local_row), &mut argmax[local_row * width / LANES..], column);
                        });
                    }
                });
            }
        },
    )
}

/// Returns the gradients of the positional encoding's parameters.
///
/// Only the argmax neighbour of each centre and output has a gradient g. With its homogeneous offset o and its ReLU
/// mask, M[output, input, unit] = Σ over centres of g·o[input]·active[unit] determines the gradients of both layers, so
/// neither the hidden activations nor their gradients are materialised.
pub fn backward(encoding: &EncodingInputs, argmax: &Argmax, gradient: Matrix) -> [Option<Vec<f32>>; 3] {
    let (centres, strip_groups) = (gradient.row_count(), encoding.first.len().div_ceil(STRIPS));
    let centres_per_task = get_reduction_task_rows(centres, (centres / 2).max(256));
    let tasks = split_range(centres, centres_per_task)
        .flat_map(|centres| (0..strip_groups).map(move |index| (centres.clone(), index * STRIPS)));
    let partial_sums = run_tasks(gradient.len() * encoding.hidden / 4, tasks, |(centres, first_strip)| {
        let mut sums = encoding.create_zero_gradient();
        if first_strip == 0 {
            split_range(centres.len(), BLOCK_CENTRES).for_each(|block| {
                let rows = gradient.slice_rows(centres.start + block.start..centres.start + block.end);
                add_column_sums(encoding.backend.isa, rows, &mut sums.bias);
            });
        }
        let moments = accumulate_moments(encoding, argmax, gradient, centres, first_strip);
        add_layer_gradients(encoding, &moments, first_strip, &mut sums);
        sums
    });
    encoding.reduce_gradients(partial_sums)
}

type OutputMoments = [[[f32; LANES]; 4]; STRIPS];

fn accumulate_moments(
    encoding: &EncodingInputs,
    argmax: &Argmax,
    gradient: Matrix,
    centres: Range<usize>,
    first_strip: usize,
) -> Scratch {
    let mut accumulators = Scratch::zeros(encoding.output_width() * size_of::<OutputMoments>() / size_of::<f32>());
    let (slots, row_len) = (encoding.links.k, pad_to_lanes(encoding.output_width()));
    for block in split_range(centres.len(), BLOCK_CENTRES) {
        let block = centres.start + block.start..centres.start + block.end;
        let (active, offsets) =
            (encoding.compute_relu_masks::<STRIPS>(block.clone(), first_strip), encoding.slice_offsets(block.clone()));
        let (argmax, gradient) = (&argmax.as_flattened()[block.start * row_len..], gradient.slice_rows(block));
        with_simd!(encoding.backend.isa, |V| {
            // Without 32 vector registers, process one strip per pass.
            const STRIPS_PER_PASS: usize = if V::HAS_32_REGISTERS { STRIPS } else { 1 };
            for (output, moments) in
                bytemuck::cast_slice_mut::<f32, OutputMoments>(&mut accumulators).iter_mut().enumerate()
            {
                for (chunk_index, moments) in moments.as_chunks_mut::<STRIPS_PER_PASS>().0.iter_mut().enumerate() {
                    let mut sums = [[V::zero(); 4]; STRIPS_PER_PASS];
                    for centre in 0..gradient.row_count() {
                        let argmax_slot = centre * slots + usize::from(argmax[centre * row_len + output]);
                        let (grad, [x, y, z]) = (V::splat(gradient.row(centre)[output]), offsets[argmax_slot]);
                        let terms = [grad * V::splat(x), grad * V::splat(y), grad * V::splat(z), grad];
                        for (sums, &bits) in sums.iter_mut().zip(&active[argmax_slot][chunk_index * STRIPS_PER_PASS..])
                        {
                            for (sum, term) in sums.iter_mut().zip(terms) {
                                *sum = sum.masked_add(bits, term);
                            }
                        }
                    }
                    for (moment, sum) in moments.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                        sum.add_to(moment, 0);
                    }
                }
            }
        });
    }
    accumulators
}

fn add_layer_gradients(encoding: &EncodingInputs, moments: &[f32], first_strip: usize, sums: &mut EncodingGradient) {
    with_simd!(encoding.backend.isa, |V| {
        for (output, moments) in bytemuck::cast_slice::<f32, OutputMoments>(moments).iter().enumerate() {
            for ((strip, first), moments) in encoding.first.iter().enumerate().skip(first_strip).zip(moments) {
                let (column, mut grad_weight) = (strip * LANES, V::zero());
                for (input, grad_first) in sums.first.chunks_exact_mut(encoding.hidden).enumerate() {
                    let moment = V::from_array(moments[input]);
                    grad_weight = moment.mul_add(V::from_array(first[input]), grad_weight);
                    (moment * V::load(encoding.weight.row(output), column)).add_to(grad_first, column);
                }
                grad_weight.store(&mut sums.weight[output * encoding.hidden..][..encoding.hidden], column);
            }
        }
    });
}
