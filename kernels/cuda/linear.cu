// Kernels for latency-bound linear layers, which have a small row count or a small input width.

#include "activation.cuh"
#include "fragments.cuh"

// Inputs per iteration of the inner loop. Packed weights are padded to a multiple of it on both axes.
constexpr u32 LINEAR_STEP = 2 * MMA_DEPTH;

// Rounds a weight of [outputs, inputs] to bf16, as [outputs / 8, inputs / 32, lane]: the two `b` fragments of a step.
KERNEL(BLOCK) pack_weight(u32 count, uint4* packed, Rows weight, u32 outputs, u32 inputs) {
    if (get_thread_index() >= count) return;
    u32 step_count = div_ceil(inputs, LINEAR_STEP), first_input = get_warp_index() % step_count * LINEAR_STEP;
    u32 row = get_warp_index() / step_count * MMA_COLUMNS + get_fragment_row();
    uint2 low = to_b_fragment(load_quad(weight, row, outputs, first_input, inputs));
    uint2 high = to_b_fragment(load_quad(weight, row, outputs, first_input + MMA_DEPTH, inputs));
    packed[get_thread_index()] = {low.x, low.y, high.x, high.y};
}

// `output = activation((x + addend)·weightᵀ + bias + residual)`. `addend`, `residual` and `bias` may be null.
struct LinearProblem {
    Rows output, x, addend, residual;
    const uint4* weight;
    const float* bias;
    u32 rows, inputs, outputs;
    Activation activation;

    DEVICE uint4 load_a_fragment(u32 first_row, u32 first_input) const {
        auto load_sum = [&](u32 row) {
            return load_quad(x, row, rows, first_input, inputs) +
                   load_quad(addend, row, addend ? rows : 0, first_input, inputs);
        };
        return to_a_fragment(load_sum(first_row + get_fragment_row()), load_sum(first_row + get_fragment_row() + 8));
    }
    DEVICE float load_initial_value(u32 row, u32 column) const {
        return row < rows && column < outputs ? (bias ? bias[column] : 0.0f) + residual.get_or_zero(row, column) : 0.0f;
    }
    DEVICE void store(u32 row, u32 column, float value) const {
        if (row < rows && column < outputs) output[row][column] = apply_activation(activation, value);
    }
};

// A block computes `M` x `N` tiles of 16 x 8 outputs, and has at least one warp for each. Its warps split the inputs,
// `UNROLL` steps at a time, so that most loads of the block are in flight together.
template <u32 M, u32 N, u32 UNROLL, u32 MAX_WARPS>
DEVICE void compute_linear(const LinearProblem& problem) {
    __shared__ float4 partial_sums[MAX_WARPS][M * N][WARP];
    u32 first_row = blockIdx.y * M * MMA_ROWS, first_output = blockIdx.x * N * MMA_COLUMNS;
    if (first_row >= problem.rows || first_output >= problem.outputs) return;
    u32 warp = threadIdx.x / WARP, warp_count = blockDim.x / WARP, step_count = div_ceil(problem.inputs, LINEAR_STEP);
    const uint4* weight = problem.weight + blockIdx.x * N * step_count * WARP;
    for (u32 index = 8 * threadIdx.x; index < N * step_count * WARP; index += 8 * blockDim.x) {
        prefetch_to_l2(weight + index);
    }
    if (problem.bias && threadIdx.x == 0) prefetch_to_l2(problem.bias + first_output);
    wait_for_previous_kernel();

    // Each of the first `M * N` warps reduces and stores one output tile.
    u32 row = first_row + warp / N * MMA_ROWS + get_fragment_row();
    u32 column = first_output + warp % N * MMA_COLUMNS + get_fragment_column();
    float4 total = {};
    if (warp < M * N) {
        total = {problem.load_initial_value(row, column), problem.load_initial_value(row, column + 1),
                 problem.load_initial_value(row + 8, column), problem.load_initial_value(row + 8, column + 1)};
    }

    float4 sums[M * N] = {};
    for (u32 first_step = warp * UNROLL; first_step < step_count; first_step += warp_count * UNROLL) {
        uint4 a[UNROLL][M][2], b[UNROLL][N];
#pragma unroll
        for (u32 offset = 0; offset < UNROLL; offset++) {
            u32 step = first_step + offset;
#pragma unroll
            for (u32 n = 0; n < N; n++) {
                b[offset][n] = step < step_count ? weight[(n * step_count + step) * WARP + get_lane_index()] : uint4{};
            }
#pragma unroll
            for (u32 index = 0; index < 2 * M; index++) {
                a[offset][index / 2][index % 2] = problem.load_a_fragment(
                    first_row + index / 2 * MMA_ROWS, step * LINEAR_STEP + index % 2 * MMA_DEPTH);
            }
        }
#pragma unroll
        for (u32 index = 0; index < UNROLL * M * N; index++) {
            u32 offset = index / (M * N), tile = index % (M * N);
            uint4 both = b[offset][tile % N];
            mma_bf16(sums[tile], a[offset][tile / N][0], {both.x, both.y});
            mma_bf16(sums[tile], a[offset][tile / N][1], {both.z, both.w});
        }
    }
#pragma unroll
    for (u32 tile = 0; tile < M * N; tile++) partial_sums[warp][tile][get_lane_index()] = sums[tile];
    __syncthreads();

    if (warp >= M * N) return;
#pragma unroll 4
    for (u32 source = 0; source < warp_count; source++) total = total + partial_sums[source][warp][get_lane_index()];
    problem.store(row, column, total.x);
    problem.store(row, column + 1, total.y);
    problem.store(row + 8, column, total.z);
    problem.store(row + 8, column + 1, total.w);
}

// Runs up to three independent problems in one launch; `blockIdx.z` selects the problem.
#define LINEAR_KERNEL(name, M, N, UNROLL, MAX_WARPS)                                                  \
    KERNEL(MAX_WARPS * WARP) name(LinearProblem first, LinearProblem second, LinearProblem third) {   \
        LinearProblem problem = blockIdx.z == 0 ? first : blockIdx.z == 1 ? second : third;           \
        compute_linear<M, N, UNROLL, MAX_WARPS>(problem);                                             \
    }

LINEAR_KERNEL(linear_16x16, 1, 2, 2, 16)
LINEAR_KERNEL(linear_16x32, 1, 4, 2, 12)
LINEAR_KERNEL(linear_32x32, 2, 4, 1, 9)

// Computes an f32 linear layer with a small input width, with one thread per output element.
KERNEL(BLOCK) linear_narrow(u32 count, u32 width, Rows output, Rows x, Rows weight, u32 inputs, const float* bias,
                            Rows residual, Activation activation) {
    auto [index, row, column] = Element(width);
    wait_for_previous_kernel();
    if (index >= count) return;
    float sum = (bias ? bias[column] : 0.0f) + residual.get_or_zero(row, column);
#pragma unroll 6
    for (u32 input = 0; input < inputs; input++) sum += x[row][input] * weight[column][input];
    output[row][column] = apply_activation(activation, sum);
}
