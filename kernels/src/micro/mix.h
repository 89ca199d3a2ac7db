// Attention's second pass. It turns scores into whole-numbered weights, and adds up the weighted
// values exactly.
//
// A cell's share is 2 to the power of its score, in proportion to the query's peak score. Its
// weight is its share times the unit of its value, in proportion to the query's peak term.
#pragma once

#include "micro/attend.h"

namespace makeway {
namespace {

using Doubles = double __attribute__((vector_size(4 * kLanes)));

// The share of the peak score is 2 to this power.
constexpr int kShareBits = 26;
// Before it is rounded, a weight has 15 bits before the point and this many after it.
constexpr int kFractionBits = 16;
// The sums spill before a lane passes these limits, beyond which they might overflow.
constexpr int32_t kMostShares = 1 << 30, kMostWeights = (1 << 20) / kLanes;

MAKEWAY_INLINE void clear_sums(const AttentionTask& task, QueryState* state) {
    store(state->shares, Ints{}), store(state->weights, Ints{});
    Ints* sums = sums_of(task, state);
    for (int v = task.values.width / kLanes - 1; v >= 0; v--) sums[v] = Ints{}, forget_loads();
}

MAKEWAY_INLINE void begin_mixing(const AttentionTask& task, Peaks peaks, QueryState* state) {
    // The peak term is too low by the error of a logarithm, and by the rounding of a large score.
    const float slack = 0.125f + __builtin_fabsf(peaks.score) * 0x1p-22f;
    const float exponent = 15 + kFractionBits - kShareBits - (peaks.term - peaks.score + slack);
    state->peak_score = peaks.score;
    state->weight_factor = two_to(splat(exponent))[0];
    state->has_spilled = false;
    clear_sums(task, state);
}

// Doubles hold whole numbers of up to 53 bits, so these sums are exact.
MAKEWAY_INLINE void add_to_doubles(double* totals, bool is_first, Ints sums) {
    using Wide = double __attribute__((vector_size(8 * kLanes)));
    const Wide wide = __builtin_convertvector(sums, Wide);
    Doubles halves[2];
    __builtin_memcpy(halves, &wide, sizeof wide);
    for (int half = 0; half < 2; half++, totals += kLanes / 2)
        store(totals, is_first ? halves[half] : load<Doubles>(totals) + halves[half]);
}

__attribute__((noinline)) void spill(const AttentionTask& task, QueryState* state) {
    const int width = task.values.width;
    double* totals = spilled_of(task, state);
    const bool is_first = !state->has_spilled;
    for (int at = 0; at < width; at += kLanes)
        add_to_doubles(totals + at, is_first, sums_of(task, state)[at / kLanes]);
    add_to_doubles(totals + width, is_first, load<Ints>(state->shares));
    state->has_spilled = true;
    clear_sums(task, state);
}

// Writes a query's weights for a chunk, as pairs of cells.
MAKEWAY_INLINE void weigh(const AttentionTask& task, QueryState* state, const PerCell& scores,
                          const PerCell& value_units, Words (&pairs)[kChunkVectors / 2]) {
    Ints chunk_shares = {}, chunk_weights = {};
    Words fixed_point[kChunkVectors];
    MAKEWAY_UNROLL
    for (int v = 0; v < kChunkVectors; v++) {
        const Floats share = two_to<kShareBits>(scores[v] - state->peak_score);
        chunk_shares += to_ints(share);
        // Rounding to the nearest would lose a long tail of small weights. The last bits of the
        // share are as good as random, so adding them as a fraction rounds without bias.
        const Words dither = Words(share) & ((1 << kFractionBits) - 1);
        fixed_point[v] = Words(to_ints(share * value_units[v] * state->weight_factor)) + dither;
    }
    MAKEWAY_UNROLL
    for (int v = 0; v < kChunkVectors / 2; v++) {
        pairs[v] = fixed_point[2 * v] >> kFractionBits | (fixed_point[2 * v + 1] & 0xffff0000);
        chunk_weights = dot_pairs(chunk_weights, pairs[v], 0x00010001);
    }
    Ints shares = load<Ints>(state->shares) + chunk_shares;
    Ints weights = load<Ints>(state->weights) + chunk_weights;
    const Ints room = (kMostShares - shares) | (kMostWeights - weights);
    if (__builtin_expect(any(room >> 31), false)) {
        spill(task, state);
        shares = chunk_shares, weights = chunk_weights;
    }
    store(state->shares, shares), store(state->weights, weights);
}

// Adds the weighted values to the queries' sums, from the vector `first` of `count` on.
template <int kQueries, int kVectors>
MAKEWAY_INLINE void add_values(Ints* const (&totals)[kQueries],
                               const Words* const (&weights)[kQueries], const Words* values,
                               int first, int count) {
    for (; first + kVectors <= count; first += kVectors) {
        Ints sums[kQueries][kVectors];
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kVectors; i++)
            sums[i / kVectors][i % kVectors] = totals[i / kVectors][first + i % kVectors];
        multiply_pairs(sums, weights, kChunkCells / 2, values + first, count);
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kVectors; i++)
            totals[i / kVectors][first + i % kVectors] = sums[i / kVectors][i % kVectors];
    }
    if constexpr (kVectors * kLanes > kMostLanes) {
        add_values<kQueries, kVectors / 2>(totals, weights, values, first, count);
    }
}

template <int kQueries>
__attribute__((noinline)) void mix_tiles(Viewers& viewers, const PerCell& value_units,
                                         const Words* values) {
    constexpr int kVectors = 4 * kQueries <= kTileSums ? 4 : 2;
    const AttentionTask& task = viewers.task;
    for (; viewers.left >= kQueries; viewers.scores += kQueries) {
        Words pairs[kQueries][kChunkVectors / 2];
        const Words* weights[kQueries];
        Ints* sums[kQueries];
        MAKEWAY_UNROLL
        for (int q = 0; q < kQueries; q++) {
            QueryState* state = viewers.take().state;
            weigh(task, state, viewers.scores[q], value_units, pairs[q]);
            weights[q] = pairs[q], sums[q] = sums_of(task, state);
        }
        add_values<kQueries, kVectors>(sums, weights, values, 0, task.values.width / kLanes);
    }
    if constexpr (kQueries > 1) {
        if (viewers.left) mix_tiles<kQueries - 1>(viewers, value_units, values);
    }
}

void mix(const AttentionTask& task) {
    for_each_query(
        task, [&](int index, QueryState* state) { begin_mixing(task, task.peaks[index], state); });
    Reader reader(task.values);
    Words* rounded = reinterpret_cast<Words*>(task.rounded);
    const auto mix_chunk = [&](Viewers& viewers, const PerCell& value_units) {
        reader.read([&](const auto& rows) { round_values(rows, value_units, rounded); });
        mix_tiles<kTileQueries>(viewers, value_units, rounded);
    };
    for_each_chunk(task, mix_chunk, reader);
}

// Adds up one vector of the states' sums, with what has spilled from it.
template <typename Sums>
MAKEWAY_INLINE void add_states(const AttentionTask& task, QueryState* const* states, int count,
                               int at, Sums sums, Doubles (&totals)[2]) {
    totals[0] = totals[1] = Doubles{};
    for (int i = 0; i < count; i++) {
        add_to_doubles(reinterpret_cast<double*>(totals), false, sums(states[i]));
        if (!states[i]->has_spilled) continue;
        for (int half = 0; half < 2; half++)
            totals[half] += load<Doubles>(spilled_of(task, states[i]) + at + half * kLanes / 2);
    }
}

void finish(const AttentionTask& task, QueryState* const* states, int count, float sink,
            float* out) {
    const int width = task.values.width;
    if (!count) return void(__builtin_memset(out, 0, width * sizeof(float)));
    Doubles totals[2];
    add_states(
        task, states, count, width, [](QueryState* state) { return load<Ints>(state->shares); },
        totals);
    const auto add = [](auto a, auto b) MAKEWAY_INLINE_LAMBDA { return a + b; };
    const float shares = float(fold<double, kLanes / 2>(totals[0] + totals[1], add));
    const float sink_exponent = sink - states[0]->peak_score;
    const float sink_share = two_to<kShareBits>(splat(sink_exponent > 60 ? 60 : sink_exponent))[0];
    // A spoilt term leaves no weight factor, and the query's results become NaN.
    const float factor = states[0]->weight_factor;
    const float scale =
        factor ? (1 << kFractionBits) / (factor * (shares + sink_share)) : __builtin_nanf("");
    for (int at = 0; at < width; at += kLanes) {
        using Narrow = float __attribute__((vector_size(2 * kLanes)));
        add_states(
            task, states, count, at,
            [&](QueryState* state) { return sums_of(task, state)[at / kLanes]; }, totals);
        for (int half = 0; half < 2; half++)
            store(out + at + half * kLanes / 2,
                  __builtin_convertvector(totals[half], Narrow) * scale);
    }
}

}  // namespace
}  // namespace makeway
