// Moving masks with their augmented pictures.
#pragma once

#include "samples.h"

static void plan_warp_mask(Call *call) {
    int64_t pixels = call->capacity * call->window.input_height * call->window.input_width;
    NEED(call, input, pixels);
    NEED(call, output, pixels);
    NEED(call, settings, call->capacity * ELEMENTS_IN(Augmentation));
}

static void warp_band(const Call *call, int64_t row, int64_t top, int64_t end) {
    const Augmentation how = ((const Augmentation *)call->settings)[row];
    int64_t height = call->window.input_height, width = call->window.input_width;
    const Element *mask = call->input + row * height * width;
    Element *to = call->output + (row * height + top) * width;
    for (int64_t line = top; line < end; line++) {
        for (int64_t column = 0; column < width; column++) {
            double y = (double)line, x = (double)column;
            double down = how.y_from_y * y + how.y_from_x * x + how.y_offset + 0.5;
            double across = how.x_from_y * y + how.x_from_x * x + how.x_offset + 0.5;
            bool inside =
                down >= 0 && down < (double)height && across >= 0 && across < (double)width;
            bool cut_out = y >= how.top && y < how.bottom && x >= how.left && x < how.right;
            *to++ = inside && !cut_out ? mask[(int64_t)down * width + (int64_t)across] : VOID_PIXEL;
        }
    }
}

static void warp_mask_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    Block block = job_block(job, task);
    for (int64_t row = block.image; row < block.image + block.images; row++)
        warp_band(job->call, row, block.top, block.top + block.height);
}

static void run_warp_mask(const Call *call, const Step *step) {
    Job job = picture_job(call, step, 1);
    run_blocks(&job, warp_mask_task);
}
