// Muon's Newton-Schulz iteration. The matrix is stood upright, so that its square is the small one.
#pragma once

#include "../convolution/multiply.h"

enum { PRODUCT_ROWS = 48, MIN_PRODUCT_ROWS = 4 }; // in one task

typedef struct {
    const Call *call;
    ThreadPool *pool;
    int64_t height, width, stride;
    int64_t bands; // the tasks of a pass over all values
    Element *matrix;
    float inverse_norm;
} Upright;

static Upright stand_upright(const Call *call, ThreadPool *pool) {
    int64_t rows = call->size / call->channels, width = smaller(rows, call->channels);
    return (Upright){.call = call,
                     .pool = pool,
                     .height = larger(rows, call->channels),
                     .width = width,
                     // An odd number of lines, so that a column spreads over all the cache's sets.
                     .stride = round_up(width, LINE) | LINE,
                     .bands = wanted_tasks(call, 2 * (double)call->size)};
}

// `shared` starts with a sum of squares for each band. Then come two matrices and two squares.
static int64_t norm_elements(const Upright *upright) {
    return round_up(upright->bands * ELEMENTS_IN(double), LINE);
}

static void plan_orthogonalize(Call *call) {
    Upright upright = stand_upright(call, NULL);
    NEED(call, input, call->size);
    NEED(call, output, call->size);
    NEED_IF_GIVEN(call, first, call->size);
    NEED_IF_GIVEN(call, scale, 1);
    NEED(call, shared,
         norm_elements(&upright) + 2 * (upright.height + upright.width) * upright.stride);
}

typedef struct {
    Product product;
    int64_t span; // rows in a task
    bool is_polynomial;
} UprightProduct;

// Turns a part of the product S S into a + b S + c S S. It starts at this row and column.
static void finish_polynomial(const Product *part, int64_t row, int64_t column) {
    static const float terms[] = QUINTIC;
    for (int64_t y = 0; y < part->rows; y++) {
        const Element *square = part->left + y * part->row_stride + column;
        Element *result = part->result + y * part->result_stride;
        for (int64_t x = 0; x < part->columns; x++)
            result[x] = terms[1] * square[x] + terms[2] * result[x];
        int64_t diagonal = row + y - column;
        if (diagonal >= 0 && diagonal < part->columns)
            result[diagonal] += terms[0];
    }
}

static void upright_product_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const UprightProduct *whole = context;
    Product part = whole->product;
    int64_t panels = divide_up(part.columns, PANEL);
    int64_t row = task / panels * whole->span, column = task % panels * PANEL;
    part.left += row * part.row_stride;
    part.right += column;
    part.result += row * part.result_stride + column;
    part.rows = smaller(whole->span, part.rows - row);
    part.columns = smaller(PANEL, part.columns - column);
    multiply_unpacked(part);
    if (whole->is_polynomial)
        finish_polynomial(&part, row, column);
}

static void multiply_upright(const Upright *upright, Product product, bool is_polynomial) {
    product.columns = upright->width;
    product.right_stride = product.result_stride = upright->stride;
    int64_t panels = divide_up(product.columns, PANEL),
            row_cycles = product.run_length * divide_up(product.columns, LANES) / 2;
    int64_t tasks = wanted_tasks(upright->call, (double)(product.rows * row_cycles));
    int64_t span = round_up(divide_up(product.rows, divide_up(tasks, panels)), MIN_PRODUCT_ROWS);
    UprightProduct whole = {product, smaller(span, PRODUCT_ROWS), is_polynomial};
    parallel_for(tasks > 1 ? upright->pool : NULL, divide_up(product.rows, whole.span) * panels,
                 upright_product_task, &whole);
}

// Writes a band of Nesterov's step to the output, and keeps its sum of squares.
static void nesterov_task(const void *context, int64_t band, int thread) {
    (void)thread;
    const Upright *upright = context;
    const Call *call = upright->call;
    const Element *input = call->input;
    Element *output = call->output, *first = call->first;
    float factor = call->scale ? *call->scale : 1, momentum = (float)call->momentum;
    double squares[LANES] = {0}, total = 0;
    int64_t lines = divide_up(call->size, LINE),
            end = smaller(call->size, LINE * part_start(lines, upright->bands, band + 1));
    for (int64_t at = LINE * part_start(lines, upright->bands, band); at < end; at += LANES) {
        Vector change = load(input + at) * factor;
        if (first) {
            Vector velocity = momentum * load(first + at) + change;
            store_up_to(first + at, velocity, end - at);
            change += momentum * velocity;
        }
        store_up_to(output + at, change, end - at);
        change = first_lanes(change, end - at, 0);
        for (int lane = 0; lane < LANES; lane++)
            squares[lane] += (double)change[lane] * change[lane];
    }
    for (int lane = 0; lane < LANES; lane++)
        total += squares[lane];
    ((double *)call->shared)[band] = total;
}

// Copies a band of the upright matrix from the output, or else back to it.
INLINE void copy_band(const Upright *upright, int64_t band, const bool from_output) {
    const Call *call = upright->call;
    bool turned = upright->width != call->channels;
    int64_t down = turned ? 1 : call->channels, across = turned ? call->channels : 1;
    int64_t end = part_start(upright->height, upright->bands, band + 1);
    float inverse_norm = upright->inverse_norm;
    for (int64_t y = part_start(upright->height, upright->bands, band); y < end; y++) {
        Element *row = upright->matrix + y * upright->stride, *output = call->output + y * down;
        for (int64_t x = 0; x < upright->width; x++) {
            if (from_output)
                row[x] = output[x * across] * inverse_norm;
            else
                output[x * across] = row[x];
        }
    }
}

static void normalize_task(const void *context, int64_t band, int thread) {
    (void)thread;
    copy_band(context, band, true);
}

static void write_back_task(const void *context, int64_t band, int thread) {
    (void)thread;
    copy_band(context, band, false);
}

static void run_orthogonalize(const Call *call, const Step *step) {
    Upright upright = stand_upright(call, step->pool);
    int64_t height = upright.height, width = upright.width, stride = upright.stride;
    upright.matrix = call->shared + norm_elements(&upright);
    Element *next = upright.matrix + height * stride, *square = next + height * stride,
            *polynomial = square + width * stride;

    parallel_for(step->pool, upright.bands, nesterov_task, &upright);
    double squares = 0;
    for (int64_t band = 0; band < upright.bands; band++)
        squares += ((const double *)call->shared)[band];
    upright.inverse_norm = (float)(1 / (sqrt(squares) + 1e-7));
    parallel_for(step->pool, upright.bands, normalize_task, &upright);

    for (int64_t iteration = 0; iteration < call->iterations; iteration++) {
        Element *matrix = upright.matrix;
        Product to_square = {.left = matrix,
                             .right = matrix,
                             .result = square,
                             .rows = width,
                             .row_stride = 1,
                             .run_length = height,
                             .step = stride};
        Product to_polynomial = {.left = square,
                                 .right = square,
                                 .result = polynomial,
                                 .rows = width,
                                 .row_stride = stride,
                                 .run_length = width,
                                 .step = 1};
        Product to_next = {.left = matrix,
                           .right = polynomial,
                           .result = next,
                           .rows = height,
                           .row_stride = stride,
                           .run_length = width,
                           .step = 1};
        multiply_upright(&upright, to_square, false);
        multiply_upright(&upright, to_polynomial, true);
        multiply_upright(&upright, to_next, false);
        upright.matrix = next;
        next = matrix;
    }
    parallel_for(step->pool, upright.bands, write_back_task, &upright);
}
