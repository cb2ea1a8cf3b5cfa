// Resizing a map, and the transpose of that, with a thread for each value that is written.
#pragma once

#include "pooling.cuh"

// One axis of a resized map.
struct Axis {
    int64_t inputs, outputs;
    bool blends;

    // Where an output lies among the inputs, in steps of 1 / (2 outputs), which keeps it exact.
    INLINE int64_t place(int64_t output) const {
        if (!blends)
            return output * inputs / outputs * 2 * outputs;
        int64_t middle = (2 * output + 1) * inputs - outputs, last = (inputs - 1) * 2 * outputs;
        return middle < 0 ? 0 : middle > last ? last : middle;
    }

    INLINE int first_source(int output) const { return int(place(output) / (2 * outputs)); }

    // What an output takes of an input.
    INLINE float share(int output, int input) const {
        float distance = float(place(output) - input * 2 * outputs) / float(2 * outputs);
        return larger(0, 1 - fabsf(distance));
    }

    // Only the outputs from the one up to the other can take anything of an input.
    INLINE int readers_start(int input) const { return input ? (input - 1) * outputs / inputs : 0; }
    INLINE int readers_end(int input) const {
        return input + 2 < inputs ? (input + 2) * outputs / inputs + 1 : outputs;
    }
};

INLINE Axis lines_of(const Call &call) {
    return {call.input_height, call.output_height, call.interpolation == BILINEAR};
}

INLINE Axis columns_of(const Call &call) {
    return {call.input_width, call.output_width, call.interpolation == BILINEAR};
}

KERNEL resize(const Call call) {
    int index = thread_index(), height = call.input_height, width = call.input_width;
    if (index >= call.count)
        return;
    Position at(index, call.output_height, call.output_width, call.channels);
    if (at.channel >= call.input_channels) {
        int pixel = index / call.channels;
        produce(call, index, call.second[index - (pixel + 1) * call.input_channels]);
        return;
    }
    Axis lines = lines_of(call), columns = columns_of(call);
    float sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        int y = lines.first_source(at.y) + corner / 2, x = columns.first_source(at.x) + corner % 2;
        float share = lines.share(at.y, y) * columns.share(at.x, x);
        int pixel = (at.sample * height + y) * width + x;
        if (share > 0)
            sum += share * call.input[pixel * call.input_channels + at.channel];
    }
    produce(call, index, sum);
}

KERNEL resize_back(const Call call) {
    int index = thread_index(), height = call.output_height, width = call.output_width;
    if (index >= call.count)
        return;
    Position at(index, call.input_height, call.input_width, call.channels);
    Axis lines = lines_of(call), columns = columns_of(call);
    float sum = 0;
    for (int y = lines.readers_start(at.y); y < lines.readers_end(at.y); y++)
        for (int x = columns.readers_start(at.x); x < columns.readers_end(at.x); x++) {
            float share = lines.share(y, at.y) * columns.share(x, at.x);
            int pixel = (at.sample * height + y) * width + x;
            if (share > 0)
                sum += share *
                       call.input[pixel * call.input_channels + call.first_channel + at.channel];
        }
    produce(call, index, sum);
}
