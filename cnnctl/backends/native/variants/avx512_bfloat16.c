// The kernels for AVX-512 with its bfloat16 instructions and VNNI.
#include "../kernels/common/system.h"

#if defined(__x86_64__) && __has_include(<avx512bf16intrin.h>)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(                                                                      \
    __attribute__((target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl,avx512bf16"))),             \
    apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")
#endif

#define LANES 16
#define REGISTERS 32
#define USE_AVX512
#define USE_BFLOAT16
#include "../kernels/table.h"

const Variant avx512_bfloat16_variant = VARIANT("avx512bf16", true);

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
