// Which variants this processor can run. The compiler's own `__builtin_cpu_supports` needs a
// library that cross compilers lack.
#include "../engine/call.h"

extern const Variant avx512_bfloat16_variant, avx512_variant, avx2_variant, baseline_variant;

#if defined(__x86_64__)
#include <cpuid.h>

enum { AVX_STATE = 0x06, AVX512_STATE = 0xe6 }; // the registers that the system must save

typedef struct {
    unsigned a, b, c, d;
} Answer;

// All zeros if the processor is older than the question.
static Answer ask(unsigned leaf, unsigned subleaf) {
    Answer answer = {0};
    __get_cpuid_count(leaf, subleaf, &answer.a, &answer.b, &answer.c, &answer.d);
    return answer;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static unsigned saved_state(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static const Variant *const *ask_for_variants(void) {
    static const Variant *const all[] = {&avx512_variant, &avx2_variant, &baseline_variant, NULL};
    unsigned extended = ask(7, 0).b;
    if (!has_all(ask(1, 0).c, bit_OSXSAVE | bit_AVX | bit_FMA) || !has_all(extended, bit_AVX2) ||
        !has_all(saved_state(), AVX_STATE))
        return all + 2;
    if (!has_all(extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) ||
        !has_all(saved_state(), AVX512_STATE))
        return all + 1;
#if __has_include(<avx512bf16intrin.h>)
    static const Variant *const newer[] = {&avx512_bfloat16_variant, &avx512_variant, &avx2_variant,
                                           &baseline_variant, NULL};
    if (has_all(ask(7, 1).a, bit_AVX512BF16))
        return newer;
#endif
    return all;
}

// Asked once, since a virtual machine is slow to answer.
const Variant *const *usable_variants(void) {
    static const Variant *const *usable;
    return usable ? usable : (usable = ask_for_variants());
}
#else
const Variant *const *usable_variants(void) {
    static const Variant *const all[] = {&baseline_variant, NULL};
    return all;
}
#endif

// Intel's processors have the instruction too, but run it at no more than float's rate.
bool gains_by_bfloat16(const Variant *variant) {
#if defined(__x86_64__) && __has_include(<avx512bf16intrin.h>)
    return variant == &avx512_bfloat16_variant && ask(0, 0).b == signature_AMD_ebx;
#else
    (void)variant;
    return false;
#endif
}
