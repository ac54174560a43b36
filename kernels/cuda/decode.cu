// One step of a beam search. The step index is in device memory, so that one CUDA graph serves every step.

#include "common.cuh"

// Maximum value of heads * steps.
constexpr u32 MAX_CACHED_LOGITS = 4096;

struct KvCache {
    // [steps, capacity] rows, each a key followed by a value. Reordering never moves them.
    Rows entries;
    // [steps + 1, capacity]: each current beam's row in every step, followed by its length.
    u32* ancestry;
    u32 capacity, steps;

    DEVICE u32& get_ancestor(u32 step, u32 row) const { return ancestry[step * capacity + row]; }
    DEVICE u32& get_length(u32 row) const { return get_ancestor(steps, row); }
};

// Reorders the beams so that row r extends the previous row `parents[r]`. One block per row of `ancestry`.
KERNEL(BLOCK) reorder_cache(KvCache cache, u32* scratch, const u32* parents, u32 rows) {
    wait_for_previous_kernel();
    u32* reordered = scratch + blockIdx.x * rows;
    for (u32 row = threadIdx.x; row < rows; row += BLOCK) {
        reordered[row] = cache.get_ancestor(blockIdx.x, min(parents[row], cache.capacity - 1));
    }
    __syncthreads();
    for (u32 row = threadIdx.x; row < rows; row += BLOCK) cache.get_ancestor(blockIdx.x, row) = reordered[row];
}

// Appends each row's key and value to the cache, and attends over the row's cached steps. One block per row.
KERNEL(BLOCK) cached_attention(Rows output, Rows qkv, KvCache cache, u32 heads, u32 head_size) {
    __shared__ float logits[MAX_CACHED_LOGITS];
    wait_for_previous_kernel();
    u32 row = blockIdx.x, width = heads * head_size, length = min(cache.get_length(row) + 1, cache.steps);
    auto entry = [&](u32 step) { return cache.entries[step * cache.capacity + cache.get_ancestor(step, row)]; };
    float* new_entry = cache.entries[(length - 1) * cache.capacity + row];
    for (u32 column = threadIdx.x; column < 2 * width; column += BLOCK) new_entry[column] = qkv[row][width + column];
    if (threadIdx.x == 0) cache.get_ancestor(length - 1, row) = row;
    __syncthreads();

    if (threadIdx.x == 0) cache.get_length(row) = length;
    for (u32 index = threadIdx.x; index < heads * length; index += BLOCK) {
        u32 first = index / length * head_size;
        const float *query = qkv[row] + first, *key = entry(index % length) + first;
        float product = 0.0f;
#pragma unroll 16
        for (u32 column = 0; column < head_size; column++) product += query[column] * key[column];
        logits[index] = product * rsqrtf(float(head_size));
    }
    __syncthreads();

    for (u32 column = threadIdx.x; column < width; column += BLOCK) {
        const float* head_logits = logits + column / head_size * length;
        float maximum = -FLT_MAX, sum = 0.0f, weighted_sum = 0.0f;
        for (u32 step = 0; step < length; step++) maximum = fmaxf(maximum, head_logits[step]);
#pragma unroll 8
        for (u32 step = 0; step < length; step++) {
            float weight = __expf(head_logits[step] - maximum);
            sum += weight;
            weighted_sum += weight * entry(step)[width + column];
        }
        output[row][column] = weighted_sum / sum;
    }
}

// For each row, the top `count` tokens followed by the extra token, with their log-probabilities.
struct TopTokens {
    u32* tokens;
    float* log_probs;
    u32 count;

    DEVICE u32 get_offset(u32 row, u32 rank) const { return row * (count + 1) + rank; }
};

// Selects the top-k tokens of each row of `all_logits`, with one block per row.
KERNEL(BLOCK) top_k_tokens(TopTokens top, Rows all_logits, u32 width, u32 extra_token) {
    wait_for_previous_kernel();
    const float* logits = all_logits[blockIdx.x];
    auto best_below = [&](u64 limit) {
        u64 best = 0;
#pragma unroll 8
        for (u32 token = threadIdx.x; token < width; token += BLOCK) {
            u64 key = make_sort_key(logits[token], token);
            if (key > best && key <= limit) best = key;
        }
        return block_max_key(best);
    };
    u64 key = best_below(~u64(0));
    float maximum = get_key_value(key), sum = 0.0f;
    for (u32 token = threadIdx.x; token < width; token += BLOCK) sum += expf(logits[token] - maximum);
    float log_sum = logf(block_sum(sum));
    for (u32 rank = 0; rank <= top.count; rank++) {
        if (rank > 0 && rank < top.count) key = best_below(key - 1);
        if (threadIdx.x > 0) continue;
        u32 token = rank < top.count ? get_key_index(key) : extra_token;
        top.tokens[top.get_offset(blockIdx.x, rank)] = token;
        top.log_probs[top.get_offset(blockIdx.x, rank)] = logits[token] - maximum - log_sum;
    }
}

// One entry per beam, or per step and beam.
struct Choices {
    u32 *tokens, *parents;
    float* scores;
};

// One block per object, and one thread per candidate. Mirrors `extend_beams` in `src/cpu/decode.rs`.
KERNEL(WIDE_BLOCK) extend_beams(Choices current, Choices history, u32* positions, TopTokens top, u32 steps, u32 end) {
    __shared__ u64 keys[WIDE_BLOCK];
    wait_for_previous_kernel();
    u32 beams = top.count, first = blockIdx.x * beams, step = min(positions[first], steps - 1);
    bool is_first = step == 0, is_last = !is_first && step + 1 == steps;
    u32 candidate_count = is_first || is_last ? beams : beams * beams, candidate = min(threadIdx.x,
        candidate_count - 1);
    u32 parent = is_first ? blockIdx.x : first + (is_last ? candidate : candidate / beams);
    u32 offset = top.get_offset(parent, is_last ? beams : candidate % beams);
    float score = top.log_probs[offset];
    if (is_first) {
        float total = 0.0f;
        for (u32 rank = 0; rank < beams; rank++) total += expf(top.log_probs[top.get_offset(parent, rank)]);
        score -= logf(total);
    } else {
        score += current.scores[parent];
    }
    keys[threadIdx.x] = make_sort_key(score, candidate);
    __syncthreads();

    u32 rank = 0, token = top.tokens[offset];
    for (u32 other = 0; other < candidate_count; other++) rank += keys[other] > keys[candidate];
    if (threadIdx.x >= candidate_count || rank >= beams) return;
    u32 row = first + rank, entry = step * gridDim.x * beams + row;
    current.tokens[row] = history.tokens[entry] = token;
    current.parents[row] = history.parents[entry] = parent;
    history.scores[entry] = score;
    current.scores[row] = !is_first && token == end ? -INFINITY : score;
    positions[row] = min(step + 1, steps - 1);
}
