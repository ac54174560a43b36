//! AdamW and Muon updates on the CPU.

use super::buffer::{Scratch, allocate_uninit};
use super::gemm::{Accumulator, gemm};
use super::matrix::{Matrix, MatrixMut};
use super::pack::{PackedLhs, PackedRhs};
use super::tasks::{get_block_rows, run_tasks};
use crate::ops::optimiser::{MUON_MOMENTUM, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS};
use crate::simd::math::dot;
use crate::simd::{SimdVector, iter_strips, with_simd};
use crate::{Backend, Step, Update};

pub fn muon_step(
    backend: Backend,
    values: &mut [f32],
    gradient: &[f32],
    momentum: &mut [f32],
    update: &Update,
    step: &Step,
) {
    let nesterov = |(mean, grad): (&mut f32, &f32)| {
        *mean = *mean * MUON_MOMENTUM + grad * step.grad_scale;
        *mean * MUON_MOMENTUM + grad * step.grad_scale
    };
    let direction: Vec<f32> = momentum.iter_mut().zip(gradient).map(nesterov).collect();
    let orthogonal = newton_schulz(backend, Matrix::new(&direction, update.values.dims()[1]));
    let (decay_factor, learning_rate) = (update.compute_decay_factor(), update.compute_muon_learning_rate());
    values
        .iter_mut()
        .zip(orthogonal)
        .for_each(|(value, direction)| *value = *value * decay_factor - direction * learning_rate);
}

/// Normalises `matrix` to unit Frobenius norm, then iterates X = (a + b·G + c·G²)·X, where G is the smaller Gram
/// matrix.
fn newton_schulz(backend: Backend, matrix: Matrix) -> Vec<f32> {
    let ([a, b, c], width, gram_size) = (NEWTON_SCHULZ, matrix.width(), matrix.width().min(matrix.row_count()));
    let scale = (sum_squares(backend, matrix).sqrt() + 1e-12).recip();
    let mut x = Vec::with_capacity(matrix.len());
    (0..matrix.row_count()).for_each(|row| x.extend(matrix.row(row).iter().map(|value| value * scale)));
    let (mut next, [mut gram, mut polynomial]) =
        (allocate_uninit(x.len()), [(); 2].map(|()| Scratch::allocate_uninit(gram_size * gram_size)));
    let matmul = |lhs: &PackedLhs, rhs: &PackedRhs, target: &mut [f32], width| {
        gemm(lhs, rhs, Accumulator::Zero, &mut MatrixMut::new(target, width));
    };
    let add_to_diagonal = |matrix_values: &mut [f32], term: f32| {
        matrix_values.iter_mut().step_by(gram_size + 1).for_each(|element| *element += term)
    };
    for _ in 0..NEWTON_SCHULZ_STEPS {
        let (current, is_wide) = (Matrix::new(&x, width), gram_size < width);
        let (rows, columns) = (PackedLhs::new(backend, current), PackedRhs::new(backend, current));
        if is_wide {
            matmul(&rows, &PackedRhs::from_transposed(backend, current), &mut gram, gram_size);
        } else {
            matmul(&PackedLhs::from_transposed(backend, current), &columns, &mut gram, gram_size);
        }
        let rhs = PackedRhs::new(backend, Matrix::new(&gram, gram_size));
        gram.iter_mut().for_each(|value| *value *= c);
        add_to_diagonal(&mut gram, b);
        matmul(&PackedLhs::new(backend, Matrix::new(&gram, gram_size)), &rhs, &mut polynomial, gram_size);
        add_to_diagonal(&mut polynomial, a);
        if is_wide {
            matmul(&PackedLhs::new(backend, Matrix::new(&polynomial, gram_size)), &columns, &mut next, width);
        } else {
            matmul(&rows, &PackedRhs::new(backend, Matrix::new(&polynomial, gram_size)), &mut next, width);
        }
        std::mem::swap(&mut x, &mut next);
    }
    x
}

pub fn sum_squares(backend: Backend, matrix: Matrix) -> f32 {
    with_simd!(backend.isa, |V| {
        let mut sum = 0.0;
        for row in 0..matrix.row_count() {
            sum += f64::from(dot::<V>(matrix.row(row), matrix.row(row)));
        }
        sum as f32
    })
}

pub fn adamw_step(
    backend: Backend,
    values: &mut [f32],
    gradient: &[f32],
    moments: &mut [f32],
    update: &Update,
    step: &Step,
) {
    let ([first_correction, second_correction], [beta1, beta2]) = (step.compute_bias_corrections(), step.betas);
    let ((first_moment, second_moment), step_size, decay_factor) =
        (moments.split_at_mut(values.len()), update.learning_rate * first_correction, update.compute_decay_factor());
    let (block, cycles) = (get_block_rows(1), 2 * values.len());
    let moments = first_moment.chunks_mut(block).zip(second_moment.chunks_mut(block));
    run_tasks(
        cycles,
        values.chunks_mut(block).zip(gradient.chunks(block)).zip(moments),
        |((values, gradient), (first_moment, second_moment))| {
            with_simd!(backend.isa, |V| {
                for column in iter_strips(values.len()) {
                    let grad = V::load(gradient, column) * V::splat(step.grad_scale);
                    let mean = V::load(first_moment, column).mul_add(V::splat(beta1), grad * V::splat(1.0 - beta1));
                    let square =
                        V::load(second_moment, column).mul_add(V::splat(beta2), grad * grad * V::splat(1.0 - beta2));
                    let delta = mean * V::splat(step_size)
                        / ((square * V::splat(second_correction)).sqrt() + V::splat(step.eps));
                    (V::load(values, column) * V::splat(decay_factor) - delta).store(values, column);
                    mean.store(first_moment, column);
                    square.store(second_moment, column);
                }
            })
        },
    );
}
