//! Elementwise operators on the CPU.

use super::buffer::allocate_uninit;
use super::matrix::{Matrix, MatrixMut};
use super::tasks::{get_block_rows, run_tasks};
use crate::simd::{Isa, LANES, SimdVector, iter_strips, math, with_simd};
use crate::{Activation, Dropout};

/// Computes `sum += term`.
pub fn accumulate(sum: &mut [f32], term: &[f32]) {
    let block = get_block_rows(1);
    run_tasks(sum.len(), sum.chunks_mut(block).zip(term.chunks(block)), |(sum, term)| {
        sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
    });
}

/// Adds the `partial_sums`, each of length `len`, in iteration order.
pub fn reduce_partial_sums(len: usize, partial_sums: impl IntoIterator<Item = Vec<f32>>) -> Vec<f32> {
    let sum = partial_sums.into_iter().reduce(|mut sum, partial_sum| {
        accumulate(&mut sum, &partial_sum);
        sum
    });
    sum.unwrap_or_else(|| vec![0.0; len])
}

/// Adds the column sums of `rows` to `sums`.
pub fn add_column_sums(isa: Isa, rows: Matrix, sums: &mut [f32]) {
    with_simd!(isa, |V| {
        for column in iter_strips(rows.width()) {
            let mut sum = V::zero();
            for row in 0..rows.row_count() {
                sum = sum + V::load(rows.row(row), column);
            }
            sum.add_to(sums, column);
        }
    });
}

#[inline(always)]
pub fn apply_activation<V: SimdVector>(activation: Activation, x: V) -> V {
    match activation {
        Activation::None => x,
        Activation::Relu => x.relu(),
        Activation::Gelu => x * math::normal_cdf_and_pdf(x).0,
        Activation::GeluTanh => x * math::approximate_normal_cdf_and_pdf(x).0,
    }
}

/// Multiplies `gradient` by the activation's derivative at `input`. For a ReLU, `input` may also be its output.
pub fn activation_backward(isa: Isa, activation: Activation, input: Matrix, gradient: &mut [f32]) {
    with_simd!(isa, |V| {
        for (row, gradient) in gradient.chunks_exact_mut(input.width()).enumerate() {
            for column in iter_strips(gradient.len()) {
                let (x, grad_output) = (V::load(input.row(row), column), V::load(gradient, column));
                let (gate, gate_derivative) = match activation {
                    Activation::None => (V::splat(1.0), V::zero()),
                    Activation::Relu => (x.select_greater(V::zero(), V::splat(1.0), V::zero()), V::zero()),
                    Activation::Gelu => math::normal_cdf_and_pdf(x),
                    Activation::GeluTanh => math::approximate_normal_cdf_and_pdf(x),
                };
                (grad_output * x.mul_add(gate_derivative, gate)).store(gradient, column);
            }
        }
    });
}

/// Builds a matrix by evaluating `|V, value, row, column| result` for each SIMD vector of `x`.
macro_rules! map_vectors {
    ($isa:expr, $x:ident, |$lanes:ident, $value:ident, $row:pat_param, $column:ident| $result:expr) => {{
        let mut output = allocate_uninit($x.len());
        run_tasks($x.len(), MatrixMut::new(&mut output, $x.width()).into_blocks(), |mut block| {
            with_simd!($isa, |$lanes| {
                for (local_row, row) in block.row_range().enumerate() {
                    let (x, output, $row) = ($x.row(row), block.row(local_row), row);
                    for $column in iter_strips(x.len()) {
                        let $value = $lanes::load(x, $column);
                        $result.store(output, $column);
                    }
                }
            })
        });
        output
    }};
}

/// Computes `activation(x * scale + shift)` with per-column scale and shift, or `activation(x)` without them.
pub fn scale_shift(isa: Isa, x: Matrix, scale_shift: Option<Matrix>, activation: Activation) -> Vec<f32> {
    // Reshape narrow contiguous rows into wider ones, so that every SIMD lane is used.
    let ((values, stride), width) = (x.as_strided_slice(), x.width());
    if let Some(parameters) =
        scale_shift.filter(|_| width < LANES && stride == width && x.row_count().is_multiple_of(LANES))
    {
        let parameters = [parameters.row(0).repeat(LANES), parameters.row(1).repeat(LANES)].concat();
        let [x, parameters] = [&values[..x.len()], &parameters].map(|values| Matrix::new(values, width * LANES));
        return self::scale_shift(isa, x, Some(parameters), activation);
    }
    map_vectors!(isa, x, |V, value, _, column| match scale_shift {
        Some(parameters) => apply_activation(
            activation,
            value.mul_add(V::load(parameters.row(0), column), V::load(parameters.row(1), column))
        ),
        None => apply_activation(activation, value),
    })
}

/// A counter-based dropout mask: a hash of the seed and each element's index.
#[derive(Clone, Copy)]
pub struct Mask {
    keys: [u32; 2],
    threshold: f32,
    scale: f32,
}

impl Mask {
    pub fn new(Dropout { rate, seed }: Dropout) -> Self {
        // SplitMix64 decorrelates the masks of consecutive seeds.
        let mut key = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        key = (key ^ key >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        key = (key ^ key >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self { keys: bytemuck::cast(key ^ key >> 31), threshold: 1.0 + rate, scale: 1.0 / (1.0 - rate) }
    }

    /// Returns the mask's state as CUDA kernel arguments.
    pub fn to_kernel_arguments(self) -> [u32; 4] {
        [self.keys[0], self.keys[1], self.threshold.to_bits(), self.scale.to_bits()]
    }

    /// Returns the multipliers of the 16 elements starting at `first_index`: 0 if dropped, otherwise 1 / (1 - rate).
    #[inline(always)]
    pub fn compute_factors<V: SimdVector>(&self, first_index: usize) -> V {
        const GOLDEN_RATIO: u32 = 0x9e37_79b1;
        let lanes =
            V::from_array(bytemuck::cast::<[u32; LANES], _>([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]));
        let start = (first_index as u32).wrapping_mul(GOLDEN_RATIO).wrapping_add(self.keys[0]);
        let mut bits = lanes.mul_bits(V::splat_bits(GOLDEN_RATIO)).add_bits(V::splat_bits(start));
        bits = bits.xor_bits(bits.shift_right(16)).xor_bits(V::splat_bits(self.keys[1]));
        bits = bits.mul_bits(V::splat_bits(0x7feb_352d));
        bits = bits.xor_bits(bits.shift_right(15)).mul_bits(V::splat_bits(0x846c_a68b));
        let uniform_1_to_2 = bits.shift_right(9).xor_bits(V::splat(1.0));
        V::splat(self.threshold).select_greater(uniform_1_to_2, V::zero(), V::splat(self.scale))
    }
}

pub fn dropout(isa: Isa, x: Matrix, mask: Mask) -> Vec<f32> {
    map_vectors!(isa, x, |V, value, row, column| value * mask.compute_factors::<V>(row * x.width() + column))
}
