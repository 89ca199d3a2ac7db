// Attention, a chunk of cells at a time. A chunk is read once for all the queries that see it:
// those of every token and sequence, and of every head of the group.
#pragma once

#include "micro/attend_across.h"
#include "micro/cells.h"
#include "micro/softmax.h"

namespace makeway {
namespace {

// One tile of queries reads a cache of floats as it is. For more, it pays to convert a chunk first.
constexpr int kTileQueries = 6;

// A tile has a sum for each of its queries and vectors, and they must all stay in registers.
constexpr int tile_vectors(int queries) { return 4 * queries <= kTileSums ? 4 : 2; }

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

void attend_each(const AttentionTask& task, const Chunk& chunk, int kv_head, const Cells& keys,
                 const Cells& values) {
    Queries queries{task, task.viewers + chunk.first_viewer, kv_head, chunk.viewers * task.group};
    const bool is_float16 = task.keys.form == Cache::kFloat16 && task.values.form == task.keys.form;
    if (is_float16 && queries.left <= kTileQueries) {
        return attend_tiles<kTileQueries>(queries, keys, values);
    }
    const Converted wide_keys = converted(
        keys, task.keys.form, [&](const auto& rows) { return convert_keys(rows, task.scratch); });
    const Converted wide = converted(values, task.values.form, [&](const auto& rows) {
        return convert_values(rows, task.scratch + kChunkCells * task.keys.width);
    });
    attend_tiles<kTileQueries>(queries, wide_keys, wide);
}

// Whether its queries fill more than half of their lanes.
MAKEWAY_INLINE bool is_crowded(const AttentionTask& task, const Chunk& chunk) {
    const VectorRange range(task, chunk);
    const int queries = chunk.viewers * task.group;
    return queries > kTileQueries && 2 * queries > (range.end - range.first) * kLanes;
}

MAKEWAY_INLINE int next_chunk(const AttentionTask& task, bool crowded, int from) {
    while (from < task.chunk_count && is_crowded(task, task.chunks[from]) != crowded) from++;
    return from;
}

// Calls `visit(chunk, KV head, keys, values)` for the crowded chunks, or for the others.
template <typename Visit>
MAKEWAY_INLINE void for_each_chunk(const AttentionTask& task, bool crowded, Visit visit) {
    Cells keys[2], values[2];
    const auto look_up = [&](int slot, int chunk, int head) {
        keys[slot].point_at(task.keys, task.chunks[chunk], head);
        values[slot].point_at(task.values, task.chunks[chunk], head);
    };
    int chunk = next_chunk(task, crowded, 0), now = 0;
    if (chunk < task.chunk_count) look_up(now, chunk, 0);
    for (int next; chunk < task.chunk_count; chunk = next) {
        next = next_chunk(task, crowded, chunk + 1);
        for (int head = 0; head < task.kv_heads; head++, now = 1 - now) {
            const bool stays = head + 1 < task.kv_heads || next == task.chunk_count;
            look_up(1 - now, stays ? chunk : next, (head + 1) % task.kv_heads);
            keys[now].next = keys[1 - now].rows, values[now].next = values[1 - now].rows;
            visit(task.chunks[chunk], head, keys[now], values[now]);
        }
    }
}

void attend(const AttentionTask& task) {
    if (next_chunk(task, true, 0) < task.chunk_count) {
        const AllAcross all{task};
        all.for_each([&](auto&&... arguments) { begin_across(task, arguments...); });
        for_each_chunk(task, true, [&](auto&&... arguments) { attend_across(all, arguments...); });
        all.for_each([&](auto&&... arguments) { end_across(task, arguments...); });
    }
    for_each_chunk(task, false, [&](auto&&... arguments) { attend_each(task, arguments...); });
}

}  // namespace
}  // namespace makeway
