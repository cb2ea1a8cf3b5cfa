// The primitives that treat each pixel alone, and batch norm.
#pragma once

#include "epilogue.cuh"

KERNEL pointwise(const Call call) {
    int index = thread_index();
    if (index < call.count)
        produce(call, index, scale_and_shift(call, index % call.channels, call.input[index]));
}

KERNEL multiply(const Call call) {
    int index = thread_index();
    if (index >= call.count)
        return;
    int place = index / call.size * call.second_size + index % call.second_size;
    produce(call, index, call.input[index] * call.second[place]);
}

KERNEL join(const Call call) {
    int index = thread_index(), pixel = index / call.channels, channel = index % call.channels;
    if (index >= call.count)
        return;
    int front = call.input_channels, back = call.channels - front;
    produce(call, index,
            channel < front ? call.input[pixel * front + channel]
                            : call.second[pixel * back + channel - front]);
}

KERNEL slice(const Call call) {
    int index = thread_index(), pixel = index / call.channels, channel = index % call.channels;
    if (index < call.count)
        produce(call, index,
                call.input[pixel * call.input_channels + call.first_channel + channel]);
}

// As in core/randomness.py.
INLINE uint32_t scramble(uint32_t value) {
    value = (value ^ value >> 16) * 0x7FEB352Du;
    value = (value ^ value >> 15) * 0x846CA68Bu;
    return value ^ value >> 16;
}

KERNEL dropout(const Call call) {
    int index = thread_index();
    if (index >= call.count)
        return;
    uint32_t key = scramble(call.key + call.step->number * 0x9E3779B9u);
    uint32_t position = uint32_t(call.step->position) * call.size + index;
    bool kept = scramble(scramble(position + key) ^ key) >= uint32_t(call.rate * 4294967296.0);
    produce(call, index, call.input[index] * kept / float(1 - call.rate));
}

// A thread for each pixel.
KERNEL softmax(const Call call) {
    if (thread_index() >= call.count / call.channels)
        return;
    int begin = thread_index() * call.channels, end = begin + call.channels;
    float sum = 0, largest = minus_infinity();
    if (call.saved) {
        for (int i = begin; i < end; i++)
            sum += call.input[i] * call.saved[i];
        for (int i = begin; i < end; i++)
            call.output[i] = call.saved[i] * (call.input[i] - sum);
        return;
    }
    for (int i = begin; i < end; i++)
        largest = larger(largest, call.input[i]);
    for (int i = begin; i < end; i++)
        sum += expf(call.input[i] - largest);
    for (int i = begin; i < end; i++)
        call.output[i] = expf(call.input[i] - largest) / sum;
}

KERNEL norm_coefficients(const Call call) {
    int channel = thread_index(), count = call.rows * call.pixels;
    if (channel >= call.channels)
        return;
    float mean = call.running_mean[channel], variance = call.running_var[channel];
    if (call.total && count > 0) {
        mean = call.total[channel] / count;
        variance = larger(call.covariance[channel], 0) / count;
    }
    if (call.total && count > 1) {
        float momentum = call.momentum ? call.momentum : 1.0 / (call.step->number + 1);
        float unbiased = variance * count / (count - 1);
        call.running_mean[channel] += momentum * (mean - call.running_mean[channel]);
        call.running_var[channel] += momentum * (unbiased - call.running_var[channel]);
    }
    float scale = call.weight[channel] / sqrtf(variance + call.epsilon);
    call.scale[channel] = scale;
    call.shift[channel] = call.bias[channel] - mean * scale;
}

// Has a thread for each channel at least, since an empty batch has a weight gradient too.
KERNEL norm_back(const Call call) {
    int index = thread_index(), channel = index % call.channels;
    float count = max(call.count / call.channels, 1);
    float inverse = 1 / sqrtf(larger(call.source_covariance[channel], 0) / count + call.epsilon);
    float weight_gradient = call.input_covariance[channel] * inverse;
    if (index < call.channels)
        call.weight_gradient[channel] = weight_gradient;
    if (index >= call.count)
        return;
    float normalised = (call.source[index] - call.source_total[channel] / count) * inverse;
    float through_statistics = (call.input_total[channel] + normalised * weight_gradient) / count;
    produce(call, index, call.weight[channel] * inverse * (call.input[index] - through_statistics));
}
