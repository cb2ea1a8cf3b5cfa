// Asking for memory, and cutting a map into tasks.
//
// A cut depends on the shape, the capacity and the thread count, never on timing, and sums are
// added in task order. So the same run gives the same bits.
#pragma once

#include "vector.h"

enum {
    TASK_CYCLES = 20000,      // less work than this is not worth handing to another thread
    SHORT_TASK_CYCLES = 4000, // once work is shared anyway, this much is worth a further thread
    TASKS_PER_THREAD = 6,
    BLOCK_ELEMENTS = 16384, // what a task writes stays in the second-level cache for its epilogue
};

// A plan says how many values of an operand its kernel will touch.
#define NEED(call, operand, count)                                                                 \
    ((call)->needs.operand = (count) * (int64_t)sizeof *(call)->operand)
#define NEED_IF_GIVEN(call, operand, count) NEED(call, operand, (call)->operand ? (count) : 0)

// The scratch space that one value of another type takes.
#define ELEMENTS_IN(type) ((int64_t)(sizeof(type) / sizeof(Element)))

static void need_local(Call *call, int64_t elements) {
    NEED(call, local, call->threads * round_up(elements + LANES, LINE));
}

static Element *local_memory(const Call *call, int thread) {
    if (!call->local)
        return NULL;
    return call->local + call->needs.local / (int64_t)sizeof(Element) / call->threads * thread;
}

// How many tasks to make of this much work.
static int64_t wanted_tasks(const Call *call, double cycles) {
    int64_t most = call->threads == 1 ? 1 : call->threads * TASKS_PER_THREAD;
    int64_t tasks = larger(1, (int64_t)fmin((double)most, cycles / TASK_CYCLES));
    if (tasks > call->threads)
        return tasks - tasks % call->threads;
    return tasks > 1 ? smaller(call->threads, (int64_t)(cycles / SHORT_TASK_CYCLES)) : 1;
}

// How many of `count` items one task takes, given the cycles of each and a limit.
static int64_t items_per_task(const Call *call, int64_t count, double cycles, int64_t most) {
    int64_t tasks = wanted_tasks(call, (double)count * cycles),
            fitting = divide_up(count, larger(most, 1));
    return larger(1, divide_up(count, fitting > tasks ? round_up(fitting, call->threads) : tasks));
}

// Where part `index` of `parts` nearly equal parts of `count` items starts.
static int64_t part_start(int64_t count, int64_t parts, int64_t index) {
    return count * index / parts;
}

// A batch of maps, cut into bands of one image's rows or into groups of whole images.
typedef struct {
    int64_t height, width;
    int64_t images, band, bands; // images per block; rows per band; bands per image
} Cut;

// One task's part of it, which is always a consecutive run of pixels.
typedef struct {
    int64_t image, images, top, height;
    int64_t first_pixel, pixels;
} Block;

// Blocks of about `pixels`, whose bands are multiples of `unit` rows.
static Cut cut_maps(int64_t height, int64_t width, int64_t pixels, int64_t unit) {
    int64_t bands = divide_up(height, round_up(larger(1, pixels / width), unit));
    int64_t band = smaller(height, round_up(divide_up(height, bands), unit));
    return (Cut){height, width, larger(1, pixels / (height * width)), band,
                 divide_up(height, band)};
}

// The usual cut, for an output of `channels` whose pixels cost `cycles` each.
static Cut cut_output(const Call *call, int64_t height, int64_t width, int64_t channels,
                      double cycles) {
    int64_t count = call->capacity * height * width;
    return cut_maps(height, width, items_per_task(call, count, cycles, BLOCK_ELEMENTS / channels),
                    1);
}

// For work that treats all pixels alike: each counts as an image, so rows are multiplied too.
static Cut cut_pixels(const Call *call, int64_t pixels, int64_t channels, double cycles) {
    int64_t most = larger(BLOCK_ELEMENTS / channels, 32);
    return cut_maps(1, 1, items_per_task(call, call->capacity * pixels, cycles, most), 1);
}

static int64_t block_count(const Cut *cut, int64_t images) {
    return divide_up(images, cut->images) * cut->bands;
}

static int64_t block_pixels(const Cut *cut) { return cut->images * cut->band * cut->width; }

static Block find_block(const Cut *cut, int64_t images, int64_t index) {
    int64_t image = index / cut->bands * cut->images, top = index % cut->bands * cut->band;
    int64_t count = smaller(cut->images, images - image),
            height = smaller(cut->band, cut->height - top);
    return (Block){image,
                   count,
                   top,
                   height,
                   (image * cut->height + top) * cut->width,
                   count * height * cut->width};
}

// The context of most tasks.
typedef struct {
    const Call *call;
    const Step *step;
    Cut cut;
    int64_t images;
} Job;

static Block job_block(const Job *job, int64_t index) {
    return find_block(&job->cut, job->images, index);
}

// The block that a thread will probably take after `task`, or an empty one.
static Block likely_block(const Job *job, int64_t task, int thread) {
    int64_t next = likely_next(task, thread);
    return next >= 0 && next < block_count(&job->cut, job->images) ? job_block(job, next)
                                                                   : (Block){0};
}
