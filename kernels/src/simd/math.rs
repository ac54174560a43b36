//! Vectorised elementary functions, accurate to about 2 ULP.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use super::{SimdVector, iter_strips};

/// Evaluates a polynomial by Horner's rule. `coefficients` starts with the highest degree.
#[inline(always)]
fn evaluate_polynomial<V: SimdVector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

/// Computes e^x for x ≤ 88. Returns exactly 0 for x ≤ -88.
#[inline(always)]
pub fn exp<V: SimdVector>(x: V) -> V {
    // Adding this constant rounds to an integer, and leaves the biased exponent in the low mantissa bits.
    const ROUNDING_BIAS: f32 = 12_582_912.0 + 127.0;
    let x = V::splat(-88.0).max(x);
    let rounded = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDING_BIAS));
    let power = rounded - V::splat(ROUNDING_BIAS);
    let remainder = power.mul_add(V::splat(2.121_944_4e-4), power.mul_add(V::splat(-355.0 / 512.0), x));
    evaluate_polynomial(remainder, [0.008_289_29, 0.041_897_82, 0.166_676_52, 0.499_991_5, 0.999_999_7, 1.0])
        * rounded.shift_left(23)
}

/// Computes the natural logarithm of a positive, normal x.
#[inline(always)]
pub fn ln<V: SimdVector>(x: V) -> V {
    // x = 2^power * mantissa, with the mantissa in [1/√2, √2).
    let exponent = x.add_bits(V::splat_bits(1f32.to_bits() - FRAC_1_SQRT_2.to_bits())).shift_right(23);
    let power = exponent.xor_bits(V::splat(8_388_608.0)) - V::splat(8_388_608.0 + 127.0);
    let mantissa = x / exponent.shift_left(23);
    let ratio = (mantissa - V::splat(1.0)) / (mantissa + V::splat(1.0));
    power.mul_add(V::splat(LN_2), ratio * evaluate_polynomial(ratio * ratio, [2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]))
}

/// Returns the standard normal CDF and PDF (Abramowitz and Stegun, 7.1.26).
#[inline(always)]
pub fn normal_cdf_and_pdf<V: SimdVector>(x: V) -> (V, V) {
    let one = V::splat(1.0);
    let gaussian = exp(x * x * V::splat(-0.5));
    let t = one / x.max(V::zero() - x).mul_add(V::splat(0.327_591_1 * FRAC_1_SQRT_2), one);
    let series = evaluate_polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0]);
    let tail = series * gaussian * V::splat(0.5);
    (x.select_greater(V::zero(), one - tail, tail), gaussian * V::splat(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0))
}

/// Returns the tanh approximation of the standard normal CDF, and its derivative.
#[inline(always)]
pub fn approximate_normal_cdf_and_pdf<V: SimdVector>(x: V) -> (V, V) {
    const LINEAR: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f32 = 0.044_715 * LINEAR;
    let one = V::splat(1.0);
    let argument = x * evaluate_polynomial(x * x, [CUBIC, LINEAR]);
    let sigmoid = one / (one + exp(V::zero() - V::splat(-80.0).max(argument)));
    (sigmoid, sigmoid * (one - sigmoid) * evaluate_polynomial(x * x, [3.0 * CUBIC, LINEAR]))
}

#[inline(always)]
pub fn dot<V: SimdVector>(a: &[f32], b: &[f32]) -> f32 {
    let mut sum = V::zero();
    for column in iter_strips(a.len()) {
        sum = V::load(a, column).mul_add(V::load(b, column), sum);
    }
    sum.reduce_sum()
}

#[inline(always)]
pub fn reduce_sum<V: SimdVector>(values: &[f32]) -> f32 {
    let mut sum = V::zero();
    for column in iter_strips(values.len()) {
        sum = sum + V::load(values, column);
    }
    sum.reduce_sum()
}

#[inline(always)]
fn reduce_max<V: SimdVector>(values: &[f32]) -> f32 {
    let mut maximum = V::splat(f32::NEG_INFINITY);
    for column in iter_strips(values.len()) {
        maximum = maximum.max(V::load(values, column).fill_tail(values.len() - column, f32::NEG_INFINITY));
    }
    maximum.reduce_max()
}

/// Returns the maximum, and ln Σ exp(value - maximum).
#[inline(always)]
pub fn log_sum_exp<V: SimdVector>(values: &[f32]) -> (f32, f32) {
    let (maximum, mut sum) = (reduce_max::<V>(values), V::zero());
    for column in iter_strips(values.len()) {
        sum = sum + exp(V::load(values, column) - V::splat(maximum)).fill_tail(values.len() - column, 0.0);
    }
    (maximum, sum.reduce_sum().ln())
}

/// Replaces `values` with softmax(`scale` * `values`). `scale` must be positive.
#[inline(always)]
pub fn softmax<V: SimdVector>(values: &mut [f32], scale: f32) {
    let (maximum, mut sum) = (V::splat(reduce_max::<V>(values)), V::zero());
    for column in iter_strips(values.len()) {
        let weight = exp((V::load(values, column) - maximum) * V::splat(scale)).fill_tail(values.len() - column, 0.0);
        weight.store(values, column);
        sum = sum + weight;
    }
    let inverse_sum = V::splat(sum.reduce_sum().recip());
    for column in iter_strips(values.len()) {
        (V::load(values, column) * inverse_sum).store(values, column);
    }
}
