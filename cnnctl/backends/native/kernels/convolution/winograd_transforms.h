// The transforms of Winograd's method, on tiles of 6×6 inputs and a vector of channels at a time.
//
// A convolution is a product of polynomials, so it can be done on their values at 6 points:
// 0, ±1/√2, ±√2 and infinity. A tile then costs 36 multiplications per pair of channels, and gives
// 4×4 outputs of a 3×3 kernel or 3×3 outputs of a 4×4 kernel (144 directly), or 2×2 outputs of a
// 5×5 kernel (100 directly). These points lose less precision than the usual integers.
#pragma once

#include "shapes.h"

enum { POINTS = 6, POSITIONS = POINTS * POINTS, MOST_CHANNELS = 4096 };

static const float NEAR = 0.70710678f, FAR = 1.41421356f;

// The values at the points of a polynomial with `count` coefficients, `stride` apart.
INLINE void evaluate(const Vector *from, const int stride, const int count, Vector to[POINTS]) {
    Vector even[2] = {from[0], from[0]}, odd[2] = {from[stride], from[stride]};
    UNROLLED
    for (int power = 2; power < count; power++) {
        Vector *sums = power % 2 ? odd : even;
        sums[0] += from[power * stride] * (power < 4 ? 0.5f : 0.25f);
        sums[1] += from[power * stride] * (power < 4 ? 2.f : 4.f);
    }
    to[0] = from[0];
    to[1] = even[0] + odd[0] * NEAR;
    to[2] = even[0] - odd[0] * NEAR;
    to[3] = even[1] + odd[1] * FAR;
    to[4] = even[1] - odd[1] * FAR;
    to[5] = from[(count - 1) * stride];
}

// The transpose of `evaluate`.
INLINE void combine(const Vector from[POINTS], const int count, Vector *to, const int stride) {
    Vector even[2] = {from[1] + from[2], from[3] + from[4]};
    Vector odd[2] = {(from[1] - from[2]) * NEAR, (from[3] - from[4]) * FAR};
    to[0] = from[0] + even[0] + even[1];
    to[stride] = odd[0] + odd[1];
    UNROLLED
    for (int power = 2; power < count; power++) {
        const Vector *sums = power % 2 ? odd : even;
        to[power * stride] =
            sums[0] * (power < 4 ? 0.5f : 0.25f) + sums[1] * (power < 4 ? 2.f : 4.f);
    }
    to[(count - 1) * stride] += from[5];
}

// The transpose of interpolation, without its denominators.
INLINE void spread_inputs(const Vector from[POINTS], Vector *to, const int stride) {
    Vector even[2] = {from[4] - from[2] * 2, from[4] - from[2] * 0.5f};
    Vector odd[2] = {from[3] - from[1] * 2, from[3] - from[1] * 0.5f};
    to[0] = from[0] + from[4] - from[2] * 2.5f;
    to[stride] = even[0] + odd[0] * NEAR;
    to[2 * stride] = even[0] - odd[0] * NEAR;
    to[3 * stride] = even[1] + odd[1] * FAR;
    to[4 * stride] = even[1] - odd[1] * FAR;
    to[5 * stride] = from[1] + from[5] - from[3] * 2.5f;
}

// The denominators go with the weights, which are transformed least often.
INLINE float position_factor(const int row, const int column) {
    const float factors[POINTS] = {1, -1 / 1.5f, -1 / 1.5f, 1 / 6.f, 1 / 6.f, 1};
    return factors[row] * factors[column];
}

// Transformed values: [position][tile or weight row][channel]. As PAIRS, two rows share one.
typedef struct {
    Element *values;
    int64_t position_stride, row_stride; // in elements, and in values
    Form form;
} Domain;

INLINE Form domain_form(Domain domain) { return GAINS_BY_BFLOAT16 ? domain.form : FLOATS; }

INLINE Element *domain_row(Domain domain, int64_t row) {
    Form form = domain_form(domain);
    return value_at(form, domain.values, (form == PAIRS ? row >> 1 : row) * domain.row_stride);
}

// How to store a row, once those before it are stored.
INLINE Form row_form(Domain domain, int64_t row) {
    return domain_form(domain) == PAIRS && row % 2 ? PARTNERS_ONLY : domain_form(domain);
}

// Evaluates a count × count grid along both axes, and stores its 36 positions.
INLINE void evaluate_as(const Form form, const Vector *grid, const int count, const bool weights,
                        Element *to, int64_t position_stride) {
    Vector columns[5][POINTS], row_values[POINTS];
    int64_t at = 0;
    UNROLLED
    for (int column = 0; column < count; column++)
        evaluate(grid + column, count, count, columns[column]);
    UNROLLED
    for (int row = 0; row < POINTS; row++) {
        evaluate(&columns[0][0] + row, POINTS, count, row_values);
        UNROLLED
        for (int column = 0; column < POINTS; column++, at = opaque(at + position_stride))
            store_as(form, to + at,
                     weights ? row_values[column] * position_factor(row, column)
                             : row_values[column]);
    }
}

INLINE void evaluate_grid(const Vector *grid, const int count, const bool weights, Domain to,
                          int64_t row, int64_t lane) {
    Element *target = domain_row(to, opaque(row)) + lane;
    if (row_form(to, row) == PARTNERS_ONLY)
        evaluate_as(PARTNERS_ONLY, grid, count, weights, target, to.position_stride);
    else if (row_form(to, row) == PAIRS)
        evaluate_as(PAIRS, grid, count, weights, target, to.position_stride);
    else
        evaluate_as(FLOATS, grid, count, weights, target, to.position_stride);
}

// The transpose of `evaluate_grid`.
INLINE void combine_grid(const Element *from, int64_t position_stride, const int count,
                         const bool weights, Vector *grid) {
    Vector columns[5][POINTS], row_values[POINTS];
    int64_t at = 0;
    UNROLLED
    for (int row = 0; row < POINTS; row++) {
        UNROLLED
        for (int column = 0; column < POINTS; column++, at = opaque(at + position_stride))
            row_values[column] = load(from + at) * (weights ? position_factor(row, column) : 1);
        combine(row_values, count, &columns[0][0] + row, POINTS);
    }
    UNROLLED
    for (int column = 0; column < count; column++)
        combine(columns[column], count, grid + column, count);
}

// A square piece of a kernel, `kernel` taps wide. Those past `rows` and `columns` count as zeros.
typedef struct {
    Element *first;
    int64_t row_stride, stride;
    int64_t kernel, rows, columns;
} Taps;

// `count` rows of weights, each tap a packed matrix of its own and each row `width` elements.
INLINE void weights_in(Taps taps, int64_t count, int64_t width, Domain to, const int kernel) {
    for (int64_t row = 0; row < count; row++) {
        for (int64_t lane = 0; lane < width; lane += LANES) {
            Vector grid[25];
            UNROLLED
            for (int y = 0; y < kernel; y++) {
                int64_t at = opaque(y * taps.row_stride + row * width + lane);
                UNROLLED
                for (int x = 0; x < kernel; x++, at = opaque(at + taps.stride))
                    grid[y * kernel + x] =
                        y < taps.rows && x < taps.columns ? load(taps.first + at) : splat(0);
            }
            evaluate_grid(grid, kernel, true, to, row, lane);
        }
    }
}

static void transform_weights(Taps taps, int64_t count, int64_t width, Domain to) {
    if (taps.kernel == 3)
        weights_in(taps, count, width, to, 3);
    else if (taps.kernel == 4)
        weights_in(taps, count, width, to, 4);
    else
        weights_in(taps, count, width, to, 5);
}

INLINE void weights_out(const Call *call, Domain from, int64_t count, int64_t columns, Taps taps,
                        bool accumulate, const int kernel) {
    int64_t filters = call->filters;
    for (int64_t row = 0; row < count; row++) {
        for (int64_t lane = 0; lane < columns; lane += LANES) {
            Vector grid[25];
            combine_grid(from.values + row * from.row_stride + lane, from.position_stride, kernel,
                         true, grid);
            UNROLLED
            for (int y = 0; y < kernel; y++) {
                int64_t at = opaque(y * taps.row_stride + row * filters + lane);
                UNROLLED
                for (int x = 0; x < kernel; x++, at = opaque(at + taps.stride)) {
                    Vector value = grid[y * kernel + x];
                    if (y < taps.rows && x < taps.columns)
                        store_up_to(taps.first + at,
                                    accumulate ? value + load(taps.first + at) : value,
                                    columns - lane);
                }
            }
        }
    }
}

// Turns `count` rows of `columns` transformed gradients into `taps`.
static void restore_weights(const Call *call, Domain from, int64_t count, int64_t columns,
                            Taps taps, bool accumulate) {
    if (taps.kernel == 3)
        weights_out(call, from, count, columns, taps, accumulate, 3);
    else if (taps.kernel == 4)
        weights_out(call, from, count, columns, taps, accumulate, 4);
    else
        weights_out(call, from, count, columns, taps, accumulate, 5);
}
