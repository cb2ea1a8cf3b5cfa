// Running a list of calls.
#pragma once

#include "call.h"

// A call, and how its operands move when a thread runs it alone on a few of the rows.
typedef struct {
    Call call;
    int64_t row_strides[OPERAND_COUNT], thread_strides[OPERAND_COUNT];
} Instruction;

typedef struct {
    Instruction *instructions;
    int64_t count, capacity;
    // Each thread takes `stream_rows` rows at a time through all of these instructions, so that
    // the maps between them never leave its cache.
    int64_t stream_first, stream_end, stream_rows;
    ThreadPool *pool;
} Program;

// Packs the constant weights.
void program_pack(const Program *program);

// Runs instructions `first` to `end` - 1, which hold all of the streamed ones or none. If
// `seconds` is given, each instruction's time is stored there. False if an index was out of range.
bool program_run(const Program *program, int64_t first, int64_t end, Step step, double *seconds);
