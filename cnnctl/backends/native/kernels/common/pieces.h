// Adding up what the pieces of a stream have left in `partials`, in the order of their rows.
#pragma once

#include "../convolution/shapes.h"

static void collect_pieces(const Call *call, const Step *step, int64_t pieces) {
    if (!call->partials)
        return;
    Call whole = *call;
    whole.threads = thread_pool_threads(step->pool);
    whole.shared = call->partials;
    if (call->sums_rows)
        add_slots(&whole, step->pool, pieces, call->size, call->output);
    else
        merge_slots(&whole, step, pieces * piece_elements(call) / slot_elements(call));
}
