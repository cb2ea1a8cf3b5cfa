// The one argument of every kernel. A field means what it does in program/primitives.py.
#pragma once

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

constexpr int THREADS = 256;
constexpr float NORM_EPSILON = 1e-5f;

enum Activation { IDENTITY, RELU, LEAKY_RELU, RELU6, SIGMOID, TANH, GELU, SILU };
enum LossKind { CROSS_ENTROPY, BINARY_CROSS_ENTROPY, MEAN_SQUARED_ERROR, SQUARED_ERROR, HUBER };
enum UpdateRule { SGD, ADAM, RMSPROP };
enum SampleType { UINT8, UINT16, INT32, FLOAT32, FLOAT64 };

// What changes between two replays of a graph lies in the card's memory: these two.
struct Step {
    int number, position, global_rows;
    float learning_rate;
};

struct Pool {
    void *samples;
    int streamed; // the batch alone is there, in order
};

// arguments.py reads the structs in this file, so each line is one type and its names.
struct Call {
    Step *step;
    Pool *pool;
    void *partial; // what each part of a split sum comes to
    float *input, *output, *weight, *bias, *scale, *shift, *gradient;
    float *addend, *saved, *total, *covariance, *partner;
    float *running_mean, *running_var, *weight_gradient;
    float *source, *source_total, *source_covariance, *input_total, *input_covariance;
    float *settings, *fill, *target, *losses, *mean, *first, *second;
    int *choices, *indices, *labels;

    // Doubles, since their distance from 1 matters.
    double momentum, square_decay, rate;
    float slope, factor, smoothing, delta, limit, rate_scale, epsilon, weight_decay;
    unsigned key;
    int activation, kind, rule, dtype, decoupled, nesterov;
    int channels, input_channels, filters, groups, pixels, first_channel, second_size;
    int input_height, input_width, output_height, output_width, kernel_height, kernel_width;
    int stride_y, stride_x, pad_top, pad_left, dilation_y, dilation_x;

    int rows;
    int size;  // values per row of the operand that the threads are spread over
    int count; // its values in all
    int parts; // how many pieces a long sum is split into
    int lanes; // how many sums a block takes side by side
};

INLINE int thread_index() { return blockIdx.x * THREADS + threadIdx.x; }

INLINE int divide_up(int count, int size) { return (count + size - 1) / size; }
