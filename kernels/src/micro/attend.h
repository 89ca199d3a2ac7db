// Attention, a chunk of cells at a time. A chunk is read once for all the queries that see it:
// those of every token and sequence, and of every head of the group.
#pragma once

#include "micro/softmax.h"

namespace makeway {
namespace {

// One tile of queries reads the cache as it is. For more, it pays to convert a chunk first.
constexpr int kTileQueries = 6;

// A tile has a sum for each of its queries and vectors, and they must all stay in registers.
constexpr int tile_vectors(int queries) { return 4 * queries <= kTileSums ? 4 : 2; }

// One head's keys or values in a chunk. Reading them asks for those that come next.
struct Cells {
    const char* rows[kChunkCells];
    const char* const* next;
    int count, width;

    MAKEWAY_INLINE void point_at(const Cache& cache, const Chunk& chunk, int head) {
        const char* data = cache.data + head * cache.head_stride;
        for (int c = 0; c < kChunkCells; c++) rows[c] = data + chunk.cells[c] * cache.cell_stride;
        count = chunk.count, width = cache.width;
    }
    MAKEWAY_INLINE Floats read(int cell, int at) const { return load_halves(rows[cell] + 2 * at); }
    MAKEWAY_INLINE void prefetch(int cell, int at) const {
        __builtin_prefetch(next[cell] + 2 * at, 0, 2);
    }
    MAKEWAY_INLINE void prefetch_row(int cell) const {
        for (int at = 0; at < width; at += 32) prefetch(cell, at);
    }
};

// Rows of 32-bit floats.
struct Converted {
    const float* data;
    int count, width;

    MAKEWAY_INLINE Floats read(int row, int at) const {
        return load<Floats>(data + row * width + at);
    }
    MAKEWAY_INLINE void prefetch(int, int) const {}
};

// Transposed, so that cells lie across the lanes.
Converted convert_keys(const Cells& keys, float* to) {
    for (int first = 0; first < kChunkCells; first += kLanes) {
        for (int lane = 0; lane < kLanes; lane++) keys.prefetch_row(first + lane);
        for (int at = 0; at < keys.width; at += kLanes) {
            Floats square[kLanes];
            MAKEWAY_UNROLL
            for (int i = 0; i < kLanes; i++) square[i] = keys.read(first + i, at);
            transpose(square);
            MAKEWAY_UNROLL
            for (int i = 0; i < kLanes; i++) store(to + (at + i) * kChunkCells + first, square[i]);
        }
    }
    return {to, keys.width, kChunkCells};
}

Converted convert_values(const Cells& values, float* to) {
    for (int cell = 0; cell < values.count; cell++) {
        values.prefetch_row(cell);
        for (int at = 0; at < values.width; at += kLanes) {
            store(to + cell * values.width + at, values.read(cell, at));
        }
    }
    return {to, values.count, values.width};
}

// Adds each factor times each vector. The fewer of the two are held, and the others pass by.
template <int kQueries, int kVectors, typename Rows>
MAKEWAY_INLINE void add_row(Floats (&sums)[kQueries][kVectors], const float* const* factors,
                            const Rows& rows, int row, int at) {
    MAKEWAY_UNROLL
    for (int i = 0; i < kQueries * kVectors; i++) {
        const int q = kQueries > kVectors ? i / kVectors : i % kQueries;
        const int v = kQueries > kVectors ? i % kVectors : i / kQueries;
        if (q == 0 && v * kLanes % 32 == 0) rows.prefetch(row, at + v * kLanes);
        sums[q][v] += rows.read(row, at + v * kLanes) * factors[q][row];
    }
}

// out = (out or 0) + factors x rows, for the columns of `rows` from `at` on.
template <bool kAdd, int kQueries, int kVectors, typename Rows>
MAKEWAY_INLINE void combine(float* const* out, const float* const* factors, const Rows& rows,
                            int at) {
    for (; at + kVectors * kLanes <= rows.width; at += kVectors * kLanes) {
        Floats sums[kQueries][kVectors];
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kVectors; i++) {
            const int q = i / kVectors, v = i % kVectors;
            sums[q][v] = kAdd ? load<Floats>(out[q] + at + v * kLanes) : Floats{};
        }
        _Pragma("GCC unroll 2") for (int row = 0; row < rows.count; row++)
            add_row(sums, factors, rows, row, at);
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kVectors; i++) {
            const int q = i / kVectors, v = i % kVectors;
            store(out[q] + at + v * kLanes, sums[q][v]);
        }
    }
    if constexpr (kVectors * kLanes > 16) {
        combine<kAdd, kQueries, kVectors / 2>(out, factors, rows, at);
    }
}

template <int kQueries>
MAKEWAY_INLINE void score(float* const* scores, const float* const* queries,
                          const Converted& keys) {
    const Converted known_width{keys.data, keys.count, kChunkCells};
    constexpr int kVectors = min(tile_vectors(kQueries), kChunkVectors);
    combine<false, kQueries, kVectors>(scores, queries, known_width, 0);
}

// Each dot product is left spread over a vector's lanes, and a transposition adds those up.
template <int kQueries>
MAKEWAY_INLINE void score(float* const* scores, const float* const* queries, const Cells& keys) {
    constexpr int kCells = tile_vectors(kQueries);
    for (int first = 0; first < keys.count; first += kLanes) {
        Floats spread[kQueries][kLanes];
        for (int lane = 0; lane < kLanes; lane += kCells) {
            Floats sums[kQueries][kCells] = {};
            MAKEWAY_UNROLL
            for (int c = 0; c < kCells; c++) keys.prefetch_row(first + lane + c);
            for (int at = 0; at < keys.width; at += kLanes) {
                MAKEWAY_UNROLL
                for (int c = 0; c < kCells; c++) {
                    const Floats key = keys.read(first + lane + c, at);
                    MAKEWAY_UNROLL
                    for (int q = 0; q < kQueries; q++)
                        sums[q][c] += key * load<Floats>(queries[q] + at);
                }
            }
            MAKEWAY_UNROLL
            for (int i = 0; i < kQueries * kCells; i++) {
                const int q = i / kCells, c = i % kCells;
                spread[q][lane + c] = sums[q][c];
            }
        }
        for (int q = 0; q < kQueries; q++) {
            transpose(spread[q]);
            Floats total = spread[q][0];
            MAKEWAY_UNROLL
            for (int lane = 1; lane < kLanes; lane++) total += spread[q][lane];
            store(scores[q] + first, total);
        }
    }
}

// The queries that see a chunk, for one KV head.
struct Queries {
    const AttentionTask& task;
    const Viewer* viewer;
    int kv_head, left;
    int member = 0;

    // Returns its index among the task's queries and states.
    MAKEWAY_INLINE size_t take(uint32_t& visible) {
        const size_t index = (size_t(kv_head) * task.tokens + viewer->token) * task.group + member;
        visible = viewer->visible, left--;
        if (++member == task.group) member = 0, viewer++;
        return index;
    }
};

template <int kQueries, typename Rows>
__attribute__((noinline)) void attend_tiles(Queries& source, const Rows& keys, const Rows& values) {
    const AttentionTask& task = source.task;
    alignas(64) float room[kQueries][kChunkCells] = {};
    while (source.left >= kQueries) {
        const float* queries[kQueries];
        float *scores[kQueries], *sums[kQueries];
        Softmax* states[kQueries];
        uint32_t visible[kQueries];
        MAKEWAY_UNROLL
        for (int q = 0; q < kQueries; q++) {
            const size_t index = source.take(visible[q]);
            queries[q] = task.queries + index * task.keys.width;
            states[q] = reinterpret_cast<Softmax*>(task.states + index * task.state_stride);
            scores[q] = room[q], sums[q] = sum_of(states[q]);
        }
        score<kQueries>(scores, queries, keys);
        for (int q = 0; q < kQueries; q++) {
            weigh(room[q], visible[q], task.soft_cap, states[q], values.width);
        }
        combine<true, kQueries, tile_vectors(kQueries)>(sums, scores, values, 0);
    }
    if constexpr (kQueries > 1) {
        if (source.left) attend_tiles<kQueries - 1>(source, keys, values);
    }
}

void attend(const AttentionTask& task) {
    const int steps = task.chunk_count * task.kv_heads;
    Cells keys[2], values[2];
    const auto look_up = [&](int step) {
        const int at = min(step, steps - 1), head = at % task.kv_heads;
        keys[step % 2].point_at(task.keys, task.chunks[at / task.kv_heads], head);
        values[step % 2].point_at(task.values, task.chunks[at / task.kv_heads], head);
    };
    if (steps) look_up(0);
    for (int step = 0; step < steps; step++) {
        look_up(step + 1);
        const int now = step % 2;
        keys[now].next = keys[1 - now].rows, values[now].next = values[1 - now].rows;
        const Chunk& chunk = task.chunks[step / task.kv_heads];
        Queries queries{task, task.viewers + chunk.first_viewer, step % task.kv_heads,
                        chunk.viewers * task.group};
        if (queries.left <= kTileQueries) {
            attend_tiles<kTileQueries>(queries, keys[now], values[now]);
        } else {
            const Converted wide_keys = convert_keys(keys[now], task.scratch);
            float* after_keys = task.scratch + kChunkCells * task.keys.width;
            attend_tiles<kTileQueries>(queries, wide_keys, convert_values(values[now], after_keys));
        }
    }
}

}  // namespace
}  // namespace makeway
