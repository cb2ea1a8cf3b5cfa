// Layer norm, over each pixel's channels, and its gradients.
#pragma once

#include "../convolution/frame.h"
#include "pointwise.h"

// What standardises one pixel, in every lane.
typedef struct {
    Vector mean, inverse;
} Standard;

INLINE Standard standardise(const Element *values, int64_t channels, float epsilon) {
    int64_t whole = channels & -LANES, rest = channels - whole;
    Vector total = first_lanes(load(values + whole), rest, 0);
    for (int64_t at = 0; at < whole; at += LANES)
        total += load(values + at);
    Vector mean = sum_of_lanes(total) / (float)channels;
    Vector squares = first_lanes(load(values + whole) - mean, rest, 0);
    squares *= squares;
    for (int64_t at = 0; at < whole; at += LANES)
        squares += (load(values + at) - mean) * (load(values + at) - mean);
    return (Standard){mean, 1 / square_root(sum_of_lanes(squares) / (float)channels + epsilon)};
}

static void plan_layer_norm(Call *call) {
    plan_same_shape(call);
    NEED(call, weight, call->channels);
    NEED(call, bias, call->channels);
}

static void layer_norm_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    const Element *weight = call->weight, *bias = call->bias;
    int64_t channels = call->channels;
    Clamp bounds = find_clamp(call);
    for (int64_t pixel = block.first_pixel; pixel < block.first_pixel + block.pixels; pixel++) {
        const Element *input = call->input + pixel * channels;
        Element *output = call->output + pixel * channels;
        Standard by = standardise(input, channels, (float)call->epsilon);
        for (int64_t at = 0; at < channels; at += LANES) {
            Vector standard = (load(input + at) - by.mean) * by.inverse;
            store_up_to(output + at, clamp(bounds, standard * load(weight + at) + load(bias + at)),
                        channels - at);
        }
    }
    finish(call, &block, task);
}

static void run_layer_norm(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, layer_norm_task);
}

// Each task has a slot of `shared` for its part of the weight's gradient, and one for the bias's.
static void plan_layer_norm_back(Call *call) {
    Cut cut = cut_for_finish(call, row_pixels(call));
    plan_same_shape(call);
    NEED(call, source, call->capacity * call->size);
    NEED(call, weight, call->channels);
    NEED_IF_GIVEN(call, weight_gradient, call->channels);
    NEED_IF_GIVEN(call, bias_gradient, call->channels);
    NEED(call, shared,
         2 * block_count(&cut, call->capacity * row_pixels(call)) * slot_stride(call->channels));
}

static void layer_norm_back_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    int64_t channels = call->channels, stride = slot_stride(channels);
    const Element *weight = call->weight;
    Element *to_weight = call->shared + task * stride,
            *to_bias = to_weight + block_count(&job->cut, job->images) * stride;
    clear_elements(to_weight, stride);
    clear_elements(to_bias, stride);
    Clamp bounds = find_clamp(call);
    for (int64_t pixel = block.first_pixel; pixel < block.first_pixel + block.pixels; pixel++) {
        const Element *input = call->input + pixel * channels,
                      *source = call->source + pixel * channels;
        Element *output = call->output + pixel * channels;
        Standard by = standardise(source, channels, (float)call->epsilon);
        Vector mean = splat(0), slope = splat(0);
        for (int64_t at = 0; at < channels; at += LANES) {
            Vector gradient = load(input + at),
                   product = gradient * (load(source + at) - by.mean) * by.inverse;
            mean += first_lanes(gradient * load(weight + at), channels - at, 0);
            slope += first_lanes(product * load(weight + at), channels - at, 0);
            store(to_weight + at, load(to_weight + at) + product);
            store(to_bias + at, load(to_bias + at) + gradient);
        }
        mean = sum_of_lanes(mean) / (float)channels;
        slope = sum_of_lanes(slope) / (float)channels * by.inverse;
        for (int64_t at = 0; at < channels; at += LANES) {
            Vector value =
                load(input + at) * load(weight + at) - mean - (load(source + at) - by.mean) * slope;
            store_up_to(output + at, clamp(bounds, value * by.inverse), channels - at);
        }
    }
    finish(call, &block, task);
}

static void run_layer_norm_back(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, layer_norm_back_task);
    int64_t slots = block_count(&job.cut, job.images);
    Call later = *call;
    later.shared += slots * slot_stride(call->channels);
    if (call->weight_gradient)
        add_slots(call, step->pool, slots, call->channels, call->weight_gradient);
    if (call->bias_gradient)
        add_slots(&later, step->pool, slots, call->channels, call->bias_gradient);
}
