// The matrix product under every convolution, in tiles that fill the vector registers.
#pragma once

#include "../common/bfloat16.h"
#include "../common/bytes.h"
#include "../common/epilogue.h"
#include "../common/lookahead.h"

enum {
    PANEL_VECTORS = REGISTERS / 8,
    PANEL = PANEL_VECTORS * LANES, // the columns of one tile
    DEPTH_BLOCK = 256,             // the part of a panel that is reused from cache by all rows
};

// result[row][column] = Σ left[row][k] right[k][column], over one panel of columns. The left side
// is never copied: k counts `runs` runs of `run_length` values, `step` apart, so it can be the
// patches of an image.
//
// Unless the left side is FLOATS, the right is PAIRS, and each k stands for two terms. The left
// side's offsets and row stride count its values; `step` and `run_length` count elements.
typedef struct {
    Form form; // of the left side
    const Element *left, *right;
    Element *result;
    int64_t rows, columns;
    const int64_t *row_offsets;    // NULL: rows are a stride apart
    const int64_t *result_offsets; // likewise; only for accumulating
    int64_t row_stride, right_stride, result_stride;
    const int64_t *run_offsets; // NULL: one run, at 0
    int64_t runs, run_length, step;
    bool accumulate;     // adds to the result, one row after another, so rows may overlap
    const Element *bias; // or NULL
    const Clamp *bounds; // or NULL
    Lookahead *ahead;    // or NULL; advanced once per tile
} Product;

typedef Vector Tile[8][PANEL_VECTORS];

// What an element of each side holds, and how the tile multiplies two of them.
typedef enum {
    ONE_FLOAT,
    TWO_BFLOAT16,
    BYTE_DOTS,  // four bytes, by the dot product instruction; the sums are integers
    BYTE_PAIRS, // the same without it, two elements at a time, so the depth must be even
} Method;

// `last` is the number of lanes to store of each row's last vector.
INLINE void store_tile(const Product *product, int64_t first, Tile sums, const int rows,
                       const int vectors, int64_t last, const bool accumulate, const bool plain) {
    const int64_t *offsets = plain ? NULL : product->result_offsets;
    Clamp bounds = plain || !product->bounds ? no_clamp() : *product->bounds;
    int64_t stride = product->result_stride, offset = first * stride;
    Element *result = product->result;
    UNROLLED
    for (int row = 0; row < rows; row++, offset += stride) {
        Element *to = result + opaque(accumulate && offsets ? offsets[first + row] : offset);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++, to += LANES) {
            Vector value = accumulate ? sums[row][vector] + load(to) : sums[row][vector];
            store_up_to(to, plain ? value : clamp(bounds, value),
                        vector < vectors - 1 ? LANES : last);
        }
    }
}

// Pairs of HALVES may start between two elements.
INLINE Vector splat_bytes(const char *from) {
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (Vector)(bits + (Bits){0});
}

// Adds the terms that lie `at` bytes along each row of the left side. The next are `step` further.
INLINE void add_to_tile(Tile sums, const char *const *left, int64_t at, int64_t step,
                        const Element *right, int64_t right_stride, const int rows,
                        const int vectors, const Method method) {
    Vector columns[PANEL_VECTORS], next_columns[PANEL_VECTORS];
    UNROLLED
    for (int vector = 0; vector < vectors; vector++) {
        columns[vector] = load(right + vector * LANES);
        next_columns[vector] =
            method == BYTE_PAIRS ? load(right + right_stride + vector * LANES) : splat(0);
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        Vector factor = method == ONE_FLOAT ? splat(*(const Element *)(left[row] + at))
                                            : splat_bytes(left[row] + at),
               next = method == BYTE_PAIRS ? splat_bytes(left[row] + at + step) : splat(0);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            Vector *sum = &sums[row][vector];
            if (method == ONE_FLOAT)
                *sum += factor * columns[vector];
            else if (method == TWO_BFLOAT16)
                *sum = add_pair_products(*sum, factor, columns[vector]);
            else if (method == BYTE_DOTS)
                *sum = add_dot_products(*sum, factor, columns[vector]);
            else
                *sum = add_halves(*sum, multiply_byte_pairs(factor, columns[vector]) +
                                            multiply_byte_pairs(next, next_columns[vector]));
        }
    }
}

// A `plain` product has no offsets, bias or bounds, and room for whole vectors in its result.
INLINE void multiply_tile(const Product *product, int64_t first, const int rows, const int vectors,
                          const bool plain, const Method method) {
    look_ahead(product->ahead);
    first = opaque(first);
    const char *left[8], *start = (const char *)product->left;
    const Element *right = product->right;
    int64_t bytes = value_bytes(method == TWO_BFLOAT16 ? product->form : FLOATS);
    if (!plain && product->row_offsets) {
        UNROLLED
        for (int row = 0; row < rows; row++)
            left[row] = start + product->row_offsets[first + row] * bytes;
    } else {
        UNROLLED
        for (int row = 0; row < rows; row++)
            left[row] = row ? left[row - 1] + product->row_stride * bytes
                            : start + first * product->row_stride * bytes;
    }
    Tile sums;
    UNROLLED
    for (int vector = 0; vector < vectors; vector++) {
        Vector bias = !plain && product->bias ? load(product->bias + vector * LANES) : splat(0);
        UNROLLED
        for (int row = 0; row < rows; row++)
            sums[row][vector] = bias;
    }
    const int taken = method == BYTE_PAIRS ? 2 : 1;
    int64_t step = product->step * (int64_t)sizeof(Element), right_stride = product->right_stride,
            run = 0;
    do {
        int64_t at = !plain && product->run_offsets ? product->run_offsets[run] * bytes : 0;
        const int64_t end = at + product->run_length * step;
        do {
            add_to_tile(sums, left, at, step, right, right_stride, rows, vectors, method);
            at = opaque(at + taken * step);
            right += taken * right_stride;
        } while (at != end);
    } while (!plain && ++run < product->runs);
    int64_t last = plain ? LANES : product->columns - (vectors - 1) * LANES;
    if (product->accumulate)
        store_tile(product, first, sums, rows, vectors, last, true, plain);
    else if (last == LANES)
        store_tile(product, first, sums, rows, vectors, LANES, false, plain);
    else
        store_tile(product, first, sums, rows, vectors, last & (LANES - 1), false, plain);
}

INLINE void multiply_rows(const Product *product, const int vectors, const bool plain,
                          const Method method) {
    const int most = method == BYTE_PAIRS ? 4 : vectors == PANEL_VECTORS ? 6 : 8;
    int64_t row = 0, rows = product->rows;
    // Two tiles of 4 rows beat one of 6 and one of 2.
    for (; rows - row >= most && (most != 6 || rows - row != 8); row += most)
        multiply_tile(product, row, most, vectors, plain, method);
    for (; most > 4 && rows - row >= 4; row += 4)
        multiply_tile(product, row, 4, vectors, plain, method);
    if (rows - row >= 2) {
        multiply_tile(product, row, 2, vectors, plain, method);
        row += 2;
    }
    if (row < rows)
        multiply_tile(product, row, 1, vectors, plain, method);
}

INLINE void multiply_panel(const Product *product, const bool plain, const Method method) {
    if (product->columns <= LANES)
        multiply_rows(product, 1, plain, method);
    else if (PANEL_VECTORS == 2 || product->columns <= 2 * LANES)
        multiply_rows(product, 2, plain, method);
    else if (product->columns <= 3 * LANES)
        multiply_rows(product, PANEL_VECTORS - 1, plain, method);
    else
        multiply_rows(product, PANEL_VECTORS, plain, method);
}

// Only where bfloat16 gains may a plain product take it.
static __attribute__((noinline)) void multiply_plain(const Product *product) {
    if (GAINS_BY_BFLOAT16 && product->form != FLOATS)
        multiply_panel(product, true, TWO_BFLOAT16);
    else
        multiply_panel(product, true, ONE_FLOAT);
}

static __attribute__((noinline)) void multiply_block(const Product *product) {
    if (product->form != FLOATS)
        multiply_panel(product, false, TWO_BFLOAT16);
    else
        multiply_panel(product, false, ONE_FLOAT);
}

// A plain product of bytes.
static __attribute__((noinline)) void multiply_bytes(const Product *product, Method method) {
    if (method == BYTE_DOTS)
        multiply_panel(product, true, BYTE_DOTS);
    else
        multiply_panel(product, true, BYTE_PAIRS);
}

// About how many tiles a product takes, over all of its panels.
static int64_t tile_count(int64_t rows, int64_t columns, int64_t depth) {
    return divide_up(rows, 8) * divide_up(columns, PANEL) * divide_up(depth, DEPTH_BLOCK);
}

// Any product, a block of its depth at a time.
static void multiply(const Product *whole) {
    if (whole->runs * whole->run_length <= DEPTH_BLOCK) {
        multiply_block(whole);
        return;
    }
    Product part = *whole;
    int64_t length = divide_up(whole->run_length, divide_up(whole->run_length, DEPTH_BLOCK));
    int64_t runs = length < whole->run_length ? 1 : DEPTH_BLOCK / length;
    for (int64_t run = 0; run < whole->runs; run += runs) {
        for (int64_t start = 0; start < whole->run_length; start += length) {
            part.runs = smaller(runs, whole->runs - run);
            part.run_length = smaller(length, whole->run_length - start);
            part.run_offsets = whole->run_offsets ? whole->run_offsets + run : NULL;
            part.left = whole->left + start * whole->step;
            part.right = whole->right + (run * whole->run_length + start) * whole->right_stride;
            bool last = run + runs >= whole->runs && start + length >= whole->run_length;
            part.bounds = last ? whole->bounds : NULL;
            multiply_block(&part);
            part.accumulate = true;
            part.bias = NULL;
        }
    }
}

// A product of any width, whose right side lies in plain rows instead of panels.
static void multiply_unpacked(Product product) {
    product.runs = 1;
    for (int64_t left = product.columns; left > 0; left -= PANEL) {
        product.columns = smaller(PANEL, left);
        multiply(&product);
        product.right += product.columns;
        product.result += product.columns;
    }
}

// Multiply-adds with nothing to load or store: the most that this core can do.
static double burn(int64_t repeats) {
    enum { CHAINS = REGISTERS * 3 / 4 };
    static volatile float unknown = 0.5f;
    Vector chains[CHAINS], factor = splat(unknown), total = splat(0);
    for (int chain = 0; chain < CHAINS; chain++)
        chains[chain] = splat(unknown + (float)chain);
    for (int64_t repeat = 0; repeat < repeats; repeat++) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++)
            chains[chain] = chains[chain] * factor + factor;
    }
    for (int chain = 0; chain < CHAINS; chain++)
        total += chains[chain];
    volatile float kept = sum_of_lanes(total)[0];
    (void)kept;
    return 2.0 * LANES * CHAINS * (double)repeats;
}
