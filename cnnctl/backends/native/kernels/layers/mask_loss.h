// Cross entropy and Dice loss against a mask. Dice's gradient needs sums over the whole sample, so
// one pass takes those and leaves the probabilities in `gradient`, where a second works on them.
#pragma once

#include "loss.h"
#include "map_softmax.h"

// What a stretch of a sample's pixels adds up to for each class. The first three are `counts`.
enum { HITS, GIVEN, ACTUAL, OVERLAP, PREDICTED, ENTROPY, CLASS_SUMS };

// A class's probability moves the Dice loss by `anywhere`, less `at_home` on the class's pixels.
typedef struct {
    Element anywhere, at_home;
} DiceSlope;

// A task takes one stretch. They depend on the shape alone, so no batch changes a sample's loss.
static int64_t stretch_pixels(const Call *call) {
    return whole_vectors(divide_up(BLOCK_ELEMENTS, call->channels));
}

static int64_t row_stretches(const Call *call) {
    return divide_up(row_pixels(call), stretch_pixels(call));
}

// `shared` holds the sums of each stretch, then the slopes of each row.
static Element *stretch_sums(const Call *call, int64_t stretch) {
    return call->shared + stretch * call->channels * CLASS_SUMS;
}

static DiceSlope *dice_slopes(const Call *call, int64_t row) {
    return (DiceSlope *)stretch_sums(call, call->capacity * row_stretches(call)) +
           row * call->channels;
}

static void plan_mask_loss(Call *call) {
    int64_t elements = call->capacity * call->size, classes = call->channels;
    NEED(call, input, elements);
    NEED(call, target, call->capacity * row_pixels(call));
    NEED(call, losses, call->capacity);
    NEED(call, mean, 1);
    NEED(call, counts, call->capacity * 3 * classes);
    NEED_IF_GIVEN(call, output, elements);
    NEED_IF_GIVEN(call, weight, classes);
    NEED_IF_GIVEN(call, gradient, elements);
    NEED(call, shared,
         call->capacity * classes * (row_stretches(call) * CLASS_SUMS + ELEMENTS_IN(DiceSlope)));
    need_local(call, LANES * (whole_vectors(classes) + classes * CLASS_SUMS));
}

static Block find_stretch(const Call *call, int64_t stretch) {
    int64_t row = stretch / row_stretches(call),
            start = stretch % row_stretches(call) * stretch_pixels(call);
    return (Block){.image = row,
                   .first_pixel = row * row_pixels(call) + start,
                   .pixels = smaller(stretch_pixels(call), row_pixels(call) - start)};
}

INLINE Vector only_where(Mask mask, Vector value) { return (Vector)((Mask)value & mask); }

INLINE Mask read_labels(const Call *call, int64_t pixel, int64_t pixels) {
    Vector labels = first_lanes(load(call->target + pixel), pixels, (float)call->channels);
    return __builtin_convertvector(labels, Mask);
}

// Adds up to LANES pixels, whose logits in `columns` become probabilities.
INLINE void add_to_classes(Vector *columns, int64_t classes, Mask labels, float smoothing,
                           Vector *sums) {
    Vector highest = highest_logit(columns, classes), winner = splat(0), own = splat(0),
           all = splat(0);
    Vector index = splat((float)(classes - 1));
    for (int64_t column = classes - 1; column >= 0; column--, index -= 1) {
        Vector gap = highest - columns[column];
        winner = choose(gap == 0, index, winner);
        own = choose(labels == (int32_t)column, gap, own);
        all += gap;
    }
    Vector entropy = logarithm(softmax_columns(columns, classes, highest)) + (1 - smoothing) * own +
                     smoothing / (float)classes * all;
    Mask labelled = labels < (int32_t)classes;
    index = splat(0);
    for (int64_t column = 0; column < classes; column++, index += 1, sums += CLASS_SUMS) {
        Mask actual = labels == (int32_t)column, given = labelled & (winner == index);
        sums[HITS] += only_where(actual & given, splat(1));
        sums[GIVEN] += only_where(given, splat(1));
        sums[ACTUAL] += only_where(actual, splat(1));
        sums[OVERLAP] += only_where(actual, columns[column]);
        sums[PREDICTED] += only_where(labelled, columns[column]);
        sums[ENTROPY] += only_where(actual, entropy);
    }
}

static void mask_sums_task(const void *context, int64_t task, int thread) {
    const Call *call = ((const Job *)context)->call;
    Block stretch = find_stretch(call, task);
    int64_t classes = call->channels, end = stretch.first_pixel + stretch.pixels;
    Vector *columns = (Vector *)local_memory(call, thread),
           *sums = columns + whole_vectors(classes);
    Element *gradient = call->gradient;
    memset(sums, 0, classes * CLASS_SUMS * sizeof(Vector));
    for (int64_t pixel = stretch.first_pixel; pixel < end; pixel += LANES) {
        int64_t pixels = smaller(LANES, end - pixel);
        read_pixels(call->input + pixel * classes, pixels, classes, columns);
        add_to_classes(columns, classes, read_labels(call, pixel, pixels), (float)call->smoothing,
                       sums);
        if (call->output)
            write_pixels(columns, pixels, classes, call->output + pixel * classes);
        for (int64_t column = 0; gradient && column < classes; column++)
            store_up_to(gradient + pixel * classes + column * pixels, columns[column], pixels);
    }
    for (int64_t at = 0; at < classes * CLASS_SUMS; at++)
        stretch_sums(call, task)[at] = sum_of_lanes(sums[at])[0];
}

static double class_sum(const Call *call, int64_t row, int64_t column, int which) {
    int64_t stretches = row_stretches(call);
    double total = 0;
    for (int64_t stretch = row * stretches; stretch < (row + 1) * stretches; stretch++)
        total += stretch_sums(call, stretch)[column * CLASS_SUMS + which];
    return total;
}

// Writes a sample's counts, slopes and loss.
static void score_mask(const Call *call, int64_t row) {
    int64_t classes = call->channels, labelled = 0, present = 0;
    int32_t *counts = call->counts + row * 3 * classes, *actual = counts + ACTUAL * classes;
    for (int64_t column = 0; column < classes; column++) {
        for (int which = HITS; which <= ACTUAL; which++)
            counts[which * classes + column] = (int32_t)class_sum(call, row, column, which);
        labelled += actual[column];
        present += actual[column] > 0;
    }
    double loss = 0;
    for (int64_t column = 0; column < classes; column++) {
        double share = actual[column] ? call->dice * (double)labelled / (double)present : 0;
        double size = class_sum(call, row, column, PREDICTED) + actual[column] + 1;
        double score = (2 * class_sum(call, row, column, OVERLAP) + 1) / size;
        loss += (call->weight ? call->weight[column] : 1) * class_sum(call, row, column, ENTROPY);
        loss += share * (1 - score);
        dice_slopes(call, row)[column] =
            (DiceSlope){(Element)(share * score / size), (Element)(2 * share / size)};
    }
    call->losses[row] = (Element)(loss / (double)row_pixels(call));
}

INLINE Vector dice_slope(DiceSlope slope, Mask actual) {
    return slope.anywhere - only_where(actual, splat(slope.at_home));
}

// Turns the probabilities in `columns` into the gradient of their logits, times `factor`.
INLINE void derive_pixels(const Call *call, const DiceSlope *slopes, Vector *columns, Mask labels,
                          float factor) {
    int64_t classes = call->channels;
    const Element *weights = call->weight;
    float hot = 1 - (float)call->smoothing, cold = (float)call->smoothing / (float)classes;
    Vector weight = splat(1), mean_slope = splat(0);
    for (int64_t column = 0; column < classes; column++) {
        Mask actual = labels == (int32_t)column;
        mean_slope += columns[column] * dice_slope(slopes[column], actual);
        if (weights)
            weight = choose(actual, splat(weights[column]), weight);
    }
    for (int64_t column = 0; column < classes; column++) {
        Mask actual = labels == (int32_t)column;
        Vector error = columns[column] - cold - only_where(actual, splat(hot));
        Vector dice = columns[column] * (dice_slope(slopes[column], actual) - mean_slope);
        columns[column] = only_where(labels < (int32_t)classes, (weight * error + dice) * factor);
    }
}

static void mask_gradient_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block stretch = find_stretch(call, task);
    const DiceSlope *slopes = dice_slopes(call, stretch.image);
    int64_t classes = call->channels, end = stretch.first_pixel + stretch.pixels;
    float factor = (float)(1 / (batch_rows(job->step) * (double)row_pixels(call)));
    Vector *columns = (Vector *)local_memory(call, thread);
    for (int64_t pixel = stretch.first_pixel; pixel < end; pixel += LANES) {
        int64_t pixels = smaller(LANES, end - pixel);
        Element *gradient = call->gradient + pixel * classes;
        for (int64_t column = 0; column < classes; column++)
            columns[column] = load(gradient + column * pixels);
        derive_pixels(call, slopes, columns, read_labels(call, pixel, pixels), factor);
        write_pixels(columns, pixels, classes, gradient);
    }
}

static void run_mask_loss(const Call *call, const Step *step) {
    Job job = {.call = call, .step = step};
    int64_t stretches = step->rows * row_stretches(call);
    parallel_for(step->pool, stretches, mask_sums_task, &job);
    for (int64_t row = 0; row < step->rows; row++)
        score_mask(call, row);
    average_losses(call, step);
    if (call->gradient)
        parallel_for(step->pool, stretches, mask_gradient_task, &job);
}
