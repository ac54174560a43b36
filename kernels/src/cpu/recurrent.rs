//! GRU gates on the CPU. The operands are the input projection, the hidden projection and the hidden state.

use super::buffer::allocate_uninit;
use super::matrix::Matrix;
use crate::simd::math::exp;
use crate::simd::{Isa, SimdVector, iter_strips, with_simd};

#[inline(always)]
fn sigmoid<V: SimdVector>(x: V) -> V {
    V::splat(1.0) / (V::splat(1.0) + exp(V::zero() - V::splat(-80.0).max(x)))
}

/// Returns the reset, update and new gates, and the hidden projection of the new gate before the reset is applied.
#[inline(always)]
fn compute_gates<V: SimdVector>([input_gates, hidden_gates, state]: [Matrix; 3], row: usize, column: usize) -> [V; 4] {
    let (input, hidden, width) = (input_gates.row(row), hidden_gates.row(row), state.width());
    let reset = sigmoid(V::load(input, column) + V::load(hidden, column));
    let update = sigmoid(V::load(input, width + column) + V::load(hidden, width + column));
    let hidden_new = V::load(hidden, 2 * width + column);
    let sum = reset.mul_add(hidden_new, V::load(input, 2 * width + column));
    [reset, update, sigmoid(sum + sum).mul_add(V::splat(2.0), V::splat(-1.0)), hidden_new]
}

pub fn forward(isa: Isa, operands @ [.., state]: [Matrix; 3]) -> Vec<f32> {
    let mut output = allocate_uninit(state.len());
    with_simd!(isa, |V| {
        for (row, output) in output.chunks_exact_mut(state.width()).enumerate() {
            for column in iter_strips(state.width()) {
                let [_, update, new, _] = compute_gates::<V>(operands, row, column);
                update.mul_add(V::load(state.row(row), column) - new, new).store(output, column);
            }
        }
    });
    output
}

pub fn backward(isa: Isa, operands @ [.., state]: [Matrix; 3], gradient: Matrix) -> [Option<Vec<f32>>; 3] {
    let ([mut grad_input, mut grad_hidden, mut grad_state], width) =
        (operands.map(|operand| allocate_uninit(operand.len())), state.width());
    with_simd!(isa, |V| {
        for row in 0..state.row_count() {
            for column in iter_strips(width) {
                let ([reset, update, new, hidden_new], one) =
                    (compute_gates::<V>(operands, row, column), V::splat(1.0));
                let grad = V::load(gradient.row(row), column);
                let grad_new = grad * (one - update) * (one - new * new);
                let grad_update = grad * (V::load(state.row(row), column) - new) * update * (one - update);
                let grad_reset = grad_new * hidden_new * reset * (one - reset);
                for (gate, input_term, hidden_term) in
                    [(0, grad_reset, grad_reset), (1, grad_update, grad_update), (2, grad_new, grad_new * reset)]
                {
                    input_term.store(&mut grad_input[(3 * row + gate) * width..][..width], column);
                    hidden_term.store(&mut grad_hidden[(3 * row + gate) * width..][..width], column);
                }
                (grad * update).store(&mut grad_state[row * width..][..width], column);
            }
        }
    });
    [grad_input, grad_hidden, grad_state].map(Some)
}
