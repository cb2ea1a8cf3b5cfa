// Fetching the next block from memory while this one is being computed.
//
// Kernels work in phases, and without this the memory bus idles while they multiply and the
// multipliers idle while they wait for a map. A kernel lists what it will touch next, says how
// often it will call `look_ahead`, and each call asks for its share of the cache lines. In a
// stream the maps of a call are small, and the engine lists those of the following calls instead.
#pragma once

#include "tasks.h"

// Maps that small are in cache already.
static bool outgrows_cache(const Call *call) {
    return call->needs.input + call->needs.output + call->needs.gradient > cache_bytes();
}

static void expect(Lookahead *ahead, const Call *call, const Element *map, int64_t first,
                   int64_t end) {
    if (!outgrows_cache(call)) {
        ahead->instead = call->upcoming;
    } else if (map && first < end) {
        ahead->queue[ahead->count++] =
            (Span){(const char *)(map + first), (const char *)(map + end)};
        ahead->lines += divide_up(end - first, LINE);
    }
}

// The output from `first` to `end`, and what its epilogue reads.
static void expect_output(Lookahead *ahead, const Call *call, int64_t first, int64_t end) {
    const Element *maps[] = {call->output, call->addend, call->saved, call->partner};
    for (int index = 0; index < 4; index++)
        expect(ahead, call, maps[index], first, end);
}

static void expect_block(Lookahead *ahead, const Call *call, const Block *block) {
    expect_output(ahead, call, block->first_pixel * call->channels,
                  (block->first_pixel + block->pixels) * call->channels);
}

static void set_pace(Lookahead *ahead, int64_t calls) {
    ahead->pace = round_up(divide_up(ahead->lines, larger(calls, 1)), 4);
}

// Fetches a single span of `count` elements, in so many calls.
static Lookahead expect_span(const Element *first, int64_t count, int64_t calls) {
    Lookahead ahead = {.current = {(const char *)first, (const char *)(first + count)},
                       .lines = divide_up(count, LINE)};
    set_pace(&ahead, calls);
    return ahead;
}

INLINE void look_ahead(Lookahead *ahead) {
    if (!ahead)
        return;
    if (ahead->instead)
        (ahead = ahead->instead)->looks++;
    if (ahead->current.at >= ahead->current.end) {
        if (ahead->next == ahead->count)
            return;
        ahead->current = ahead->queue[ahead->next++];
    }
    const char *at = ahead->current.at,
               *end = at + smaller(64 * ahead->pace, ahead->current.end - at);
    ahead->current.at = end;
    for (; at < end; at += 4 * 64) {
        UNROLLED
        for (int line = 0; line < 4; line++)
            __builtin_prefetch(at + 64 * line, 0, 2);
    }
}
