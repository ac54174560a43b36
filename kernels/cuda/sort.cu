// Sorts each scene's points by key, then by row. It is a bitonic network in which every comparison is ascending, so any
// point count sorts without padding.

#include "points.cuh"

constexpr u32 SORT_TILE = 2 * WIDE_BLOCK;
constexpr u32 KEY_BITS_PER_AXIS = 21;

KERNEL(WIDE_BLOCK) compute_scene_bounds(Bounds* bounds, const float3* positions, const u32* starts) {
    Scene scene(starts);
    Bounds thread_bounds = Bounds::empty();
#pragma unroll 4
    for (u32 index = threadIdx.x; index < scene.count; index += WIDE_BLOCK) {
        thread_bounds = thread_bounds.merge_with({positions[scene.first + index], positions[scene.first + index]});
    }
    thread_bounds = reduce_block_bounds(thread_bounds);
    if (threadIdx.x == 0) bounds[blockIdx.y] = thread_bounds;
}

// Moves bit i to bit 3 * i.
DEVICE u64 spread_bits(u64 bits) {
    bits = (bits | bits << 32) & 0x001f00000000ffffull;
    bits = (bits | bits << 16) & 0x001f0000ff0000ffull;
    bits = (bits | bits << 8) & 0x100f00f00f00f00full;
    bits = (bits | bits << 4) & 0x10c30c30c30c30c3ull;
    return (bits | bits << 2) & 0x1249249249249249ull;
}

// Computes keys that order cells of size `cell` by z, y and x. If `cell` is 0, the keys are Morton codes.
KERNEL(BLOCK) compute_point_keys(u64* keys, u32* rows, const float3* positions, const u32* starts, const Bounds* bounds,
                         float cell) {
    constexpr float LAST_STEP = (1 << KEY_BITS_PER_AXIS) - 1;
    Scene scene(starts);
    if (get_thread_index() >= scene.count) return;
    u32 row = scene.first + get_thread_index();
    auto [low, high] = bounds[blockIdx.y];
    float size = cell > 0.0f ? cell : fmaxf(fmaxf(high.x - low.x, high.y - low.y), high.z - low.z) / LAST_STEP;
    auto step = [=](float coordinate) { return u64(fminf(fmaxf(coordinate / size, 0.0f), LAST_STEP)); };
    u64 x = step(positions[row].x - low.x), y = step(positions[row].y - low.y), z = step(positions[row].z - low.z);
    keys[row] = cell > 0.0f ? (z << KEY_BITS_PER_AXIS | y) << KEY_BITS_PER_AXIS | x
                            : spread_bits(z) << 2 | spread_bits(y) << 1 | spread_bits(x);
    rows[row] = row;
}

// One comparator of the network. The first round of each merge compares mirrored positions.
DEVICE void compare_and_swap(u64* keys, u32* rows, u32 count, u32 pair, u32 stride, bool is_mirrored) {
    u32 low = 2 * pair - (pair & (stride - 1)), high = is_mirrored ? low ^ (2 * stride - 1) : low + stride;
    if (high >= count) return;
    u64 low_key = keys[low], high_key = keys[high];
    u32 low_row = rows[low], high_row = rows[high];
    if (low_key < high_key || (low_key == high_key && low_row < high_row)) return;
    keys[low] = high_key, keys[high] = low_key;
    rows[low] = high_row, rows[high] = low_row;
}

// Runs the rounds that stay within a tile: a full tile sort or, if `ends_merge` is set, the end of a longer merge.
KERNEL(WIDE_BLOCK) sort_tiles(u64* all_keys, u32* all_rows, const u32* starts, u32 ends_merge) {
    __shared__ u64 keys[SORT_TILE];
    __shared__ u32 rows[SORT_TILE];
    Scene scene(starts);
    if (blockIdx.x * SORT_TILE >= scene.count) return;
    u32 first = scene.first + blockIdx.x * SORT_TILE, count = min(scene.count - blockIdx.x * SORT_TILE, SORT_TILE);
    for (u32 index = threadIdx.x; index < count; index += WIDE_BLOCK) {
        keys[index] = all_keys[first + index], rows[index] = all_rows[first + index];
    }
    __syncthreads();
    for (u32 half = ends_merge ? SORT_TILE / 2 : 1; half < SORT_TILE && (ends_merge || half < count); half *= 2) {
        for (u32 stride = half; stride > 0; stride /= 2) {
            compare_and_swap(keys, rows, count, threadIdx.x, stride, !ends_merge && stride == half);
            __syncthreads();
        }
    }
    for (u32 index = threadIdx.x; index < count; index += WIDE_BLOCK) {
        all_keys[first + index] = keys[index], all_rows[first + index] = rows[index];
    }
}

// Runs one round whose pairs are in different tiles.
KERNEL(BLOCK) sort_across_tiles(u64* keys, u32* rows, const u32* starts, u32 stride, u32 is_mirrored) {
    Scene scene(starts);
    compare_and_swap(keys + scene.first, rows + scene.first, scene.count, get_thread_index(), stride, is_mirrored);
}
