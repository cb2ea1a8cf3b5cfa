// Each pair of threads is given an equal run of the tasks. One claims them from the front and the
// other from the back, so each tends to meet the same samples in every layer, while they are still
// in its cache. Then they help the other pairs. Tasks are claimed one at a time, so a slow or
// descheduled thread holds up only the task that it has.
#include "thread_pool.h"

#include <math.h>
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

// A pair's unclaimed tasks: the first in the high half, the end in the low half.
typedef struct {
    _Alignas(128) _Atomic uint64_t unclaimed;
} Queue;

struct ThreadPool {
    _Alignas(128) Task *task;
    const void *context;
    _Alignas(128) _Atomic int64_t unfinished;
    _Alignas(128) atomic_int sleepers;
    atomic_bool stopping;
    Bell *bell;
    int threads, started;
    int64_t process; // the generation in which the workers started, or 0 before
    Worker *workers;
    Simulation *simulation; // or NULL
    Queue queues[];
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

static int pair_count(int threads) { return (threads + 1) / 2; }

static void deal_tasks(ThreadPool *pool, int64_t count) {
    uint64_t first = 0, threads = (uint64_t)pool->threads;
    for (uint64_t next = 2; next < threads + 2; next += 2) {
        uint64_t end =
            next < threads ? ((uint64_t)count * next + threads - 1) / threads : (uint64_t)count;
        atomic_store(&pool->queues[next / 2 - 1].unclaimed, first << 32 | end);
        first = end;
    }
}

// Returns the thread's next task, or -1 if there is none.
static int64_t claim_task(ThreadPool *pool, int thread) {
    for (int pairs = pair_count(pool->threads), turn = 0; turn < pairs; turn++) {
        Queue *queue = &pool->queues[(thread / 2 + turn) % pairs];
        for (uint64_t seen = atomic_load(&queue->unclaimed); any_left(seen);) {
            uint64_t rest = thread % 2 ? seen - 1 : seen + (UINT64_C(1) << 32);
            if (atomic_compare_exchange_weak(&queue->unclaimed, &seen, rest))
                return thread % 2 ? (uint32_t)rest : (int64_t)(seen >> 32);
        }
    }
    return -1;
}

static void work(ThreadPool *pool, int thread) {
    int64_t done = 0;
    // The job cannot end before this thread reports, so its fields are safe to read.
    for (int64_t index; (index = claim_task(pool, thread)) >= 0; done++)
        pool->task(pool->context, index, thread);
    if (done)
        atomic_fetch_sub(&pool->unfinished, done);
}

static bool is_wanted(void *argument) {
    const Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    return any_left(atomic_load(&pool->queues[worker->number / 2].unclaimed)) ||
           atomic_load(&pool->stopping);
}

static void wait_until_wanted(Worker *worker) {
    double deadline = seconds_now() + SPIN_SECONDS;
    for (uint32_t turn = 1; turn % 128 || seconds_now() < deadline; turn++) {
        if (is_wanted(worker))
            return;
        spin(turn);
    }
    atomic_fetch_add(&worker->pool->sleepers, 1);
    bell_wait(worker->pool->bell, is_wanted, worker);
    atomic_fetch_sub(&worker->pool->sleepers, 1);
}

static void serve(void *argument) {
    Worker *worker = argument;
    flush_denormals();
    while (!atomic_load(&worker->pool->stopping)) {
        work(worker->pool, worker->number);
        wait_until_wanted(worker);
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
    size_t size = sizeof(ThreadPool) + (size_t)pair_count(threads) * sizeof(Queue);
    ThreadPool *pool = allocate_aligned(_Alignof(ThreadPool), size);
    Worker *workers = calloc(threads, sizeof(Worker));
    if (!pool || !workers) {
        free_aligned(pool);
        free(workers);
        return NULL;
    }
    memset(pool, 0, size);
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

void thread_pool_simulate(ThreadPool *pool, Simulation *simulation) {
    pool->simulation = simulation;
}

double thread_pool_clock(const ThreadPool *pool) {
    return pool->simulation ? thread_seconds() - pool->simulation->saved_seconds : seconds_now();
}

// Returns when the last thread would finish, if the tasks took so many seconds each. `free_at`
// starts as a zero for each thread.
static double finishing_time(ThreadPool *pool, const double *seconds, double *free_at) {
    for (double last = 0;;) {
        int idle = 0;
        for (int thread = 1; thread < pool->threads; thread++)
            idle = free_at[thread] < free_at[idle] ? thread : idle;
        int64_t index = claim_task(pool, idle);
        if (index < 0)
            return last;
        free_at[idle] += seconds[index];
        last = fmax(last, free_at[idle]);
    }
}

// Runs the tasks on the calling thread, and sets the simulation's clock to when the pool's threads
// would have finished them. Returns false if it has no memory for that.
static bool simulate_tasks(ThreadPool *pool, int64_t count, Task *task, const void *context) {
    Simulation *simulation = pool->simulation;
    double start = thread_seconds(), *seconds = calloc(count + pool->threads, sizeof(double));
    if (!seconds)
        return false;
    double before = thread_seconds();
    for (int64_t index = 0; index < count; index++) {
        task(context, index, 0);
        seconds[index] = thread_seconds() - before;
        before += seconds[index];
    }
    deal_tasks(pool, count);
    double taken = finishing_time(pool, seconds, seconds + count) + simulation->barrier_seconds;
    free(seconds);
    simulation->saved_seconds += thread_seconds() - start - taken;
    return true;
}

void parallel_for(ThreadPool *pool, int64_t count, Task *task, const void *context) {
    if (!pool || pool->threads == 1 || count <= 1) {
        for (int64_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    if (pool->simulation && simulate_tasks(pool, count, task, context))
        return;
    if (pool->process != process_generation())
        start_workers(pool);
    pool->task = task;
    pool->context = context;
    atomic_store(&pool->unfinished, count);
    deal_tasks(pool, count);
    wake_sleepers(pool);
    work(pool, 0);
    for (uint32_t turn = 1; atomic_load(&pool->unfinished); turn++)
        spin(turn);
}

static const double PROBE_SECONDS = 3e-6, USUAL_BARRIER_SECONDS = 0.2e-6;

static void probe_task(const void *context, int64_t index, int thread) {
    (void)context, (void)index, (void)thread;
    for (double end = seconds_now() + PROBE_SECONDS; seconds_now() < end;)
        ;
}

// Takes the best of some rounds, since in others the second thread may not have had a core. If it
// never had one, the first ran both tasks, and a usual cost stands in.
double measure_barrier(void) {
    enum { ROUNDS = 100, BARRIERS = 50 };
    ThreadPool *pool = thread_pool_create(2);
    double least = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds_now();
        for (int barrier = 0; barrier < BARRIERS; barrier++)
            parallel_for(pool, 2, probe_task, NULL);
        least = fmin(least, (seconds_now() - start) / BARRIERS - PROBE_SECONDS);
    }
    if (pool)
        thread_pool_destroy(pool);
    return least < PROBE_SECONDS / 2 ? least : USUAL_BARRIER_SECONDS;
}
