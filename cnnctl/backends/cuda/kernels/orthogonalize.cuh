// Muon's Newton-Schulz iteration. The matrix lies in `output`, and is read upright, so that its
// square is the small one. `partial` holds the next matrix, that square, and a polynomial of it.
#pragma once

#include "reduce.cuh"

struct Upright {
    int height, width, down, across;
    float *next, *square, *polynomial;

    INLINE Upright(const Call &call) {
        int rows = call.count / call.channels;
        height = max(rows, call.channels), width = min(rows, call.channels);
        down = rows < call.channels ? 1 : call.channels;
        across = rows < call.channels ? call.channels : 1;
        next = static_cast<float *>(call.partial);
        square = next + call.count, polynomial = square + width * width;
    }
};

// One block.
KERNEL orthogonal_start(const Call call) {
    float momentum = call.momentum;
    double squares = 0;
    for (int index = threadIdx.x; index < call.count; index += THREADS) {
        float change = call.input[index] * (call.scale ? *call.scale : 1);
        if (call.first) {
            call.first[index] = momentum * call.first[index] + change;
            change += momentum * call.first[index];
        }
        call.output[index] = change;
        squares += double(change) * change;
    }
    float inverse = 1 / (sqrt(reduce<Add>(squares)) + 1e-7);
    for (int index = threadIdx.x; index < call.count; index += THREADS)
        call.output[index] *= inverse;
}

KERNEL orthogonal_square(const Call call) {
    Upright shape(call);
    int y = thread_index() / shape.width, x = thread_index() % shape.width;
    if (y >= shape.width)
        return;
    float sum = 0;
    for (int k = 0; k < shape.height; k++)
        sum += call.output[k * shape.down + y * shape.across] *
               call.output[k * shape.down + x * shape.across];
    shape.square[thread_index()] = sum;
}

KERNEL orthogonal_polynomial(const Call call) {
    const float terms[] = QUINTIC;
    Upright shape(call);
    int index = thread_index(), y = index / shape.width, x = index % shape.width;
    if (y >= shape.width)
        return;
    float sum = 0;
    for (int k = 0; k < shape.width; k++)
        sum += shape.square[y * shape.width + k] * shape.square[k * shape.width + x];
    shape.polynomial[index] = terms[0] * (x == y) + terms[1] * shape.square[index] + terms[2] * sum;
}

KERNEL orthogonal_product(const Call call) {
    Upright shape(call);
    int y = thread_index() / shape.width, x = thread_index() % shape.width;
    if (y >= shape.height)
        return;
    float sum = 0;
    for (int k = 0; k < shape.width; k++)
        sum +=
            call.output[y * shape.down + k * shape.across] * shape.polynomial[k * shape.width + x];
    shape.next[y * shape.down + x * shape.across] = sum;
}

KERNEL orthogonal_keep(const Call call) {
    if (thread_index() < call.count)
        call.output[thread_index()] = Upright(call).next[thread_index()];
}
