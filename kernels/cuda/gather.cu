// Gather, scatter and pooling kernels. The backward kernels accumulate into zero-initialised gradients.

#include "common.cuh"

// For each centre, computes the maximum over its slots of the indexed row of `x` plus a row of `terms`, selected by the
// slot's code or, if `codes` is null, by the slot's index. If `argmax` is not null, it receives the first maximal slot.
KERNEL(BLOCK) gather_max(u32 count, u32 width, float* output, u8* argmax, Rows x, const u32* index, u32 slots,
                         Rows terms, const u32* codes) {
    auto [element, centre, column] = Element(width);
    if (element >= count) return;
    float best = -INFINITY;
    u32 argmax_slot = 0;
#pragma unroll 8
    for (u32 slot = 0; slot < slots; slot++) {
        u32 link = centre * slots + slot;
        float value = x.get_or_zero(index[link], column) + terms.get_or_zero(codes ? codes[link] : link, column);
        if (value > best || value != value) best = value, argmax_slot = slot;
    }
    output[element] = best;
    if (argmax) argmax[element] = argmax_slot;
}

KERNEL(BLOCK) gather_max_backward(u32 count, u32 width, Rows grad_x, Rows grad_terms, const float* gradient,
                                  const u8* argmax, const u32* index, u32 slots, const u32* codes) {
    auto [element, centre, column] = Element(width);
    if (element >= count) return;
    u32 link = centre * slots + argmax[element];
    if (grad_x && index[link] != NONE) atomicAdd(grad_x[index[link]] + column, gradient[element]);
    if (grad_terms) atomicAdd(grad_terms[codes ? codes[link] : link] + column, gradient[element]);
}

// Writes the sort key of each cell's maximum and its row to `best`, which must be zero-initialised.
KERNEL(BLOCK) pool_max_scatter(u32 count, u32 width, u64* best, Rows x, const u32* cells) {
    auto [index, row, column] = Element(width);
    if (index < count && cells[row] != NONE) {
        atomicMax(best + cells[row] * width + column, make_sort_key(x[row][column], row));
    }
}

KERNEL(BLOCK) pool_max_decode(u32 count, float* output, const u64* best) {
    u32 index = get_thread_index();
    if (index < count) output[index] = best[index] ? get_key_value(best[index]) : 0.0f;
}

KERNEL(BLOCK) pool_max_backward(u32 count, u32 width, float* grad_x, Rows gradient, const u64* best, const u32* cells) {
    auto [index, row, column] = Element(width);
    if (index >= count) return;
    bool is_argmax = cells[row] != NONE && get_key_index(best[cells[row] * width + column]) == row;
    grad_x[index] = is_argmax ? gradient[cells[row]][column] : 0.0f;
}

// Returns the source row of output `row`, or `NONE`. Each entry of `index` selects `span` consecutive rows.
DEVICE u32 get_source_row(const u32* index, u32 span, u32 row) {
    u32 entry = index[row / span];
    return entry == NONE ? NONE : entry * span + row % span;
}

KERNEL(BLOCK) gather_rows(u32 count, u32 width, float* output, Rows x, const u32* index, u32 span, Rows term) {
    auto [element, row, column] = Element(width);
    wait_for_previous_kernel();
    if (element < count) {
        output[element] = x.get_or_zero(get_source_row(index, span, row), column) + term.get_or_zero(row, column);
    }
}

KERNEL(BLOCK) scatter_rows(u32 count, u32 width, Rows grad_x, const float* gradient, const u32* index, u32 span) {
    auto [element, row, column] = Element(width);
    if (element >= count) return;
    u32 target = get_source_row(index, span, row);
    if (target != NONE) atomicAdd(grad_x[target] + column, gradient[element]);
}

KERNEL(BLOCK) enumerate_index(u32 count, u32* positions, const u32* index) {
    u32 element = get_thread_index();
    if (element < count) positions[element] = index[element] == NONE ? NONE : element;
}

// For each row, writes the flat indices of its `k` largest values. A value's rank is the number of greater keys.
KERNEL(BLOCK) top_k_indices(u32 count, u32 width, u32* indices, Rows x, u32 k) {
    u32 index = get_warp_index(), row = index / width, column = index % width;
    wait_for_previous_kernel();
    if (index >= count) return;
    u64 key = make_sort_key(x[row][column], column);
    u32 greater_count = 0;
#pragma unroll 8
    for (u32 other = get_lane_index(); other < width; other += WARP) {
        greater_count += make_sort_key(x[row][other], other) > key;
    }
    u32 rank = __reduce_add_sync(ALL_LANES, greater_count);
    if (get_lane_index() == 0 && rank < k) indices[row * k + rank] = index;
}
