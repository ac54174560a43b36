//! Attention of a few queries to keys and values that are packed once. Scores are stored as `[query, key]`.

use super::buffer::{Scratch, allocate_uninit};
use super::gemm::{GemmOptions, gemm_with_options};
use super::matrix::{Matrix, MatrixMut};
use super::pack::{PackedLhs, PackedRhs};
use super::tasks::run_tasks;
use crate::Backend;
use crate::simd::math::softmax;
use crate::simd::with_simd;

/// Packed keys and values of one head of one batch item, or `None` if its key length is 0.
pub type PackedHead = Option<[PackedRhs; 2]>;

/// Packs `k` and `v`, which have the same number of rows for each entry of `key_lengths`.
pub fn pack_heads(backend: Backend, k: Matrix, v: Matrix, heads: usize, key_lengths: &[usize]) -> Vec<PackedHead> {
    run_tasks(k.len(), 0..key_lengths.len() * heads, |index| {
        let (item, head, head_size) = (index / heads, index % heads, k.width() / heads);
        let first_row = item * (k.row_count() / key_lengths.len());
        let [k, v] = [k, v].map(|matrix| {
            matrix.slice(first_row..first_row + key_lengths[item], head * head_size..(head + 1) * head_size)
        });
        (k.row_count() > 0).then(|| [PackedRhs::from_transposed(backend, k), PackedRhs::new(backend, v)])
    })
}

pub fn packed_attention(packed: &[PackedHead], q: Matrix, queries: usize, head_size: usize) -> Vec<f32> {
    let mut output = allocate_uninit(q.len());
    let cycles = packed.iter().flatten().map(|[k, _]| k.width * head_size * queries / 8).sum();
    run_tasks(
        cycles,
        MatrixMut::new(&mut output, q.width()).into_tiles(queries.max(1), head_size).enumerate(),
        |(head, mut tile)| {
            let Some([k, v]) = &packed[head] else { return tile.clear() };
            let next_keys = packed.get(head + 1).and_then(Option::as_ref).map_or(&[][..], |[k, _]| &k.words);
            let prefetching = |prefetch_target| GemmOptions { prefetch_target, ..GemmOptions::DEFAULT };
            let (backend, mut scores) = (k.backend, Scratch::allocate_uninit(queries * k.width));
            let q = PackedLhs::new(backend, q.slice(tile.row_range(), tile.column_range()));
            gemm_with_options(&q, k, prefetching(&v.words), &mut MatrixMut::new(&mut scores, k.width));
            with_simd!(backend.isa, |V| {
                for row in scores.chunks_exact_mut(k.width) {
                    softmax::<V>(row, (head_size as f32).sqrt().recip());
                }
            });
            gemm_with_options(
                &PackedLhs::new(backend, Matrix::new(&scores, k.width)),
                v,
                prefetching(next_keys),
                &mut tile,
            );
        },
    );
    output
}
