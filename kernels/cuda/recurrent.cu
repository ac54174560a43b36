// GRU gates. `input` and `hidden` are the linear projections of the input and the state, with the three gates
// concatenated.

#include "common.cuh"

struct Gates {
    float reset, update, candidate;
    // Hidden projection of the candidate state, before the reset gate is applied.
    float hidden_new;

    DEVICE Gates(const float* input, const float* hidden, u32 width) {
        reset = 1.0f / (1.0f + expf(-input[0] - hidden[0]));
        update = 1.0f / (1.0f + expf(-input[width] - hidden[width]));
        hidden_new = hidden[2 * width];
        candidate = tanhf(input[2 * width] + reset * hidden_new);
    }
};

KERNEL(BLOCK) gru_step(u32 count, u32 width, float* output, Rows input, Rows hidden, Rows state) {
    auto [index, row, column] = Element(width);
    if (index >= count) return;
    Gates gates(input[row] + column, hidden[row] + column, width);
    output[index] = gates.candidate + gates.update * (state[row][column] - gates.candidate);
}

KERNEL(BLOCK) gru_step_backward(u32 count, u32 width, Rows grad_input, Rows grad_hidden, float* grad_state,
                                const float* gradient, Rows input, Rows hidden, Rows state) {
    auto [index, row, column] = Element(width);
    if (index >= count) return;
    auto [reset, update, candidate, hidden_new] = Gates(input[row] + column, hidden[row] + column, width);
    float grad_candidate = gradient[index] * (1.0f - update) * (1.0f - candidate * candidate);
    float *input_row = grad_input[row] + column, *hidden_row = grad_hidden[row] + column;
    input_row[0] = hidden_row[0] = grad_candidate * hidden_new * reset * (1.0f - reset);
    input_row[width] = hidden_row[width] = gradient[index] * (state[row][column] - candidate) * update *
        (1.0f - update);
    input_row[2 * width] = grad_candidate;
    hidden_row[2 * width] = grad_candidate * reset;
    grad_state[index] = gradient[index] * update;
}
