// Losses and their gradients.
#pragma once

#include "cross_entropy.h"

static void plan_loss(Call *call) {
    int64_t elements = call->capacity * call->size;
    NEED(call, input, elements);
    NEED(call, output, elements);
    NEED(call, losses, call->capacity);
    NEED(call, mean, 1);
    if (call->kind == CROSS_ENTROPY)
        need_local(call, LANES * whole_vectors(call->size));
    if (call->kind == CROSS_ENTROPY || call->labels)
        NEED(call, labels, call->capacity);
    else
        NEED(call, target, elements);
    NEED_IF_GIVEN(call, weight, call->size);
    NEED_IF_GIVEN(call, gradient, elements);
    NEED_IF_GIVEN(call, mixing, call->capacity * ELEMENTS_IN(Mixing));
}

// The terms of a sample's loss, their gradient, and what the network is taken to have said.
typedef struct {
    Vector loss, gradient, output;
} Terms;

INLINE Terms binary_terms(const Call *call, Vector input, Vector target, Vector positive_weight) {
    target = target * (float)(1 - call->smoothing) + (float)(call->smoothing / 2);
    Vector positive = target * positive_weight, negative = 1 - target, output = sigmoid(input);
    float share = 1 / (float)call->size;
    return (Terms){(positive * softplus(-input) + negative * softplus(input)) * share,
                   (negative * output - positive * sigmoid(-input)) * share, output};
}

INLINE Terms error_terms(const Call *call, Vector input, Vector target) {
    Vector error = input - target,
           limit = splat(call->kind == HUBER ? (float)call->delta : INFINITY);
    Vector clipped = at_most(limit, at_least(-limit, error));
    float share =
        call->kind == SQUARED_ERROR ? 1 : (call->kind == HUBER ? 1.f : 2.f) / (float)call->size;
    return (Terms){clipped * (error - clipped * 0.5f) * share, clipped * share, input};
}

INLINE Vector row_target(const Call *call, int64_t row, int64_t at) {
    if (!call->labels)
        return load(call->target + row * call->size + at);
    return choose(lane_numbers() == (int32_t)(call->labels[row] - at), splat(1), splat(0));
}

INLINE void sample_loss(const Call *call, const Step *step, int64_t row, float batch_share) {
    int64_t size = call->size, first = row * size;
    const Element *input = call->input + first, *weights = call->weight;
    Element *output = call->output, *gradient = call->gradient;
    Blend blend = blend_targets(call, row, step->rows);
    float weight = blend.weight;

    Vector total = splat(0);
    for (int64_t at = 0; at < size; at += LANES) {
        Vector value = load(input + at), target = row_target(call, row, at);
        if (call->mixing)
            target = blend.share * target + (1 - blend.share) * row_target(call, blend.other, at);
        Terms terms =
            call->kind == BINARY_CROSS_ENTROPY
                ? binary_terms(call, value, target, weights ? load(weights + at) : splat(1))
                : error_terms(call, value, target);
        total += first_lanes(terms.loss, size - at, 0);
        store_up_to(output + first + at, terms.output, size - at);
        if (gradient)
            store_up_to(gradient + first + at, terms.gradient * (weight * batch_share), size - at);
    }
    call->losses[row] = weight * sum_of_lanes(total)[0];
}

static double batch_rows(const Step *step) {
    return (double)(step->global_rows ? step->global_rows : larger(step->rows, 1));
}

static void loss_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call call = *job->call;
    Block rows = job_block(job, task);
    float batch_share = (float)(1 / batch_rows(job->step));
    int64_t end = rows.image + rows.images;
    if (call.kind == CROSS_ENTROPY)
        for (int64_t row = rows.image; row < end; row += LANES)
            cross_entropy(&call, job->step, row, smaller(LANES, end - row), batch_share,
                          (Vector *)local_memory(&call, thread));
    else
        for (int64_t row = rows.image; row < end; row++)
            sample_loss(&call, job->step, row, batch_share);
}

static void average_losses(const Call *call, const Step *step) {
    double total = 0;
    for (int64_t row = 0; row < step->rows; row++)
        total += call->losses[row];
    *call->mean = (Element)(total / batch_rows(step));
}

static void run_loss(const Call *call, const Step *step) {
    Job job = sample_job(call, step, 2);
    run_blocks(&job, loss_task);
    average_losses(call, step);
}
