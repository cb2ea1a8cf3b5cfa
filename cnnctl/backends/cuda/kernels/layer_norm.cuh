// Layer norm and its gradients. A first launch leaves each pixel's sums in `partial`.
#pragma once

#include "reduce.cuh"

struct PixelSums {
    float mean, inverse;
    float gradient, slope; // the means of gradient * weight, and of that times the standardised

    INLINE float standardise(float value) const { return (value - mean) * inverse; }
};

INLINE PixelSums &pixel_sums(const Call &call, int pixel) {
    return static_cast<PixelSums *>(call.partial)[pixel];
}

// A thread for each pixel.
KERNEL layer_norm_sums(const Call call) {
    int channels = call.channels, start = thread_index() * channels;
    if (thread_index() >= call.count / channels)
        return;
    const Element *values = (call.source ? call.source : call.input) + start;
    float mean = 0, variance = 0;
    for (int i = 0; i < channels; i++)
        mean += values[i];
    mean /= channels;
    for (int i = 0; i < channels; i++)
        variance += (values[i] - mean) * (values[i] - mean);
    PixelSums sums = {mean, 1 / sqrtf(variance / channels + call.epsilon), 0, 0};
    for (int i = 0; call.source && i < channels; i++) {
        float gradient = call.input[start + i] * call.weight[i] / channels;
        sums.gradient += gradient;
        sums.slope += gradient * sums.standardise(values[i]);
    }
    pixel_sums(call, thread_index()) = sums;
}

KERNEL layer_norm(const Call call) {
    int index = thread_index(), channel = index % call.channels;
    if (index >= call.count)
        return;
    float standard = pixel_sums(call, index / call.channels).standardise(call.input[index]);
    produce(call, index, standard * call.weight[channel] + call.bias[channel]);
}

KERNEL layer_norm_back(const Call call) {
    int index = thread_index();
    if (index >= call.count)
        return;
    PixelSums sums = pixel_sums(call, index / call.channels);
    float gradient = call.input[index] * call.weight[index % call.channels] - sums.gradient;
    produce(call, index,
            sums.inverse * (gradient - sums.standardise(call.source[index]) * sums.slope));
}

// A block for each `lanes` channels.
KERNEL layer_norm_parameters(const Call call) {
    Strand strand(call.lanes, blockIdx.x);
    int channel = strand.lane, pixels = channel < call.channels ? call.count / call.channels : 0;
    double weight = 0, bias = 0;
    for (int pixel = strand.first; pixel < pixels; pixel += strand.stride) {
        int index = pixel * call.channels + channel;
        weight += call.input[index] * pixel_sums(call, pixel).standardise(call.source[index]);
        bias += call.input[index];
    }
    weight = reduce<Add>(weight, call.lanes);
    bias = reduce<Add>(bias, call.lanes);
    if (strand.first || channel >= call.channels)
        return;
    if (call.weight_gradient)
        call.weight_gradient[channel] = weight;
    if (call.bias_gradient)
        call.bias_gradient[channel] = bias;
}
