// Exact k-nearest neighbours, farthest point sampling and ball queries.
//
// Points are sorted along a Morton curve into buckets of 32, and buckets into groups of 32. Their bounding boxes prune
// most of a scene.

#include "points.cuh"

struct alignas(16) Item {
    float3 position;
    u32 row;
};

struct Buckets {
    Item* items;
    // Every scene has capacity for the same number of groups.
    Bounds *bucket_bounds, *group_bounds;
    const u32* starts;
    u32 groups;

    DEVICE Bounds& get_bucket(u32 index) const { return bucket_bounds[blockIdx.y * groups * WARP + index]; }
    DEVICE Bounds& get_group(u32 index) const { return group_bounds[blockIdx.y * groups + index]; }
};

// Fills `buckets` and computes their bounding boxes, with one block per group.
KERNEL(WIDE_BLOCK) fill_buckets(Buckets buckets, const float3* positions, const u32* sorted_rows) {
    Scene scene(buckets.starts);
    Bounds bounds = Bounds::empty();
    if (get_thread_index() < scene.count) {
        u32 row = sorted_rows[scene.first + get_thread_index()];
        buckets.items[scene.first + get_thread_index()] = {positions[row], row};
        bounds = bounds.merge_with({positions[row], positions[row]});
    }
    bounds = bounds.reduce_warp();
    if (get_lane_index() == 0) buckets.get_bucket(get_warp_index()) = bounds;
    bounds = reduce_block_bounds(bounds);
    if (threadIdx.x == 0) buckets.get_group(blockIdx.x) = bounds;
}

// A query point's nearest neighbours so far, by ascending distance. Rank 0 is the point itself.
template <u32 K>
struct NeighbourList {
    float distances[K];
    u32 rows[K];

    DEVICE explicit NeighbourList(u32 own_row) {
#pragma unroll
        for (u32 rank = 0; rank < K; rank++) distances[rank] = INFINITY, rows[rank] = NONE;
        distances[0] = -1.0f, rows[0] = own_row;
    }

    DEVICE bool can_insert(float distance) const { return distance < distances[K - 1]; }

    DEVICE void insert(float distance, u32 row) {
#pragma unroll
        for (u32 rank = K - 1; rank > 0; rank--) {
            bool is_earlier = distance < distances[rank - 1];
            if (distance < distances[rank]) {
                rows[rank] = is_earlier ? rows[rank - 1] : row;
                distances[rank] = is_earlier ? distances[rank - 1] : distance;
            }
        }
    }
};

// Finds the nearest neighbours, one thread per point. A warp's points share a bucket, so its traversals are similar.
template <u32 K>
DEVICE void find_nearest(u32* lists, u32 slots, const Buckets& buckets) {
    Scene scene(buckets.starts);
    if (get_thread_index() >= scene.count) return;
    const Item* items = buckets.items + scene.first;
    Item query = items[get_thread_index()];
    NeighbourList<K> neighbours(query.row);
    auto scan = [&](u32 first_bucket, u32 end_bucket) {
        for (u32 index = first_bucket * WARP; index < min(end_bucket * WARP, scene.count); index++) {
            Item other = items[index];
            float distance = squared_distance(query.position, other.position);
            if (other.row != query.row && neighbours.can_insert(distance)) neighbours.insert(distance, other.row);
        }
    };
    // The point's bucket and the two adjacent buckets give an initial distance bound.
    u32 near_first = max(get_warp_index(), 1u) - 1, near_end = get_warp_index() + 2;
    scan(near_first, near_end);
    for (u32 group = 0; group < div_ceil(scene.count, WIDE_BLOCK); group++) {
        if (!neighbours.can_insert(buckets.get_group(group).squared_distance(query.position))) continue;
        for (u32 bucket = group * WARP; bucket < (group + 1) * WARP; bucket++) {
            bool is_done = bucket >= near_first && bucket < near_end;
            if (!is_done && neighbours.can_insert(buckets.get_bucket(bucket).squared_distance(query.position))) {
                scan(bucket, bucket + 1);
            }
        }
    }
#pragma unroll
    for (u32 rank = 0; rank < K; rank++) {
        if (rank < slots) lists[query.row * slots + rank] = neighbours.rows[rank];
    }
}

KERNEL(BLOCK) nearest_8(u32* lists, u32 slots, Buckets buckets) { find_nearest<8>(lists, slots, buckets); }
KERNEL(BLOCK) nearest_16(u32* lists, u32 slots, Buckets buckets) { find_nearest<16>(lists, slots, buckets); }
KERNEL(BLOCK) nearest_64(u32* lists, u32 slots, Buckets buckets) { find_nearest<64>(lists, slots, buckets); }

// Tie-breaking order of equally distant points, as defined in `src/points/farthest.rs`.
struct TieOrder {
    u32 bits;

    DEVICE u32 get_low_bits(u32 index) const { return index & ((1u << bits) - 1); }
    DEVICE u32 to_priority(u32 index) const { return ~(__brev(get_low_bits(index)) | index >> bits); }
    DEVICE u32 to_index(u32 priority) const { return get_low_bits(__brev(~priority)) | ~priority << bits; }
};

// One block per scene. Each thread tracks the farthest point of a range of buckets. Only ranges whose distances a new
// sample can reduce are updated, each by its whole warp. Adjacent ranges belong to different warps.
KERNEL(WIDE_BLOCK) sample_farthest_points(u32* samples, u32 sample_count, float* all_distances, const float3* positions,
                                   Buckets buckets) {
    constexpr float INITIAL_DISTANCE = 1e10f;
    // Double buffering between steps saves one barrier.
    __shared__ u64 warp_results[2][WARP];
    Scene scene(buckets.starts);
    const Item* items = buckets.items + scene.first;
    float* distances = all_distances + scene.first;
    TieOrder ties = {min(31u - __clz(scene.count), 10u)};
    u32 warp = threadIdx.x / WARP, bucket_count = div_ceil(scene.count, WARP);
    u32 span = div_ceil(bucket_count, WIDE_BLOCK);
    auto first_bucket = [&](u32 owner_lane) { return (owner_lane * WARP + warp) * span; };

    Bounds range_bounds = Bounds::empty();
    for (u32 bucket = first_bucket(get_lane_index());
         bucket < min(first_bucket(get_lane_index()) + span, bucket_count); bucket++) {
        range_bounds = range_bounds.merge_with(buckets.get_bucket(bucket));
    }
    u64 farthest = 0;
    u32 sample = scene.first;
    for (u32 step = 0; step < sample_count; step++) {
        if (threadIdx.x == 0) samples[blockIdx.y * sample_count + step] = sample;
        float3 sample_position = positions[sample];
        bool needs_update = step == 0 ? first_bucket(get_lane_index()) < bucket_count
                                    : range_bounds.squared_distance(sample_position) < __uint_as_float(farthest >> 32);
        for (u32 pending_lanes = __ballot_sync(ALL_LANES,
            needs_update); pending_lanes; pending_lanes &= pending_lanes - 1) {
            u32 owner_lane = __ffs(pending_lanes) - 1, end = min((first_bucket(owner_lane) + span) * WARP, scene.count);
            u64 best = 0;
#pragma unroll 2
            for (u32 index = first_bucket(owner_lane) * WARP + get_lane_index(); index < end; index += WARP) {
                Item item = items[index];
                float distance =
                    fminf(step == 0 ? INITIAL_DISTANCE : distances[index], squared_distance(item.position,
                        sample_position));
                distances[index] = distance;
                best = max(best, u64(__float_as_uint(distance)) << 32 | ties.to_priority(item.row - scene.first));
            }
            best = warp_max_key(best);
            if (get_lane_index() == owner_lane) farthest = best;
        }
        u64 warp_result = warp_max_key(farthest);
        if (get_lane_index() == 0) warp_results[step % 2][warp] = warp_result;
        __syncthreads();
        sample = scene.first + ties.to_index(u32(warp_max_key(warp_results[step % 2][get_lane_index()])));
    }
}

struct alignas(8) Member {
    u32 row;
    float distance;
};

// The extraction phase of a heapsort, as in `src/points/ball.rs`.
DEVICE void run_heap_extraction(Member* members, u32 count) {
    auto swap = [=](u32 a, u32 b) {
        Member temporary = members[a];
        members[a] = members[b], members[b] = temporary;
    };
    for (u32 end = max(count, 1u) - 1; end > 0; end--) {
        swap(0, end);
        for (u32 parent = 0, child = 1; child < end; parent = child, child = 2 * child + 1) {
            child += child + 1 < end && members[child + 1].distance > members[child].distance;
            if (members[parent].distance > members[child].distance) break;
            swap(parent, child);
        }
    }
}

// One warp per centre lists the ball's points in row order, up to `capacity`.
KERNEL(BLOCK) ball_query(u32* pairs, Member* lists, u32 capacity, const float3* positions,
                         const u32* starts, const float3* centres, const u32* centre_starts, float squared_radius) {
    Scene scene(starts), centre_range(centre_starts);
    if (get_warp_index() >= centre_range.count) return;
    u32 centre = centre_range.first + get_warp_index(), count = 0;
    Member* members = lists + u64(centre) * capacity;
    float3 centre_position = centres[centre];
    for (u32 first = 0; first < scene.count; first += WARP) {
        u32 row = scene.first + first + get_lane_index();
        float distance =
            first + get_lane_index() < scene.count ? squared_distance(positions[row], centre_position) : INFINITY;
        u32 inside = __ballot_sync(ALL_LANES, distance < squared_radius), slot = count + __popc(inside &
            ((1u << get_lane_index()) - 1));
        if (distance < squared_radius && slot < capacity) members[slot] = {row, distance};
        count += __popc(inside);
    }
    __syncwarp();
    if (get_lane_index() > 0) return;
    count = min(count, capacity);
    run_heap_extraction(members, count);
    pairs[2 * centre] = count > 0 ? members[0].row : NONE;
    pairs[2 * centre + 1] = count > 1 ? members[count / 2].row : NONE;
}
