// Dense layers and 1×1 convolutions, forward and back: a matrix of pixels times one of weights.
#pragma once

#include "shapes.h"

static bool suits_matmul(const Call *call) {
    const Window *window = &call->window;
    return tap_count(window) == 1 && call->groups == 1 && !window->pad_top && !window->pad_left &&
           window->stride_y * window->stride_x == 1 &&
           input_pixels(window) == output_pixels(window);
}

// Tasks take blocks of pixels and, when those are too few for the threads, parts of the columns.
typedef struct {
    Job job;
    int64_t parts;
} SplitJob;

// Blocks must have enough pixels to pay for fetching weights that outgrow the cache.
static int64_t pixels_per_block(const Call *call, int64_t pixels) {
    int64_t fewest = weight_rows(call) * call->filters > 32768 ? 96 : 6;
    int64_t most = larger(BLOCK_ELEMENTS / call->channels, 2 * fewest),
            count = call->capacity * pixels;
    int64_t wanted = items_per_task(call, count, pixel_cycles(call), most);
    return larger(wanted, divide_up(count, larger(1, count / fewest)));
}

static int64_t column_parts(const Call *call, int64_t pixels, int64_t blocks, int64_t panels) {
    int64_t wanted = wanted_tasks(call, (double)(call->capacity * pixels) * pixel_cycles(call));
    return 2 * blocks > wanted && blocks % call->threads == 0
               ? 1
               : smaller(panels, divide_up(wanted, blocks));
}

static void plan_split_epilogue(Call *call, const SplitJob *split, int64_t pixels) {
    if (split->parts > 1)
        plan_late_epilogue(call, pixels);
    else
        plan_epilogue(call, pixels, block_count(&split->job.cut, split->job.images));
}

static void run_split(const SplitJob *split, int64_t pixels, Task *task) {
    const Job *job = &split->job;
    if (split->parts == 1) {
        run_blocks(job, task);
        return;
    }
    parallel_for(job->step->pool, block_count(&job->cut, job->images) * split->parts, task, split);
    finish_late(job->call, job->step, pixels);
}

static SplitJob matmul_job(const Call *call, const Step *step, int64_t rows) {
    int64_t pixels = output_pixels(&call->window);
    Cut cut = cut_maps(1, 1, pixels_per_block(call, pixels), 1);
    int64_t blocks = block_count(&cut, call->capacity * pixels);
    return (SplitJob){{call, step, cut, rows * pixels},
                      column_parts(call, pixels, blocks, divide_up(call->channels, PANEL))};
}

static int64_t matmul_depth(const Call *call) {
    return call->back ? call->filters : call->input_channels;
}

static void plan_matmul(Call *call) {
    int64_t steps = elements_of(left_form(call), matmul_depth(call));
    (call->back ? plan_back : plan_forward)(call, matrix_elements(steps, call->channels));
    SplitJob split = matmul_job(call, NULL, call->capacity);
    if (call->bfloat16)
        need_local(call, block_pixels(&split.job.cut) * steps);
    plan_split_epilogue(call, &split, output_pixels(&call->window));
}

static void pack_matmul(const Call *call, ThreadPool *pool) {
    pack_bias(call);
    pack_matrices(call, pool,
                  (Packing){.source = call->weight,
                            .packed = packed_weights(call),
                            .outers = 1,
                            .inners = 1,
                            .depth = matmul_depth(call),
                            .columns = call->channels,
                            .stride = call->filters,
                            .panel = PANEL,
                            .transposed = call->back,
                            .form = left_form(call),
                            .run = matmul_depth(call),
                            .scale = call->scale});
}

// Makes the left side of `product` some rows of a map, which for bfloat16 are rounded into `copy`.
static void aim_at_rows(const Call *call, const Element *rows, int64_t count, int64_t length,
                        Element *copy, Product *product) {
    if (call->bfloat16)
        round_rows(copy, rows, count, length);
    product->form = left_form(call);
    product->left = call->bfloat16 ? copy : rows;
    product->rows = count;
    product->row_stride = call->bfloat16 ? rounded_row(length) : length;
}

static void matmul_task(const void *context, int64_t task, int thread) {
    const SplitJob *split = context;
    const Call *call = split->job.call;
    int64_t blocks = block_count(&split->job.cut, split->job.images), part = task / blocks;
    Block block = job_block(&split->job, task % blocks);
    int64_t depth = matmul_depth(call), columns = call->channels,
            steps = elements_of(left_form(call), depth), panels = divide_up(columns, PANEL);
    Lookahead ahead = {0};
    if (split->parts == 1) {
        Block next = likely_block(&split->job, task, thread);
        expect(&ahead, call, call->input, next.first_pixel * depth,
               (next.first_pixel + next.pixels) * depth);
        expect_block(&ahead, call, &next);
        set_pace(&ahead, tile_count(block.pixels, columns, steps));
    }
    Clamp bounds = find_clamp(call);
    Product product = {.ahead = &ahead,
                       .result_stride = columns,
                       .runs = 1,
                       .run_length = steps,
                       .step = 1,
                       .bounds = &bounds};
    aim_at_rows(call, call->input + block.first_pixel * depth, block.pixels, depth,
                local_memory(call, thread), &product);
    int64_t end = PANEL * part_start(panels, split->parts, part + 1);
    for (int64_t column = PANEL * part_start(panels, split->parts, part); column < end;
         column += PANEL) {
        product.columns = smaller(PANEL, columns - column);
        product.right = packed_weights(call) + column * steps;
        product.right_stride = whole_vectors(product.columns);
        product.bias = call->packed + column;
        product.result = call->output + block.first_pixel * columns + column;
        multiply(&product);
    }
    if (split->parts == 1)
        finish(call, &block, task);
}

static void run_matmul(const Call *call, const Step *step) {
    SplitJob split = matmul_job(call, step, step->rows);
    run_split(&split, output_pixels(&call->window), matmul_task);
}
