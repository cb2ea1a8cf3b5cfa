// Winograd convolution for layers with many channels, whose transformed weights would be four
// times the size of weights that already outgrow the cache. Here the tiles are transformed first,
// by all threads; then each task transforms a slab of weights just before it uses them.
#pragma once

#include "winograd_gradient.h"

enum {
    SLAB = 32,        // elements in a row
    GROUP_TILES = 64, // the most in a task, whose sums must stay in cache
    GRADIENT_ROUND_TILES = 128,
    MOST_NARROW_WEIGHTS = 128 * 192, // per position
};

static bool has_wide_weights(const Tiling *tiling) {
    return tiling->inputs * tiling->outputs > MOST_NARROW_WEIGHTS;
}

static bool suits_wide(const Call *call) {
    Tiling tiling = find_tiling(call);
    return has_wide_weights(&tiling) && suits_winograd(call);
}

// One round of tiles. `shared` holds their inputs and then, for the weight gradient, their output
// gradients, as [slab][position][tile][SLAB].
typedef struct {
    const Call *call;
    Tiling tiling;
    int64_t first, count;
} Round;

// The channels in a slab of the inputs. The weight gradient pairs tiles instead.
static int64_t slab_depth(const Round *round) {
    return round->call->gradient ? SLAB : SLAB * round->tiling.terms;
}

static int64_t tiles_per_round(const Call *call, const Tiling *tiling) {
    int64_t tiles = call->capacity * image_tiles(tiling);
    // Each slab is a task, so many threads need several groups of tiles in a round.
    int64_t most = GROUP_TILES * divide_up(2 * call->threads, divide_up(tiling->outputs, SLAB));
    return divide_up(tiles, divide_up(tiles, most));
}

static int64_t slab_stride(const Round *round) {
    int64_t paired = round->call->gradient ? round->tiling.terms : 1;
    return position_elements(divide_up(round->count, paired), SLAB);
}

static Domain find_slab(const Round *round, int64_t slab) {
    int64_t stride = slab_stride(round);
    Form form = (round->call->gradient ? row_pairing : tile_form)(&round->tiling);
    return (Domain){round->call->shared + slab * round->tiling.positions * stride, stride,
                    slab_depth(round), form};
}

static int64_t piece_slabs(const Round *round) {
    return divide_up(round->tiling.channels, slab_depth(round));
}
static int64_t input_slabs(const Round *round) { return round->tiling.pieces * piece_slabs(round); }
static int64_t output_slabs(const Tiling *tiling) { return divide_up(tiling->outputs, SLAB); }

static void transform_slab(const void *context, int64_t slab, int thread) {
    (void)thread;
    const Round *round = context;
    const Tiling *tiling = &round->tiling;
    bool is_input = slab < input_slabs(round);
    int64_t channel =
        (is_input ? slab % piece_slabs(round) : slab - input_slabs(round)) * slab_depth(round);
    Tiles tiles = {
        round->first, round->count, channel,
        smaller(slab_depth(round), (is_input ? tiling->channels : tiling->outputs) - channel),
        NULL};
    if (is_input)
        transform_inputs(tiling, round->call->input, slab / piece_slabs(round), tiles,
                         find_slab(round, slab));
    else
        transform_gradients(tiling, round->call->gradient, tiles, find_slab(round, slab));
}

static int64_t tile_groups(int64_t tiles) { return divide_up(tiles, GROUP_TILES); }

static void plan_wide(Call *call) {
    Tiling tiling = find_tiling(call);
    (call->back ? plan_back : plan_forward)(call, kernel_elements(&tiling));
    Round round = {call, tiling, 0, tiles_per_round(call, &tiling)};
    NEED(call, shared, input_slabs(&round) * tiling.positions * slab_stride(&round));
    need_local(call, tiling.positions *
                         (position_elements(SLAB, SLAB) + position_elements(GROUP_TILES, SLAB)));
    plan_late_epilogue(call, output_pixels(&tiling.window));
}

static void pack_wide(const Call *call, ThreadPool *pool) {
    Tiling tiling = find_tiling(call);
    pack_taps(call, pool, &tiling, SLAB, call->back, packed_weights(call));
}

static void wide_task(const void *context, int64_t task, int thread) {
    const Round *round = context;
    const Call *call = round->call;
    const Tiling *tiling = &round->tiling;
    int64_t groups = tile_groups(round->count),
            first = part_start(round->count, groups, task % groups);
    int64_t count = part_start(round->count, groups, task % groups + 1) - first;
    int64_t output = task / groups * SLAB, width = panel_width(tiling->outputs, output, SLAB);
    Domain weights = {local_memory(call, thread), position_elements(SLAB, SLAB), width,
                      row_pairing(tiling)};
    Domain sums = {weights.values + tiling->positions * weights.position_stride,
                   position_elements(count, SLAB), SLAB, FLOATS};
    Product product = {.form = tile_form(tiling),
                       .rows = count,
                       .row_stride = slab_depth(round),
                       .right_stride = width,
                       .result_stride = SLAB,
                       .step = 1};
    for (int64_t slab = 0; slab < input_slabs(round); slab++, product.accumulate = true) {
        Domain inputs = find_slab(round, slab);
        int64_t piece = slab / piece_slabs(round),
                channel = slab % piece_slabs(round) * slab_depth(round);
        Element *taps = packed_weights(call) + output * tiling->channels + channel * width;
        int64_t depth = smaller(slab_depth(round), tiling->channels - channel);
        product.run_length = depth / tiling->terms;
        transform_weights(find_taps(tiling, piece, taps, tap_elements(tiling)), depth, width,
                          weights);
        for (int64_t position = 0; position < tiling->positions; position++) {
            for (int64_t column = 0; column < width; column += PANEL) {
                product.left = inputs.values + position * inputs.position_stride + first * SLAB;
                product.columns = smaller(PANEL, width - column);
                product.right = weights.values + position * weights.position_stride + column;
                product.result = sums.values + position * sums.position_stride + column;
                multiply_plain(&product);
            }
        }
    }
    restore_outputs(
        call, tiling,
        (Tiles){round->first + first, count, output, smaller(SLAB, tiling->outputs - output), NULL},
        sums);
}

static void run_wide(const Call *call, const Step *step) {
    Round round = {.call = call, .tiling = find_tiling(call)};
    int64_t tiles = step->rows * image_tiles(&round.tiling),
            span = tiles_per_round(call, &round.tiling);
    for (; round.first < tiles; round.first += span) {
        round.count = smaller(span, tiles - round.first);
        parallel_for(step->pool, input_slabs(&round), transform_slab, &round);
        parallel_for(step->pool, output_slabs(&round.tiling) * tile_groups(round.count), wide_task,
                     &round);
    }
    finish_late(call, step, output_pixels(&round.tiling.window));
}

static int64_t tiles_per_gradient_round(const Call *call, const Tiling *tiling) {
    int64_t tiles = call->capacity * image_tiles(tiling);
    return divide_up(tiles, divide_up(tiles, GRADIENT_ROUND_TILES * tiling->terms));
}

static void plan_wide_gradient(Call *call) {
    plan_weight_gradient(call);
    Tiling tiling = find_tiling(call);
    Round round = {call, tiling, 0, tiles_per_gradient_round(call, &tiling)};
    NEED(call, shared,
         (input_slabs(&round) + output_slabs(&tiling)) * tiling.positions * slab_stride(&round));
    need_local(call, tiling.positions * position_elements(SLAB, SLAB));
}

static void wide_gradient_task(const void *context, int64_t task, int thread) {
    const Round *round = context;
    const Call *call = round->call;
    const Tiling *tiling = &round->tiling;
    int64_t input = task / output_slabs(tiling), output = task % output_slabs(tiling);
    int64_t piece = input / piece_slabs(round), channel = input % piece_slabs(round) * SLAB;
    int64_t rows = smaller(SLAB, tiling->channels - channel),
            columns = smaller(SLAB, tiling->outputs - output * SLAB);
    Domain sums = {local_memory(call, thread), position_elements(SLAB, SLAB), SLAB, FLOATS};
    multiply_transposed(tiling, find_slab(round, input),
                        find_slab(round, input_slabs(round) + output), sums, rows, columns,
                        round->count, false, NULL);
    Element *taps = call->output + channel * call->filters + output * SLAB;
    restore_weights(call, sums, rows, columns,
                    find_taps(tiling, piece, taps, tiling->channels * call->filters),
                    round->first > 0);
}

static void run_wide_gradient(const Call *call, const Step *step) {
    Round round = {.call = call, .tiling = find_tiling(call)};
    int64_t tiles = step->rows * image_tiles(&round.tiling),
            span = tiles_per_gradient_round(call, &round.tiling);
    int64_t inputs = input_slabs(&round), outputs = output_slabs(&round.tiling);
    if (!tiles)
        clear_elements(call->output, weight_rows(call) * call->filters);
    for (; round.first < tiles; round.first += span) {
        round.count = smaller(span, tiles - round.first);
        parallel_for(step->pool, inputs + outputs, transform_slab, &round);
        parallel_for(step->pool, inputs * outputs, wide_gradient_task, &round);
    }
}
