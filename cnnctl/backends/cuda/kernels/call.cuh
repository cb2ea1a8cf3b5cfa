// What every kernel starts from. Its one argument, a `Call`, is declared in ../arguments.py.
#pragma once

#ifdef __CUDACC_RTC__ // NVRTC has no standard headers
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
#else
#include <stdint.h>
#endif

#include "fields.h"

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

INLINE int thread_index() { return blockIdx.x * THREADS + threadIdx.x; }

INLINE int divide_up(int count, int size) { return (count + size - 1) / size; }
