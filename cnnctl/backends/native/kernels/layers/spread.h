// The transpose of a pool.
#pragma once

#include "../convolution/shapes.h"

// Spreading is done from the receiving side: each pixel collects from the windows that cover it,
// so it is written once, by one task.
typedef struct {
    int64_t window, tap, count; // the first window, this pixel's tap in it, and how many there are
} Cover;

static Cover find_cover(int64_t padded, int64_t size, int64_t stride, int64_t windows) {
    int64_t first = divide_up(larger(0, padded - size + 1), stride);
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
    int64_t elements = call->capacity * output_pixels(&call->window) * call->channels;
    NEED(call, input, elements);
    NEED_IF_GIVEN(call, choices, elements);
    NEED(call, shared, call->window.input_width * ELEMENTS_IN(Cover));
    plan_epilogue(call, input_pixels(&call->window), block_count(&cut, call->capacity));
}

// `at` is the first covering window's place in the input, and `first_tap` this pixel's tap in it.
INLINE void spread_pixel(const Call *call, int64_t at, int64_t first_tap, const int64_t rows,
                         const int64_t columns, Element *to, Clamp bounds) {
    const Window *window = &call->window;
    const Element *input = call->input;
    const int32_t *choices = call->choices;
    int64_t channels = call->channels;
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        Vector total = splat(0);
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++) {
                int64_t from = at + (row * window->output_width + column) * channels + channel;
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

// The usual pool takes pairs side by side, so a row of them gives to two pixels for each load.
static bool takes_pairs(const Window *window) {
    return window->kernel_width == 2 && window->stride_x == 2 && !window->pad_left;
}

INLINE void spread_pairs(const Call *call, int64_t at, int32_t tap, int64_t pairs, Element *to,
                         Clamp bounds) {
    int64_t channels = call->channels;
    for (; pairs; pairs--, at += channels, to += 2 * channels) {
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            Vector left = load(call->input + at + channel) * (float)call->factor, right = left;
            if (call->choices) {
                Mask choice = *(const Mask *)(call->choices + at + channel);
                left = choose(choice == tap, left, splat(0));
                right = choose(choice == tap + 1, right, splat(0));
            }
            store_up_to(to + channel, clamp(bounds, left), channels - channel);
            store_up_to(to + channels + channel, clamp(bounds, right), channels - channel);
        }
    }
}

static void spread_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call copy = *job->call, *call = &copy;
    const Window *window = &call->window;
    const Cover *columns = (const Cover *)call->shared;
    Block block = job_block(job, task);
    Clamp bounds = find_clamp(call);
    Element *to = call->output + block.first_pixel * call->channels;
    for (int64_t line = 0; line < block.images * block.height; line++) {
        int64_t image = block.image + line / block.height, y = block.top + line % block.height;
        Cover down = find_cover(y + window->pad_top, window->kernel_height, window->stride_y,
                                window->output_height);
        int64_t row = (image * window->output_height + down.window) * window->output_width;
        int64_t pairs = down.count == 1 && takes_pairs(window)
                            ? smaller(window->output_width, window->input_width / 2)
                            : 0;
        spread_pairs(call, row * call->channels, (int32_t)(2 * down.tap), pairs, to, bounds);
        to += 2 * pairs * call->channels;
        for (int64_t x = 2 * pairs; x < window->input_width; x++, to += call->channels) {
            int64_t at = (row + columns[x].window) * call->channels,
                    tap = down.tap * window->kernel_width + columns[x].tap;
            if (down.count == 1 && columns[x].count == 1)
                spread_pixel(call, at, tap, 1, 1, to, bounds);
            else if (down.count == 1 && columns[x].count == 2)
                spread_pixel(call, at, tap, 1, 2, to, bounds);
            else if (down.count == 2 && columns[x].count == 1)
                spread_pixel(call, at, tap, 2, 1, to, bounds);
            else if (down.count == 2 && columns[x].count == 2)
                spread_pixel(call, at, tap, 2, 2, to, bounds);
            else
                spread_pixel(call, at, tap, down.count, columns[x].count, to, bounds);
        }
    }
    finish(job->call, &block, task);
}

static void run_spread(const Call *call, const Step *step) {
    const Window *window = &call->window;
    Cover *columns = (Cover *)call->shared;
    for (int64_t x = 0; x < window->input_width; x++)
        columns[x] = find_cover(x + window->pad_left, window->kernel_width, window->stride_x,
                                window->output_width);
    run_blocks(&(Job){call, step, cut_spread(call), step->rows}, spread_task);
}
