// Activations, and what every producer does with a value before it stores it.
#pragma once

#include "call.cuh"

INLINE float minus_infinity() { return __uint_as_float(0xFF800000u); }

// Unlike fmaxf, these let NaN through, so that divergence is seen.
INLINE float larger(float a, float b) { return b > a || b != b ? b : a; }
INLINE float clip(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
INLINE float hard_sigmoid(float x) { return clip(x + 3, 0, 6) / 6; }
INLINE float normal_cdf(float x) { return erfcf(x * -0.70710678f) / 2; }

// These two are not inlined, since most kernels would hold a copy of each.
__device__ __noinline__ float activate(int activation, float slope, float x) {
    switch (activation) {
    case LEAKY_RELU:
        return x < 0 ? x * slope : x;
    case RELU6:
        return clip(x, 0, 6);
    case SIGMOID:
        return sigmoid(x);
    case TANH:
        return tanhf(x);
    case GELU:
        return x * normal_cdf(x);
    case HARD_SWISH:
        return x * hard_sigmoid(x);
    case HARD_SIGMOID:
        return hard_sigmoid(x);
    default:
        return x * sigmoid(x);
    }
}

__device__ __noinline__ float derivative(int activation, float slope, float saved) {
    switch (activation) {
    case LEAKY_RELU:
        return saved > 0 ? 1 : slope;
    case RELU6:
        return saved > 0 && saved < 6;
    case SIGMOID:
        return saved * (1 - saved);
    case TANH:
        return 1 - saved * saved;
    case GELU:
        return normal_cdf(saved) + saved * expf(-saved * saved / 2) * 0.39894228f;
    case HARD_SWISH:
        return fabsf(saved) < 3 ? saved / 3 + 0.5f : saved > 0;
    case HARD_SIGMOID:
        return (saved > 0 && saved < 1) / 6.f;
    default:
        return sigmoid(saved) * (1 + saved * sigmoid(-saved));
    }
}

// Rounds twice, as the reference does, so that both see the same ties in a max pool.
INLINE float scale_and_shift(const Call &call, int channel, float value) {
    if (call.scale)
        value = __fmul_rn(value, call.scale[channel]);
    return call.shift ? value + call.shift[channel] : value;
}

// The epilogue, but for its sums, which sums.cuh takes afterwards.
INLINE void produce(const Call &call, int index, float value) {
    if (call.addend)
        value += call.addend[index];
    if (call.activation == RELU)
        value = call.saved ? value * (call.saved[index] > 0) : larger(value, 0);
    else if (call.activation != IDENTITY)
        value = call.saved ? value * derivative(call.activation, call.slope, call.saved[index])
                           : activate(call.activation, call.slope, value);
    call.output[index] = value;
}
