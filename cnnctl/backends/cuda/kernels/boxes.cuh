// A detector's loss: quality focal loss on each cell's classes, and generalised IoU on its box.
#pragma once

#include "learning.cuh"

constexpr float MIN_LENGTH = 1e-3f;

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

// Returns a cell's loss, and writes its gradient.
INLINE float cell_loss(const Call &call, int cell) {
    const CellTarget &target = reinterpret_cast<const CellTarget *>(call.target)[cell];
    int at = cell * call.channels, classes = call.channels - 4;
    float sides[4], stretches[4], inner[4], outer[4], factor = call.factor / rows_in_mean(call);
    for (int side = 0; side < 4; side++) {
        float raw =
            -larger(-MAX_SIDE, -larger(-MAX_SIDE, call.input[at + classes + side] + SIDE_PRIOR));
        sides[side] = (expf(raw) - expf(-raw)) / 2;
        stretches[side] = (expf(raw) + expf(-raw)) / 2;
        inner[side] = -larger(-sides[side], -target.sides[side]);
        outer[side] = larger(sides[side], target.sides[side]);
    }
    BoxArea own(sides), shared(inner), hull(outer);
    float both = own.value + BoxArea(target.sides).value - shared.value;
    float iou = shared.value / both, filled = both / hull.value;
    float loss = target.weight * (2 - iou - filled);
    for (int side = 0; call.gradient && side < 4; side++) {
        bool is_inside = sides[side] < target.sides[side];
        float of_shared = is_inside ? shared.slopes[side % 2] : 0;
        float of_hull = is_inside ? 0 : hull.slopes[side % 2];
        float of_both = own.slopes[side % 2] - of_shared;
        float slope =
            (of_shared - iou * of_both) / both + (of_both - filled * of_hull) / hull.value;
        call.gradient[at + classes + side] = -factor * target.weight * slope * stretches[side];
    }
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
