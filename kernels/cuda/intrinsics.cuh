// Inline PTX. `emulator/device.h` has the host implementation of each function.
#pragma once

#ifdef __CUDACC__

// From compute capability 9.0 on, a kernel that calls this is launched while its predecessor still runs (programmatic
// dependent launch). It must not read or write global memory before the call.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Prefetches `address` into the L2 cache. It does not affect results, so it may precede `wait_for_previous_kernel`.
__device__ __forceinline__ void prefetch_to_l2(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// `sum += a·b` for a warp, with `a` of [16, 16] and `b` of [16, 8], in the fragment layouts of PTX's m16n8k16.
__device__ __forceinline__ void mma_bf16(float4& sum, uint4 a, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

#endif
