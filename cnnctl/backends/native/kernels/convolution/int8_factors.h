// Rounding the two sides of a product to 8 bits: each row of the left side on a scale of its own,
// and each column of the right side. backends/reference/int8.py defines the rounding.
#pragma once

#include "multiply.h"

enum {
    ROW_LEVELS = 254, // with its zero rounded too, a row then fits in a byte
    COLUMN_LEVELS = 126,
};

// The elements that so many terms fill as bytes, in whole pairs.
static int64_t byte_depth(int64_t terms) { return 2 * divide_up(terms, 8); }

// The elements that `round_row` writes for so many terms.
static int64_t byte_stride(int64_t terms) { return whole_vectors(divide_up(terms, 4)); }

// What is added to each byte of the left side.
static int32_t byte_offset(Method method) { return method == BYTE_DOTS ? DOT_OFFSET : 0; }

// A row's byte b stands for (b - zero) * step.
typedef struct {
    float zero, step;
} RowScale;

INLINE Vector load_scaled(const Element *from, const Element *scales, int64_t at) {
    return scales ? load(from + at) * load(scales + at) : load(from + at);
}

// Rounds `count` values, which fill an even number of vectors. `scales` may be NULL, for ones.
INLINE RowScale round_row(const Element *from, const Element *scales, int64_t count, Method method,
                          Element *to) {
    Vector low = splat(0), high = splat(0), zeros = splat(0);
    for (int64_t at = 0; at < count; at += 2 * LANES) {
        Vector first = load_scaled(from, scales, at),
               second = load_scaled(from, scales, at + LANES);
        low = at_most(low, at_most(first, second));
        high = at_least(high, at_least(first, second));
        zeros += (first + second) * 0; // NaN if any value is, so that divergence stays visible
    }
    float below = largest_lane(-low)[0], range = largest_lane(high)[0] + below + 1e-30f;
    Vector inverse = splat(ROW_LEVELS / range);
    uint32_t zero = (uint32_t)nearest_integers(below * inverse)[0] + (uint32_t)byte_offset(method);
    for (int64_t at = 0; at < count; at += 4 * LANES, to += LANES) {
        Mask levels[4] = {{0}};
        UNROLLED
        for (int each = 0; each < 4; each++)
            if (each < 2 || at + 2 * LANES < count)
                levels[each] =
                    nearest_integers(load_scaled(from, scales, at + each * LANES) * inverse);
        store(to, as_bytes(levels, (int32_t)zero));
    }
    return (RowScale){(float)(int32_t)zero, range * (1.f / ROW_LEVELS) + sum_of_lanes(zeros)[0]};
}

// One vector of the right side's columns, in float.
typedef struct {
    const Element *values;
    int64_t stride, terms;
    const Element *divisors; // for each term, or NULL
} Columns;

INLINE Vector load_term(const Columns *columns, int64_t term) {
    if (term >= columns->terms)
        return splat(0);
    Vector values = load(columns->values + term * columns->stride);
    return columns->divisors ? values / columns->divisors[term] : values;
}

// The finest steps at which no sum of four products overflows 16 bits.
INLINE Vector find_steps(const Columns *columns) {
    Vector largest = splat(1e-30f);
    for (int64_t octet = 0; octet < columns->terms; octet += 8) {
        UNROLLED
        for (int first = 0; first < 4; first += 2) {
            Vector above = splat(0), below = splat(0);
            UNROLLED
            for (int term = 0; term < 4; term++) {
                Vector values = load_term(columns, octet + first + term % 2 + term / 2 * 4);
                above += at_least(splat(0), values);
                below -= at_most(splat(0), values);
            }
            largest = at_least(largest, at_least(above, below));
        }
    }
    return largest / (float)COLUMN_LEVELS;
}

// Writes the columns' bytes into a panel of this width, and returns each column's sum of them.
INLINE Vector round_columns(const Columns *columns, Vector steps, Element *to, int64_t width) {
    Vector inverse = 1 / steps;
    Bits totals = {0};
    for (int64_t first = 0; first < 4 * byte_depth(columns->terms); first += 4, to += width) {
        Bits bytes = {0};
        UNROLLED
        for (int term = 0; term < 4; term++) {
            Bits levels = (Bits)nearest_integers(load_term(columns, first + term) * inverse);
            totals += levels;
            bytes |= (levels & 0xff) << 8 * term;
        }
        store(to, (Vector)bytes);
    }
    return __builtin_convertvector((Mask)totals, Vector);
}

// Turns the integer sums of one row into floats, which still lack the columns' steps.
INLINE Vector scaled_sums(const Element *sums, RowScale scale, Vector totals) {
    return (__builtin_convertvector((Mask)load(sums), Vector) - scale.zero * totals) * scale.step;
}
