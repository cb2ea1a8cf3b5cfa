// The sizes of a convolution, and the operands that each of its passes needs.
#pragma once

#include "packing.h"

static int64_t input_pixels(const Window *window) {
    return window->input_height * window->input_width;
}
static int64_t output_pixels(const Window *window) {
    return window->output_height * window->output_width;
}
static int64_t tap_count(const Window *window) {
    return window->kernel_height * window->kernel_width;
}

// The weight array has a row for each tap and each input channel of a group.
static int64_t weight_rows(const Call *call) {
    return tap_count(&call->window) * (call->input_channels / call->groups);
}

// How a pass's left side lies, going forward or back.
static Form left_form(const Call *call) { return call->bfloat16 ? HALVES : FLOATS; }

// The multiply-adds of a vector in one cycle.
static double product_rate(bool bfloat16) { return GAINS_BY_BFLOAT16 && bfloat16 ? 4 : 2; }

// Of the direct method at full rate, for one output pixel.
static double pixel_cycles(const Call *call) {
    return (double)weight_rows(call) *
           (double)(call->groups * divide_up(call->filters / call->groups, LANES)) /
           product_rate(call->bfloat16);
}

static void plan_forward(Call *call, int64_t packed_elements) {
    NEED(call, input, call->capacity * input_pixels(&call->window) * call->input_channels);
    NEED(call, weight, weight_rows(call) * call->filters);
    NEED_IF_GIVEN(call, bias, call->filters);
    NEED_IF_GIVEN(call, scale, call->filters);
    NEED_IF_GIVEN(call, shift, call->filters);
    NEED(call, packed, bias_elements(call) + packed_elements);
}

static void plan_back(Call *call, int64_t packed_elements) {
    NEED(call, input, call->capacity * output_pixels(&call->window) * call->filters);
    NEED(call, weight, weight_rows(call) * call->filters);
    NEED(call, packed, bias_elements(call) + packed_elements);
}

static void plan_weight_gradient(Call *call) {
    NEED(call, input, call->capacity * input_pixels(&call->window) * call->input_channels);
    NEED(call, gradient, call->capacity * output_pixels(&call->window) * call->filters);
    NEED(call, output, weight_rows(call) * call->filters);
}

// The input gradient is itself a convolution of stride 1: with the flipped kernel, over the output
// gradient spaced out by the stride. This is its window.
static Window reversed(const Window *window) {
    Window back = *window;
    back.input_height = window->output_height;
    back.input_width = window->output_width;
    back.output_height = window->input_height;
    back.output_width = window->input_width;
    back.stride_y = back.stride_x = 1;
    back.pad_top = (window->kernel_height - 1) * window->dilation_y - window->pad_top;
    back.pad_left = (window->kernel_width - 1) * window->dilation_x - window->pad_left;
    return back;
}

// A weight gradient is a sum over pixels. Tasks add their own pixels into a slot of `shared`, of
// `elements` each; more slots balance the threads better but cost more to add up.
static int64_t gradient_slots(const Call *call, int64_t blocks, int64_t elements, double cycles) {
    int64_t affordable = (int64_t)(cycles / (double)divide_up(elements, LANES) / 200);
    int64_t most = smaller(wanted_tasks(call, cycles), elements > 32768 ? call->threads : blocks);
    int64_t slots =
        larger(1, smaller(smaller(most, blocks), smaller(affordable, (1 << 24) / elements)));
    return slots > call->threads ? slots - slots % call->threads : slots;
}

typedef struct {
    const Element *slots;
    Element *total;
    int64_t count, stride, elements, span;
} Reduction;

static void reduce_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Reduction *reduction = context;
    int64_t end = smaller(reduction->elements, (task + 1) * reduction->span);
    for (int64_t at = task * reduction->span; at < end; at += LANES) {
        Vector total = splat(0);
        for (int64_t slot = 0; slot < reduction->count; slot++)
            total += load(reduction->slots + slot * reduction->stride + at);
        store_up_to(reduction->total + at, total, end - at);
    }
}

static int64_t slot_stride(int64_t elements) { return round_up(elements, LINE); }

// Adds the first `count` slots into `total`, which may be the first of them. None gives zeros.
static void add_slots(const Call *call, ThreadPool *pool, int64_t count, int64_t elements,
                      Element *total) {
    int64_t lines = divide_up(elements, LINE),
            span = LINE * items_per_task(call, lines, 8.0 * (double)count, lines);
    Reduction reduction = {call->shared, total, count, slot_stride(elements), elements, span};
    parallel_for(pool, divide_up(elements, span), reduce_task, &reduction);
}
