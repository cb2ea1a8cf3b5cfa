// A vector of LANES floats. This is the only kernel file that knows an instruction set.
#pragma once

#include "system.h"

// Kernels are templates: inlined where some arguments are constants, so that loops over those
// unroll and small arrays of vectors live in registers.
#define INLINE static inline __attribute__((always_inline))
#ifndef UNROLLED // tests turn it off, to compile sooner
#define UNROLLED _Pragma("GCC unroll 40")
#endif

#define VECTOR_OF(type)                                                                            \
    type __attribute__((vector_size(LANES * sizeof(type)), aligned(sizeof(type))))
typedef VECTOR_OF(float) Vector;
typedef VECTOR_OF(int32_t) Mask;
typedef VECTOR_OF(uint32_t) Bits;

// Memory holds elements, and arithmetic is done in float.
_Static_assert(sizeof(Element) == sizeof(float), "the loads and stores below do not convert");

enum { LINE = 64 / sizeof(Element) }; // the elements in a cache line

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
INLINE int64_t whole_vectors(int64_t elements) { return (elements + LANES - 1) & -LANES; }

// Hides a value from the compiler, which would otherwise replace one index by a counter for each
// address that uses it, and run out of registers.
INLINE int64_t opaque(int64_t value) {
    __asm__("" : "+r"(value));
    return value;
}

// Keeps a value that several instructions use from being loaded again by each of them.
INLINE Vector in_register(Vector value) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    __asm__("" : "+v"(value));
#endif
    return value;
}

INLINE Vector splat(float value) { return value - (Vector){0}; }
INLINE Vector load(const Element *from) { return *(const Vector *)from; }
INLINE void store(Element *to, Vector value) { *(Vector *)to = value; }

INLINE Mask lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const Mask *)numbers;
}

INLINE Vector choose(Mask mask, Vector yes, Vector no) {
    return (Vector)(((Mask)yes & mask) | ((Mask)no & ~mask));
}

// The first `count` lanes of `value`, and `rest` in the others.
INLINE Vector first_lanes(Vector value, int64_t count, float rest) {
    return choose(lane_numbers() < (int32_t)smaller(count, LANES), value, splat(rest));
}

// Stores the first `count` lanes, or all of them if `count` is larger.
INLINE void store_up_to(Element *to, Vector value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, value);
        return;
    }
#if defined(USE_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), value);
#else
    // AVX2 has a masked store, but on some processors it is slower than these pieces.
    const Element *from = (const Element *)&value;
    UNROLLED
    for (int piece = LANES / 2; piece; piece /= 2) {
        if (count & piece) {
            memcpy(to, from, piece * sizeof(Element));
            to += piece;
            from += piece;
        }
    }
#endif
}

INLINE void store_integers_up_to(int32_t *to, Mask value, int64_t count) {
    store_up_to((Element *)to, (Vector)value, count);
}

// These two return `value` when it is NaN, so that divergence stays visible.
INLINE Vector at_least(Vector bound, Vector value) {
#if defined(USE_AVX512)
    return _mm512_max_ps(bound, value);
#elif defined(USE_AVX2)
    return _mm256_max_ps(bound, value);
#else
    return choose(value < bound, bound, value);
#endif
}

INLINE Vector at_most(Vector bound, Vector value) {
#if defined(USE_AVX512)
    return _mm512_min_ps(bound, value);
#elif defined(USE_AVX2)
    return _mm256_min_ps(bound, value);
#else
    return choose(value > bound, bound, value);
#endif
}

INLINE Vector absolute(Vector value) { return (Vector)((Mask)value & INT32_MAX); }

INLINE Vector square_root(Vector value) {
#if defined(USE_AVX512)
    return _mm512_sqrt_ps(value);
#elif defined(USE_AVX2)
    return _mm256_sqrt_ps(value);
#else
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = sqrtf(value[lane]);
    return value;
#endif
}

// Lane i of the result is lane order[i] of `a` followed by `b`. Each order is a constant.
INLINE Vector shuffle(Vector a, Vector b, Mask order) {
#if defined(__clang__) && defined(USE_AVX512) // it makes no one instruction of the loop below
    return _mm512_permutex2var_ps(a, (__m512i)order, b);
#elif defined(__clang__)
    Vector result = a;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = order[lane] < LANES ? a[order[lane] % LANES] : b[order[lane] % LANES];
    return result;
#else
    return __builtin_shuffle(a, b, order);
#endif
}

// Lane i of the result is lane order[i] of `value`, for any order.
INLINE Vector permute(Vector value, Mask order) {
#if defined(USE_AVX512)
    return _mm512_permutexvar_ps((__m512i)order, value);
#elif defined(USE_AVX2)
    return _mm256_permutevar8x32_ps(value, (__m256i)order);
#else
    return shuffle(value, value, order);
#endif
}

// These two leave their result in every lane.
INLINE Vector sum_of_lanes(Vector value) {
    UNROLLED
    for (int distance = LANES / 2; distance; distance /= 2)
        value += shuffle(value, value, lane_numbers() ^ distance);
    return value;
}

INLINE Vector largest_lane(Vector value) {
    UNROLLED
    for (int distance = LANES / 2; distance; distance /= 2)
        value = at_least(value, shuffle(value, value, lane_numbers() ^ distance));
    return value;
}

// Swaps the off-diagonal blocks at each scale, halving the scale each time.
INLINE void transpose(Vector rows[LANES]) {
    UNROLLED
    for (int distance = LANES / 2; distance; distance /= 2) {
        Mask lanes = lane_numbers(), moved = ((lanes & distance) != 0) & (LANES - distance);
        UNROLLED
        for (int row = 0; row < LANES; row++) {
            if (!(row & distance)) {
                Vector upper = rows[row], lower = rows[row | distance];
                rows[row] = shuffle(upper, lower, lanes + moved);
                rows[row | distance] = shuffle(upper, lower, lanes + moved + distance);
            }
        }
    }
}
