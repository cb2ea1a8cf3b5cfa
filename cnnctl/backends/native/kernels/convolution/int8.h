// Convolutions without groups, in 8 bits. Each output pixel's patch is a row of the left side.
#pragma once

#include "frame.h"
#include "int8_factors.h"
#include "matmul.h"

enum { STRIP = 24 }; // the rows of a panel whose sums are turned into floats together

static bool suits_int8(const Call *call) {
    return call->int8 && call->groups == 1 && !call->total && !call->saved;
}

static int64_t byte_steps(const Call *call) { return byte_depth(weight_rows(call)); }

// Patches are rounded four vectors at a time, and have zeros up to there.
static int64_t padded_patch(const Call *call) { return round_up(weight_rows(call), 4 * LANES); }

// What `packed` holds after the bias.
typedef struct {
    Element *steps;        // per filter: what its weight of 1 stands for, times any `scale`
    Element *totals;       // per filter: the sum of its rounded weights
    Element *input_scales; // for each value of a patch
    Element *panels;
} ByteWeights;

static ByteWeights byte_weights(const Call *call) {
    Element *steps = packed_weights(call), *totals = steps + bias_elements(call);
    Element *input_scales = totals + bias_elements(call);
    return (ByteWeights){steps, totals, input_scales, input_scales + padded_patch(call)};
}

static void plan_int8(Call *call) {
    plan_forward(call, 2 * bias_elements(call) + padded_patch(call) +
                           matrix_elements(byte_steps(call), call->filters));
    NEED_IF_GIVEN(call, input_scale, call->input_channels);
    NEED_IF_GIVEN(call, weight_step, call->filters);
    SplitJob split = matmul_job(call, NULL, call->capacity);
    need_local(call, STRIP * PANEL + padded_patch(call) +
                         block_pixels(&split.job.cut) *
                             (byte_stride(weight_rows(call)) + ELEMENTS_IN(RowScale)));
    plan_epilogue(call, output_pixels(&call->window), 0);
}

static void pack_filters(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    ByteWeights packed = byte_weights(call);
    int64_t filter = task * LANES, column = filter - filter % PANEL, depth = byte_steps(call);
    Columns columns = {call->weight + filter, call->filters, weight_rows(call),
                       call->input_scale ? packed.input_scales : NULL};
    Vector steps = call->weight_step ? load(call->weight_step + filter) : find_steps(&columns);
    store(packed.totals + filter,
          round_columns(&columns, steps, packed.panels + column * depth + filter - column,
                        panel_width(call->filters, column, PANEL)));
    store(packed.steps + filter, call->scale ? steps * load(call->scale + filter) : steps);
}

static void pack_int8(const Call *call, ThreadPool *pool) {
    pack_bias(call);
    Element *input_scales = byte_weights(call).input_scales;
    for (int64_t at = 0; at < padded_patch(call); at++)
        input_scales[at] = at >= weight_rows(call) ? 0
                           : call->input_scale     ? call->input_scale[at % call->input_channels]
                                                   : 1;
    parallel_for(pool, divide_up(call->filters, LANES), pack_filters, call);
}

// Copies what an output pixel reads, with zeros for the padding.
static void copy_patch(const Call *call, int64_t pixel, Element *to) {
    const Window *window = &call->window;
    int64_t channels = call->input_channels, place = pixel % output_pixels(window);
    int64_t top = place / window->output_width * window->stride_y - window->pad_top,
            left = place % window->output_width * window->stride_x - window->pad_left;
    const Element *image =
        call->input + pixel / output_pixels(window) * input_pixels(window) * channels;
    for (int64_t row = 0; row < window->kernel_height; row++) {
        for (int64_t column = 0; column < window->kernel_width; column++, to += channels) {
            int64_t y = top + row * window->dilation_y, x = left + column * window->dilation_x;
            if (y >= 0 && y < window->input_height && x >= 0 && x < window->input_width)
                copy_elements(to, image + (y * window->input_width + x) * channels, channels);
            else
                clear_elements(to, channels);
        }
    }
}

// `patch` is scratch space.
static void round_patches(const Call *call, const Block *block, Method method, Element *patch,
                          Element *bytes, RowScale *scales) {
    int64_t depth = weight_rows(call), count = round_up(depth, 2 * LANES),
            stride = byte_stride(weight_rows(call));
    const Element *input_scales = byte_weights(call).input_scales;
    bool in_place = suits_matmul(call) && depth == count;
    clear_elements(patch + depth, count - depth);
    for (int64_t row = 0; row < block->pixels; row++) {
        int64_t pixel = block->first_pixel + row;
        if (!in_place)
            copy_patch(call, pixel, patch);
        scales[row] = round_row(in_place ? call->input + pixel * depth : patch, input_scales, count,
                                method, bytes + row * stride);
    }
}

// A strip of integer sums, which starts at this pixel and filter of the output.
typedef struct {
    const Product *product;
    const RowScale *scales;
    int64_t pixel, filter;
} Strip;

INLINE void store_strip_with(const Call *call, const Strip *strip, const int64_t activation,
                             const int vectors) {
    ByteWeights packed = byte_weights(call);
    const Element *sums = strip->product->result, *addend = call->addend,
                  *totals = packed.totals + strip->filter, *steps = packed.steps + strip->filter,
                  *bias = call->packed + strip->filter;
    Element *output = call->output;
    int64_t filters = call->filters, at = strip->pixel * filters + strip->filter;
    int64_t columns = vectors ? vectors * LANES : strip->product->columns;
    float slope = (float)call->slope;
    for (int64_t row = strip->product->rows, index = 0; row; row--, at += filters, sums += PANEL) {
        RowScale scale = strip->scales[index++];
        for (int64_t lane = 0; lane < columns; lane += LANES) {
            Vector value = scaled_sums(sums + lane, scale, load(totals + lane));
            value = value * load(steps + lane) + load(bias + lane);
            if (addend)
                value += load(addend + at + lane);
            store_up_to(output + at + lane, activate(activation, value, slope), columns - lane);
        }
    }
}

// Turns a strip into floats and applies the epilogue, while it is in the first-level cache.
static void store_strip(const Call *call, const Strip *strip) {
    bool is_whole = strip->product->columns == PANEL;
    if (is_whole && call->activation == IDENTITY)
        store_strip_with(call, strip, IDENTITY, PANEL_VECTORS);
    else if (is_whole && call->activation == GELU)
        store_strip_with(call, strip, GELU, PANEL_VECTORS);
    else if (is_whole && call->activation == SILU)
        store_strip_with(call, strip, SILU, PANEL_VECTORS);
    else
        store_strip_with(call, strip, call->activation, 0);
}

typedef struct {
    SplitJob split;
    Method method;
} ByteJob;

static void int8_task(const void *context, int64_t task, int thread) {
    const SplitJob *split = context;
    Method method = ((const ByteJob *)context)->method;
    const Call *call = split->job.call;
    int64_t blocks = block_count(&split->job.cut, split->job.images), part = task / blocks;
    Block block = job_block(&split->job, task % blocks);
    int64_t depth = byte_steps(call), stride = byte_stride(weight_rows(call)),
            panels = divide_up(call->filters, PANEL);
    Element *sums = local_memory(call, thread), *patch = sums + STRIP * PANEL,
            *bytes = patch + padded_patch(call);
    RowScale *scales = (RowScale *)(bytes + block.pixels * stride);
    round_patches(call, &block, method, patch, bytes, scales);

    Product product = {.row_stride = stride,
                       .run_length = depth,
                       .step = 1,
                       .result = sums,
                       .result_stride = PANEL};
    int64_t end = PANEL * part_start(panels, split->parts, part + 1);
    for (int64_t filter = PANEL * part_start(panels, split->parts, part); filter < end;
         filter += PANEL) {
        product.columns = smaller(PANEL, call->filters - filter);
        product.right = byte_weights(call).panels + filter * depth;
        product.right_stride = whole_vectors(product.columns);
        for (int64_t row = 0; row < block.pixels; row += STRIP) {
            product.left = bytes + row * stride;
            product.rows = smaller(STRIP, block.pixels - row);
            multiply_bytes(&product, method);
            store_strip(call, &(Strip){&product, scales + row, block.first_pixel + row, filter});
        }
    }
}

static void run_int8_by(Method method, const Call *call, const Step *step) {
    ByteJob job = {matmul_job(call, step, step->rows), method};
    int64_t blocks = block_count(&job.split.job.cut, job.split.job.images);
    parallel_for(step->pool, blocks * job.split.parts, int8_task, &job);
}

static void run_int8(const Call *call, const Step *step) { run_int8_by(BYTE_PAIRS, call, step); }

static void run_int8_dots(const Call *call, const Step *step) {
    run_int8_by(BYTE_DOTS, call, step);
}
