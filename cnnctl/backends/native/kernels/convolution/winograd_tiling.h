// Cutting a convolution into Winograd's tiles, and judging whether that pays.
//
// A kernel that is too large for a tile is cut into pieces, padded with zeros. Each piece reads the
// map at its own offset, and counts as further input channels. With dilation, a tile's pixels are
// that far apart, so neighbouring tiles interleave.
#pragma once

#include "winograd_transforms.h"

// Tiles are numbered through the batch, row by row.
typedef struct {
    Window window;
    int64_t channels;              // of the input map
    int64_t inputs, outputs;       // the depth and the columns of the products
    int64_t kernel, size;          // taps along a piece's side, and outputs along a tile's
    int64_t positions;             // the products for each tile
    int64_t pieces, pieces_across; // of the kernel
    int64_t down, across;          // tiles in an image
    int64_t terms;                 // in a factor's element: 2 if the products take bfloat16, else 1
} Tiling;

static Form tile_form(const Tiling *tiling) { return tiling->terms > 1 ? HALVES : FLOATS; }
static Form row_pairing(const Tiling *tiling) { return tiling->terms > 1 ? PAIRS : FLOATS; }

// How many of 0, gap, 2 gap and so on are less than `length`, if any are.
INLINE int64_t steps_within(int64_t length, int64_t gap) {
    return gap == 1 ? length : divide_up(length, gap);
}

static int64_t tiles_along(int64_t length, int64_t size, int64_t gap) {
    return length / (size * gap) * gap + smaller(gap, length % (size * gap));
}

static Tiling tiling_with(const Call *call, int64_t kernel) {
    Window window = call->back ? reversed(&call->window) : call->window;
    int64_t channels = call->back ? call->filters : call->input_channels,
            points = points_for(kernel), size = points + 1 - kernel;
    int64_t pieces_across = divide_up(window.kernel_width, kernel);
    int64_t pieces = divide_up(window.kernel_height, kernel) * pieces_across;
    // It is the transformed values that are rounded, so where that would not gain, nothing is.
    // With 8 points it would lose too much.
    bool rounds = GAINS_BY_BFLOAT16 && call->bfloat16 && channels % 2 == 0 && points == FEW_POINTS;
    return (Tiling){.window = window,
                    .terms = rounds ? 2 : 1,
                    .channels = channels,
                    .inputs = pieces * channels,
                    .outputs = call->back ? call->input_channels : call->filters,
                    .kernel = kernel,
                    .size = size,
                    .positions = points * points,
                    .pieces = pieces,
                    .pieces_across = pieces_across,
                    .down = tiles_along(window.output_height, size, window.dilation_y),
                    .across = tiles_along(window.output_width, size, window.dilation_x)};
}

static int64_t image_tiles(const Tiling *tiling) { return tiling->down * tiling->across; }

// Per tile, in cycles: the products, and the transforms of the tile's inputs and outputs.
static double tile_cycles(const Tiling *tiling) {
    int64_t inputs = tiling->pieces * divide_up(tiling->channels, LANES),
            outputs = divide_up(tiling->outputs, LANES);
    return (double)tiling->positions *
           ((double)(tiling->inputs * outputs) / product_rate(tiling->terms > 1) +
            3.6 * (double)(inputs + outputs));
}

static double image_cycles(const Tiling *tiling) {
    return (double)image_tiles(tiling) * tile_cycles(tiling);
}

// Smaller pieces make more weights to transform and to fetch, so they must win clearly. So must
// more points.
static Tiling find_tiling(const Call *call) {
    int64_t side = larger(call->window.kernel_height, call->window.kernel_width);
    Tiling best = tiling_with(call, larger(3, smaller(side, 5)));
    for (int64_t kernel = best.kernel - 1; kernel >= 3; kernel--) {
        Tiling other = tiling_with(call, kernel);
        int64_t weights = other.pieces * other.positions, before = best.pieces * best.positions;
        double allowance = weights > before ? 0.75 : weights < before ? 1.25 : 1;
        if (image_cycles(&other) < allowance * image_cycles(&best))
            best = other;
    }
    return best;
}

// A rule on the shape alone, so that a sample's result does not depend on its batch.
static bool tiles_pay(const Call *call, const Tiling *tiling) {
    const Window *window = &call->window;
    if (call->groups > 1 || window->stride_y * window->stride_x > 1)
        return false;
    int64_t most =
        larger(tiling->channels * window->dilation_x, larger(tiling->inputs, tiling->outputs));
    return most <= MOST_CHANNELS &&
           image_cycles(tiling) < 0.85 * (double)output_pixels(window) * pixel_cycles(call);
}

static bool suits_winograd(const Call *call) {
    Tiling tiling = find_tiling(call);
    return tiles_pay(call, &tiling);
}

// The row and the column of a piece's first tap.
static int64_t piece_top(const Tiling *tiling, int64_t piece) {
    return piece / tiling->pieces_across * tiling->kernel;
}
static int64_t piece_left(const Tiling *tiling, int64_t piece) {
    return piece % tiling->pieces_across * tiling->kernel;
}

// A piece of the kernel whose taps lie `stride` apart, from `first` on.
static Taps find_taps(const Tiling *tiling, int64_t piece, Element *first, int64_t stride) {
    int64_t top = piece_top(tiling, piece), left = piece_left(tiling, piece),
            width = tiling->window.kernel_width;
    return (Taps){.first = first + (top * width + left) * stride,
                  .row_stride = width * stride,
                  .stride = stride,
                  .kernel = tiling->kernel,
                  .rows = tiling->window.kernel_height - top,
                  .columns = width - left};
}

// Walks over tiles without dividing at each one, unless they are dilated.
typedef struct {
    int64_t image, y, x; // of the tile's first output
} Corner;

static int64_t tile_start(int64_t index, int64_t size, int64_t gap) {
    return index / gap * gap * size + index % gap;
}

static Corner find_corner(const Tiling *tiling, int64_t tile) {
    int64_t row = tile / tiling->across;
    return (Corner){row / tiling->down,
                    tile_start(row % tiling->down, tiling->size, tiling->window.dilation_y),
                    tile_start(tile % tiling->across, tiling->size, tiling->window.dilation_x)};
}

INLINE int64_t next_start(int64_t start, int64_t size, int64_t gap) {
    return gap > 1 && (start + 1) % gap ? start + 1 : start + 1 + (size - 1) * gap;
}

INLINE void next_corner(const Tiling *tiling, Corner *corner) {
    corner->x = next_start(corner->x, tiling->size, tiling->window.dilation_x);
    if (corner->x < tiling->window.output_width)
        return;
    corner->x = 0;
    corner->y = next_start(corner->y, tiling->size, tiling->window.dilation_y);
    if (corner->y >= tiling->window.output_height)
        *corner = (Corner){.image = corner->image + 1};
}

// Lists the rows of the maps that `count` tiles touch, leaving out a row of tiles already begun.
static void expect_tiles(Lookahead *ahead, const Call *call, const Tiling *tiling, int64_t first,
                         int64_t count) {
    const Window *window = &tiling->window;
    Corner from = find_corner(tiling, round_up(first, tiling->across));
    Corner to = find_corner(tiling, round_up(first + count, tiling->across));
    // The rows that tiles read below their own.
    int64_t lead = (window->kernel_height - 1) * window->dilation_y - window->pad_top;
    int64_t input_row = window->input_width * tiling->channels,
            output_row = window->output_width * tiling->outputs;
    expect(ahead, call, call->input,
           (from.image * window->input_height +
            smaller(window->input_height, larger(0, from.y - window->pad_top))) *
               input_row,
           (to.image * window->input_height +
            (to.y ? smaller(window->input_height, to.y + lead) : 0)) *
               input_row);
    int64_t start = (from.image * window->output_height + from.y) * output_row,
            end = (to.image * window->output_height + to.y) * output_row;
    if (call->gradient)
        expect(ahead, call, call->gradient, start, end);
    else
        expect_output(ahead, call, start, end);
}
