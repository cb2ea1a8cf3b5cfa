// A small pool of threads that share out numbered tasks.
#pragma once

#include <stdint.h>

#include "platform.h"

typedef struct ThreadPool ThreadPool;

// `thread` is below the pool's size and picks scratch space; results never depend on it.
typedef void Task(const void *context, int64_t index, int thread);

// Workers start when first needed, and again after a fork.
ThreadPool *thread_pool_create(int threads);
void thread_pool_destroy(ThreadPool *pool);
int thread_pool_threads(const ThreadPool *pool);

// Runs tasks 0 to count - 1 and returns when all are done. The caller works too.
void parallel_for(ThreadPool *pool, int64_t count, Task *task, const void *context);

// A simulated pool starts no threads. It times each task on the calling thread, and works out how
// long as many cores as it has threads would take.
typedef struct {
    double barrier_seconds; // what it costs to hand out tasks and to wait for them
    double saved_seconds;   // how much sooner those cores would have finished, so far
} Simulation;

void thread_pool_simulate(ThreadPool *pool, Simulation *simulation);
// Measures what a barrier between two real threads costs.
double measure_barrier(void);
// The time in seconds, which for a simulated pool is that of the imagined machine.
double thread_pool_clock(const ThreadPool *pool);

// The task that a thread is likely to take after `index`, so that it can prefetch for it.
static inline int64_t likely_next(int64_t index, int thread) {
    return thread % 2 ? index - 1 : index + 1;
}

// Denormal numbers are a hundred times slower on many processors, and decaying weights make them.
uint64_t flush_denormals(void);
void restore_denormals(uint64_t saved);
