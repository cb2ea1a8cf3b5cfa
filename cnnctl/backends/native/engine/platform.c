#include "platform.h"

#include <stdlib.h>

enum { STACK_BYTES = 8 << 20 }; // as on Linux; macOS would give a sixteenth of it

#if defined(_WIN32)
#include <process.h>
#include <windows.h>

struct Thread {
    HANDLE handle;
    void (*function)(void *), *argument;
};

struct Bell {
    SRWLOCK lock;
    CONDITION_VARIABLE rung;
};

static unsigned WINAPI enter(void *thread) {
    ((Thread *)thread)->function(((Thread *)thread)->argument);
    return 0;
}

static bool launch(Thread *thread) {
    thread->handle = (HANDLE)_beginthreadex(NULL, STACK_BYTES, enter, thread,
                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle;
}

void thread_join(Thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    free(thread);
}

void thread_yield(void) { SwitchToThread(); }

Bell *bell_create(void) { return calloc(1, sizeof(Bell)); } // zeros are how both members start
void bell_destroy(Bell *bell) { free(bell); }

void bell_wait(Bell *bell, bool (*is_awaited)(void *), void *argument) {
    AcquireSRWLockExclusive(&bell->lock);
    if (!is_awaited(argument))
        SleepConditionVariableSRW(&bell->rung, &bell->lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&bell->lock);
}

void bell_ring(Bell *bell) {
    AcquireSRWLockExclusive(&bell->lock);
    WakeAllConditionVariable(&bell->rung);
    ReleaseSRWLockExclusive(&bell->lock);
}

int64_t process_generation(void) { return 1; }

void *allocate_aligned(size_t alignment, size_t size) { return _aligned_malloc(size, alignment); }
void free_aligned(void *memory) { _aligned_free(memory); }

double seconds_now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

struct Thread {
    pthread_t handle;
    void (*function)(void *), *argument;
};

struct Bell {
    pthread_mutex_t lock;
    pthread_cond_t rung;
};

static void *enter(void *thread) {
    ((Thread *)thread)->function(((Thread *)thread)->argument);
    return NULL;
}

static bool launch(Thread *thread) {
    pthread_attr_t settings;
    pthread_attr_init(&settings);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    sigset_t all, saved; // the thread inherits the mask
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int error = pthread_create(&thread->handle, &settings, enter, thread);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_attr_destroy(&settings);
    return !error;
}

void thread_join(Thread *thread) {
    pthread_join(thread->handle, NULL);
    free(thread);
}

void thread_yield(void) { sched_yield(); }

Bell *bell_create(void) {
    Bell *bell = malloc(sizeof(Bell));
    if (bell)
        *bell = (Bell){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return bell;
}

void bell_destroy(Bell *bell) {
    pthread_mutex_destroy(&bell->lock);
    pthread_cond_destroy(&bell->rung);
    free(bell);
}

void bell_wait(Bell *bell, bool (*is_awaited)(void *), void *argument) {
    pthread_mutex_lock(&bell->lock);
    if (!is_awaited(argument))
        pthread_cond_wait(&bell->rung, &bell->lock);
    pthread_mutex_unlock(&bell->lock);
}

void bell_ring(Bell *bell) {
    pthread_mutex_lock(&bell->lock);
    pthread_cond_broadcast(&bell->rung);
    pthread_mutex_unlock(&bell->lock);
}

static int64_t generation = 1;
static void count_fork(void) { generation++; }
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}
int64_t process_generation(void) { return generation; }

void *allocate_aligned(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }
void free_aligned(void *memory) { free(memory); }

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif

Thread *thread_start(void (*function)(void *), void *argument) {
    Thread *thread = malloc(sizeof(Thread));
    if (thread) {
        *thread = (Thread){.function = function, .argument = argument};
        if (launch(thread))
            return thread;
    }
    free(thread);
    return NULL;
}
