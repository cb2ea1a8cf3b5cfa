// Which variants this processor can run.
#include "../engine/call.h"

extern const Variant avx512_bfloat16_variant, avx512_variant, avx2_variant, baseline_variant;

const Variant *const *usable_variants(void) {
#if defined(__x86_64__)
    static const Variant *const all[] = {&avx512_variant, &avx2_variant, &baseline_variant, NULL};
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return all + 2;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#if __has_include(<avx512bf16intrin.h>)
    static const Variant *const newer[] = {&avx512_bfloat16_variant, &avx512_variant, &avx2_variant,
                                           &baseline_variant, NULL};
    if (wide && __builtin_cpu_supports("avx512bf16"))
        return newer;
#endif
    return wide ? all : all + 1;
#else
    static const Variant *const all[] = {&baseline_variant, NULL};
    return all;
#endif
}

// Intel's processors have the instruction too, but run it at no more than float's rate.
bool gains_by_bfloat16(const Variant *variant) {
#if defined(__x86_64__) && __has_include(<avx512bf16intrin.h>)
    return variant == &avx512_bfloat16_variant && __builtin_cpu_is("amd");
#else
    (void)variant;
    return false;
#endif
}
