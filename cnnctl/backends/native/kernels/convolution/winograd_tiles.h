// Moving tiles between maps and the Winograd domain.
#pragma once

#include "winograd_tiling.h"

// Some tiles, and some of their channels.
typedef struct {
    int64_t first, count, channel, channels;
    Lookahead *ahead; // or NULL; advanced once per tile
} Tiles;

// One vector of channels of one tile. Its columns from `first` up to `end` lie inside the map, and
// the first of them is at `at` in each of the rows.
INLINE void spread_tile(const int points, const Form form, const Element *const rows[MOST_POINTS],
                        int64_t at, int64_t step, const int64_t first, const int64_t end,
                        Element *to, int64_t position_stride) {
    Vector grid[MOST_POINTS * MOST_POINTS], line[MOST_POINTS];
    UNROLLED
    for (int column = 0; column < points; column++) {
        if (column >= first && column < end) {
            UNROLLED
            for (int row = 0; row < points; row++)
                line[row] = load(rows[row] + at);
            spread_inputs(points, line, grid + column, points);
            at = opaque(at + step);
        } else {
            UNROLLED
            for (int row = 0; row < points; row++)
                grid[row * points + column] = splat(0);
        }
    }
    at = 0;
    UNROLLED
    for (int row = 0; row < points; row++) {
        spread_inputs(points, grid + row * points, line, 1);
        UNROLLED
        for (int column = 0; column < points; column++, at = opaque(at + position_stride))
            store_as(form, to + at, line[column]);
    }
}

INLINE void spread_channels(const int points, const Form form,
                            const Element *const rows[MOST_POINTS], Tiles tiles, int64_t step,
                            int64_t first, int64_t end, Element *to, int64_t position_stride) {
    for (int64_t lane = 0; lane < tiles.channels; lane += LANES) {
        Element *target = value_at(form, to, opaque(lane));
        int64_t at = opaque(tiles.channel + lane);
        if (first == 0 && end == points)
            spread_tile(points, form, rows, at, step, 0, points, target, position_stride);
        else
            spread_tile(points, form, rows, at, step, first, end, target, position_stride);
    }
}

static Element zeros[MOST_POINTS * MOST_CHANNELS + LANES]; // stands in for rows of padding

INLINE void inputs_in(const Tiling *tiling, const Element *map, int64_t piece, Tiles tiles,
                      Domain to, const int points) {
    const Window *window = &tiling->window;
    int64_t height = window->input_height, width = window->input_width, channels = tiling->channels;
    int64_t gap_y = window->dilation_y, gap_x = window->dilation_x, step = gap_x * channels;
    int64_t shift_y = piece_top(tiling, piece) * gap_y - window->pad_top,
            shift_x = piece_left(tiling, piece) * gap_x - window->pad_left;
    Corner corner = find_corner(tiling, tiles.first);
    for (int64_t tile = 0; tile < tiles.count; tile++, next_corner(tiling, &corner)) {
        look_ahead(tiles.ahead);
        int64_t y = corner.y + shift_y, left = corner.x + shift_x;
        int64_t first = steps_within(larger(0, -left), gap_x),
                end = smaller(points, steps_within(width - left, gap_x));
        int64_t offset = ((corner.image * height + y) * width + left) * channels + first * step;
        const Element *rows[MOST_POINTS];
        UNROLLED
        for (int row = 0; row < points; row++, y += gap_y, offset += gap_y * width * channels)
            rows[row] = (uint64_t)y < (uint64_t)height && first < end ? map + offset : zeros;
        Element *target = domain_row(to, tile);
        Form form = points == FEW_POINTS ? row_form(to, tile) : FLOATS;
        if (form == HALVES)
            spread_channels(points, HALVES, rows, tiles, step, first, end, target,
                            to.position_stride);
        else if (form == PAIRS)
            spread_channels(points, PAIRS, rows, tiles, step, first, end, target,
                            to.position_stride);
        else if (form == PARTNERS_ONLY)
            spread_channels(points, PARTNERS_ONLY, rows, tiles, step, first, end, target,
                            to.position_stride);
        else
            spread_channels(points, FLOATS, rows, tiles, step, first, end, target,
                            to.position_stride);
    }
}

static void transform_inputs(const Tiling *tiling, const Element *map, int64_t piece, Tiles tiles,
                             Domain to) {
    if (points_for(tiling->kernel) == FEW_POINTS)
        inputs_in(tiling, map, piece, tiles, to, FEW_POINTS);
    else
        inputs_in(tiling, map, piece, tiles, to, MOST_POINTS);
}

// Where a tile lies in the output map, and how much of it is inside.
typedef struct {
    int64_t offset, row_step, step, rows, columns;
} Extent;

INLINE Extent find_extent(const Tiling *tiling, const Corner *corner) {
    int64_t height = tiling->window.output_height, width = tiling->window.output_width;
    int64_t gap_y = tiling->window.dilation_y, gap_x = tiling->window.dilation_x;
    return (Extent){((corner->image * height + corner->y) * width + corner->x) * tiling->outputs,
                    gap_y * width * tiling->outputs, gap_x * tiling->outputs,
                    steps_within(height - corner->y, gap_y),
                    steps_within(width - corner->x, gap_x)};
}

// Stores `lanes` channels of the pixels of a grid that lie inside the map.
INLINE void store_grid(const Extent *extent, const Vector *grid, const int size, const int64_t rows,
                       const int64_t columns, const int64_t lanes, Element *to) {
    UNROLLED
    for (int row = 0; row < size; row++) {
        int64_t at = opaque(row * extent->row_step);
        UNROLLED
        for (int column = 0; column < size; column++, at = opaque(at + extent->step))
            if (row < rows && column < columns)
                store_up_to(to + at, grid[row * size + column], lanes);
    }
}

INLINE void outputs_out(const Call *call, const Tiling *tiling, Tiles tiles, Domain from,
                        const int kernel) {
    const int points = points_for(kernel), size = points + 1 - kernel;
    const Element *biases = call->packed + tiles.channel;
    Clamp bounds = find_clamp(call);
    Corner corner = find_corner(tiling, tiles.first);
    for (int64_t tile = 0; tile < tiles.count; tile++, next_corner(tiling, &corner)) {
        look_ahead(tiles.ahead);
        Extent extent = find_extent(tiling, &corner);
        for (int64_t lane = 0; lane < tiles.channels; lane += LANES) {
            Vector grid[16], bias = load(biases + lane);
            combine_grid(points, from.values + opaque(tile * from.row_stride + lane),
                         from.position_stride, size, false, grid);
            UNROLLED
            for (int pixel = 0; pixel < size * size; pixel++)
                grid[pixel] = clamp(bounds, grid[pixel] + bias);
            Element *to = call->output + opaque(extent.offset + tiles.channel + lane);
            if (extent.rows >= size && extent.columns >= size && tiles.channels - lane >= LANES)
                store_grid(&extent, grid, size, size, size, LANES, to);
            else
                store_grid(&extent, grid, size, extent.rows, extent.columns, tiles.channels - lane,
                           to);
        }
    }
}

static void restore_outputs(const Call *call, const Tiling *tiling, Tiles tiles, Domain from) {
    if (tiling->kernel == 3)
        outputs_out(call, tiling, tiles, from, 3);
    else if (tiling->kernel == 4)
        outputs_out(call, tiling, tiles, from, 4);
    else
        outputs_out(call, tiling, tiles, from, 5);
}

INLINE void gradients_in(const Tiling *tiling, const Element *map, Tiles tiles, Domain to,
                         const int kernel) {
    const int points = points_for(kernel), size = points + 1 - kernel;
    Corner corner = find_corner(tiling, tiles.first);
    for (int64_t tile = 0; tile < tiles.count; tile++, next_corner(tiling, &corner)) {
        look_ahead(tiles.ahead);
        Extent extent = find_extent(tiling, &corner);
        const Element *from = map + extent.offset + tiles.channel;
        for (int64_t lane = 0; lane < tiles.channels; lane += LANES) {
            Vector grid[16];
            UNROLLED
            for (int row = 0; row < size; row++) {
                int64_t at = opaque(row * extent.row_step + lane);
                UNROLLED
                for (int column = 0; column < size; column++, at = opaque(at + extent.step))
                    grid[row * size + column] =
                        row < extent.rows && column < extent.columns ? load(from + at) : splat(0);
            }
            evaluate_grid(points, grid, size, false, to, tile, lane);
        }
    }
}

// The transpose of `restore_outputs`.
static void transform_gradients(const Tiling *tiling, const Element *map, Tiles tiles, Domain to) {
    if (tiling->kernel == 3)
        gradients_in(tiling, map, tiles, to, 3);
    else if (tiling->kernel == 4)
        gradients_in(tiling, map, tiles, to, 4);
    else
        gradients_in(tiling, map, tiles, to, 5);
}

// An odd number of cache lines apart, the positions of a tile fall into different cache sets.
static int64_t position_elements(int64_t rows, int64_t row_elements) {
    return round_up(rows * row_elements, 2 * LINE) + LINE;
}
