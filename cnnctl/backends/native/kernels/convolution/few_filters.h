// The weight gradient of a 1×1 convolution that scores a few classes at each pixel of a large map.
// The filters would leave most lanes idle, so this finds the transpose, whose lanes are channels.
#pragma once

#include "matmul.h"

enum { PIXELS_PER_SLOT = 2048 };

static bool suits_few_filters(const Call *call) {
    return suits_matmul(call) && !call->bfloat16 && call->filters <= LANES / 2 &&
           call->input_channels >= LANES && output_pixels(&call->window) >= PIXELS_PER_SLOT;
}

static int64_t few_filters_slots(const Call *call, int64_t rows) {
    return divide_up(rows * output_pixels(&call->window), PIXELS_PER_SLOT);
}

static void plan_few_filters(Call *call) {
    plan_weight_gradient(call);
    need_local(call, call->size);
    NEED(call, shared, few_filters_slots(call, call->capacity) * slot_stride(call->size));
}

static void few_filters_task(const void *context, int64_t slot, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, slot);
    int64_t channels = call->input_channels, filters = call->filters;
    Element *transposed = local_memory(call, thread);
    multiply_unpacked((Product){.left = call->gradient + block.first_pixel * filters,
                                .right = call->input + block.first_pixel * channels,
                                .result = transposed,
                                .rows = filters,
                                .columns = channels,
                                .row_stride = 1,
                                .right_stride = channels,
                                .result_stride = channels,
                                .run_length = block.pixels,
                                .step = filters});
    Element *to = call->shared + slot * slot_stride(call->size);
    for (int64_t channel = 0; channel < channels; channel++)
        for (int64_t filter = 0; filter < filters; filter++)
            *to++ = transposed[filter * channels + channel];
}

static void run_few_filters(const Call *call, const Step *step) {
    Job job = {call, step, cut_maps(1, 1, PIXELS_PER_SLOT, 1),
               step->rows * output_pixels(&call->window)};
    int64_t slots = few_filters_slots(call, step->rows);
    parallel_for(step->pool, slots, few_filters_task, &job);
    add_slots(call, step->pool, slots, call->size, call->output);
}
