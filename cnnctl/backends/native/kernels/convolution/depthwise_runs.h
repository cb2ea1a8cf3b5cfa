// The usual depthwise convolutions: 3, 5 or 7 wide, of stride 1 or 2, and not dilated.
//
// Neighbours in a row read mostly the same inputs, so a run of them stays in registers and loads
// each input once. Nothing is copied: what lies in the padding is skipped. A vector of channels
// goes down a block a run at a time, so that the rows that it shares stay in the first-level cache.
#pragma once

#include "depthwise.h"

enum { LONGEST_RUN = 16, WIDEST_KERNEL = 7 };

// A run shares the registers with a row of taps and one input. Its length is even.
INLINE int run_length(int64_t width) { return (int)smaller(LONGEST_RUN, REGISTERS - 1 - width); }

static bool suits_runs(const Call *call) {
    const Window *window = &call->window;
    int64_t width = window->kernel_width;
    return suits_depthwise(call) && (width == 3 || width == 5 || width == 7) &&
           window->pad_left < width && window->stride_x <= 2 &&
           window->dilation_y * window->dilation_x == 1;
}

// The rows of the input that one row of the output reads.
typedef struct {
    int64_t input, tap, count; // the first one's offset, its row of the kernel, and how many
} Reach;

static void list_reaches(const Frame *frame, const Block *block, Reach *reaches) {
    const Window *window = &frame->window;
    int64_t spacing = frame->spacing_y, row_elements = window->input_width * frame->channels;
    for (int64_t y = 0; y < block->height; y++) {
        int64_t top = (block->top + y) * window->stride_y - window->pad_top;
        int64_t first = divide_up(larger(top, 0), spacing),
                end = divide_up(larger(top + window->kernel_height, 0), spacing);
        Reach reach = {(block->image * window->input_height + first) * row_elements,
                       first * spacing - top, smaller(end, window->input_height) - first};
        for (int64_t image = 0; image < block->images; image++) {
            reaches[image * block->height + y] = reach;
            reach.input += window->input_height * row_elements;
        }
    }
}

// What all the runs of a block share.
typedef struct {
    const Call *call;
    const Frame *frame;
    const Reach *reaches;
    int64_t lines;
    Element *map; // the block's output or, for the weight gradient, its gradient
    Lookahead *ahead;
} Runs;

// A run's pixels, and the columns that it reads, are counted from its start and may lie outside.
typedef struct {
    int64_t first_pixel, end_pixel, first_column, end_column;
    int64_t input; // the offset of column 0
} Run;

INLINE Run find_run(const Frame *frame, int64_t x, const int stride, const int spacing) {
    int64_t column = (x * stride - frame->window.pad_left) / spacing;
    return (Run){-x, frame->window.output_width - x, -column, frame->window.input_width - column,
                 column * frame->channels};
}

// One row of the kernel over one of the input. `to_taps` says which side takes the sums.
INLINE void multiply_row(const Element *input, int64_t at, int64_t channels, Run run,
                         Vector pixels[LONGEST_RUN], Vector *taps, const int width,
                         const int stride, const int spacing, const bool to_taps) {
    UNROLLED
    for (int column = 0; column * spacing < (run_length(width) - 1) * stride + width; column++) {
        if (column >= run.end_column)
            break;
        if (column >= width - 1 || column >= run.first_column) {
            Vector value = in_register(load(input + at));
            UNROLLED
            for (int tap = 0; tap < width; tap++) {
                int place = column * spacing - tap;
                if (place < 0 || place % stride || place / stride >= run_length(width))
                    continue;
                if (to_taps)
                    taps[tap] += pixels[place / stride] * value;
                else
                    pixels[place / stride] += taps[tap] * value;
            }
        }
        at = opaque(at + channels);
    }
}

INLINE void store_run(Element *map, int64_t at, int64_t channels, Run run,
                      Vector pixels[LONGEST_RUN], Clamp bounds, int64_t lanes, const int width) {
    UNROLLED
    for (int pixel = 0; pixel < run_length(width); pixel++, at = opaque(at + channels)) {
        if (pixel >= run.end_pixel)
            break;
        if (pixel || run.first_pixel <= 0)
            store_up_to(map + at, clamp(bounds, pixels[pixel]), lanes);
    }
}

// Going back, the input is spaced out by the stride, and each run starts on one of its columns.
INLINE void convolve_runs(const Runs *runs, int64_t channel, const int width, const int stride,
                          const int spacing) {
    const Window *window = &runs->frame->window;
    int64_t channels = runs->frame->channels, input_row = window->input_width * channels,
            output_row = window->output_width * channels;
    int64_t tap_step = runs->frame->spacing_y * width * LANES;
    const Element *input = runs->call->input + channel, *bias = runs->call->packed + channel,
                  *weights = packed_weights(runs->call) + channel * tap_count(window);
    Clamp bounds = find_clamp(runs->call);
    for (int64_t x = -(window->pad_left & (spacing - 1)); x < window->output_width;
         x += run_length(width)) {
        Run run = find_run(runs->frame, x, stride, spacing);
        for (int64_t line = 0; line < runs->lines; line++) {
            look_ahead(runs->ahead);
            Reach reach = runs->reaches[line];
            Vector pixels[LONGEST_RUN], taps[WIDEST_KERNEL];
            UNROLLED
            for (int pixel = 0; pixel < run_length(width); pixel++)
                pixels[pixel] = load(bias);
            for (int64_t row = 0; row < reach.count; row++) {
                UNROLLED
                for (int tap = 0; tap < width; tap++)
                    taps[tap] = load(weights + row * tap_step + (reach.tap * width + tap) * LANES);
                multiply_row(input, reach.input + row * input_row + run.input, channels, run,
                             pixels, taps, width, stride, spacing, false);
            }
            int64_t at = line * output_row + x * channels + channel;
            if (channels - channel >= LANES)
                store_run(runs->map, at, channels, run, pixels, bounds, LANES, width);
            else
                store_run(runs->map, at, channels, run, pixels, bounds, channels & (LANES - 1),
                          width);
        }
    }
}

// Adds to `sums`, which holds a vector for each tap.
INLINE void correlate_runs(const Runs *runs, int64_t channel, Element *sums, const int width,
                           const int stride) {
    const Window *window = &runs->frame->window;
    int64_t channels = runs->frame->channels, input_row = window->input_width * channels,
            output_row = window->output_width * channels;
    const Element *input = runs->call->input + channel, *gradient = runs->map + channel;
    for (int64_t x = 0; x < window->output_width; x += run_length(width)) {
        Run run = find_run(runs->frame, x, stride, 1);
        for (int64_t line = 0; line < runs->lines; line++) {
            look_ahead(runs->ahead);
            Reach reach = runs->reaches[line];
            Vector pixels[LONGEST_RUN];
            int64_t at = line * output_row + x * channels;
            UNROLLED
            for (int pixel = 0; pixel < run_length(width); pixel++, at = opaque(at + channels))
                pixels[pixel] = pixel < run.end_pixel ? load(gradient + at) : splat(0);
            Element *to = sums + reach.tap * width * LANES;
            for (int64_t row = 0; row < reach.count; row++, to += width * LANES) {
                // Starting from zero keeps each row from waiting for the one before.
                Vector taps[WIDEST_KERNEL] = {0};
                multiply_row(input, reach.input + row * input_row + run.input, channels, run,
                             pixels, taps, width, stride, 1, true);
                UNROLLED
                for (int tap = 0; tap < width; tap++)
                    store(to + tap * LANES, load(to + tap * LANES) + taps[tap]);
            }
        }
    }
}

// `sums` is NULL but for the weight gradient.
INLINE void runs_of_width(const Runs *runs, int64_t channel, Element *sums, const int width) {
    bool strided = runs->call->window.stride_x == 2;
    if (sums && strided)
        correlate_runs(runs, channel, sums, width, 2);
    else if (sums)
        correlate_runs(runs, channel, sums, width, 1);
    else if (!strided)
        convolve_runs(runs, channel, width, 1, 1);
    else if (runs->call->back)
        convolve_runs(runs, channel, width, 1, 2);
    else
        convolve_runs(runs, channel, width, 2, 1);
}

static __attribute__((noinline)) void take_runs(const Runs *runs, int64_t channel, Element *sums) {
    if (runs->call->window.kernel_width == 3)
        runs_of_width(runs, channel, sums, 3);
    else if (runs->call->window.kernel_width == 5)
        runs_of_width(runs, channel, sums, 5);
    else
        runs_of_width(runs, channel, sums, 7);
}

// `local` holds a vector for each tap, then a reach for each line of a block.
static void plan_reaches(Call *call, const Cut *cut) {
    need_local(call,
               tap_count(&call->window) * LANES + cut->images * cut->band * ELEMENTS_IN(Reach));
}

static Runs start_runs(const Call *call, const Frame *frame, const Block *block, Element *map,
                       Lookahead *ahead, int thread) {
    Reach *reaches = (Reach *)(local_memory(call, thread) + tap_count(&call->window) * LANES);
    list_reaches(frame, block, reaches);
    int64_t lines = block->images * block->height;
    set_pace(ahead,
             lines * divide_up(frame->window.output_width, run_length(call->window.kernel_width)) *
                 divide_up(call->filters, LANES));
    return (Runs){call, frame, reaches, lines, map + block->first_pixel * call->filters, ahead};
}

static void plan_runs(Call *call) {
    Cut cut = plan_depthwise_blocks(call);
    plan_reaches(call, &cut);
}

static void runs_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    Frame frame = depthwise_frame(call);
    Lookahead ahead = expect_likely(job, &frame, task, thread);
    Runs runs = start_runs(call, &frame, &block, call->output, &ahead, thread);
    for (int64_t channel = 0; channel < call->filters; channel += LANES)
        take_runs(&runs, channel, NULL);
    finish(call, &block, task);
}

static void run_runs(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_depthwise(call), step->rows}, runs_task);
}

static void plan_runs_gradient(Call *call) {
    Cut cut = plan_depthwise_slots(call);
    plan_reaches(call, &cut);
}

static void add_runs(const Job *job, const Block *block, Element *result, Lookahead *ahead,
                     int thread) {
    const Call *call = job->call;
    int64_t taps = tap_count(&call->window), channels = call->filters;
    Frame frame = input_frame(call);
    Runs runs = start_runs(call, &frame, block, call->gradient, ahead, thread);
    Element *sums = local_memory(call, thread);
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        for (int64_t tap = 0; tap < taps; tap++)
            store(sums + tap * LANES, load(result + tap * channels + channel));
        take_runs(&runs, channel, sums);
        for (int64_t tap = 0; tap < taps; tap++)
            store_up_to(result + tap * channels + channel, load(sums + tap * LANES),
                        channels - channel);
    }
}

static void run_runs_gradient(const Call *call, const Step *step) {
    add_up_depthwise(call, step, add_runs);
}
