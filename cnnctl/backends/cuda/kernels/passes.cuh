// The three passes of a convolution, each as a product of two matrices that are never stored.
//
// For one group of channels, result[row, column] = Σ left[row, term] * right[term, column].
// The left matrix is a map seen through the window: one of its axes counts pixels, the other
// taps and channels, and an entry lies at the sum of a place from each.
#pragma once

#include "call.cuh"

struct Place {
    int offset, y, x;
};

// What lies past the edge of a matrix is treated as padding.
INLINE Place nowhere() { return {0, -(1 << 29), 0}; }

INLINE float read_map(const Call &call, Place place, int height, int width, int channels) {
    if (unsigned(place.y) >= unsigned(height) || unsigned(place.x) >= unsigned(width))
        return 0;
    return call.input[place.offset + (place.y * width + place.x) * channels];
}

struct Pass {
    const Call &call;
    int inputs, filters; // of one group
    int first_input, first_filter;
    int taps;

    INLINE Pass(const Call &call, int group)
        : call(call), inputs(call.input_channels / call.groups),
          filters(call.filters / call.groups), first_input(group * inputs),
          first_filter(group * filters), taps(call.kernel_height * call.kernel_width) {}

    INLINE int output_pixels() const { return call.rows * call.output_height * call.output_width; }

    // Where the window of an output pixel starts in the input.
    INLINE Place window(int pixel) const {
        int line = pixel / call.output_width, sample = line / call.output_height;
        int map = call.input_height * call.input_width * call.input_channels;
        return {sample * map + first_input,
                line % call.output_height * call.stride_y - call.pad_top,
                pixel % call.output_width * call.stride_x - call.pad_left};
    }

    // An entry of [taps, channels], from the start of the window.
    INLINE Place within_window(int entry, int channels) const {
        int tap = entry / channels;
        return {entry % channels, tap / call.kernel_width * call.dilation_y,
                tap % call.kernel_width * call.dilation_x};
    }

    INLINE float left(Place a, Place b) const {
        Place sum = {a.offset + b.offset, a.y + b.y, a.x + b.x};
        return read_map(call, sum, call.input_height, call.input_width, call.input_channels);
    }
};

// The two flags say whether neighbouring terms of a matrix are neighbours in memory.
struct Forward : Pass {
    static constexpr bool LEFT_ALONG_TERMS = true, RIGHT_ALONG_TERMS = false;
    using Pass::Pass;

    INLINE int rows() const { return output_pixels(); }
    INLINE int columns() const { return filters; }
    INLINE int terms() const { return taps * inputs; }
    INLINE Place row_place(int row) const { return window(row); }
    INLINE Place term_place(int term) const { return within_window(term, inputs); }
    INLINE float right(int term, int column) const {
        float weight = call.weight[term * call.filters + first_filter + column];
        return call.scale ? weight * call.scale[first_filter + column] : weight;
    }
};

struct ToWeight : Pass {
    static constexpr bool LEFT_ALONG_TERMS = false, RIGHT_ALONG_TERMS = false;
    using Pass::Pass;

    INLINE int rows() const { return taps * inputs; }
    INLINE int columns() const { return filters; }
    INLINE int terms() const { return output_pixels(); }
    INLINE Place row_place(int row) const { return within_window(row, inputs); }
    INLINE Place term_place(int term) const { return window(term); }
    INLINE float right(int term, int column) const {
        return call.gradient[term * call.filters + first_filter + column];
    }
};

// Here `call.input` is the gradient of the convolution's output.
struct ToInput : Pass {
    static constexpr bool LEFT_ALONG_TERMS = true, RIGHT_ALONG_TERMS = true;
    using Pass::Pass;

    INLINE int rows() const { return call.rows * call.input_height * call.input_width; }
    INLINE int columns() const { return inputs; }
    INLINE int terms() const { return taps * filters; }

    INLINE Place row_place(int row) const {
        int line = row / call.input_width, sample = line / call.input_height;
        int map = call.output_height * call.output_width * call.filters;
        return {sample * map + first_filter, line % call.input_height + call.pad_top,
                row % call.input_width + call.pad_left};
    }

    INLINE Place term_place(int term) const {
        Place place = within_window(term, filters);
        return {place.offset, -place.y, -place.x};
    }

    INLINE float left(Place a, Place b) const {
        Place sum = {a.offset + b.offset, a.y + b.y, a.x + b.x};
        if (call.stride_y > 1 || call.stride_x > 1) {
            if (sum.y % call.stride_y || sum.x % call.stride_x)
                return 0;
            sum = {sum.offset, sum.y / call.stride_y, sum.x / call.stride_x};
        }
        return read_map(call, sum, call.output_height, call.output_width, call.filters);
    }

    INLINE float right(int term, int column) const {
        int tap = term / filters;
        return call.weight[(tap * inputs + column) * call.filters + first_filter + term % filters];
    }
};
