// Each task adds up its tiles' share of the weight gradient in the Winograd domain, and turns that
// into taps only once.
#pragma once

#include "winograd.h"

static int64_t gradient_tiles(const Tiling *tiling) {
    return tiling->terms * (tiling->inputs * tiling->outputs > 64 * 64 ? 16 : 32);
}

static int64_t weight_position_elements(const Tiling *tiling) {
    return position_elements(tiling->inputs, whole_vectors(tiling->outputs));
}

// Here a "pixel" of the cut is a tile.
static GradientJob winograd_gradient_job(const Call *call, const Step *step, int64_t rows) {
    Tiling tiling = find_tiling(call);
    int64_t tiles = call->capacity * image_tiles(&tiling);
    Cut cut = cut_maps(1, 1, smaller(gradient_tiles(&tiling), divide_up(tiles, call->threads)), 1);
    int64_t blocks = block_count(&cut, tiles);
    double cycles = (double)tiles * tile_cycles(&tiling);
    // A slot that keeps a thread from idling may cost far more than one that only evens out work.
    int64_t slots =
        larger(gradient_slots(call, blocks, call->size, cycles / 2),
               smaller(call->threads, gradient_slots(call, blocks, call->size, 20 * cycles)));
    return (GradientJob){{call, step, cut, rows * image_tiles(&tiling)}, slots, 1};
}

// `local` holds the sums, then the transformed inputs and output gradients of a few tiles.
static void plan_winograd_gradient(Call *call) {
    plan_weight_gradient(call);
    Tiling tiling = find_tiling(call);
    GradientJob work = winograd_gradient_job(call, NULL, call->capacity);
    if (work.slots > 1)
        NEED(call, shared, work.slots * slot_stride(call->size));
    int64_t rows = divide_up(work.job.cut.images, tiling.terms);
    need_local(call, tiling.positions * (weight_position_elements(&tiling) +
                                         2 * position_elements(rows, widest_row(&tiling))));
}

// sums[position] (+)= inputs[position]ᵀ gradients[position], over `tiles`.
static void multiply_transposed(const Tiling *tiling, Domain inputs, Domain gradients, Domain sums,
                                int64_t rows, int64_t columns, int64_t tiles, bool accumulate,
                                Lookahead *ahead) {
    Product product = {.form = inputs.form,
                       .rows = rows,
                       .row_stride = 1,
                       .right_stride = gradients.row_stride,
                       .result_stride = sums.row_stride,
                       .run_length = inputs.form == PAIRS ? divide_up(tiles, 2) : tiles,
                       .step = inputs.row_stride,
                       .accumulate = accumulate,
                       .ahead = ahead};
    for (int64_t position = 0; position < tiling->positions; position++) {
        for (int64_t column = 0; column < columns; column += PANEL) {
            product.left = inputs.values + position * inputs.position_stride;
            product.columns = panel_width(columns, column, PANEL);
            product.right = gradients.values + position * gradients.position_stride + column;
            product.result = sums.values + position * sums.position_stride + column;
            multiply_plain(&product);
        }
    }
}

static void winograd_gradient_task(const void *context, int64_t slot, int thread) {
    const GradientJob *work = context;
    const Call *call = work->job.call;
    Tiling tiling = find_tiling(call);
    int64_t at_once = work->job.cut.images, start = part_start(work->job.images, work->slots, slot);
    int64_t end = part_start(work->job.images, work->slots, slot + 1);
    int64_t output_row = whole_vectors(tiling.outputs), rows = divide_up(at_once, tiling.terms);
    Domain sums = {local_memory(call, thread), weight_position_elements(&tiling), output_row,
                   FLOATS};
    Domain inputs = {sums.values + tiling.positions * sums.position_stride,
                     position_elements(rows, input_row(&tiling)), input_row(&tiling),
                     row_pairing(&tiling)};
    Domain gradients = {inputs.values + tiling.positions * inputs.position_stride,
                        position_elements(rows, output_row), output_row, inputs.form};
    for (int64_t first = start; first < end; first += at_once) {
        int64_t count = smaller(at_once, end - first);
        Lookahead ahead = {0};
        expect_tiles(&ahead, call, &tiling, first + count, smaller(at_once, end - first - count));
        set_pace(&ahead, (tiling.pieces + 1) * count +
                             tiling.positions * tile_count(tiling.inputs, tiling.outputs, 1));
        transform_pieces(call, &tiling, first, count, &ahead, inputs);
        transform_gradients(&tiling, call->gradient,
                            (Tiles){first, count, 0, tiling.outputs, &ahead}, gradients);
        multiply_transposed(&tiling, inputs, gradients, sums, tiling.inputs, tiling.outputs, count,
                            first > start, &ahead);
    }
    Element *taps = work->slots > 1 ? call->shared + slot * slot_stride(call->size) : call->output;
    for (int64_t piece = 0; piece < tiling.pieces;
         piece++, sums.values += tiling.channels * sums.row_stride)
        restore_weights(call, sums, tiling.channels, call->filters,
                        find_taps(&tiling, piece, taps, tiling.channels * call->filters), false);
}

static void run_winograd_gradient(const Call *call, const Step *step) {
    GradientJob work = winograd_gradient_job(call, step, step->rows);
    work.slots = smaller(work.slots, work.job.images);
    parallel_for(step->pool, work.slots, winograd_gradient_task, &work);
    if (work.slots != 1)
        add_slots(call, step->pool, work.slots, call->size, call->output);
}
