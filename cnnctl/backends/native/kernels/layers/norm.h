// Batch norm. Its passes over the maps are mostly other kernels' epilogues; this is the rest.
#pragma once

#include "pointwise.h"

static void plan_norm_coefficients(Call *call) {
    NEED(call, weight, call->channels);
    NEED(call, bias, call->channels);
    NEED(call, running_mean, call->channels);
    NEED(call, running_var, call->channels);
    NEED(call, scale, call->channels);
    NEED(call, shift, call->channels);
    if (call->total) {
        NEED(call, total, call->channels);
        NEED(call, covariance, call->channels);
    }
}

static void run_norm_coefficients(const Call *call, const Step *step) {
    const Element *weight = call->weight, *bias = call->bias;
    const Element *total = call->total, *covariance = call->covariance;
    Element *running_mean = call->running_mean, *running_var = call->running_var;
    Element *scales = call->scale, *shifts = call->shift;
    float count = total ? (float)(step->rows * call->pixels) : 0;
    float momentum = (float)(call->momentum ? call->momentum : 1 / (double)(step->number + 1));
    for (int64_t at = 0; at < call->channels; at += LANES) {
        int64_t left = call->channels - at;
        Vector old_mean = load(running_mean + at), old_variance = load(running_var + at);
        Vector mean = count ? load(total + at) / count : old_mean;
        Vector variance = count ? at_least(splat(0), load(covariance + at)) / count : old_variance;
        if (count > 1) {
            store_up_to(running_mean + at, old_mean + momentum * (mean - old_mean), left);
            store_up_to(running_var + at,
                        old_variance + momentum * (variance * (count / (count - 1)) - old_variance),
                        left);
        }
        Vector scale = load(weight + at) / square_root(variance + (float)call->epsilon);
        store_up_to(scales + at, scale, left);
        store_up_to(shifts + at, load(bias + at) - mean * scale, left);
    }
}

// The input gradient is gain * gradient + slope * (source - mean) + offset, per channel.
enum { NORM_GAIN, NORM_SLOPE, NORM_MEAN, NORM_OFFSET, NORM_TERMS };

static void plan_norm_back(Call *call) {
    NEED(call, source_total, call->channels);
    NEED(call, source_covariance, call->channels);
    NEED(call, input_total, call->channels);
    NEED(call, input_covariance, call->channels);
    NEED(call, weight, call->channels);
    NEED(call, weight_gradient, call->channels);
    plan_same_shape(call);
    NEED(call, source, call->capacity * call->size);
    NEED(call, shared, NORM_TERMS * wrapped_elements(call->channels));
}

static void norm_back_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    int64_t channels = call->channels, first = block.first_pixel * channels,
            end = first + block.pixels * channels;
    int64_t stride = wrapped_elements(channels), advance = LANES % channels;
    const Element *gradient = call->input, *source = call->source, *shared = call->shared;
    Element *output = call->output;
    Clamp bounds = find_clamp(call);
    for (int64_t at = first, phase = 0; at < end;
         at += LANES, phase = next_phase(phase, advance, channels)) {
        const Element *terms = shared + phase;
        Vector centred = load(source + at) - load(terms + NORM_MEAN * stride);
        Vector value = load(gradient + at) * load(terms + NORM_GAIN * stride) +
                       load(terms + NORM_OFFSET * stride);
        store_up_to(output + at, clamp(bounds, value + centred * load(terms + NORM_SLOPE * stride)),
                    end - at);
    }
    finish(call, &block, task);
}

static void run_norm_back(const Call *call, const Step *step) {
    const Element *source_total = call->source_total, *source_covariance = call->source_covariance;
    const Element *total = call->input_total, *covariance = call->input_covariance;
    const Element *weight = call->weight;
    Element *weight_gradient = call->weight_gradient, *terms = call->shared;
    float count = (float)larger(1, step->batch_rows * row_pixels(call));
    int64_t stride = wrapped_elements(call->channels);
    for (int64_t at = 0; at < call->channels; at += LANES) {
        Vector inverse = 1 / square_root(at_least(splat(0), load(source_covariance + at)) / count +
                                         (float)call->epsilon);
        Vector gain = load(weight + at) * inverse, moved = load(covariance + at) * inverse;
        if (!step->first_row)
            store_up_to(weight_gradient + at, moved, call->channels - at);
        store(terms + NORM_GAIN * stride + at, gain);
        store(terms + NORM_SLOPE * stride + at, -gain * inverse * moved / count);
        store(terms + NORM_MEAN * stride + at, load(source_total + at) / count);
        store(terms + NORM_OFFSET * stride + at, -gain * load(total + at) / count);
    }
    for (int term = 0; term < NORM_TERMS; term++)
        wrap_around(terms + term * stride, call->channels);
    Job job = pixel_job(call, step);
    run_blocks(&job, norm_back_task);
}
