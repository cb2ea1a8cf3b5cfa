// The transforms of Winograd's method on a square tile, a vector of channels at a time.
//
// With 6 points along each axis a tile costs 36 multiplications per pair of channels, and gives 4×4
// outputs of a 3×3 kernel or 3×3 outputs of a 4×4 kernel (144 directly). With 8 points it costs
// 64, and gives 4×4 outputs of a 5×5 kernel (400 directly).
#pragma once

#include "shapes.h"
#include "winograd_points.h"

enum { MOST_CHANNELS = 4096 };

INLINE int points_for(int64_t kernel) { return kernel == 5 ? MOST_POINTS : FEW_POINTS; }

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

// Evaluates a count × count grid along both axes, and stores each position.
INLINE void evaluate_as(const int points, const Form form, const Vector *grid, const int count,
                        const bool weights, Element *to, int64_t position_stride) {
    Vector columns[5][MOST_POINTS], row_values[MOST_POINTS];
    int64_t at = 0;
    UNROLLED
    for (int column = 0; column < count; column++)
        evaluate(points, grid + column, count, count, columns[column]);
    UNROLLED
    for (int row = 0; row < points; row++) {
        evaluate(points, &columns[0][0] + row, MOST_POINTS, count, row_values);
        UNROLLED
        for (int column = 0; column < points; column++, at = opaque(at + position_stride))
            store_as(form, to + at,
                     weights ? row_values[column] * position_factor(points, row, column)
                             : row_values[column]);
    }
}

INLINE void evaluate_grid(const int points, const Vector *grid, const int count, const bool weights,
                          Domain to, int64_t row, int64_t lane) {
    Element *target = value_at(domain_form(to), domain_row(to, opaque(row)), lane);
    Form form = points == FEW_POINTS ? row_form(to, row) : FLOATS;
    if (form == HALVES && !weights)
        evaluate_as(points, HALVES, grid, count, weights, target, to.position_stride);
    else if (form == PARTNERS_ONLY)
        evaluate_as(points, PARTNERS_ONLY, grid, count, weights, target, to.position_stride);
    else if (form == PAIRS)
        evaluate_as(points, PAIRS, grid, count, weights, target, to.position_stride);
    else
        evaluate_as(points, FLOATS, grid, count, weights, target, to.position_stride);
}

// The transpose of `evaluate_grid`.
INLINE void combine_grid(const int points, const Element *from, int64_t position_stride,
                         const int count, const bool weights, Vector *grid) {
    Vector columns[5][MOST_POINTS], row_values[MOST_POINTS];
    int64_t at = 0;
    UNROLLED
    for (int row = 0; row < points; row++) {
        UNROLLED
        for (int column = 0; column < points; column++, at = opaque(at + position_stride))
            row_values[column] =
                load(from + at) * (weights ? position_factor(points, row, column) : 1);
        combine(points, row_values, count, &columns[0][0] + row, MOST_POINTS);
    }
    UNROLLED
    for (int column = 0; column < count; column++)
        combine(points, columns[column], count, grid + column, count);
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
            evaluate_grid(points_for(kernel), grid, kernel, true, to, row, lane);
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
            combine_grid(points_for(kernel), from.values + row * from.row_stride + lane,
                         from.position_stride, kernel, true, grid);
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
