// A layer includes this last. It compiles the micro-kernels, and lists them as MAKEWAY_ISA.
#pragma once

#include <utility>

#include "micro/attend.h"
#include "micro/multiply.h"
#include "micro/multiply_halves.h"
#include "micro/quantize.h"
#include "micro/rows.h"

namespace makeway {
namespace {

static_assert(kStripeTokens % kTileTokens == 0, "A stripe is whole tiles.");

// Enough independent sums to hide the latency of one.
constexpr int kChains = 12;

// Volatile, so that the compiler can neither work the loop out nor drop it.
template <typename Vector, typename Step>
MAKEWAY_INLINE double repeat(int rounds, Step step) {
    static volatile Vector kept;
    Vector sums[kChains];
    MAKEWAY_UNROLL
    for (Vector& sum : sums) sum = kept;
    for (int round = 0; round < rounds; round++) {
        MAKEWAY_UNROLL
        for (Vector& sum : sums) sum = step(sum);
    }
    MAKEWAY_UNROLL
    for (const Vector& sum : sums) kept = sum;
    return double(rounds) * kChains * kLanes;
}

double peak_integers(int rounds) {
    const int8_t input[kInputColumns] = {1, 2, 3, 4};
    return 4 * repeat<Ints>(rounds, [&](Ints sum) { return dot(sum, Words(sum), input, 0); });
}

double peak_floats(int rounds) {
    return repeat<Floats>(rounds, [](Floats sum) { return sum * 0.5f + 1; });
}

void peak_reading(const char* data, size_t bytes, int streams) {
    static volatile Words kept;
    Words all = kept;
    for (size_t at = 0, each = bytes / streams; at < each; at += 64) {
        for (const char* from = data + at; from < data + bytes; from += each) {
            __builtin_prefetch(reinterpret_cast<char*>(uintptr_t(from) + kPrefetchBytes), 0, 2);
            all |= load<Words>(from);
        }
    }
    kept = all;
}

template <int... types>
constexpr Multiplier multiplier_of(std::integer_sequence<int, types...>) {
    return {sizeof(Input), kTileTokens, kStripeTokens, quantize, {multiply<Type(types)>...},
            peak_integers};
}

constexpr Multiplier kMultiplier = multiplier_of(std::make_integer_sequence<int, kTypes>());

}  // namespace

extern const Isa MAKEWAY_ISA;
constexpr Isa MAKEWAY_ISA = {
    MAKEWAY_ISA_NAME, {kPanelRows, kCodeBias},
    &kMultiplier,     &kMultiplier,
    multiply_halves,  apply,
    attend,           finish,
    peak_floats,      peak_reading,
};

}  // namespace makeway
