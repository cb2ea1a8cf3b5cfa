// Convolutions without groups, in 8 bits. Each output pixel's patch is rounded to bytes on a scale
// of its own, and so is each filter. backends/reference/int8.py defines the rounding.
#pragma once

#include "frame.h"
#include "matmul.h"

enum {
    PATCH_LEVELS = 254, // with its zero rounded too, a patch then fits in a byte
    WEIGHT_LEVELS = 126,
    STRIP = 48, // the rows of a panel whose sums are turned into floats together
};

static bool suits_int8(const Call *call) { return call->int8 && !call->total && !call->saved; }

// The elements that a patch's bytes fill, in whole pairs.
static int64_t byte_steps(const Call *call) { return 2 * divide_up(weight_rows(call), 8); }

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

// A patch's byte b stands for (b - zero) * step.
typedef struct {
    float zero, step;
} PatchScale;

static void plan_int8(Call *call) {
    plan_forward(call, 2 * bias_elements(call) + padded_patch(call) +
                           matrix_elements(byte_steps(call), call->filters));
    NEED_IF_GIVEN(call, input_scale, call->input_channels);
    NEED_IF_GIVEN(call, weight_step, call->filters);
    SplitJob split = matmul_job(call, NULL, call->capacity);
    need_local(call, STRIP * PANEL + padded_patch(call) +
                         block_pixels(&split.job.cut) *
                             (padded_patch(call) / 4 + ELEMENTS_IN(PatchScale)));
    plan_epilogue(call, output_pixels(&call->window), 0);
}

// One row of the weights for a vector of filters, as the scaled input needs it.
INLINE Vector scaled_weights(const Call *call, const Element *input_scales, int64_t row,
                             int64_t filter) {
    if (row >= weight_rows(call))
        return splat(0);
    Vector weights = load(call->weight + row * call->filters + filter);
    return call->input_scale ? weights / input_scales[row] : weights;
}

// The finest step at which no sum of four products overflows 16 bits.
static Vector find_steps(const Call *call, const Element *input_scales, int64_t filter) {
    Vector largest = splat(1e-30f);
    for (int64_t pair = 0; pair < 2 * byte_steps(call); pair += 4) {
        for (int64_t first = 2 * pair; first < 2 * pair + 4; first += 2) {
            Vector above = splat(0), below = splat(0);
            for (int term = 0; term < 4; term++) {
                int64_t row = first + term % 2 + term / 2 * 4;
                Vector weights = scaled_weights(call, input_scales, row, filter);
                above += at_least(splat(0), weights);
                below -= at_most(splat(0), weights);
            }
            largest = at_least(largest, at_least(above, below));
        }
    }
    return largest / (float)WEIGHT_LEVELS;
}

static void pack_filters(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    ByteWeights packed = byte_weights(call);
    int64_t filter = task * LANES, column = filter - filter % PANEL, depth = byte_steps(call);
    int64_t width = panel_width(call->filters, column, PANEL);
    Vector steps = call->weight_step ? load(call->weight_step + filter)
                                     : find_steps(call, packed.input_scales, filter);
    Element *to = packed.panels + column * depth + filter - column;
    Bits totals = {0};
    for (int64_t row = 0; row < 4 * depth; row += 4, to += width) {
        Bits bytes = {0};
        UNROLLED
        for (int term = 0; term < 4; term++) {
            Vector weights = scaled_weights(call, packed.input_scales, row + term, filter);
            Bits levels = (Bits)nearest_integers(weights / steps);
            totals += levels;
            bytes |= (levels & 0xff) << 8 * term;
        }
        store(to, (Vector)bytes);
    }
    store(packed.totals + filter, __builtin_convertvector((Mask)totals, Vector));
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

// Rounds `count` values, which fill whole vectors, and writes whole vectors of bytes.
INLINE PatchScale round_patch(const Element *from, const Element *scales, int64_t count,
                              int32_t offset, Element *to) {
    Vector low = splat(0), high = splat(0), zeros = splat(0);
    for (int64_t at = 0; at < count; at += 2 * LANES) {
        Vector first = load(from + at) * load(scales + at),
               second = load(from + at + LANES) * load(scales + at + LANES);
        low = at_most(low, at_most(first, second));
        high = at_least(high, at_least(first, second));
        zeros += (first + second) * 0; // NaN if any value is, so that divergence stays visible
    }
    float below = largest_lane(-low)[0], range = largest_lane(high)[0] + below + 1e-30f;
    Vector inverse = splat(PATCH_LEVELS / range);
    int32_t zero = (int32_t)((uint32_t)nearest_integers(below * inverse)[0] + (uint32_t)offset);
    for (int64_t at = 0; at < count; at += 4 * LANES, to += LANES) {
        Mask levels[4] = {{0}};
        UNROLLED
        for (int each = 0; each < 4; each++)
            if (each < 2 || at + 2 * LANES < count)
                levels[each] = nearest_integers(load(from + at + each * LANES) *
                                                load(scales + at + each * LANES) * inverse);
        store(to, as_bytes(levels, zero));
    }
    return (PatchScale){(float)zero, range * (1.f / PATCH_LEVELS) + sum_of_lanes(zeros)[0]};
}

// `patch` is scratch space. Each patch's bytes take a quarter of its padded size.
static void round_patches(const Call *call, const Block *block, int32_t offset, Element *patch,
                          Element *bytes, PatchScale *scales) {
    int64_t depth = weight_rows(call), count = round_up(depth, 2 * LANES),
            stride = padded_patch(call) / 4;
    const Element *input_scales = byte_weights(call).input_scales;
    bool in_place = suits_matmul(call) && depth == count;
    clear_elements(patch + depth, count - depth);
    for (int64_t row = 0; row < block->pixels; row++) {
        int64_t pixel = block->first_pixel + row;
        if (!in_place)
            copy_patch(call, pixel, patch);
        scales[row] = round_patch(in_place ? call->input + pixel * depth : patch, input_scales,
                                  count, offset, bytes + row * stride);
    }
}

// A strip of integer sums, which starts at this pixel and filter of the output.
typedef struct {
    const Product *product;
    const PatchScale *scales;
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
        PatchScale scale = strip->scales[index++];
        for (int64_t lane = 0; lane < columns; lane += LANES) {
            Vector sum = __builtin_convertvector((Mask)load(sums + lane), Vector);
            Vector value = (sum - scale.zero * load(totals + lane)) * scale.step;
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
    else
        store_strip_with(call, strip, call->activation, 0);
}

static void int8_task(const SplitJob *split, int64_t task, int thread, Method method) {
    const Call *call = split->job.call;
    int64_t blocks = block_count(&split->job.cut, split->job.images), part = task / blocks;
    Block block = job_block(&split->job, task % blocks);
    int64_t depth = byte_steps(call), stride = padded_patch(call) / 4,
            panels = divide_up(call->filters, PANEL);
    Element *sums = local_memory(call, thread), *patch = sums + STRIP * PANEL,
            *bytes = patch + padded_patch(call);
    PatchScale *scales = (PatchScale *)(bytes + block.pixels * stride);
    round_patches(call, &block, method == BYTE_DOTS ? DOT_OFFSET : 0, patch, bytes, scales);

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

static void byte_pairs_task(const void *context, int64_t task, int thread) {
    int8_task(context, task, thread, BYTE_PAIRS);
}

static void byte_dots_task(const void *context, int64_t task, int thread) {
    int8_task(context, task, thread, BYTE_DOTS);
}

static void run_int8_with(const Call *call, const Step *step, Task *task) {
    SplitJob split = matmul_job(call, step, step->rows);
    parallel_for(step->pool, block_count(&split.job.cut, split.job.images) * split.parts, task,
                 &split);
}

static void run_int8(const Call *call, const Step *step) {
    run_int8_with(call, step, byte_pairs_task);
}

static void run_int8_dots(const Call *call, const Step *step) {
    run_int8_with(call, step, byte_dots_task);
}
