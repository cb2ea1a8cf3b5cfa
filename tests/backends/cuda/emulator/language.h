// As much of CUDA C++ as the kernels use, for a host compiler.
#pragma once

#include <algorithm>
#include <cstring>
#include <math.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __align__(bytes)
#define __shared__ static // blocks run one at a time

struct Index {
    unsigned x;
};

extern Index blockIdx, threadIdx;
void __syncthreads();

using std::max, std::min;

inline float __fmul_rn(float a, float b) {
    volatile float product = a * b; // never fused with a sum
    return product;
}

inline unsigned __float_as_uint(float value) {
    unsigned bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

inline float __uint_as_float(unsigned bits) {
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}
