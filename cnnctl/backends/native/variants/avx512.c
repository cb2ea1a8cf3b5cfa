// The kernels for AVX-512, with and without VNNI.
#include "../kernels/common/system.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(                                                                      \
    __attribute__((target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")
#endif

#define LANES 16
#define REGISTERS 32
#define USE_AVX512
#include "../kernels/table.h"

const Variant avx512_variant = VARIANT("avx512", false);
const Variant avx512_vnni_variant = VARIANT("avx512vnni", true);

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
