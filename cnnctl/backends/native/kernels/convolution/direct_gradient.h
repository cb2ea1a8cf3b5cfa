// Any convolution's weight gradient: the patches, transposed, times the output gradient.
//
// In bfloat16 each image of the batch's first half is paired with one of the second, value by
// value. That leaves the same product over half as many images.
#pragma once

#include "frame.h"
#include "matmul.h"

// A task takes one slot's share of the pixels and one part of the weight's rows.
typedef struct {
    Job job;
    int64_t slots, parts;
} GradientJob;

// With the partners, which the job does not count.
static int64_t all_images(const Job *job) {
    return job->step->rows * (suits_matmul(job->call) ? output_pixels(&job->call->window) : 1);
}

enum { ROW_UNIT = 24 }; // a whole number of tiles, whatever their height

static int64_t row_units(const Call *call) { return divide_up(weight_rows(call), ROW_UNIT); }

// Maps that come from memory are best taken in small pieces, which stay in the first-level cache
// while the next is fetched. That pays while the sums, read again for each, stay in the second.
static int64_t matmul_gradient_pixels(const Call *call) {
    return outgrows_cache(call) && call->needs.output <= cache_bytes() ? 32 : DEPTH_BLOCK;
}

static GradientJob direct_gradient_job(const Call *call, const Step *step, int64_t rows) {
    const Window *window = &call->window;
    bool flat = suits_matmul(call);
    int64_t pixels = output_pixels(window), per_row = flat ? pixels : 1,
            paired = call->bfloat16 ? 2 : 1;
    int64_t images = divide_up(call->capacity * per_row, paired), count = images * pixels / per_row;
    Cut cut = flat ? cut_maps(1, 1, smaller(count, matmul_gradient_pixels(call)), 1)
                   : cut_maps(window->output_height, window->output_width,
                              smaller(count, 2 * DEPTH_BLOCK), 1);
    int64_t blocks = block_count(&cut, images);
    double cycles = (double)(count * paired) * pixel_cycles(call);
    int64_t slots = gradient_slots(call, blocks, weight_rows(call) * call->filters, cycles);
    int64_t parts = slots % call->threads ? divide_up(wanted_tasks(call, cycles), slots) : 1;
    return (GradientJob){{call, step, cut, divide_up(rows * per_row, paired)},
                         slots,
                         smaller(parts, call->groups * row_units(call))};
}

static int64_t gradient_offsets(const Call *call) {
    return tap_count(&call->window) + weight_rows(call);
}

// An odd number of cache lines apart, a column's values fall into different cache sets.
static int64_t paired_row(int64_t length) {
    return length <= LINE ? LINE : round_up(length - LINE, 2 * LINE) + LINE;
}

// `local` holds the left side, if that is copied, and after it any pairs of the output gradient.
static int64_t patch_elements(const Call *call, const Cut *cut) {
    Frame frame = factor_frame(call, PAIRS);
    if (!suits_matmul(call))
        return frame_elements(&frame, cut, gradient_offsets(call));
    return call->bfloat16 ? block_pixels(cut) * paired_row(call->input_channels) : 0;
}

static void plan_direct_gradient(Call *call) {
    plan_weight_gradient(call);
    GradientJob work = direct_gradient_job(call, NULL, call->capacity);
    int64_t pairs = call->bfloat16 ? block_pixels(&work.job.cut) * paired_row(call->filters) : 0;
    if (pairs || !suits_matmul(call))
        need_local(call, patch_elements(call, &work.job.cut) + pairs);
    if (work.slots > 1)
        NEED(call, shared, work.slots * slot_stride(weight_rows(call) * call->filters));
}

// Pairs the channels from `first` to `end` of a block of a map with those of its partners.
static void pair_block(const Job *job, const Block *block, const Element *map, int64_t channels,
                       int64_t first, int64_t end, Element *to) {
    int64_t pixels = job->cut.height * job->cut.width, stride = paired_row(channels);
    int64_t distance = job->images * pixels * channels;
    int64_t paired = (all_images(job) - job->images) * pixels - block->first_pixel;
    const Element *from = map + block->first_pixel * channels + first;
    for (int64_t pixel = 0; pixel < block->pixels; pixel++, from += channels, to += stride)
        copy_as_pairs(to + first, from, pixel < paired ? from + distance : NULL, end - first);
}

// Makes the left side of `product` the patches of a block, with a row for each row of the weight.
static void aim_at_patches(const Job *job, const Block *block, int thread, Product *product) {
    const Call *call = job->call;
    Frame frame = factor_frame(call, PAIRS);
    frame.images = all_images(job);
    frame.partner = job->images;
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

// Lists both maps of the block after `index`, and of its partners.
static Lookahead expect_following(const Job *job, int64_t index) {
    const Call *call = job->call;
    Lookahead ahead = {0};
    Block next = likely_block(job, index, 0);
    Frame frame = input_frame(call);
    for (; next.image + next.images <= all_images(job); next.image += job->images) {
        int64_t end = next.first_pixel + next.pixels;
        if (suits_matmul(call))
            expect(&ahead, call, call->input, next.first_pixel * call->input_channels,
                   end * call->input_channels);
        else
            expect_frame(&ahead, call, &frame, &next);
        expect(&ahead, call, call->gradient, next.first_pixel * call->filters, end * call->filters);
        next.first_pixel += job->images * job->cut.height * job->cut.width;
    }
    return ahead;
}

static void direct_gradient_task(const void *context, int64_t task, int thread) {
    const GradientJob *work = context;
    const Call *call = work->job.call;
    int64_t slot = task / work->parts, part = task % work->parts,
            units = call->groups * row_units(call);
    int64_t blocks = block_count(&work->job.cut, work->job.images);
    int64_t unit = part_start(units, work->parts, part),
            end = part_start(units, work->parts, part + 1);
    Element *local = local_memory(call, thread);
    Product product = {.form = call->bfloat16 ? PAIRS : FLOATS,
                       .row_stride = 1,
                       .right_stride = call->bfloat16 ? paired_row(call->filters) : call->filters,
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
        product.left = call->input + block.first_pixel * call->input_channels;
        product.right = call->gradient + block.first_pixel * call->filters;
        product.run_length = block.pixels;
        if (!suits_matmul(call)) {
            aim_at_patches(&work->job, &block, thread, &product);
        } else if (call->bfloat16) {
            pair_block(&work->job, &block, call->input, call->input_channels,
                       unit * ROW_UNIT / LANES * LANES,
                       smaller(end * ROW_UNIT, call->input_channels), local);
            product.left = local;
            product.step = paired_row(call->input_channels);
        }
        if (call->bfloat16) {
            Element *pairs = local + patch_elements(call, &work->job.cut);
            pair_block(&work->job, &block, call->gradient, call->filters, 0, call->filters, pairs);
            product.right = pairs;
        }
        multiply_units(call, &product, unit, end);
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
