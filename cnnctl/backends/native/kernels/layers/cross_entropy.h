// Softmax with cross entropy. Classes are often fewer than lanes, so here a lane is a sample.
#pragma once

#include "mix.h"

// Turns `rows` rows of `size` values into `size` vectors. Missing rows repeat the last one.
static void rows_to_lanes(const Element *from, int64_t rows, int64_t size, Vector *columns) {
    for (int64_t at = 0; at < size; at += LANES) {
        Vector square[LANES];
        UNROLLED
        for (int row = 0; row < LANES; row++)
            square[row] = load(from + smaller(row, rows - 1) * size + at);
        transpose(square);
        UNROLLED
        for (int column = 0; column < LANES; column++)
            columns[at + column] = square[column];
    }
}

static void lanes_to_rows(const Vector *columns, int64_t rows, int64_t size, Element *to) {
    for (int64_t at = 0; at < size; at += LANES) {
        Vector square[LANES];
        UNROLLED
        for (int column = 0; column < LANES; column++)
            square[column] = columns[at + column];
        transpose(square);
        UNROLLED
        for (int row = 0; row < LANES; row++)
            if (row < rows)
                store_up_to(to + row * size + at, square[row], size - at);
    }
}

// The two labels of each sample, and what each adds to the `cold` target that smoothing gives all.
typedef struct {
    Mask own, other;
    Vector cold, own_share, other_share, weight;
} Targets;

INLINE Targets read_targets(const Call *call, int64_t first, int64_t rows, int64_t step_rows) {
    Mask own = *(const Mask *)(call->labels + first), other = own;
    Vector share = splat(1), weight = splat(1);
    for (int64_t row = 0; (call->weight || call->mixing) && row < rows; row++) {
        Blend blend = blend_targets(call, first + row, step_rows);
        other[row] = call->labels[blend.other];
        share[row] = blend.share;
        weight[row] = blend.weight;
    }
    Vector cold = splat((float)(call->smoothing / (double)call->size));
    float hot = (float)(1 - call->smoothing);
    return (Targets){own, other, cold, share * hot, (1 - share) * hot, weight};
}

INLINE Vector class_target(const Targets *targets, int64_t column) {
    return targets->cold + choose(targets->own == (int32_t)column, targets->own_share, splat(0)) +
           choose(targets->other == (int32_t)column, targets->other_share, splat(0));
}

// Up to LANES samples from `first` on. `columns` has room for the classes, in whole vectors.
static void cross_entropy(const Call *call, const Step *step, int64_t first, int64_t rows,
                          float batch_share, Vector *columns) {
    int64_t size = call->size;
    const Targets targets = read_targets(call, first, rows, step->rows);
    Vector largest = splat(-INFINITY), total = splat(0), loss = splat(0), weight = targets.weight;
    rows_to_lanes(call->input + first * size, rows, size, columns);
    for (int64_t column = 0; column < size; column++)
        largest = at_least(largest, columns[column]);
    for (int64_t column = 0; column < size; column++) {
        Vector shifted = columns[column] - largest;
        loss -= class_target(&targets, column) * shifted;
        total += columns[column] = exponential(shifted);
    }
    store_up_to(call->losses + first, weight * (loss + logarithm(total)), rows);
    for (int64_t column = 0; column < size; column++)
        columns[column] /= total;
    lanes_to_rows(columns, rows, size, call->output + first * size);
    if (!call->gradient)
        return;
    for (int64_t column = 0; column < size; column++)
        columns[column] = (columns[column] - class_target(&targets, column)) * weight * batch_share;
    lanes_to_rows(columns, rows, size, call->gradient + first * size);
}
