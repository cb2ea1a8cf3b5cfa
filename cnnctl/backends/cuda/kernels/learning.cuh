// Losses and optimizer steps.
#pragma once

#include "reduce.cuh"
#include "samples.cuh"

// What one score comes to: its output, its share of the sample's loss, and that share's gradient.
struct Term {
    float output, loss, gradient;
};

INLINE float softplus(float x) { return larger(x, 0) + log1pf(expf(-fabsf(x))); }

INLINE Term cross_entropy(const Call &call, float logarithm, float target) {
    target = target * (1 - call.smoothing) + call.smoothing / call.size;
    float output = expf(logarithm);
    return {output, -target * logarithm, output - target};
}

INLINE Term binary_cross_entropy(const Call &call, int column, float score, float target) {
    target = target * (1 - call.smoothing) + call.smoothing / 2;
    float positive = call.weight ? target * call.weight[column] : target;
    float output = sigmoid(score);
    float loss = positive * softplus(-score) + (1 - target) * softplus(score);
    float gradient = positive * (output - 1) + (1 - target) * output;
    return {output, loss / call.size, gradient / call.size};
}

INLINE Term distance(const Call &call, float score, float target) {
    float error = score - target;
    if (call.kind == SQUARED_ERROR)
        return {score, error * error / 2, error};
    if (call.kind == MEAN_SQUARED_ERROR)
        return {score, error * error / call.size, 2 * error / call.size};
    float clipped = clip(error, -call.delta, call.delta);
    return {score, clipped * (error - clipped / 2) / call.size, clipped / call.size};
}

INLINE int rows_in_mean(const Call &call) {
    return call.step->global_rows ? call.step->global_rows : max(call.rows, 1);
}

INLINE float class_weight(const Call &call, int row) {
    return call.labels && call.weight ? call.weight[call.labels[row]] : 1;
}

INLINE float row_target(const Call &call, int row, int column) {
    return call.labels ? call.labels[row] == column : call.target[row * call.size + column];
}

// A block for each sample.
KERNEL loss_rows(const Call call) {
    int row = blockIdx.x, start = row * call.size;
    float largest = minus_infinity(), powers = 0, sum = 0;
    if (call.kind == CROSS_ENTROPY) {
        for (int column = threadIdx.x; column < call.size; column += THREADS)
            largest = larger(largest, call.input[start + column]);
        largest = reduce<Larger>(largest);
        for (int column = threadIdx.x; column < call.size; column += THREADS)
            powers += expf(call.input[start + column] - largest);
        powers = reduce<Add>(powers);
    }
    float weight = class_weight(call, row), share = 1;
    int other = row;
    if (call.mixing) {
        Mixing how = reinterpret_cast<Mixing *>(call.mixing)[row];
        float own = how.target_share * weight;
        other = how.other(row, call.rows);
        weight = own + (1 - how.target_share) * class_weight(call, other);
        share = weight > 0 ? own / weight : 1;
    }
    for (int column = threadIdx.x; column < call.size; column += THREADS) {
        float score = call.input[start + column];
        float target =
            share * row_target(call, row, column) + (1 - share) * row_target(call, other, column);
        Term term;
        if (call.kind == CROSS_ENTROPY)
            term = cross_entropy(call, score - largest - logf(powers), target);
        else if (call.kind == BINARY_CROSS_ENTROPY)
            term = binary_cross_entropy(call, column, score, target);
        else
            term = distance(call, score, target);
        sum += term.loss;
        call.output[start + column] = term.output;
        if (call.gradient)
            call.gradient[start + column] = weight * term.gradient / rows_in_mean(call);
    }
    sum = reduce<Add>(sum);
    if (threadIdx.x == 0)
        call.losses[row] = weight * sum;
}

KERNEL loss_mean(const Call call) {
    double sum = 0;
    for (int row = threadIdx.x; row < call.rows; row += THREADS)
        sum += call.losses[row];
    sum = reduce<Add>(sum);
    if (threadIdx.x == 0)
        *call.mean = sum / rows_in_mean(call);
}

// 1 - decay^steps, from 1 - decay, without losing its digits in the first steps.
INLINE float bias_correction(const Call &call, float share) {
    return -expm1f((call.step->number + 1) * log1pf(-share));
}

// The step for a gradient, before the learning rate. Moves the moments.
INLINE float direction(const Call &call, int index, float change) {
    float first_share = 1 - call.momentum, second_share = 1 - call.square_decay;
    if (call.rule != SGD)
        call.second[index] += second_share * (change * change - call.second[index]);
    if (call.rule == ADAM) {
        call.first[index] += first_share * (change - call.first[index]);
        float mean = call.first[index] / bias_correction(call, first_share);
        float square = call.second[index] / bias_correction(call, second_share);
        return mean / (sqrtf(square) + call.epsilon);
    }
    if (call.rule == RMSPROP)
        change /= sqrtf(call.second[index]) + call.epsilon;
    if (!call.first)
        return change;
    float momentum = call.momentum, velocity = momentum * call.first[index] + change;
    call.first[index] = velocity;
    return call.nesterov ? change + momentum * velocity : velocity;
}

KERNEL update(const Call call) {
    int index = thread_index();
    if (index >= call.count)
        return;
    float rate = call.step->learning_rate * call.rate_scale;
    float weight = call.weight[index];
    float change = call.gradient[index] * (call.scale ? *call.scale : 1);
    if (call.decoupled)
        weight *= 1 - rate * call.weight_decay;
    else
        change += call.weight_decay * weight;
    call.weight[index] = weight -= rate * direction(call, index, change);
    if (call.average) {
        float share = 1 - call.average_decay;
        float newest = share / bias_correction(call, share);
        call.average[index] += newest * (weight - call.average[index]);
    }
}
