// Attention. A task is one head of one row, and takes a panel of queries at a time. Their scores
// lie as [key][query], so they stay in cache and the softmax never adds across lanes.
#pragma once

#include "../convolution/frame.h"
#include "pointwise.h"

// One head's part of a map: `depth` values for each token.
typedef struct {
    Element *values;
    int64_t stride;
} Tokens;

typedef struct {
    int64_t tokens, depth;
    float factor;            // on the scores
    Element *packed;         // a panel of queries, transposed
    Element *shares, *spare; // a panel for each token; going forward, `spare` holds the values
    Element *rounded;        // for both sides of a product in bfloat16; NULL in float
    int64_t first, count;    // the queries in hand
} Head;

static int64_t head_depth(const Call *call) {
    return call->channels / (call->source ? 3 : 1) / call->heads;
}

static bool rounds_factors(const Call *call) { return GAINS_BY_BFLOAT16 && call->bfloat16; }

// The most that one side of a product takes.
static int64_t side_elements(int64_t tokens, int64_t depth) {
    return larger(tokens, PANEL) * larger(PANEL, whole_vectors(depth));
}

static void plan_attention(Call *call) {
    int64_t tokens = row_pixels(call), depth = head_depth(call);
    int64_t elements = call->capacity * tokens * depth * call->heads;
    NEED(call, input, call->source ? elements : 3 * elements);
    NEED_IF_GIVEN(call, source, 3 * elements);
    need_local(call, (depth + tokens) * PANEL +
                         (rounds_factors(call) ? 3 : 1) * side_elements(tokens, depth));
    plan_late_epilogue(call, tokens);
}

static Head start_head(const Call *call, int thread) {
    int64_t tokens = row_pixels(call), depth = head_depth(call);
    Element *local = local_memory(call, thread), *shares = local + depth * PANEL;
    Element *spare = shares + tokens * PANEL;
    return (Head){.tokens = tokens,
                  .depth = depth,
                  .factor = 1 / sqrtf((float)depth),
                  .packed = local,
                  .shares = shares,
                  .spare = spare,
                  .rounded = rounds_factors(call) ? spare + side_elements(tokens, depth) : NULL};
}

// Of a map whose tokens have `parts` parts, such as q, k and v.
static Tokens head_part(const Call *call, int64_t task, Element *map, int parts, int part) {
    int64_t depth = head_depth(call), channels = depth * call->heads;
    map += task / call->heads * row_pixels(call) * parts * channels;
    return (Tokens){map + part * channels + task % call->heads * depth, parts * channels};
}

// Pairs each even one of `count` rows with the next, and gives the elements in a row.
static int64_t pair_rows(Element *to, const Element *from, int64_t stride, int64_t count,
                         int64_t length) {
    for (int64_t row = 0; row < count; row += 2, from += 2 * stride, to += whole_vectors(length))
        copy_as_pairs(to, from, row + 1 < count ? from + stride : NULL, length);
    return whole_vectors(length);
}

// Changes a product of floats into one whose left side is rounded into the head's scratch space.
static void round_left(const Head *head, Product *product) {
    int64_t terms = product->run_length;
    if (product->row_stride == 1 && product->step > 1) {
        product->form = PAIRS;
        product->step =
            pair_rows(head->rounded, product->left, product->step, terms, product->rows);
    } else {
        for (int64_t row = 0; row < product->rows; row++)
            copy_as_halves(value_at(HALVES, head->rounded, row * whole_vectors(terms)),
                           product->left + row * product->row_stride, terms);
        product->form = HALVES;
        product->row_stride = whole_vectors(terms);
    }
    product->left = head->rounded;
    product->run_length = divide_up(terms, 2);
}

static void multiply_tokens(const Head *head, Product product) {
    if (head->rounded) {
        Element *right = head->rounded + side_elements(head->tokens, head->depth);
        product.right_stride = pair_rows(right, product.right, product.right_stride,
                                         product.run_length, product.columns);
        product.right = right;
        round_left(head, &product);
    }
    multiply_unpacked(product);
}

// panel[key][query] = keys[key] · queries[query]
static void compare_tokens(const Head *head, Tokens keys, Tokens queries, Element *panel) {
    Packing packing = {.depth = head->depth,
                       .columns = head->count,
                       .stride = queries.stride,
                       .panel = PANEL,
                       .form = head->rounded ? HALVES : FLOATS,
                       .run = head->depth};
    pack_transposed(&packing, queries.values + head->first * queries.stride, head->packed, 0,
                    head->count);
    Product product = {.left = keys.values,
                       .row_stride = keys.stride,
                       .step = 1,
                       .right = head->packed,
                       .right_stride = whole_vectors(head->count),
                       .result = panel,
                       .result_stride = PANEL,
                       .rows = head->tokens,
                       .columns = head->count,
                       .run_length = head->depth};
    if (head->rounded)
        round_left(head, &product);
    multiply_plain(&product);
}

// result[query] = Σ panel[key][query] values[key]
static void sum_over_keys(const Head *head, const Element *panel, Tokens values, Tokens result) {
    multiply_tokens(head, (Product){.left = panel,
                                    .row_stride = 1,
                                    .step = PANEL,
                                    .right = values.values,
                                    .right_stride = values.stride,
                                    .result = result.values + head->first * result.stride,
                                    .result_stride = result.stride,
                                    .rows = head->count,
                                    .columns = head->depth,
                                    .run_length = head->tokens});
}

// result[key] = Σ panel[key][query] values[query], over this panel and those before it.
static void sum_over_queries(const Head *head, const Element *panel, Tokens values, Tokens result) {
    multiply_tokens(head, (Product){.left = panel,
                                    .row_stride = PANEL,
                                    .step = 1,
                                    .right = values.values + head->first * values.stride,
                                    .right_stride = values.stride,
                                    .result = result.values,
                                    .result_stride = result.stride,
                                    .rows = head->tokens,
                                    .columns = head->depth,
                                    .run_length = head->count,
                                    .accumulate = head->first > 0});
}

INLINE void softmax_over_keys(Element *panel, int64_t tokens, float factor, const int vectors) {
    Vector largest[PANEL_VECTORS], total[PANEL_VECTORS];
    Element *end = panel + tokens * PANEL;
    for (int each = 0; each < vectors; each++) {
        largest[each] = splat(-INFINITY);
        total[each] = splat(0);
    }
    for (Element *at = panel; at < end; at += PANEL)
        for (int each = 0; each < vectors; each++)
            largest[each] = at_least(largest[each], load(at + each * LANES));
    for (Element *at = panel; at < end; at += PANEL) {
        UNROLLED
        for (int each = 0; each < vectors; each++) {
            Vector exponent = (load(at + each * LANES) - largest[each]) * (factor * 1.44269504f);
            Vector power = power_of_two(at_least(splat(-126), exponent));
            store(at + each * LANES, power);
            total[each] += power;
        }
    }
    for (int each = 0; each < vectors; each++)
        total[each] = 1 / total[each];
    for (Element *at = panel; at < end; at += PANEL)
        for (int each = 0; each < vectors; each++)
            store(at + each * LANES, load(at + each * LANES) * total[each]);
}

// Takes the next queries in hand and finds their shares of the keys, unless none are left.
static bool next_shares(Head *head, Tokens queries, Tokens keys) {
    head->first += head->count;
    head->count = smaller(PANEL, head->tokens - head->first);
    if (!head->count)
        return false;
    compare_tokens(head, keys, queries, head->shares);
    if (head->count == PANEL)
        softmax_over_keys(head->shares, head->tokens, head->factor, PANEL_VECTORS);
    else
        for (int64_t at = 0; at < head->count; at += LANES)
            softmax_over_keys(head->shares + at, head->tokens, head->factor, 1);
    return true;
}

static void attention_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    Head head = start_head(call, thread);
    Tokens queries = head_part(call, task, call->input, 3, 0),
           keys = head_part(call, task, call->input, 3, 1),
           values = head_part(call, task, call->input, 3, 2);
    // Where they lie, far apart, the values would share a few of the cache's sets.
    Tokens copy = {head.spare, whole_vectors(head.depth)};
    for (int64_t token = 0; token < head.tokens; token++)
        copy_elements(copy.values + token * copy.stride, values.values + token * values.stride,
                      copy.stride);
    while (next_shares(&head, queries, keys))
        sum_over_keys(&head, head.shares, copy, head_part(call, task, call->output, 1, 0));
}

// Turns the gradient of the shares, in `spare`, into that of the scores.
static void back_through_softmax(const Head *head) {
    for (int64_t query = 0; query < head->count; query += LANES) {
        Vector total = splat(0);
        for (int64_t at = query; at < head->tokens * PANEL; at += PANEL)
            total += load(head->shares + at) * load(head->spare + at);
        for (int64_t at = query; at < head->tokens * PANEL; at += PANEL)
            store(head->spare + at,
                  load(head->shares + at) * (load(head->spare + at) - total) * head->factor);
    }
}

static void attention_back_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    Head head = start_head(call, thread);
    Tokens queries = head_part(call, task, call->source, 3, 0),
           keys = head_part(call, task, call->source, 3, 1),
           values = head_part(call, task, call->source, 3, 2),
           gradient = head_part(call, task, call->input, 1, 0);
    while (next_shares(&head, queries, keys)) {
        compare_tokens(&head, values, gradient, head.spare);
        back_through_softmax(&head);
        sum_over_keys(&head, head.spare, keys, head_part(call, task, call->output, 3, 0));
        sum_over_queries(&head, head.spare, queries, head_part(call, task, call->output, 3, 1));
        sum_over_queries(&head, head.shares, gradient, head_part(call, task, call->output, 3, 2));
    }
}

static void run_heads(const Call *call, const Step *step, Task *task) {
    parallel_for(step->pool, step->rows * call->heads, task, call);
    if (call->activation == IDENTITY && !call->addend && !call->total)
        return;
    // The products have not clamped, so the whole epilogue is a pass over the output.
    Call epilogue = *call;
    epilogue.input = call->output;
    run_pointwise(&epilogue, step);
}

static void run_attention(const Call *call, const Step *step) {
    run_heads(call, step, call->source ? attention_back_task : attention_task);
}
