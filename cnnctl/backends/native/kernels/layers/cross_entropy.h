// Softmax with cross entropy. Classes are often fewer than lanes, so here a lane is a sample.
#pragma once

#include "../common/epilogue.h"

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

// Each sample's class weight, or 1.
static Vector label_weights(const Call *call, const int32_t *labels, int64_t rows) {
    const Element *weights = call->weight;
    Vector result = splat(1);
    for (int64_t row = 0; weights && row < rows; row++)
        if (labels[row] >= 0 && labels[row] < call->size)
            result[row] = weights[labels[row]];
    return result;
}

// Up to LANES samples from `first` on. `columns` has room for the classes, in whole vectors.
static void cross_entropy(const Call *call, int64_t first, int64_t rows, float batch_share,
                          Vector *columns) {
    int64_t size = call->size;
    const int32_t *labels = call->labels + first;
    Mask label = *(const Mask *)labels;
    Vector cold = splat((float)(call->smoothing / (double)size)),
           hot = cold + (float)(1 - call->smoothing);
    Vector largest = splat(-INFINITY), total = splat(0), loss = splat(0),
           weight = label_weights(call, labels, rows);
    rows_to_lanes(call->input + first * size, rows, size, columns);
    for (int64_t column = 0; column < size; column++)
        largest = at_least(largest, columns[column]);
    for (int64_t column = 0; column < size; column++) {
        Vector shifted = columns[column] - largest;
        loss -= choose(label == (int32_t)column, hot, cold) * shifted;
        total += columns[column] = exponential(shifted);
    }
    store_up_to(call->losses + first, weight * (loss + logarithm(total)), rows);
    for (int64_t column = 0; column < size; column++)
        columns[column] /= total;
    lanes_to_rows(columns, rows, size, call->output + first * size);
    if (!call->gradient)
        return;
    for (int64_t column = 0; column < size; column++)
        columns[column] =
            (columns[column] - choose(label == (int32_t)column, hot, cold)) * weight * batch_share;
    lanes_to_rows(columns, rows, size, call->gradient + first * size);
}
