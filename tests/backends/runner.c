// Runs single primitives without Python, so that the kernels can be tested under sanitizers and
// on an emulated processor. Reads the trials that test_native_builds.py writes to stdin, and
// writes each operand's final bytes to stdout.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../cnnctl/backends/native/engine/program.h"

enum { THREADS = 3, CANARY = 0xFF }; // as floats, the slack reads as NaN

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "failed: %s\n", what);
        exit(1);
    }
}

static char *allocate(int64_t bytes) {
    void *memory = NULL;
    require(!posix_memalign(&memory, 64, bytes + SLACK), "allocation");
    return memset(memory, CANARY, bytes + SLACK);
}

static void read_settings(Call *call, int count) {
    char name[64], value[64];
    while (count--) {
        require(scanf("%63s %63s", name, value) == 2, "a setting");
        require(set_choice(call, name, value) || set_number(call, name, atof(value)), name);
    }
}

// Returns the operand, or -1 for the samples.
static int read_operand(Call *call, int64_t sizes[OPERAND_COUNT]) {
    char name[64];
    int64_t bytes;
    require(scanf("%63s %" SCNd64, name, &bytes) == 2 && getchar() == '\n', "an operand");
    int operand = find_operand(name);
    void *memory = operand < 0 ? malloc(bytes) : allocate(bytes);
    require((int64_t)fread(memory, 1, bytes, stdin) == bytes, name);
    if (operand < 0) {
        call->samples = memory;
        call->sample_bytes = bytes;
    } else {
        set_operand(call, operand, memory);
        sizes[operand] = bytes;
    }
    return operand;
}

static void release(Call *call, const int64_t sizes[OPERAND_COUNT]) {
    for (int each = 0; each < OPERAND_COUNT; each++) {
        uint8_t *memory = get_operand(call, each);
        require(needed_bytes(call, each) == sizes[each], "the planned size");
        for (int at = 0; memory && at < SLACK; at++)
            require(memory[sizes[each] + at] == CANARY, "nothing written past the end");
        free(memory);
    }
    free((void *)call->samples);
}

static bool run_trial(const Variant *variant, ThreadPool *pool) {
    char primitive[64];
    int settings, count, order[OPERAND_COUNT];
    int64_t sizes[OPERAND_COUNT] = {0};
    Step step = {0};
    if (scanf("%63s %d %d %" SCNd64 " %" SCNd64 " %lf", primitive, &settings, &count, &step.rows,
              &step.number, &step.learning_rate) != 6)
        return false;
    Instruction instruction = {0};
    Call *call = &instruction.call;
    read_settings(call, settings);
    for (int index = 0; index < count; index++)
        order[index] = read_operand(call, sizes);
    require(plan_call(call, variant, primitive), primitive);
    for (int each = FIRST_SCRATCH; each < OPERAND_COUNT; each++)
        if ((sizes[each] = needed_bytes(call, each)))
            set_operand(call, each, allocate(sizes[each]));

    Program program = {.instructions = &instruction, .count = 1, .pool = pool};
    program_pack(&program);
    require(program_run(&program, 0, 1, step, NULL), "indices in range");
    for (int index = 0; index < count; index++)
        if (order[index] >= 0)
            fwrite(get_operand(call, order[index]), 1, sizes[order[index]], stdout);
    release(call, sizes);
    return true;
}

// The argument is the variant's place among those that this processor runs, best first.
int main(int count, char **arguments) {
    require(count == 2, "one argument");
    ThreadPool *pool = thread_pool_create(THREADS);
    while (run_trial(usable_variants()[atoi(arguments[1])], pool))
        ;
    thread_pool_destroy(pool);
    return 0;
}
