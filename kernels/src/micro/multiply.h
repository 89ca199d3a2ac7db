// Multiplies a panel with a stripe of tokens. Each 32 columns of weights are unpacked once, and
// then all the stripe's tokens pass over them, a tile at a time.
#pragma once

#include "micro/formats.h"

namespace makeway {
namespace {

constexpr int kPrefetchBytes = 3072;

// Adds the products with the words from `first` up to `last`.
template <int kTokens, int kVectors>
MAKEWAY_INLINE void add_words(Ints (&sums)[kTokens][kVectors], const Weights* weights,
                              const Input* inputs, int first, int last) {
    MAKEWAY_UNROLL
    for (int word = first; word < last; word++) {
        MAKEWAY_UNROLL
        for (int t = 0; t < kTokens; t++) {
            MAKEWAY_UNROLL
            for (int v = 0; v < kVectors; v++) {
                sums[t][v] = dot(sums[t][v], weights[v].codes[word], inputs[t].codes, word);
            }
        }
    }
}

// Adds 32 columns to the totals of a tile of tokens.
template <Form form, int kTokens, int kVectors>
MAKEWAY_INLINE void add_tile(Floats* totals, const Weights* weights, const Input* inputs) {
    // Short sums of bytes have room for only 16 columns.
    constexpr bool kInHalves = form == Form::kTwoScales || (form == Form::kBytes && kShortSums);
    constexpr int kRuns = kInHalves ? 2 : 1;
    Ints sums[kRuns][kTokens][kVectors];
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
    MAKEWAY_UNROLL
    for (int t = 0; t < kTokens; t++) {
        MAKEWAY_UNROLL
        for (int v = 0; v < kVectors; v++) {
            const Ints first = widen(sums[0][t][v]), last = widen(sums[kRuns - 1][t][v]);
            const Weights& w = weights[v];
            Floats total = totals[t * kPanelVectors + v];
            if (form == Form::kTwoScales) {
                total += (to_floats(first) * w.scale + to_floats(last) * w.second) * inputs[t].scale;
            } else {
                total += to_floats(kInHalves ? first + last : first) * (w.scale * inputs[t].scale);
            }
            if (form == Form::kOffset) total -= w.second * inputs[t].sum;
            totals[t * kPanelVectors + v] = total;
        }
    }
}

template <Form form, int kTokens>
MAKEWAY_INLINE void add_tokens(Floats* totals, const Weights* weights, const Input* inputs,
                               int tokens) {
    for (; tokens >= kTokens; tokens -= kTokens) {
        add_tile<form, kTokens, kPanelVectors>(totals, weights, inputs);
        totals += kTokens * kPanelVectors, inputs += kTokens;
    }
    if constexpr (kTokens > 1) add_tokens<form, (kTokens + 1) / 2>(totals, weights, inputs, tokens);
}

// Asks for as many bytes as one part of a block takes, some way ahead.
template <Type type>
MAKEWAY_INLINE void prefetch_part(const uint8_t* block, int part) {
    constexpr Layout layout = kLayouts[type];
    constexpr int kBytes = kPanelRows * layout.bytes * kInputColumns / layout.columns;
    const uintptr_t ahead = uintptr_t(block) + part * kBytes + kPrefetchBytes;
    MAKEWAY_UNROLL
    for (int at = 0; at < kBytes; at += 64) __builtin_prefetch(reinterpret_cast<char*>(ahead + at));
}

// One or two tokens use each weight too seldom for it to be worth a trip through memory.
template <Type type, int kTokens>
void multiply_few(const uint8_t* panel, int columns, const Input* inputs, Floats* out) {
    constexpr Layout layout = kLayouts[type];
    Floats totals[kTokens * kPanelVectors] = {};
    for (; columns; columns -= layout.columns, panel += kPanelRows * layout.bytes) {
        MAKEWAY_UNROLL
        for (int part = 0; part < layout.columns / kInputColumns; part++, inputs += kTokens) {
            prefetch_part<type>(panel, part);
            MAKEWAY_UNROLL
            for (int v = 0; v < kPanelVectors; v++) {
                Weights weights;
                Format<type>::read({panel, v}, part, weights);
                add_tile<Format<type>::kForm, kTokens, 1>(totals + v, &weights, inputs);
            }
        }
    }
    __builtin_memcpy(out, totals, sizeof totals);
}

template <Type type>
void multiply_many(const uint8_t* panel, int columns, const Input* inputs, int tokens,
                   Floats* totals) {
    constexpr Layout layout = kLayouts[type];
    __builtin_memset(totals, 0, tokens * kPanelVectors * sizeof(Floats));
    for (; columns; columns -= layout.columns, panel += kPanelRows * layout.bytes) {
        for (int part = 0; part < layout.columns / kInputColumns; part++, inputs += tokens) {
            prefetch_part<type>(panel, part);
            Weights weights[kPanelVectors];
            MAKEWAY_UNROLL
            for (int v = 0; v < kPanelVectors; v++) Format<type>::read({panel, v}, part, weights[v]);
            add_tokens<Format<type>::kForm, kTileTokens>(totals, weights, inputs, tokens);
        }
    }
}

template <Type type>
void multiply(const uint8_t* panel, int columns, const Input* inputs, int tokens, float* out,
              size_t out_stride) {
    Floats totals[kStripeTokens * kPanelVectors];
    if (tokens == 1) {
        multiply_few<type, 1>(panel, columns, inputs, totals);
    } else if (tokens == 2) {
        multiply_few<type, 2>(panel, columns, inputs, totals);
    } else {
        multiply_many<type>(panel, columns, inputs, tokens, totals);
    }
    for (int t = 0; t < tokens; t++) {
        MAKEWAY_UNROLL
        for (int v = 0; v < kPanelVectors; v++) {
            store(out + t * out_stride + v * kLanes, totals[t * kPanelVectors + v]);
        }
    }
}

}  // namespace
}  // namespace makeway
