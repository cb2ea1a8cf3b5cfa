// A call: one primitive with its operands and settings, named as in program/primitives.py.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "pool.h"

// Kernels may read this many bytes past an operand's end, so that loads need no mask. They never
// write there, and what they read there never reaches a result.
enum { SLACK = 64 };

typedef enum {
    ADDEND,
    BIAS,
    CHOICES,
    COVARIANCE,
    FILL,
    FIRST,
    GRADIENT,
    INDICES,
    INPUT,
    INPUT_COVARIANCE,
    INPUT_TOTAL,
    LABELS,
    LOSSES,
    MEAN,
    OUTPUT,
    PARTNER,
    RUNNING_MEAN,
    RUNNING_VAR,
    SAVED,
    SCALE,
    SECOND,
    SETTINGS,
    SHIFT,
    SOURCE,
    SOURCE_COVARIANCE,
    SOURCE_TOTAL,
    TARGET,
    TOTAL,
    WEIGHT,
    WEIGHT_GRADIENT,
    // The rest is scratch space that a plan asks for.
    PACKED,   // weights, laid out for the kernel
    SHARED,   // seen by all threads
    LOCAL,    // one equal part per thread
    PARTIALS, // the epilogue's sums, one slot per task
    OPERAND_COUNT
} Operand;

enum { IDENTITY, RELU, LEAKY_RELU, RELU6, SIGMOID, TANH, GELU, SILU };
enum { CROSS_ENTROPY, BINARY_CROSS_ENTROPY, MEAN_SQUARED_ERROR, SQUARED_ERROR, HUBER };
enum { SGD, ADAM, RMSPROP };
enum { UINT8, UINT16, INT32, FLOAT32, FLOAT64 };

typedef struct {
    long input_height, input_width, output_height, output_width, kernel_height, kernel_width;
    long stride_y, stride_x, pad_top, pad_left, dilation_y, dilation_x;
} Window;

typedef struct Algorithm Algorithm;

typedef struct {
    const Algorithm *algorithm;
    void *operands[OPERAND_COUNT];
    long needs[OPERAND_COUNT]; // in bytes, set by the plan
    const void *samples;       // Gather's pool, which has no slack
    long sample_bytes;

    long capacity, threads;
    bool back;     // whether this is a ConvolveBack, which shares algorithms with Convolve
    long constant; // whether the weights stay packed between steps
    long size;     // elements per row of the main operand
    Window window;
    long channels, input_channels, filters, groups, pixels, first_channel, second_size;
    long activation, kind, rule, dtype, key, decoupled, nesterov;
    double slope, factor, rate, momentum, smoothing, delta, limit;
    double rate_scale, square_decay, epsilon, weight_decay;
} Call;

typedef struct {
    long rows, number, position, global_rows;
    double learning_rate;
    Pool *pool; // NULL runs everything on the calling thread
    atomic_bool *bad_index;
} Step;

struct Algorithm {
    const char *primitive, *name;
    bool (*suits)(const Call *); // NULL suits every call
    void (*plan)(Call *);
    void (*run)(const Call *, const Step *);
    void (*pack)(const Call *, Pool *); // NULL if it has nothing to pack
};

// The kernels, compiled for one instruction set.
typedef struct {
    const char *name;
    const Algorithm *algorithms;  // best first, ending in one without a name
    double (*burn)(long repeats); // runs multiply-adds alone and returns their FLOPs
} Variant;

// The variants that this processor can run, best first, ending in NULL.
const Variant *const *usable_variants(void);

// Each returns -1 or false for a name that it does not know.
int find_operand(const char *name);
bool set_number(Call *call, const char *name, double value);
bool set_choice(Call *call, const char *name, const char *choice);
extern const char *const operand_names[OPERAND_COUNT];

// Chooses the algorithm and fills in `needs`. Only the operands' presence matters so far.
bool plan_call(Call *call, const Variant *variant, const char *primitive);
