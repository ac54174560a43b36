//! Batch norm in training mode. Sums are accumulated in f32 within a block of rows, and in f64 across blocks.

use super::buffer::allocate_uninit;
use super::elementwise::Mask;
use super::matrix::{Matrix, MatrixMut};
use super::tasks::{get_block_rows, run_tasks, split_range};
use crate::simd::wide::for_each_vector_group;
use crate::simd::{Isa, LANES, SimdVector, with_simd};

/// Rows accumulated in registers at a time. A larger value would make the memory access less sequential.
const REGISTER_ROWS: usize = 4;

/// Per-column mean and variance over `count` rows.
pub struct Moments {
    pub mean: Vec<f32>,
    pub variance: Vec<f32>,
    count: usize,
}

pub fn compute_moments(isa: Isa, x: Matrix) -> Moments {
    let width = x.width();
    let partial_sums = run_tasks(x.len(), split_range(x.row_count(), get_block_rows(width).min(512)), |rows| {
        // Subtracting the block's first row avoids catastrophic cancellation when the mean is far from zero.
        let (shift, mut sums, mut squares) = (x.row(rows.start), vec![0.0; width], vec![0.0; width]);
        with_simd!(isa, |V| {
            let (x, sums, squares) = (x.slice_rows(rows.clone()), &mut sums[..], &mut squares[..]);
            for row_block in split_range(x.row_count(), REGISTER_ROWS) {
                for_each_vector_group!(V, width, |W, strip_start| {
                    let (shift, mut sum, mut square) = (W::load(shift, strip_start), W::zero(), W::zero());
                    for row in row_block.clone() {
                        let deviation = W::load(x.row(row), strip_start) - shift;
                        (sum, square) = (sum + deviation, deviation.mul_add(deviation, square));
                    }
                    sum.add_to(sums, strip_start);
                    square.add_to(squares, strip_start);
                });
            }
        });
        (rows.len() as f64, shift, sums, squares)
    });
    let mut totals = vec![[0.0; 2]; width];
    for (count, shift, sums, squares) in partial_sums {
        for (column, [sum, square]) in totals.iter_mut().enumerate() {
            let (shift, partial_sum) = (f64::from(shift[column]), f64::from(sums[column]));
            *sum += partial_sum + count * shift;
            *square += f64::from(squares[column]) + shift * (2.0 * partial_sum + count * shift);
        }
    }
    let count = x.row_count().max(1) as f64;
    let column =
        |[sum, square]: [f64; 2]| ((sum / count) as f32, ((square - sum * sum / count) / count).max(0.0) as f32);
    let (mean, variance) = totals.into_iter().map(column).unzip();
    Moments { mean, variance, count: x.row_count() }
}

pub struct Norm {
    isa: Isa,
    mean: Vec<f32>,
    inverse_std: Vec<f32>,
    /// The norm's scale divided by the standard deviation.
    gain: Vec<f32>,
    /// DropPath factor of each row.
    row_factors: Option<Vec<f32>>,
    /// Bit mask of the positive outputs, one `u16` per row and SIMD vector. All bits are set without a ReLU.
    relu_mask: Vec<u16>,
}

impl Norm {
    pub fn new(isa: Isa, moments: &Moments, scale: &[f32], eps: f32, row_drop: Option<Mask>) -> Self {
        let inverse_std: Vec<f32> = moments.variance.iter().map(|variance| (variance + eps).sqrt().recip()).collect();
        let gain = inverse_std.iter().zip(scale).map(|(inverse, scale)| inverse * scale).collect();
        let row_factors = row_drop.map(|mask| {
            let mut factors = allocate_uninit(moments.count);
            with_simd!(isa, |V| {
                for (vector, factors) in factors.chunks_mut(LANES).enumerate() {
                    mask.compute_factors::<V>(vector * LANES).store(factors, 0);
                }
            });
            factors
        });
        let relu_mask = vec![u16::MAX; moments.count * scale.len().div_ceil(LANES)];
        Self { isa, mean: moments.mean.clone(), inverse_std, gain, row_factors, relu_mask }
    }

    pub fn forward(&mut self, x: Matrix, shift: &[f32], residual: Option<Matrix>, relu: bool) -> Vec<f32> {
        let (mut output, width, strips) = (allocate_uninit(x.len()), x.width(), x.width().div_ceil(LANES));
        let tasks = output
            .chunks_mut(get_block_rows(width) * width)
            .zip(self.relu_mask.chunks_mut(get_block_rows(width) * strips));
        // Run in reverse order: the rows that `compute_moments` read last are the most likely to be in cache.
        run_tasks(x.len(), tasks.enumerate().rev(), |(block, (output, relu_mask))| {
            with_simd!(self.isa, |V| {
                let (mean, gain, shift) = (&self.mean[..width], &self.gain[..width], &shift[..width]);
                let (x, residual, factors) = (x, residual, self.row_factors.as_deref());
                let rows = output.chunks_exact_mut(width).zip(relu_mask.chunks_exact_mut(strips));
                for (row, (output, relu_mask)) in (block * get_block_rows(width)..).zip(rows) {
                    for_each_vector_group!(V, width, |W, column| {
                        let deviation = W::load(x.row(row), column) - W::load(mean, column);
                        let mut value = deviation.mul_add(W::load(gain, column), W::load(shift, column))
                            * W::splat(get_row_factor(factors, row));
                        if let Some(residual) = residual {
                            value = value + W::load(residual.row(row), column);
                        }
                        if relu {
                            value.store_positive_mask(relu_mask, column);
                            value = W::zero().max(value);
                        }
                        value.store(output, column);
                    });
                }
            })
        });
        output
    }

    /// Returns the gradients of x, of the scale and shift, and of the residual.
    pub fn backward(&self, x: Matrix, mut gradient: Vec<f32>, needs_grad_residual: bool) -> [Option<Vec<f32>>; 3] {
        let (width, count) = (x.width(), x.row_count() as f32);
        let grad_scale_shift = self.scale_shift_backward(x, Matrix::new(&gradient, width));
        let variance_term: Vec<f32> =
            grad_scale_shift.iter().zip(&self.inverse_std).map(|(sum, inverse)| sum * inverse / count).collect();
        let mean_term: Vec<f32> = grad_scale_shift[width..].iter().map(|sum| sum / count).collect();
        let mut grad_residual = needs_grad_residual.then(|| allocate_uninit(x.len()));
        let mut residual_blocks =
            grad_residual.iter_mut().flat_map(|residual_block| MatrixMut::new(residual_block, width).into_blocks());
        let tasks: Vec<_> = MatrixMut::new(&mut gradient, width)
            .into_blocks()
            .map(move |block| (block, residual_blocks.next()))
            .collect();
        run_tasks(x.len(), tasks.into_iter().rev(), |(mut block, mut residual_block)| {
            with_simd!(self.isa, |V| {
                let (mean, gain, variance_term, mean_term) =
                    (&self.mean[..width], &self.gain[..width], &variance_term[..width], &mean_term[..width]);
                let (x, factors) = (x, self.row_factors.as_deref());
                for (local_row, row) in block.row_range().enumerate() {
                    let (gradient, relu_mask) = (block.row(local_row), &self.relu_mask[row * width.div_ceil(LANES)..]);
                    for_each_vector_group!(V, width, |W, column| {
                        let grad = W::load(gradient, column).apply_mask(relu_mask, column);
                        if let Some(residual_block) = &mut residual_block {
                            grad.store(residual_block.row(local_row), column);
                        }
                        let statistics_term = (W::load(x.row(row), column) - W::load(mean, column))
                            .mul_add(W::load(variance_term, column), W::load(mean_term, column));
                        ((grad * W::splat(get_row_factor(factors, row)) - statistics_term) * W::load(gain, column))
                            .store(gradient, column);
                    });
                }
            })
        });
        [Some(gradient), Some(grad_scale_shift), grad_residual]
    }

    /// Returns the gradient of the scale, followed by that of the shift.
    fn scale_shift_backward(&self, x: Matrix, gradient: Matrix) -> Vec<f32> {
        let width = x.width();
        let partial_sums = run_tasks(x.len(), split_range(x.row_count(), get_block_rows(width)), |rows| {
            let mut sums = vec![0.0; 2 * width];
            with_simd!(self.isa, |V| {
                let (x, gradient, factors, relu_mask) = (x, gradient, self.row_factors.as_deref(), &self.relu_mask[..]);
                let (mean, (dot_products, sums)) = (&self.mean[..], sums.split_at_mut(width));
                for row_block in split_range(rows.len(), REGISTER_ROWS) {
                    for_each_vector_group!(V, width, |W, column| {
                        let (mean, mut dot_product, mut sum) = (W::load(mean, column), W::zero(), W::zero());
                        for row in rows.start + row_block.start..rows.start + row_block.end {
                            let grad = W::load(gradient.row(row), column)
                                .apply_mask(&relu_mask[row * width.div_ceil(LANES)..], column);
                            let grad = grad * W::splat(get_row_factor(factors, row));
                            (dot_product, sum) =
                                (grad.mul_add(W::load(x.row(row), column) - mean, dot_product), sum + grad);
                        }
                        dot_product.add_to(dot_products, column);
                        sum.add_to(sums, column);
                    });
                }
            });
            sums
        });
        let mut totals = vec![0.0; 2 * width];
        for partial_sum in partial_sums {
            totals.iter_mut().zip(partial_sum).for_each(|(total, partial_sum)| *total += f64::from(partial_sum));
        }
        let scales = self.inverse_std.iter().chain(std::iter::repeat(&1.0));
        totals.into_iter().zip(scales).map(|(total, scale)| total as f32 * scale).collect()
    }
}

#[inline(always)]
fn get_row_factor(row_factors: Option<&[f32]>, row: usize) -> f32 {
    row_factors.map_or(1.0, |factors| factors[row])
}
