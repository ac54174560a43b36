// Tensor core fragments, loaded directly from f32 rows without staging in shared memory.
//
// A dot product is invariant to the order of its terms, so each lane loads 4 consecutive values of every 16 in one
// instruction, instead of the two separate pairs that the PTX layout assigns to it.
#pragma once

#include "common.cuh"

constexpr u32 MMA_ROWS = 16, MMA_COLUMNS = 8, MMA_DEPTH = 16;

// Returns this lane's row index in `a` and the accumulator (it also holds row + 8), which is its column index in `b`.
DEVICE u32 get_fragment_row() { return get_lane_index() / 4; }
// Returns the index of the first of this lane's two adjacent accumulator columns.
DEVICE u32 get_fragment_column() { return get_lane_index() % 4 * 2; }

// Loads this lane's 4 of the 16 values starting at `first_column`, or zeros outside `row_count` x `width`. `width` and
// the stride must be multiples of 4.
DEVICE float4 load_quad(Rows source, u32 row, u32 row_count, u32 first_column, u32 width) {
    u32 column = first_column + get_lane_index() % 4 * 4;
    bool is_inside = row < row_count && column < width;
    return is_inside ? *reinterpret_cast<const float4*>(source[row] + column) : float4{};
}

DEVICE uint4 to_a_fragment(float4 upper, float4 lower) {
    return {pack_bf16(upper.x, upper.y), pack_bf16(lower.x, lower.y), pack_bf16(upper.z, upper.w),
            pack_bf16(lower.z, lower.w)};
}

DEVICE uint2 to_b_fragment(float4 quad) { return {pack_bf16(quad.x, quad.y), pack_bf16(quad.z, quad.w)}; }

DEVICE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
DEVICE float4 operator*(float4 a, float factor) { return {a.x * factor, a.y * factor, a.z * factor, a.w * factor}; }
