// Factors of 8 bits, four to a lane: unsigned ones from a map, and signed ones from the weights.
#pragma once

#include "vector.h"

typedef VECTOR_OF(uint8_t) Bytes;
typedef uint16_t Shorts __attribute__((vector_size(sizeof(Vector))));
typedef int16_t SignedShorts __attribute__((vector_size(sizeof(Vector))));

// Ties go to the even integer.
INLINE Mask nearest_integers(Vector value) {
#if defined(USE_AVX512)
    return (Mask)_mm512_cvtps_epi32(value);
#elif defined(USE_AVX2)
    return (Mask)_mm256_cvtps_epi32(value);
#elif defined(USE_NEON)
    return vcvtnq_s32_f32(value);
#else
    Mask result = {0};
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = (int32_t)lrintf(value[lane]);
    return result;
#endif
}

// Four vectors of integers as one of bytes, after adding `zero`, which brings them into range.
INLINE Vector as_bytes(const Mask values[4], int32_t zero) {
#if defined(USE_AVX512)
    __m512i zeros = _mm512_set1_epi16((int16_t)zero), halves[2];
    for (int half = 0; half < 2; half++)
        halves[half] = _mm512_add_epi16(
            zeros, _mm512_packs_epi32((__m512i)values[2 * half], (__m512i)values[2 * half + 1]));
    Vector mixed = (Vector)_mm512_packus_epi16(halves[0], halves[1]);
    return permute(mixed, lane_numbers() % 4 * 4 + lane_numbers() / 4);
#elif defined(USE_AVX2)
    __m256i zeros = _mm256_set1_epi16((int16_t)zero), halves[2];
    for (int half = 0; half < 2; half++)
        halves[half] = _mm256_add_epi16(
            zeros, _mm256_packs_epi32((__m256i)values[2 * half], (__m256i)values[2 * half + 1]));
    Vector mixed = (Vector)_mm256_packus_epi16(halves[0], halves[1]);
    return permute(mixed, lane_numbers() % 2 * 4 + lane_numbers() / 2);
#else
    Bytes quarters[4];
    Vector result;
    for (int quarter = 0; quarter < 4; quarter++)
        quarters[quarter] = __builtin_convertvector((Bits)values[quarter] + (uint32_t)zero, Bytes);
    memcpy(&result, quarters, sizeof result);
    return result;
#endif
}

// Without a dot product instruction, bytes are multiplied in 16 bits. Each half of a lane gets the
// sum of its two products.
INLINE Shorts multiply_byte_pairs(Vector values, Vector weights) {
#if defined(USE_AVX512)
    return (Shorts)_mm512_maddubs_epi16((__m512i)values, (__m512i)weights);
#elif defined(USE_AVX2)
    return (Shorts)_mm256_maddubs_epi16((__m256i)values, (__m256i)weights);
#else
    Shorts even = (Shorts)((SignedShorts)((Shorts)weights << 8) >> 8),
           odd = (Shorts)((SignedShorts)weights >> 8);
    return ((Shorts)values & 0xff) * even + ((Shorts)values >> 8) * odd;
#endif
}

// Adds both signed halves of each lane to the integer in that lane of `sums`.
INLINE Vector add_halves(Vector sums, Shorts halves) {
#if defined(USE_AVX512)
    Mask both = (Mask)_mm512_madd_epi16((__m512i)halves, _mm512_set1_epi16(1));
#elif defined(USE_AVX2)
    Mask both = (Mask)_mm256_madd_epi16((__m256i)halves, _mm256_set1_epi16(1));
#else
    Mask both = ((Mask)((Bits)halves << 16) >> 16) + ((Mask)halves >> 16);
#endif
    return in_register((Vector)((Bits)sums + (Bits)both));
}

// The dot product instruction is written in assembly, so that processors with and without it can
// share all other code. Arm's takes only signed bytes, so there the map's are moved by an offset.
#if defined(USE_NEON)
enum { DOT_OFFSET = -128 };
#else
enum { DOT_OFFSET = 0 };
#endif

// Adds the four products in each lane to the integer in that lane of `sums`.
INLINE Vector add_dot_products(Vector sums, Vector values, Vector weights) {
#if defined(USE_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(values), "v"(weights));
#elif defined(USE_AVX2) && __has_include(<avxvnniintrin.h>)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(values), "x"(weights));
#elif defined(USE_NEON)
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
            : "+w"(sums)
            : "w"(values), "w"(weights));
#else
    sums = add_halves(sums, multiply_byte_pairs(values, weights));
#endif
    return sums;
}
