// Pools and their transpose, with a thread for each value that is written.
#pragma once

#include "epilogue.cuh"

struct Position {
    int sample, y, x, channel;

    INLINE Position(int index, int height, int width, int channels)
        : sample(index / channels / width / height), y(index / channels / width % height),
          x(index / channels % width), channel(index % channels) {}
};

// Visits each tap of an output's window that is not padding, with the input's value there.
template <typename Visit> INLINE void each_tap(const Call &call, int index, Visit visit) {
    Position at(index, call.output_height, call.output_width, call.channels);
    for (int i = 0; i < call.kernel_height; i++)
        for (int j = 0; j < call.kernel_width; j++) {
            int y = at.y * call.stride_y - call.pad_top + i * call.dilation_y;
            int x = at.x * call.stride_x - call.pad_left + j * call.dilation_x;
            if (y < 0 || y >= call.input_height || x < 0 || x >= call.input_width)
                continue;
            int pixel = (at.sample * call.input_height + y) * call.input_width + x;
            int place = pixel * call.channels + at.channel;
            float value = call.second ? call.input[place] * call.second[place] : call.input[place];
            visit(i * call.kernel_width + j, scale_and_shift(call, at.channel, value));
        }
}

KERNEL max_pool(const Call call) {
    int index = thread_index(), choice = 0;
    if (index >= call.count)
        return;
    float best = minus_infinity();
    each_tap(call, index, [&](int tap, float value) {
        choice = value > best ? tap : choice;
        best = larger(best, value);
    });
    if (call.choices)
        call.choices[index] = choice;
    produce(call, index, best);
}

KERNEL sum_pool(const Call call) {
    int index = thread_index();
    if (index >= call.count)
        return;
    float sum = 0;
    each_tap(call, index, [&](int, float value) { sum += value; });
    produce(call, index, sum * call.factor);
}

// Along one axis, visits each output whose window holds `place`, with the tap that lies there.
template <typename Visit>
INLINE void each_window(int place, int outputs, int taps, int stride, int dilation, Visit visit) {
    for (int output = min(place / stride, outputs - 1); output >= 0; output--) {
        int distance = place - output * stride;
        if (distance >= taps * dilation)
            break;
        if (distance % dilation == 0)
            visit(output, distance / dilation);
    }
}

// Collects from the windows instead of adding to them, which would take atomics.
KERNEL spread(const Call call) {
    int index = thread_index();
    if (index >= call.count)
        return;
    Position at(index, call.input_height, call.input_width, call.channels);
    float sum = 0;
    auto add_line = [&](int y, int i) {
        auto add = [&](int x, int j) {
            int pixel = (at.sample * call.output_height + y) * call.output_width + x;
            int source = pixel * call.channels + at.channel;
            if (!call.choices || call.choices[source] == i * call.kernel_width + j)
                sum += call.input[source];
        };
        each_window(at.x + call.pad_left, call.output_width, call.kernel_width, call.stride_x,
                    call.dilation_x, add);
    };
    each_window(at.y + call.pad_top, call.output_height, call.kernel_height, call.stride_y,
                call.dilation_y, add_line);
    produce(call, index, sum * call.factor);
}
