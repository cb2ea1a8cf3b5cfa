// Attention with both of its products in 8 bits. It takes a panel of queries at a time, as
// attention.h does. backends/reference/attention.py defines the rounding.
#pragma once

#include "../convolution/int8_factors.h"
#include "attention.h"

static bool suits_int8_attention(const Call *call) {
    return call->int8 && head_depth(call) % (2 * LANES) == 0;
}

// Rounded columns, in rows of `width` elements.
typedef struct {
    Element *bytes, *steps, *totals;
    int64_t width;
} ByteColumns;

// A thread's scratch space, of so many `elements`.
typedef struct {
    int64_t tokens, depth;
    Element *transposed, *shares, *sums, *keys;
    ByteColumns queries, values;
    RowScale *key_scales;
    int64_t elements;
} ByteHead;

// Takes the next elements of the scratch space. Without any, it only counts them.
static Element *take_elements(ByteHead *head, Element *local, int64_t count) {
    int64_t start = head->elements;
    head->elements += round_up(count, LINE);
    return local ? local + start : NULL;
}

static ByteColumns take_columns(ByteHead *head, Element *local, int64_t terms, int64_t width) {
    ByteColumns columns = {.width = width};
    columns.bytes = take_elements(head, local, byte_depth(terms) * width);
    columns.steps = take_elements(head, local, width);
    columns.totals = take_elements(head, local, width);
    return columns;
}

static ByteHead lay_out_head(const Call *call, Element *local) {
    int64_t tokens = row_pixels(call), depth = head_depth(call);
    ByteHead head = {.tokens = tokens, .depth = depth};
    head.transposed = take_elements(&head, local, depth * PANEL);
    head.shares = take_elements(&head, local, round_up(tokens, 8) * PANEL);
    head.sums = take_elements(&head, local, PANEL * PANEL);
    head.keys = take_elements(&head, local, tokens * byte_stride(depth));
    head.key_scales = (RowScale *)take_elements(&head, local, tokens * ELEMENTS_IN(RowScale));
    head.queries = take_columns(&head, local, depth, PANEL);
    head.values = take_columns(&head, local, tokens, depth);
    return head;
}

static void plan_int8_attention(Call *call) {
    plan_attention(call);
    need_local(call, lay_out_head(call, NULL).elements);
}

static void round_tokens(Tokens from, int64_t terms, int64_t count, ByteColumns to) {
    for (int64_t at = 0; at < count; at += LANES) {
        Columns columns = {from.values + at, from.stride, terms, NULL};
        Vector steps = find_steps(&columns);
        store(to.steps + at, steps);
        store(to.totals + at, round_columns(&columns, steps, to.bytes + at, to.width));
    }
}

// shares[key][query] = keys[key] · queries[query], as integers
static void compare_bytes(const ByteHead *head, Tokens queries, int64_t count, Method method) {
    Packing packing = {
        .depth = head->depth, .columns = count, .stride = queries.stride, .panel = PANEL};
    pack_transposed(&packing, queries.values, head->transposed, 0, count);
    round_tokens((Tokens){head->transposed, whole_vectors(count)}, head->depth, count,
                 head->queries);
    multiply_bytes(&(Product){.left = head->keys,
                              .row_stride = byte_stride(head->depth),
                              .step = 1,
                              .right = head->queries.bytes,
                              .right_stride = PANEL,
                              .result = head->shares,
                              .result_stride = PANEL,
                              .rows = head->tokens,
                              .columns = count,
                              .run_length = byte_depth(head->depth)},
                   method);
}

// Turns the scores of some vectors of queries into bytes, four keys to an element, and stores each
// query's sum of them. The running sum is rounded, and not each share, so that the many shares
// below half a step still count.
INLINE void share_in_bytes(const ByteHead *head, int64_t first, Method method, Element *totals,
                           const int vectors) {
    Element *shares = head->shares + first;
    const int64_t tokens = head->tokens;
    Vector largest[PANEL_VECTORS], factors[PANEL_VECTORS], sums[PANEL_VECTORS];
    Bits rounded[PANEL_VECTORS];
    for (int each = 0; each < vectors; each++) {
        largest[each] = splat(-INFINITY);
        sums[each] = load(head->queries.totals + first + each * LANES);
    }
    for (int64_t key = 0; key < tokens; key++) {
        RowScale scale = head->key_scales[key];
        UNROLLED
        for (int each = 0; each < vectors; each++) {
            Element *at = shares + key * PANEL + each * LANES;
            Vector score = scaled_sums(at, scale, sums[each]);
            store(at, score);
            largest[each] = at_least(largest[each], score);
        }
    }
    for (int each = 0; each < vectors; each++) {
        factors[each] = load(head->queries.steps + first + each * LANES) *
                        (1.44269504f / sqrtf((float)head->depth));
        sums[each] = splat(0);
        rounded[each] = (Bits){0};
        for (int64_t key = tokens; key < round_up(tokens, 8); key++)
            store(shares + key * PANEL + each * LANES, splat(-INFINITY));
    }
    uint32_t offsets = 0x01010101u * (uint8_t)byte_offset(method);
    for (int64_t key = 0; key < round_up(tokens, 8); key += 4) {
        UNROLLED
        for (int each = 0; each < vectors; each++) {
            Bits bytes = {0};
            UNROLLED
            for (int term = 0; term < 4; term++) {
                Vector score = load(shares + (key + term) * PANEL + each * LANES);
                Vector exponent = at_least(splat(-126), (score - largest[each]) * factors[each]);
                sums[each] += rough_power_of_two(exponent) * (float)ROW_LEVELS;
                Bits next = (Bits)nearest_integers(sums[each]);
                bytes |= (next - rounded[each]) << 8 * term;
                rounded[each] = next;
            }
            store(shares + key / 4 * PANEL + each * LANES, (Vector)(bytes ^ offsets));
        }
    }
    for (int each = 0; each < vectors; each++)
        store(totals + first + each * LANES, sums[each]);
}

// result[query] = Σ shares[key][query] values[key] / totals[query]
static void sum_bytes_over_keys(const ByteHead *head, const Element *totals, int64_t count,
                                Method method, Tokens result) {
    ByteColumns values = head->values;
    for (int64_t column = 0; column < head->depth; column += PANEL) {
        int64_t columns = smaller(PANEL, head->depth - column);
        multiply_bytes(&(Product){.left = head->shares,
                                  .row_stride = 1,
                                  .step = PANEL,
                                  .right = values.bytes + column,
                                  .right_stride = values.width,
                                  .result = head->sums,
                                  .result_stride = PANEL,
                                  .rows = count,
                                  .columns = columns,
                                  .run_length = byte_depth(head->tokens)},
                       method);
        for (int64_t query = 0; query < count; query++) {
            RowScale scale = {(float)byte_offset(method), 1 / totals[query]};
            const Element *sums = head->sums + query * PANEL;
            for (int64_t at = column; at < column + columns; at += LANES, sums += LANES)
                store(result.values + query * result.stride + at,
                      scaled_sums(sums, scale, load(values.totals + at)) * load(values.steps + at));
        }
    }
}

static void attend_in_bytes(const Call *call, int64_t task, int thread, Method method) {
    ByteHead head = lay_out_head(call, local_memory(call, thread));
    Tokens queries = head_part(call, task, call->input, 3, 0),
           keys = head_part(call, task, call->input, 3, 1),
           result = head_part(call, task, call->output, 1, 0);
    for (int64_t key = 0; key < head.tokens; key++)
        head.key_scales[key] = round_row(keys.values + key * keys.stride, NULL, head.depth, method,
                                         head.keys + key * byte_stride(head.depth));
    round_tokens(head_part(call, task, call->input, 3, 2), head.tokens, head.depth, head.values);
    for (int64_t first = 0; first < head.tokens; first += PANEL) {
        int64_t count = smaller(PANEL, head.tokens - first);
        Element totals[PANEL];
        compare_bytes(&head, queries, count, method);
        if (count == PANEL)
            share_in_bytes(&head, 0, method, totals, PANEL_VECTORS);
        else
            for (int64_t at = 0; at < count; at += LANES)
                share_in_bytes(&head, at, method, totals, 1);
        sum_bytes_over_keys(&head, totals, count, method, result);
        queries.values += count * queries.stride;
        result.values += count * result.stride;
    }
}

static void byte_pairs_task(const void *call, int64_t task, int thread) {
    attend_in_bytes(call, task, thread, BYTE_PAIRS);
}

static void byte_dots_task(const void *call, int64_t task, int thread) {
    attend_in_bytes(call, task, thread, BYTE_DOTS);
}

static void run_int8_attention(const Call *call, const Step *step) {
    run_heads(call, step, byte_pairs_task);
}

static void run_int8_attention_dots(const Call *call, const Step *step) {
    run_heads(call, step, byte_dots_task);
}
