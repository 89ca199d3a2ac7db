// Defines what attention's two passes share. Each pass goes through a task a chunk at a time. It
// reads a chunk once for all the queries that see it, across tokens, sequences and a group of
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
// For at most this many queries, a chunk of 16-bit floats is multiplied as it is rounded. More
// queries repay storing the rounded chunk. The integers are the same either way.
constexpr int kFewQueries = 4;

// A tile has a sum for each of its queries and vectors, and they must all stay in registers.
constexpr int tile_vectors(int queries) {
    constexpr bool kEveryTileFits = 4 * kTileQueries <= kTileSums;
    return kEveryTileFits || 4 * queries < kTileSums ? 4 : 2;
}

MAKEWAY_INLINE bool are_few(int queries, const Cache& cache) {
    return queries <= kFewQueries && cache.form == Cache::kFloat16 &&
           cache.width % (2 * kVectorWidth) == 0;
}

MAKEWAY_INLINE QueryState* state_at(const AttentionTask& task, size_t index) {
    return reinterpret_cast<QueryState*>(task.states + index * task.state_stride);
}
MAKEWAY_INLINE Words* pairs_of(QueryState* state) { return reinterpret_cast<Words*>(state + 1); }
MAKEWAY_INLINE Ints* sums_of(const AttentionTask& task, QueryState* state) {
    return reinterpret_cast<Ints*>(pairs_of(state) +
                                   unsigned(key_pairs(task.keys.width)) / kVectorWidth);
}
// After a double for each column come the spilled shares, a double for each element.
MAKEWAY_INLINE double* spilled_of(const AttentionTask& task, QueryState* state) {
    return reinterpret_cast<double*>(sums_of(task, state) + task.values.width / kVectorWidth);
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

// This is a query that sees a chunk. `visible` has a bit for each cell that it sees.
struct Query {
    QueryState* state;
    uint32_t visible;
};

// Goes through the queries that see a chunk, for one KV head.
class Viewers {
  public:
    MAKEWAY_INLINE Viewers(const AttentionTask& task, const Chunk& chunk, int kv_head,
                           PerCell* rows)
        : left(chunk.viewers * task.group),
          scores(rows),
          viewer_(task.viewers + chunk.first_viewer),
          stride_(task.state_stride),
          token_stride_(stride_ * task.group),
          states_(task.states + token_stride_ * task.tokens * kv_head) {}

    MAKEWAY_INLINE Query take() {
        char* state = states_ + viewer_->token * token_stride_ + member_offset_;
        const Query query{reinterpret_cast<QueryState*>(state), viewer_->visible};
        if ((member_offset_ += stride_) == token_stride_) member_offset_ = 0, viewer_++;
        return query;
    }

    // These are the number of queries not yet done, and the row of the first one's scores.
    int left;
    PerCell* scores;

  private:
    const Viewer* viewer_;
    size_t stride_, token_stride_, member_offset_ = 0;
    char* states_;
};

// Calls `visit(chunk, KV head, cells, viewers, units of the values)` for each chunk and KV head.
template <typename Visit>
MAKEWAY_INLINE void for_each_chunk(const AttentionTask& task, const Cache& cache, Visit visit) {
    if (!task.chunk_count) return;
    PerCell* rows = reinterpret_cast<PerCell*>(task.scores);
    Addresses addresses[2];
    addresses[0].point_at(cache, task.chunks[0]);
    for (int index = 0; index < task.chunk_count; index++) {
        const Chunk& chunk = task.chunks[index];
        Addresses *current = &addresses[index % 2], *following = &addresses[1 - index % 2];
        following->point_at(cache, task.chunks[min(index + 1, task.chunk_count - 1)]);
        for (int head = 0; head < task.kv_heads; head++) {
            const size_t offset = head * cache.head_stride;
            const Rows next = head + 1 < task.kv_heads ? Rows{current, offset + cache.head_stride}
                                                       : Rows{following, 0};
            const Viewers viewers(task, chunk, head, rows + 1);
            visit(chunk, head, Cells{{current, offset}, next, cache.width}, viewers, rows[0]);
            rows += 1 + viewers.left;
        }
    }
}

// A long task's scores outgrow the second-level cache, so each row asks for a row further on.
MAKEWAY_INLINE void prefetch_scores(const PerCell* row) {
    constexpr int kBytesAhead = 4096;
    for (size_t at = 0; at < sizeof(PerCell); at += 64)
        __builtin_prefetch(reinterpret_cast<char*>(uintptr_t(row) + kBytesAhead + at));
}

// Multiplies each query's pair number `at` with a row of vectors, and adds that to the query's
// sums.
template <int kQueries, int kVectors>
MAKEWAY_INLINE void add_row(Ints (&sums)[kQueries][kVectors], const Words* const (&pairs)[kQueries],
                            long at, const Words* row) {
    MAKEWAY_UNROLL
    for (int i = 0; i < kQueries * kVectors; i++) {
        const int q = i / kVectors, v = i % kVectors;
        const Ints pair = splat(reinterpret_cast<const int32_t*>(pairs[q])[at]);
        sums[q][v] = dot_pairs(sums[q][v], row[v], Words(pair));
    }
}

}  // namespace
}  // namespace makeway
