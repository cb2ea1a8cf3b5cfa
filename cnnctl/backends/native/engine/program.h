// Running a list of calls.
#pragma once

#include "call.h"

// A call, and how its operands move when a thread runs it alone on a few of the rows.
typedef struct {
    Call call;
    int64_t row_strides[OPERAND_COUNT], thread_strides[OPERAND_COUNT];
    // In a stream, each thread takes a piece of the call's `capacity` rows through all the
    // instructions up to this one, so that the maps between them never leave its cache. Else 0.
    int64_t stream_end;
    int cold_count,
        cold[OPERAND_COUNT]; // the shared maps that it is the first in its stream to use
    _Atomic int64_t looks;   // how often the call last looked ahead
} Instruction;

typedef struct {
    Instruction *instructions;
    int64_t count, capacity;
    const Variant *variant;
    ThreadPool *pool;
} Program;

// Packs the constant weights.
void program_pack(const Program *program);

// Runs instructions `first` to `end` - 1, which hold all of a stream or none. If
// `seconds` is given, each instruction's time is stored there. False if an index was out of range.
bool program_run(const Program *program, int64_t first, int64_t end, Step step, double *seconds);
