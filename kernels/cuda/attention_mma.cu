// Tensor core attention, for inference without a bias or a causal mask.
//
// A block processes `M` tiles of 16 queries of one head. Its warps split the keys in chunks of 32, each keeps its own
// online softmax, and their results are merged at the end. The head size is zero-padded to `16 * D`.

#include "attention.cuh"
#include "fragments.cuh"

constexpr u32 MMA_ATTENTION_WARPS = 8;
constexpr u32 KEY_TILES = 4, KEYS_PER_STEP = KEY_TILES * MMA_COLUMNS;

// One warp's state for 16 queries. Index 0 of `maxima` and `sums` is the lane's upper row, and 1 its lower row.
template <u32 D>
struct OnlineSoftmax {
    float maxima[2] = {-FLT_MAX, -FLT_MAX}, sums[2] = {};
    // For each group of 16 value channels, the accumulators of the even and of the odd channels.
    float4 weighted[D][2] = {};

    // Replaces the base-2 `logits` of one row with their weights, and returns the rescaling factor of the running sums.
    DEVICE float update_row(u32 half, float (&logits)[2 * KEY_TILES]) {
        float maximum = maxima[half];
#pragma unroll
        for (float logit : logits) maximum = fmaxf(maximum, logit);
        maximum = warp_max<4>(maximum);
        float decay = exp2f(maxima[half] - maximum);
        maxima[half] = maximum, sums[half] *= decay;
#pragma unroll
        for (float& logit : logits) logit = exp2f(logit - maximum), sums[half] += logit;
        return decay;
    }

    // `scores` holds the dot products with the keys starting at `first_key`, and `values` the fragments of those keys.
    DEVICE void add_keys(const float4 (&scores)[KEY_TILES], const uint2 (&values)[KEY_TILES / 2][D][2], u32 first_key,
                         u32 key_count, float scale) {
        float upper[2 * KEY_TILES], lower[2 * KEY_TILES];
#pragma unroll
        for (u32 index = 0; index < 2 * KEY_TILES; index++) {
            float4 score = scores[index / 2];
            bool is_key = first_key + index / 2 * MMA_COLUMNS + get_fragment_column() + index % 2 < key_count;
            upper[index] = is_key ? (index % 2 ? score.y : score.x) * scale : -INFINITY;
            lower[index] = is_key ? (index % 2 ? score.w : score.z) * scale : -INFINITY;
        }
        float upper_decay = update_row(0, upper), lower_decay = update_row(1, lower);
#pragma unroll
        for (u32 index = 0; index < 2 * D; index++) {
            float4& sum = weighted[index / 2][index % 2];
            sum = {sum.x * upper_decay, sum.y * upper_decay, sum.z * lower_decay, sum.w * lower_decay};
#pragma unroll
            for (u32 element = 0; element < 2 * KEY_TILES; element += 4) {
                uint4 weights = to_a_fragment({upper[element], upper[element + 1], upper[element + 2], upper[element +
                3]}, {lower[element], lower[element + 1], lower[element + 2], lower[element + 3]});
                mma_bf16(sum, weights, values[element / 4][index / 2][index % 2]);
            }
        }
    }

    // Merges the states of all warps, and writes the rows of `output` starting at `first_query`.
    DEVICE void store_merged(Rows output, u32 first_query, u32 query_count, u32 head_size) const {
        __shared__ float4 shared_weighted[MMA_ATTENTION_WARPS][MMA_ROWS][4 * D + 4 * (1 - D % 2)];
        __shared__ float2 shared_softmax[MMA_ATTENTION_WARPS][MMA_ROWS];
        u32 warp = threadIdx.x / WARP, warp_count = blockDim.x / WARP, row = get_fragment_row();
#pragma unroll
        for (u32 chunk = 0; chunk < D; chunk++) {
            float4 even = weighted[chunk][0], odd = weighted[chunk][1];
            shared_weighted[warp][row][4 * chunk + get_lane_index() % 4] = {even.x, odd.x, even.y, odd.y};
            shared_weighted[warp][row + 8][4 * chunk + get_lane_index() % 4] = {even.z, odd.z, even.w, odd.w};
        }
        float upper_sum = warp_sum<4>(sums[0]), lower_sum = warp_sum<4>(sums[1]);
        if (get_lane_index() % 4 == 0) {
            shared_softmax[warp][row] = {maxima[0], upper_sum};
            shared_softmax[warp][row + 8] = {maxima[1], lower_sum};
        }
        __syncthreads();
        for (u32 index = threadIdx.x; index < MMA_ROWS * 4 * D; index += blockDim.x) {
            u32 query = index / (4 * D), quad = index % (4 * D);
            if (first_query + query >= query_count || 4 * quad >= head_size) continue;
            float maximum = -FLT_MAX, sum = FLT_MIN;
            for (u32 source = 0; source < warp_count; source++) {
                maximum = fmaxf(maximum, shared_softmax[source][query].x);
            }
            float4 total = {};
            for (u32 source = 0; source < warp_count; source++) {
                float factor = exp2f(shared_softmax[source][query].x - maximum);
                sum += factor * shared_softmax[source][query].y;
                total = total + shared_weighted[source][query][quad] * factor;
            }
            reinterpret_cast<float4*>(output[first_query + query])[quad] = total * (1.0f / sum);
        }
        __syncthreads();
    }
};

// Loads the `b` fragments of the even and odd channels of a 16-channel group, for 16 keys starting at `first_key`.
DEVICE void load_value_fragments(uint2 (&fragments)[2], Rows values, u32 first_key, u32 key_count, u32 first_channel,
                                 u32 head_size) {
    float2 pairs[4];
#pragma unroll
    for (u32 index = 0; index < 4; index++) {
        u32 key = first_key + index / 2 * MMA_COLUMNS + get_fragment_column() + index % 2;
        u32 channel = first_channel + 2 * get_fragment_row();
        bool is_inside = key < key_count && channel < head_size;
        pairs[index] = is_inside ? *reinterpret_cast<const float2*>(values[key] + channel) : float2{};
    }
    fragments[0] = to_b_fragment({pairs[0].x, pairs[1].x, pairs[2].x, pairs[3].x});
    fragments[1] = to_b_fragment({pairs[0].y, pairs[1].y, pairs[2].y, pairs[3].y});
}

template <u32 D, u32 M>
DEVICE void attend_mma(const Attention& attention, Rows output) {
    constexpr float LOG2_E = 1.44269504f;
    wait_for_previous_kernel();
    Rows queries = attention.slice_head(attention.q, attention.queries);
    Rows keys = attention.slice_head(attention.k, attention.keys), values = attention.slice_head(attention.v,
        attention.keys);
    u32 first_query = blockIdx.x * M * MMA_ROWS, head_size = attention.head_size;
    u32 key_count = attention.get_key_length();
    uint4 q[M][D];
#pragma unroll
    for (u32 index = 0; index < M * D; index++) {
        u32 row = first_query + index / D * MMA_ROWS + get_fragment_row(), channel = index % D * MMA_DEPTH;
        q[index / D][index % D] = to_a_fragment(load_quad(queries, row, attention.queries, channel, head_size),
                                                load_quad(queries, row + 8, attention.queries, channel, head_size));
    }

    OnlineSoftmax<D> softmax[M];
    for (u32 first_key = threadIdx.x / WARP * KEYS_PER_STEP; first_key < key_count; first_key += blockDim.x) {
        uint2 k[KEY_TILES][D], v[KEY_TILES / 2][D][2];
#pragma unroll
        for (u32 index = 0; index < KEY_TILES * D; index++) {
            u32 tile = index / D, chunk = index % D, tile_start = first_key + tile * MMA_COLUMNS;
            k[tile][chunk] =
                to_b_fragment(
                    load_quad(keys, tile_start + get_fragment_row(), key_count, chunk * MMA_DEPTH, head_size));
            if (tile % 2 == 0) {
                load_value_fragments(v[tile / 2][chunk], values, tile_start, key_count, chunk * MMA_DEPTH, head_size);
            }
        }
#pragma unroll
        for (u32 m = 0; m < M; m++) {
            float4 scores[KEY_TILES] = {};
#pragma unroll
            for (u32 index = 0; index < KEY_TILES * D; index++) {
                mma_bf16(scores[index / D], q[m][index % D], k[index / D][index % D]);
            }
            softmax[m].add_keys(scores, v, first_key, key_count, attention.get_scale() * LOG2_E);
        }
    }
#pragma unroll
    for (u32 m = 0; m < M; m++) {
        softmax[m].store_merged(attention.slice_head(output, attention.queries), first_query + m * MMA_ROWS,
                                attention.queries, head_size);
    }
}

static_assert(KEYS_PER_STEP == WARP, "attend_mma advances by blockDim.x keys");

// The name suffix is the queries per block x the maximum head size.
KERNEL(MMA_ATTENTION_WARPS * WARP) attend_mma_16x48(Attention attention, Rows output) {
    attend_mma<3, 1>(attention, output);
}
KERNEL(MMA_ATTENTION_WARPS * WARP) attend_mma_64x48(Attention attention, Rows output) {
    attend_mma<3, 4>(attention, output);
}
KERNEL(MMA_ATTENTION_WARPS * WARP) attend_mma_16x64(Attention attention, Rows output) {
    attend_mma<4, 1>(attention, output);
}
