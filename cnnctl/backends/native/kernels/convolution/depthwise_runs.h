// The usual depthwise convolutions: 3, 5 or 7 wide, of stride 1 or 2, and not dilated.
//
// Neighbours in a row read mostly the same inputs, so a run of them stays in registers and loads
// each input once. Nothing is copied: what lies in the padding is skipped. A vector of channels
// goes down a block a run at a time, so that the rows that it shares stay in the first-level cache.
//
// Groups that are narrower than a vector go the same way, once for each member of a group, whose
// value is first handed to all the lanes of its group.
#pragma once

#include "depthwise.h"

enum { LONGEST_RUN = 16, WIDEST_KERNEL = 7 };

// A run shares the registers with a row of taps and one input. Its length is even.
INLINE int run_length(int64_t width) { return (int)smaller(LONGEST_RUN, REGISTERS - 1 - width); }

static int64_t group_size(const Call *call) { return call->filters / call->groups; }

static bool has_narrow_groups(const Call *call) {
    return call->groups > 1 && call->input_channels == call->filters && !call->bfloat16 &&
           group_size(call) < LANES && LANES % group_size(call) == 0;
}

static bool suits_runs(const Call *call) {
    const Window *window = &call->window;
    int64_t width = window->kernel_width;
    bool usual =
        width == 3 ? has_narrow_groups(call) : (width == 5 || width == 7) && suits_depthwise(call);
    return usual && window->pad_left < width && window->stride_x <= 2 &&
           window->dilation_y * window->dilation_x == 1;
}

// For each lane, the lane of that member of its group.
INLINE Mask member_lanes(int64_t members, int64_t member) {
    return (lane_numbers() & -(int32_t)members) + (int32_t)member;
}

// Going back, each group's matrix is transposed as well.
static void pack_runs(const Call *call, ThreadPool *pool) {
    int64_t members = group_size(call), taps = tap_count(&call->window), filters = call->filters;
    if (!call->back || members == 1) {
        pack_depthwise(call, pool);
        return;
    }
    pack_bias(call);
    Element *to = packed_weights(call);
    for (int64_t channel = 0; channel < filters; channel += LANES) {
        for (int64_t row = 0; row < taps * members; row++, to += LANES) {
            const Element *from = call->weight + (taps - 1 - row / members) * members * filters;
            Vector value = splat(0);
            for (int64_t member = 0; member < members; member++) {
                Vector weights = load(from + member * filters + channel);
                value = choose(member_lanes(members, member) == lane_numbers(),
                               permute(weights, member_lanes(members, row % members)), value);
            }
            store(to, value);
        }
    }
}

// What a copy of the kernel is compiled for. Going back, the stride spaces the input out instead.
typedef struct {
    int width, stride, spacing;
    bool grouped, to_taps; // the weight gradient sums into the taps, the others into the pixels
} Walk;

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
    int64_t lines, members;
    const Element *input, *bias;
    Clamp bounds;
    Element *map; // the block's output or, for the weight gradient, its gradient
    Lookahead *ahead;
} Runs;

// A run's pixels, and the columns that it reads, are counted from its start and may lie outside.
typedef struct {
    int64_t first_pixel, end_pixel, first_column, end_column;
    int64_t input; // the offset of column 0
} Run;

INLINE Run find_run(const Frame *frame, int64_t x, const Walk walk) {
    int64_t column = (x * walk.stride - frame->window.pad_left) / walk.spacing;
    return (Run){-x, frame->window.output_width - x, -column, frame->window.input_width - column,
                 column * frame->channels};
}

// One row of the kernel over one of the input.
INLINE void multiply_row(const Element *input, int64_t at, int64_t channels, Run run, Mask member,
                         Vector pixels[LONGEST_RUN], Vector *taps, const Walk walk) {
    const int length = run_length(walk.width), span = (length - 1) * walk.stride + walk.width;
    UNROLLED
    for (int column = 0; column * walk.spacing < span; column++, at = opaque(at + channels)) {
        if (column >= run.end_column)
            break;
        if (column < walk.width - 1 && column < run.first_column)
            continue;
        Vector value = walk.grouped ? permute(load(input + at), member) : load(input + at);
        value = in_register(value);
        UNROLLED
        for (int tap = 0; tap < walk.width; tap++) {
            int place = column * walk.spacing - tap;
            if (place < 0 || place % walk.stride || place / walk.stride >= length)
                continue;
            if (walk.to_taps)
                taps[tap] += pixels[place / walk.stride] * value;
            else
                pixels[place / walk.stride] += taps[tap] * value;
        }
    }
}

// All the kernel's rows over a run. `weights` holds a vector for each tap and member.
INLINE void multiply_run(const Runs *runs, Run run, Reach reach, int64_t channel, Element *weights,
                         Vector pixels[LONGEST_RUN], const Walk walk) {
    const Frame *frame = runs->frame;
    int64_t channels = frame->channels, members = walk.grouped ? runs->members : 1,
            step = members * LANES;
    for (int64_t member = 0; member < members; member++) {
        Element *row = weights + reach.tap * walk.width * step + member * LANES;
        int64_t at = reach.input + run.input + channel;
        for (int64_t count = reach.count; count > 0; count--) {
            // Sums start from zero, so that no row waits for the one before.
            Vector taps[WIDEST_KERNEL];
            UNROLLED
            for (int tap = 0; tap < walk.width; tap++)
                taps[tap] = walk.to_taps ? splat(0) : load(row + tap * step);
            multiply_row(runs->input, at, channels, run, member_lanes(members, member), pixels,
                         taps, walk);
            UNROLLED
            for (int tap = 0; tap < walk.width; tap++)
                if (walk.to_taps)
                    store(row + tap * step, load(row + tap * step) + taps[tap]);
            at += frame->window.input_width * channels;
            row += frame->spacing_y * walk.width * step;
        }
    }
}

INLINE void store_run(Element *map, int64_t at, int64_t channels, Run run,
                      Vector pixels[LONGEST_RUN], Clamp bounds, int64_t lanes, const Walk walk) {
    UNROLLED
    for (int pixel = 0; pixel < run_length(walk.width); pixel++, at = opaque(at + channels)) {
        if (pixel >= run.end_pixel)
            break;
        if (pixel || run.first_pixel <= 0)
            store_up_to(map + at, clamp(bounds, pixels[pixel]), lanes);
    }
}

// One vector of channels, down the whole block.
INLINE void walk_runs(const Runs *shared, int64_t channel, Element *weights, const Walk walk) {
    // Copies that no store can alias stay in registers.
    const Frame frame = *shared->frame;
    Runs runs = *shared;
    runs.frame = &frame;
    int64_t channels = frame.channels, width = frame.window.output_width;
    // Where the input is spaced out, each run starts on one of its columns.
    for (int64_t x = -(frame.window.pad_left % walk.spacing); x < width;
         x += run_length(walk.width)) {
        Run run = find_run(&frame, x, walk);
        for (int64_t line = 0; line < runs.lines; line++) {
            look_ahead(runs.ahead);
            int64_t first = (line * width + x) * channels + channel, at = first;
            Vector pixels[LONGEST_RUN];
            UNROLLED
            for (int pixel = 0; pixel < run_length(walk.width); pixel++) {
                if (walk.to_taps) {
                    pixels[pixel] = pixel < run.end_pixel ? load(runs.map + at) : splat(0);
                    at = opaque(at + channels);
                } else {
                    pixels[pixel] = load(runs.bias + channel);
                }
            }
            multiply_run(&runs, run, runs.reaches[line], channel, weights, pixels, walk);
            int64_t lanes = channels - channel;
            if (!walk.to_taps && lanes >= LANES)
                store_run(runs.map, first, channels, run, pixels, shared->bounds, LANES, walk);
            else if (!walk.to_taps)
                store_run(runs.map, first, channels, run, pixels, shared->bounds,
                          lanes & (LANES - 1), walk);
        }
    }
}

INLINE void walk_pass(const Runs *runs, int64_t channel, Element *weights, const int width,
                      const bool grouped) {
    const Call *call = runs->call;
    bool strided = call->window.stride_x == 2;
    if (call->gradient && strided)
        walk_runs(runs, channel, weights, (Walk){width, 2, 1, grouped, true});
    else if (call->gradient)
        walk_runs(runs, channel, weights, (Walk){width, 1, 1, grouped, true});
    else if (!strided)
        walk_runs(runs, channel, weights, (Walk){width, 1, 1, grouped, false});
    else if (call->back)
        walk_runs(runs, channel, weights, (Walk){width, 1, 2, grouped, false});
    else
        walk_runs(runs, channel, weights, (Walk){width, 2, 1, grouped, false});
}

static __attribute__((noinline)) void take_runs(const Runs *runs, int64_t channel,
                                                Element *weights) {
    if (runs->members > 1)
        walk_pass(runs, channel, weights, 3, true);
    else if (runs->call->window.kernel_width == 3)
        walk_pass(runs, channel, weights, 3, false);
    else if (runs->call->window.kernel_width == 5)
        walk_pass(runs, channel, weights, 5, false);
    else
        walk_pass(runs, channel, weights, 7, false);
}

// `local` holds a vector for each row of the weight, then a reach for each line of a block.
static void plan_reaches(Call *call, const Cut *cut) {
    need_local(call, weight_rows(call) * LANES + cut->images * cut->band * ELEMENTS_IN(Reach));
}

static Runs start_runs(const Call *call, const Frame *frame, const Block *block, Element *map,
                       Lookahead *ahead, int thread) {
    Reach *reaches = (Reach *)(local_memory(call, thread) + weight_rows(call) * LANES);
    list_reaches(frame, block, reaches);
    int64_t lines = block->images * block->height;
    set_pace(ahead,
             lines * divide_up(frame->window.output_width, run_length(call->window.kernel_width)) *
                 divide_up(call->filters, LANES));
    return (Runs){.call = call,
                  .frame = frame,
                  .reaches = reaches,
                  .lines = lines,
                  .members = group_size(call),
                  .input = call->input,
                  .bias = call->packed,
                  .bounds = find_clamp(call),
                  .map = map + block->first_pixel * call->filters,
                  .ahead = ahead};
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
        take_runs(&runs, channel, packed_weights(call) + channel * weight_rows(call));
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
    int64_t taps = weight_rows(call), channels = call->filters;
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
