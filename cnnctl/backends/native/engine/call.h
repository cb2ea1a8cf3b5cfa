// A call: one primitive with its operands and settings, named as in program/primitives.py.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "fields.h" // written at build time, by backends/fields.py
#include "thread_pool.h"

// Kernels may read this many bytes past an operand's end, so that loads need no mask. They never
// write there, and what they read there never reaches a result.
enum { SLACK = 64 };

// After the primitives' operands comes the scratch space that a plan may ask for.
#define ALL_OPERANDS(X)                                                                            \
    OPERANDS(X)                                                                                    \
    X(Element, packed)   /* weights, laid out for the kernel */                                    \
    X(Element, shared)   /* seen by all threads */                                                 \
    X(Element, local)    /* one equal part per thread */                                           \
    X(Element, partials) /* the epilogue's sums, one slot per task */

#define DECLARE_POINTER(type, name) type *name;
#define DECLARE_BYTES(type, name) int64_t name;
#define DECLARE_INTEGER(name) int64_t name;
#define DECLARE_REAL(name) double name;
#define DECLARE_CHOICE(name, ...) int64_t name;

typedef struct {
    WINDOW_FIELDS(DECLARE_INTEGER)
} Window;

typedef struct {
    ALL_OPERANDS(DECLARE_BYTES)
} Needs;

typedef struct {
    const char *at, *end;
} Span;

// Memory to fetch while a kernel computes; kernels/common/lookahead.h says how.
enum { MOST_SPANS = 6 };
typedef struct Lookahead {
    Span current, queue[MOST_SPANS];
    int next, count;
    int64_t lines, pace, looks;
    struct Lookahead *instead;
} Lookahead;

typedef struct Algorithm Algorithm;

typedef struct {
    const Algorithm *algorithm;
    ALL_OPERANDS(DECLARE_POINTER)
    Needs needs;         // in bytes, set by the plan
    const void *samples; // what a Gather reads, which has no slack
    int64_t sample_bytes;
    Lookahead *upcoming; // in a stream, what the calls after this one will find out of cache

    int64_t capacity, threads;
    bool back;        // whether this is a ConvolveBack, which shares algorithms with Convolve
    bool sums_rows;   // whether its output is a sum over the rows, as a WeightGradient's is
    int64_t constant; // whether the weights stay packed between steps
    int64_t size;     // elements per row of the main operand
    Window window;
    INTEGERS(DECLARE_INTEGER)
    CHOICES(DECLARE_CHOICE)
    REALS(DECLARE_REAL)
} Call;

// Kernels take operands by name. The engine treats them all alike, by number.
enum {
    FIRST_SCRATCH = offsetof(Needs, packed) / sizeof(int64_t),
    OPERAND_COUNT = sizeof(Needs) / sizeof(int64_t),
};
extern const char *const operand_names[OPERAND_COUNT];
void *get_operand(const Call *call, int operand);
void set_operand(Call *call, int operand, void *memory);
int64_t needed_bytes(const Call *call, int operand);

typedef struct {
    int64_t rows, number, position, global_rows;
    double learning_rate;
    // In a stream, `rows` are only a piece of the batch, and sums over them stay in `partials`.
    bool streamed;
    int64_t first_row, batch_rows;
    ThreadPool *pool; // NULL runs everything on the calling thread
    atomic_bool *bad_index;
} Step;

struct Algorithm {
    const char *primitive, *name;
    bool (*suits)(const Call *); // NULL suits every call
    void (*plan)(Call *);
    void (*run)(const Call *, const Step *);
    void (*pack)(const Call *, ThreadPool *); // NULL if it has nothing to pack
};

// The kernels, compiled for one instruction set.
typedef struct {
    const char *name;
    const Algorithm *algorithms;     // best first, ending in one without a name
    double (*burn)(int64_t repeats); // runs multiply-adds alone and returns their FLOPs
    void (*collect)(const Call *, const Step *, int64_t pieces); // adds up what a stream left
} Variant;

// The variants that this processor can run, best first, ending in NULL.
const Variant *const *usable_variants(void);
bool gains_by_bfloat16(const Variant *variant);

// Each returns -1 or false for a name that it does not know.
int find_operand(const char *name);
bool set_number(Call *call, const char *name, double value);
bool set_choice(Call *call, const char *name, const char *choice);

// Chooses the algorithm and fills in `needs`. Only the operands' presence matters so far.
bool plan_call(Call *call, const Variant *variant, const char *primitive);

// The distance in `partials` from one piece of a stream to the next, or 0 if the call sums nothing.
int64_t piece_elements(const Call *call);
