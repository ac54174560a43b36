// Neighbour offsets, and the parts of their positional encoding other than matmuls. A link is one slot of one centre.
// An offset is stored as (x, y, z, 1), so that the first layer's bias is a weight column.

#include "common.cuh"

// The nearest neighbours of a set of centres.
struct Nearest {
    const float3* positions;
    const u32* indices;
    // Indices of the centres, or null for every point.
    const u32* centre_indices;
    u32 slots;

    DEVICE u32 get_centre(u32 link) const { return centre_indices ? centre_indices[link / slots] : link / slots; }
    DEVICE u32 get_neighbour(u32 link) const {
        return get_centre(link) == NONE ? NONE : indices[get_centre(link) * slots + link % slots];
    }
    DEVICE float4 compute_offset(u32 link) const {
        if (get_neighbour(link) == NONE) return {0.0f, 0.0f, 0.0f, 1.0f};
        float3 from = positions[get_centre(link)], to = positions[get_neighbour(link)];
        return {to.x - from.x, to.y - from.y, to.z - from.z, 1.0f};
    }
};

KERNEL(BLOCK) compute_offsets(u32 links, u32* index, float4* offsets, Nearest nearest) {
    u32 link = get_thread_index();
    if (link >= links) return;
    index[link] = nearest.get_neighbour(link);
    offsets[link] = nearest.compute_offset(link);
}

// Computes the index and lattice code of each neighbour. A missing neighbour is replaced by the centre.
KERNEL(BLOCK) compute_lattice_codes(u32 links, u32* index, u32* codes, Nearest nearest, float cells_per_metre,
                                    u32 radius) {
    u32 link = get_thread_index(), side = 2 * radius + 1;
    if (link >= links) return;
    auto step = [=](float coordinate) {
        return u32(fminf(fmaxf(__fmul_rn(coordinate, cells_per_metre) + radius + 0.5f, 0.0f), side - 1.0f));
    };
    float4 offset = nearest.compute_offset(link);
    index[link] = nearest.get_neighbour(link) == NONE ? nearest.get_centre(link) : nearest.get_neighbour(link);
    codes[link] = (step(offset.x) * side + step(offset.y)) * side + step(offset.z);
}

// Computes the second moments of each centre's offsets, scaled to a trace of 3.
KERNEL(BLOCK) compute_second_moments(u32 centres, Rows output, Nearest nearest) {
    u32 centre = get_thread_index();
    if (centre >= centres) return;
    float sums[6] = {};
    for (u32 slot = 0; slot < nearest.slots; slot++) {
        float4 o = nearest.compute_offset(centre * nearest.slots + slot);
        float terms[6] = {o.x * o.x, o.y * o.y, o.z * o.z, o.x * o.y, o.x * o.z, o.y * o.z};
#pragma unroll
        for (u32 index = 0; index < 6; index++) sums[index] += terms[index];
    }
    float scale = 3.0f / (sums[0] + sums[1] + sums[2] + 1e-9f);
#pragma unroll
    for (u32 index = 0; index < 6; index++) output[centre][index] = sums[index] * scale;
}

// Sums the products of each coordinate with x, y, z and 1 into `sums`, which is [3, 4].
KERNEL(BLOCK) sum_offset_products(u32 links, u32 width, double* sums, Rows offsets) {
    sum_columns<1>(sums, links, width, [=](u32 link, u32 pair) {
        return float2{offsets[link][pair / 4] * offsets[link][pair % 4], 0.0f};
    });
}

KERNEL(BLOCK) compute_offset_moments(u32 count, float* mean, float* covariance, const double* sums, u32 links) {
    auto [index, a, b] = Element(3);
    if (index >= count) return;
    auto mean_of = [=](u32 axis, u32 other) { return sums[4 * axis + other] / max(links, 1u); };
    covariance[index] = mean_of(a, b) - mean_of(a, 3) * mean_of(b, 3);
    if (b == 0) mean[a] = mean_of(a, 3);
}

// Computes the encoding's first layer and its ReLU.
KERNEL(BLOCK) compute_encoding_hidden(u32 count, u32 width, float* hidden, const float4* offsets, Rows first) {
    auto [index, link, unit] = Element(width);
    if (index >= count) return;
    float4 offset = offsets[link];
    const float* weights = first[unit];
    float sum = weights[3] + offset.x * weights[0] + offset.y * weights[1] + offset.z * weights[2];
    hidden[index] = sum < 0.0f ? 0.0f : sum;
}

// Adds the neighbour's key minus the centre's query to each encoding.
KERNEL(BLOCK) add_relations(u32 count, u32 width, float* encodings, Rows keys, Rows queries, const u32* index,
                            u32 slots) {
    auto [element, link, column] = Element(width);
    if (element < count) encodings[element] += keys.get_or_zero(index[link], column) - queries[link / slots][column];
}

KERNEL(BLOCK) relation_queries_backward(u32 count, u32 width, float* grad_queries, Rows gradient, u32 slots) {
    auto [index, centre, column] = Element(width);
    if (index >= count) return;
    float sum = 0.0f;
    for (u32 slot = 0; slot < slots; slot++) sum -= gradient[centre * slots + slot][column];
    grad_queries[index] = sum;
}

// Computes the softmax over each centre's slots, per group.
KERNEL(BLOCK) slot_softmax(u32 count, u32 groups, Rows weights, Rows logits, u32 slots) {
    auto [index, centre, group] = Element(groups);
    if (index >= count) return;
    u32 first = centre * slots, end = first + slots;
    float maximum = -FLT_MAX, sum = 0.0f;
    for (u32 link = first; link < end; link++) maximum = fmaxf(maximum, logits[link][group]);
    for (u32 link = first; link < end; link++) sum += expf(logits[link][group] - maximum);
    for (u32 link = first; link < end; link++) weights[link][group] = expf(logits[link][group] - maximum) / sum;
}

// Computes the sum over a centre's neighbours of `weights[column / group_size] * (v + encoding)`.
KERNEL(BLOCK) neighbour_attention(u32 count, u32 width, float* output, Rows v, Rows encodings, Rows weights,
                                  const u32* index, u32 slots, u32 group_size) {
    auto [element, centre, column] = Element(width);
    if (element >= count) return;
    float sum = 0.0f;
#pragma unroll 8
    for (u32 link = centre * slots; link < (centre + 1) * slots; link++) {
        float weight = index[link] == NONE ? 0.0f : weights[link][column / group_size];
        sum += weight * (v.get_or_zero(index[link], column) + encodings[link][column]);
    }
    output[element] = sum;
}

// Overwrites `encodings` with their gradients. `grad_v` must be zero-initialised.
KERNEL(BLOCK) neighbour_attention_backward(u32 count, u32 groups, Rows grad_v, Rows grad_logits, Rows encodings,
                                           Rows gradient,
                                     Rows v, Rows weights, const u32* index, u32 slots, u32 group_size) {
    auto [element, centre, group] = Element(groups);
    if (element >= count) return;
    u32 first = centre * slots, end = first + slots;
    float total = 0.0f;
    for (u32 link = first; link < end; link++) {
        u32 row = index[link];
        float weight = row == NONE ? 0.0f : weights[link][group], dot_product = 0.0f;
        for (u32 column = group * group_size; column < (group + 1) * group_size; column++) {
            float grad = weight * gradient[centre][column];
            dot_product += grad * (v.get_or_zero(row, column) + encodings[link][column]);
            encodings[link][column] = grad;
            if (row != NONE) atomicAdd(grad_v[row] + column, grad);
        }
        grad_logits[link][group] = dot_product;
        total += dot_product;
    }
    for (u32 link = first; link < end; link++) grad_logits[link][group] -= weights[link][group] * total;
}
