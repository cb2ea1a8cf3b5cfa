// Max and sum pools.
#pragma once

#include "../convolution/shapes.h"

// The part of a window that lies inside the input, along one axis.
typedef struct {
    int64_t input, tap, count; // the first input, its tap, and how many there are
} Overlap;

INLINE Overlap find_overlap(int64_t start, int64_t size, int64_t inputs) {
    int64_t first = larger(start, 0);
    return (Overlap){first, first - start, smaller(start + size, inputs) - first};
}

static Cut cut_pool(const Call *call) {
    const Window *window = &call->window;
    double cycles = 4.0 * (double)(tap_count(window) * divide_up(call->channels, LANES));
    return cut_output(call, window->output_height, window->output_width, call->channels, cycles);
}

static void plan_pool(Call *call) {
    Cut cut = cut_pool(call);
    NEED(call, input, call->capacity * input_pixels(&call->window) * call->channels);
    NEED_IF_GIVEN(call, choices, call->capacity * output_pixels(&call->window) * call->channels);
    NEED_IF_GIVEN(call, scale, call->channels);
    if (call->scale)
        NEED(call, shift, call->channels);
    plan_epilogue(call, output_pixels(&call->window), block_count(&cut, call->capacity));
}

// One output pixel, from `rows` × `columns` inputs that start at `from` with tap `first_tap`.
INLINE void max_pixel(const Call *call, const Element *from, int64_t at, int64_t first_tap,
                      const int64_t rows, const int64_t columns, Clamp bounds) {
    const Element *scales = call->scale, *shifts = call->shift;
    Element *output = call->output;
    int32_t *choices = call->choices;
    int64_t channels = call->channels, row_elements = call->window.input_width * channels,
            kernel_width = call->window.kernel_width;
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        Vector scale = scales ? load(scales + channel) : splat(1),
               shift = scales ? load(shifts + channel) : splat(0);
        Vector best = splat(-INFINITY), choice = splat(0);
        Vector squares = splat(0); // NaN only if a value is, which the maximum would lose
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++) {
                Vector value =
                    load(from + row * row_elements + column * channels + channel) * scale + shift;
                Mask tap = (Mask){0} + (int32_t)(first_tap + row * kernel_width + column);
                choice = choose(value > best, (Vector)tap, choice);
                best = at_least(value, best);
                squares += value * value;
            }
        }
        store_up_to(output + at + channel, clamp(bounds, choose(squares == squares, best, squares)),
                    channels - channel);
        if (choices)
            store_integers_up_to(choices + at + channel, (Mask)choice, channels - channel);
    }
}

INLINE void sum_pixel(const Call *call, const Element *from, int64_t at, int64_t rows,
                      int64_t columns, Clamp bounds) {
    int64_t channels = call->channels, row_elements = call->window.input_width * channels;
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        Vector total = splat(0);
        for (int64_t row = 0; row < rows; row++) {
            Vector line = splat(0);
            for (int64_t column = 0; column < columns; column++)
                line += load(from + row * row_elements + column * channels + channel);
            total += line;
        }
        store_up_to(call->output + at + channel, clamp(bounds, total * (float)call->factor),
                    channels - channel);
    }
}

// Adds `count` neighbouring pixels from `first` on, each times that of any `second`.
INLINE void add_terms(const Call *call, int64_t first, const int count, Element *totals) {
    const Element *input = call->input, *second = call->second;
    for (int64_t channel = 0; channel < call->channels; channel += LANES) {
        Vector total = splat(0);
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++) {
            int64_t at = first + pixel * call->channels + channel;
            total += second ? load(input + at) * load(second + at) : load(input + at);
        }
        store(totals + channel, load(totals + channel) + total);
    }
}

// The window is usually a whole map, so this reads it once, in the order of memory.
INLINE void wide_pixel(const Call *call, int64_t first, int64_t at, int64_t rows, int64_t columns,
                       Clamp bounds, Element *totals) {
    Element *output = call->output;
    int64_t channels = call->channels;
    memset(totals, 0, whole_vectors(channels) * sizeof(Element));
    for (int64_t row = 0; row < rows; row++, first += call->window.input_width * channels) {
        int64_t column = 0;
        for (; column + 4 <= columns; column += 4)
            add_terms(call, first + column * channels, 4, totals);
        for (; column < columns; column++)
            add_terms(call, first + column * channels, 1, totals);
    }
    for (int64_t channel = 0; channel < channels; channel += LANES)
        store_up_to(output + at + channel,
                    clamp(bounds, load(totals + channel) * (float)call->factor),
                    channels - channel);
}

typedef enum { MAXIMUM, SUM, WIDE_SUM } Pooling;

INLINE void pool_block(const Job *job, int64_t task, int thread, const Pooling pooling) {
    // A copy that no store can alias stays in registers.
    const Call copy = *job->call, *call = &copy;
    const Window *window = &call->window;
    Block block = job_block(job, task);
    Clamp bounds = find_clamp(call);
    int64_t at = block.first_pixel * call->channels;
    for (int64_t line = 0; line < block.images * block.height; line++) {
        int64_t image = block.image + line / block.height, y = block.top + line % block.height;
        Overlap down = find_overlap(y * window->stride_y - window->pad_top, window->kernel_height,
                                    window->input_height);
        const Element *row = call->input + (image * window->input_height + down.input) *
                                               window->input_width * call->channels;
        for (int64_t x = 0; x < window->output_width; x++, at += call->channels) {
            Overlap across = find_overlap(x * window->stride_x - window->pad_left,
                                          window->kernel_width, window->input_width);
            const Element *from = row + across.input * call->channels;
            int64_t tap = down.tap * window->kernel_width + across.tap;
            if (pooling == WIDE_SUM)
                wide_pixel(call, from - call->input, at, down.count, across.count, bounds,
                           local_memory(call, thread));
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

static void max_pool_task(const void *context, int64_t task, int thread) {
    pool_block(context, task, thread, MAXIMUM);
}

static void sum_pool_task(const void *context, int64_t task, int thread) {
    pool_block(context, task, thread, SUM);
}

static void wide_pool_task(const void *context, int64_t task, int thread) {
    pool_block(context, task, thread, WIDE_SUM);
}

static void run_max_pool(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_pool(call), step->rows}, max_pool_task);
}

static void run_sum_pool(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_pool(call), step->rows}, sum_pool_task);
}

static bool suits_wide_pool(const Call *call) {
    return call->second || (tap_count(&call->window) > 16 && call->channels > 2 * LANES);
}

static void plan_wide_pool(Call *call) {
    plan_pool(call);
    NEED_IF_GIVEN(call, second, call->capacity * input_pixels(&call->window) * call->channels);
    need_local(call, call->channels);
}

static void run_wide_pool(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_pool(call), step->rows}, wide_pool_task);
}
