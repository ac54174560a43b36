//! Attention on the CPU, computed per head and per block of queries.
//!
//! A block's scores are stored as `[key, query]`, so the softmax reduces over rows without horizontal SIMD sums, and
//! the head dimension is never the vectorised axis. The backward pass recomputes the scores.

use std::ops::Range;

use super::buffer::{Scratch, allocate_uninit};
use super::elementwise::Mask;
use super::gemm::{Accumulator, PackedType, gemm, with_packed_type};
use super::linear::MULTIPLY_ADDS_PER_CYCLE;
use super::matrix::{Matrix, MatrixMut, transpose};
use super::pack::{PackedLhs, PackedRhs};
use super::tasks::{run_tasks, split_range};
use crate::Backend;
use crate::simd::math::{dot, exp, ln};
use crate::simd::{LANES, SimdVector, iter_strips, pad_to_lanes, with_simd};

/// Keys per block of the backward pass, chosen so that their scores and gradients stay in cache.
const BACKWARD_KEYS: usize = 192;

#[derive(Clone)]
pub struct Plan {
    pub backend: Backend,
    pub heads: usize,
    pub head_size: usize,
    pub queries: usize,
    pub keys: usize,
    /// Number of unmasked keys in each batch item.
    pub key_lengths: Vec<usize>,
    /// Number of consecutive batch items that share one bias.
    pub items_per_bias: usize,
    pub causal: bool,
    pub dropout: Option<Mask>,
}

pub struct Inputs<'a> {
    pub plan: &'a Plan,
    pub q: Matrix<'a>,
    pub k: Matrix<'a>,
    pub v: Matrix<'a>,
    pub bias: Option<Matrix<'a>>,
}

/// One attention head of one batch item.
#[derive(Clone, Copy)]
struct Head<'a> {
    inputs: &'a Inputs<'a>,
    item: usize,
    head: usize,
}

/// Output buffers for one head's gradients.
struct HeadGradients<'a> {
    q: MatrixMut<'a>,
    k: MatrixMut<'a>,
    v: MatrixMut<'a>,
}

impl Inputs<'_> {
    fn estimate_cycles(&self) -> usize {
        2 * self.q.len() * self.plan.keys / MULTIPLY_ADDS_PER_CYCLE + self.k.len()
    }

    fn iter_heads(&self) -> impl Iterator<Item = Head<'_>> {
        let heads = self.plan.heads;
        (0..self.plan.key_lengths.len() * heads).map(move |index| Head {
            inputs: self,
            item: index / heads,
            head: index % heads,
        })
    }

    /// Returns the output and the log-sum-exp of the scores for each batch item, head and query.
    pub fn forward(&self) -> (Vec<f32>, Vec<f32>) {
        let Plan { heads, head_size, queries, .. } = *self.plan;
        let (mut output, mut log_sum_exps) =
            (allocate_uninit(self.q.len()), allocate_uninit(self.q.row_count() * heads));
        let tiles = MatrixMut::new(&mut output, self.q.width()).into_tiles(queries.max(1), head_size);
        let tasks = self.iter_heads().zip(tiles).zip(log_sum_exps.chunks_mut(queries.max(1)));
        run_tasks(self.estimate_cycles(), tasks, |((head, output), log_sum_exps)| head.forward(output, log_sum_exps));
        (output, log_sum_exps)
    }

    /// Returns the gradients of q, k and v, and that of the bias if `needs_grad_bias` is set.
    pub fn backward(
        &self,
        output: Matrix,
        log_sum_exps: &[f32],
        gradient: Matrix,
        needs_grad_bias: bool,
    ) -> [Option<Vec<f32>>; 4] {
        let Plan { heads, head_size, queries, keys, items_per_bias, .. } = *self.plan;
        let mut grad_bias = self.bias.filter(|_| needs_grad_bias).map(|bias| vec![0.0; bias.len()]);
        if gradient.row_count() == 0 {
            return [Some(Vec::new()), Some(vec![0.0; self.k.len()]), Some(vec![0.0; self.v.len()]), grad_bias];
        }
        let [mut q, mut k, mut v] = [self.q, self.k, self.v].map(|input| allocate_uninit(input.len()));
        // Heads that accumulate into the same bias gradient run in one task.
        let items_per_task = if grad_bias.is_some() { items_per_bias } else { 1 };
        let mut tasks: Vec<Vec<_>> =
            (0..self.plan.key_lengths.len() / items_per_task * heads).map(|_| Vec::new()).collect();
        let tiles = |values, rows| MatrixMut::new(values, self.q.width()).into_tiles(rows, head_size);
        let targets = tiles(&mut q, queries).zip(tiles(&mut k, keys)).zip(tiles(&mut v, keys));
        for ((head, ((q, k), v)), log_sum_exps) in self.iter_heads().zip(targets).zip(log_sum_exps.chunks(queries)) {
            tasks[head.item / items_per_task * heads + head.head].push((head, log_sum_exps, HeadGradients { q, k, v }));
        }
        let mut bias_parts = grad_bias.iter_mut().flat_map(|values| MatrixMut::new(values, keys).into_bands(queries));
        run_tasks(
            3 * self.estimate_cycles(),
            tasks.into_iter().map(|task| (task, bias_parts.next())),
            |(task, mut grad_bias)| {
                for (head, log_sum_exps, targets) in task {
                    head.backward(
                        head.slice_queries(output),
                        log_sum_exps,
                        head.slice_queries(gradient),
                        targets,
                        grad_bias.as_mut(),
                    );
                }
            },
        );
        drop(bias_parts);
        [Some(q), Some(k), Some(v), grad_bias]
    }
}

/// Scores of a block of keys and queries, with rows padded to a multiple of the SIMD width.
struct Scores {
    dot_products: Scratch,
    /// Sum of the bias and the causal mask.
    additive_mask: Option<Scratch>,
    width: usize,
    scale: f32,
}

impl Scores {
    #[inline(always)]
    fn load_logits<V: SimdVector>(dot_products: &[f32], additive_mask: Option<&[f32]>, scale: f32, offset: usize) -> V {
        match additive_mask {
            Some(additive_mask) => {
                V::load_full(dot_products, offset).mul_add(V::splat(scale), V::load_full(additive_mask, offset))
            }
            None => V::load_full(dot_products, offset) * V::splat(scale),
        }
    }
}

/// Packed operands and gradient accumulator of one query block, reused for every key block of the backward pass.
struct QueryBlock {
    range: Range<usize>,
    q: [PackedRhs; 2],
    gradient: [PackedRhs; 2],
    /// Gradient of q, as `[head_size, query]`.
    grad_q: Scratch,
}

impl<'a> Head<'a> {
    fn column_range(&self) -> Range<usize> {
        self.head * self.inputs.plan.head_size..(self.head + 1) * self.inputs.plan.head_size
    }

    fn slice_queries<'m>(&self, matrix: Matrix<'m>) -> Matrix<'m> {
        matrix.slice(
            self.item * self.inputs.plan.queries..(self.item + 1) * self.inputs.plan.queries,
            self.column_range(),
        )
    }

    fn slice_keys(&self, matrix: Matrix<'a>) -> Matrix<'a> {
        let first_row = self.item * self.inputs.plan.keys;
        matrix.slice(first_row..first_row + self.inputs.plan.key_lengths[self.item], self.column_range())
    }

    fn iter_query_blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let queries = self.inputs.plan.queries;
        split_range(queries, if queries <= 64 { 64 } else { 48 })
    }

    /// Returns the flat index of a score, which seeds its dropout mask.
    #[inline(always)]
    fn get_score_index(&self, key: usize, query: usize) -> usize {
        let plan = self.inputs.plan;
        ((self.item * plan.heads + self.head) * plan.keys + key) * plan.queries + query
    }

    fn compute_scores(&self, k: &PackedLhs, keys: Range<usize>, q: &PackedRhs, queries: Range<usize>) -> Scores {
        let (plan, width) = (self.inputs.plan, pad_to_lanes(queries.len()));
        let mut dot_products = Scratch::allocate_uninit(keys.len() * width);
        gemm(k, q, Accumulator::Zero, &mut MatrixMut::new(&mut dot_products, width));
        let mut additive_mask = self.inputs.bias.map(|bias| {
            let first_row = (self.item / plan.items_per_bias * plan.heads + self.head) * plan.queries;
            let bias_block = bias.slice(first_row + queries.start..first_row + queries.end, keys.clone());
            let mut additive_mask = Scratch::allocate_uninit(dot_products.len());
            transpose(plan.backend.isa, bias_block, MatrixMut::new(&mut additive_mask, width), false);
            additive_mask
        });
        if plan.causal {
            let additive_mask = additive_mask.get_or_insert_with(|| Scratch::zeros(dot_products.len()));
            for (key, row) in keys.zip(additive_mask.chunks_mut(width)) {
                let masked_query_count = (key + plan.queries).saturating_sub(plan.keys + queries.start);
                row[..masked_query_count.min(width)].fill(f32::NEG_INFINITY);
            }
        }
        Scores { dot_products, additive_mask, width, scale: (plan.head_size as f32).sqrt().recip() }
    }

    fn forward(&self, mut output: MatrixMut, log_sum_exps: &mut [f32]) {
        let Plan { backend, head_size, dropout, .. } = *self.inputs.plan;
        let (q, k, v) =
            (self.slice_queries(self.inputs.q), self.slice_keys(self.inputs.k), self.slice_keys(self.inputs.v));
        let (keys, k, v) = (k.row_count(), PackedLhs::new(backend, k), PackedLhs::from_transposed(backend, v));
        for queries in self.iter_query_blocks() {
            let q = PackedRhs::from_transposed(backend, q.slice_rows(queries.clone()));
            let Scores { mut dot_products, additive_mask, width, scale } =
                self.compute_scores(&k, 0..keys, &q, queries.clone());
            let mut weights = PackedRhs::allocate_uninit(backend, keys, width);
            let mut sums = [[0.0; LANES]; 4];
            with_packed_type!(backend, |W| {
                type V = <W as PackedType>::Vector;
                let (dot_products, additive_mask) = (&mut *dot_products, additive_mask.as_deref());
                for (column, total) in iter_strips(width).zip(&mut sums) {
                    let mut row_max = [V::splat(f32::MIN); 2];
                    for key in 0..keys {
                        let logits = Scores::load_logits(dot_products, additive_mask, scale, key * width + column);
                        row_max = [row_max[1], row_max[0].max(logits)];
                    }
                    let (row_max, mut sum) = (row_max[0].max(row_max[1]), V::splat(f32::MIN_POSITIVE));
                    // Quantisation requires the weights' norm, which takes a second pass. It is used only without
                    // dropout.
                    if W::IS_QUANTISED {
                        let mut squares = V::zero();
                        for key in 0..keys {
                            let offset = key * width + column;
                            let weight =
                                exp(Scores::load_logits::<V>(dot_products, additive_mask, scale, offset) - row_max);
                            (sum, squares) = (sum + weight, weight.mul_add(weight, squares));
                            weight.store(&mut dot_products[offset..offset + LANES], 0);
                        }
                        let factors = weights.set_scales(column, squares);
                        weights.fill_strip::<W>(
                            column,
                            #[inline(always)]
                            |key| V::load_full(dot_products, key * width + column) * factors,
                        );
                    } else {
                        weights.fill_strip::<W>(
                            column,
                            #[inline(always)]
                            |key| {
                                let weight = exp(Scores::load_logits::<V>(
                                    dot_products,
                                    additive_mask,
                                    scale,
                                    key * width + column,
                                ) - row_max);
                                sum = sum + weight;
                                match dropout {
                                    Some(mask) => {
                                        weight * mask.compute_factors(self.get_score_index(key, queries.start + column))
                                    }
                                    None => weight,
                                }
                            },
                        );
                    }
                    (row_max + ln(sum)).store(&mut log_sum_exps[queries.clone()], column);
                    *total = sum.to_array();
                }
            });
            let mut weighted_values = Scratch::allocate_uninit(head_size * width);
            gemm(&v, &weights, Accumulator::Zero, &mut MatrixMut::new(&mut weighted_values, width));
            with_simd!(backend.isa, |V| {
                for (column, sum) in iter_strips(width).zip(sums) {
                    let inverse_sum = V::splat(1.0) / V::from_array(sum);
                    for row in weighted_values.chunks_exact_mut(width) {
                        (V::load_full(row, column) * inverse_sum).store(row, column);
                    }
                }
            });
            let weighted_values = Matrix::with_stride(&weighted_values, head_size, queries.len(), width);
            transpose(backend.isa, weighted_values, output.slice_rows(queries), false);
        }
    }

    fn backward(
        &self,
        output: Matrix,
        log_sum_exps: &[f32],
        gradient: Matrix,
        mut targets: HeadGradients,
        mut grad_bias: Option<&mut MatrixMut>,
    ) {
        let Plan { backend, head_size, dropout, .. } = *self.inputs.plan;
        let (q, k, v) =
            (self.slice_queries(self.inputs.q), self.slice_keys(self.inputs.k), self.slice_keys(self.inputs.v));
        // For each query, dot(output, gradient): the softmax-weighted mean of the attention weights' gradients.
        let mut means = allocate_uninit::<f32>(q.row_count());
        with_simd!(backend.isa, |V| {
            for (query, mean) in means.iter_mut().enumerate() {
                *mean = dot::<V>(output.row(query), gradient.row(query));
            }
        });
        let pack_both_layouts =
            |rows: Matrix| [PackedRhs::from_transposed(backend, rows), PackedRhs::new(backend, rows)];
        let block = |range: Range<usize>| QueryBlock {
            q: pack_both_layouts(q.slice_rows(range.clone())),
            gradient: pack_both_layouts(gradient.slice_rows(range.clone())),
            grad_q: Scratch::zeros(head_size * pad_to_lanes(range.len())),
            range,
        };
        let mut blocks: Vec<QueryBlock> = self.iter_query_blocks().map(block).collect();
        for keys in split_range(k.row_count(), BACKWARD_KEYS) {
            let (k, v) = (k.slice_rows(keys.clone()), PackedLhs::new(backend, v.slice_rows(keys.clone())));
            let (k, k_transposed) = (PackedLhs::new(backend, k), PackedLhs::from_transposed(backend, k));
            let [mut grad_k, mut grad_v] =
                [(); 2].map(|()| Scratch::allocate_uninit(keys.len() * pad_to_lanes(head_size)));
            for QueryBlock { range: queries, q, gradient, grad_q } in &mut blocks {
                let Scores { dot_products: mut weights, additive_mask, width, scale } =
                    self.compute_scores(&k, keys.clone(), &q[0], queries.clone());
                let mut grad_scores = Scratch::allocate_uninit(weights.len());
                gemm(&v, &gradient[0], Accumulator::Zero, &mut MatrixMut::new(&mut grad_scores, width));
                with_simd!(backend.isa, |V| {
                    let (weights, grad_scores, additive_mask) =
                        (&mut *weights, &mut *grad_scores, additive_mask.as_deref());
                    for column in iter_strips(width) {
                        let log_sum_exp = V::load(&log_sum_exps[queries.clone()], column);
                        let mean = V::load(&means[queries.clone()], column);
                        for (row, key) in keys.clone().enumerate() {
                            let offset = row * width + column;
                            let weight =
                                exp(Scores::load_logits::<V>(weights, additive_mask, scale, offset) - log_sum_exp);
                            let dropped_weight = match dropout {
                                Some(mask) => {
                                    weight * mask.compute_factors(self.get_score_index(key, queries.start + column))
                                }
                                None => weight,
                            };
                            (dropped_weight * V::load_full(grad_scores, offset) - weight * mean)
                                .store(grad_scores, offset);
                            dropped_weight.store(weights, offset);
                        }
                    }
                });
                let [weights, grad_scores] = [&weights, &grad_scores]
                    .map(|values| Matrix::with_stride(values, keys.len(), queries.len(), width));
                let init = Accumulator::zero_if(queries.start == 0);
                gemm(
                    &PackedLhs::new(backend, weights),
                    &gradient[1],
                    init,
                    &mut MatrixMut::new(&mut grad_v, pad_to_lanes(head_size)),
                );
                gemm(
                    &PackedLhs::new(backend, grad_scores),
                    &q[1],
                    init,
                    &mut MatrixMut::new(&mut grad_k, pad_to_lanes(head_size)),
                );
                gemm(
                    &k_transposed,
                    &PackedRhs::new(backend, grad_scores),
                    Accumulator::Target,
                    &mut MatrixMut::new(grad_q, width),
                );
                if let Some(grad_bias) = &mut grad_bias {
                    transpose(backend.isa, grad_scores, grad_bias.slice(queries.clone(), keys.clone()), true);
                }
            }
            self.copy_scaled_rows(
                Matrix::new(&grad_k, pad_to_lanes(head_size)),
                true,
                targets.k.slice_rows(keys.clone()),
            );
            self.copy_scaled_rows(Matrix::new(&grad_v, pad_to_lanes(head_size)), false, targets.v.slice_rows(keys));
        }
        for target in [&mut targets.k, &mut targets.v] {
            target.slice_rows(k.row_count()..self.inputs.plan.keys).clear();
        }
        for QueryBlock { range, grad_q, .. } in blocks {
            let mut rows = Scratch::allocate_uninit(range.len() * pad_to_lanes(head_size));
            let grad_q = Matrix::with_stride(&grad_q, head_size, range.len(), pad_to_lanes(range.len()));
            transpose(backend.isa, grad_q, MatrixMut::new(&mut rows, pad_to_lanes(head_size)), false);
            self.copy_scaled_rows(Matrix::new(&rows, pad_to_lanes(head_size)), true, targets.q.slice_rows(range));
        }
    }

    /// Copies the padded rows of `source` to `target`, multiplied by 1/√head_size if `scaled` is set.
    fn copy_scaled_rows(&self, source: Matrix, scaled: bool, mut target: MatrixMut) {
        let scale = if scaled { (target.width() as f32).sqrt().recip() } else { 1.0 };
        with_simd!(self.inputs.plan.backend.isa, |V| {
            for row in 0..source.row_count() {
                for column in iter_strips(source.width()) {
                    (V::load_full(source.row(row), column) * V::splat(scale)).store(target.row(row), column);
                }
            }
        });
    }
}
