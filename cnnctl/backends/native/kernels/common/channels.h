// Applying per-channel numbers to a map as one flat run, whatever the number of channels.
//
// The numbers are stored with their first LANES repeated at the end. A vector loaded at any
// phase then matches a vector of the map, and no lane is idle even with 1 or 3 channels.
#pragma once

#include "vector.h"

static int64_t wrapped_elements(int64_t channels) { return round_up(channels + LANES, LINE); }

static void wrap_around(Element *numbers, int64_t channels) {
    for (int64_t lane = 0; lane < LANES; lane++)
        numbers[channels + lane] = numbers[lane];
}

// `advance` is LANES % channels.
INLINE int64_t next_phase(int64_t phase, int64_t advance, int64_t channels) {
    // A branch, which is foreseen. A conditional move would have each vector wait for the last.
    phase += advance;
    if (phase >= channels) {
        phase -= channels;
        __asm__ volatile("");
    }
    return phase;
}
