// Factors in bfloat16: the upper half of a float. Maps stay in float, and each kernel rounds what
// it is about to multiply into scratch space, so one multiply-add takes two terms of a sum.
#pragma once

#include "vector.h"

#if defined(USE_BFLOAT16) || defined(TEST_SIXTEEN_LANES)
enum { GAINS_BY_BFLOAT16 = true };
#else
enum { GAINS_BY_BFLOAT16 = false }; // it is imitated, which is slower than float
#endif

// How values lie in memory.
typedef enum {
    FLOATS,
    HALVES,        // one bfloat16 after the other, so an element holds two neighbours
    PAIRS,         // an element holds a value in its lower half, and in the upper that of a partner
    PARTNERS_ONLY, // for storing: the upper halves of PAIRS
} Form;

typedef VECTOR_OF(uint16_t) Halves;

INLINE int64_t value_bytes(Form form) { return sizeof(Element) / (form == HALVES ? 2 : 1); }

// The elements that `count` values fill.
INLINE int64_t elements_of(Form form, int64_t count) {
    return form == HALVES ? divide_up(count, 2) : count;
}

INLINE Element *value_at(Form form, const Element *values, int64_t index) {
    return (Element *)((const char *)values + index * value_bytes(form));
}

// To the nearest, and ties to the even one, in the lower half of each lane.
INLINE Bits round_lanes(Vector value) {
    Bits bits = (Bits)value, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (Bits)choose(value == value, (Vector)rounded, splat(NAN)) >> 16;
}

INLINE void store_halves(Element *to, Vector value) {
#if defined(USE_BFLOAT16)
    *(Halves *)to = (Halves)_mm512_cvtneps_pbh(value);
#else
    *(Halves *)to = __builtin_convertvector(round_lanes(value), Halves);
#endif
}

// Two vectors as one of HALVES.
INLINE Vector as_halves(Vector first, Vector second) {
#if defined(USE_BFLOAT16)
    return (Vector)_mm512_cvtne2ps_pbh(second, first);
#else
    Element both[LANES];
    Halves halves[2] = {__builtin_convertvector(round_lanes(first), Halves),
                        __builtin_convertvector(round_lanes(second), Halves)};
    memcpy(both, halves, sizeof both);
    return load(both);
#endif
}

INLINE Vector as_pairs(Vector values, Vector partners) {
#if defined(USE_BFLOAT16)
    Mask order = lane_numbers() | (lane_numbers() + LANES) << 16;
    return (Vector)_mm512_permutexvar_epi16((__m512i)order, (__m512i)as_halves(values, partners));
#else
    return (Vector)(round_lanes(values) | round_lanes(partners) << 16);
#endif
}

// Stores a vector where its partners are not at hand. PAIRS leaves zeros in their place. Ties are
// rounded away from zero, which is quicker.
INLINE void store_as(const Form form, Element *to, Vector value) {
    if (form == FLOATS)
        store(to, value);
    else if (form == HALVES)
        store_halves(to, value);
    else if (form == PAIRS)
        store(to, (Vector)(((Bits)value + 0x8000) >> 16));
    else
        store(to, (Vector)((Bits)load(to) | (((Bits)value + 0x8000) & 0xffff0000)));
}

// Each lane of `a` and `b` holds two bfloat16, and gets both products.
INLINE Vector add_pair_products(Vector sums, Vector a, Vector b) {
#if defined(USE_BFLOAT16)
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
#else
    sums += (Vector)((Bits)a & 0xffff0000) * (Vector)((Bits)b & 0xffff0000);
    return sums + (Vector)((Bits)a << 16) * (Vector)((Bits)b << 16);
#endif
}

// These two write whole vectors, so up to LANES values too many. Here those are zeros.
INLINE void copy_as_halves(Element *to, const Element *from, int64_t count) {
    int64_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) {
        Vector both = as_halves(load(from + at), load(from + at + LANES));
        memcpy(value_at(HALVES, to, at), &both, sizeof both);
    }
    for (; at < count; at += LANES)
        store_halves(value_at(HALVES, to, at), first_lanes(load(from + at), count - at, 0));
}

// `partners` may be NULL, for zeros.
INLINE void copy_as_pairs(Element *to, const Element *from, const Element *partners,
                          int64_t count) {
    for (int64_t at = 0; at < count; at += LANES)
        store(to + at, as_pairs(load(from + at), partners ? load(partners + at) : splat(0)));
}

// The values from one row to the next that `round_rows` writes. An odd row ends in a zero.
static int64_t rounded_row(int64_t length) { return round_up(length, 2); }

static void round_rows(Element *to, const Element *from, int64_t rows, int64_t length) {
    if (length % 2 == 0)
        copy_as_halves(to, from, rows * length);
    for (int64_t row = 0; length % 2 && row < rows; row++)
        copy_as_halves(value_at(HALVES, to, row * rounded_row(length)), from + row * length,
                       length);
}
