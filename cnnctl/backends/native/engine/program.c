#include "program.h"

#include <stdlib.h>

typedef struct {
    const Program *program;
    const Step *step;
    double *seconds; // per thread and instruction, or NULL
} Stream;

static void run_call(const Call *call, const Step *step, double *seconds) {
    double start = seconds ? seconds_now() : 0;
    if (call->algorithm->pack && !call->constant)
        call->algorithm->pack(call, step->pool);
    call->algorithm->run(call, step);
    if (seconds)
        *seconds += seconds_now() - start;
}

static void stream_rows(const void *context, int64_t task, int thread) {
    const Stream *stream = context;
    const Program *program = stream->program;
    int64_t first_row = task * program->stream_rows;
    Step step = *stream->step;
    step.pool = NULL;
    step.position += first_row;
    step.rows -= first_row;
    if (step.rows > program->stream_rows)
        step.rows = program->stream_rows;
    for (int64_t index = program->stream_first; index < program->stream_end; index++) {
        const Instruction *instruction = &program->instructions[index];
        Call call = instruction->call;
        for (int each = 0; each < OPERAND_COUNT; each++) {
            int64_t distance = first_row * instruction->row_strides[each] +
                               thread * instruction->thread_strides[each];
            if (distance)
                set_operand(&call, each, (char *)get_operand(&call, each) + distance);
        }
        run_call(&call, &step,
                 stream->seconds ? &stream->seconds[thread * program->count + index] : NULL);
    }
}

static void run_stream(const Program *program, const Step *step, double *seconds) {
    int64_t threads = thread_pool_threads(program->pool), count = program->count;
    Stream stream = {program, step, seconds ? calloc(threads * count, sizeof(double)) : NULL};
    int64_t tasks = (step->rows + program->stream_rows - 1) / program->stream_rows;
    parallel_for(program->pool, tasks, stream_rows, &stream);
    for (int64_t index = 0; stream.seconds && index < threads * count; index++)
        seconds[index % count] += stream.seconds[index] / (double)threads;
    free(stream.seconds);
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
    uint64_t flags = flush_denormals();
    for (int64_t index = first; index < end && !bad_index; index++) {
        if (index < program->stream_first || index >= program->stream_end)
            run_call(&program->instructions[index].call, &step, seconds ? &seconds[index] : NULL);
        else if (index == program->stream_first)
            run_stream(program, &step, seconds);
    }
    restore_denormals(flags);
    return !bad_index;
}
