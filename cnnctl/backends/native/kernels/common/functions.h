// The exponential and its relatives on vectors, each to about 2e-7, and the activations.
#pragma once

#include "vector.h"

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, and a Taylor series for exp(r).
INLINE Vector exponential(Vector x) {
    x = at_most(splat(88), at_least(splat(-88), x));
    const float rounder = 0x1.8p23f; // adding it leaves the nearest integer in the low bits
    Vector biased = x * 1.44269504f + rounder, n = biased - rounder;
    Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Vector series = splat(1.f / 720) * r + 1.f / 120;
    series = ((series * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
    return ((series * r + 1) * r + 1) * (Vector)(((Bits)biased + 127) << 23);
}

// Cheaper than the exponential, for x from -126 to 126. The polynomial is a minimax fit.
INLINE Vector power_of_two(Vector x) {
    const float rounder = 0x1.8p23f + 127; // also adds the exponent's bias
    Vector biased = x + rounder, r = x - (biased - rounder);
    Vector fit = (1.32647425e-3f * r + 9.671518e-3f) * r + 0.0555073376f;
    return (((fit * r + 0.24022242f) * r + 0.693146978f) * r + 1) * (Vector)((Bits)biased << 23);
}

// The same to about 1e-4, for results that are rounded to 8 bits.
INLINE Vector rough_power_of_two(Vector x) {
    const float rounder = 0x1.8p23f + 127;
    Vector biased = x + rounder, r = x - (biased - rounder);
    return (((0.0550891f * r + 0.2426071f) * r + 0.6932764f) * r + 0.9999288f) *
           (Vector)((Bits)biased << 23);
}

// 1 + exp(-x), which is all that a sigmoid needs, so the cheaper power serves.
INLINE Vector sigmoid_divisor(Vector x) {
    return 1 + power_of_two(at_most(splat(126), at_least(splat(-126), x * -1.44269504f)));
}

INLINE Vector sigmoid(Vector x) { return 1 / sigmoid_divisor(x); }

INLINE Vector hyperbolic_tangent(Vector x) {
    // Near zero the closed form cancels, and a series takes over.
    Vector square = x * x;
    Vector series = x + x * square * (square * (square * (-17.f / 315) + 2.f / 15) - 1.f / 3);
    return choose(absolute(x) < 0.2f, series, 1 - 2 / (exponential(x + x) + 1));
}

// log(1 + u) = 2 atanh(u / (2 + u)), for u from 0 to 1.
INLINE Vector log_one_plus(Vector u) {
    Vector s = u / (2 + u), series = splat(0);
    UNROLLED
    for (int power = 13; power > 0; power -= 2)
        series = series * (s * s) + 2.f / (float)power;
    return s * series;
}

// For x of 1 or more, or NaN.
INLINE Vector logarithm(Vector x) {
    Vector exponent = __builtin_convertvector(((Mask)x >> 23) - 127, Vector);
    Vector mantissa = (Vector)(((Mask)x & 0x007FFFFF) | 0x3F800000);
    return choose(x == x, exponent * 0.69314718f + log_one_plus(mantissa - 1), x);
}

INLINE Vector softplus(Vector x) {
    return at_least(splat(0), x) + log_one_plus(exponential(-absolute(x)));
}

// Beyond this distance from 0, the normal distribution has less than 1e-9 left.
INLINE Vector normal_distance(Vector x) { return at_most(splat(6), absolute(x)); }

INLINE Vector normal_density(Vector distance) {
    return power_of_two(distance * distance * -0.72134752f - 1.32574806f);
}

// The probability beyond `distance`. Its logarithm is nearly a parabola; this is a minimax fit.
INLINE Vector normal_tail(Vector distance) {
    Vector fit = (6.46713116e-6f * distance - 3.61820825e-5f) * distance - 4.79471837e-4f;
    fit = ((fit * distance + 7.47755605e-3f) * distance - 0.0527529427f) * distance - 0.459136259f;
    return power_of_two((fit * distance - 1.15111166f) * distance - 1);
}

INLINE Vector gelu_derivative(Vector x) {
    Vector distance = normal_distance(x);
    Vector below = normal_tail(distance) - distance * normal_density(distance);
    return choose(x < 0, below, 1 - below);
}

INLINE Vector hard_sigmoid(Vector x) {
    return at_most(splat(1), at_least(splat(0), x * (1.f / 6) + 0.5f));
}

INLINE Vector activate(int64_t activation, Vector x, float slope) {
    switch (activation) {
    case RELU:
        return at_least(splat(0), x);
    case LEAKY_RELU:
        return choose(x < 0, x * slope, x);
    case RELU6:
        return at_most(splat(6), at_least(splat(0), x));
    case SIGMOID:
        return sigmoid(x);
    case TANH:
        return hyperbolic_tangent(x);
    case GELU:
        return at_least(splat(0), x) - normal_distance(x) * normal_tail(normal_distance(x));
    case SILU:
        return x / sigmoid_divisor(x);
    case HARD_SWISH:
        return x * hard_sigmoid(x);
    case HARD_SIGMOID:
        return hard_sigmoid(x);
    default:
        return x;
    }
}

// `saved` is the activation's input for GELU, SILU and HARD_SWISH, and its output for the others.
INLINE Vector derivative(int64_t activation, Vector saved, float slope) {
    switch (activation) {
    case RELU:
        return choose(saved > 0, splat(1), splat(0));
    case LEAKY_RELU:
        return choose(saved > 0, splat(1), splat(slope));
    case RELU6:
        return choose((saved > 0) & (saved < 6), splat(1), splat(0));
    case SIGMOID:
        return saved * (1 - saved);
    case TANH:
        return 1 - saved * saved;
    case GELU:
        return gelu_derivative(saved);
    case SILU:
        return sigmoid(saved) * (1 + saved * (1 - sigmoid(saved)));
    case HARD_SWISH:
        return choose(absolute(saved) < 3, saved * (1.f / 3) + 0.5f,
                      choose(saved > 0, splat(1), splat(0)));
    case HARD_SIGMOID:
        return choose((saved > 0) & (saved < 1), splat(1.f / 6), splat(0));
    default:
        return splat(1);
    }
}
