// Winograd convolution for layers whose transformed weights fit in cache. A task takes a few
// tiles through transform, products and transform back, so that only the maps touch memory.
#pragma once

#include "direct_gradient.h"
#include "winograd_tiles.h"

enum { TILES_PER_TASK = 24 }; // enough to reuse each weight well

typedef struct {
    Job job;
    Tiling tiling;
} TileJob;

static TileJob winograd_job(const Call *call, const Step *step, int64_t rows) {
    Tiling tiling = find_tiling(call);
    int64_t tiles = call->capacity * image_tiles(&tiling);
    int64_t most =
        larger(TILES_PER_TASK, BLOCK_ELEMENTS / (tiling.size * tiling.size * tiling.outputs));
    int64_t wanted = larger(items_per_task(call, tiles, tile_cycles(&tiling), most),
                            smaller(TILES_PER_TASK, divide_up(tiles, call->threads)));
    Cut cut = cut_maps(tiling.down, tiling.across, wanted, tiling.window.dilation_y);
    cut = (Cut){tiling.window.output_height, tiling.window.output_width, cut.images,
                cut.band * tiling.size, cut.bands};
    return (TileJob){{call, step, cut, rows}, tiling};
}

// A tile's pieces lie side by side, and the last one too is stored in whole vectors.
static int64_t input_row(const Tiling *tiling) {
    return whole_vectors(tiling->inputs - tiling->channels + whole_vectors(tiling->channels));
}

static void transform_pieces(const Call *call, const Tiling *tiling, int64_t first, int64_t count,
                             Lookahead *ahead, Domain to) {
    for (int64_t piece = 0; piece < tiling->pieces;
         piece++, to.values += elements_of(to.form, tiling->channels))
        transform_inputs(tiling, call->input, piece,
                         (Tiles){first, count, 0, tiling->channels, ahead}, to);
}

static int64_t widest_row(const Tiling *tiling) {
    return larger(input_row(tiling), whole_vectors(tiling->outputs));
}

// A number of whole register tiles. Thin layers take more, while their transforms are small.
static int64_t tiles_at_once(const Tiling *tiling) {
    int64_t tile_bytes = tiling->positions * widest_row(tiling) * (int64_t)sizeof(Element);
    int64_t usual = cache_bytes() * TILES_PER_TASK >> 20, fitting = cache_bytes() / 4 / tile_bytes;
    return larger(usual, smaller(2 * TILES_PER_TASK, fitting - fitting % 12));
}

static int64_t packed_position_elements(const Tiling *tiling) {
    return position_elements(tiling->inputs / tiling->terms, whole_vectors(tiling->outputs));
}

static int64_t tap_elements(const Tiling *tiling) {
    return matrix_elements(tiling->channels, tiling->outputs);
}

static int64_t kernel_elements(const Tiling *tiling) {
    return tap_count(&tiling->window) * tap_elements(tiling);
}

static void plan_tiles(Call *call, const Tiling *tiling) {
    (call->back ? plan_back : plan_forward)(call,
                                            tiling->positions * packed_position_elements(tiling));
    NEED(call, shared, kernel_elements(tiling));
    need_local(call, (tiling->positions + 1) *
                         position_elements(tiles_at_once(tiling), widest_row(tiling)));
}

static void plan_winograd(Call *call) {
    TileJob work = winograd_job(call, NULL, call->capacity);
    plan_tiles(call, &work.tiling);
    plan_epilogue(call, output_pixels(&work.tiling.window),
                  block_count(&work.job.cut, call->capacity));
}

// Packs each tap as a matrix; going back, transposed.
static void pack_taps(const Call *call, ThreadPool *pool, const Tiling *tiling, int64_t panel,
                      bool flipped, Element *to) {
    int64_t taps = tap_count(&call->window), tap_stride = call->input_channels * call->filters;
    pack_bias(call);
    pack_matrices(call, pool,
                  (Packing){.source = call->weight + (flipped ? (taps - 1) * tap_stride : 0),
                            .packed = to,
                            .outers = 1,
                            .inners = taps,
                            .inner_stride = flipped ? -tap_stride : tap_stride,
                            .depth = tiling->channels,
                            .columns = tiling->outputs,
                            .stride = call->filters,
                            .panel = panel,
                            .transposed = call->back,
                            .scale = call->scale});
}

// Here a "pixel" of the cut is a row of the weights.
static void weights_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const TileJob *work = context;
    const Call *call = work->job.call;
    const Tiling *tiling = &work->tiling;
    Block rows = job_block(&work->job, task);
    for (int64_t column = 0; column < tiling->outputs; column += PANEL) {
        int64_t width = panel_width(tiling->outputs, column, PANEL), at = rows.first_pixel * width;
        Element *taps = call->shared + column * tiling->channels + at;
        Domain to = {packed_weights(call) + (column * tiling->inputs + at) / tiling->terms,
                     packed_position_elements(tiling), width, row_pairing(tiling)};
        for (int64_t piece = 0; piece < tiling->pieces;
             piece++, to.values += tiling->channels * width / tiling->terms)
            transform_weights(find_taps(tiling, piece, taps, tap_elements(tiling)), rows.pixels,
                              width, to);
    }
}

static TileJob weight_rows_job(const Call *call) {
    Tiling tiling = find_tiling(call);
    int64_t rows = items_per_task(
        call, tiling.channels, 200.0 * (double)(tiling.pieces * divide_up(tiling.outputs, LANES)),
        tiling.channels);
    return (TileJob){{call, NULL, cut_maps(1, 1, round_up(rows, tiling.terms), 1), tiling.channels},
                     tiling};
}

static void pack_tiles(const Call *call, ThreadPool *pool, bool flipped) {
    TileJob work = weight_rows_job(call);
    pack_taps(call, pool, &work.tiling, PANEL, flipped, call->shared);
    parallel_for(pool, block_count(&work.job.cut, work.job.images), weights_task, &work);
}

static void pack_winograd(const Call *call, ThreadPool *pool) {
    pack_tiles(call, pool, call->back);
}

// Each position's products overwrite the inputs of the position before, halving the footprint.
static Domain tile_inputs(const Tiling *tiling, int64_t count, Element *memory) {
    int64_t stride = position_elements(count, widest_row(tiling));
    return (Domain){memory + stride, stride, input_row(tiling), tile_form(tiling)};
}

static Domain multiply_tiles(const Call *call, const Tiling *tiling, Domain inputs, int64_t count,
                             Lookahead *ahead) {
    int64_t stride = inputs.position_stride;
    Domain outputs = {inputs.values - stride, stride, whole_vectors(tiling->outputs), FLOATS};
    Product product = {.form = inputs.form,
                       .rows = count,
                       .row_stride = inputs.row_stride,
                       .result_stride = outputs.row_stride,
                       .run_length = tiling->inputs / tiling->terms,
                       .step = 1,
                       .ahead = ahead};
    const Element *weights = packed_weights(call);
    for (int64_t position = 0; position < tiling->positions;
         position++, weights += packed_position_elements(tiling)) {
        for (int64_t column = 0; column < tiling->outputs; column += PANEL) {
            product.left = inputs.values + position * stride;
            product.columns = product.right_stride = panel_width(tiling->outputs, column, PANEL);
            product.right = weights + column * product.run_length;
            product.result = outputs.values + position * stride + column;
            multiply_plain(&product);
        }
    }
    return outputs;
}

static void convolve_tiles(const Call *call, const Tiling *tiling, int64_t first, int64_t count,
                           Element *memory, Lookahead *ahead) {
    set_pace(ahead, (tiling->pieces + 1) * count +
                        tiling->positions * tile_count(count, tiling->outputs, 1));
    Domain inputs = tile_inputs(tiling, count, memory);
    transform_pieces(call, tiling, first, count, ahead, inputs);
    Domain outputs = multiply_tiles(call, tiling, inputs, count, ahead);
    restore_outputs(call, tiling, (Tiles){first, count, 0, tiling->outputs, ahead}, outputs);
}

// The tiles of a block, and how many of them to take at once.
typedef struct {
    int64_t first, end, span;
} TileRange;

static int64_t tile_span(const Tiling *tiling, int64_t count) {
    return round_up(divide_up(count, divide_up(count, tiles_at_once(tiling))), 4);
}

static TileRange block_tiles(const TileJob *work, const Block *block) {
    const Tiling *tiling = &work->tiling;
    int64_t first = block->image * image_tiles(tiling) + block->top / tiling->size * tiling->across;
    int64_t count = block->images *
                    tiles_along(block->height, tiling->size, tiling->window.dilation_y) *
                    tiling->across;
    return (TileRange){first, first + count, tile_span(tiling, count)};
}

static void winograd_task(const void *context, int64_t task, int thread) {
    const TileJob *work = context;
    const Call *call = work->job.call;
    Block block = job_block(&work->job, task), next_block = likely_block(&work->job, task, thread);
    TileRange tiles = block_tiles(work, &block);
    for (int64_t first = tiles.first; first < tiles.end; first += tiles.span) {
        TileRange next = {first + tiles.span, tiles.end, tiles.span};
        if (next.first >= next.end && next_block.pixels)
            next = block_tiles(work, &next_block);
        Lookahead ahead = {0};
        expect_tiles(&ahead, call, &work->tiling, next.first,
                     smaller(next.span, next.end - next.first));
        convolve_tiles(call, &work->tiling, first, smaller(tiles.span, tiles.end - first),
                       local_memory(call, thread), &ahead);
    }
    finish(call, &block, task);
}

static void run_winograd(const Call *call, const Step *step) {
    TileJob work = winograd_job(call, step, step->rows);
    run_blocks(&work.job, winograd_task);
}
