// Convolutions in which each channel has its own kernel, so that lanes are channels throughout.
#pragma once

#include "direct_gradient.h"

enum { PIXEL_GROUP = 8, TAP_GROUP = 9 }; // sums that are kept in registers at once

static bool suits_depthwise(const Call *call) {
    return call->groups > 1 && call->groups == call->input_channels &&
           call->groups == call->filters;
}

static Frame depthwise_frame(const Call *call) {
    const Window *window = &call->window;
    return call->back
               ? spaced_frame(reversed(window), call->filters, window->stride_y, window->stride_x)
               : input_frame(call);
}

static Cut cut_depthwise(const Call *call) {
    Window window = depthwise_frame(call).window;
    double cycles = (double)((weight_rows(call) + 8) * divide_up(call->filters, LANES)) / 2;
    int64_t count = call->capacity * output_pixels(&window),
            density = window.stride_y * window.stride_x;
    // Bands of a few rows at least, because each reads the rows above and below it too.
    int64_t rows = divide_up(window.kernel_height + 2, window.stride_y);
    int64_t most = larger(BLOCK_ELEMENTS / call->filters / density, rows * window.output_width);
    return cut_maps(window.output_height, window.output_width,
                    items_per_task(call, count, cycles, most), 1);
}

static Cut plan_depthwise_blocks(Call *call) {
    Cut cut = cut_depthwise(call);
    (call->back ? plan_back : plan_forward)(call,
                                            matrix_elements(weight_rows(call), call->filters));
    plan_epilogue(call, cut.height * cut.width, block_count(&cut, call->capacity));
    return cut;
}

static void plan_depthwise(Call *call) {
    Frame frame = depthwise_frame(call);
    Cut cut = plan_depthwise_blocks(call);
    plan_frame(call, &frame, &cut, tap_count(&frame.window));
}

// Panels of one vector put a channel's taps side by side. Going back, they are read last to first.
static void pack_depthwise(const Call *call, ThreadPool *pool) {
    int64_t taps = weight_rows(call);
    pack_bias(call);
    pack_matrices(call, pool,
                  (Packing){.source = call->weight + (call->back ? (taps - 1) * call->filters : 0),
                            .packed = packed_weights(call),
                            .outers = 1,
                            .inners = 1,
                            .depth = taps,
                            .columns = call->filters,
                            .stride = call->back ? -call->filters : call->filters,
                            .panel = LANES,
                            .scale = call->scale});
}

INLINE void depthwise_pixels(const Call *call, const Element *source, const int64_t *pixel_offsets,
                             const int64_t *tap_offsets, Element *output, Clamp bounds,
                             const int count) {
    int64_t channels = call->channels, taps = tap_count(&call->window);
    const Element *weights = packed_weights(call), *bias = call->packed, *patches[PIXEL_GROUP];
    UNROLLED
    for (int pixel = 0; pixel < count; pixel++)
        patches[pixel] = source + pixel_offsets[pixel];
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        Vector sums[PIXEL_GROUP];
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++)
            sums[pixel] = load(bias + channel);
        for (int64_t tap = 0; tap < taps; tap++, weights += LANES) {
            UNROLLED
            for (int pixel = 0; pixel < count; pixel++)
                sums[pixel] += load(weights) * load(patches[pixel] + tap_offsets[tap] + channel);
        }
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++)
            store_up_to(output + pixel * channels + channel, clamp(bounds, sums[pixel]),
                        channels - channel);
    }
}

static void depthwise_groups(const Call *call, const Frame *frame, const Element *source,
                             FrameMemory memory, int64_t pixels, Element *output,
                             Lookahead *ahead) {
    list_taps(frame, frame->window.kernel_width, memory.extra_offsets);
    Clamp bounds = find_clamp(call);
    set_pace(ahead, pixels / PIXEL_GROUP);
    int64_t pixel = 0;
    for (; pixel + PIXEL_GROUP <= pixels; pixel += PIXEL_GROUP, look_ahead(ahead))
        depthwise_pixels(call, source, memory.pixel_offsets + pixel, memory.extra_offsets,
                         output + pixel * call->channels, bounds, PIXEL_GROUP);
    for (; pixel < pixels; pixel++)
        depthwise_pixels(call, source, memory.pixel_offsets + pixel, memory.extra_offsets,
                         output + pixel * call->channels, bounds, 1);
}

static Lookahead expect_likely(const Job *job, const Frame *frame, int64_t task, int thread) {
    Lookahead ahead = {0};
    Block next = likely_block(job, task, thread);
    expect_frame(&ahead, job->call, frame, &next);
    expect_block(&ahead, job->call, &next);
    return ahead;
}

static void depthwise_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    Frame frame = depthwise_frame(call);
    FrameMemory memory = frame_memory(call, thread, &job->cut, tap_count(&frame.window));
    const Element *source = load_frame(&frame, call->input, &block, memory.copy);
    list_pixels(&frame, &block, frame.window.output_width, memory.pixel_offsets);
    Element *output = call->output + block.first_pixel * call->channels;
    Lookahead ahead = expect_likely(job, &frame, task, thread);
    depthwise_groups(call, &frame, source, memory, block.pixels, output, &ahead);
    finish(call, &block, task);
}

static void run_depthwise(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_depthwise(call), step->rows}, depthwise_task);
}

static GradientJob depthwise_gradient_job(const Call *call, const Step *step, int64_t rows) {
    Cut cut = cut_depthwise(call);
    int64_t elements = weight_rows(call) * call->filters;
    double cycles =
        (double)(call->capacity * output_pixels(&call->window)) * 2 * (double)elements / LANES;
    return (GradientJob){{call, step, cut, rows},
                         gradient_slots(call, block_count(&cut, call->capacity), elements, cycles),
                         1};
}

static Cut plan_depthwise_slots(Call *call) {
    plan_weight_gradient(call);
    GradientJob work = depthwise_gradient_job(call, NULL, call->capacity);
    if (work.slots > 1)
        NEED(call, shared, work.slots * slot_stride(weight_rows(call) * call->filters));
    return work.job.cut;
}

static void plan_depthwise_gradient(Call *call) {
    Cut cut = plan_depthwise_slots(call);
    Frame frame = input_frame(call);
    plan_frame(call, &frame, &cut, weight_rows(call));
}

// Adds a block's share to `taps` rows of the gradient. A short group repeats its last tap.
static void add_tap_group(const Element *source, const Element *gradient,
                          const int64_t *pixel_offsets, int64_t pixels, const int64_t *tap_offsets,
                          int64_t taps, int64_t channels, Element *result, Lookahead *ahead) {
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        Vector sums[TAP_GROUP];
        const Element *shifted[TAP_GROUP];
        UNROLLED
        for (int tap = 0; tap < TAP_GROUP; tap++) {
            sums[tap] = splat(0);
            shifted[tap] = source + tap_offsets[smaller(tap, taps - 1)] + channel;
        }
        for (int64_t pixel = 0; pixel < pixels; pixel++) {
            if (pixel % PIXEL_GROUP == 0)
                look_ahead(ahead);
            Vector factor = load(gradient + pixel * channels + channel);
            UNROLLED
            for (int tap = 0; tap < TAP_GROUP; tap++)
                sums[tap] += factor * load(shifted[tap] + pixel_offsets[pixel]);
        }
        UNROLLED
        for (int tap = 0; tap < TAP_GROUP; tap++) {
            int64_t at = tap * channels + channel;
            if (tap < taps)
                store_up_to(result + at, load(result + at) + sums[tap], channels - channel);
        }
    }
}

static void add_tap_groups(const Job *job, const Block *block, Element *result, Lookahead *ahead,
                           int thread) {
    const Call *call = job->call;
    int64_t taps = weight_rows(call), channels = call->filters;
    Frame frame = input_frame(call);
    FrameMemory memory = frame_memory(call, thread, &job->cut, taps);
    const Element *source = load_frame(&frame, call->input, block, memory.copy);
    const Element *gradient = call->gradient + block->first_pixel * channels;
    list_taps(&frame, call->window.kernel_width, memory.extra_offsets);
    list_pixels(&frame, block, call->window.output_width, memory.pixel_offsets);
    set_pace(ahead,
             block->pixels / PIXEL_GROUP * divide_up(channels, LANES) * divide_up(taps, TAP_GROUP));
    for (int64_t tap = 0; tap < taps; tap += TAP_GROUP)
        add_tap_group(source, gradient, memory.pixel_offsets, block->pixels,
                      memory.extra_offsets + tap, smaller(TAP_GROUP, taps - tap), channels,
                      result + tap * channels, ahead);
}

// Adds a block's share to a weight gradient.
typedef void AddBlock(const Job *, const Block *, Element *result, Lookahead *, int thread);

typedef struct {
    GradientJob work;
    AddBlock *add_block;
} DepthwiseGradient;

static void depthwise_gradient_task(const void *context, int64_t slot, int thread) {
    const DepthwiseGradient *gradient = context;
    const Job *job = &gradient->work.job;
    const Call *call = job->call;
    int64_t elements = weight_rows(call) * call->filters, slots = gradient->work.slots,
            blocks = block_count(&job->cut, job->images);
    Element *result = slots > 1 ? call->shared + slot * slot_stride(elements) : call->output;
    clear_elements(result, elements);
    for (int64_t index = part_start(blocks, slots, slot);
         index < part_start(blocks, slots, slot + 1); index++) {
        Block block = job_block(job, index);
        Lookahead ahead = expect_following(job, index);
        gradient->add_block(job, &block, result, &ahead, thread);
    }
}

static void add_up_depthwise(const Call *call, const Step *step, AddBlock *add_block) {
    GradientJob work = depthwise_gradient_job(call, step, step->rows);
    parallel_for(step->pool, work.slots, depthwise_gradient_task,
                 &(DepthwiseGradient){work, add_block});
    if (work.slots > 1)
        add_slots(call, step->pool, work.slots, weight_rows(call) * call->filters, call->output);
}

static void run_depthwise_gradient(const Call *call, const Step *step) {
    add_up_depthwise(call, step, add_tap_groups);
}
