// What attention's two passes share. Each goes through a task a chunk at a time, and reads a chunk
// once for all the queries that see it: those of every token and sequence, and of a whole group of
// heads.
//
// A query's result is the same to the bit however its cells fall into chunks and tasks. Every
// rounding depends only on the query, one cell and the query's peaks, and every sum is exact.
#pragma once

#include "micro/cells.h"

namespace makeway {
namespace {

// A weight is at most 32767, so a chunk's sum of weights times values fits 32 bits.
constexpr float kLargestValue = 2047;
// A term of this size marks a query that met an infinity or a NaN.
constexpr float kSpoiltTerm = 1e38f;

// This many queries pass over a chunk together.
constexpr int kTileQueries = 6;

MAKEWAY_INLINE QueryState* state_at(const AttentionTask& task, size_t index) {
    return reinterpret_cast<QueryState*>(task.states + index * task.state_stride);
}
MAKEWAY_INLINE Words* pairs_of(QueryState* state) { return reinterpret_cast<Words*>(state + 1); }
MAKEWAY_INLINE Ints* sums_of(const AttentionTask& task, QueryState* state) {
    return reinterpret_cast<Ints*>(pairs_of(state) + key_pairs(task.keys.width) / kLanes);
}
// After a double for each column come the spilled shares, a double for each lane.
MAKEWAY_INLINE double* spilled_of(const AttentionTask& task, QueryState* state) {
    return reinterpret_cast<double*>(sums_of(task, state) + task.values.width / kLanes);
}

// Calls `visit(index, state)` for each query that sees any of the task's chunks.
template <typename Visit>
MAKEWAY_INLINE void for_each_query(const AttentionTask& task, Visit visit) {
    for (int kv_head = 0; kv_head < task.kv_heads; kv_head++) {
        for (uint64_t tokens = task.viewing_tokens; tokens; tokens &= tokens - 1) {
            const int first = (kv_head * task.tokens + __builtin_ctzll(tokens)) * task.group;
            for (int index = first; index < first + task.group; index++)
                visit(index, state_at(task, index));
        }
    }
}

// A cache's cells in the chunk and head at hand, and in those that come next.
class Reader {
  public:
    explicit Reader(const Cache& cache) : cache_(cache) {}

    MAKEWAY_INLINE void look_ahead(const Chunk& chunk, int head) {
        cells_[now_].point_at(cache_, chunk, head);
        cells_[1 - now_].next = cells_[now_].rows;
        now_ = 1 - now_;
    }
    template <typename Use>
    MAKEWAY_INLINE void read(Use use) const {
        in_form(cells_[now_], cache_.form, use);
    }

  private:
    const Cache& cache_;
    Cells cells_[2];
    int now_ = 0;
};

// The queries that see a chunk, for one KV head, and the rows of their scores.
struct Viewers {
    const AttentionTask& task;
    const Viewer* viewer;
    int kv_head, left;
    PerCell* scores;
    int member = 0;

    struct Query {
        QueryState* state;
        uint32_t visible;
    };

    MAKEWAY_INLINE Query take() {
        const size_t index = (size_t(kv_head) * task.tokens + viewer->token) * task.group + member;
        const Query query{state_at(task, index), viewer->visible};
        left--;
        if (++member == task.group) member = 0, viewer++;
        return query;
    }
};

// Calls `visit(viewers, units of the values)` for each chunk and KV head, with the readers there.
template <typename Visit, typename... Readers>
MAKEWAY_INLINE void for_each_chunk(const AttentionTask& task, Visit visit, Readers&... readers) {
    if (!task.chunk_count) return;
    PerCell* rows = reinterpret_cast<PerCell*>(task.scores);
    const Chunk* last = task.chunks + task.chunk_count - 1;
    (readers.look_ahead(task.chunks[0], 0), ...);
    for (const Chunk* chunk = task.chunks; chunk <= last; chunk++) {
        const int queries = chunk->viewers * task.group;
        for (int head = 0; head < task.kv_heads; head++, rows += 1 + queries) {
            const bool stays = head + 1 < task.kv_heads || chunk == last;
            const int next_head = head + 1 < task.kv_heads ? head + 1 : 0;
            (readers.look_ahead(stays ? chunk[0] : chunk[1], next_head), ...);
            Viewers viewers{task, task.viewers + chunk->first_viewer, head, queries, rows + 1};
            visit(viewers, rows[0]);
        }
    }
}

// Adds to each query's sums the products of its `count` pairs with as many rows of vectors.
template <int kQueries, int kVectors>
MAKEWAY_INLINE void multiply_pairs(Ints (&sums)[kQueries][kVectors],
                                   const Words* const (&pairs)[kQueries], int count,
                                   const Words* rows, int row_stride) {
    _Pragma("GCC unroll 2") for (long at = 0; at < count; at++, rows += row_stride) {
        MAKEWAY_UNROLL
        for (int i = 0; i < kQueries * kVectors; i++) {
            const int q = i / kVectors, v = i % kVectors;
            const int32_t pair = reinterpret_cast<const int32_t*>(pairs[q])[at];
            sums[q][v] = dot_pairs(sums[q][v], rows[v], pair);
            pin(sums[q][v]);
        }
    }
}

}  // namespace
}  // namespace makeway
