// Where branches of a network meet or part: joining and slicing channels, and products.
#pragma once

#include "pointwise.h"

INLINE void copy_clamped(const Element *from, Element *to, int64_t count, Clamp bounds) {
    for (int64_t at = 0; at < count; at += LANES)
        store_up_to(to + at, clamp(bounds, load(from + at)), count - at);
}

static void plan_slice(Call *call) {
    NEED(call, input, call->capacity * row_pixels(call) * call->input_channels);
    plan_late_epilogue(call, row_pixels(call));
}

static void slice_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    const Element *input = call->input;
    Element *output = call->output;
    int64_t channels = call->channels, stride = call->input_channels, first = call->first_channel;
    Clamp bounds = find_clamp(call);
    for (int64_t pixel = block.first_pixel; pixel < block.first_pixel + block.pixels; pixel++)
        copy_clamped(input + pixel * stride + first, output + pixel * channels, channels, bounds);
    finish(call, &block, task);
}

static void run_slice(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, slice_task);
}

static void plan_join(Call *call) {
    plan_slice(call);
    NEED(call, second, call->capacity * row_pixels(call) * (call->channels - call->input_channels));
}

static void join_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    const Element *input = call->input, *second = call->second;
    Element *output = call->output;
    int64_t channels = call->channels, front = call->input_channels, back = channels - front;
    Clamp bounds = find_clamp(call);
    for (int64_t pixel = block.first_pixel; pixel < block.first_pixel + block.pixels; pixel++) {
        copy_clamped(input + pixel * front, output + pixel * channels, front, bounds);
        copy_clamped(second + pixel * back, output + pixel * channels + front, back, bounds);
    }
    finish(call, &block, task);
}

static void run_join(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, join_task);
}

static bool is_gated(const Call *call) { return call->second_size != call->size; }

static void plan_product(Call *call) {
    plan_same_shape(call);
    NEED(call, second, call->capacity * (is_gated(call) ? call->channels : call->size));
    if (is_gated(call))
        need_local(call, wrapped_elements(call->channels));
}

// The values from `at` to `end`, which are whole pixels of one row, times that row's gate.
static void gate_range(const Call *call, int64_t at, int64_t end, Element *gate) {
    const Element *input = call->input, *second = call->second;
    Element *output = call->output;
    int64_t channels = call->channels, advance = LANES % channels;
    Clamp bounds = find_clamp(call);
    memcpy(gate, second + at / call->size * channels, channels * sizeof(Element));
    wrap_around(gate, channels);
    for (int64_t phase = 0; at < end; at += LANES, phase = next_phase(phase, advance, channels))
        store_up_to(output + at, clamp(bounds, load(input + at) * load(gate + phase)), end - at);
}

static void product_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    int64_t at = block.first_pixel * call->channels, end = at + block.pixels * call->channels;
    const Element *input = call->input, *second = call->second;
    Element *output = call->output;
    Clamp bounds = find_clamp(call);
    if (is_gated(call))
        for (; at < end; at = round_up(at + 1, call->size))
            gate_range(call, at, smaller(end, round_up(at + 1, call->size)),
                       local_memory(call, thread));
    else
        for (; at < end; at += LANES)
            store_up_to(output + at, clamp(bounds, load(input + at) * load(second + at)), end - at);
    finish(call, &block, task);
}

static void run_product(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, product_task);
}
