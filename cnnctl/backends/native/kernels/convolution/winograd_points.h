// Winograd's method along one axis, on a vector of channels at a time.
//
// A convolution is a product of polynomials, so it can be done on their values at a few points:
// 0, infinity, and either ±1/√2 and ±√2, or ±1, ±1/2 and ±2. These lose less precision than the
// usual integers. Opposite points share the sums of the even and of the odd powers.
#pragma once

#include "../common/vector.h"

enum { FEW_POINTS = 6, MOST_POINTS = 8 };

INLINE int opposite_pairs(const int points) { return points / 2 - 1; }

// The square of a pair's points, to the power of `times`.
INLINE float squared_point(const int points, const int pair, const int times) {
    const float few[] = {0.5f, 2, 0}, most[] = {1, 0.25f, 4};
    float square = points == FEW_POINTS ? few[pair] : most[pair];
    return times == 1 ? square : square * square;
}

INLINE float point(const int points, const int pair) {
    return __builtin_sqrtf(squared_point(points, pair, 1));
}

// The values at the points of a polynomial with `count` coefficients, `stride` apart.
INLINE void evaluate(const int points, const Vector *from, const int stride, const int count,
                     Vector *to) {
    to[0] = from[0];
    UNROLLED
    for (int pair = 0; pair < opposite_pairs(points); pair++) {
        Vector sums[2] = {from[0], from[stride]};
        UNROLLED
        for (int power = 2; power < count; power++)
            sums[power % 2] += from[power * stride] * squared_point(points, pair, power / 2);
        to[2 * pair + 1] = sums[0] + sums[1] * point(points, pair);
        to[2 * pair + 2] = sums[0] - sums[1] * point(points, pair);
    }
    to[points - 1] = from[(count - 1) * stride];
}

// The transpose of `evaluate`.
INLINE void combine(const int points, const Vector *from, const int count, Vector *to,
                    const int stride) {
    UNROLLED
    for (int pair = 0; pair < opposite_pairs(points); pair++) {
        Vector sums[2] = {from[2 * pair + 1] + from[2 * pair + 2],
                          from[2 * pair + 1] - from[2 * pair + 2]};
        UNROLLED
        for (int power = 0; power < count; power++) {
            float factor = (power < 2 ? 1 : squared_point(points, pair, power / 2)) *
                           (power % 2 ? point(points, pair) : 1);
            Vector term = sums[power % 2] * factor;
            to[power * stride] = pair ? to[power * stride] + term : term;
        }
    }
    to[0] += from[0];
    to[(count - 1) * stride] += from[points - 1];
}

// A coefficient of the polynomial in x² that is zero at all pairs but `pair`. Without one to leave
// out, `pair` is -1.
INLINE float vanishing(const int points, const int pair, const int power) {
    const float few[][4] = {{1, -2.5f, 1}, {-2, 1}, {-0.5f, 1}};
    const float most[][4] = {
        {-1, 5.25f, -5.25f, 1}, {1, -4.25f, 1}, {4, -5, 1}, {0.25f, -1.25f, 1}};
    return points == FEW_POINTS ? few[pair + 1][power] : most[pair + 1][power];
}

// Every other value from `from` on, times those coefficients.
INLINE Vector vanishing_sum(const int points, const Vector *from, const int pair) {
    const int degree = opposite_pairs(points) - (pair >= 0);
    Vector sum = from[2 * degree];
    UNROLLED
    for (int power = 0; power < degree; power++)
        sum += from[2 * power] * vanishing(points, pair, power);
    return sum;
}

// The transpose of interpolation, without its denominators.
INLINE void spread_inputs(const int points, const Vector *from, Vector *to, const int stride) {
    to[0] = vanishing_sum(points, from, -1);
    UNROLLED
    for (int pair = 0; pair < opposite_pairs(points); pair++) {
        Vector even = vanishing_sum(points, from + 2, pair),
               odd = vanishing_sum(points, from + 1, pair);
        to[(2 * pair + 1) * stride] = even + odd * point(points, pair);
        to[(2 * pair + 2) * stride] = even - odd * point(points, pair);
    }
    to[(points - 1) * stride] = vanishing_sum(points, from + 1, -1);
}

// The transpose of `spread_inputs`.
INLINE void collect_inputs(const int points, const Vector *from, Vector *to, const int stride) {
    UNROLLED
    for (int index = 0; index < points; index++) {
        Vector sum = from[index % 2 ? points - 1 : 0] * vanishing(points, -1, index / 2);
        UNROLLED
        for (int pair = 0; pair < opposite_pairs(points); pair++) {
            Vector plus = from[2 * pair + 1], minus = from[2 * pair + 2];
            if (index % 2 && index < points - 1)
                sum += (plus - minus) * (point(points, pair) * vanishing(points, pair, index / 2));
            else if (index % 2 == 0 && index > 0)
                sum += (plus + minus) * vanishing(points, pair, index / 2 - 1);
        }
        to[index * stride] = sum;
    }
}

// The denominators go with the weights, which are transformed least often.
INLINE float position_factor(const int points, const int row, const int column) {
    const float few[] = {1, -1.5f, -1.5f, 6, 6, 1},
                most[] = {-1, -4.5f, -4.5f, 1.40625f, 1.40625f, 90, 90, 1};
    return 1 / (points == FEW_POINTS ? few[row] * few[column] : most[row] * most[column]);
}
