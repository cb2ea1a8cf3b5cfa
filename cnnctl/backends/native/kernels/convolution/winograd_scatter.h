// The input gradient as the transpose of Winograd's forward pass. Its tiles cover the output, so
// a convolution without padding needs fewer than when they cover the input. But what they give
// back overlaps and must be added up, so a task takes whole images.
#pragma once

#include "winograd_wide.h"

// The forward pass's tiles, with the products going the other way.
static Tiling scatter_tiling(const Call *call) {
    Tiling tiling = find_tiling(call);
    tiling.window = call->window;
    tiling.down = divide_up(call->window.output_height, tiling.size);
    tiling.across = divide_up(call->window.output_width, tiling.size);
    return tiling;
}

static bool suits_tile_scatter(const Call *call) {
    const Window *window = &call->window;
    Tiling tiling = scatter_tiling(call), usual = find_tiling(call);
    return tiling.pieces == 1 && window->dilation_y * window->dilation_x == 1 &&
           !has_wide_weights(&tiling) && call->capacity >= call->threads &&
           image_cycles(&tiling) < 0.85 * image_cycles(&usual) && tiles_pay(call, &tiling);
}

static Cut cut_tile_scatter(const Call *call, const Tiling *tiling) {
    int64_t pixels = input_pixels(&call->window);
    int64_t most =
        larger(BLOCK_ELEMENTS / (pixels * call->channels), TILES_PER_TASK / image_tiles(tiling));
    return cut_maps(1, pixels,
                    pixels * items_per_task(call, call->capacity, image_cycles(tiling), most), 1);
}

static void plan_tile_scatter(Call *call) {
    Tiling tiling = scatter_tiling(call);
    Cut cut = cut_tile_scatter(call, &tiling);
    plan_tiles(call, &tiling);
    plan_epilogue(call, input_pixels(&call->window), block_count(&cut, call->capacity));
}

static void pack_tile_scatter(const Call *call, ThreadPool *pool) { pack_tiles(call, pool, false); }

// Adds what one vector of channels of a tile gives back to the pixels from (y, x) on.
INLINE void add_tile(const int points, const Window *window, const Element *from,
                     int64_t position_stride, Element *image, int64_t y, int64_t x,
                     int64_t channels, int64_t lanes) {
    Vector grid[MOST_POINTS * MOST_POINTS], line[MOST_POINTS];
    int64_t at = 0;
    UNROLLED
    for (int row = 0; row < points; row++) {
        UNROLLED
        for (int column = 0; column < points; column++, at = opaque(at + position_stride))
            line[column] = load(from + at);
        collect_inputs(points, line, grid + row, points);
    }
    for (int column = (int)larger(0, -x); column < smaller(points, window->input_width - x);
         column++) {
        collect_inputs(points, grid + column * points, line, 1);
        at = (y * window->input_width + x + column) * channels;
        UNROLLED
        for (int row = 0; row < points; row++, at = opaque(at + window->input_width * channels))
            if ((uint64_t)(y + row) < (uint64_t)window->input_height)
                store_up_to(image + at, load(image + at) + line[row], lanes);
    }
}

static void add_tiles(const Call *call, const Tiling *tiling, Tiles tiles, Domain from) {
    const Window *window = &call->window;
    int64_t channels = call->channels;
    Corner corner = find_corner(tiling, tiles.first);
    for (int64_t tile = 0; tile < tiles.count; tile++, next_corner(tiling, &corner)) {
        look_ahead(tiles.ahead);
        Element *image = call->output + corner.image * input_pixels(window) * channels;
        int64_t y = corner.y - window->pad_top, x = corner.x - window->pad_left;
        for (int64_t lane = 0; lane < channels; lane += LANES) {
            const Element *values = domain_row(from, tile) + lane;
            if (points_for(tiling->kernel) == FEW_POINTS)
                add_tile(FEW_POINTS, window, values, from.position_stride, image + lane, y, x,
                         channels, channels - lane);
            else
                add_tile(MOST_POINTS, window, values, from.position_stride, image + lane, y, x,
                         channels, channels - lane);
        }
    }
}

static void tile_scatter_task(const void *context, int64_t task, int thread) {
    const TileJob *work = context;
    const Call *call = work->job.call;
    const Tiling *tiling = &work->tiling;
    Tiling of_gradient = *tiling;
    of_gradient.outputs = call->filters;
    Block block = job_block(&work->job, task), next = likely_block(&work->job, task, thread);
    Element *output = call->output + block.first_pixel * call->channels;
    clear_elements(output, block.pixels * call->channels);

    int64_t tiles = block.images * image_tiles(tiling), first = block.image * image_tiles(tiling),
            end = first + tiles, span = tile_span(tiling, tiles);
    int64_t image_values = output_pixels(&call->window) * call->filters;
    Lookahead ahead = {0};
    expect(&ahead, call, call->input, next.image * image_values,
           (next.image + next.images) * image_values);
    expect_block(&ahead, call, &next);
    set_pace(&ahead, 2 * tiles + tiling->positions * tile_count(tiles, tiling->outputs, 1));
    for (; first < end; first += span) {
        Tiles some = {first, smaller(span, end - first), 0, call->filters, &ahead};
        Domain inputs = tile_inputs(tiling, some.count, local_memory(call, thread));
        transform_gradients(&of_gradient, call->input, some, inputs);
        add_tiles(call, tiling, some, multiply_tiles(call, tiling, inputs, some.count, &ahead));
    }
    finish_from(call, output, &block, task);
}

static void run_tile_scatter(const Call *call, const Step *step) {
    Tiling tiling = scatter_tiling(call);
    TileJob work = {{call, step, cut_tile_scatter(call, &tiling), step->rows}, tiling};
    run_blocks(&work.job, tile_scatter_task);
}
