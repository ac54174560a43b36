//! Row-wise normalisation on the CPU: layer norm and log-softmax.

use super::buffer::allocate_uninit;
use super::elementwise::reduce_partial_sums;
use super::matrix::{Matrix, MatrixMut};
use super::tasks::{get_block_rows, run_tasks};
use crate::simd::math::{exp, log_sum_exp, reduce_sum};
use crate::simd::{Isa, SimdVector, iter_strips, with_simd};

/// Tensors that the layer norm saves for its backward pass.
pub struct Normalised {
    values: Vec<f32>,
    inverse_stds: Vec<f32>,
}

/// Computes the layer norm of `x + residual`. The normalised values are saved only if `save_for_backward` is set.
pub fn forward(
    isa: Isa,
    x: Matrix,
    residual: Option<Matrix>,
    scale_shift: Matrix,
    eps: f32,
    save_for_backward: bool,
) -> (Vec<f32>, Normalised) {
    let (width, block) = (x.width(), get_block_rows(x.width()));
    let (mut output, mut inverse_stds) = (allocate_uninit(x.len()), allocate_uninit(x.row_count()));
    let mut values = allocate_uninit(if save_for_backward { x.len() } else { 0 });
    let mut saved = MatrixMut::new(&mut values, width).into_bands(block);
    let tasks = MatrixMut::new(&mut output, width).into_bands(block).zip(inverse_stds.chunks_mut(block));
    run_tasks(
        2 * x.len(),
        tasks.map(move |task| (task, saved.next())),
        |((mut block, block_inverse_stds), mut saved)| {
            with_simd!(isa, |V| {
                for (local_row, row) in block.row_range().enumerate() {
                    let (output, mut total) = (block.row(local_row), V::zero());
                    for column in iter_strips(width) {
                        let mut value = V::load(x.row(row), column);
                        if let Some(residual) = residual {
                            value = value + V::load(residual.row(row), column);
                        }
                        value.store(output, column);
                        total = total + value;
                    }
                    let (mean, mut squares) = (V::splat(total.reduce_sum() / width as f32), V::zero());
                    for column in iter_strips(width) {
                        let deviation = (V::load(output, column) - mean).fill_tail(width - column, 0.0);
                        squares = deviation.mul_add(deviation, squares);
                    }
                    block_inverse_stds[local_row] = (squares.reduce_sum() / width as f32 + eps).sqrt().recip();
                    let inverse_std = V::splat(block_inverse_stds[local_row]);
                    for column in iter_strips(width) {
                        let value = (V::load(output, column) - mean) * inverse_std;
                        if let Some(saved) = &mut saved {
                            value.store(saved.row(local_row), column);
                        }
                        value
                            .mul_add(V::load(scale_shift.row(0), column), V::load(scale_shift.row(1), column))
                            .store(output, column);
                    }
                }
            })
        },
    );
    (output, Normalised { values, inverse_stds })
}

/// Replaces the output gradient with the input gradient in place, and returns the gradient of the scale and shift.
pub fn backward(isa: Isa, normalised: &Normalised, scale: &[f32], gradient: &mut [f32]) -> Vec<f32> {
    let (width, values) = (scale.len(), Matrix::new(&normalised.values, scale.len()));
    let partial_sums = run_tasks(2 * values.len(), MatrixMut::new(gradient, width).into_blocks(), |mut block| {
        let mut grad_scale_shift = vec![0.0; 2 * width];
        let (grad_scale, grad_shift) = grad_scale_shift.split_at_mut(width);
        with_simd!(isa, |V| {
            for (local_row, row) in block.row_range().enumerate() {
                let (gradient, values) = (block.row(local_row), values.row(row));
                let (mut total, mut dot_product) = (V::zero(), V::zero());
                for column in iter_strips(width) {
                    let (grad, value, scale) =
                        (V::load(gradient, column), V::load(values, column), V::load(scale, column));
                    (grad * value).add_to(grad_scale, column);
                    grad.add_to(grad_shift, column);
                    total = grad.mul_add(scale, total);
                    dot_product = (grad * value).mul_add(scale, dot_product);
                }
                let (mean, dot_product) =
                    (V::splat(total.reduce_sum() / width as f32), V::splat(dot_product.reduce_sum() / width as f32));
                let inverse_std = V::splat(normalised.inverse_stds[row]);
                for column in iter_strips(width) {
                    let grad = V::load(gradient, column) * V::load(scale, column);
                    ((grad - V::load(values, column).mul_add(dot_product, mean)) * inverse_std).store(gradient, column);
                }
            }
        });
        grad_scale_shift
    });
    reduce_partial_sums(2 * width, partial_sums)
}

pub fn log_softmax(isa: Isa, x: Matrix) -> Vec<f32> {
    let mut output = allocate_uninit(x.len());
    run_tasks(2 * x.len(), MatrixMut::new(&mut output, x.width()).into_blocks(), |mut block| {
        with_simd!(isa, |V| {
            for (local_row, row) in block.row_range().enumerate() {
                let (maximum, log_sum) = log_sum_exp::<V>(x.row(row));
                for column in iter_strips(x.width()) {
                    (V::load(x.row(row), column) - V::splat(maximum) - V::splat(log_sum))
                        .store(block.row(local_row), column);
                }
            }
        })
    });
    output
}

pub fn log_softmax_backward(isa: Isa, output: Matrix, gradient: &mut [f32]) {
    run_tasks(2 * output.len(), MatrixMut::new(gradient, output.width()).into_blocks(), |mut block| {
        with_simd!(isa, |V| {
            for (local_row, row) in block.row_range().enumerate() {
                let gradient = block.row(local_row);
                let total = V::splat(-reduce_sum::<V>(gradient));
                for column in iter_strips(output.width()) {
                    (exp(V::load(output.row(row), column)) * total).add_to(gradient, column);
                }
            }
        })
    });
}
