// Row-wise norms and batch norm. `affine` holds a row of scales and a row of shifts.

#include "common.cuh"

#define FOR_LANE_COLUMNS _Pragma("unroll 8") for (u32 column = get_lane_index(); column < width; column += WARP)

constexpr u32 LAYER_NORM_VALUES_PER_THREAD = 4;

// Computes the layer norm of `x + residual`, with one block per row, which is held in registers. If `normalised` is not
// null, it and `inverse_stds` are saved for the backward pass.
KERNEL(WIDE_BLOCK) layer_norm(u32 width, Rows output, Rows normalised, float* inverse_stds, Rows x, Rows residual,
                              Rows affine, float eps) {
    constexpr u32 N = LAYER_NORM_VALUES_PER_THREAD;
    if (blockIdx.x == 0 && N * threadIdx.x < width) {
        prefetch_to_l2(affine[0] + N * threadIdx.x), prefetch_to_l2(affine[1] + N * threadIdx.x);
    }
    wait_for_previous_kernel();
    u32 row = blockIdx.x;
    float values[N], scales[N], shifts[N], sum = 0.0f, squares = 0.0f;
#pragma unroll
    for (u32 index = 0; index < N; index++) {
        u32 column = min(index * blockDim.x + threadIdx.x, width - 1);
        values[index] = x[row][column] + residual.get_or_zero(row, column);
        scales[index] = affine[0][column], shifts[index] = affine[1][column];
    }
    auto is_inside = [=](u32 index) { return index * blockDim.x + threadIdx.x < width; };
#pragma unroll
    for (u32 index = 0; index < N; index++) sum += is_inside(index) ? values[index] : 0.0f;
    float mean = block_sum(sum) / width;
#pragma unroll
    for (u32 index = 0; index < N; index++) {
        values[index] -= mean;
        squares += is_inside(index) ? values[index] * values[index] : 0.0f;
    }
    float inverse_std = rsqrtf(block_sum(squares) / width + eps);
#pragma unroll
    for (u32 index = 0; index < N; index++) {
        if (!is_inside(index)) continue;
        u32 column = index * blockDim.x + threadIdx.x;
        output[row][column] = values[index] * inverse_std * scales[index] + shifts[index];
        if (normalised) normalised[row][column] = values[index] * inverse_std;
    }
    if (normalised && threadIdx.x == 0) inverse_stds[row] = inverse_std;
}

KERNEL(BLOCK) layer_norm_backward(u32 rows, u32 width, Rows grad_x, Rows gradient, Rows normalised,
                                  const float* inverse_stds, Rows affine) {
    u32 row = get_warp_index();
    if (row >= rows) return;
    auto grad = [&](u32 column) { return gradient[row][column] * affine[0][column]; };
    float mean_term = 0.0f, variance_term = 0.0f;
    FOR_LANE_COLUMNS {
        mean_term += grad(column);
        variance_term += grad(column) * normalised[row][column];
    }
    mean_term = warp_sum(mean_term) / width;
    variance_term = warp_sum(variance_term) / width;
    float inverse_std = inverse_stds[row];
    FOR_LANE_COLUMNS grad_x[row][column] = (grad(column) - mean_term - variance_term * normalised[row][column]) *
        inverse_std;
}

KERNEL(BLOCK) layer_norm_affine_backward(u32 rows, u32 width, float* grad_affine, Rows gradient, Rows normalised) {
    sum_columns<2>(grad_affine, rows, width, [=](u32 row, u32 column) {
        return float2{gradient[row][column] * normalised[row][column], gradient[row][column]};
    });
}

KERNEL(BLOCK) log_softmax(u32 rows, u32 width, Rows output, Rows x) {
    u32 row = get_warp_index();
    if (row >= rows) return;
    float maximum = -INFINITY, sum = 0.0f;
    FOR_LANE_COLUMNS maximum = fmaxf(maximum, x[row][column]);
    maximum = warp_max(maximum);
    FOR_LANE_COLUMNS sum += expf(x[row][column] - maximum);
    float log_sum = logf(warp_sum(sum));
    FOR_LANE_COLUMNS output[row][column] = x[row][column] - maximum - log_sum;
}

KERNEL(BLOCK) log_softmax_backward(u32 rows, u32 width, Rows grad_x, Rows gradient, Rows output) {
    u32 row = get_warp_index();
    if (row >= rows) return;
    float sum = 0.0f;
    FOR_LANE_COLUMNS sum += gradient[row][column];
    sum = warp_sum(sum);
    FOR_LANE_COLUMNS grad_x[row][column] = gradient[row][column] - sum * expf(output[row][column]);
}

KERNEL(BLOCK) l2_normalise(u32 rows, u32 width, Rows output, Rows x, float min_norm) {
    wait_for_previous_kernel();
    u32 row = get_warp_index();
    if (row >= rows) return;
    float squares = 0.0f;
    FOR_LANE_COLUMNS squares += x[row][column] * x[row][column];
    float length = fmaxf(sqrtf(warp_sum(squares)), min_norm);
    FOR_LANE_COLUMNS output[row][column] = x[row][column] / length;
}

// Sums the deviations from row 0 and their squares, which avoids cancellation when the mean is far from zero.
KERNEL(BLOCK) sum_batch_deviations(u32 rows, u32 width, double* sums, Rows x) {
    sum_columns<2>(sums, rows, width, [=](u32 row, u32 column) {
        float deviation = x[row][column] - x[0][column];
        return float2{deviation, deviation * deviation};
    });
}

// Writes a row of means and a row of biased variances.
KERNEL(BLOCK) compute_batch_moments(u32 width, Rows moments, const double* sums, Rows x, u32 rows) {
    u32 column = get_thread_index();
    if (column >= width) return;
    double count = max(rows, 1u), deviation = sums[column] / count;
    double variance = sums[width + column] / count - deviation * deviation;
    moments[0][column] = rows > 0 ? x[0][column] + deviation : 0.0;
    moments[1][column] = variance < 0.0 ? 0.0 : variance;
}

// Arguments that the forward and backward kernels of a batch norm share.
struct BatchNorm {
    Rows x, moments, affine;
    // The forward output if a ReLU is fused, otherwise null.
    Rows relu_output;
    Mask row_drop;
    float eps;

    DEVICE float compute_inverse_std(u32 column) const { return rsqrtf(moments[1][column] + eps); }
    DEVICE float normalise_value(u32 row, u32 column) const {
        return (x[row][column] - moments[0][column]) * compute_inverse_std(column);
    }
    DEVICE float relu_backward(Rows gradient, u32 row, u32 column) const {
        return !relu_output || relu_output[row][column] > 0.0f ? gradient[row][column] : 0.0f;
    }
};

KERNEL(BLOCK) batch_norm(u32 count, u32 width, float* output, BatchNorm norm, Rows residual) {
    auto [index, row, column] = Element(width);
    if (index >= count) return;
    float value = norm.normalise_value(row, column) * norm.affine[0][column] + norm.affine[1][column];
    value = value * norm.row_drop.compute_factor(row) + residual.get_or_zero(row, column);
    output[index] = norm.relu_output && value < 0.0f ? 0.0f : value;
}

KERNEL(BLOCK) batch_norm_affine_backward(u32 rows, u32 width, float* grad_affine, BatchNorm norm, Rows gradient) {
    sum_columns<2>(grad_affine, rows, width, [=](u32 row, u32 column) {
        float grad = norm.relu_backward(gradient, row, column) * norm.row_drop.compute_factor(row);
        return float2{grad * norm.normalise_value(row, column), grad};
    });
}

KERNEL(BLOCK) batch_norm_backward(u32 count, u32 width, float* grad_x, float* grad_residual, BatchNorm norm,
                                  Rows gradient, Rows grad_affine) {
    auto [index, row, column] = Element(width);
    if (index >= count) return;
    float grad = norm.relu_backward(gradient, row, column);
    float statistics_term = (norm.normalise_value(row, column) * grad_affine[0][column] +
        grad_affine[1][column]) / (count / width);
    grad_x[index] = (grad * norm.row_drop.compute_factor(row) - statistics_term) * norm.affine[0][column] *
        norm.compute_inverse_std(column);
    if (grad_residual) grad_residual[index] = grad;
}

KERNEL(BLOCK) update_running_statistic(u32 count, float* running, const float* batch, float running_weight,
                                       float batch_weight) {
    u32 index = get_thread_index();
    if (index < count) running[index] = running[index] * running_weight + batch[index] * batch_weight;
}

KERNEL(BLOCK) stack_scale_shift(u32 width, Rows affine, Rows scale, Rows shift) {
    u32 index = get_thread_index();
    if (index < width) affine[0][index] = scale[0][index], affine[1][index] = shift[0][index];
}

// A batch norm folded into the preceding linear layer on offsets. Mirrors `src/cpu/fold.rs`.
struct BatchNormFold {
    Rows weight, bias, affine, mean, covariance;
    float eps;

    DEVICE float dot_weight(const float* vector, u32 channel) const {
        return vector[0] * weight[channel][0] + vector[1] * weight[channel][1] + vector[2] * weight[channel][2];
    }
    DEVICE float compute_variance(u32 channel) const {
        float cross_covariance[3] = {dot_weight(covariance[0], channel), dot_weight(covariance[1], channel),
            dot_weight(covariance[2], channel)};
        return dot_weight(cross_covariance, channel);
    }
};

KERNEL(BLOCK) fold_batch_norm(u32 channel_count, Rows layer, Rows moments, BatchNormFold fold) {
    u32 channel = get_thread_index();
    if (channel >= channel_count) return;
    float mean = fold.dot_weight(fold.mean[0], channel), variance = fold.compute_variance(channel);
    float scale = fold.affine[0][channel] * rsqrtf(variance + fold.eps);
    for (u32 axis = 0; axis < 3; axis++) layer[channel][axis] = scale * fold.weight[channel][axis];
    layer[channel][3] = fold.affine[1][channel] - scale * mean;
    moments[0][channel] = mean + fold.bias[0][channel];
    moments[1][channel] = variance;
}

KERNEL(BLOCK) fold_batch_norm_backward(u32 channel_count, Rows grad_weight, Rows grad_affine, Rows gradient,
                                       BatchNormFold fold) {
    u32 channel = get_thread_index();
    if (channel >= channel_count) return;
    float inverse_std = rsqrtf(fold.compute_variance(channel) + fold.eps);
    float grad_shift = gradient[channel][3], centred[3];
    for (u32 axis = 0; axis < 3; axis++) centred[axis] = gradient[channel][axis] - fold.mean[0][axis] * grad_shift;
    float grad_gain = fold.dot_weight(centred, channel) * inverse_std;
    for (u32 axis = 0; axis < 3; axis++) {
        float cross_covariance = fold.dot_weight(fold.covariance[axis], channel);
        grad_weight[channel][axis] = (centred[axis] - cross_covariance * grad_gain * inverse_std) *
            fold.affine[0][channel] * inverse_std;
    }
    grad_affine[0][channel] = grad_gain;
    grad_affine[1][channel] = grad_shift;
}
