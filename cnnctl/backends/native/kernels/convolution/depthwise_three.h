// The usual depthwise convolution: 3×3, padded by 1, of stride 1 or 2. The nine weights and a
// sliding window stay in registers, so each input is loaded three times at most and never copied.
#pragma once

#include "depthwise.h"

enum { MOST_ROW_ELEMENTS = 1 << 17 };

static bool suits_three(const Call *call) {
    const Window *window = &call->window;
    return suits_depthwise(call) && window->kernel_height == 3 && window->kernel_width == 3 &&
           window->pad_top == 1 && window->pad_left == 1 &&
           window->dilation_y * window->dilation_x == 1 && window->stride_y == window->stride_x &&
           window->stride_x <= 2 && window->input_width * call->filters <= MOST_ROW_ELEMENTS;
}

// A row of a map, or zeros for a row of padding.
INLINE const Element *row_or_zeros(const Element *map, int64_t image, int64_t y, int64_t height,
                                   int64_t row_elements) {
    static Element zeros[MOST_ROW_ELEMENTS + LANES];
    return y >= 0 && y < height ? map + (image * height + y) * row_elements : zeros;
}

// The 3×3 inputs under the kernel, as it slides along three rows.
typedef struct {
    const Element *rows[3];
    int64_t at, end, step; // the next column to load
    Vector values[9];
} Slider;

INLINE void slide(Slider *slider) {
    UNROLLED
    for (int row = 0; row < 3; row++) {
        slider->values[3 * row] = slider->values[3 * row + 1];
        slider->values[3 * row + 1] = slider->values[3 * row + 2];
        slider->values[3 * row + 2] =
            slider->at < slider->end ? load(slider->rows[row] + slider->at) : splat(0);
    }
    slider->at = opaque(slider->at + slider->step);
}

// A slider that reaches the first output after `stride` more slides.
INLINE Slider start_slider(const Call *call, int64_t image, int64_t y, int64_t channel,
                           const int stride) {
    const Window *window = &call->window;
    int64_t row_elements = window->input_width * call->filters;
    Slider slider = {.at = channel, .end = row_elements, .step = call->filters};
    UNROLLED
    for (int row = 0; row < 3; row++)
        slider.rows[row] = row_or_zeros(call->input, image, y * stride - 1 + row,
                                        window->input_height, row_elements);
    if (stride == 1)
        slide(&slider);
    return slider;
}

INLINE void load_taps(const Call *call, int64_t channel, Vector taps[9]) {
    UNROLLED
    for (int tap = 0; tap < 9; tap++)
        taps[tap] = load(packed_weights(call) + channel * 9 + tap * LANES);
}

// Going back at stride 1 is this too, since the taps are packed in reverse.
INLINE void three_row(const Call *call, int64_t image, int64_t y, int64_t channel, Element *to,
                      Clamp bounds, const int stride) {
    Slider slider = start_slider(call, image, y, channel, stride);
    Vector taps[9], bias = load(call->packed + channel);
    load_taps(call, channel, taps);
    int64_t channels = call->filters;
    for (int64_t x = call->window.output_width; x; x--, to += channels) {
        for (int count = 0; count < stride; count++)
            slide(&slider);
        Vector sum = bias;
        UNROLLED
        for (int tap = 0; tap < 9; tap++)
            sum += taps[tap] * slider.values[tap];
        store_up_to(to, clamp(bounds, sum), channels - channel);
    }
}

// Going back at stride 2, an even row or column meets the middle tap alone, and an odd one the
// outer two.
INLINE void three_back_row(const Call *call, int64_t image, int64_t y, int64_t channel, Element *to,
                           Clamp bounds) {
    const Window *window = &call->window;
    int64_t channels = call->filters, row_elements = window->output_width * channels,
            width = window->input_width;
    const Element *upper =
        row_or_zeros(call->input, image, y / 2, window->output_height, row_elements) + channel;
    const Element *lower = row_or_zeros(call->input, image, y % 2 ? y / 2 + 1 : -1,
                                        window->output_height, row_elements) +
                           channel;
    const Element *taps = packed_weights(call) + channel * 9;
    Vector above[3], below[3], first = load(upper), second = load(lower);
    UNROLLED
    for (int tap = 0; tap < 3; tap++) {
        above[tap] = load(taps + (y % 2 ? tap : 3 + tap) * LANES);
        below[tap] = load(taps + (6 + tap) * LANES);
    }
    for (int64_t x = 0, at = channels; x < width; x += 2, at += channels, to += 2 * channels) {
        store_up_to(to, clamp(bounds, first * above[1] + second * below[1]), channels - channel);
        Vector between = first * above[0] + second * below[0];
        first = at < row_elements ? load(upper + at) : splat(0);
        second = at < row_elements ? load(lower + at) : splat(0);
        if (x + 1 < width)
            store_up_to(to + channels,
                        clamp(bounds, between + first * above[2] + second * below[2]),
                        channels - channel);
    }
}

static Cut cut_three(const Call *call) {
    Window window = depthwise_frame(call).window;
    return cut_output(call, window.output_height, window.output_width, 2 * call->filters,
                      6.0 * (double)divide_up(call->filters, LANES));
}

static void plan_three(Call *call) {
    Cut cut = cut_three(call);
    (call->back ? plan_back : plan_forward)(call, matrix_elements(9, call->filters));
    plan_epilogue(call, cut.height * cut.width, block_count(&cut, call->capacity));
}

static void three_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task), next = likely_block(job, task, thread);
    Frame frame = depthwise_frame(call);
    Lookahead ahead = {0};
    expect_frame(&ahead, call, &frame, &next);
    expect_block(&ahead, call, &next);
    set_pace(&ahead, block.images * block.height * divide_up(call->filters, LANES));
    Clamp bounds = find_clamp(call);
    Element *row = call->output + block.first_pixel * call->filters;
    for (int64_t image = block.image; image < block.image + block.images; image++) {
        for (int64_t y = block.top; y < block.top + block.height;
             y++, row += job->cut.width * call->filters) {
            for (int64_t channel = 0; channel < call->filters; channel += LANES) {
                look_ahead(&ahead);
                if (call->window.stride_x == 1)
                    three_row(call, image, y, channel, row + channel, bounds, 1);
                else if (call->back)
                    three_back_row(call, image, y, channel, row + channel, bounds);
                else
                    three_row(call, image, y, channel, row + channel, bounds, 2);
            }
        }
    }
    finish(call, &block, task);
}

static void run_three(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_three(call), step->rows}, three_task);
}

INLINE void three_gradient_block(const Call *call, const Block *block, Element *result,
                                 Lookahead *ahead, const int stride) {
    int64_t channels = call->filters, width = call->window.output_width;
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        const Element *gradient = call->gradient + block->first_pixel * channels + channel;
        Vector sums[9] = {0};
        for (int64_t image = block->image; image < block->image + block->images; image++) {
            for (int64_t y = block->top; y < block->top + block->height; y++) {
                look_ahead(ahead);
                Slider slider = start_slider(call, image, y, channel, stride);
                for (int64_t x = width; x; x--, gradient += channels) {
                    for (int count = 0; count < stride; count++)
                        slide(&slider);
                    UNROLLED
                    for (int tap = 0; tap < 9; tap++)
                        sums[tap] += load(gradient) * slider.values[tap];
                }
            }
        }
        UNROLLED
        for (int tap = 0; tap < 9; tap++) {
            Element *to = result + tap * channels + channel;
            store_up_to(to, load(to) + sums[tap], channels - channel);
        }
    }
}

static void three_gradient_task(const void *context, int64_t slot, int thread) {
    (void)thread;
    const GradientJob *work = context;
    const Call *call = work->job.call;
    int64_t blocks = block_count(&work->job.cut, work->job.images);
    Element *result = call->shared + slot * slot_stride(9 * call->filters);
    clear_elements(result, 9 * call->filters);
    for (int64_t index = part_start(blocks, work->slots, slot);
         index < part_start(blocks, work->slots, slot + 1); index++) {
        Block block = job_block(&work->job, index);
        Lookahead ahead = expect_following(&work->job, index);
        set_pace(&ahead, block.images * block.height * divide_up(call->filters, LANES));
        if (call->window.stride_x == 1)
            three_gradient_block(call, &block, result, &ahead, 1);
        else
            three_gradient_block(call, &block, result, &ahead, 2);
    }
}

static void run_three_gradient(const Call *call, const Step *step) {
    add_up_depthwise(call, step, three_gradient_task);
}
