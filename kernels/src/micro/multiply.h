// Multiplies a panel with a stripe of narrow inputs. Each 32 columns of weights are unpacked once,
// and then all the stripe's tokens pass over them, a tile at a time.
#pragma once

#include "micro/arithmetic.h"
#include "micro/formats.h"

namespace makeway {
namespace {

// Multiplies the words from `first` up to `last` with the inputs, and adds the results to `sums`.
template <int kTokens, typename Weights>
MAKEWAY_INLINE void add_words(Ints (&sums)[kTokens][kPanelVectors], const Weights* weights,
                              const NarrowInput* inputs, int first, int last) {
    MAKEWAY_UNROLL
    for (int word = first; word < last; word++) {
        MAKEWAY_UNROLL
        for (int i = 0; i < kTokens * kPanelVectors; i++) {
            const int t = i / kPanelVectors, v = i % kPanelVectors;
            sums[t][v] = dot(sums[t][v], weights[v].codes(word), inputs[t].codes, word);
            pin(sums[t][v]);
        }
    }
}

// Adds 32 columns to the totals of a tile of tokens.
template <int kTokens, typename Weights>
MAKEWAY_INLINE void add_tile(Floats* totals, const Weights* weights, const NarrowInput* inputs) {
    constexpr Form form = Weights::kForm;
    // Short sums of bytes have room for only 16 columns.
    constexpr bool kInHalves = form == Form::kBytes && kShortSums;
    constexpr int kRuns = kInHalves ? 2 : 1;
    Ints sums[kRuns][kTokens][kPanelVectors];
    MAKEWAY_UNROLL
    for (int run = 0; run < kRuns; run++) {
        MAKEWAY_UNROLL
        for (int t = 0; t < kTokens; t++) {
            const int32_t start = kInHalves ? inputs[t].half_start[run] : inputs[t].start;
            MAKEWAY_UNROLL
            for (Ints& sum : sums[run][t]) sum = splat(form == Form::kOffset ? 0 : start);
        }
        add_words(sums[run], weights, inputs, run * 8 / kRuns, (run + 1) * 8 / kRuns);
    }
    Scales scales[kPanelVectors];
    MAKEWAY_UNROLL
    for (int v = 0; v < kPanelVectors; v++) scales[v] = weights[v].scales();
    MAKEWAY_UNROLL
    for (int t = 0; t < kTokens; t++) {
        const float input_scale = inputs[t].scale, input_sum = inputs[t].sum;
        MAKEWAY_UNROLL
        for (int v = 0; v < kPanelVectors; v++) {
            const Ints first = widen(sums[0][t][v]), last = widen(sums[kRuns - 1][t][v]);
            const auto [scale, second] = scales[v];
            Floats& total = totals[t * kPanelVectors + v];
            const Floats sum = to_floats(kInHalves ? first + last : first);
            total = multiply_add(sum, scale * input_scale, total);
            if (form == Form::kOffset) total = multiply_add(-second, input_sum, total);
        }
    }
}

template <int kTokens, typename Weights>
MAKEWAY_INLINE void add_tokens(Floats* totals, const Weights* weights, const NarrowInput* inputs,
                               int tokens) {
    for (; tokens >= kTokens; tokens -= kTokens) {
        forget_loads();
        add_tile<kTokens>(totals, weights, inputs);
        totals += kTokens * kPanelVectors, inputs += kTokens;
    }
    if constexpr (kTokens > 1) add_tokens<(kTokens + 1) / 2>(totals, weights, inputs, tokens);
}

// Prefetches as many bytes as one part of a block takes, some way ahead.
template <Type type>
MAKEWAY_INLINE void prefetch_part(const uint8_t* block, int part) {
    constexpr Layout layout = kLayouts[type];
    constexpr int kBytes = kPanelRows * layout.bytes * kNarrowColumns / layout.columns;
    prefetch(uintptr_t(block) + part * kBytes + kPrefetchBytes, (kBytes + 63) / 64);
}

// Calls `add(totals, weights, inputs)` for each panel and each 32 columns, with a `Format` for each
// vector of rows.
template <Type type, typename Add>
MAKEWAY_INLINE void for_each_part(const MatmulTask& task, int tokens, Floats* totals, Add add) {
    constexpr Layout layout = kLayouts[type];
    auto* inputs = static_cast<const NarrowInput*>(task.inputs);
    const size_t end = size_t(task.columns / layout.columns) * kPanelRows * layout.bytes;
    for (size_t block = 0; block < end; block += kPanelRows * layout.bytes) {
        MAKEWAY_UNROLL
        for (int part = 0; part < layout.columns / kNarrowColumns; part++, inputs += tokens) {
            _Pragma("GCC unroll 1") for (int panel = 0; panel < task.panel_count; panel++) {
                forget_loads();
                Format<type> weights[kPanelVectors];
                for (int v = 0; v < kPanelVectors; v++) {
                    weights[v].block = task.panels[panel] + block;
                    weights[v].vector = v, weights[v].part = part;
                }
                prefetch_part<type>(weights[0].block, part);
                add(totals + panel * tokens * kPanelVectors, weights, inputs);
            }
        }
    }
}

// Few tokens use each weight too seldom for it to be worth a trip through memory.
template <Type type, int kTokens>
void multiply_few(const MatmulTask& task, Floats* totals) {
    const auto add = [](auto... arguments)
                         MAKEWAY_INLINE_LAMBDA { add_tile<kTokens>(arguments...); };
    for_each_part<type>(task, kTokens, totals, add);
}

// This is not inlined, so that a block's eight parts share its code.
template <typename Weights>
__attribute__((noinline)) void add_stripe(Floats* totals, const Weights* weights,
                                          const NarrowInput* inputs, int tokens) {
    add_tokens<kTileTokens>(totals, weights, inputs, tokens);
}

template <Type type>
void multiply_many(const MatmulTask& task, Floats* all_totals) {
    const int tokens = task.tokens;
    const auto add = [=](Floats* totals, const Format<type>* weights, const NarrowInput* inputs)
                         MAKEWAY_INLINE_LAMBDA {
                             if constexpr (type == kQ8_0) {  // There is nothing to unpack.
                                 add_tokens<kTileTokens>(totals, weights, inputs, tokens);
                             } else {
                                 Unpacked<Format<type>::kForm> unpacked[kPanelVectors];
                                 MAKEWAY_UNROLL
                                 for (int v = 0; v < kPanelVectors; v++) {
                                     MAKEWAY_UNROLL
                                     for (int i = 0; i < 8; i++)
                                         unpacked[v].all_codes[i] = weights[v].codes(i);
                                     unpacked[v].own_scales = weights[v].scales();
                                 }
                                 add_stripe(totals, unpacked, inputs, tokens);
                             }
                         };
    for_each_part<type>(task, tokens, all_totals, add);
}

// Q8_0 has nothing to unpack. So where the registers can hold a tile's totals too, the tile goes
// along the whole panel. With each block it prefetches `lines` cache lines of the next panel.
template <int kTokens>
void multiply_along(const MatmulTask& task, int panel, int token, uintptr_t ahead, int lines) {
    for (; token + kTokens <= task.tokens; token += kTokens) {
        Floats totals[kTokens * kPanelVectors];
        MAKEWAY_UNROLL
        for (int i = 0; i < kTokens * kPanelVectors; i++) totals[i] = Floats{};
        const uint8_t* block = task.panels[panel];
        auto* inputs = static_cast<const NarrowInput*>(task.inputs) + token;
        for (int left = task.columns; left; left -= kNarrowColumns, inputs += task.tokens) {
            prefetch(ahead, lines), ahead += 64 * lines;
            const Format<kQ8_0> weights[kPanelVectors] = {{{{block, 0}, 0}}, {{{block, 1}, 0}}};
            add_tile<kTokens>(totals, weights, inputs);
            block += kPanelRows * kLayouts[kQ8_0].bytes;
        }
        MAKEWAY_UNROLL
        for (int i = 0; i < kTokens * kPanelVectors; i++) {
            const int t = token + i / kPanelVectors, v = i % kPanelVectors;
            store(task.out[panel] + t * task.out_stride + v * kVectorWidth, totals[i]);
        }
    }
    if constexpr (kTokens > 1) multiply_along<kTokens - 1>(task, panel, token, ahead, lines);
}

template <int kTokens>
void multiply_along(const MatmulTask& task) {
    constexpr int kBytes = kPanelRows * kLayouts[kQ8_0].bytes;
    const int tiles = (task.tokens + kTokens - 1) / kTokens;
    const size_t size = size_t(task.columns / kNarrowColumns) * kBytes;
    for (int panel = 0; panel < task.panel_count; panel++) {
        multiply_along<kTokens>(task, panel, 0, uintptr_t(task.panels[panel]) + size,
                                (kBytes + 64 * tiles - 1) / (64 * tiles));
    }
}

template <Type type>
void multiply_narrow(const MatmulTask& task) {
    constexpr bool kGoesAlong = type == kQ8_0 && kAlongTokens > 0;
    if constexpr (kGoesAlong) {
        if (task.tokens > kMemoryBoundTokens) return multiply_along<kAlongTokens>(task);
    }
    // The totals are ordered by panel, token and vector.
    Floats totals[kMostStreams * kStripeTokens * kPanelVectors];
    __builtin_memset(totals, 0, task.panel_count * task.tokens * kPanelVectors * sizeof(Floats));
    if (task.tokens == 1) {
        multiply_few<type, 1>(task, totals);
    } else if (task.tokens == 2) {
        multiply_few<type, 2>(task, totals);
    } else if (task.tokens == 3) {
        multiply_few<type, 3>(task, totals);
    } else if constexpr (!kGoesAlong) {
        multiply_many<type>(task, totals);
    }
    store_totals(task, totals);
}

}  // namespace
}  // namespace makeway
