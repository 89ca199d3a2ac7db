// Arithmetic that several micro-kernels share. The compiler fuses no product with a sum on its own,
// so a formula gives the same bits wherever it is inlined.
#pragma once

#include "micro/vectors.h"

namespace makeway {
namespace {

MAKEWAY_INLINE Floats splat(Floats vector) { return vector; }

// Computes `a * b + c` with one rounding. `b` and `c` may be vectors or numbers.
template <typename Factor, typename Addend>
MAKEWAY_INLINE Floats multiply_add(Floats a, Factor b, Addend c) {
    return fused(a, splat(b), splat(c));
}

// Computes 2 to the power of `x + kShift`, for sums up to 127, within 3 millionths. Where `x` is
// below -60 the result is 0, because denormal numbers are slow to multiply.
template <int kShift = 0>
MAKEWAY_INLINE Floats two_to(Floats x) {
    constexpr float kExponentBias = kRounder + 127 + kShift;
    const Floats exponent = x + kExponentBias, fraction = x - (exponent - kExponentBias);
    constexpr float kCoefficients[] = {0.055906458f, 0.24024099f, 0.69312419f, 1};
    Floats power = splat(0.0095828635f);
    MAKEWAY_UNROLL
    for (const float coefficient : kCoefficients)
        power = multiply_add(power, fraction, coefficient);
    return x < -60 ? Floats{} : power * Floats(Words(exponent) << 23);
}

// Combines all lanes of a vector into one number, half with half.
template <typename Item, int kCount = kLanes, typename Vector, typename Combine>
MAKEWAY_INLINE Item fold(const Vector& vector, Combine combine) {
    if constexpr (kCount == 2) {
        return combine(vector[0], vector[1]);
    } else {
        typedef Item Half __attribute__((vector_size(sizeof(Vector) / 2)));
        Half halves[2];
        __builtin_memcpy(halves, &vector, sizeof vector);
        return fold<Item, kCount / 2>(combine(halves[0], halves[1]), combine);
    }
}

MAKEWAY_INLINE float largest_lane(Floats vector) {
    return fold<float>(vector, [](auto a, auto b) MAKEWAY_INLINE_LAMBDA { return max(a, b); });
}

MAKEWAY_INLINE float sum_of_lanes(Floats vector) {
    return fold<float>(vector, [](auto a, auto b) MAKEWAY_INLINE_LAMBDA { return a + b; });
}

}  // namespace
}  // namespace makeway
