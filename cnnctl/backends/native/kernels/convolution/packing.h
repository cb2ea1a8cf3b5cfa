// Laying weights out as the product reads them: in panels of columns, each panel contiguous.
#pragma once

#include "multiply.h"

// Several matrices of `depth` × `columns`, cut from the weight array. Element [k][column] of
// matrix (outer, inner) is at source + outer * outer_stride + inner * inner_stride, and there at
// k * stride + column or, if transposed, at column * stride + k.
typedef struct {
    const Element *source;
    Element *packed;
    int64_t outers, outer_stride, inners, inner_stride;
    int64_t depth, columns, stride, panel;
    bool transposed;
    Form form;   // of the left side; for HALVES, two rows make one of PAIRS
    int64_t run; // for HALVES: no pair spans two runs of this many rows. Transposed, it is `depth`
    const Element *scale;    // per column, `columns` further on for each outer; or NULL
    int64_t pieces_per_task; // a piece is LANES rows of the source
} Packing;

static int64_t matrix_elements(int64_t depth, int64_t columns) {
    return depth * whole_vectors(columns);
}

static int64_t packed_rows(Form form, int64_t depth, int64_t run) {
    return form == HALVES ? depth / run * elements_of(HALVES, run) : depth;
}

static int64_t packed_depth(const Packing *packing) {
    return packed_rows(packing->form, packing->depth, packing->run);
}

// The elements in each row of the panel that starts at `column`.
static int64_t panel_width(int64_t columns, int64_t column, int64_t panel) {
    return whole_vectors(smaller(panel, columns - column));
}

static void pack_straight(const Packing *packing, const Element *from, const Element *scale,
                          Element *to, int64_t first, int64_t end) {
    bool paired = packing->form == HALVES;
    int64_t depth = packed_depth(packing), stride = packing->stride;
    int64_t run = paired ? packing->run : depth, steps = elements_of(packing->form, run);
    for (int64_t column = 0; column < packing->columns; column += packing->panel) {
        int64_t width = panel_width(packing->columns, column, packing->panel);
        const Element *row =
            from + (first / steps * run + (first % steps << paired)) * stride + column;
        for (int64_t k = first, left = run - (first % steps << paired); k < end; k++) {
            int64_t taken = paired && left > 1 ? 2 : 1;
            for (int64_t lane = 0; lane < width; lane += LANES) {
                Vector factor = scale ? load(scale + column + lane) : splat(1);
                Vector value = load(row + lane) * factor;
                if (paired)
                    value =
                        as_pairs(value, taken > 1 ? load(row + stride + lane) * factor : splat(0));
                store(to + column * depth + k * width + lane, value);
            }
            row += taken * stride;
            left = left > taken ? left - taken : run;
        }
    }
}

// The next 2 LANES values of a row that has `count` left, as HALVES.
INLINE Vector load_as_halves(const Element *from, int64_t count) {
    if (count >= 2 * LANES)
        return as_halves(load(from), load(from + LANES));
    return as_halves(first_lanes(load(from), count, 0),
                     count > LANES ? first_lanes(load(from + LANES), count - LANES, 0) : splat(0));
}

static void pack_transposed(const Packing *packing, const Element *from, Element *to, int64_t first,
                            int64_t end) {
    int64_t panel = packing->panel, stride = packing->stride, depth = packed_depth(packing);
    for (int64_t column = first; column < end; column += LANES) {
        int64_t start = column - column % panel,
                width = panel_width(packing->columns, start, panel);
        Element *target = to + start * depth + column - start;
        for (int64_t k = 0; k < depth; k += LANES) {
            Vector square[LANES];
            UNROLLED
            for (int lane = 0; lane < LANES; lane++) {
                const Element *row = from + smaller(column + lane, end - 1) * stride;
                square[lane] = packing->form == HALVES
                                   ? load_as_halves(row + 2 * k, packing->depth - 2 * k)
                                   : load(row + k);
            }
            transpose(square);
            UNROLLED
            for (int lane = 0; lane < LANES; lane++)
                if (k + lane < depth)
                    store(target + (k + lane) * width, square[lane]);
        }
    }
}

// Tasks take rows of the source, so that they read it in order.
static int64_t source_rows(const Packing *packing) {
    return packing->transposed ? packing->columns : packed_depth(packing);
}

static void pack_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Packing *packing = context;
    int64_t rows = source_rows(packing), pieces = divide_up(rows, LANES);
    int64_t last =
        smaller((task + 1) * packing->pieces_per_task, packing->outers * packing->inners * pieces);
    for (int64_t piece = task * packing->pieces_per_task; piece < last; piece++) {
        int64_t matrix = piece / pieces, outer = matrix / packing->inners;
        int64_t first = piece % pieces * LANES, end = smaller(rows, first + LANES);
        const Element *from = packing->source + outer * packing->outer_stride +
                              matrix % packing->inners * packing->inner_stride;
        Element *to =
            packing->packed + matrix * matrix_elements(packed_depth(packing), packing->columns);
        if (packing->transposed)
            pack_transposed(packing, from, to, first, end);
        else
            pack_straight(packing, from,
                          packing->scale ? packing->scale + outer * packing->columns : NULL, to,
                          first, end);
    }
}

static void pack_matrices(const Call *call, ThreadPool *pool, Packing packing) {
    int64_t pieces = packing.outers * packing.inners * divide_up(source_rows(&packing), LANES);
    double cycles = 5.0 * (double)(packing.transposed ? packing.depth : packing.columns);
    packing.pieces_per_task = items_per_task(call, pieces, cycles, pieces);
    parallel_for(pool, divide_up(pieces, packing.pieces_per_task), pack_task, &packing);
}

// `packed` starts with one bias per output channel, into which a batch norm may be folded.
static int64_t bias_elements(const Call *call) { return round_up(call->channels + LANES, LINE); }

static Element *packed_weights(const Call *call) { return call->packed + bias_elements(call); }

static void pack_bias(const Call *call) {
    const Element *bias = call->bias, *scale = call->scale, *shift = call->shift;
    Element *packed = call->packed;
    for (int64_t channel = 0; channel < call->channels; channel += LANES) {
        Vector value = bias ? load(bias + channel) : splat(0);
        value = scale ? value * load(scale + channel) : value;
        store(packed + channel, shift ? value + load(shift + channel) : value);
    }
}
