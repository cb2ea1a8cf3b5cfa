// Filling in a call by the names of its fields, and choosing its algorithm.
#include "call.h"

#include <string.h>

#define OPERAND_NAME(type, field) #field,
#define OPERAND_OFFSETS(type, field) {offsetof(Call, field), offsetof(Call, needs.field)},

const char *const operand_names[OPERAND_COUNT] = {ALL_OPERANDS(OPERAND_NAME)};

static const struct {
    size_t pointer, need;
} offsets[OPERAND_COUNT] = {ALL_OPERANDS(OPERAND_OFFSETS)};

// The pointers have several types, so they are copied as bytes.
void *get_operand(const Call *call, int operand) {
    void *memory;
    memcpy(&memory, (const char *)call + offsets[operand].pointer, sizeof memory);
    return memory;
}

void set_operand(Call *call, int operand, void *memory) {
    memcpy((char *)call + offsets[operand].pointer, &memory, sizeof memory);
}

int64_t needed_bytes(const Call *call, int operand) {
    return *(const int64_t *)((const char *)call + offsets[operand].need);
}

typedef struct {
    const char *name;
    size_t offset;
    const char *const *choices; // in the order of their enum, ending in NULL
} Field;

// clang-format off
#define FIELD(field) {#field, offsetof(Call, field), NULL},
#define WINDOW_FIELD(field) {#field, offsetof(Call, window.field), NULL},
#define CHOICE(field, ...) {#field, offsetof(Call, field), (const char *const[]){__VA_ARGS__, NULL}},

static const Field integers[] = {
    FIELD(capacity) FIELD(threads) FIELD(constant) FIELD(size)
    INTEGERS(FIELD) WINDOW_FIELDS(WINDOW_FIELD) {0},
};
static const Field reals[] = {REALS(FIELD) {0}};
static const Field choices[] = {CHOICES(CHOICE) {0}};
// clang-format on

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
        *(int64_t *)((char *)call + integer->offset) = (int64_t)value;
    if (real)
        *(double *)((char *)call + real->offset) = value;
    return integer || real;
}

bool set_choice(Call *call, const char *name, const char *choice) {
    const Field *field = find_field(choices, name);
    for (int64_t index = 0; field && field->choices[index]; index++) {
        if (!strcmp(field->choices[index], choice)) {
            *(int64_t *)((char *)call + field->offset) = index;
            return true;
        }
    }
    return false;
}

int64_t piece_elements(const Call *call) {
    int64_t bytes = call->sums_rows ? call->needs.output : call->needs.partials;
    return (bytes + 63) / 64 * 64 / (int64_t)sizeof(Element);
}

bool plan_call(Call *call, const Variant *variant, const char *primitive) {
    call->back = !strcmp(primitive, "ConvolveBack");
    call->sums_rows = !strcmp(primitive, "WeightGradient");
    for (const Algorithm *each = variant->algorithms; each->primitive; each++) {
        if (!strcmp(each->primitive, primitive) && (!each->suits || each->suits(call))) {
            call->algorithm = each;
            each->plan(call);
            return true;
        }
    }
    return false;
}
