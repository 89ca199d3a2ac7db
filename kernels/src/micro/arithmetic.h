// Defines arithmetic that several micro-kernels share. The compiler never fuses a multiplication
// with an addition by itself, so a formula gives the same bits wherever it is inlined.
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

// Computes 2 to the power of `x`, from -126 to 127. The polynomial for the fraction has these
// coefficients, and a constant of 1.
template <size_t kDegree>
MAKEWAY_INLINE Floats two_to(Floats x, const float (&coefficients)[kDegree]) {
    constexpr float kExponentBias = kRounder + 127;
    const Floats exponent = x + kExponentBias, fraction = x - (exponent - kExponentBias);
    Floats power = splat(coefficients[0]);
    MAKEWAY_UNROLL
    for (size_t i = 1; i < kDegree; i++) power = multiply_add(power, fraction, coefficients[i]);
    return multiply_add(power, fraction, 1.f) * Floats(Words(exponent) << 23);
}

// Powers below 2 to the power of this are negligible, and denormal numbers are slow to multiply.
constexpr float kLowestExponent = -60;

// The result is within 3 millionths of the power, or 0 where that is negligible.
MAKEWAY_INLINE Floats two_to(Floats x) {
    constexpr float kCoefficients[] = {0.0095828635f, 0.055906458f, 0.24024099f, 0.69312419f};
    return x < kLowestExponent ? Floats{} : two_to(x, kCoefficients);
}

// Combines all elements of a vector into one number, half with half.
template <typename Item, int kCount = kVectorWidth, typename Vector, typename Combine>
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

MAKEWAY_INLINE float largest_element(Floats vector) {
    return fold<float>(vector, [](auto a, auto b) MAKEWAY_INLINE_LAMBDA { return max(a, b); });
}

MAKEWAY_INLINE float sum_of_elements(Floats vector) {
    return fold<float>(vector, [](auto a, auto b) MAKEWAY_INLINE_LAMBDA { return a + b; });
}

}  // namespace
}  // namespace makeway
