// CUDA C++ built-ins for a host compiler. Blocks run sequentially, and `threads.cpp` schedules their threads.
#pragma once

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstring>
#include <math.h>

#include "emulator.h"

#define __global__ inline
#define __device__ inline
#define __forceinline__
#define __launch_bounds__(threads)
#define __shared__ static
#define __expf expf

using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;
using std::max, std::min;

struct alignas(8) float2 { float x, y; };
struct float3 { float x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float value) { return 1.0f / sqrtf(value); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }

inline unsigned __brev(unsigned bits) {
    unsigned reversed = 0;
    for (; bits; bits &= bits - 1) reversed |= 0x80000000u >> std::countr_zero(bits);
    return reversed;
}

template <typename T>
T atomicAdd(T* target, std::type_identity_t<T> term) { return std::exchange(*target, *target + term); }

template <typename T>
T atomicMax(T* target, std::type_identity_t<T> value) { return std::exchange(*target, max(*target, value)); }

inline void __syncthreads() { emulator::wait_for_block(); }
inline void __syncwarp() { emulator::wait_for_warp(~0u, 0); }

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned step, int = 32) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    const uint64_t* lanes = emulator::wait_for_warp(mask, bits);
    memcpy(&value, lanes + (threadIdx.x % 32 ^ step), sizeof value);
    return value;
}

inline unsigned __reduce_max_sync(unsigned mask, unsigned value) {
    const uint64_t* lanes = emulator::wait_for_warp(mask, value);
    return *std::max_element(lanes, lanes + 32);
}

inline unsigned __reduce_add_sync(unsigned mask, unsigned value) {
    const uint64_t* lanes = emulator::wait_for_warp(mask, value);
    return std::accumulate(lanes, lanes + 32, uint64_t(0));
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    return __reduce_add_sync(mask, unsigned(vote) << threadIdx.x % 32);
}

// Host implementations of the functions in `cuda/intrinsics.cuh`.

inline void wait_for_previous_kernel() {}
inline void prefetch_to_l2(const void*) {}
inline unsigned pack_bf16(float low, float high) { return emulator::to_bf16(low) | emulator::to_bf16(high) << 16; }

inline void mma_bf16(float4& sum, uint4 a, uint2 b) {
    // Four consecutive lanes hold the 16 values of one row of `a`, or of one column of `b`.
    auto gather = [](unsigned low, unsigned high, uint16_t (&values)[8][16]) {
        memcpy(values, emulator::wait_for_warp(~0u, uint64_t(high) << 32 | low), sizeof values);
    };
    uint16_t upper[8][16], lower[8][16], columns[8][16];
    gather(a.x, a.z, upper), gather(a.y, a.w, lower), gather(b.x, b.y, columns);
    auto dot = [](const uint16_t* left, const uint16_t* right) {
        float total = 0.0f;
        for (int index = 0; index < 16; index++) {
            total += emulator::from_bf16(left[index]) * emulator::from_bf16(right[index]);
        }
        return total;
    };
    unsigned row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    sum.x += dot(upper[row], columns[column]), sum.y += dot(upper[row], columns[column + 1]);
    sum.z += dot(lower[row], columns[column]), sum.w += dot(lower[row], columns[column + 1]);
}
