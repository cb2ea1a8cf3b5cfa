// Filling in a call by the names of its fields, and choosing its algorithm.
#include "call.h"

#include <string.h>

const char *const operand_names[OPERAND_COUNT] = {
    [ADDEND] = "addend",
    [BIAS] = "bias",
    [CHOICES] = "choices",
    [COVARIANCE] = "covariance",
    [FILL] = "fill",
    [FIRST] = "first",
    [GRADIENT] = "gradient",
    [INDICES] = "indices",
    [INPUT] = "input",
    [INPUT_COVARIANCE] = "input_covariance",
    [INPUT_TOTAL] = "input_total",
    [LABELS] = "labels",
    [LOSSES] = "losses",
    [MEAN] = "mean",
    [OUTPUT] = "output",
    [PARTNER] = "partner",
    [RUNNING_MEAN] = "running_mean",
    [RUNNING_VAR] = "running_var",
    [SAVED] = "saved",
    [SCALE] = "scale",
    [SECOND] = "second",
    [SETTINGS] = "settings",
    [SHIFT] = "shift",
    [SOURCE] = "source",
    [SOURCE_COVARIANCE] = "source_covariance",
    [SOURCE_TOTAL] = "source_total",
    [TARGET] = "target",
    [TOTAL] = "total",
    [WEIGHT] = "weight",
    [WEIGHT_GRADIENT] = "weight_gradient",
    [PACKED] = "packed",
    [SHARED] = "shared",
    [LOCAL] = "local",
    [PARTIALS] = "partials",
};

typedef struct {
    const char *name;
    size_t offset;
    const char *choices[9]; // in the order of their enum
} Field;

#define FIELD(field) .name = #field, .offset = offsetof(Call, field)
#define WINDOW_FIELD(field) .name = #field, .offset = offsetof(Call, window.field)

static const Field integers[] = {
    {FIELD(capacity)},
    {FIELD(threads)},
    {FIELD(constant)},
    {FIELD(size)},
    {FIELD(channels)},
    {FIELD(input_channels)},
    {FIELD(filters)},
    {FIELD(groups)},
    {FIELD(pixels)},
    {FIELD(first_channel)},
    {FIELD(second_size)},
    {FIELD(key)},
    {FIELD(decoupled)},
    {FIELD(nesterov)},
    {WINDOW_FIELD(input_height)},
    {WINDOW_FIELD(input_width)},
    {WINDOW_FIELD(output_height)},
    {WINDOW_FIELD(output_width)},
    {WINDOW_FIELD(kernel_height)},
    {WINDOW_FIELD(kernel_width)},
    {WINDOW_FIELD(stride_y)},
    {WINDOW_FIELD(stride_x)},
    {WINDOW_FIELD(pad_top)},
    {WINDOW_FIELD(pad_left)},
    {WINDOW_FIELD(dilation_y)},
    {WINDOW_FIELD(dilation_x)},
    {0},
};

static const Field reals[] = {
    {FIELD(slope)},        {FIELD(factor)},  {FIELD(rate)},         {FIELD(momentum)},
    {FIELD(smoothing)},    {FIELD(delta)},   {FIELD(limit)},        {FIELD(rate_scale)},
    {FIELD(square_decay)}, {FIELD(epsilon)}, {FIELD(weight_decay)}, {0},
};

static const Field choices[] = {
    {FIELD(activation),
     .choices = {"identity", "relu", "leaky_relu", "relu6", "sigmoid", "tanh", "gelu", "silu"}},
    {FIELD(kind), .choices = {"cross_entropy", "binary_cross_entropy", "mean_squared_error",
                              "squared_error", "huber"}},
    {FIELD(rule), .choices = {"sgd", "adam", "rmsprop"}},
    {FIELD(dtype), .choices = {"uint8", "uint16", "int32", "float32", "float64"}},
    {0},
};

static const Field *find_field(const Field *fields, const char *name) {
    for (; fields->name; fields++)
        if (!strcmp(fields->name, name))
            return fields;
    return NULL;
}

int find_operand(const char *name) {
    for (int operand = 0; operand < OPERAND_COUNT; operand++)
        if (!strcmp(operand_names[operand], name))
            return operand;
    return -1;
}

bool set_number(Call *call, const char *name, double value) {
    const Field *integer = find_field(integers, name), *real = find_field(reals, name);
    if (integer)
        *(long *)((char *)call + integer->offset) = (long)value;
    if (real)
        *(double *)((char *)call + real->offset) = value;
    return integer || real;
}

bool set_choice(Call *call, const char *name, const char *choice) {
    const Field *field = find_field(choices, name);
    for (long index = 0; field && field->choices[index]; index++) {
        if (!strcmp(field->choices[index], choice)) {
            *(long *)((char *)call + field->offset) = index;
            return true;
        }
    }
    return false;
}

bool plan_call(Call *call, const Variant *variant, const char *primitive) {
    call->back = !strcmp(primitive, "ConvolveBack");
    for (const Algorithm *each = variant->algorithms; each->primitive; each++) {
        if (!strcmp(each->primitive, primitive) && (!each->suits || each->suits(call))) {
            call->algorithm = each;
            each->plan(call);
            return true;
        }
    }
    return false;
}
