// Voxel grid pooling of points that are sorted by cell key.

#include "points.cuh"

// Assigns each sorted point its cell index within the scene, by a prefix sum. Each thread scans a range of points.
KERNEL(WIDE_BLOCK) enumerate_cells(u32* local_cells, u32* cell_counts, const u64* keys, const u32* starts) {
    __shared__ u32 thread_counts[WIDE_BLOCK];
    Scene scene(starts);
    u32 range_length = div_ceil(scene.count, WIDE_BLOCK), cells = 0;
    u32 first = scene.first + min(threadIdx.x * range_length, scene.count), end = min(first + range_length,
        scene.first + scene.count);
    auto starts_cell = [&](u32 index) { return index == scene.first || keys[index] != keys[index - 1]; };
    for (u32 index = first; index < end; index++) cells += starts_cell(index);
    thread_counts[threadIdx.x] = cells;
    __syncthreads();

    u32 warp_start = threadIdx.x - get_lane_index(), prefix_sum = 0;
    for (u32 other = get_lane_index(); other < warp_start; other += WARP) prefix_sum += thread_counts[other];
    cells = __reduce_add_sync(ALL_LANES, prefix_sum);
    for (u32 other = warp_start; other < threadIdx.x; other++) cells += thread_counts[other];
    for (u32 index = first; index < end; index++) {
        cells += starts_cell(index);
        local_cells[index] = cells - 1;
    }
    if (threadIdx.x == WIDE_BLOCK - 1) cell_counts[blockIdx.y] = cells;
}

// Computes the exclusive prefix sums of the scenes' `cell_counts`, and their total.
KERNEL(BLOCK) compute_scene_starts(u32 start_count, u32* starts, const u32* cell_counts) {
    u32 index = get_thread_index(), sum = 0;
    if (index >= start_count) return;
    for (u32 scene = 0; scene < index; scene++) sum += cell_counts[scene];
    starts[index] = sum;
}

// Computes the cell centroids. The thread of each cell's first point sums the cell's points in row order.
KERNEL(BLOCK) compute_centroids(float3* centroids, u32* cell_of_point, const float3* positions, const u32* rows,
                             const u32* local_cells, const u32* starts, const u32* cell_starts) {
    Scene scene(starts);
    if (get_thread_index() >= scene.count) return;
    u32 first = scene.first + get_thread_index(), local_cell = local_cells[first], cell = cell_starts[blockIdx.y] +
        local_cell;
    cell_of_point[rows[first]] = cell;
    if (first > scene.first && local_cells[first - 1] == local_cell) return;
    float3 sum = {0.0f, 0.0f, 0.0f};
    u32 end = first;
    for (; end < scene.first + scene.count && local_cells[end] == local_cell; end++) {
        float3 point = positions[rows[end]];
        sum = {sum.x + point.x, sum.y + point.y, sum.z + point.z};
    }
    float members = end - first;
    centroids[cell] = {sum.x / members, sum.y / members, sum.z / members};
}
