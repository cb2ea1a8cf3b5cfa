// Which variants this processor can run. The compiler's own `__builtin_cpu_supports` needs a
// library that cross compilers lack.
#include "../engine/call.h"
#include "../engine/platform.h"

extern const Variant avx512_bfloat16_variant, avx512_vnni_variant, avx512_variant,
    avx2_vnni_variant, avx2_variant, neon_dot_variant, baseline_variant;

#if defined(__x86_64__)
#include <cpuid.h>

enum { AVX_STATE = 0x06, AVX512_STATE = 0xe6 }; // the registers that the system must save
enum { AVX_VNNI = 1 << 4 };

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

// A variant with VNNI differs from its plain twin in one instruction, so it is listed only where
// it is the best.
static void list_variants(const Variant **list) {
    Answer extended = ask(7, 0);
    if (!has_all(ask(1, 0).c, bit_OSXSAVE | bit_AVX | bit_FMA) || !has_all(extended.b, bit_AVX2) ||
        !has_all(saved_state(), AVX_STATE)) {
        *list = &baseline_variant;
        return;
    }
    if (has_all(extended.b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) &&
        has_all(saved_state(), AVX512_STATE)) {
        const Variant *with_vnni = &avx512_vnni_variant;
#if __has_include(<avx512bf16intrin.h>)
        if (has_all(ask(7, 1).a, bit_AVX512BF16))
            with_vnni = &avx512_bfloat16_variant;
#endif
        if (has_all(extended.c, bit_AVX512VNNI))
            *list++ = with_vnni;
        *list++ = &avx512_variant;
    } else if (has_all(ask(7, 1).a, AVX_VNNI)) {
        *list++ = &avx2_vnni_variant;
    }
    *list++ = &avx2_variant;
    *list = &baseline_variant;
}
#else
static void list_variants(const Variant **list) {
#if defined(__aarch64__)
    if (has_arm_dot_product())
        *list++ = &neon_dot_variant;
#endif
    *list = &baseline_variant;
}
#endif

// Asked once, since a virtual machine is slow to answer.
const Variant *const *usable_variants(void) {
    static const Variant *usable[5];
    if (!usable[0])
        list_variants(usable);
    return usable;
}

// Intel's processors have the instruction too, but run it at no more than float's rate.
bool gains_by_bfloat16(const Variant *variant) {
#if defined(__x86_64__) && __has_include(<avx512bf16intrin.h>)
    return variant == &avx512_bfloat16_variant && ask(0, 0).b == signature_AMD_ebx;
#else
    (void)variant;
    return false;
#endif
}
