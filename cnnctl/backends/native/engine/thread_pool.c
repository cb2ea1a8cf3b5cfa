// Threads claim tasks one at a time, so a slow or descheduled thread holds up only the task that
// it has. Even threads claim from the front and odd ones from the back: each tends to meet the
// same samples in every layer, while they are still in its cache.
#include "thread_pool.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Long enough to bridge the Python between two steps.
static const double SPIN_SECONDS = 500e-6;

typedef struct {
    ThreadPool *pool;
    Thread *thread;
    int number;
} Worker;

struct ThreadPool {
    // The unclaimed tasks: the first in the high half, the end in the low half.
    _Alignas(128) _Atomic uint64_t unclaimed;
    Task *task;
    const void *context;
    _Alignas(128) _Atomic int64_t unfinished;
    _Alignas(128) atomic_int sleepers;
    atomic_bool stopping;
    Bell *bell;
    int threads, started;
    int64_t process; // the generation in which the workers started, or 0 before
    Worker *workers;
};

#if defined(__x86_64__)
uint64_t flush_denormals(void) {
    uint32_t saved = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(saved | 0x8040);
    return saved;
}
void restore_denormals(uint64_t saved) { __builtin_ia32_ldmxcsr((uint32_t)saved); }
static void relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
void restore_denormals(uint64_t saved) { __asm__ volatile("msr fpcr, %0" : : "r"(saved)); }
uint64_t flush_denormals(void) {
    uint64_t saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    restore_denormals(saved | 1 << 24);
    return saved;
}
static void relax(void) { __asm__ volatile("yield"); }
#else
uint64_t flush_denormals(void) { return 0; }
void restore_denormals(uint64_t saved) { (void)saved; }
static void relax(void) {}
#endif

// Yields now and then, so that waiting costs little when another program wants the core.
static void spin(uint32_t turn) {
    if (turn % 128)
        relax();
    else
        thread_yield();
}

static bool any_left(uint64_t unclaimed) { return unclaimed >> 32 < (uint32_t)unclaimed; }

static void work(ThreadPool *pool, int thread) {
    int64_t done = 0;
    uint64_t seen = atomic_load(&pool->unclaimed);
    while (any_left(seen)) {
        uint64_t rest = thread % 2 ? seen - 1 : seen + (UINT64_C(1) << 32);
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &seen, rest))
            continue;
        // The job cannot end before this thread reports, so its fields are safe to read.
        pool->task(pool->context, thread % 2 ? (uint32_t)rest : (int64_t)(seen >> 32), thread);
        done++;
        seen = atomic_load(&pool->unclaimed);
    }
    if (done)
        atomic_fetch_sub(&pool->unfinished, done);
}

static bool is_wanted(void *argument) {
    ThreadPool *pool = argument;
    return any_left(atomic_load(&pool->unclaimed)) || atomic_load(&pool->stopping);
}

static void wait_until_wanted(ThreadPool *pool) {
    double deadline = seconds_now() + SPIN_SECONDS;
    for (uint32_t turn = 1; turn % 128 || seconds_now() < deadline; turn++) {
        if (is_wanted(pool))
            return;
        spin(turn);
    }
    atomic_fetch_add(&pool->sleepers, 1);
    bell_wait(pool->bell, is_wanted, pool);
    atomic_fetch_sub(&pool->sleepers, 1);
}

static void serve(void *argument) {
    const Worker *worker = argument;
    flush_denormals();
    while (!atomic_load(&worker->pool->stopping)) {
        work(worker->pool, worker->number);
        wait_until_wanted(worker->pool);
    }
}

// If the system refuses some threads, the others do their tasks.
static void start_workers(ThreadPool *pool) {
    pool->process = process_generation();
    atomic_store(&pool->sleepers, 0);
    pool->bell = bell_create(); // after a fork, the old one may be locked for ever
    for (pool->started = 0; pool->bell && pool->started < pool->threads - 1; pool->started++) {
        Worker *worker = &pool->workers[pool->started];
        *worker = (Worker){.pool = pool, .number = pool->started + 1};
        if (!(worker->thread = thread_start(serve, worker)))
            break;
    }
}

static void wake_sleepers(ThreadPool *pool) {
    if (atomic_load(&pool->sleepers))
        bell_ring(pool->bell);
}

ThreadPool *thread_pool_create(int threads) {
    ThreadPool *pool = allocate_aligned(_Alignof(ThreadPool), sizeof(ThreadPool));
    Worker *workers = calloc(threads, sizeof(Worker));
    if (!pool || !workers) {
        free_aligned(pool);
        free(workers);
        return NULL;
    }
    memset(pool, 0, sizeof(ThreadPool));
    pool->threads = threads;
    pool->workers = workers;
    return pool;
}

int thread_pool_threads(const ThreadPool *pool) { return pool->threads; }

void thread_pool_destroy(ThreadPool *pool) {
    if (pool->process == process_generation() && pool->bell) {
        atomic_store(&pool->stopping, true);
        wake_sleepers(pool);
        for (int index = 0; index < pool->started; index++)
            thread_join(pool->workers[index].thread);
        bell_destroy(pool->bell);
    }
    free(pool->workers);
    free_aligned(pool);
}

void parallel_for(ThreadPool *pool, int64_t count, Task *task, const void *context) {
    if (!pool || pool->threads == 1 || count <= 1) {
        for (int64_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    if (pool->process != process_generation())
        start_workers(pool);
    pool->task = task;
    pool->context = context;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, (uint64_t)count);
    wake_sleepers(pool);
    work(pool, 0);
    for (uint32_t turn = 1; atomic_load(&pool->unfinished); turn++)
        spin(turn);
}
