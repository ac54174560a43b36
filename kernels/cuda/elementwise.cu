// Elementwise kernels.

#include "activation.cuh"

KERNEL(BLOCK) clear(u32 count, u32* words) {
    if (get_thread_index() < count) words[get_thread_index()] = 0;
}

// Computes `activation(x * scale + shift + term)` with per-column scale and shift. Every input except `x` may be null.
KERNEL(BLOCK) activate(u32 count, u32 width, Rows output, Rows x, const float* scale, const float* shift, Rows term,
                       Activation activation) {
    auto [index, row, column] = Element(width);
    wait_for_previous_kernel();
    if (index >= count) return;
    float value = x[row][column] * (scale ? scale[column] : 1.0f) + (shift ? shift[column] : 0.0f);
    value += term.get_or_zero(row, column);
    output[row][column] = apply_activation(activation, value);
}

// Concatenates the `left_width` columns of `left` and the columns of `right`.
KERNEL(BLOCK) concatenate_columns(u32 count, u32 width, float* output, Rows left, u32 left_width, Rows right) {
    auto [index, row, column] = Element(width);
    wait_for_previous_kernel();
    if (index < count) output[index] = column < left_width ? left[row][column] : right[row][column - left_width];
}

// Multiplies `gradient` by the activation's derivative at `input`. For a ReLU, `input` may also be its output.
KERNEL(BLOCK) activation_backward(u32 count, float* output, const float* gradient, const float* input,
                                  Activation activation) {
    u32 index = get_thread_index();
    if (index >= count) return;
    float2 gate = compute_gate(activation, input[index]);
    output[index] = gradient[index] * (gate.x + input[index] * gate.y);
}

KERNEL(BLOCK) apply_dropout(u32 count, u32 width, float* output, Rows x, Mask mask) {
    auto [index, row, column] = Element(width);
    if (index < count) output[index] = x[row][column] * mask.compute_factor(index);
}

// Adds the column sums of `x` to `sums`.
KERNEL(BLOCK) add_column_sums(u32 rows, u32 width, float* sums, Rows x) {
    sum_columns<1>(sums, rows, width, [=](u32 row, u32 column) { return float2{x[row][column], 0.0f}; });
}
