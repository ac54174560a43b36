// Multi-tensor optimiser kernels. `blockIdx.y` indexes a table of tensors.

#include "common.cuh"

// Mirrors `Entry` in `src/gpu/optimiser.rs`.
struct Entry {
    const float* gradient;
    float *values, *moments;
    // Buffer for Muon's update direction.
    float* direction;
    u64 count;
    // `decay_factor` is the multiplier of decoupled weight decay.
    float rate, decay_factor;
};

#define FOR_THREAD_VALUES \
    _Pragma("unroll 4")   \
    for (u32 index = get_thread_index(); index < entry.count; index += gridDim.x * blockDim.x)

// Writes each block's sum of squared gradients. Atomics would make the clipping norm differ between replicas.
KERNEL(BLOCK) sum_squares(const Entry* table, float* sums) {
    Entry entry = table[blockIdx.y];
    float sum = 0.0f;
    FOR_THREAD_VALUES sum += entry.gradient[index] * entry.gradient[index];
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

// `entry.rate` and `second_correction` include the moments' bias corrections.
KERNEL(BLOCK) adamw(const Entry* table, float grad_scale, float beta1, float beta2, float second_correction,
                    float eps) {
    Entry entry = table[blockIdx.y];
    FOR_THREAD_VALUES {
        float grad = entry.gradient[index] * grad_scale;
        float mean = entry.moments[index] * beta1 + grad * (1.0f - beta1);
        float square = entry.moments[entry.count + index] * beta2 + grad * grad * (1.0f - beta2);
        entry.values[index] = entry.values[index] * entry.decay_factor - mean * entry.rate / (sqrtf(square *
            second_correction) + eps);
        entry.moments[index] = mean;
        entry.moments[entry.count + index] = square;
    }
}

// Updates the momentum, and writes the Nesterov direction with unit L2 norm. One block per tensor.
KERNEL(WIDE_BLOCK) compute_muon_directions(const Entry* table, float grad_scale, float momentum) {
    Entry entry = table[blockIdx.y];
    float squares = 0.0f;
    FOR_THREAD_VALUES {
        float grad = entry.gradient[index] * grad_scale, mean = entry.moments[index] * momentum + grad;
        float direction = mean * momentum + grad;
        entry.moments[index] = mean;
        entry.direction[index] = direction;
        squares += direction * direction;
    }
    float norm = sqrtf(block_sum(squares)) + 1e-12f;
    FOR_THREAD_VALUES entry.direction[index] /= norm;
}

// Applies the orthogonalised directions, which start `shift` elements after `entry.direction`.
KERNEL(BLOCK) apply_muon_steps(const Entry* table, u32 shift) {
    Entry entry = table[blockIdx.y];
    FOR_THREAD_VALUES entry.values[index] = entry.values[index] * entry.decay_factor - entry.direction[shift + index] *
        entry.rate;
}
