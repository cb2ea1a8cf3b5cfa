// A frame is the part of the input that a block of outputs reads. Where it reaches into the
// padding it is copied, with its zeros, so that the kernels never test for an edge.
#pragma once

#include "shapes.h"

typedef struct {
    Window window;
    int64_t channels;
    int64_t spacing_y, spacing_x; // the input's pixels stand this far apart, with zeros between
    bool copied;
    int64_t width;           // in pixels
    Form form;               // of the copy
    int64_t images, partner; // for PAIRS: of all the images, each is paired with one this far on
} Frame;

static int64_t rows_read(const Window *window, int64_t output_rows) {
    return (output_rows - 1) * window->stride_y + (window->kernel_height - 1) * window->dilation_y +
           1;
}

static Frame spaced_frame(Window window, int64_t channels, int64_t spacing_y, int64_t spacing_x) {
    int64_t width = (window.output_width - 1) * window.stride_x +
                    (window.kernel_width - 1) * window.dilation_x + 1;
    bool copied = window.pad_top || window.pad_left || spacing_y * spacing_x > 1 ||
                  width > window.input_width ||
                  rows_read(&window, window.output_height) > window.input_height;
    return (Frame){.window = window,
                   .channels = channels,
                   .spacing_y = spacing_y,
                   .spacing_x = spacing_x,
                   .copied = copied,
                   .width = copied ? width : window.input_width};
}

static Frame input_frame(const Call *call) {
    return spaced_frame(call->window, call->input_channels, 1, 1);
}

// The frame that a product reads: in bfloat16 always a copy, in that `form`.
static Frame factor_frame(const Call *call, Form form) {
    Frame frame = input_frame(call);
    if (call->bfloat16) {
        frame.form = form;
        frame.copied = true;
        // A run of odd length reads one more value, which must not be another image's.
        frame.width += form == HALVES && call->input_channels / call->groups % 2;
    }
    return frame;
}

static int64_t image_elements(const Frame *frame, int64_t output_rows) {
    int64_t rows =
        frame->copied ? rows_read(&frame->window, output_rows) : frame->window.input_height;
    return rows * frame->width * frame->channels;
}

// `local` holds an offset for each pixel of a block, `extra` more offsets, and the copy.
typedef struct {
    int64_t *pixel_offsets, *extra_offsets;
    Element *copy;
} FrameMemory;

static int64_t offset_elements(const Cut *cut, int64_t extra) {
    return round_up(ELEMENTS_IN(int64_t) * (block_pixels(cut) + extra), LINE);
}

static int64_t frame_elements(const Frame *frame, const Cut *cut, int64_t extra) {
    int64_t values = frame->copied ? cut->images * image_elements(frame, cut->band) : 0;
    return offset_elements(cut, extra) + round_up(elements_of(frame->form, values) + LANES, LINE);
}

static void plan_frame(Call *call, const Frame *frame, const Cut *cut, int64_t extra) {
    need_local(call, frame_elements(frame, cut, extra));
}

static FrameMemory frame_memory(const Call *call, int thread, const Cut *cut, int64_t extra) {
    Element *local = local_memory(call, thread);
    return (FrameMemory){(int64_t *)local, (int64_t *)local + block_pixels(cut),
                         local + offset_elements(cut, extra)};
}

INLINE void copy_elements(Element *to, const Element *from, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES)
        store_up_to(to + at, load(from + at), count - at);
}

INLINE void clear_elements(Element *to, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES)
        store_up_to(to + at, splat(0), count - at);
}

// These two may spill into what is written next.
INLINE void put_values(Form form, Element *to, int64_t at, const Element *from, int64_t distance,
                       int64_t count) {
    if (form == HALVES)
        copy_as_halves(value_at(HALVES, to, at), from, count);
    else if (form == PAIRS)
        copy_as_pairs(to + at, from, distance ? from + distance : NULL, count);
    else
        copy_elements(to + at, from, count);
}

INLINE void put_zeros(Form form, Element *to, int64_t at, int64_t count) {
    Vector zeros = splat(0);
    for (int64_t each = 0; each < elements_of(form, count); each += LANES)
        memcpy(value_at(form, to, at) + each, &zeros, sizeof zeros);
}

// `from` is a row of the input, or NULL for a row of padding. Its partner, if any, is `distance`
// on.
static void copy_row(const Frame *frame, const Element *from, int64_t distance, Element *to) {
    Form form = frame->form;
    int64_t channels = frame->channels, pad = frame->window.pad_left, spacing = frame->spacing_x;
    int64_t first = divide_up(larger(0, -pad), spacing);
    int64_t end =
        smaller(frame->window.input_width, divide_up(larger(0, frame->width - pad), spacing));
    if (from && spacing == 1 && first < end) {
        put_zeros(form, to, 0, (first + pad) * channels);
        put_values(form, to, (first + pad) * channels, from + first * channels, distance,
                   (end - first) * channels);
        put_zeros(form, to, (end + pad) * channels, (frame->width - end - pad) * channels);
        return;
    }
    put_zeros(form, to, 0, frame->width * channels);
    for (int64_t x = first; from && x < end; x++)
        copy_elements(to + (x * spacing + pad) * channels, from + x * channels, channels);
}

// The address of the first value that the block's first pixel reads.
static const Element *load_frame(const Frame *frame, const Element *input, const Block *block,
                                 Element *copy) {
    const Window *window = &frame->window;
    int64_t row_elements = window->input_width * frame->channels,
            top = block->top * window->stride_y - window->pad_top;
    input += block->image * window->input_height * row_elements;
    if (!frame->copied)
        return input + top * row_elements;
    Element *to = copy;
    int64_t skipped = window->kernel_height == 1 ? window->stride_y : 1;
    for (int64_t image = 0; image < block->images;
         image++, input += window->input_height * row_elements) {
        bool is_paired = block->image + image + frame->partner < frame->images;
        int64_t distance = is_paired * frame->partner * window->input_height * row_elements;
        for (int64_t y = top; y < top + rows_read(window, block->height);
             y++, to = value_at(frame->form, to, frame->width * frame->channels)) {
            if (skipped > 1 && (y - top) % skipped)
                continue;
            int64_t row = frame->spacing_y == 1  ? y
                          : y % frame->spacing_y ? -1
                                                 : y / frame->spacing_y;
            copy_row(frame,
                     row >= 0 && row < window->input_height ? input + row * row_elements : NULL,
                     distance, to);
        }
    }
    return copy;
}

// Lists the rows of the input that a block reads.
static void expect_frame(Lookahead *ahead, const Call *call, const Frame *frame,
                         const Block *block) {
    const Window *window = &frame->window;
    int64_t height = window->input_height, top = block->top * window->stride_y - window->pad_top;
    int64_t first = smaller(height, larger(0, top) / frame->spacing_y);
    int64_t end = smaller(
        height, divide_up(larger(0, top + rows_read(window, block->height)), frame->spacing_y));
    int64_t row_elements = window->input_width * frame->channels;
    if (block->pixels)
        expect(ahead, call, call->input, (block->image * height + first) * row_elements,
               ((block->image + block->images - 1) * height + end) * row_elements);
}

// Where the first `columns` pixels of each of the block's rows start to read.
static void list_pixels(const Frame *frame, const Block *block, int64_t columns, int64_t *offsets) {
    int64_t step = frame->window.stride_x * frame->channels;
    int64_t row_step = frame->window.stride_y * frame->width * frame->channels,
            image_step = image_elements(frame, block->height);
    for (int64_t image = 0; image < block->images; image++)
        for (int64_t y = 0; y < block->height; y++)
            for (int64_t x = 0; x < columns; x++)
                *offsets++ = image * image_step + y * row_step + x * step;
}

// Where the first `columns` taps of each of the kernel's rows read, from there.
static void list_taps(const Frame *frame, int64_t columns, int64_t *offsets) {
    const Window *window = &frame->window;
    for (int64_t y = 0; y < window->kernel_height; y++)
        for (int64_t x = 0; x < columns; x++)
            *offsets++ =
                (y * window->dilation_y * frame->width + x * window->dilation_x) * frame->channels;
}
