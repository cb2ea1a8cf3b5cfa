#include "program.h"

#include <float.h>
#include <stdlib.h>

enum { FASTEST_PACE = 64 }; // more lines at once than this would stall the kernel

typedef struct {
    Instruction *instructions;
    int64_t count;
    const Step *step;
    double *seconds; // per thread and instruction, or NULL
} Stream;

// These two time what lies between them, if there is a place for the result.
static void start_timing(const Step *step, double *seconds, int64_t index) {
    if (seconds)
        seconds[index] -= thread_pool_clock(step->pool);
}

static void stop_timing(const Step *step, double *seconds, int64_t index) {
    if (seconds)
        seconds[index] += thread_pool_clock(step->pool);
}

static bool packs_each_step(const Call *call) { return call->algorithm->pack && !call->constant; }

static void pack_changed(const Call *call, ThreadPool *pool) {
    if (packs_each_step(call))
        call->algorithm->pack(call, pool);
}

// Convolutions compute for long enough to fetch the maps of the calls up to the next of them.
static bool looks_ahead(const Call *call) { return call->filters; }

static Lookahead list_upcoming(const Stream *stream, int64_t index, int64_t piece, int thread) {
    Lookahead ahead = {0};
    int64_t rows = stream->instructions->call.capacity, looks = stream->instructions[index].looks;
    const Instruction *next;
    do {
        if (++index == stream->count) {
            index = 0;
            piece = likely_next(piece, thread);
        }
        next = &stream->instructions[index];
        bool exists = piece >= 0 && (piece + 1) * rows <= stream->step->rows;
        for (int each = 0; exists && each < next->cold_count && ahead.count < MOST_SPANS; each++) {
            int64_t bytes = rows * next->row_strides[next->cold[each]];
            const char *at = (char *)get_operand(&next->call, next->cold[each]) + piece * bytes;
            ahead.queue[ahead.count++] = (Span){at, at + bytes};
            ahead.lines += bytes / 64;
        }
    } while (!looks_ahead(&next->call));
    ahead.pace = looks ? (ahead.lines / looks + 4) / 4 * 4 : 0;
    ahead.pace = ahead.pace < FASTEST_PACE ? ahead.pace : FASTEST_PACE;
    return ahead;
}

// The call with its maps from this row on, and with this thread's own scratch.
static inline Call placed_call(const Instruction *instruction, int64_t row, int thread) {
    Call call = instruction->call;
    for (int each = 0; each < OPERAND_COUNT; each++) {
        int64_t distance =
            row * instruction->row_strides[each] + thread * instruction->thread_strides[each];
        if (distance)
            set_operand(&call, each, (char *)get_operand(&call, each) + distance);
    }
    return call;
}

static void run_piece(const void *context, int64_t piece, int thread) {
    const Stream *stream = context;
    int64_t rows = stream->instructions->call.capacity;
    Step step = *stream->step;
    step.pool = NULL;
    step.streamed = true;
    step.first_row = piece * rows;
    step.position += step.first_row;
    step.rows = step.rows - step.first_row < rows ? step.rows - step.first_row : rows;
    for (int64_t index = 0; index < stream->count; index++) {
        Instruction *instruction = &stream->instructions[index];
        Call call = placed_call(instruction, step.first_row, thread);
        if (call.partials)
            call.partials += piece * piece_elements(&call);
        if (call.sums_rows)
            call.output = call.partials;
        Lookahead upcoming;
        if (looks_ahead(&call)) {
            upcoming = list_upcoming(stream, index, piece, thread);
            call.upcoming = &upcoming;
        }
        start_timing(stream->step, stream->seconds, thread * stream->count + index);
        call.algorithm->run(&call, &step);
        stop_timing(stream->step, stream->seconds, thread * stream->count + index);
        if (call.upcoming && step.rows == rows && instruction->looks != upcoming.looks)
            instruction->looks = upcoming.looks;
    }
}

// A stream's calls are planned for one thread, so the threads share out whole calls instead.
static void pack_in_stream(const void *context, int64_t index, int thread) {
    const Stream *stream = context;
    Call call = placed_call(&stream->instructions[index], 0, thread);
    start_timing(stream->step, stream->seconds, thread * stream->count + index);
    pack_changed(&call, NULL);
    stop_timing(stream->step, stream->seconds, thread * stream->count + index);
}

// Divides the time that a stream took among its instructions, by what the threads spent on each.
static void share_time(const Stream *stream, int64_t threads, double taken, double *seconds) {
    double spent = DBL_MIN;
    for (int64_t index = 0; index < threads * stream->count; index++)
        spent += stream->seconds[index];
    for (int64_t index = 0; index < threads * stream->count; index++)
        seconds[index % stream->count] += stream->seconds[index] / spent * taken;
}

static void run_stream(const Program *program, int64_t first, const Step *step, double *seconds) {
    Instruction *instructions = program->instructions;
    int64_t end = instructions[first].stream_end, count = end - first;
    int64_t threads = thread_pool_threads(program->pool), rows = instructions[first].call.capacity;
    // An empty batch is one empty piece, since a call may also write what has no rows.
    int64_t pieces = step->rows ? (step->rows + rows - 1) / rows : 1;
    int changed = 0;
    for (int64_t index = first; index < end; index++)
        changed += packs_each_step(&instructions[index].call);
    Stream stream = {instructions + first, count, step,
                     seconds ? calloc(threads * count, sizeof(double)) : NULL};
    double start = seconds ? thread_pool_clock(step->pool) : 0;
    if (changed)
        parallel_for(changed > 1 ? step->pool : NULL, count, pack_in_stream, &stream);
    parallel_for(step->pool, pieces, run_piece, &stream);
    if (stream.seconds)
        share_time(&stream, threads, thread_pool_clock(step->pool) - start, seconds + first);
    free(stream.seconds);
    for (int64_t index = first; index < end; index++) {
        start_timing(step, seconds, index);
        program->variant->collect(&instructions[index].call, step, pieces);
        stop_timing(step, seconds, index);
    }
}

void program_pack(const Program *program) {
    uint64_t flags = flush_denormals();
    for (int64_t index = 0; index < program->count; index++) {
        const Call *call = &program->instructions[index].call;
        if (call->algorithm->pack && call->constant)
            call->algorithm->pack(call, program->pool);
    }
    restore_denormals(flags);
}

bool program_run(const Program *program, int64_t first, int64_t end, Step step, double *seconds) {
    atomic_bool bad_index = false;
    step.bad_index = &bad_index;
    step.pool = program->pool;
    step.batch_rows = step.rows;
    uint64_t flags = flush_denormals();
    for (int64_t index = first; index < end && !bad_index; index++) {
        const Instruction *instruction = &program->instructions[index];
        if (instruction->stream_end) {
            run_stream(program, index, &step, seconds);
            index = instruction->stream_end - 1;
            continue;
        }
        start_timing(&step, seconds, index);
        pack_changed(&instruction->call, step.pool);
        instruction->call.algorithm->run(&instruction->call, &step);
        stop_timing(&step, seconds, index);
    }
    restore_denormals(flags);
    return !bad_index;
}
