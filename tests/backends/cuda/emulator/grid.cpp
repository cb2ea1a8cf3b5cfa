// Runs a kernel's blocks in turn, and a block's threads as fibers from one barrier to the next.
//
// No order of threads is more hostile to a missing barrier than one that runs each to the next
// barrier alone, and `emulator_backwards` gives a second such order to compare with.
#undef _FORTIFY_SOURCE // it takes a jump to another stack for an error

#include "grid.h"

#include "language.h"

#include "all.cu"

#include <setjmp.h>
#include <ucontext.h>

Index blockIdx, threadIdx;
int64_t emulator_backwards;
const size_t ARGUMENT_BYTES = sizeof(Call);

namespace {

struct Fiber {
    jmp_buf state;
    bool at_barrier;
    alignas(16) char stack[33 * 1024];
};

Fiber fibers[THREADS];
jmp_buf scheduler;
void (*running)(Call);
const Call *argument;

// swapcontext would be simpler, but it makes a system call at each switch.
void give_way(bool at_barrier) {
    Fiber &fiber = fibers[threadIdx.x];
    fiber.at_barrier = at_barrier;
    if (!_setjmp(fiber.state))
        _longjmp(scheduler, 1);
}

void serve() {
    for (;;) {
        give_way(false);
        running(*argument);
    }
}

void start(Fiber &fiber) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
    makecontext(&context, serve, 0);
    if (!_setjmp(scheduler))
        setcontext(&context);
}

bool start_all() {
    for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++)
        start(fibers[threadIdx.x]);
    return true;
}

bool resume(Fiber &fiber) {
    if (!_setjmp(scheduler))
        _longjmp(fiber.state, 1);
    return fiber.at_barrier;
}

unsigned in_order(unsigned turn, unsigned count) {
    return emulator_backwards ? count - 1 - turn : turn;
}

bool run_block() {
    for (;;) {
        int waiting = 0;
        for (int turn = 0; turn < THREADS; turn++) {
            threadIdx.x = in_order(turn, THREADS);
            waiting += resume(fibers[threadIdx.x]);
        }
        if (waiting < THREADS)
            return waiting == 0;
    }
}

} // namespace

void __syncthreads() { give_way(true); }

bool run_grid(void *kernel, unsigned blocks, unsigned threads, const void *call) {
    static bool started = start_all();
    running = reinterpret_cast<void (*)(Call)>(kernel);
    argument = static_cast<const Call *>(call);
    bool sound = started && threads == THREADS;
    for (unsigned turn = 0; sound && turn < blocks; turn++) {
        blockIdx.x = in_order(turn, blocks);
        sound = run_block();
    }
    if (!sound)
        start_all();
    return sound;
}
