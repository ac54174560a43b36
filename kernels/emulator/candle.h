// Declarations that candle's kernels need in addition to `device.h`. Its 16-bit and 8-bit float kernels are not
// compiled, so the functions that only they call need no definitions.
#pragma once

#include <limits>

#include "device.h"

#define __host__
#define __CUDACC_VER_MAJOR__ 13

namespace cuda {
namespace std = ::std;
}

struct __half {};
__half __hmax_nan(__half, __half);
__half __hmin_nan(__half, __half);
__half __ushort_as_half(unsigned short);
unsigned short __half_as_ushort(__half);
float __half2float(__half);

enum { __NV_E4M3 };
struct __nv_fp8_e4m3 { unsigned char __x; __nv_fp8_e4m3(float); };
__half __nv_cvt_fp8_to_halfraw(unsigned char, int);

inline float2 make_float2(float x, float y) { return {x, y}; }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
inline float normcdff(float x) { return normcdf(x); }

template <typename T>
T atomicMin(T* target, std::type_identity_t<T> value) { return std::exchange(*target, min(*target, value)); }

template <typename T>
T atomicCAS(T* target, T expected, std::type_identity_t<T> value) {
    return std::exchange(*target, *target == expected ? value : *target);
}
