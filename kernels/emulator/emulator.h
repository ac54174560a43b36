// An emulator of the CUDA driver and cuBLAS that runs kernels on the CPU. Preloaded into a CUDA build, it allows
// testing without a GPU. Behaviour that is undefined on a GPU aborts the process with a message.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>

namespace emulator {

[[noreturn]] void fail(const std::string& problem);

inline void require(bool condition, const char* problem) {
    if (!condition) fail(problem);
}

// Rounds to the nearest, with ties to even.
inline uint32_t to_bf16(float value) {
    uint32_t bits = std::bit_cast<uint32_t>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_bf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

using Work = std::function<void()>;

// Runs `work` immediately or, if `stream` is being captured, on every launch of its graph.
void submit(void* stream, Work work);

// Device memory is initialised to NaN and followed by a guard page. Addresses are never reused.
void* allocate(size_t bytes);
void release(void* address);
bool is_on_device(const void* address);

struct Size {
    unsigned x, y, z;
};

inline Size threadIdx, blockIdx, blockDim, gridDim;

// Name of the running operation, for error messages.
inline const char* running = "a call";

void run_grid(Size grid, Size block, const Work& thread);
void wait_for_block();
// Synchronises the warp, and returns the `value` of all 32 lanes.
const uint64_t* wait_for_warp(unsigned mask, uint64_t value);

// Copies a launch's arguments, and returns the function that each thread runs.
using Kernel = Work (*)(void** arguments);

bool add_kernel(const char* name, Kernel kernel);

template <typename T>
T read_argument(void* bytes) {
    T value = *static_cast<T*>(bytes);
    if constexpr (std::is_pointer_v<T>) require(!value || is_on_device(value), "kernel argument is a host pointer");
    return value;
}

template <typename... Parameters, size_t... Indices>
Work bind(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Indices...>) {
    return [kernel, ... values = read_argument<Parameters>(arguments[Indices])] { kernel(values...); };
}

template <typename... Parameters>
Work bind(void (*kernel)(Parameters...), void** arguments) {
    return emulator::bind(kernel, arguments, std::index_sequence_for<Parameters...>());
}

}

#define ADD_KERNEL(name)     \
    static bool has_##name = \
        emulator::add_kernel(#name, [](void** arguments) { return emulator::bind(name, arguments); });
