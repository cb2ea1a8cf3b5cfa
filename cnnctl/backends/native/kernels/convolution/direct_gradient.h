// Any convolution's weight gradient: the patches, transposed, times the output gradient.
#pragma once

#include "frame.h"
#include "matmul.h"

// A task takes one slot's share of the pixels and one part of the weight's rows.
typedef struct {
    Job job;
    int64_t slots, parts;
} GradientJob;

enum { ROW_UNIT = 24 }; // a whole number of tiles, whatever their height

static int64_t row_units(const Call *call) { return divide_up(weight_rows(call), ROW_UNIT); }

// Maps that come from memory are best taken in small pieces, which stay in the first-level cache
// while the next is fetched. That pays while the sums, read again for each, stay in the second.
static int64_t matmul_gradient_pixels(const Call *call) {
    return outgrows_cache(call) && call->needs.output <= 1 << 20 ? 32 : DEPTH_BLOCK;
}

static GradientJob direct_gradient_job(const Call *call, const Step *step, int64_t rows) {
    const Window *window = &call->window;
    int64_t pixels = output_pixels(window), count = call->capacity * pixels;
    bool flat = suits_matmul(call);
    Cut cut = flat ? cut_maps(1, 1, smaller(count, matmul_gradient_pixels(call)), 1)
                   : cut_maps(window->output_height, window->output_width,
                              smaller(count, 2 * DEPTH_BLOCK), 1);
    int64_t blocks = block_count(&cut, flat ? count : call->capacity);
    double cycles = (double)count * pixel_cycles(call);
    int64_t slots = gradient_slots(call, blocks, weight_rows(call) * call->filters, cycles);
    int64_t parts = slots % call->threads ? divide_up(wanted_tasks(call, cycles), slots) : 1;
    return (GradientJob){{call, step, cut, flat ? rows * pixels : rows},
                         slots,
                         smaller(parts, call->groups * row_units(call))};
}

static int64_t gradient_offsets(const Call *call) {
    return tap_count(&call->window) + weight_rows(call);
}

static void plan_direct_gradient(Call *call) {
    plan_weight_gradient(call);
    GradientJob work = direct_gradient_job(call, NULL, call->capacity);
    Frame frame = input_frame(call);
    if (!suits_matmul(call))
        plan_frame(call, &frame, &work.job.cut, gradient_offsets(call));
    if (work.slots > 1)
        NEED(call, shared, work.slots * slot_stride(weight_rows(call) * call->filters));
}

// Makes the left side of `product` the patches of a block, with a row for each row of the weight.
static void aim_at_patches(const Job *job, const Block *block, int thread, Product *product) {
    const Call *call = job->call;
    Frame frame = input_frame(call);
    FrameMemory memory = frame_memory(call, thread, &job->cut, gradient_offsets(call));
    if (!product->row_offsets) {
        int64_t taps = tap_count(&call->window), channels = call->input_channels / call->groups;
        int64_t *rows = memory.extra_offsets + taps;
        list_taps(&frame, call->window.kernel_width, memory.extra_offsets);
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t channel = 0; channel < channels; channel++)
                rows[tap * channels + channel] = memory.extra_offsets[tap] + channel;
        product->row_offsets = rows;
    }
    list_pixels(&frame, block, 1, memory.pixel_offsets);
    product->left = load_frame(&frame, call->input, block, memory.copy);
    product->run_offsets = memory.pixel_offsets;
    product->runs = block->images * block->height;
    product->run_length = call->window.output_width;
}

// Runs `whole` for the weight's row units from `unit` to `end`, counted across the groups.
static void multiply_units(const Call *call, const Product *whole, int64_t unit, int64_t end) {
    int64_t units = row_units(call), columns = call->filters / call->groups;
    for (int64_t next; unit < end; unit = next) {
        int64_t group = unit / units, row = unit % units * ROW_UNIT;
        next = smaller(end, (group + 1) * units);
        Product product = *whole;
        product.rows = smaller((next - unit) * ROW_UNIT, weight_rows(call) - row);
        product.left += group * (call->input_channels / call->groups);
        if (product.row_offsets)
            product.row_offsets += row;
        else
            product.left += row;
        for (int64_t column = 0; column < columns; column += PANEL) {
            product.columns = smaller(PANEL, columns - column);
            product.right = whole->right + group * columns + column;
            product.result = whole->result + row * call->filters + group * columns + column;
            multiply(&product);
        }
    }
}

// Lists both maps of the block after `index`.
static Lookahead expect_following(const Job *job, int64_t index) {
    const Call *call = job->call;
    Lookahead ahead = {0};
    Block next = likely_block(job, index, 0);
    Frame frame = input_frame(call);
    int64_t end = next.first_pixel + next.pixels;
    if (suits_matmul(call))
        expect(&ahead, call, call->input, next.first_pixel * call->input_channels,
               end * call->input_channels);
    else
        expect_frame(&ahead, call, &frame, &next);
    expect(&ahead, call, call->gradient, next.first_pixel * call->filters, end * call->filters);
    return ahead;
}

static void direct_gradient_task(const void *context, int64_t task, int thread) {
    const GradientJob *work = context;
    const Call *call = work->job.call;
    int64_t slot = task / work->parts, part = task % work->parts,
            units = call->groups * row_units(call);
    int64_t blocks = block_count(&work->job.cut, work->job.images);
    Product product = {.row_stride = 1,
                       .right_stride = call->filters,
                       .result_stride = call->filters,
                       .runs = 1,
                       .step = call->window.stride_x * call->input_channels,
                       .result = call->output};
    if (work->slots > 1)
        product.result = call->shared + slot * slot_stride(weight_rows(call) * call->filters);
    for (int64_t index = part_start(blocks, work->slots, slot);
         index < part_start(blocks, work->slots, slot + 1); index++) {
        Block block = job_block(&work->job, index);
        Lookahead ahead = expect_following(&work->job, index);
        set_pace(&ahead,
                 call->groups *
                     tile_count(weight_rows(call), call->filters / call->groups, block.pixels) /
                     work->parts);
        product.ahead = &ahead;
        if (suits_matmul(call)) {
            product.left = call->input + block.first_pixel * call->input_channels;
            product.run_length = block.pixels;
        } else {
            aim_at_patches(&work->job, &block, thread, &product);
        }
        product.right = call->gradient + block.first_pixel * call->filters;
        multiply_units(call, &product, part_start(units, work->parts, part),
                       part_start(units, work->parts, part + 1));
        product.accumulate = true;
    }
}

static void run_direct_gradient(const Call *call, const Step *step) {
    GradientJob work = direct_gradient_job(call, step, step->rows);
    work.slots = smaller(work.slots, block_count(&work.job.cut, work.job.images));
    parallel_for(step->pool, work.slots * work.parts, direct_gradient_task, &work);
    if (work.slots != 1)
        add_slots(call, step->pool, work.slots, weight_rows(call) * call->filters, call->output);
}
