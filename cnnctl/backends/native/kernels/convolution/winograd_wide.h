// Winograd convolution for layers with many channels, whose transformed weights would be four
// times the size of weights that already outgrow the cache. Here the tiles are transformed first,
// by all threads; then each task transforms a slab of weights just before it uses them.
#pragma once

#include "winograd_gradient.h"

enum {
    SLAB = 32,            // elements in a row
    MIN_GROUP_TILES = 12, // with fewer, transforming the weights would cost too much
    GRADIENT_ROUND_TILES = 128,
    MOST_NARROW_WEIGHTS = 128 * 192, // per position
};

// The most tiles in a task. Its sums, a slab of inputs and one of weights must stay in cache.
static int64_t group_tiles(void) { return cache_bytes() / 16384; }

static bool has_wide_weights(const Tiling *tiling) {
    return tiling->inputs * tiling->outputs > MOST_NARROW_WEIGHTS;
}

// For the weight gradient, threads exchange either all the transformed tiles or sums of their own.
// Measured, a tile's value costs half as much again as a sum.
static bool has_few_tiles(const Call *call, const Tiling *tiling) {
    int64_t values = call->capacity * image_tiles(tiling) * (tiling->inputs + tiling->outputs);
    int64_t sums = (call->threads - 1) * tiling->inputs * tiling->outputs;
    return call->gradient && 2 * sums > 3 * values;
}

static bool suits_wide(const Call *call) {
    Tiling tiling = find_tiling(call);
    return (has_wide_weights(&tiling) || has_few_tiles(call, &tiling)) && suits_winograd(call);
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
    int64_t most = group_tiles() * divide_up(2 * call->threads, divide_up(tiling->outputs, SLAB));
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

// Into how many parts to cut each of `count` equal tasks, so that the threads get as many each.
static int64_t parts_for_threads(const Call *call, int64_t count, int64_t least, int64_t most) {
    int64_t parts = round_up(count * least, call->threads) / count;
    return larger(least, smaller(parts, most));
}

static int64_t round_slabs(const Round *round) {
    return input_slabs(round) + (round->call->gradient ? output_slabs(&round->tiling) : 0);
}

// The tiles that one task transforms. They are an even number, since they may be stored as pairs.
static int64_t transform_span(const Round *round) {
    int64_t tasks = wanted_tasks(round->call, (double)(round_slabs(round) * round->count) * 250);
    return round_up(divide_up(round->count, divide_up(tasks, round_slabs(round))), 2);
}

static void transform_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Round *round = context;
    const Tiling *tiling = &round->tiling;
    int64_t slab = task % round_slabs(round), span = transform_span(round),
            first = task / round_slabs(round) * span;
    bool is_input = slab < input_slabs(round);
    int64_t channel =
        (is_input ? slab % piece_slabs(round) : slab - input_slabs(round)) * slab_depth(round);
    Tiles tiles = {
        round->first + first, smaller(span, round->count - first), channel,
        smaller(slab_depth(round), (is_input ? tiling->channels : tiling->outputs) - channel),
        NULL};
    Domain to = find_slab(round, slab);
    to.values = domain_row(to, first);
    if (is_input)
        transform_inputs(tiling, round->call->input, slab / piece_slabs(round), tiles, to);
    else
        transform_gradients(tiling, round->call->gradient, tiles, to);
}

static void transform_round(const Round *round, ThreadPool *pool) {
    int64_t spans = divide_up(round->count, transform_span(round));
    parallel_for(pool, spans * round_slabs(round), transform_task, round);
}

static int64_t tile_groups(const Round *round) {
    return parts_for_threads(round->call, output_slabs(&round->tiling),
                             divide_up(round->count, group_tiles()),
                             round->count / MIN_GROUP_TILES);
}

static void plan_wide(Call *call) {
    Tiling tiling = find_tiling(call);
    (call->back ? plan_back : plan_forward)(call, kernel_elements(&tiling));
    Round round = {call, tiling, 0, tiles_per_round(call, &tiling)};
    NEED(call, shared, input_slabs(&round) * tiling.positions * slab_stride(&round));
    need_local(call, tiling.positions *
                         (position_elements(SLAB, SLAB) + position_elements(group_tiles(), SLAB)));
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
    int64_t groups = tile_groups(round), group = task / output_slabs(tiling),
            first = part_start(round->count, groups, group);
    int64_t count = part_start(round->count, groups, group + 1) - first;
    int64_t output = task % output_slabs(tiling) * SLAB,
            width = panel_width(tiling->outputs, output, SLAB);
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
            product.left = inputs.values + position * inputs.position_stride + first * SLAB;
            // Slabs follow each other, so this also reaches the first position of the next.
            Lookahead ahead = expect_span(product.left + inputs.position_stride, count * SLAB,
                                          tile_count(count, width, 1));
            product.ahead = &ahead;
            for (int64_t column = 0; column < width; column += PANEL) {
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
        transform_round(&round, step->pool);
        parallel_for(step->pool, output_slabs(&round.tiling) * tile_groups(&round), wide_task,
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
    NEED(call, shared, round_slabs(&round) * tiling.positions * slab_stride(&round));
    need_local(call, tiling.positions * position_elements(SLAB, SLAB));
}

// A task takes an output slab with an input slab, or with a part of its channels.
static int64_t slab_parts(const Round *round) {
    return parts_for_threads(round->call, input_slabs(round) * output_slabs(&round->tiling), 1, 4);
}

static void wide_gradient_task(const void *context, int64_t task, int thread) {
    const Round *round = context;
    const Call *call = round->call;
    const Tiling *tiling = &round->tiling;
    int64_t parts = slab_parts(round), pair = task / parts;
    int64_t input = pair / output_slabs(tiling), output = pair % output_slabs(tiling);
    int64_t piece = input / piece_slabs(round), channel = input % piece_slabs(round) * SLAB;
    int64_t depth = smaller(SLAB, tiling->channels - channel),
            first = part_start(depth, parts, task % parts);
    int64_t rows = part_start(depth, parts, task % parts + 1) - first,
            columns = smaller(SLAB, tiling->outputs - output * SLAB);
    Domain inputs = find_slab(round, input);
    inputs.values += first;
    Domain sums = {local_memory(call, thread), position_elements(SLAB, SLAB), SLAB, FLOATS};
    multiply_transposed(tiling, inputs, find_slab(round, input_slabs(round) + output), sums, rows,
                        columns, round->count, false, NULL);
    Element *taps = call->output + (channel + first) * call->filters + output * SLAB;
    restore_weights(call, sums, rows, columns,
                    find_taps(tiling, piece, taps, tiling->channels * call->filters),
                    round->first > 0);
}

static void run_wide_gradient(const Call *call, const Step *step) {
    Round round = {.call = call, .tiling = find_tiling(call)};
    int64_t tiles = step->rows * image_tiles(&round.tiling),
            span = tiles_per_gradient_round(call, &round.tiling);
    int64_t tasks = input_slabs(&round) * output_slabs(&round.tiling) * slab_parts(&round);
    if (!tiles)
        clear_elements(call->output, weight_rows(call) * call->filters);
    for (; round.first < tiles; round.first += span) {
        round.count = smaller(span, tiles - round.first);
        transform_round(&round, step->pool);
        parallel_for(step->pool, tasks, wide_gradient_task, &round);
    }
}
