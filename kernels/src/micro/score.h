// Attention's first pass multiplies queries with keys in 16-bit integers, keeps the scores, and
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
    for (int at = 0; at < width; at += kVectorWidth)
        largest = max(largest, abs(read(at))), sum += abs(read(at));
    const float total = sum_of_elements(sum);
    const float unit = max(largest_element(largest) * (1 / kLargestQuery) + 1e-30f,
                           total * (1 / kLargestQuerySum));
    for (int at = 0; at < width; at += 2 * kVectorWidth) {
        const Floats second = at + kVectorWidth < width ? read(at + kVectorWidth) : Floats{};
        pairs_of(state)[at / (2 * kVectorWidth)] = paired(read(at), 1 / unit, second, 1 / unit);
    }
    const bool is_finite = __builtin_isfinite(total);
    state->unit = is_finite ? unit * task.scale : 0;
    store(state->peak_scores, splat(kNoScore));
    store(state->peak_terms, splat(is_finite ? kNoScore : kSpoiltTerm));
}

// Holds what the first pass knows of a chunk's cells.
struct Keys {
    const Words* pairs;
    PerCell units;
    // These are the logarithms of the values' units, too low by at most 0.09.
    PerCell value_logarithms;
};

// Looks the units of a chunk's cells up, or else finds them and keeps them. Threads that find the
// same cell's units write the same word.
MAKEWAY_INLINE void units_of(const AttentionTask& task, const Chunk& chunk, int kv_head,
                             const Cells& keys, Words (&units)[kChunkVectors]) {
    CellUnits* table = task.units ? task.units + kv_head * task.units_stride : nullptr;
    CellUnits* by_cell = reinterpret_cast<CellUnits*>(units);
    if (table) {
        for (int c = 0; c < kChunkCells; c++)
            by_cell[c] = __atomic_load_n(table + chunk.cells[c], __ATOMIC_RELAXED);
        Ints unknown = {};
        for (const Words& vector : units) unknown |= vector == 0;
        if (!any(unknown)) return;
    }
    Addresses addresses;
    addresses.point_at(task.values, chunk);
    const Cells values{{&addresses, kv_head * task.values.head_stride}, {}, task.values.width};
    for (int v = 0; v < kChunkVectors; v++) {
        const auto find = [&](const Cells& cells, Cache::Form form, float largest_code) {
            return in_form(cells, form, [&](const auto& reader) {
                return find_units(reader, v * kVectorWidth, largest_code);
            });
        };
        units[v] = find(keys, task.keys.form, kLargestKey) |
                   find(values, task.values.form, kLargestValue) >> 16;
    }
    for (int c = 0; table && c < kChunkCells; c++)
        __atomic_store_n(table + chunk.cells[c], by_cell[c], __ATOMIC_RELAXED);
}

// A cell that holds an infinity or a NaN gets units of 0, so that it harms only queries that see
// it.
MAKEWAY_INLINE void split_units(const Words (&units)[kChunkVectors], Keys& keys,
                                PerCell& value_units) {
    for (int v = 0; v < kChunkVectors; v++) {
        const Floats key_unit = Floats(units[v] & 0xffff0000), value_unit = Floats(units[v] << 16);
        const Ints is_finite = key_unit + value_unit < __builtin_inff();
        const Floats logarithm = multiply_add(to_floats(Ints(value_unit)), 0x1p-23f, -127.f);
        keys.value_logarithms[v] = is_finite ? logarithm : splat(kSpoiltTerm);
        keys.units[v] = is_finite ? key_unit : Floats{};
        value_units[v] = is_finite ? value_unit : Floats{};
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

// Converts a query's dot products with the chunk's vectors from `first` on into scores.
template <int kVectors>
MAKEWAY_INLINE void keep_scores(const Ints (&dot_products)[kVectors], int first, Query query,
                                const Keys& keys, float soft_cap, PerCell& row) {
    Floats scores[kVectors];
    MAKEWAY_UNROLL
    for (int v = 0; v < kVectors; v++)
        scores[v] = to_floats(dot_products[v]) * keys.units[first + v] * query.state->unit;
    if (__builtin_expect(~query.visible || soft_cap > 0, false)) {
        MAKEWAY_UNROLL
        for (int v = 0; v < kVectors; v++) {
            if (soft_cap > 0) scores[v] = soft_capped(scores[v], soft_cap);
            scores[v] = masked(scores[v], query.visible >> (first + v) * kVectorWidth);
        }
    }
    Floats peak_scores = load<Floats>(query.state->peak_scores);
    Floats peak_terms = load<Floats>(query.state->peak_terms);
    MAKEWAY_UNROLL
    for (int v = 0; v < kVectors; v++) {
        peak_scores = max(peak_scores, scores[v]);
        peak_terms = max(peak_terms, scores[v] + keys.value_logarithms[first + v]);
        row[first + v] = scores[v];
    }
    store(query.state->peak_scores, peak_scores), store(query.state->peak_terms, peak_terms);
}

template <int kQueries>
__attribute__((noinline)) void score_tiles(const AttentionTask& task, Viewers viewers,
                                           const Keys& keys) {
    constexpr int kVectors = min(kChunkVectors, tile_vectors(kQueries));
    const int pair_count = key_pairs(task.keys.width);
    const float soft_cap = task.soft_cap;
    for (; viewers.left >= kQueries; viewers.left -= kQueries, viewers.scores += kQueries) {
        Query queries[kQueries];
        const Words* pairs[kQueries];
        MAKEWAY_UNROLL
        for (int q = 0; q < kQueries; q++) {
            queries[q] = viewers.take(), pairs[q] = pairs_of(queries[q].state);
            prefetch_scores(viewers.scores + q);
        }
        for (int first = 0; first < kChunkVectors; first += kVectors) {
            Ints sums[kQueries][kVectors];
            MAKEWAY_UNROLL
            for (int i = 0; i < kQueries * kVectors; i++) sums[i / kVectors][i % kVectors] = Ints{};
            _Pragma("GCC unroll 1") for (long at = 0; at < pair_count; at++)
                add_row(sums, pairs, at, keys.pairs + at * kChunkVectors + first);
            MAKEWAY_UNROLL
            for (int q = 0; q < kQueries; q++)
                keep_scores(sums[q], first, queries[q], keys, soft_cap, viewers.scores[q]);
        }
    }
    if constexpr (kQueries > 1) {
        if (viewers.left) score_tiles<kQueries - 1>(task, viewers, keys);
    }
}

// Each dot product is left spread over a vector's elements, and the elements are added up at the
// end.
template <int kQueries>
__attribute__((noinline)) void score_few(const AttentionTask& task, Viewers viewers,
                                         const Keys& keys, const Cells cells,
                                         const Factors& factors) {
    if constexpr (kQueries > 1) {
        if (viewers.left < kQueries)
            return score_few<kQueries - 1>(task, viewers, keys, cells, factors);
    }
    constexpr int kCells = tile_vectors(kQueries);
    Query queries[kQueries];
    for (Query& query : queries) query = viewers.take();
    Ints spread[kQueries][kChunkVectors][kVectorWidth];
    for (int first = 0; first < kChunkCells; first += kCells) {
        Ints sums[kQueries][kCells] = {};
        for (long at = 0; at < cells.width; at += 2 * kVectorWidth) {
            MAKEWAY_UNROLL
            for (int c = 0; c < kCells; c++) {
                const Words key = rounded_key<true>(cells, factors, first + c, at);
                MAKEWAY_UNROLL
                for (int q = 0; q < kQueries; q++)
                    sums[q][c] =
                        dot_pairs(sums[q][c], key,
                                  pairs_of(queries[q].state)[size_t(at) / (2 * kVectorWidth)]);
            }
        }
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kCells; i++)
            spread[i / kCells][unsigned(first) / kVectorWidth]
                  [unsigned(first) % kVectorWidth + i % kCells] = sums[i / kCells][i % kCells];
    }
    for (int q = 0; q < kQueries; q++) {
        Ints dot_products[kChunkVectors];
        for (int v = 0; v < kChunkVectors; v++) dot_products[v] = sum_of_each(spread[q][v]);
        keep_scores(dot_products, 0, queries[q], keys, task.soft_cap, viewers.scores[q]);
    }
}

void score(const AttentionTask& task) {
    for_each_query(
        task, [&](int index, QueryState* state) { begin_query(task, task.queries[index], state); });
    Words* rounded = reinterpret_cast<Words*>(task.rounded);
    const auto score_chunk = [&](const Chunk& chunk, int kv_head, const Cells& cells,
                                 const Viewers& viewers, PerCell& value_units) {
        Words units[kChunkVectors];
        units_of(task, chunk, kv_head, cells, units);
        Keys keys;
        keys.pairs = rounded;
        split_units(units, keys, value_units);
        const Factors factors(keys.units);
        if (are_few(viewers.left, task.keys))
            return score_few<kFewQueries>(task, viewers, keys, cells, factors);
        in_form(cells, task.keys.form,
                [&](const auto& reader) { round_keys(reader, factors, rounded); });
        score_tiles<kTileQueries>(task, viewers, keys);
    };
    for_each_chunk(task, task.keys, score_chunk);
    for_each_query(task, [&](int index, QueryState* state) {
        task.peaks[index] = {largest_element(load<Floats>(state->peak_scores)),
                             largest_element(load<Floats>(state->peak_terms))};
    });
}

}  // namespace
}  // namespace makeway
