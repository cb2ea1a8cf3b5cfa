// The kernels for AVX2 with FMA, with and without AVX-VNNI.
#include "../kernels/common/system.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define LANES 8
#define REGISTERS 16
#define USE_AVX2
#include "../kernels/table.h"

const Variant avx2_variant = VARIANT("avx2", false);
const Variant avx2_vnni_variant = VARIANT("avx2vnni", true);

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
