// A producer's epilogue: add, activate and sum a block of its output while that is in cache.
#pragma once

#include "functions.h"
#include "sums.h"

// A ReLU with nothing added before it is only a clamp, which kernels apply in registers.
typedef struct {
    Vector low, high;
} Clamp;

static bool is_clamp(int64_t activation) {
    return activation == IDENTITY || activation == RELU || activation == RELU6;
}

static bool only_clamps(const Call *call) {
    return is_clamp(call->activation) && !call->addend && !call->saved;
}

INLINE Clamp clamp_for(int64_t activation) {
    return (Clamp){splat(activation == IDENTITY ? -INFINITY : 0),
                   splat(activation == RELU6 ? 6 : INFINITY)};
}

INLINE Clamp no_clamp(void) { return clamp_for(IDENTITY); }

INLINE Clamp find_clamp(const Call *call) {
    return clamp_for(only_clamps(call) ? call->activation : IDENTITY);
}

INLINE Vector clamp(Clamp bounds, Vector value) {
    return at_most(bounds.high, at_least(bounds.low, value));
}

// `pixels` is per row; `slots` is the most blocks that will be finished in one step.
static void plan_epilogue(Call *call, int64_t pixels, int64_t slots) {
    int64_t elements = call->capacity * pixels * call->channels;
    NEED(call, output, elements);
    NEED_IF_GIVEN(call, addend, elements);
    NEED_IF_GIVEN(call, saved, elements);
    plan_slots(call, pixels, slots);
}

// The loop is compiled for each use, since it is as short as a test of what it should do.
INLINE void activate_values(const Call *call, const Element *from, int64_t at, int64_t end,
                            const int64_t activation, const bool adds, const bool derives) {
    const Element *addend = call->addend, *saved = call->saved;
    Element *output = call->output;
    float slope = (float)call->slope;
    for (from -= at; at < end; at += LANES) {
        Vector value = adds ? load(from + at) + load(addend + at) : load(from + at);
        value = derives ? value * derivative(activation, load(saved + at), slope)
                        : activate(activation, value, slope);
        store_up_to(output + at, value, end - at);
    }
}

INLINE void activate_range(const Call *call, const Element *from, int64_t at, int64_t end,
                           const int64_t activation) {
    if (call->saved)
        activate_values(call, from, at, end, activation, call->addend, true);
    else
        activate_values(call, from, at, end, activation, call->addend, false);
}

// The way back through a ReLU and into a batch norm, on whole vectors.
static bool sums_as_it_derives(const Call *call) {
    return call->activation == RELU && call->saved && call->covariance && call->partner &&
           call->channels % LANES == 0;
}

static void derive_and_sum(const Call *call, const Element *values, const Block *block,
                           int64_t slot) {
    int64_t first = block->first_pixel * call->channels;
    Summands terms = {values, call->partner + first, NULL, call->saved + first,
                      call->output + first};
    if (call->addend) {
        terms.addend = call->addend + first;
        fill_slot(call, terms, block->pixels, slot, WITH_PARTNER);
    } else {
        fill_slot(call, terms, block->pixels, slot, WITH_PARTNER);
    }
}

// Finishes a block whose values are at `values`, which may be its place in the output.
static void finish_from(const Call *call, const Element *values, const Block *block, int64_t slot) {
    if (sums_as_it_derives(call)) {
        derive_and_sum(call, values, block, slot);
        return;
    }
    int64_t first = block->first_pixel * call->channels,
            end = first + block->pixels * call->channels;
    if (call->activation == RELU)
        activate_range(call, values, first, end, RELU);
    else if (call->activation == IDENTITY)
        activate_range(call, values, first, end, IDENTITY);
    else if (call->activation == GELU)
        activate_range(call, values, first, end, GELU);
    else if (call->activation == SILU)
        activate_range(call, values, first, end, SILU);
    else if (call->activation == HARD_SWISH)
        activate_range(call, values, first, end, HARD_SWISH);
    else
        activate_range(call, values, first, end, call->activation);
    if (call->total)
        sum_block(call, call->output, block, slot);
}

// Finishes a block that a kernel has written to the output through `find_clamp`.
static void finish(const Call *call, const Block *block, int64_t slot) {
    const Element *output = call->output;
    if (!only_clamps(call))
        finish_from(call, output + block->first_pixel * call->channels, block, slot);
    else if (call->total)
        sum_block(call, output, block, slot);
}

// Runs a task per block, each of which finishes its block. `context` starts with `job`.
static void run_blocks(const Job *job, Task *task) {
    int64_t blocks = block_count(&job->cut, job->images);
    parallel_for(job->step->pool, blocks, task, job);
    merge_slots(job->call, job->step, blocks);
}

// Kernels whose tasks each write only some channels finish in a pass of their own.
static Cut cut_for_finish(const Call *call, int64_t pixels) {
    return cut_pixels(call, pixels, call->channels, 0.4 * (double)call->channels);
}

static void plan_late_epilogue(Call *call, int64_t pixels) {
    Cut cut = cut_for_finish(call, pixels);
    plan_epilogue(call, pixels, block_count(&cut, call->capacity * pixels));
}

static void finish_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    Block block = job_block(job, task);
    finish(job->call, &block, task);
}

static void finish_late(const Call *call, const Step *step, int64_t pixels) {
    if (!only_clamps(call) || call->total)
        run_blocks(&(Job){call, step, cut_for_finish(call, pixels), step->rows * pixels},
                   finish_task);
}
