// The kernels for what every processor of an architecture has: SSE2 on x86-64, NEON on Arm.
#include "../kernels/common/system.h"

#if defined(TEST_SIXTEEN_LANES) // the logic of AVX-512, on a processor that lacks it
#define NAME "baseline"
#define LANES 16
#define REGISTERS 32
#elif defined(__aarch64__)
#include <arm_neon.h>
#define USE_NEON
#define NAME "neon"
#define LANES 4
#define REGISTERS 32
#else
#define NAME "baseline"
#define LANES 4
#define REGISTERS 16
#endif

#include "../kernels/table.h"

const Variant baseline_variant = VARIANT(NAME, false);
#if defined(__aarch64__)
const Variant neon_dot_variant = VARIANT("neondot", true);
#endif
