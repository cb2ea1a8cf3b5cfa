// Any convolution, forward and back, as products that read the patches where they lie.
#pragma once

#include "frame.h"
#include "matmul.h"

// Where the taps of a kernel row read adjacent memory they form one run, which keeps the inner
// loop long even with 1 or 3 channels.
static int64_t runs_per_row(const Call *call) {
    return call->groups == 1 && call->window.dilation_x == 1 ? 1 : call->window.kernel_width;
}

static int64_t run_count(const Call *call) {
    return call->window.kernel_height * runs_per_row(call);
}

// The rows of a group's packed weights.
static int64_t direct_depth(const Call *call) {
    return packed_rows(left_form(call), weight_rows(call), weight_rows(call) / run_count(call));
}

static SplitJob direct_job(const Call *call, const Step *step, int64_t rows) {
    const Window *window = &call->window;
    int64_t pixels = output_pixels(window),
            panels = call->groups * divide_up(call->filters / call->groups, PANEL);
    Cut cut =
        cut_maps(window->output_height, window->output_width, pixels_per_block(call, pixels), 1);
    return (SplitJob){{call, step, cut, rows},
                      column_parts(call, pixels, block_count(&cut, call->capacity), panels)};
}

static void plan_direct(Call *call) {
    plan_forward(call,
                 call->groups * matrix_elements(direct_depth(call), call->filters / call->groups));
    SplitJob split = direct_job(call, NULL, call->capacity);
    Frame frame = factor_frame(call, HALVES);
    plan_frame(call, &frame, &split.job.cut, run_count(call));
    plan_split_epilogue(call, &split, output_pixels(&call->window));
}

static void pack_direct(const Call *call, ThreadPool *pool) {
    int64_t columns = call->filters / call->groups;
    pack_bias(call);
    pack_matrices(call, pool,
                  (Packing){.source = call->weight,
                            .packed = packed_weights(call),
                            .outers = call->groups,
                            .outer_stride = columns,
                            .inners = 1,
                            .depth = weight_rows(call),
                            .columns = columns,
                            .stride = call->filters,
                            .panel = PANEL,
                            .form = left_form(call),
                            .run = weight_rows(call) / run_count(call),
                            .scale = call->scale});
}

static void direct_task(const void *context, int64_t task, int thread) {
    const SplitJob *split = context;
    const Call *call = split->job.call;
    int64_t blocks = block_count(&split->job.cut, split->job.images), part = task / blocks;
    Block block = job_block(&split->job, task % blocks);
    Frame frame = factor_frame(call, HALVES);
    FrameMemory memory = frame_memory(call, thread, &split->job.cut, run_count(call));
    const Element *source = load_frame(&frame, call->input, &block, memory.copy);
    list_pixels(&frame, &block, call->window.output_width, memory.pixel_offsets);
    list_taps(&frame, runs_per_row(call), memory.extra_offsets);

    int64_t depth = direct_depth(call), columns = call->filters / call->groups,
            panels = divide_up(columns, PANEL);
    Lookahead ahead = {0};
    if (split->parts == 1) {
        Block next = likely_block(&split->job, task, thread);
        expect_frame(&ahead, call, &frame, &next);
        expect_block(&ahead, call, &next);
        set_pace(&ahead, call->groups * tile_count(block.pixels, columns, depth));
    }
    Clamp bounds = find_clamp(call);
    Product product = {.ahead = &ahead,
                       .form = frame.form,
                       .rows = block.pixels,
                       .row_offsets = memory.pixel_offsets,
                       .result_stride = call->filters,
                       .run_offsets = memory.extra_offsets,
                       .runs = run_count(call),
                       .run_length = depth / run_count(call),
                       .step = 1,
                       .bounds = &bounds};
    int64_t end = part_start(call->groups * panels, split->parts, part + 1);
    for (int64_t panel = part_start(call->groups * panels, split->parts, part); panel < end;
         panel++) {
        int64_t group = panel / panels, column = panel % panels * PANEL,
                filter = group * columns + column;
        product.left = value_at(frame.form, source, group * (call->input_channels / call->groups));
        product.columns = smaller(PANEL, columns - column);
        product.right =
            packed_weights(call) + group * matrix_elements(depth, columns) + column * depth;
        product.right_stride = whole_vectors(product.columns);
        product.bias = call->packed + filter;
        product.result = call->output + block.first_pixel * call->filters + filter;
        multiply(&product);
    }
    if (split->parts == 1)
        finish(call, &block, task);
}

static void run_direct(const Call *call, const Step *step) {
    SplitJob split = direct_job(call, step, step->rows);
    run_split(&split, output_pixels(&call->window), direct_task);
}

// The input gradient adds each output pixel's share back onto its patch. That wastes nothing on
// strides or padding, but patches overlap, so a task takes whole images.
static Cut cut_scatter(const Call *call) {
    const Window *window = &call->window;
    int64_t pixels = output_pixels(window),
            wanted = items_per_task(call, call->capacity, (double)pixels * pixel_cycles(call),
                                    256 / pixels);
    return cut_maps(window->output_height, window->output_width, wanted * pixels, 1);
}

enum { SCATTER_PIXELS = 256 };

static int64_t scatter_depth(const Call *call) {
    return elements_of(left_form(call), call->filters / call->groups);
}

static void plan_scatter(Call *call) {
    int64_t runs = run_count(call);
    plan_back(call,
              call->groups * runs * matrix_elements(scatter_depth(call), weight_rows(call) / runs));
    Cut cut = cut_scatter(call);
    Frame frame = input_frame(call);
    int64_t rounded = call->bfloat16 ? SCATTER_PIXELS * elements_of(HALVES, call->filters) : 0;
    need_local(call, frame_elements(&frame, &cut, runs) + rounded);
    plan_epilogue(call, input_pixels(&call->window), block_count(&cut, call->capacity));
}

static void pack_scatter(const Call *call, ThreadPool *pool) {
    int64_t depth = call->filters / call->groups, columns = weight_rows(call) / run_count(call);
    pack_matrices(call, pool,
                  (Packing){.source = call->weight,
                            .packed = packed_weights(call),
                            .outers = call->groups,
                            .outer_stride = depth,
                            .inners = run_count(call),
                            .inner_stride = columns * call->filters,
                            .depth = depth,
                            .columns = columns,
                            .stride = call->filters,
                            .panel = PANEL,
                            .transposed = true,
                            .form = left_form(call),
                            .run = depth});
}

// Adds the shares of the pixels whose gradients are the left side of `product`.
static void scatter_pixels(const Call *call, Product product, const int64_t *run_offsets,
                           Element *target) {
    int64_t runs = run_count(call), depth = scatter_depth(call), columns = weight_rows(call) / runs;
    const Element *gradient = product.left;
    for (int64_t matrix = 0; matrix < call->groups * runs; matrix++) {
        int64_t group = matrix / runs;
        for (int64_t column = 0; column < columns; column += PANEL) {
            product.left = value_at(product.form, gradient, group * (call->filters / call->groups));
            product.columns = smaller(PANEL, columns - column);
            product.right =
                packed_weights(call) + matrix * matrix_elements(depth, columns) + column * depth;
            product.right_stride = whole_vectors(product.columns);
            product.result = target + run_offsets[matrix % runs] + group * columns + column;
            multiply(&product);
        }
    }
}

// The opposite of loading a frame: drops the padding. Pixels that no patch covers get zeros.
static void crop_frame(const Frame *frame, const Element *from, int64_t images, Element *to) {
    const Window *window = &frame->window;
    int64_t height = rows_read(window, window->output_height),
            row_elements = window->input_width * frame->channels;
    int64_t covered =
        larger(0, smaller(window->input_width, frame->width - window->pad_left)) * frame->channels;
    for (int64_t image = 0; image < images; image++) {
        for (int64_t y = window->pad_top; y < window->pad_top + window->input_height;
             y++, to += row_elements) {
            int64_t count = y < height ? covered : 0;
            if (count)
                copy_elements(to,
                              from + ((image * height + y) * frame->width + window->pad_left) *
                                         frame->channels,
                              count);
            clear_elements(to + count, row_elements - count);
        }
    }
}

static void scatter_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    Frame frame = input_frame(call);
    FrameMemory memory = frame_memory(call, thread, &job->cut, run_count(call));
    list_pixels(&frame, &block, call->window.output_width, memory.pixel_offsets);
    list_taps(&frame, runs_per_row(call), memory.extra_offsets);

    int64_t pixels = input_pixels(&call->window);
    Block written = {.first_pixel = block.image * pixels, .pixels = block.images * pixels};
    Element *output = call->output + written.first_pixel * call->channels;
    Element *target = frame.copied ? memory.copy : output;
    clear_elements(target, block.images * image_elements(&frame, block.height));
    Lookahead ahead = {0};
    Block next = likely_block(job, task, thread);
    expect_block(&ahead, call, &written);
    expect(&ahead, call, call->input, next.first_pixel * call->filters,
           (next.first_pixel + next.pixels) * call->filters);
    set_pace(&ahead, call->groups * run_count(call) *
                         tile_count(block.pixels, weight_rows(call) / run_count(call),
                                    scatter_depth(call)));
    Element *rounded =
        local_memory(call, thread) + frame_elements(&frame, &job->cut, run_count(call));
    Product product = {.runs = 1,
                       .run_length = scatter_depth(call),
                       .step = 1,
                       .accumulate = true,
                       .ahead = &ahead};
    int64_t span = divide_up(block.pixels, divide_up(block.pixels, SCATTER_PIXELS));
    for (int64_t first = 0; first < block.pixels; first += span) {
        aim_at_rows(call, call->input + (block.first_pixel + first) * call->filters,
                    smaller(span, block.pixels - first), call->filters, rounded, &product);
        product.result_offsets = memory.pixel_offsets + first;
        scatter_pixels(call, product, memory.extra_offsets, target);
    }
    if (frame.copied)
        crop_frame(&frame, target, block.images, output);
    finish_from(call, output, &written, task);
}

static void run_scatter(const Call *call, const Step *step) {
    run_blocks(&(Job){call, step, cut_scatter(call), step->rows}, scatter_task);
}
