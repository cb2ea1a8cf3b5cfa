// Moving masks with their pictures, and the loss against them. Here `size` counts a row's pixels.
#pragma once

#include "learning.cuh"

KERNEL warp_mask(const Call call) {
    int index = thread_index(), height = call.input_height, width = call.input_width;
    if (index >= call.count)
        return;
    Position at(index, height, width, 1);
    Augmentation change = reinterpret_cast<Augmentation *>(call.settings)[at.sample];
    double y = at.y, x = at.x;
    double down = change.y_by_y * y + change.y_by_x * x + change.y_shift + 0.5;
    double across = change.x_by_y * y + change.x_by_x * x + change.x_shift + 0.5;
    bool inside = down >= 0 && down < height && across >= 0 && across < width;
    const Element *mask = call.input + at.sample * call.size;
    call.output[index] =
        inside && !change.cuts(at) ? mask[int(down) * width + int(across)] : VOID_PIXEL;
}

struct PixelScores {
    float logarithm; // of the sum of its logits' powers, once the highest is subtracted
    int winner;
};

// Of one class in one sample. `score` and `size` are the Dice score and its divisor.
struct ClassScores {
    float entropy, score, size;
};

// `partial` holds the scores of each pixel, then those of each class.
INLINE PixelScores *pixel_scores(const Call &call) {
    return static_cast<PixelScores *>(call.partial);
}

INLINE ClassScores *class_scores(const Call &call, int row) {
    return reinterpret_cast<ClassScores *>(pixel_scores(call) + call.count) + row * call.channels;
}

INLINE float log_probability(const Call &call, int pixel, int column) {
    const Element *logits = call.input + pixel * call.channels;
    PixelScores scores = pixel_scores(call)[pixel];
    return logits[column] - logits[scores.winner] - scores.logarithm;
}

INLINE float pixel_target(const Call &call, int pixel, int column) {
    return (call.target[pixel] == column) * (1 - call.smoothing) + call.smoothing / call.channels;
}

INLINE const int32_t *actual_counts(const Call &call, int row) {
    return call.counts + (3 * row + 2) * call.channels;
}

// What the Dice loss of each class in a sample's mask counts for, in pixels.
INLINE float dice_share(const Call &call, int row) {
    int labelled = 0, present = 0;
    for (int column = 0; column < call.channels; column++) {
        labelled += actual_counts(call, row)[column];
        present += actual_counts(call, row)[column] > 0;
    }
    return call.dice * labelled / max(present, 1);
}

KERNEL mask_pixels(const Call call) {
    int pixel = thread_index(), winner = 0;
    if (pixel >= call.count)
        return;
    const Element *logits = call.input + pixel * call.channels;
    for (int column = 1; column < call.channels; column++)
        winner = logits[column] > logits[winner] ? column : winner;
    float powers = 0;
    for (int column = 0; column < call.channels; column++)
        powers += expf(logits[column] - logits[winner]);
    pixel_scores(call)[pixel] = {logf(powers), winner};
    for (int column = 0; call.output && column < call.channels; column++)
        call.output[pixel * call.channels + column] = expf(log_probability(call, pixel, column));
}

// A block for each class of each sample.
KERNEL mask_classes(const Call call) {
    int row = blockIdx.x / call.channels, column = blockIdx.x % call.channels, counts[3] = {};
    double entropy = 0, overlap = 0, predicted = 0;
    for (int pixel = row * call.size + threadIdx.x; pixel < (row + 1) * call.size;
         pixel += THREADS) {
        int label = int(call.target[pixel]);
        if (label >= call.channels)
            continue;
        bool actual = label == column, given = pixel_scores(call)[pixel].winner == column;
        float logarithm = log_probability(call, pixel, column);
        counts[0] += actual && given;
        counts[1] += given;
        counts[2] += actual;
        entropy -=
            (call.weight ? call.weight[label] : 1) * pixel_target(call, pixel, column) * logarithm;
        overlap += actual * expf(logarithm);
        predicted += expf(logarithm);
    }
    for (int &count : counts)
        count = reduce<Add>(count);
    entropy = reduce<Add>(entropy);
    overlap = reduce<Add>(overlap);
    double size = reduce<Add>(predicted) + counts[2] + 1;
    if (threadIdx.x)
        return;
    for (int which = 0; which < 3; which++)
        call.counts[(3 * row + which) * call.channels + column] = counts[which];
    class_scores(call, row)[column] = {float(entropy), float((2 * overlap + 1) / size),
                                       float(size)};
}

KERNEL mask_rows(const Call call) {
    int row = thread_index();
    if (row >= call.rows)
        return;
    double loss = 0, share = dice_share(call, row);
    for (int column = 0; column < call.channels; column++) {
        ClassScores scores = class_scores(call, row)[column];
        loss +=
            scores.entropy + (actual_counts(call, row)[column] ? share * (1 - scores.score) : 0);
    }
    call.losses[row] = loss / call.size;
}

// How a class's probability at a pixel moves the class's Dice loss.
INLINE float dice_slope(const Call &call, int pixel, int column) {
    int row = pixel / call.size;
    ClassScores scores = class_scores(call, row)[column];
    float slope = (scores.score - 2 * (call.target[pixel] == column)) / scores.size;
    return actual_counts(call, row)[column] ? slope : 0;
}

KERNEL mask_gradient(const Call call) {
    int pixel = thread_index();
    if (pixel >= call.count)
        return;
    int label = int(call.target[pixel]);
    bool labelled = label < call.channels;
    float weight = labelled && call.weight ? call.weight[label] : 1, mean_slope = 0;
    float share = dice_share(call, pixel / call.size),
          terms = float(call.size) * rows_in_mean(call);
    for (int column = 0; column < call.channels; column++)
        mean_slope += expf(log_probability(call, pixel, column)) * dice_slope(call, pixel, column);
    for (int column = 0; column < call.channels; column++) {
        float probability = expf(log_probability(call, pixel, column));
        float gradient = weight * (probability - pixel_target(call, pixel, column)) +
                         share * probability * (dice_slope(call, pixel, column) - mean_slope);
        call.gradient[pixel * call.channels + column] = labelled ? gradient / terms : 0;
    }
}
