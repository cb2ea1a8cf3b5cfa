// Muon's Newton-Schulz iteration. The matrix is stood upright, so that its square is the small one.
#pragma once

#include "../convolution/multiply.h"

enum { PRODUCT_ROWS = 48 }; // in one task

typedef struct {
    int64_t height, width, stride;
} Upright;

static Upright stand_upright(const Call *call) {
    int64_t rows = call->size / call->channels, width = smaller(rows, call->channels);
    // An odd number of lines, so that a column spreads over all the cache's sets.
    return (Upright){larger(rows, call->channels), width, round_up(width, LINE) | LINE};
}

static void plan_orthogonalize(Call *call) {
    Upright shape = stand_upright(call);
    NEED(call, input, call->size);
    NEED(call, output, call->size);
    NEED_IF_GIVEN(call, first, call->size);
    NEED_IF_GIVEN(call, scale, 1);
    NEED(call, shared, 2 * (shape.height + shape.width) * shape.stride);
}

static void upright_product_task(const void *context, int64_t task, int thread) {
    (void)thread;
    Product part = *(const Product *)context;
    int64_t panels = divide_up(part.columns, PANEL);
    int64_t row = task / panels * PRODUCT_ROWS, column = task % panels * PANEL;
    part.left += row * part.row_stride;
    part.right += column;
    part.result += row * part.result_stride + column;
    part.rows = smaller(PRODUCT_ROWS, part.rows - row);
    part.columns = smaller(PANEL, part.columns - column);
    multiply_unpacked(part);
}

// result = left right, or, if the two are the same matrix of `height` rows, leftᵀ right.
static void upright_product(ThreadPool *pool, Upright shape, const Element *left,
                            const Element *right, Element *result) {
    bool squares = left == right;
    Product product = {.left = left,
                       .row_stride = squares ? 1 : shape.stride,
                       .step = squares ? shape.stride : 1,
                       .right = right,
                       .right_stride = shape.stride,
                       .result = result,
                       .result_stride = shape.stride,
                       .rows = squares ? shape.width : shape.height,
                       .columns = shape.width,
                       .run_length = squares ? shape.height : shape.width};
    parallel_for(pool, divide_up(product.rows, PRODUCT_ROWS) * divide_up(shape.width, PANEL),
                 upright_product_task, &product);
}

// Writes Nesterov's step to the output, and returns its norm.
static double nesterov_step(const Call *call) {
    const Element *input = call->input;
    Element *output = call->output, *first = call->first;
    float factor = call->scale ? *call->scale : 1, momentum = (float)call->momentum;
    double squares[LANES] = {0}, total = 0;
    for (int64_t at = 0, size = call->size; at < size; at += LANES) {
        Vector change = load(input + at) * factor;
        if (first) {
            Vector velocity = momentum * load(first + at) + change;
            store_up_to(first + at, velocity, size - at);
            change += momentum * velocity;
        }
        store_up_to(output + at, change, size - at);
        change = first_lanes(change, size - at, 0);
        for (int lane = 0; lane < LANES; lane++)
            squares[lane] += (double)change[lane] * change[lane];
    }
    for (int lane = 0; lane < LANES; lane++)
        total += squares[lane];
    return sqrt(total);
}

static void run_orthogonalize(const Call *call, const Step *step) {
    static const float terms[] = QUINTIC;
    Upright shape = stand_upright(call), small = {shape.width, shape.width, shape.stride};
    Element *matrix = call->shared, *next = matrix + shape.height * shape.stride,
            *square = next + shape.height * shape.stride,
            *polynomial = square + shape.width * shape.stride, *output = call->output;
    bool turned = shape.width != call->channels;
    int64_t down = turned ? 1 : call->channels, across = turned ? call->channels : 1;
    float inverse = (float)(1 / (nesterov_step(call) + 1e-7));
    for (int64_t y = 0; y < shape.height; y++)
        for (int64_t x = 0; x < shape.width; x++)
            matrix[y * shape.stride + x] = output[y * down + x * across] * inverse;
    for (int64_t iteration = 0; iteration < call->iterations; iteration++) {
        upright_product(step->pool, shape, matrix, matrix, square);
        upright_product(step->pool, small, square, square, polynomial);
        for (int64_t y = 0; y < shape.width; y++) {
            for (int64_t at = y * shape.stride; at < y * shape.stride + shape.width; at++)
                polynomial[at] = terms[1] * square[at] + terms[2] * polynomial[at];
            polynomial[y * shape.stride + y] += terms[0];
        }
        upright_product(step->pool, shape, matrix, polynomial, next);
        Element *spent = matrix;
        matrix = next;
        next = spent;
    }
    for (int64_t y = 0; y < shape.height; y++)
        for (int64_t x = 0; x < shape.width; x++)
            output[y * down + x * across] = matrix[y * shape.stride + x];
}
