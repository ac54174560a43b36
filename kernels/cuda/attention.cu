// f32 attention with an online softmax, which never materialises the score matrix.
//
// A group of 8 threads holds one query (in the key backward pass, one key) in registers. The other operand's rows are
// staged in shared memory one tile at a time, and each thread of the group processes every 8th row. `D` is the head
// size after zero padding.

#include "attention.cuh"

constexpr u32 ATTENTION_BLOCK = 128;
constexpr u32 GROUP_SIZE = 8;
constexpr u32 TILE_ROWS = 64;
constexpr u32 ROWS_PER_THREAD = TILE_ROWS / GROUP_SIZE;

// The row assigned to this thread's group. Out-of-range threads duplicate the last row, and must not store results.
struct ThreadGroup {
    u32 row, member;
    bool is_valid;

    DEVICE explicit ThreadGroup(u32 rows)
        : row(min(get_thread_index() / GROUP_SIZE, rows - 1)), member(threadIdx.x % GROUP_SIZE),
          is_valid(get_thread_index() / GROUP_SIZE < rows) {}
};

template <u32 D>
struct Tile {
    // An odd number of `float4` per row avoids bank conflicts between the threads of a group.
    float4 quads[TILE_ROWS][D / 4 | 1];

    DEVICE void load(Rows source, u32 first, u32 end, u32 head_size) {
#pragma unroll
        for (u32 round = 0; round < TILE_ROWS * D / ATTENTION_BLOCK; round++) {
            u32 index = round * ATTENTION_BLOCK + threadIdx.x, row = index / D, column = index % D;
            bool is_inside = first + row < end && column < head_size;
            reinterpret_cast<float*>(quads[row])[column] = is_inside ? source[first + row][column] : 0.0f;
        }
    }
};

template <u32 D>
struct Vector {
    float values[D] = {};

    DEVICE Vector() {}

    DEVICE Vector(const float* row, u32 head_size) {
#pragma unroll
        for (u32 index = 0; index < D; index++) values[index] = index < head_size ? row[index] : 0.0f;
    }

    DEVICE float dot(const float4* row) const {
        float even = 0.0f, odd = 0.0f;
#pragma unroll
        for (u32 index = 0; index < D; index += 4) {
            float4 quad = row[index / 4];
            even = even + values[index] * quad.x + values[index + 2] * quad.z;
            odd = odd + values[index + 1] * quad.y + values[index + 3] * quad.w;
        }
        return even + odd;
    }

    DEVICE void add_scaled(float factor, const float4* row) {
#pragma unroll
        for (u32 index = 0; index < D; index += 4) {
            float4 quad = row[index / 4];
            values[index] += factor * quad.x;
            values[index + 1] += factor * quad.y;
            values[index + 2] += factor * quad.z;
            values[index + 3] += factor * quad.w;
        }
    }

    DEVICE void scale(float factor) {
#pragma unroll
        for (u32 index = 0; index < D; index++) values[index] *= factor;
    }

    // Sums `values * factor` over the threads of `group`, and stores the result in the group's row of `target`.
    DEVICE void store_sum(float factor, Rows target, ThreadGroup group, u32 head_size) const {
#pragma unroll
        for (u32 index = 0; index < D; index++) {
            float sum = warp_sum<GROUP_SIZE>(values[index] * factor);
            if (group.is_valid && index % GROUP_SIZE == group.member && index < head_size) {
                target[group.row][index] = sum;
            }
        }
    }
};

// Calls `visit(first_row, tile_a, tile_b)` for each tile of the rows below `end`.
template <u32 D, typename Visit>
DEVICE void for_each_tile(Rows a, Rows b, u32 end, u32 head_size, Visit visit) {
    __shared__ Tile<D> tile_a, tile_b;
    for (u32 first = 0; first < end; first += TILE_ROWS) {
        tile_a.load(a, first, end, head_size);
        tile_b.load(b, first, end, head_size);
        __syncthreads();
        visit(first, tile_a, tile_b);
        __syncthreads();
    }
}

// If `log_sum_exps` is not null, it receives each query's log-sum-exp for the backward pass.
template <u32 D>
DEVICE void attend(const Attention& args, Rows output, float* log_sum_exps) {
    wait_for_previous_kernel();
    ThreadGroup query(args.queries);
    Vector<D> q(args.slice_head(args.q, args.queries)[query.row], args.head_size), weighted_sum;
    float maximum = -FLT_MAX, sum = 0.0f;
    u32 length = args.get_key_length();
    auto visit = [&](u32 first, const Tile<D>& k, const Tile<D>& v) {
        float logits[ROWS_PER_THREAD], previous_maximum = maximum;
#pragma unroll
        for (u32 step = 0; step < ROWS_PER_THREAD; step++) {
            u32 row = step * GROUP_SIZE + query.member;
            logits[step] =
                first + row < length ? args.compute_logit(q.dot(k.quads[row]), query.row, first + row) : -INFINITY;
            maximum = fmaxf(maximum, logits[step]);
        }
        float decay = __expf(previous_maximum - maximum);
        sum *= decay;
        weighted_sum.scale(decay);
#pragma unroll
        for (u32 step = 0; step < ROWS_PER_THREAD; step++) {
            u32 row = step * GROUP_SIZE + query.member;
            float weight = __expf(logits[step] - maximum);
            sum += weight;
            if (first + row < length) {
                weighted_sum.add_scaled(weight * args.compute_dropout_factor(query.row, first + row), v.quads[row]);
            }
        }
    };
    for_each_tile<D>(args.slice_head(args.k, args.keys), args.slice_head(args.v, args.keys), length, args.head_size,
        visit);

    float group_maximum = warp_max<GROUP_SIZE>(maximum), rescale = __expf(maximum - group_maximum);
    float total = warp_sum<GROUP_SIZE>(sum * rescale) + FLT_MIN;
    weighted_sum.store_sum(rescale / total, args.slice_head(output, args.queries), query, args.head_size);
    if (log_sum_exps && query.is_valid && query.member == 0) {
        log_sum_exps[args.get_head_index() * args.queries + query.row] = group_maximum + logf(total);
    }
}

// Arguments that both backward kernels share.
struct AttentionGradient {
    Rows output, grad_output;
    const float* log_sum_exps;
    // For each query, dot(output, grad_output). Written by `queries_backward`, and read by `keys_backward`.
    float* means;

    // Returns one attention weight after dropout, and the gradient of its logit.
    DEVICE float2 differentiate_score(const Attention& args, u32 query, u32 key, float product, float grad_weight,
                                      float mean) const {
        float weight =
            __expf(args.compute_logit(product, query, key) - log_sum_exps[args.get_head_index() * args.queries + query]);
        float dropped_weight = weight * args.compute_dropout_factor(query, key);
        return {dropped_weight, dropped_weight * grad_weight - weight * mean};
    }
};

// `grad_bias` must be null or zero-initialised.
template <u32 D>
DEVICE void queries_backward(const Attention& args, const AttentionGradient& gradient, Rows grad_q, Rows grad_bias) {
    ThreadGroup query(args.queries);
    const float* output = args.slice_head(gradient.output, args.queries)[query.row];
    const float* grad_output = args.slice_head(gradient.grad_output, args.queries)[query.row];
    float mean = 0.0f;
    for (u32 index = query.member; index < args.head_size; index += GROUP_SIZE) {
        mean += output[index] * grad_output[index];
    }
    mean = warp_sum<GROUP_SIZE>(mean);
    if (query.is_valid && query.member == 0) gradient.means[args.get_head_index() * args.queries + query.row] = mean;

    Vector<D> q(args.slice_head(args.q, args.queries)[query.row], args.head_size), grad_row(grad_output,
        args.head_size), sum;
    u32 length = args.get_key_length();
    auto visit = [&](u32 first, const Tile<D>& k, const Tile<D>& v) {
        for (u32 row = query.member; row < min(length - first, TILE_ROWS); row += GROUP_SIZE) {
            u32 key = first + row;
            float grad_logit = gradient.differentiate_score(args, query.row, key, q.dot(k.quads[row]),
                grad_row.dot(v.quads[row]), mean).y;
            sum.add_scaled(grad_logit, k.quads[row]);
            if (grad_bias && query.is_valid) atomicAdd(grad_bias[args.get_bias_row(query.row)] + key, grad_logit);
        }
    };
    for_each_tile<D>(args.slice_head(args.k, args.keys), args.slice_head(args.v, args.keys), length, args.head_size,
        visit);
    sum.store_sum(args.get_scale(), args.slice_head(grad_q, args.queries), query, args.head_size);
}

template <u32 D>
DEVICE void keys_backward(const Attention& args, const AttentionGradient& gradient, Rows grad_k, Rows grad_v) {
    ThreadGroup key(args.keys);
    Vector<D> k(args.slice_head(args.k, args.keys)[key.row], args.head_size), k_sum;
    Vector<D> v(args.slice_head(args.v, args.keys)[key.row], args.head_size), v_sum;
    bool is_unmasked = key.row < args.get_key_length();
    auto visit = [&](u32 first, const Tile<D>& q, const Tile<D>& grad_rows) {
        for (u32 row = key.member; is_unmasked && row < min(args.queries - first, TILE_ROWS); row += GROUP_SIZE) {
            float mean = gradient.means[args.get_head_index() * args.queries + first + row];
            float2 pair =
                gradient.differentiate_score(args, first + row, key.row, k.dot(q.quads[row]),
                    v.dot(grad_rows.quads[row]), mean);
            v_sum.add_scaled(pair.x, grad_rows.quads[row]);
            k_sum.add_scaled(pair.y, q.quads[row]);
        }
    };
    Rows grad_rows = args.slice_head(gradient.grad_output, args.queries);
    for_each_tile<D>(args.slice_head(args.q, args.queries), grad_rows, args.queries, args.head_size, visit);
    k_sum.store_sum(args.get_scale(), args.slice_head(grad_k, args.keys), key, args.head_size);
    v_sum.store_sum(1.0f, args.slice_head(grad_v, args.keys), key, args.head_size);
}

#define ATTENTION_KERNELS(D)                                                                        \
    KERNEL(ATTENTION_BLOCK)                                                                         \
    attend_##D(Attention args, Rows output, float* log_sum_exps) {                                  \
        attend<D>(args, output, log_sum_exps);                                                      \
    }                                                                                               \
    KERNEL(ATTENTION_BLOCK)                                                                         \
    queries_backward_##D(Attention args, AttentionGradient gradient, Rows grad_q, Rows grad_bias) { \
        queries_backward<D>(args, gradient, grad_q, grad_bias);                                     \
    }                                                                                               \
    KERNEL(ATTENTION_BLOCK)                                                                         \
    keys_backward_##D(Attention args, AttentionGradient gradient, Rows grad_k, Rows grad_v) {       \
        keys_backward<D>(args, gradient, grad_k, grad_v);                                           \
    }

ATTENTION_KERNELS(16)
ATTENTION_KERNELS(36)
ATTENTION_KERNELS(64)
