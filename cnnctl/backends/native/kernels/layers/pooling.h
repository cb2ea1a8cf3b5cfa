// Max and sum pools, and their transpose.
#pragma once

#include "../convolution/shapes.h"

// The part of a window that lies inside the input, along one axis.
typedef struct {
    long input, tap, count; // the first input, its tap, and how many there are
} Overlap;

INLINE Overlap find_overlap(long start, long size, long inputs) {
    long first = larger(start, 0);
    return (Overlap){first, first - start, smaller(start + size, inputs) - first};
}

static Cut cut_pool(const Call *call) {
    const Window *window = &call->window;
    double cycles = 4.0 * (double)(tap_count(window) * divide_up(call->channels, LANES));
    return cut_output(call, window->output_height, window->output_width, call->channels, cycles);
}

static void plan_pool(Call *call) {
    Cut cut = cut_pool(call);
    need(call, INPUT, call->capacity * input_pixels(&call->window) * call->channels);
    need_if_given(call, CHOICES, call->capacity * output_pixels(&call->window) * call->channels);
    need_if_given(call, SCALE, call->channels);
    if (call->operands[SCALE])
        need(call, SHIFT, call->channels);
    plan_epilogue(call, output_pixels(&call->window), block_count(&cut, call->capacity));
}

// One output pixel, from `rows` × `columns` inputs that start at `from` with tap `first_tap`.
INLINE void max_pixel(const Call *call, const float *from, long at, long first_tap, const long rows,
                      const long columns, Clamp bounds) {
    const float *scales = call->operands[SCALE], *shifts = call->operands[SHIFT];
    float *output = call->operands[OUTPUT], *choices = call->operands[CHOICES];
    long channels = call->channels, row_floats = call->window.input_width * channels,
         kernel_width = call->window.kernel_width;
    for (long channel = 0; channel < channels; channel += LANES) {
        Vector scale = scales ? load(scales + channel) : splat(1),
               shift = scales ? load(shifts + channel) : splat(0);
        Vector best = splat(-INFINITY), choice = splat(0);
        Mask is_nan = {0};
        for (long row = 0; row < rows; row++) {
            for (long column = 0; column < columns; column++) {
                Vector value =
                    load(from + row * row_floats + column * channels + channel) * scale + shift;
                Mask tap = (Mask){0} + (int32_t)(first_tap + row * kernel_width + column);
                choice = choose(value > best, (Vector)tap, choice);
                best = at_least(value, best);
                is_nan |= value != value;
            }
        }
        store_up_to(output + at + channel, clamp(bounds, (Vector)((Mask)best | is_nan)),
                    channels - channel);
        if (choices)
            store_up_to(choices + at + channel, choice, channels - channel);
    }
}

INLINE void sum_pixel(const Call *call, const float *from, long at, long rows, long columns,
                      Clamp bounds) {
    long channels = call->channels, row_floats = call->window.input_width * channels;
    for (long channel = 0; channel < channels; channel += LANES) {
        Vector total = splat(0);
        for (long row = 0; row < rows; row++) {
            Vector line = splat(0);
            for (long column = 0; column < columns; column++)
                line += load(from + row * row_floats + column * channels + channel);
            total += line;
        }
        store_up_to((float *)call->operands[OUTPUT] + at + channel,
                    clamp(bounds, total * (float)call->factor), channels - channel);
    }
}

// Adds the products of `count` neighbouring pixels from `first` on.
INLINE void add_products(const Call *call, long first, const int count, float *totals) {
    const float *input = call->operands[INPUT], *second = call->operands[SECOND];
    for (long channel = 0; channel < call->channels; channel += LANES) {
        Vector total = splat(0);
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++) {
            long at = first + pixel * call->channels + channel;
            total += load(input + at) * load(second + at);
        }
        store(totals + channel, load(totals + channel) + total);
    }
}

// The window is usually a whole map, so this reads it once, in the order of memory.
INLINE void product_pixel(const Call *call, long first, long at, long rows, long columns,
                          Clamp bounds, float *totals) {
    float *output = call->operands[OUTPUT];
    long channels = call->channels;
    memset(totals, 0, whole_vectors(channels) * sizeof(float));
    for (long row = 0; row < rows; row++, first += call->window.input_width * channels) {
        long column = 0;
        for (; column + 4 <= columns; column += 4)
            add_products(call, first + column * channels, 4, totals);
        for (; column < columns; column++)
            add_products(call, first + column * channels, 1, totals);
    }
    for (long channel = 0; channel < channels; channel += LANES)
        store_up_to(output + at + channel,
                    clamp(bounds, load(totals + channel) * (float)call->factor),
                    channels - channel);
}

typedef enum { MAXIMUM, SUM, SUM_OF_PRODUCTS } Pooling;

INLINE void pool_block(const Job *job, long task, int thread, const Pooling pooling) {
    // A copy that no store can alias stays in registers.
    const Call copy = *job->call, *call = &copy;
    const Window *window = &call->window;
    Block block = job_block(job, task);
    Clamp bounds = find_clamp(call);
    long at = block.first_pixel * call->channels;
    for (long line = 0; line < block.images * block.height; line++) {
        long image = block.image + line / block.height, y = block.top + line % block.height;
        Overlap down = find_overlap(y * window->stride_y - window->pad_top, window->kernel_height,
                                    window->input_height);
        const float *row =
            (float *)call->operands[INPUT] +
            (image * window->input_height + down.input) * window->input_width * call->channels;
        for (long x = 0; x < window->output_width; x++, at += call->channels) {
            Overlap across = find_overlap(x * window->stride_x - window->pad_left,
                                          window->kernel_width, window->input_width);
            const float *from = row + across.input * call->channels;
            long tap = down.tap * window->kernel_width + across.tap;
            if (pooling == SUM_OF_PRODUCTS)
                product_pixel(call, from - (float *)call->operands[INPUT], at, down.count,
                              across.count, bounds, local_memory(call, thread));
            else if (pooling == SUM)
                sum_pixel(call, from, at, down.count, across.count, bounds);
            else if (down.count == 2 && across.count == 2)
                max_pixel(call, from, at, tap, 2, 2, bounds);
            else if (down.count == 3 && across.count == 3)
                max_pixel(call, from, at, tap, 3, 3, bounds);
            else
                max_pixel(call, from, at, tap, down.count, across.count, bounds);
        }
    }
    finish(job->call, &block, task);
}

static void max_pool_task(const void *context, long task, int thread) {
    pool_block(context, task, thread, MAXIMUM);
}

static void sum_pool_task(const void *context, long task, int thread) {
    pool_block(context, task, thread, SUM);
}

static void product_pool_task(const void *context, long task, int thread) {
    pool_block(context, task, thread, SUM_OF_PRODUCTS);
}

static void run_max_pool(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_pool(call), step->rows}, max_pool_task);
}

static void run_sum_pool(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_pool(call), step->rows}, sum_pool_task);
}

static bool suits_product_pool(const Call *call) { return call->operands[SECOND]; }

static void plan_product_pool(Call *call) {
    plan_pool(call);
    need(call, SECOND, call->capacity * input_pixels(&call->window) * call->channels);
    need_local(call, call->channels);
}

static void run_product_pool(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_pool(call), step->rows}, product_pool_task);
}

// Spreading is done from the receiving side: each pixel collects from the windows that cover it,
// so it is written once, by one task.
typedef struct {
    long window, tap, count; // the first window, this pixel's tap in it, and how many there are
} Cover;

static Cover find_cover(long padded, long size, long stride, long windows) {
    long first = divide_up(larger(0, padded - size + 1), stride);
    return (Cover){first, padded - first * stride,
                   larger(0, smaller(padded / stride + 1, windows) - first)};
}

static Cut cut_spread(const Call *call) {
    double cycles = 10.0 * (double)divide_up(call->channels, LANES);
    return cut_output(call, call->window.input_height, call->window.input_width, call->channels,
                      cycles);
}

static void plan_spread(Call *call) {
    Cut cut = cut_spread(call);
    long floats = call->capacity * output_pixels(&call->window) * call->channels;
    need(call, INPUT, floats);
    need_if_given(call, CHOICES, floats);
    need(call, SHARED, call->window.input_width * (long)(sizeof(Cover) / sizeof(float)));
    plan_epilogue(call, input_pixels(&call->window), block_count(&cut, call->capacity));
}

// `at` is the first covering window's place in the input, and `first_tap` this pixel's tap in it.
INLINE void spread_pixel(const Call *call, long at, long first_tap, const long rows,
                         const long columns, float *to, Clamp bounds) {
    const Window *window = &call->window;
    const float *input = call->operands[INPUT];
    const int32_t *choices = call->operands[CHOICES];
    long channels = call->channels;
    for (long channel = 0; channel < channels; channel += LANES) {
        Vector total = splat(0);
        for (long row = 0; row < rows; row++) {
            for (long column = 0; column < columns; column++) {
                long from = at + (row * window->output_width + column) * channels + channel;
                int32_t tap = (int32_t)(first_tap - row * window->stride_y * window->kernel_width -
                                        column * window->stride_x);
                total += choices ? choose(*(const Mask *)(choices + from) == tap,
                                          load(input + from), splat(0))
                                 : load(input + from);
            }
        }
        store_up_to(to + channel, clamp(bounds, total * (float)call->factor), channels - channel);
    }
}

static void spread_task(const void *context, long task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call copy = *job->call, *call = &copy;
    const Window *window = &call->window;
    const Cover *columns = call->operands[SHARED];
    Block block = job_block(job, task);
    Clamp bounds = find_clamp(call);
    float *to = (float *)call->operands[OUTPUT] + block.first_pixel * call->channels;
    for (long line = 0; line < block.images * block.height; line++) {
        long image = block.image + line / block.height, y = block.top + line % block.height;
        Cover down = find_cover(y + window->pad_top, window->kernel_height, window->stride_y,
                                window->output_height);
        long row = (image * window->output_height + down.window) * window->output_width;
        for (long x = 0; x < window->input_width; x++, to += call->channels) {
            long at = (row + columns[x].window) * call->channels,
                 tap = down.tap * window->kernel_width + columns[x].tap;
            if (down.count == 1 && columns[x].count == 1)
                spread_pixel(call, at, tap, 1, 1, to, bounds);
            else
                spread_pixel(call, at, tap, down.count, columns[x].count, to, bounds);
        }
    }
    finish(job->call, &block, task);
}

static void run_spread(const Call *call, const Step *step) {
    const Window *window = &call->window;
    Cover *columns = call->operands[SHARED];
    for (long x = 0; x < window->input_width; x++)
        columns[x] = find_cover(x + window->pad_left, window->kernel_width, window->stride_x,
                                window->output_width);
    run_blocks(&(Job){call, step, cut_spread(call), step->rows}, spread_task);
}
