//! Sparse convolutions on the CPU: gather, GEMM and scatter-add per kernel offset, over cache-sized blocks of rows.

use super::buffer::{Scratch, allocate_uninit};
use super::elementwise::reduce_partial_sums;
use super::gemm::{Accumulator, gemm};
use super::linear::MULTIPLY_ADDS_PER_CYCLE;
use super::matrix::{Matrix, MatrixMut};
use super::pack::{PackedLhs, PackedRhs};
use super::tasks::{get_reduction_task_rows, run_tasks};
use crate::Backend;
use crate::neighbour_table::NONE;
use crate::simd::{Isa, SimdVector, iter_strips, with_simd};

const BLOCK_ROWS: usize = 256;

/// The (output row, input row) pairs of one block of a neighbour table, grouped by kernel offset.
pub struct Block {
    /// Start of each offset's pairs, followed by the total pair count.
    starts: Vec<usize>,
    /// Row indices relative to the block's first row.
    local_rows: Vec<u32>,
    source_rows: Vec<u32>,
}

impl Block {
    /// Splits a `table` of `[rows, offset_count]` into blocks.
    pub fn from_table(table: &[u32], offset_count: usize) -> Vec<Self> {
        run_tasks(table.len(), table.chunks(BLOCK_ROWS * offset_count), |table| {
            let len = table.iter().filter(|&&row| row != NONE).count() + 1;
            let (mut block, mut end) =
                (Self { starts: vec![0], local_rows: vec![0; len], source_rows: vec![0; len] }, 0);
            for offset in 0..offset_count {
                // Branchless compaction: a `NONE` entry is written and then overwritten, which avoids branch
                // mispredictions.
                for (local_row, &source_row) in (0..).zip(table[offset..].iter().step_by(offset_count)) {
                    (block.local_rows[end], block.source_rows[end]) = (local_row, source_row);
                    end += usize::from(source_row != NONE);
                }
                block.starts.push(end);
            }
            block
        })
    }

    /// Iterates over the offsets that have pairs, with their local rows and source rows.
    fn iter_offsets(&self) -> impl Iterator<Item = (usize, &[u32], &[u32])> {
        let spans = self
            .starts
            .array_windows()
            .map(|&[start, end]| start..end)
            .enumerate()
            .filter(|(_, span)| !span.is_empty());
        spans.map(|(offset, span)| (offset, &self.local_rows[span.clone()], &self.source_rows[span]))
    }
}

fn estimate_cycles(blocks: &[Block], inputs: usize, outputs: usize) -> usize {
    blocks.iter().map(|block| block.local_rows.len()).sum::<usize>() * inputs * outputs / MULTIPLY_ADDS_PER_CYCLE
}

fn gather_rows<'a>(isa: Isa, source: Matrix, rows: &[u32], buffer: &'a mut [f32]) -> Matrix<'a> {
    let (width, buffer) = (source.width(), &mut buffer[..rows.len() * source.width()]);
    with_simd!(isa, |V| {
        for (&row, target) in rows.iter().zip(buffer.chunks_exact_mut(width)) {
            for column in iter_strips(width) {
                V::load(source.row(row as usize), column).store(target, column);
            }
        }
    });
    Matrix::new(buffer, width)
}

/// Computes `target[rows] += input · weight`.
fn matmul_scatter_add(input: Matrix, weight: &PackedRhs, rows: &[u32], target: &mut [f32], buffer: &mut [f32]) {
    let (width, product) = (weight.width, &mut buffer[..rows.len() * weight.width]);
    gemm(&PackedLhs::new(weight.backend, input), weight, Accumulator::Zero, &mut MatrixMut::new(product, width));
    with_simd!(weight.backend.isa, |V| {
        for (&row, terms) in rows.iter().zip(product.chunks_exact(width)) {
            let sums = &mut target[row as usize * width..][..width];
            for column in iter_strips(width) {
                V::load(terms, column).add_to(sums, column);
            }
        }
    });
}

/// `weights` holds one `[inputs, outputs]` matrix per offset, and `blocks` covers the `row_count` output rows.
pub fn forward(x: Matrix, weights: &[PackedRhs], blocks: &[Block], row_count: usize) -> Vec<f32> {
    let (isa, inputs, outputs) = (weights[0].backend.isa, x.width(), weights[0].width);
    let mut output = allocate_uninit(row_count * outputs);
    run_tasks(
        estimate_cycles(blocks, inputs, outputs),
        output.chunks_mut(BLOCK_ROWS * outputs).zip(blocks),
        |(sums, block)| {
            let [mut gathered, mut product] =
                [inputs, outputs].map(|width| Scratch::allocate_uninit(BLOCK_ROWS * width));
            sums.fill(0.0);
            for (offset, local_rows, source_rows) in block.iter_offsets() {
                matmul_scatter_add(
                    gather_rows(isa, x, source_rows, &mut gathered),
                    &weights[offset],
                    local_rows,
                    sums,
                    &mut product,
                );
            }
        },
    );
    output
}

/// Inputs of the backward pass. A gradient is computed only if the operand that it depends on is `Some`.
pub struct Backward<'a> {
    pub backend: Backend,
    /// Row count and width of x.
    pub size: [usize; 2],
    /// Blocks that cover the rows of x.
    pub blocks: &'a [Block],
    /// Maps each offset index of `blocks` to an offset index of the kernel.
    pub offsets: Vec<usize>,
    /// One `[outputs, inputs]` matrix per kernel offset; required for the gradient of x.
    pub weights: Option<&'a [PackedRhs]>,
    /// Required for the gradient of the kernel.
    pub x: Option<Matrix<'a>>,
}

impl Backward<'_> {
    /// Returns the gradients of x and of the kernel.
    pub fn run(&self, gradient: Matrix) -> [Option<Vec<f32>>; 2] {
        let ([rows, inputs], outputs, blocks_per_task) =
            (self.size, gradient.width(), get_reduction_task_rows(self.blocks.len(), 1));
        let mut grad_x = self.weights.map(|_| allocate_uninit(rows * inputs));
        let mut bands = grad_x.iter_mut().flat_map(|grad_x| grad_x.chunks_mut(blocks_per_task * BLOCK_ROWS * inputs));
        let tasks = self
            .blocks
            .chunks(blocks_per_task)
            .enumerate()
            .map(|(band, blocks)| (band * blocks_per_task, blocks, bands.next()));
        let partial_sums =
            run_tasks(2 * estimate_cycles(self.blocks, inputs, outputs), tasks, |(first_block, blocks, grad_x)| {
                self.run_band(first_block, blocks, gradient, grad_x.unwrap_or_default())
            });
        [grad_x, self.x.map(|_| reduce_partial_sums(self.offsets.len() * inputs * outputs, partial_sums))]
    }

    /// Writes `grad_x` for the blocks starting at `first_block`, and returns their partial sum of the kernel's
    /// gradient.
    fn run_band(&self, first_block: usize, blocks: &[Block], gradient: Matrix, grad_x: &mut [f32]) -> Vec<f32> {
        let (backend, [rows, inputs], outputs) = (self.backend, self.size, gradient.width());
        let mut grad_kernel = vec![0.0; self.x.map_or(0, |_| self.offsets.len() * inputs * outputs)];
        let [mut input_buffer, mut grad_rows] =
            [inputs, outputs].map(|width| Scratch::allocate_uninit(BLOCK_ROWS * width));
        let mut grad_blocks = grad_x.chunks_mut(BLOCK_ROWS * inputs);
        for (block_index, block) in (first_block..).zip(blocks) {
            let sums = grad_blocks.next().unwrap_or_default();
            sums.fill(0.0);
            for (offset, local_rows, source_rows) in block.iter_offsets() {
                let (offset, grad_rows) =
                    (self.offsets[offset], gather_rows(backend.isa, gradient, source_rows, &mut grad_rows));
                if let Some(weights) = self.weights {
                    matmul_scatter_add(grad_rows, &weights[offset], local_rows, sums, &mut input_buffer);
                }
                if let Some(x) = self.x {
                    let x = gather_rows(
                        backend.isa,
                        x.slice_rows(block_index * BLOCK_ROWS..rows),
                        local_rows,
                        &mut input_buffer,
                    );
                    let sum = &mut grad_kernel[offset * inputs * outputs..][..inputs * outputs];
                    let (lhs, rhs) = (PackedLhs::from_transposed(backend, x), PackedRhs::new(backend, grad_rows));
                    gemm(&lhs, &rhs, Accumulator::Target, &mut MatrixMut::new(sum, outputs));
                }
            }
        }
        grad_kernel
    }
}
