// Primitives that treat each pixel alone: scale and shift, sums, dropout and softmax.
#pragma once

#include "../common/channels.h"
#include "../common/epilogue.h"

static int64_t row_pixels(const Call *call) { return call->size / call->channels; }

static Job pixel_job(const Call *call, const Step *step) {
    return (Job){call, step, cut_for_finish(call, row_pixels(call)), step->rows * row_pixels(call)};
}

static void plan_same_shape(Call *call) {
    NEED(call, input, call->capacity * call->size);
    plan_late_epilogue(call, row_pixels(call));
}

static void plan_pointwise(Call *call) {
    plan_same_shape(call);
    NEED_IF_GIVEN(call, scale, call->channels);
    NEED_IF_GIVEN(call, shift, call->channels);
    if (call->scale || call->shift)
        NEED(call, shared, 2 * wrapped_elements(call->channels));
}

INLINE void scale_range(const Call *call, int64_t at, int64_t end, const Element *addend,
                        Clamp bounds) {
    int64_t channels = call->channels, advance = LANES % channels;
    const Element *input = call->input, *scale = call->shared,
                  *shift = scale + wrapped_elements(channels);
    Element *output = call->output;
    for (int64_t phase = 0; at < end; at += LANES, phase = next_phase(phase, advance, channels)) {
        Vector value = load(input + at) * load(scale + phase) + load(shift + phase);
        store_up_to(output + at, clamp(bounds, addend ? value + load(addend + at) : value),
                    end - at);
    }
}

static void pointwise_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    int64_t channels = call->channels, first = block.first_pixel * channels,
            end = first + block.pixels * channels;
    if (!call->shared) {
        finish_from(call, call->input + first, &block, task);
        return;
    }
    if (!call->addend || call->saved || !is_clamp(call->activation)) {
        scale_range(call, first, end, NULL, find_clamp(call));
        finish(call, &block, task);
        return;
    }
    // The end of a residual block takes one pass.
    scale_range(call, first, end, call->addend, clamp_for(call->activation));
    if (call->total)
        sum_block(call, call->output, &block, task);
}

static void run_pointwise(const Call *call, const Step *step) {
    const Element *scale = call->scale, *shift = call->shift;
    if (scale || shift) {
        Element *scales = call->shared, *shifts = scales + wrapped_elements(call->channels);
        for (int64_t channel = 0; channel < call->channels; channel++) {
            scales[channel] = scale ? scale[channel] : 1;
            shifts[channel] = shift ? shift[channel] : 0;
        }
        wrap_around(scales, call->channels);
        wrap_around(shifts, call->channels);
    }
    Job job = pixel_job(call, step);
    run_blocks(&job, pointwise_task);
}

static void plan_sums(Call *call) {
    Cut cut = cut_for_finish(call, row_pixels(call));
    NEED(call, input, call->capacity * call->size);
    plan_slots(call, row_pixels(call), block_count(&cut, call->capacity * row_pixels(call)));
}

static void sums_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    Block block = job_block(job, task);
    sum_block(job->call, job->call->input, &block, task);
}

static void run_sums(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, sums_task);
}

// The same as `scramble` in core/randomness.py.
INLINE Bits scramble(Bits bits) {
    bits = (bits ^ bits >> 16) * 0x7FEB352Du;
    bits = (bits ^ bits >> 15) * 0x846CA68Bu;
    return bits ^ bits >> 16;
}

static void dropout_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    int64_t first = block.first_pixel * call->channels, end = first + block.pixels * call->channels;
    const Element *input = call->input;
    Element *output = call->output;
    Bits key =
        scramble((Bits){0} + ((uint32_t)call->key + (uint32_t)job->step->number * 0x9E3779B9u));
    Bits positions =
        (Bits)lane_numbers() + (uint32_t)(job->step->position * call->size + first) + key;
    uint32_t threshold = (uint32_t)(call->rate * 0x1p32);
    Vector gain = splat((float)(1 / (1 - call->rate)));
    Clamp bounds = find_clamp(call);
    for (int64_t at = first; at < end; at += LANES, positions += LANES) {
        Mask kept = scramble(scramble(positions) ^ key) >= threshold;
        store_up_to(output + at, clamp(bounds, load(input + at) * choose(kept, gain, splat(0))),
                    end - at);
    }
    finish(call, &block, task);
}

static void run_dropout(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, dropout_task);
}

INLINE void softmax_pixel(const Element *input, Element *output, int64_t count) {
    Vector largest = splat(-INFINITY), total = splat(0);
    for (int64_t at = 0; at < count; at += LANES)
        largest = at_least(largest, first_lanes(load(input + at), count - at, -INFINITY));
    largest = largest_lane(largest);
    for (int64_t at = 0; at < count; at += LANES)
        total += first_lanes(exponential(load(input + at) - largest), count - at, 0);
    total = sum_of_lanes(total);
    for (int64_t at = 0; at < count; at += LANES)
        store_up_to(output + at, exponential(load(input + at) - largest) / total, count - at);
}

INLINE void softmax_gradient_pixel(const Element *input, const Element *saved, Element *output,
                                   int64_t count) {
    Vector total = splat(0);
    for (int64_t at = 0; at < count; at += LANES)
        total += first_lanes(load(input + at) * load(saved + at), count - at, 0);
    total = sum_of_lanes(total);
    for (int64_t at = 0; at < count; at += LANES)
        store_up_to(output + at, load(saved + at) * (load(input + at) - total), count - at);
}

static void softmax_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    Block block = job_block(job, task);
    const Element *input = job->call->input, *saved = job->call->saved;
    Element *output = job->call->output;
    int64_t count = job->call->channels, end = (block.first_pixel + block.pixels) * count;
    for (int64_t at = block.first_pixel * count; at < end; at += count) {
        if (saved)
            softmax_gradient_pixel(input + at, saved + at, output + at, count);
        else
            softmax_pixel(input + at, output + at, count);
    }
}

static void run_softmax(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, softmax_task);
}
