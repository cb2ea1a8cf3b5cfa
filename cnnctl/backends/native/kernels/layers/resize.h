// Resizing a map, and the transpose of that. Lines are blended first, as flat runs, then columns.
#pragma once

#include "../common/epilogue.h"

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

static void plan_resizing(Call *call, Cut cut, int64_t read_height, int64_t read_width) {
    const Window *window = &call->window;
    NEED(call, input, call->capacity * read_height * read_width * call->channels);
    NEED(call, shared, (window->output_height + window->output_width) * ELEMENTS_IN(Source));
    need_local(call, read_width * call->channels + LANES);
    plan_epilogue(call, cut.height * cut.width, block_count(&cut, call->capacity));
}

static void plan_resize(Call *call) {
    const Window *window = &call->window;
    plan_resizing(call, cut_resized(call, window->output_height, window->output_width),
                  window->input_height, window->input_width);
}

static void plan_resize_back(Call *call) {
    const Window *window = &call->window;
    plan_resizing(call, cut_resized(call, window->input_height, window->input_width),
                  window->output_height, window->output_width);
}

INLINE void stretch_line(const Call *call, const Element *from, Element *to, const bool blends) {
    const Source *sources = column_sources(call);
    int64_t channels = call->channels, width = call->window.output_width;
    Clamp bounds = find_clamp(call);
    for (int64_t x = 0; x < width; x++, to += channels) {
        Source source = sources[x];
        const Element *left = from + source.first * channels;
        const Element *right = source.share > 0 ? left + channels : left;
        for (int64_t at = 0; at < channels; at += LANES) {
            Vector value = load(left + at);
            if (blends)
                value += source.share * (load(right + at) - value);
            store_up_to(to + at, clamp(bounds, value), channels - at);
        }
    }
}

static void resize_line(const Call *call, int64_t image, int64_t y, Element *to, Element *blend) {
    int64_t length = call->window.input_width * call->channels;
    Source source = line_sources(call)[y];
    const Element *line = call->input + (image * call->window.input_height + source.first) * length;
    if (source.share > 0) {
        for (int64_t at = 0; at < length; at += LANES) {
            Vector upper = load(line + at);
            store(blend + at, upper + source.share * (load(line + length + at) - upper));
        }
        line = blend;
    }
    if (call->interpolation == NEAREST)
        stretch_line(call, line, to, false);
    else
        stretch_line(call, line, to, true);
}

// The first output whose source starts at `input` or later.
static int64_t first_reader(const Source *sources, int64_t count, int64_t input) {
    int64_t low = 0, high = count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (sources[middle].first < input)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Each output hands `share` of its gradient on to the next input, and leaves the rest with its own.
static void shrink_line(const Call *call, const Element *from, Element *to) {
    const Source *sources = column_sources(call);
    int64_t channels = call->channels, inputs = call->window.input_width,
            outputs = call->window.output_width;
    Clamp bounds = find_clamp(call);
    for (int64_t at = 0; at < channels; at += LANES) {
        Vector handed = splat(0);
        for (int64_t x = 0, reader = 0; x < inputs; x++) {
            Vector total = handed;
            for (handed = splat(0); reader < outputs && sources[reader].first == x; reader++) {
                Vector value = load(from + reader * channels + at);
                total += (1 - sources[reader].share) * value;
                handed += sources[reader].share * value;
            }
            store_up_to(to + x * channels + at, clamp(bounds, total), channels - at);
        }
    }
}

static void resize_line_back(const Call *call, int64_t image, int64_t y, Element *to,
                             Element *sum) {
    const Source *sources = line_sources(call);
    int64_t height = call->window.output_height,
            length = call->window.output_width * call->channels;
    memset(sum, 0, (length + LANES) * sizeof(Element));
    for (int64_t reader = first_reader(sources, height, y - 1);
         reader < height && sources[reader].first <= y; reader++) {
        const Element *line = call->input + (image * height + reader) * length;
        float share =
            sources[reader].first == y ? 1 - sources[reader].share : sources[reader].share;
        for (int64_t at = 0; share > 0 && at < length; at += LANES)
            store(sum + at, load(sum + at) + share * load(line + at));
    }
    shrink_line(call, sum, to);
}

typedef struct {
    Job job;
    void (*write_line)(const Call *, int64_t image, int64_t y, Element *to, Element *scratch);
} ResizeJob;

static void resize_task(const void *context, int64_t task, int thread) {
    const ResizeJob *resizing = context;
    const Job *job = &resizing->job;
    const Call *call = job->call;
    Block block = job_block(job, task);
    Element *to = call->output + block.first_pixel * call->channels;
    for (int64_t image = block.image; image < block.image + block.images; image++) {
        for (int64_t y = block.top; y < block.top + block.height; y++) {
            resizing->write_line(call, image, y, to, local_memory(call, thread));
            to += job->cut.width * call->channels;
        }
    }
    finish(call, &block, task);
}

static void run_resize(const Call *call, const Step *step) {
    Cut cut = cut_resized(call, call->window.output_height, call->window.output_width);
    ResizeJob resizing = {{call, step, cut, step->rows}, resize_line};
    list_sources(call);
    run_blocks(&resizing.job, resize_task);
}

static void run_resize_back(const Call *call, const Step *step) {
    Cut cut = cut_resized(call, call->window.input_height, call->window.input_width);
    ResizeJob resizing = {{call, step, cut, step->rows}, resize_line_back};
    list_sources(call);
    run_blocks(&resizing.job, resize_task);
}
