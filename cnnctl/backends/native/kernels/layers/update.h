// Gradient clipping and the optimizers, each one pass over a flat vector.
#pragma once

#include "../common/epilogue.h"

// Here a "pixel" of the cut is a cache line of parameters.
static Job parameter_job(const Call *call, const Step *step) {
    int64_t lines = divide_up(call->size, LINE);
    return (Job){call, step,
                 cut_maps(1, 1, items_per_task(call, lines, 12, 4 * BLOCK_ELEMENTS / LINE), 1),
                 lines};
}

static void plan_clip(Call *call) {
    Job job = parameter_job(call, NULL);
    NEED(call, input, call->size);
    NEED(call, output, 1);
    NEED(call, shared, block_count(&job.cut, job.images) * ELEMENTS_IN(double));
}

static void square_sum_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    Block lines = job_block(job, task);
    const Element *input = job->call->input;
    int64_t end = smaller(job->call->size, LINE * (lines.image + lines.images));
    // In double, since the gradients that need clipping are the ones whose squares overflow.
    double totals[LINE] = {0}, total = 0;
    for (int64_t at = LINE * lines.image; at < end; at += LINE)
        for (int lane = 0; lane < LINE; lane++)
            totals[lane] += at + lane < end ? (double)input[at + lane] * input[at + lane] : 0;
    for (int lane = 0; lane < LINE; lane++)
        total += totals[lane];
    ((double *)job->call->shared)[task] = total;
}

static void run_clip(const Call *call, const Step *step) {
    Job job = parameter_job(call, step);
    run_blocks(&job, square_sum_task);
    double total = 0;
    for (int64_t task = 0; task < block_count(&job.cut, job.images); task++)
        total += ((const double *)call->shared)[task];
    double factor = call->limit / (sqrt(total) + 1e-6);
    *call->output = factor > 1 ? 1 : (Element)factor;
}

static void plan_update(Call *call) {
    NEED(call, weight, call->size);
    NEED(call, gradient, call->size);
    NEED_IF_GIVEN(call, scale, 1);
    NEED_IF_GIVEN(call, average, call->size);
    if (call->rule == ADAM || call->first)
        NEED(call, first, call->size);
    if (call->rule != SGD)
        NEED(call, second, call->size);
}

INLINE void update_range(const Call *call, const Step *step, int64_t at, int64_t end,
                         const int64_t rule) {
    const Element *gradients = call->gradient, *clip = call->scale;
    Element *weights = call->weight, *first = call->first, *second = call->second;
    double steps = (double)step->number + 1, exact_rate = step->learning_rate * call->rate_scale;
    float rate = (float)(rule == ADAM ? exact_rate / (1 - pow(call->momentum, steps)) : exact_rate);
    float correction = rule == ADAM ? (float)(1 / sqrt(1 - pow(call->square_decay, steps))) : 1;
    float shrink = call->decoupled ? (float)(1 - exact_rate * call->weight_decay) : 1;
    float decay = call->decoupled ? 0 : (float)call->weight_decay, factor = clip ? *clip : 1;
    float momentum = (float)call->momentum, first_share = (float)(1 - call->momentum);
    float second_share = (float)(1 - call->square_decay), epsilon = (float)call->epsilon;
    bool nesterov = call->nesterov;
    Element *average = call->average;
    float newest =
        average ? (float)((1 - call->average_decay) / (1 - pow(call->average_decay, steps))) : 0;
    for (; at < end; at += LANES) {
        Vector weight = load(weights + at), change = load(gradients + at) * factor + decay * weight;
        Vector divisor = splat(1);
        if (rule != SGD) {
            Vector square =
                load(second + at) + second_share * (change * change - load(second + at));
            store_up_to(second + at, square, end - at);
            divisor = square_root(square) * correction + epsilon;
        }
        if (rule == ADAM) {
            Vector mean = load(first + at) + first_share * (change - load(first + at));
            store_up_to(first + at, mean, end - at);
            change = mean;
        }
        change /= divisor;
        if (rule != ADAM && first) {
            Vector velocity = momentum * load(first + at) + change;
            store_up_to(first + at, velocity, end - at);
            change = nesterov ? change + momentum * velocity : velocity;
        }
        weight = weight * shrink - rate * change;
        store_up_to(weights + at, weight, end - at);
        if (average)
            store_up_to(average + at, load(average + at) + newest * (weight - load(average + at)),
                        end - at);
    }
}

static void update_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    Block lines = job_block(job, task);
    int64_t first = LINE * lines.image, end = smaller(job->call->size, first + LINE * lines.images);
    if (job->call->rule == SGD)
        update_range(job->call, job->step, first, end, SGD);
    else if (job->call->rule == ADAM)
        update_range(job->call, job->step, first, end, ADAM);
    else
        update_range(job->call, job->step, first, end, RMSPROP);
}

static void run_update(const Call *call, const Step *step) {
    Job job = parameter_job(call, step);
    run_blocks(&job, update_task);
}
