// Turning stored samples into a batch: gathering, normalising and augmenting.
#pragma once

#include "../common/channels.h"
#include "../common/epilogue.h"

// Here a "pixel" of the cut is a whole sample.
static Job sample_job(const Call *call, const Step *step, double cycles_per_value) {
    return (Job){
        call, step,
        cut_maps(1, 1,
                 items_per_task(call, call->capacity, cycles_per_value * (double)call->size,
                                BLOCK_ELEMENTS / call->size),
                 1),
        step->rows};
}

// Here alone, `mean` and `scale` hold doubles, and `output` may hold labels.
static void plan_gather(Call *call) {
    NEED(call, indices, call->capacity);
    NEED(call, output, call->capacity * call->size);
    if (call->mean) {
        call->needs.mean = call->needs.scale = call->channels * (int64_t)sizeof(double);
        NEED(call, shared, 3 * wrapped_elements(call->channels));
    }
}

// Doubles are normalised before they are rounded, or a large offset would eat their precision.
static void gather_doubles(const Call *call, const double *from, Element *to) {
    const double *mean = (const double *)call->mean, *scale = (const double *)call->scale;
    for (int64_t at = 0; at < call->size; at += call->channels)
        for (int64_t channel = 0; channel < call->channels; channel++)
            to[at + channel] =
                (Element)(mean ? (from[at + channel] - mean[channel]) * scale[channel]
                               : from[at + channel]);
}

_Static_assert(sizeof(Element) == sizeof(uint32_t), "float32 and int32 samples are copied as bits");

INLINE void gather_sample(const Call *call, int64_t first, Element *restrict to) {
    int64_t size = call->size;
    if (call->dtype == UINT8)
        for (int64_t at = 0; at < size; at++)
            to[at] = ((const uint8_t *)call->samples)[first + at];
    else if (call->dtype == UINT16)
        for (int64_t at = 0; at < size; at++)
            to[at] = ((const uint16_t *)call->samples)[first + at];
    else if (call->dtype == FLOAT64)
        gather_doubles(call, (const double *)call->samples + first, to);
    else if (size == 1)
        memcpy(to, (const uint32_t *)call->samples + first, sizeof(uint32_t));
    else
        memcpy(to, (const uint32_t *)call->samples + first, size * sizeof(uint32_t));
}

static void gather_task(const void *context, int64_t task, int thread) {
    (void)thread;
    static const int64_t item_bytes[] = {
        [UINT8] = 1, [UINT16] = 2, [INT32] = 4, [FLOAT32] = 4, [FLOAT64] = 8};
    const Job *job = context;
    const Call *call = job->call;
    Block rows = job_block(job, task);
    const int32_t *indices = call->indices + rows.image;
    int64_t size = call->size, stored = call->sample_bytes / (size * item_bytes[call->dtype]);
    Element *output = call->output + rows.image * size;
    for (int64_t row = 0; row < rows.images; row++) {
        if (indices[row] >= 0 && indices[row] < stored)
            gather_sample(call, indices[row] * size, output + row * size);
        else
            *job->step->bad_index = true;
    }
    if (!call->mean || call->dtype == FLOAT64)
        return;
    const Element *terms = call->shared;
    int64_t channels = call->channels, stride = wrapped_elements(channels),
            advance = LANES % channels, end = rows.images * size;
    for (int64_t at = 0, phase = 0; at < end;
         at += LANES, phase = next_phase(phase, advance, channels)) {
        Vector centred = load(output + at) - load(terms + phase);
        store_up_to(output + at,
                    centred * load(terms + stride + phase) + load(terms + 2 * stride + phase),
                    end - at);
    }
}

static void run_gather(const Call *call, const Step *step) {
    const double *mean = (const double *)call->mean, *scale = (const double *)call->scale;
    Element *terms = call->shared;
    int64_t stride = wrapped_elements(call->channels);
    for (int64_t channel = 0; mean && channel < call->channels; channel++) {
        terms[channel] = (Element)mean[channel];
        terms[stride + channel] = (Element)scale[channel];
        // What rounding the mean has lost.
        terms[2 * stride + channel] = (Element)((terms[channel] - mean[channel]) * scale[channel]);
    }
    for (int term = 0; mean && term < 3; term++)
        wrap_around(terms + term * stride, call->channels);
    Job job = sample_job(call, step, 1);
    run_blocks(&job, gather_task);
}

// A row of Augment's settings.
typedef struct {
    Element y_from_y, y_from_x, y_offset, x_from_y, x_from_x, x_offset;
    Element brightness, contrast, top, left, bottom, right;
} Augmentation;

static void plan_augment(Call *call) {
    int64_t elements =
        call->capacity * call->window.input_height * call->window.input_width * call->channels;
    NEED(call, input, elements);
    NEED(call, output, elements);
    NEED(call, fill, call->channels);
    NEED(call, settings, call->capacity * ELEMENTS_IN(Augmentation));
}

// Bilinear; `fill` stands for whatever lies outside, and is subtracted from the result.
INLINE Vector interpolate(const Call *call, const Element *picture, float y, float x, Vector fill) {
    int64_t height = call->window.input_height, width = call->window.input_width;
    Vector total = splat(0);
    if (!(y > -1 && y < (float)height && x > -1 && x < (float)width))
        return total;
    int64_t top = (int64_t)y - (y < 0), left = (int64_t)x - (x < 0);
    float down = y - (float)top, across = x - (float)left;
    // Flips and shifts land on whole pixels.
    if (down == 0 && across == 0)
        return load(picture + (top * width + left) * call->channels) - fill;
    UNROLLED
    for (int corner = 0; corner < 4; corner++) {
        int64_t row = top + corner / 2, column = left + corner % 2;
        float share = (corner / 2 ? down : 1 - down) * (corner % 2 ? across : 1 - across);
        if (row >= 0 && row < height && column >= 0 && column < width)
            total += share * (load(picture + (row * width + column) * call->channels) - fill);
    }
    return total;
}

// Each task takes a band of one picture, or a few whole ones.
static Job picture_job(const Call *call, const Step *step, int64_t channels) {
    const Window *window = &call->window;
    return (Job){call, step,
                 cut_output(call, window->input_height, window->input_width, channels, 12),
                 step->rows};
}

static void augment_band(const Call *shared, int64_t row, int64_t top, int64_t end) {
    const Call copy = *shared, *call = &copy;
    const Augmentation how = ((const Augmentation *)call->settings)[row];
    int64_t height = call->window.input_height, width = call->window.input_width,
            channels = call->channels;
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        int64_t first = row * height * width * channels + channel;
        const Element *picture = call->input + first;
        Element *to = call->output + first + top * width * channels;
        Vector fill = load(call->fill + channel);
        for (int64_t line = top; line < end; line++) {
            for (int64_t column = 0; column < width; column++, to += channels) {
                float y = (float)line, x = (float)column;
                Vector value =
                    interpolate(call, picture, how.y_from_y * y + how.y_from_x * x + how.y_offset,
                                how.x_from_y * y + how.x_from_x * x + how.x_offset, fill);
                bool cut_out = y >= how.top && y < how.bottom && x >= how.left && x < how.right;
                store_up_to(to, cut_out ? splat(0) : how.contrast * (how.brightness * value + fill),
                            channels - channel);
            }
        }
    }
}

static void augment_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    Block rows = job_block(job, task);
    for (int64_t row = rows.image; row < rows.image + rows.images; row++)
        augment_band(job->call, row, rows.top, rows.top + rows.height);
}

static void run_augment(const Call *call, const Step *step) {
    Job job = picture_job(call, step, call->channels);
    run_blocks(&job, augment_task);
}
