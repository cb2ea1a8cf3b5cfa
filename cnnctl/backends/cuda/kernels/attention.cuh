// Attention. `partial` holds each head's shares as [key][query] and, going back, after each of
// these squares the gradient of its scores.
#pragma once

#include "epilogue.cuh"

enum { QUERIES, KEYS, VALUES };

struct Head {
    int tokens, width, depth; // width: the channels of q, k or v
    const Element *parts, *gradient;
    float *shares, *to_scores;

    INLINE Head(const Call &call, int row, int head)
        : tokens(call.size / call.channels), width(call.channels / (call.source ? 3 : 1)),
          depth(width / call.heads) {
        parts = (call.source ? call.source : call.input) + row * tokens * 3 * width + head * depth;
        gradient = call.input + row * tokens * width + head * depth;
        int64_t square = int64_t(tokens) * tokens, squares = call.source ? 2 : 1;
        shares = static_cast<float *>(call.partial) + (row * call.heads + head) * squares * square;
        to_scores = shares + square;
    }

    INLINE const Element *part(int which, int token) const {
        return parts + (3 * token + which) * width;
    }
};

INLINE float dot(const float *left, int left_step, const Element *right, int right_step,
                 int count) {
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += left[i * left_step] * right[i * right_step];
    return sum;
}

// A thread for each query of each head.
KERNEL attention_shares(const Call call) {
    int tokens = call.size / call.channels, query = thread_index() % tokens;
    int number = thread_index() / tokens;
    if (number >= call.rows * call.heads)
        return;
    Head head(call, number / call.heads, number % call.heads);
    float *shares = head.shares + query, *to_scores = head.to_scores + query;
    float factor = 1 / sqrtf(head.depth), largest = minus_infinity(), total = 0, mean = 0;
    for (int key = 0; key < tokens; key++) {
        float score = dot(head.part(QUERIES, query), 1, head.part(KEYS, key), 1, head.depth);
        largest = larger(largest, shares[key * tokens] = score);
    }
    for (int key = 0; key < tokens; key++)
        total += shares[key * tokens] = expf((shares[key * tokens] - largest) * factor);
    for (int key = 0; key < tokens; key++)
        shares[key * tokens] /= total;
    if (!call.source)
        return;
    for (int key = 0; key < tokens; key++) {
        to_scores[key * tokens] =
            dot(head.gradient + query * head.width, 1, head.part(VALUES, key), 1, head.depth);
        mean += shares[key * tokens] * to_scores[key * tokens];
    }
    for (int key = 0; key < tokens; key++)
        to_scores[key * tokens] = shares[key * tokens] * (to_scores[key * tokens] - mean) * factor;
}

KERNEL attention(const Call call) {
    int index = thread_index(), depth = call.channels / call.heads;
    if (index >= call.count)
        return;
    Head head(call, index / call.size, index / depth % call.heads);
    produce(call, index,
            dot(head.shares + index % call.size / call.channels, head.tokens,
                head.part(VALUES, 0) + index % depth, 3 * head.width, head.tokens));
}

KERNEL attention_back(const Call call) {
    int index = thread_index(), depth = call.channels / 3 / call.heads;
    if (index >= call.count)
        return;
    Head head(call, index / call.size, index / depth % call.heads);
    int tokens = head.tokens, token = index % call.size / call.channels, at = index % depth;
    int part = index / head.width % 3, step = call.channels;
    float sum;
    if (part == QUERIES)
        sum = dot(head.to_scores + token, tokens, head.part(KEYS, 0) + at, step, tokens);
    else if (part == KEYS)
        sum = dot(head.to_scores + token * tokens, 1, head.part(QUERIES, 0) + at, step, tokens);
    else
        sum = dot(head.shares + token * tokens, 1, head.gradient + at, head.width, tokens);
    produce(call, index, sum);
}
