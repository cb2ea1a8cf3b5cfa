// A detector's loss: quality focal loss on each cell's classes, and two losses on its box.
#pragma once

#include "loss.h"

#define MIN_LENGTH 1e-3f
#define ENTROPY_WEIGHT (1.f / 16)
enum { SIDES = 4, BOX_CHANNELS = SIDES * SIDE_BINS, CELLS_IN_TASK = 256 };

typedef struct {
    Element label, heat, weight, sides[SIDES];
} CellTarget;

// A box's area, and how it moves with the distance to each side.
typedef struct {
    float value, slopes[SIDES];
} Area;

static int64_t row_cell_tasks(const Call *call) {
    return divide_up(row_pixels(call), CELLS_IN_TASK);
}

static void plan_box_loss(Call *call) {
    NEED(call, input, call->capacity * call->size);
    NEED(call, target, call->capacity * row_pixels(call) * ELEMENTS_IN(CellTarget));
    NEED(call, losses, call->capacity);
    NEED(call, mean, 1);
    NEED_IF_GIVEN(call, gradient, call->capacity * call->size);
    NEED(call, shared, call->capacity * row_cell_tasks(call)); // each task's loss
}

static Area area_of(const Element *sides) {
    float width = sides[0] + sides[2], height = sides[1] + sides[3];
    float wide = width > MIN_LENGTH ? width : MIN_LENGTH;
    float high = height > MIN_LENGTH ? height : MIN_LENGTH;
    float across = width > MIN_LENGTH ? high : 0, down = height > MIN_LENGTH ? wide : 0;
    return (Area){wide * high, {across, down, across, down}};
}

// Returns the IoU. It adds 1 less the generalised IoU to `loss`, and writes the slopes of that.
static float overlap(const Element *sides, const Element *true_sides, float *loss, float *slopes) {
    Element inner[SIDES], outer[SIDES];
    for (int side = 0; side < SIDES; side++) {
        inner[side] = sides[side] < true_sides[side] ? sides[side] : true_sides[side];
        outer[side] = sides[side] < true_sides[side] ? true_sides[side] : sides[side];
    }
    Area own = area_of(sides), shared = area_of(inner), hull = area_of(outer);
    float both = own.value + area_of(true_sides).value - shared.value;
    float iou = shared.value / both, filled = both / hull.value;
    *loss += 2 - iou - filled;
    for (int side = 0; side < SIDES; side++) {
        bool is_inside = sides[side] < true_sides[side];
        float of_shared = is_inside ? shared.slopes[side] : 0;
        float of_hull = is_inside ? 0 : hull.slopes[side], of_both = own.slopes[side] - of_shared;
        slopes[side] =
            (iou * of_both - of_shared) / both + (filled * of_hull - of_both) / hull.value;
    }
    return iou;
}

// Returns the IoU of a cell's box. It adds the box's loss to `loss`, and writes its gradient.
static float compare_boxes(const Element *logits, const CellTarget *target, float *loss,
                           Element *gradient) {
    float given[SIDES][SIDE_BINS], expected[SIDES] = {0}, slopes[SIDES], own_loss = 0;
    Element sides[SIDES];
    for (int side = 0; side < SIDES; side++, logits += SIDE_BINS) {
        float highest = logits[0], total = 0;
        for (int bin = 1; bin < SIDE_BINS; bin++)
            highest = logits[bin] > highest ? logits[bin] : highest;
        for (int bin = 0; bin < SIDE_BINS; bin++)
            total += given[side][bin] = expf(logits[bin] - highest);
        float place = asinhf(target->sides[side]) / BIN_WIDTH, shift = highest + logf(total);
        place = place < 0 ? 0 : place > SIDE_BINS - 1 ? SIDE_BINS - 1 : place;
        for (int bin = 0; bin < SIDE_BINS; bin++) {
            float gap = fabsf((float)bin - place), wanted = gap < 1 ? 1 - gap : 0;
            given[side][bin] /= total;
            expected[side] += given[side][bin] * (float)bin;
            own_loss -= ENTROPY_WEIGHT * wanted * (logits[bin] - shift);
            gradient[side * SIDE_BINS + bin] = ENTROPY_WEIGHT * (given[side][bin] - wanted);
        }
        sides[side] = sinhf(BIN_WIDTH * expected[side]);
    }
    float iou = overlap(sides, target->sides, &own_loss, slopes);
    for (int side = 0; side < SIDES; side++) {
        float slope = slopes[side] * BIN_WIDTH * coshf(BIN_WIDTH * expected[side]);
        for (int bin = 0; bin < SIDE_BINS; bin++)
            gradient[side * SIDE_BINS + bin] +=
                slope * given[side][bin] * ((float)bin - expected[side]);
    }
    *loss += target->weight * own_loss;
    return iou;
}

static void box_loss_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Job *job = context;
    const Call *call = job->call;
    int64_t classes = call->channels - BOX_CHANNELS,
            start = task % row_cell_tasks(call) * CELLS_IN_TASK;
    int64_t first = task / row_cell_tasks(call) * row_pixels(call) + start;
    int64_t end = first + smaller(CELLS_IN_TASK, row_pixels(call) - start);
    float factor = (float)(call->factor / batch_rows(job->step)), box_losses = 0;
    Vector class_losses = splat(0);
    for (int64_t cell = first; cell < end; cell++) {
        const CellTarget *target = (const CellTarget *)call->target + cell;
        int64_t at = cell * call->channels;
        Element of_box[BOX_CHANNELS] = {0};
        float quality = 0;
        if (target->heat != 0 || target->weight != 0)
            quality = target->heat *
                      compare_boxes(call->input + at + classes, target, &box_losses, of_box);
        for (int64_t column = 0; column < classes; column += LANES) {
            Vector logits = first_lanes(load(call->input + at + column), classes - column, 0);
            logits += CLASS_PRIOR;
            Mask is_label = lane_numbers() + (int32_t)column == (int32_t)target->label;
            Vector wanted = choose(is_label, splat(quality), splat(0)), given = sigmoid(logits);
            Vector error = first_lanes(given - wanted, target->label < 0 ? 0 : classes - column, 0);
            Vector entropy = softplus(logits) - wanted * logits;
            class_losses += error * error * entropy;
            if (call->gradient)
                store_up_to(call->gradient + at + column,
                            factor * error * (error * error + 2 * given * (1 - given) * entropy),
                            classes - column);
        }
        for (int64_t column = 0; call->gradient && column < BOX_CHANNELS; column++)
            call->gradient[at + classes + column] = factor * target->weight * of_box[column];
    }
    call->shared[task] = box_losses + sum_of_lanes(class_losses)[0];
}

static void run_box_loss(const Call *call, const Step *step) {
    Job job = {.call = call, .step = step};
    int64_t tasks = row_cell_tasks(call);
    parallel_for(step->pool, step->rows * tasks, box_loss_task, &job);
    for (int64_t row = 0; row < step->rows; row++) {
        double total = 0;
        for (int64_t task = row * tasks; task < (row + 1) * tasks; task++)
            total += call->shared[task];
        call->losses[row] = (Element)(call->factor * total);
    }
    average_losses(call, step);
}
