// Attention's second pass converts scores into whole-numbered weights, and adds up the weighted
// values exactly.
//
// A cell's proportion is 2 to the power of its score, up to a factor that is the same for all of a
// query's cells. Two whole numbers are made of it: the cell's weight, which includes the unit of
// its value and goes into the softmax's numerator, and the cell's share of the denominator.
#pragma once

#include "micro/attend.h"

namespace makeway {
namespace {

using Doubles = double __attribute__((vector_size(4 * kVectorWidth)));

// The share of the peak score is 2 to this power.
constexpr int kShareBits = 26;
// The weight of the peak term is just below 2 to this power.
constexpr int kWeightBits = 15;
// A state's sums spill once an element of its shares or weights reaches 2 to this power. Weights
// are tallied at such a scale that the sums of values can't overflow before then.
constexpr int kSpillBits = 29;
constexpr int32_t kTallyScale = (1 << kSpillBits) / (kChunkCells << kWeightBits) * kVectorWidth;

MAKEWAY_INLINE void clear_sums(const AttentionTask& task, QueryState* state) {
    store(state->shares, Words{});
    Ints* sums = sums_of(task, state);
    // Without `forget_loads`, the compiler would call memset, which is slower for so few bytes.
    for (int v = task.values.width / kVectorWidth - 1; v >= 0; v--)
        sums[v] = Ints{}, forget_loads();
}

MAKEWAY_INLINE void begin_mixing(const AttentionTask& task, Peaks peaks, QueryState* state) {
    // The peak term is too low by the error of a logarithm, and by the rounding of a large score.
    const float slack = 0.125f + __builtin_fabsf(peaks.score) * 0x1p-22f;
    state->base = peaks.term + slack - kWeightBits;
    const bool is_spoilt = peaks.term > kSpoiltTerm / 2;
    state->share_factor =
        is_spoilt ? 0 : two_to(splat(kShareBits - (peaks.score - state->base)))[0];
    store(state->weights, Words{});
    state->has_spilled = false;
    clear_sums(task, state);
}

// Doubles hold whole numbers of up to 53 bits, so these sums are exact.
MAKEWAY_INLINE void add_to_doubles(double* totals, bool is_first, Ints sums) {
    using Wide = double __attribute__((vector_size(8 * kVectorWidth)));
    const Wide wide = __builtin_convertvector(sums, Wide);
    Doubles halves[2];
    __builtin_memcpy(halves, &wide, sizeof wide);
    for (int half = 0; half < 2; half++, totals += kVectorWidth / 2)
        store(totals, is_first ? halves[half] : load<Doubles>(totals) + halves[half]);
}

MAKEWAY_INLINE bool is_full(Words tally) { return any(tally >= 1 << kSpillBits); }

using Weights = Words[kChunkVectors / 2];

MAKEWAY_INLINE Words tallied(Words tally, const Weights& weights) {
    for (const Words& pairs : weights)
        tally = Words(dot_pairs(Ints(tally), pairs, Words(splat(kTallyScale * 0x10001))));
    return tally;
}

// Moves the sums to doubles if adding the values with these weights might overflow them.
__attribute__((noinline)) void make_room(const AttentionTask& task, QueryState* state,
                                         const Weights& weights) {
    if (!is_full(load<Words>(state->shares) | load<Words>(state->weights))) return;
    const int width = task.values.width;
    double* totals = spilled_of(task, state);
    const bool is_first = !state->has_spilled;
    for (int at = 0; at < width; at += kVectorWidth)
        add_to_doubles(totals + at, is_first, sums_of(task, state)[at / kVectorWidth]);
    add_to_doubles(totals + width, is_first, load<Ints>(state->shares));
    state->has_spilled = true;
    clear_sums(task, state);
    store(state->weights, tallied(Words{}, weights));
}

// Writes a query's weights for a chunk, as pairs of cells, and tallies its shares and weights.
// Returns the bits that are set in either tally.
MAKEWAY_INLINE Words weigh(QueryState* state, const PerCell& scores, const PerCell& value_units,
                           Weights& weights) {
    // These give a power to within a ten-thousandth, which is finer than the values' rounding.
    constexpr float kCoefficients[] = {0.055008909f, 0.24221118f, 0.69328295f};
    // After this is added to a weight, the lowest 8 bits of the float are the weight's fraction.
    constexpr float kFixedPoint = 1 << kWeightBits;
    Words shares = load<Words>(state->shares), fixed[kChunkVectors];
    MAKEWAY_UNROLL
    for (int v = 0; v < kChunkVectors; v++) {
        const Floats exponent = max(scores[v] - state->base, splat(kLowestExponent));
        const Floats proportion = two_to(exponent, kCoefficients);
        shares += Words(to_ints(proportion * state->share_factor));
        // Rounding to the nearest would lose a long tail of small weights. The last bits of the
        // proportion are as good as random, so adding them as a fraction rounds without bias.
        const Floats dithered = Floats((Words(proportion) & 0xff) | Words(splat(kFixedPoint)));
        fixed[v] = Words(multiply_add(proportion, value_units[v], dithered));
    }
    MAKEWAY_UNROLL
    for (int v = 0; v < kChunkVectors / 2; v++)
        weights[v] = join_low_halves(fixed[2 * v] >> 8, fixed[2 * v + 1] >> 8);
    const Words tally = tallied(load<Words>(state->weights), weights);
    store(state->shares, shares), store(state->weights, tally);
    return shares | tally;
}

// These two give `add_values` a row of rounded values: from where they were stored, or afresh.
struct StoredValues {
    const Words* rows;
    int row_vectors;

    template <int kVectors>
    MAKEWAY_INLINE void get(int pair, int first, Words (&row)[kVectors]) const {
        MAKEWAY_UNROLL
        for (int v = 0; v < kVectors; v++) row[v] = rows[long(pair) * row_vectors + first + v];
    }
};

struct CachedValues {
    Cells cells;
    const Factors& factors;

    template <int kVectors>
    MAKEWAY_INLINE void get(int pair, int first, Words (&row)[kVectors]) const {
        round_pair<kVectors>(cells, factors, pair, first * kVectorWidth, row);
    }
};

// Adds the weighted values to the queries' sums, from the vector `first` of `count` on.
template <int kQueries, int kVectors, typename Values>
MAKEWAY_INLINE void add_values(Ints* const (&totals)[kQueries],
                               const Words* const (&weights)[kQueries], const Values& values,
                               int first, int count) {
    for (; first + kVectors <= count; first += kVectors) {
        Ints sums[kQueries][kVectors];
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kVectors; i++)
            sums[i / kVectors][i % kVectors] = totals[i / kVectors][first + i % kVectors];
        _Pragma("GCC unroll 1") for (int pair = 0; pair < kChunkCells / 2; pair++) {
            Words row[kVectors];
            values.get(pair, first, row);
            add_row(sums, weights, pair, row);
        }
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kVectors; i++)
            totals[i / kVectors][first + i % kVectors] = sums[i / kVectors][i % kVectors];
    }
    if constexpr (kVectors * kVectorWidth > kMaxVectorWidth) {
        add_values<kQueries, kVectors / 2>(totals, weights, values, first, count);
    }
}

template <int kQueries, typename Values>
__attribute__((noinline)) void mix_tiles(const AttentionTask& task, Viewers viewers,
                                         const PerCell& value_units, const Values values) {
    constexpr int kVectors = tile_vectors(kQueries);
    for (; viewers.left >= kQueries; viewers.left -= kQueries, viewers.scores += kQueries) {
        QueryState* states[kQueries];
        Weights weights[kQueries];
        const Words* pairs[kQueries];
        Ints* sums[kQueries];
        MAKEWAY_UNROLL
        for (int q = 0; q < kQueries; q++) {
            states[q] = viewers.take().state;
            pairs[q] = weights[q], sums[q] = sums_of(task, states[q]);
            prefetch_scores(viewers.scores + q);
        }
        Words tallies = {};
        MAKEWAY_UNROLL
        for (int q = 0; q < kQueries; q++)
            tallies |= weigh(states[q], viewers.scores[q], value_units, weights[q]);
        if (__builtin_expect(is_full(tallies), false)) {
            for (int q = 0; q < kQueries; q++) make_room(task, states[q], weights[q]);
        }
        add_values<kQueries, kVectors>(sums, pairs, values, 0, task.values.width / kVectorWidth);
    }
    if constexpr (kQueries > 1) {
        if (viewers.left) mix_tiles<kQueries - 1>(task, viewers, value_units, values);
    }
}

void mix(const AttentionTask& task) {
    for_each_query(
        task, [&](int index, QueryState* state) { begin_mixing(task, task.peaks[index], state); });
    Words* rounded = reinterpret_cast<Words*>(task.rounded);
    const auto mix_chunk = [&](const Chunk&, int, const Cells& cells, const Viewers& viewers,
                               const PerCell& value_units) {
        const Factors factors(value_units);
        if (are_few(viewers.left, task.values))
            return mix_tiles<kFewQueries>(task, viewers, value_units, CachedValues{cells, factors});
        in_form(cells, task.values.form,
                [&](const auto& reader) { round_values(reader, factors, rounded); });
        mix_tiles<kTileQueries>(task, viewers, value_units,
                                StoredValues{rounded, cells.width / kVectorWidth});
    };
    for_each_chunk(task, task.values, mix_chunk);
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
            totals[half] +=
                load<Doubles>(spilled_of(task, states[i]) + at + half * kVectorWidth / 2);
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
    const float shares = float(fold<double, kVectorWidth / 2>(totals[0] + totals[1], add));
    const float factor = states[0]->share_factor, sink_exponent = sink - states[0]->base;
    const float sink_share = factor * two_to(splat(sink_exponent > 100 ? 100 : sink_exponent))[0];
    // A spoilt query has no shares and a factor of 0, so its results become NaN.
    const float scale = factor / (shares + sink_share);
    for (int at = 0; at < width; at += kVectorWidth) {
        using Narrow = float __attribute__((vector_size(2 * kVectorWidth)));
        add_states(
            task, states, count, at,
            [&](QueryState* state) { return sums_of(task, state)[at / kVectorWidth]; }, totals);
        for (int half = 0; half < 2; half++)
            store(out + at + half * kVectorWidth / 2,
                  __builtin_convertvector(totals[half], Narrow) * scale);
    }
}

}  // namespace
}  // namespace makeway
