// Resizing a map, and the transpose of that, one axis after the other.
#pragma once

#include "branches.h"

// Along one axis, an output takes `share` of the input after `first`, and the rest of that one.
typedef struct {
    int32_t first;
    float share;
} Source;

static Source find_source(const Call *call, int64_t output, int64_t inputs, int64_t outputs) {
    if (call->interpolation == NEAREST)
        return (Source){(int32_t)(output * inputs / outputs), 0};
    // Whole numbers keep the place exact, however long the axis.
    int64_t unit = 2 * outputs;
    int64_t place = smaller(larger((2 * output + 1) * inputs - outputs, 0), (inputs - 1) * unit);
    return (Source){(int32_t)(place / unit), (float)(place % unit) / (float)unit};
}

// `shared` holds the sources of the lines, then those of the columns.
static Source *line_sources(const Call *call) { return (Source *)call->shared; }

static Source *column_sources(const Call *call) {
    return line_sources(call) + call->window.output_height;
}

static void list_sources(const Call *call) {
    const Window *window = &call->window;
    for (int64_t y = 0; y < window->output_height; y++)
        line_sources(call)[y] = find_source(call, y, window->input_height, window->output_height);
    for (int64_t x = 0; x < window->output_width; x++)
        column_sources(call)[x] = find_source(call, x, window->input_width, window->output_width);
}

// Of the map that is written. The work on the larger of the two maps is what counts.
static Cut cut_resized(const Call *call, int64_t height, int64_t width) {
    const Window *window = &call->window;
    double growth =
        (double)(window->output_height * window->output_width) / (double)(height * width);
    return cut_output(call, height, width, call->channels,
                      growth * (3 + 0.3 * (double)call->channels));
}

static void plan_resizing(Call *call, Cut cut, int64_t read_pixels) {
    const Window *window = &call->window;
    NEED(call, input, call->capacity * read_pixels * call->input_channels);
    NEED(call, shared, (window->output_height + window->output_width) * ELEMENTS_IN(Source));
    need_local(call, window->input_width * smaller(call->channels, call->input_channels) + LANES);
    plan_epilogue(call, cut.height * cut.width, block_count(&cut, call->capacity));
}

static void plan_resize(Call *call) {
    const Window *window = &call->window;
    plan_resizing(call, cut_resized(call, window->output_height, window->output_width),
                  window->input_height * window->input_width);
    NEED_IF_GIVEN(call, second,
                  call->capacity * row_pixels(call) * (call->channels - call->input_channels));
}

// Writes the line of the output that starts at `pixel`.
INLINE void stretch_line(const Call *call, const Element *from, int64_t pixel, const bool blends) {
    const Source *sources = column_sources(call);
    const Element *second = call->second;
    int64_t front = call->input_channels, back = call->channels - front,
            width = call->window.output_width;
    Element *to = call->output + pixel * call->channels;
    Clamp bounds = find_clamp(call);
    for (int64_t x = 0; x < width; x++, to += front + back) {
        Source source = sources[x];
        const Element *left = from + source.first * front;
        const Element *right = source.share > 0 ? left + front : left;
        for (int64_t at = 0; at < front; at += LANES) {
            Vector value = load(left + at);
            if (blends)
                value += source.share * (load(right + at) - value);
            store_up_to(to + at, clamp(bounds, value), front - at);
        }
        if (second)
            copy_clamped(second + (pixel + x) * back, to + front, back, bounds);
    }
}

// The line of the input that lies under line `y` of the output; if between two, in `blend`.
static const Element *source_line(const Call *call, int64_t image, int64_t y, Element *blend) {
    int64_t length = call->window.input_width * call->input_channels;
    Source source = line_sources(call)[y];
    const Element *line = call->input + (image * call->window.input_height + source.first) * length;
    if (source.share == 0)
        return line;
    for (int64_t at = 0; at < length; at += LANES) {
        Vector upper = load(line + at);
        store(blend + at, upper + source.share * (load(line + length + at) - upper));
    }
    return blend;
}

static void resize_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    int64_t pixel = block.first_pixel;
    for (int64_t image = block.image; image < block.image + block.images; image++) {
        for (int64_t y = block.top; y < block.top + block.height; y++, pixel += job->cut.width) {
            const Element *line = source_line(call, image, y, local_memory(call, thread));
            if (call->interpolation == NEAREST)
                stretch_line(call, line, pixel, false);
            else
                stretch_line(call, line, pixel, true);
        }
    }
    finish(call, &block, task);
}

static void run_resize(const Call *call, const Step *step) {
    Cut cut = cut_resized(call, call->window.output_height, call->window.output_width);
    list_sources(call);
    run_blocks(&(Job){call, step, cut, step->rows}, resize_task);
}

static void plan_resize_back(Call *call) {
    const Window *window = &call->window;
    plan_resizing(call, cut_resized(call, window->input_height, window->input_width),
                  window->output_height * window->output_width);
}

// Each output hands `share` of its gradient on to the next input, and leaves the rest with its own.
static void shrink_line(const Call *call, const Element *from, Element *to) {
    const Source *sources = column_sources(call);
    int64_t channels = call->channels, stride = call->input_channels,
            inputs = call->window.input_width, outputs = call->window.output_width;
    for (int64_t at = 0; at < channels; at += LANES) {
        Vector handed = splat(0);
        for (int64_t x = 0, reader = 0; x < inputs; x++) {
            Vector total = handed;
            for (handed = splat(0); reader < outputs && sources[reader].first == x; reader++) {
                Vector value = load(from + reader * stride + at);
                // The processor does not foresee reads that skip channels, so fetch a line ahead.
                __builtin_prefetch(from + (reader + outputs) * stride + at, 0, 2);
                total += (1 - sources[reader].share) * value;
                handed += sources[reader].share * value;
            }
            store_up_to(to + x * channels + at, total, channels - at);
        }
    }
}

static void add_line(const Element *line, float share, int64_t length, Element *to) {
    for (int64_t at = 0; share > 0 && at < length; at += LANES)
        store_up_to(to + at, load(to + at) + share * load(line + at), length - at);
}

// Writes the block's lines of one image, from all lines of the gradient that have a share in them.
static void resize_image_back(const Call *call, const Block *block, int64_t image, Element *line) {
    const Window *window = &call->window;
    int64_t length = window->input_width * call->channels, end = block->top + block->height;
    const Element *from = call->input + call->first_channel;
    Element *map = call->output + image * window->input_height * length;
    memset(map + block->top * length, 0, block->height * length * sizeof(Element));
    for (int64_t y = 0; y < window->output_height; y++) {
        Source source = line_sources(call)[y];
        if (source.first + (source.share > 0) < block->top || source.first >= end)
            continue;
        int64_t pixel = (image * window->output_height + y) * window->output_width;
        shrink_line(call, from + pixel * call->input_channels, line);
        if (source.first >= block->top)
            add_line(line, 1 - source.share, length, map + source.first * length);
        if (source.first + 1 < end)
            add_line(line, source.share, length, map + (source.first + 1) * length);
    }
}

static void resize_back_task(const void *context, int64_t task, int thread) {
    const Job *job = context;
    const Call *call = job->call;
    Block block = job_block(job, task);
    for (int64_t image = block.image; image < block.image + block.images; image++)
        resize_image_back(call, &block, image, local_memory(call, thread));
    finish_from(call, call->output + block.first_pixel * call->channels, &block, task);
}

static void run_resize_back(const Call *call, const Step *step) {
    Cut cut = cut_resized(call, call->window.input_height, call->window.input_width);
    list_sources(call);
    run_blocks(&(Job){call, step, cut, step->rows}, resize_back_task);
}
