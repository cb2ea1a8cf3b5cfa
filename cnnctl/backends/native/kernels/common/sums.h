// Per-channel sums for batch norm and biases. Each task fills a slot, and slots are then merged.
//
// A slot holds its pixel count, then per channel the mean value, the mean partner, and the
// covariance about those means. Centring keeps float32 exact enough when a mean dwarfs the spread.
#pragma once

#include "functions.h"
#include "tasks.h"

static int64_t slot_elements(const Call *call) { return LINE + 3 * round_up(call->channels, LINE); }

static void plan_slots(Call *call, int64_t pixels, int64_t slots) {
    NEED_IF_GIVEN(call, total, call->channels);
    NEED_IF_GIVEN(call, covariance, call->channels);
    NEED_IF_GIVEN(call, partner, call->capacity * pixels * call->channels);
    if (call->total)
        NEED(call, partials, slots * slot_elements(call));
}

typedef enum { TOTAL_ONLY, WITH_ITSELF, WITH_PARTNER } Pairing;

// A block's maps. Given `saved`, its values are not yet final: each gets any `addend` and a ReLU's
// derivative on its way to the sums and to `output`, which spares a pass.
typedef struct {
    const Element *values, *partners, *addend, *saved;
    Element *output;
} Summands;

INLINE Vector final_value(Summands terms, int64_t at) {
    Vector value =
        terms.addend ? load(terms.values + at) + load(terms.addend + at) : load(terms.values + at);
    if (terms.saved) {
        value *= derivative(RELU, load(terms.saved + at), 0);
        store(terms.output + at, value);
    }
    return value;
}

// Adds `count` pixels from `pixel` on, measured from the block's first pixel where it matters.
INLINE void add_pixels(Summands terms, int64_t channels, int64_t pixel, Element *sums,
                       const int count, const Pairing pairing) {
    int64_t stride = round_up(channels, LINE);
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        Vector origin = pairing == TOTAL_ONLY ? splat(0) : load(terms.partners + channel);
        Vector total = splat(0), partner_total = splat(0), product = splat(0);
        int64_t at = pixel * channels + channel;
        UNROLLED
        for (int each = 0; each < count; each++, at = opaque(at + channels)) {
            Vector value =
                pairing == WITH_ITSELF ? final_value(terms, at) - origin : final_value(terms, at);
            Vector partner = pairing == WITH_PARTNER ? load(terms.partners + at) - origin : value;
            total += value;
            partner_total += partner;
            product += value * partner;
        }
        Element *to = sums + channel;
        store(to, load(to) + total);
        if (pairing == WITH_PARTNER)
            store(to + stride, load(to + stride) + partner_total);
        if (pairing != TOTAL_ONLY)
            store(to + 2 * stride, load(to + 2 * stride) + product);
    }
}

INLINE void fill_slot(const Call *call, Summands terms, int64_t pixels, int64_t slot,
                      const Pairing pairing) {
    const Element *partners = terms.partners;
    Element *sums = call->partials + slot * slot_elements(call) + LINE;
    sums[-LINE] = (Element)pixels;
    int64_t channels = call->channels, stride = round_up(channels, LINE), pixel = 0;
    memset(sums, 0, 3 * stride * sizeof(Element));
    for (; pixel + 8 <= pixels; pixel += 8)
        add_pixels(terms, channels, pixel, sums, 8, pairing);
    for (; pixel < pixels; pixel++)
        add_pixels(terms, channels, pixel, sums, 1, pairing);
    float share = 1 / (float)pixels;
    for (Element *to = sums; to < sums + channels; to += LANES, partners += LANES) {
        Vector total = load(to), origin = pairing == TOTAL_ONLY ? splat(0) : load(partners);
        Vector partner_mean = (pairing == WITH_PARTNER ? load(to + stride) : total) * share;
        store(to, pairing == WITH_ITSELF ? total * share + origin : total * share);
        store(to + stride, partner_mean + origin);
        store(to + 2 * stride, load(to + 2 * stride) - total * partner_mean);
    }
}

static void sum_block(const Call *call, const Element *map, const Block *block, int64_t slot) {
    int64_t first = block->first_pixel * call->channels;
    Summands terms = {.values = map + first, .partners = map + first};
    if (!call->covariance) {
        fill_slot(call, terms, block->pixels, slot, TOTAL_ONLY);
    } else if (!call->partner) {
        fill_slot(call, terms, block->pixels, slot, WITH_ITSELF);
    } else {
        terms.partners = call->partner + first;
        fill_slot(call, terms, block->pixels, slot, WITH_PARTNER);
    }
}

typedef struct {
    const Call *call;
    int64_t slots, span; // span: channels per task
} Merge;

static void merge_channels(const void *context, int64_t task, int thread) {
    (void)thread;
    const Merge *merge = context;
    const Call *call = merge->call;
    int64_t stride = round_up(call->channels, LINE),
            end = smaller(call->channels, (task + 1) * merge->span);
    Element *totals = call->total, *covariances = call->covariance;
    for (int64_t first = task * merge->span; first < end; first += LINE) {
        double count = 0, total[LINE] = {0}, partner_total[LINE] = {0}, product[LINE] = {0};
        int64_t width = smaller(LINE, end - first);
        for (int64_t slot = 0; slot < merge->slots; slot++) {
            const Element *sums = call->partials + slot * slot_elements(call);
            const Element *means = sums + LINE + first;
            double pixels = sums[0];
            if (!pixels)
                continue;
            count += pixels;
            for (int lane = 0; lane < LINE; lane++) {
                total[lane] += pixels * means[lane];
                partner_total[lane] += pixels * means[stride + lane];
                product[lane] +=
                    means[2 * stride + lane] + pixels * means[lane] * means[stride + lane];
            }
        }
        for (int64_t lane = 0; lane < width; lane++)
            totals[first + lane] = (Element)total[lane];
        for (int64_t lane = 0; covariances && lane < width; lane++)
            covariances[first + lane] =
                (Element)(product[lane] - total[lane] * partner_total[lane] / fmax(count, 1));
    }
}

static void merge_slots(const Call *call, const Step *step, int64_t slots) {
    if (!call->total)
        return;
    if (step->streamed) {
        // They are merged after the last piece. A short piece leaves some of its slots empty.
        for (int64_t at = slots * slot_elements(call); at < piece_elements(call);
             at += slot_elements(call))
            call->partials[at] = 0;
        return;
    }
    int64_t groups = divide_up(call->channels, LINE);
    Merge merge = {call, slots, LINE * items_per_task(call, groups, 400.0 * (double)slots, groups)};
    parallel_for(step->pool, divide_up(call->channels, merge.span), merge_channels, &merge);
}
