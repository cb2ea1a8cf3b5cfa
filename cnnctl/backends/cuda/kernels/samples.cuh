// Turning stored samples into a batch.
#pragma once

#include "pooling.cuh"

INLINE double read_sample(const void *samples, int dtype, int64_t index) {
    switch (dtype) {
    case UINT8:
        return static_cast<const uint8_t *>(samples)[index];
    case UINT16:
        return static_cast<const uint16_t *>(samples)[index];
    case INT32:
        return static_cast<const int32_t *>(samples)[index];
    case FLOAT32:
        return static_cast<const float *>(samples)[index];
    default:
        return static_cast<const double *>(samples)[index];
    }
}

// Here alone, `mean` and `scale` hold doubles, and `output` may hold labels.
KERNEL gather(const Call call) {
    int index = thread_index(), channel = index % call.channels;
    if (index >= call.count)
        return;
    int64_t row = call.samples->streamed ? index / call.size : call.indices[index / call.size];
    double value =
        read_sample(call.samples->values, call.dtype, row * call.size + index % call.size);
    if (call.mean)
        value = (value - reinterpret_cast<double *>(call.mean)[channel]) *
                reinterpret_cast<double *>(call.scale)[channel];
    if (call.dtype == INT32)
        reinterpret_cast<int32_t *>(call.output)[index] = value;
    else
        call.output[index] = value;
}

struct Augmentation {
    Element y_by_y, y_by_x, y_shift, x_by_y, x_by_x, x_shift;
    Element brightness, contrast;
    Element top, left, bottom, right;

    INLINE bool cuts(Position at) const {
        return at.y >= top && at.y < bottom && at.x >= left && at.x < right;
    }
};

KERNEL augment(const Call call) {
    int index = thread_index(), height = call.input_height, width = call.input_width;
    if (index >= call.count)
        return;
    Position at(index, height, width, call.channels);
    Augmentation change = reinterpret_cast<Augmentation *>(call.settings)[at.sample];
    const Element *picture = call.input + at.sample * call.size + at.channel;
    float y = change.y_by_y * at.y + change.y_by_x * at.x + change.y_shift;
    float x = change.x_by_y * at.y + change.x_by_x * at.x + change.x_shift;
    // With the fill subtracted, whatever lies outside the picture adds nothing.
    float fill = call.fill[at.channel], warped = 0;
    for (int corner = 0; corner < 4; corner++) {
        float row = floorf(y) + corner / 2, column = floorf(x) + corner % 2;
        if (row >= 0 && row < height && column >= 0 && column < width)
            warped += (1 - fabsf(y - row)) * (1 - fabsf(x - column)) *
                      (picture[(int(row) * width + int(column)) * call.channels] - fill);
    }
    call.output[index] =
        change.cuts(at) ? 0 : change.contrast * (change.brightness * warped + fill);
}

// A row of `mixing`.
struct Mixing {
    Element partner, share, top, left, bottom, right, target_share;

    INLINE int other(int row, int rows) const {
        return partner >= 0 && partner < rows ? int(partner) : row;
    }
};

KERNEL mix(const Call call) {
    int index = thread_index();
    if (index >= call.count)
        return;
    Position at(index, call.input_height, call.input_width, call.channels);
    Mixing how = reinterpret_cast<Mixing *>(call.mixing)[at.sample];
    bool boxed = at.y >= how.top && at.y < how.bottom && at.x >= how.left && at.x < how.right;
    float other = call.input[how.other(at.sample, call.rows) * call.size + index % call.size];
    call.output[index] = boxed ? other : how.share * call.input[index] + (1 - how.share) * other;
}
