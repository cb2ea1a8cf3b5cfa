// All that the engine asks of the operating system.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Thread Thread;
typedef struct Bell Bell; // threads sleep until it rings

// Returns NULL if the system refuses. The thread leaves Ctrl-C to the interpreter.
Thread *thread_start(void (*function)(void *), void *argument);
void thread_join(Thread *thread);
void thread_yield(void);

Bell *bell_create(void);
void bell_destroy(Bell *bell);
// A ring cannot fall between asking `is_awaited` and sleeping. It may also wake for nothing.
void bell_wait(Bell *bell, bool (*is_awaited)(void *), void *argument);
void bell_ring(Bell *bell);

// Never 0, and another in the child of a fork, which has none of its parent's threads.
int64_t process_generation(void);

// `size` is a multiple of `alignment`.
void *allocate_aligned(size_t alignment, size_t size);
void free_aligned(void *memory);

// The bytes of a core's second-level cache that blocks are sized for: 512 KB or 1 MB. The cores of
// a hybrid processor all have at least the latter, so the answer does not depend on which is asked.
int64_t cache_bytes(void);

// Whether this is an Arm processor that has the dot product of bytes.
bool has_arm_dot_product(void);

double seconds_now(void);
// The processor time that the calling thread has used.
double thread_seconds(void);
