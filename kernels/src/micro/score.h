// Attention's first pass. It multiplies queries with keys in 16-bit integers, keeps the scores, and
// finds each query's peaks.
#pragma once

#include "micro/attend.h"

namespace makeway {
namespace {

// The largest key times the sum of a query's magnitudes fits 32 bits, with room for rounding.
constexpr float kLargestKey = 16383, kLargestQuery = 32767, kLargestQuerySum = 130000;

MAKEWAY_INLINE void begin_query(const AttentionTask& task, const float* query, QueryState* state) {
    const int width = task.keys.width;
    const auto read = [=](int at) MAKEWAY_INLINE_LAMBDA { return load<Floats>(query + at); };
    Floats largest = {}, sum = {};
    for (int at = 0; at < width; at += kLanes)
        largest = max(largest, abs(read(at))), sum += abs(read(at));
    const float total = sum_of_lanes(sum);
    const float unit =
        max(largest_lane(largest) * (1 / kLargestQuery) + 1e-30f, total * (1 / kLargestQuerySum));
    for (int at = 0; at < width; at += 2 * kLanes) {
        pairs_of(state)[at / (2 * kLanes)] =
            paired_columns(read, at, at + kLanes < width, 1 / unit);
    }
    const bool is_finite = __builtin_isfinite(total);
    state->unit = is_finite ? unit * task.scale : 0;
    store(state->peak_scores, splat(kNoScore));
    store(state->peak_terms, splat(is_finite ? kNoScore : kSpoiltTerm));
}

// What the first pass knows of a chunk's cells.
struct Keys {
    const Words* pairs;
    PerCell units;
    // These are the logarithms of the values' units, too low by at most 0.09.
    PerCell value_logarithms;
};

// A cell that holds an infinity or a NaN gets units of 0, so that it harms only queries that see
// it.
MAKEWAY_INLINE void note_values(Keys& keys, PerCell& value_units) {
    for (int v = 0; v < kChunkVectors; v++) {
        const Ints is_finite = keys.units[v] + value_units[v] < __builtin_inff();
        const Floats logarithm = multiply_add(to_floats(Ints(value_units[v])), 0x1p-23f, -127.f);
        keys.value_logarithms[v] = is_finite ? logarithm : splat(kSpoiltTerm);
        keys.units[v] = is_finite ? keys.units[v] : Floats{};
        value_units[v] = is_finite ? value_units[v] : Floats{};
    }
}

// Computes `cap * tanh(scores / cap)`.
MAKEWAY_INLINE Floats soft_capped(Floats scores, float cap) {
    const Floats exponent = scores * (2.88539008f / cap);
    return cap - 2 * cap / (two_to(exponent > 60 ? splat(60.f) : exponent) + 1);
}

// Gives the cells that a query doesn't see a score of minus infinity.
MAKEWAY_INLINE Floats masked(Floats scores, uint32_t visible) {
    constexpr uint32_t kBits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                  256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return (load<Words>(kBits) & visible) != 0 ? scores : splat(-__builtin_inff());
}

MAKEWAY_INLINE void finish_scores(PerCell& scores, Viewers::Query query, const Keys& keys,
                                  float soft_cap) {
    Floats peak_scores = load<Floats>(query.state->peak_scores);
    Floats peak_terms = load<Floats>(query.state->peak_terms);
    if (soft_cap != 0) {
        for (Floats& score : scores) score = soft_capped(score, soft_cap);
    }
    if (~query.visible) {
        for (int v = 0; v < kChunkVectors; v++)
            scores[v] = masked(scores[v], query.visible >> v * kLanes);
    }
    MAKEWAY_UNROLL
    for (int v = 0; v < kChunkVectors; v++) {
        peak_scores = max(peak_scores, scores[v]);
        peak_terms = max(peak_terms, scores[v] + keys.value_logarithms[v]);
    }
    store(query.state->peak_scores, peak_scores), store(query.state->peak_terms, peak_terms);
}

template <int kQueries>
__attribute__((noinline)) void score_tiles(Viewers& viewers, const Keys& keys) {
    constexpr int kVectors = min(kChunkVectors, 4 * kQueries <= kTileSums ? 4 : 2);
    const int pair_count = key_pairs(viewers.task.keys.width);
    const float soft_cap = viewers.task.soft_cap;
    for (; viewers.left >= kQueries; viewers.scores += kQueries) {
        PerCell* scores = viewers.scores;
        Viewers::Query queries[kQueries];
        const Words* pairs[kQueries];
        MAKEWAY_UNROLL
        for (int q = 0; q < kQueries; q++)
            queries[q] = viewers.take(), pairs[q] = pairs_of(queries[q].state);
        for (int first = 0; first < kChunkVectors; first += kVectors) {
            Ints sums[kQueries][kVectors];
            MAKEWAY_UNROLL
            for (int i = 0; i < kQueries * kVectors; i++) sums[i / kVectors][i % kVectors] = Ints{};
            multiply_pairs(sums, pairs, pair_count, keys.pairs + first, kChunkVectors);
            MAKEWAY_UNROLL
            for (int i = 0; i < kQueries * kVectors; i++) {
                const int q = i / kVectors, v = first + i % kVectors;
                scores[q][v] =
                    to_floats(sums[q][i % kVectors]) * keys.units[v] * queries[q].state->unit;
            }
        }
        for (int q = 0; q < kQueries; q++) finish_scores(scores[q], queries[q], keys, soft_cap);
    }
    if constexpr (kQueries > 1) {
        if (viewers.left) score_tiles<kQueries - 1>(viewers, keys);
    }
}

void score(const AttentionTask& task) {
    for_each_query(
        task, [&](int index, QueryState* state) { begin_query(task, task.queries[index], state); });
    Reader key_reader(task.keys), value_reader(task.values);
    Words* rounded = reinterpret_cast<Words*>(task.rounded);
    const auto score_chunk = [&](Viewers& viewers, PerCell& value_units) {
        Keys keys;
        keys.pairs = rounded;
        key_reader.read([&](const auto& rows) {
            find_units(rows, kLargestKey, keys.units);
            round_keys(rows, keys.units, rounded);
        });
        value_reader.read([&](const auto& rows) { find_units(rows, kLargestValue, value_units); });
        note_values(keys, value_units);
        score_tiles<kTileQueries>(viewers, keys);
    };
    for_each_chunk(task, score_chunk, key_reader, value_reader);
    for_each_query(task, [&](int index, QueryState* state) {
        task.peaks[index] = {largest_lane(load<Floats>(state->peak_scores)),
                             largest_lane(load<Floats>(state->peak_terms))};
    });
}

}  // namespace
}  // namespace makeway
