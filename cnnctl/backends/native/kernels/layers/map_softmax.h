// The softmax of each pixel of a map. Classes are often fewer than lanes, so a lane is a pixel.
#pragma once

#include "cross_entropy.h"
#include "pointwise.h"

// LANES pixels of a few classes fill as many vectors, which cost less to sort than to transpose.
INLINE void sort_by_class(const Element *from, Vector *columns, const int classes) {
    UNROLLED
    for (int column = 0; column < classes; column++) {
        Mask places = lane_numbers() * classes + column;
        Vector sorted = splat(0);
        UNROLLED
        for (int part = 0; part < classes; part++)
            sorted = choose(places / LANES == part,
                            permute(load(from + part * LANES), places % LANES), sorted);
        columns[column] = sorted;
    }
}

INLINE void sort_by_pixel(const Vector *columns, Element *to, const int classes) {
    UNROLLED
    for (int part = 0; part < classes; part++) {
        Mask places = lane_numbers() + part * LANES;
        Vector sorted = splat(0);
        UNROLLED
        for (int column = 0; column < classes; column++)
            sorted = choose(places % classes == column, permute(columns[column], places / classes),
                            sorted);
        store(to + part * LANES, sorted);
    }
}

// Up to LANES pixels. `columns` has room for the classes, in whole vectors.
INLINE void read_pixels(const Element *from, int64_t pixels, int64_t classes, Vector *columns) {
    if (pixels == LANES && classes == 2)
        sort_by_class(from, columns, 2);
    else if (pixels == LANES && classes == 3)
        sort_by_class(from, columns, 3);
    else if (pixels == LANES && classes == 4)
        sort_by_class(from, columns, 4);
    else
        rows_to_lanes(from, pixels, classes, columns);
}

INLINE void write_pixels(const Vector *columns, int64_t pixels, int64_t classes, Element *to) {
    if (pixels == LANES && classes == 2)
        sort_by_pixel(columns, to, 2);
    else if (pixels == LANES && classes == 3)
        sort_by_pixel(columns, to, 3);
    else if (pixels == LANES && classes == 4)
        sort_by_pixel(columns, to, 4);
    else
        lanes_to_rows(columns, pixels, classes, to);
}

INLINE Vector highest_logit(const Vector *columns, int64_t classes) {
    Vector highest = columns[0];
    for (int64_t column = 1; column < classes; column++)
        highest = at_least(highest, columns[column]);
    return highest;
}

// Turns logits into probabilities, and returns the sum that they were divided by.
INLINE Vector softmax_columns(Vector *columns, int64_t classes, Vector highest) {
    Vector total = splat(0);
    for (int64_t column = 0; column < classes; column++)
        total += columns[column] = exponential(columns[column] - highest);
    Vector share = 1 / total;
    for (int64_t column = 0; column < classes; column++)
        columns[column] *= share;
    return total;
}

static bool suits_map_softmax(const Call *call) {
    return !call->saved && row_pixels(call) >= LANES && call->channels <= 4 * LANES;
}

static void plan_map_softmax(Call *call) {
    plan_same_shape(call);
    need_local(call, LANES * whole_vectors(call->channels));
}

static void map_softmax_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    Vector *columns = (Vector *)local_memory(call, thread);
    int64_t classes = call->channels, end = block.first_pixel + block.pixels;
    for (int64_t pixel = block.first_pixel; pixel < end; pixel += LANES) {
        int64_t pixels = smaller(LANES, end - pixel);
        read_pixels(call->input + pixel * classes, pixels, classes, columns);
        softmax_columns(columns, classes, highest_logit(columns, classes));
        write_pixels(columns, pixels, classes, call->output + pixel * classes);
    }
}

static void run_map_softmax(const Call *call, const Step *step) {
    Job job = pixel_job(call, step);
    run_blocks(&job, map_softmax_task);
}
