// A detector's loss: quality focal loss on each cell's classes, and two losses on its box.
#pragma once

#include "learning.cuh"

constexpr float MIN_LENGTH = 1e-3f, ENTROPY_WEIGHT = 1.f / 16;

struct CellTarget {
    Element label, heat, weight, sides[4];
};

// A box's area, and how it moves with a distance across (0) and with one down (1).
struct BoxArea {
    float value, slopes[2];

    INLINE BoxArea(const float *sides) {
        float width = sides[0] + sides[2], height = sides[1] + sides[3];
        value = larger(width, MIN_LENGTH) * larger(height, MIN_LENGTH);
        slopes[0] = width > MIN_LENGTH ? larger(height, MIN_LENGTH) : 0;
        slopes[1] = height > MIN_LENGTH ? larger(width, MIN_LENGTH) : 0;
    }
};

// The softmax over the bins of one side of a box.
struct SideBins {
    const Element *logits;
    float shift, expected = 0, true_place;

    INLINE void read(const Element *from, float true_distance) {
        logits = from;
        float highest = logits[0], total = 0;
        for (int bin = 1; bin < SIDE_BINS; bin++)
            highest = larger(highest, logits[bin]);
        for (int bin = 0; bin < SIDE_BINS; bin++)
            total += expf(logits[bin] - highest);
        shift = highest + logf(total);
        for (int bin = 0; bin < SIDE_BINS; bin++)
            expected += given(bin) * bin;
        true_place = fminf(larger(asinhf(true_distance) / BIN_WIDTH, 0), SIDE_BINS - 1);
    }
    INLINE float given(int bin) const { return expf(logits[bin] - shift); }
    INLINE float wanted(int bin) const { return larger(0, 1 - fabsf(bin - true_place)); }
};

// Returns a cell's loss, and writes its gradient.
INLINE float cell_loss(const Call &call, int cell) {
    const CellTarget &target = reinterpret_cast<const CellTarget *>(call.target)[cell];
    int at = cell * call.channels, classes = call.channels - 4 * SIDE_BINS;
    float sides[4], inner[4], outer[4], factor = call.factor / rows_in_mean(call);
    SideBins bins[4];
    for (int side = 0; side < 4; side++) {
        bins[side].read(call.input + at + classes + side * SIDE_BINS, target.sides[side]);
        sides[side] = sinhf(BIN_WIDTH * bins[side].expected);
        inner[side] = fminf(sides[side], target.sides[side]);
        outer[side] = larger(sides[side], target.sides[side]);
    }
    BoxArea own(sides), shared(inner), hull(outer);
    float both = own.value + BoxArea(target.sides).value - shared.value;
    float iou = shared.value / both, filled = both / hull.value, loss = 2 - iou - filled;
    for (int side = 0; side < 4; side++) {
        const SideBins &each = bins[side];
        bool is_inside = sides[side] < target.sides[side];
        float of_shared = is_inside ? shared.slopes[side % 2] : 0;
        float of_hull = is_inside ? 0 : hull.slopes[side % 2];
        float of_both = own.slopes[side % 2] - of_shared;
        float slope =
            (iou * of_both - of_shared) / both + (filled * of_hull - of_both) / hull.value;
        slope *= BIN_WIDTH * coshf(BIN_WIDTH * each.expected);
        for (int bin = 0; bin < SIDE_BINS; bin++) {
            loss -= ENTROPY_WEIGHT * each.wanted(bin) * (each.logits[bin] - each.shift);
            float gradient = ENTROPY_WEIGHT * (each.given(bin) - each.wanted(bin)) +
                             slope * each.given(bin) * (bin - each.expected);
            if (call.gradient)
                call.gradient[at + classes + side * SIDE_BINS + bin] =
                    factor * target.weight * gradient;
        }
    }
    loss *= target.weight;
    for (int column = 0; column < classes; column++) {
        float logit = call.input[at + column] + CLASS_PRIOR;
        float softplus = larger(logit, 0) + log1pf(expf(-larger(logit, -logit)));
        float given = expf(logit - softplus),
              wanted = column == target.label ? target.heat * iou : 0;
        float error = target.label < 0 ? 0 : given - wanted, entropy = softplus - wanted * logit;
        loss += error * error * entropy;
        if (call.gradient)
            call.gradient[at + column] =
                factor * error * (error * error + 2 * given * (1 - given) * entropy);
    }
    return loss;
}

// A block for each sample.
KERNEL box_loss_rows(const Call call) {
    int row = blockIdx.x, cells = call.size / call.channels;
    double sum = 0;
    for (int cell = threadIdx.x; cell < cells; cell += THREADS)
        sum += cell_loss(call, row * cells + cell);
    sum = reduce<Add>(sum);
    if (threadIdx.x == 0)
        call.losses[row] = call.factor * sum;
}
