// Batches of point clouds, where `blockIdx.y` is the scene, and distances that are bit-identical to `src/points`.
#pragma once

#include "common.cuh"

// This block's row range. `starts` holds each scene's first row, followed by the total row count.
struct Scene {
    u32 first, count;

    DEVICE explicit Scene(const u32* starts) : first(starts[blockIdx.y]), count(starts[blockIdx.y + 1] - first) {}
};

// Returns the squared L2 norm of (`x`, `y`, `z`), computed without FMA to match the CPU.
DEVICE float squared_norm(float x, float y, float z) {
    return __fadd_rn(__fadd_rn(__fmul_rn(x, x), __fmul_rn(y, y)), __fmul_rn(z, z));
}

DEVICE float squared_distance(float3 a, float3 b) { return squared_norm(a.x - b.x, a.y - b.y, a.z - b.z); }

struct Bounds {
    float3 low, high;

    DEVICE static Bounds empty() { return {{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}}; }

    DEVICE Bounds merge_with(Bounds other) const {
        return {{fminf(low.x, other.low.x), fminf(low.y, other.low.y), fminf(low.z, other.low.z)},
                {fmaxf(high.x, other.high.x), fmaxf(high.y, other.high.y), fmaxf(high.z, other.high.z)}};
    }

    DEVICE Bounds reduce_warp() const {
        return {{-warp_max(-low.x), -warp_max(-low.y), -warp_max(-low.z)},
                {warp_max(high.x), warp_max(high.y), warp_max(high.z)}};
    }

    // Returns a lower bound of the squared distance from `point` to any point in the box, even after rounding.
    DEVICE float squared_distance(float3 point) const {
        auto gap = [](float from, float to, float value) { return fmaxf(fmaxf(from - value, value - to), 0.0f); };
        return squared_norm(gap(low.x, high.x, point.x), gap(low.y, high.y, point.y), gap(low.z, high.z, point.z));
    }
};

DEVICE Bounds reduce_block_bounds(Bounds thread_bounds) {
    return reduce_block(thread_bounds, Bounds::empty(), [](Bounds bounds) { return bounds.reduce_warp(); });
}
