// Compiles the micro-kernels, and lists them as MAKEWAY_ISA. Each file in isa/ includes this last.
#pragma once

#include <utility>

#include "micro/delta_rule.h"
#include "micro/mix.h"
#include "micro/multiply.h"
#include "micro/multiply_floats.h"
#include "micro/multiply_wide.h"
#include "micro/quantize.h"
#include "micro/rows.h"
#include "micro/score.h"

namespace makeway {
namespace {

static_assert(kStripeTokens % kTileTokens == 0, "A stripe is whole tiles.");

// This many independent sums hide the latency of one instruction.
constexpr int kChains = 12;

// `kept` is volatile, so that the compiler can neither work the loop out nor drop it.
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
    return double(rounds) * kChains * kVectorWidth;
}

double peak_integers(int rounds) {
    const int8_t input[kNarrowColumns] = {1, 2, 3, 4};
    return 4 * repeat<Ints>(rounds, [&](Ints sum) { return dot(sum, Words(sum), input, 0); });
}

double peak_floats(int rounds) {
    return repeat<Floats>(rounds, [](Floats sum) { return multiply_add(sum, 0.5f, 1.f); });
}

void peak_reading(const char* data, size_t bytes, int streams) {
    static volatile Words kept;
    Words all = kept;
    for (size_t at = 0, stream_bytes = bytes / streams; at < stream_bytes; at += 64) {
        for (const char* from = data + at; from < data + bytes; from += stream_bytes) {
            prefetch(uintptr_t(from) + kPrefetchBytes, 1);
            all |= load<Words>(from);
        }
    }
    kept = all;
}

template <Type type>
void multiply(const MatmulTask& task) {
    if constexpr (kLayouts[type].input == kWide) {
        multiply_wide<type>(task);
    } else {
        multiply_narrow<type>(task);
    }
}

template <typename Types>
struct MatmulKernels;

template <int... types>
struct MatmulKernels<std::integer_sequence<int, types...>> {
    static constexpr void (*kByType[])(const MatmulTask&) = {multiply<Type(types)>...};
};

}  // namespace

extern const Isa MAKEWAY_ISA;
constexpr Isa MAKEWAY_ISA = {
    .name = MAKEWAY_ISA_NAME,
    .packing = {kPanelRows, kCodeBias},
    .tile_tokens = kTileTokens,
    .quantize = {quantize_narrow, quantize_wide},
    .multiply = MatmulKernels<std::make_integer_sequence<int, kTypes>>::kByType,
    .multiply_floats = multiply_floats,
    .apply = apply,
    .score = score,
    .mix = mix,
    .finish = finish,
    .delta_rule = delta_rule,
    .peak_integers = peak_integers,
    .peak_floats = peak_floats,
    .peak_reading = peak_reading,
};

}  // namespace makeway
