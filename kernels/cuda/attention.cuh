// Arguments of the attention kernels. `blockIdx.y` is the head, and `blockIdx.z` the batch item.
#pragma once

#include "common.cuh"

struct Attention {
    Rows q, k, v, bias;
    // Null if no key is masked.
    const u32* key_lengths;
    Mask dropout;
    u32 heads, head_size, queries, keys, items_per_bias, causal;

    // Returns this block's head and batch item of `tensor`, which has `length` rows per item.
    DEVICE Rows slice_head(Rows tensor, u32 length) const {
        return {tensor[blockIdx.z * length] + blockIdx.y * head_size, tensor.stride};
    }
    DEVICE u32 get_key_length() const { return key_lengths ? key_lengths[blockIdx.z] : keys; }
    DEVICE float get_scale() const { return rsqrtf(float(head_size)); }
    DEVICE u32 get_head_index() const { return blockIdx.z * heads + blockIdx.y; }
    DEVICE u32 get_bias_row(u32 query) const {
        return (blockIdx.z / items_per_bias * heads + blockIdx.y) * queries + query;
    }
    DEVICE float compute_dropout_factor(u32 query, u32 key) const {
        return dropout.compute_factor((get_head_index() * keys + key) * queries + query);
    }
    DEVICE float compute_logit(float product, u32 query, u32 key) const {
        if (causal && key + queries > query + keys) return -INFINITY;
        return product * get_scale() + bias.get_or_zero(get_bias_row(query), key);
    }
};
