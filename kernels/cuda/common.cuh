// Definitions that all kernels share: argument types, thread indexing and reductions.
#pragma once

#include <float.h>
#include <math.h>

#include "intrinsics.cuh"

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

#define DEVICE __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;
constexpr u32 BLOCK = 256;
constexpr u32 WIDE_BLOCK = 1024;
// Sentinel index of a missing row.
constexpr u32 NONE = 0xffffffff;

// A strided matrix view. An absent optional operand has a null pointer.
struct Rows {
    float* values;
    u64 stride;

    DEVICE float* operator[](u32 row) const { return values + row * stride; }
    DEVICE explicit operator bool() const { return values != nullptr; }
    DEVICE float get_or_zero(u32 row, u32 column) const { return values && row != NONE ? (*this)[row][column] : 0.0f; }
};

// A counter-based dropout mask, identical to `Mask` in `src/cpu/elementwise.rs`.
struct Mask {
    u32 keys[2];
    // 0 if dropout is disabled.
    float threshold;
    float scale;

    DEVICE float compute_factor(u32 index) const {
        if (threshold == 0.0f) return 1.0f;
        u32 bits = index * 0x9e3779b1u + keys[0];
        bits = (bits ^ bits >> 16 ^ keys[1]) * 0x7feb352du;
        bits = (bits ^ bits >> 15) * 0x846ca68bu;
        float uniform_1_to_2 = __uint_as_float(bits >> 9 | 0x3f800000u);
        return threshold > uniform_1_to_2 ? 0.0f : scale;
    }
};

DEVICE u32 get_thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE u32 get_warp_index() { return get_thread_index() / WARP; }
DEVICE u32 get_lane_index() { return threadIdx.x % WARP; }
DEVICE u32 div_ceil(u32 count, u32 step) { return (count + step - 1) / step; }

// This thread's matrix element, in a launch with one thread per element.
struct Element {
    u32 index, row, column;

    DEVICE explicit Element(u32 width) : index(get_thread_index()), row(index / width),
                            column(index - row * width) {}
};

// Returns a non-zero key that sorts by `value`; among equal values, the lowest `index` has the largest key.
DEVICE u64 make_sort_key(float value, u32 index) {
    u32 bits = __float_as_uint(value == 0.0f ? 0.0f : value);
    return u64(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~index;
}
DEVICE float get_key_value(u64 key) {
    return __uint_as_float(key >> 63 ? u32(key >> 32) & 0x7fffffffu : ~u32(key >> 32));
}
DEVICE u32 get_key_index(u64 key) { return ~u32(key); }

// Warp reductions: each reduces `value` over an aligned group of `LANES` lanes, and broadcasts the result to the group.
template <u32 LANES = WARP>
DEVICE float warp_sum(float value) {
#pragma unroll
    for (u32 step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

template <u32 LANES = WARP>
DEVICE float warp_max(float value) {
#pragma unroll
    for (u32 step = LANES / 2; step > 0; step /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

DEVICE u64 warp_max_key(u64 key) {
    u32 high = __reduce_max_sync(ALL_LANES, u32(key >> 32));
    return u64(high) << 32 | __reduce_max_sync(ALL_LANES, u32(key >> 32) == high ? u32(key) : 0);
}

// Reduces `value` over the block with `reduce_warp`, and broadcasts the result to every thread.
template <typename T, typename Reduction>
DEVICE T reduce_block(T value, T identity, Reduction reduce_warp) {
    __shared__ T warp_results[WARP];
    value = reduce_warp(value);
    if (get_lane_index() == 0) warp_results[threadIdx.x / WARP] = value;
    __syncthreads();
    value = get_lane_index() < blockDim.x / WARP ? warp_results[get_lane_index()] : identity;
    __syncthreads();
    return reduce_warp(value);
}

DEVICE float block_sum(float value) {
    return reduce_block(value, 0.0f, [](float partial) { return warp_sum(partial); });
}

DEVICE u64 block_max_key(u64 key) {
    return reduce_block(key, u64(0), [](u64 partial) { return warp_max_key(partial); });
}

// Sums the pair `term(row, column)` over all rows into `sums[column]` and, if `N` is 2, `sums[width + column]`. Each
// `blockIdx.y` covers 32 columns, and `blockIdx.x` partitions the rows.
template <u32 N, typename Sum, typename Term>
DEVICE void sum_columns(Sum* sums, u32 rows, u32 width, Term term) {
    __shared__ float2 thread_sums[BLOCK];
    u32 columns = min(width - blockIdx.y * WARP, WARP), rows_per_step = BLOCK / columns;
    u32 column = blockIdx.y * WARP + threadIdx.x % columns, row_offset = threadIdx.x / columns;
    float2 partial = {0.0f, 0.0f};
    if (row_offset < rows_per_step) {
#pragma unroll 4
        for (u32 row = blockIdx.x * rows_per_step + row_offset; row < rows; row += gridDim.x * rows_per_step) {
            float2 next = term(row, column);
            partial = {partial.x + next.x, partial.y + next.y};
        }
    }
    thread_sums[threadIdx.x] = partial;
    __syncthreads();
    if (row_offset > 0) return;
    Sum first = 0, second = 0;
    for (u32 other = threadIdx.x; other < rows_per_step * columns; other += columns) {
        first += thread_sums[other].x;
        second += thread_sums[other].y;
    }
    atomicAdd(sums + column, first);
    if (N == 2) atomicAdd(sums + width + column, second);
}
