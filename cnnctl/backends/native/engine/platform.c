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

// Windows counts a thread's time in ticks of 16 ms, which are far longer than a task.
double thread_seconds(void) { return seconds_now(); }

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

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double seconds_now(void) { return read_clock(CLOCK_MONOTONIC); }
double thread_seconds(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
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

enum { SMALL_CACHE = 1 << 19, LARGE_CACHE = 1 << 20 };

#if defined(__x86_64__)
#include <cpuid.h>

// Intel's and AMD's processors list their caches in the same form, under different leaves.
static int64_t ask_for_cache(void) {
    static const unsigned leaves[] = {4, 0x8000001d};
    for (int maker = 0; maker < 2; maker++) {
        for (unsigned index = 0; index < 4; index++) {
            unsigned kind = 0, shape = 0, sets = 0, unused;
            __get_cpuid_count(leaves[maker], index, &kind, &shape, &sets, &unused);
            int64_t level = kind >> 5 & 7, ways = (shape >> 22) + 1, line = (shape & 0xfff) + 1;
            if (level == 2)
                return ways * line * (sets + 1) < LARGE_CACHE ? SMALL_CACHE : LARGE_CACHE;
        }
    }
    return LARGE_CACHE;
}
#else
static int64_t ask_for_cache(void) { return LARGE_CACHE; }
#endif

static int64_t cache;
__attribute__((constructor)) static void find_cache(void) { cache = ask_for_cache(); }
int64_t cache_bytes(void) { return cache; }

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

enum { DOT_PRODUCT = 1 << 20 }; // HWCAP_ASIMDDP, which old headers lack

bool has_arm_dot_product(void) { return getauxval(AT_HWCAP) & DOT_PRODUCT; }
#elif defined(__aarch64__) && defined(__APPLE__)
bool has_arm_dot_product(void) { return true; }
#else
bool has_arm_dot_product(void) { return false; }
#endif
