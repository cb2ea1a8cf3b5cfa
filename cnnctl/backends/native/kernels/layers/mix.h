// Mixup and cutmix, of the samples and of their targets.
#pragma once

#include "samples.h"

// A row of `mixing`.
typedef struct {
    Element partner, share, top, left, bottom, right, target_share;
} Mixing;

static int64_t partner_row(const Mixing *how, int64_t row, int64_t rows) {
    return how->partner >= 0 && how->partner < (float)rows ? (int64_t)how->partner : row;
}

static void plan_mix(Call *call) {
    int64_t elements =
        call->capacity * call->window.input_height * call->window.input_width * call->channels;
    NEED(call, input, elements);
    NEED(call, output, elements);
    NEED(call, mixing, call->capacity * ELEMENTS_IN(Mixing));
}

// The first of `count` places that is not before `edge`.
static int64_t place_from(float edge, int64_t count) {
    return (int64_t)ceilf(fminf(fmaxf(edge, 0), (float)count));
}

static void mix_task(const void *context, int64_t row, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    const Mixing how = ((const Mixing *)call->mixing)[row];
    int64_t height = call->window.input_height, width = call->window.input_width,
            channels = call->channels, size = height * width * channels;
    const Element *own = call->input + row * size,
                  *other = call->input + partner_row(&how, row, job->step->rows) * size;
    Element *output = call->output + row * size;
    for (int64_t at = 0; at < size; at += LANES)
        store_up_to(output + at, how.share * load(own + at) + (1 - how.share) * load(other + at),
                    size - at);
    int64_t left = place_from(how.left, width), right = place_from(how.right, width);
    for (int64_t y = place_from(how.top, height); y < place_from(how.bottom, height); y++)
        for (int64_t at = (y * width + left) * channels; at < (y * width + right) * channels; at++)
            output[at] = other[at];
}

static void run_mix(const Call *call, const Step *step) {
    parallel_for(step->pool, step->rows, mix_task, &(Job){.call = call, .step = step});
}

// A sample's target is `share` of its own and the rest of row `other`'s; its loss counts `weight`.
typedef struct {
    int64_t other;
    float share, weight;
} Blend;

INLINE float class_weight(const Call *call, int64_t row) {
    int32_t label = call->labels && call->weight ? call->labels[row] : -1;
    return label >= 0 && label < call->size ? call->weight[label] : 1;
}

INLINE Blend blend_targets(const Call *call, int64_t row, int64_t rows) {
    if (!call->mixing)
        return (Blend){row, 1, class_weight(call, row)};
    const Mixing *how = (const Mixing *)call->mixing + row;
    int64_t other = partner_row(how, row, rows);
    float own = how->target_share * class_weight(call, row),
          weight = own + (1 - how->target_share) * class_weight(call, other);
    return (Blend){other, weight > 0 ? own / weight : 1, weight};
}
