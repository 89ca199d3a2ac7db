// Attention to chunks that many queries see. Queries lie across the lanes, so the softmax has no
// horizontal step, and both products are in 16-bit integers, which x86 multiplies twice as fast as
// floats.
#pragma once

#include "micro/cells.h"
#include "micro/softmax.h"

namespace makeway {
namespace {

// The largest key times the sum of a query's sizes fits 32 bits, with room for rounding.
constexpr float kLargestKey = 16383, kQuerySizes = 130000, kLargestShort = 32767;
constexpr int kPairSums = kTileSums >= 16 ? 16 : 8;
// Keys are stored in runs of this many columns, so that a tile finds its cells at fixed distances.
constexpr int kKeyRun = 16;

// Rounds two vectors to 16 bits, and joins them lane by lane.
MAKEWAY_INLINE Words paired(Floats low, Floats high, Floats factor) {
    return (Words(low * factor + kRounder) & 0xffff) | Words(high * factor + kRounder) << 16;
}

// A chunk's keys or values: a number is `unit` times a half of one of the pairs.
struct Rounded {
    int32_t* data;
    float unit;
};

// Sizes are compared as integers, so that a value that is not a number spoils the result.
template <typename Rows>
MAKEWAY_INLINE float largest_of(const Rows& rows) {
    Ints tops = {};
    for (int cell = 0; cell < rows.count; cell++) {
        rows.prefetch_row(cell);
        for (int at = 0; at < rows.width; at += kLanes) {
            const Ints sizes = Ints(abs(rows.read(cell, at)));
            tops = sizes > tops ? sizes : tops;
        }
    }
    int32_t top = __builtin_bit_cast(int32_t, 1e-30f);
    for (int lane = 0; lane < kLanes; lane++) top = tops[lane] > top ? tops[lane] : top;
    return __builtin_bit_cast(float, top);
}

// Pairs of columns, by run of columns and then cell.
template <typename Rows>
Rounded pair_keys(const Rows& keys, int32_t* to) {
    using Shorts = int16_t __attribute__((vector_size(2 * kLanes)));
    const float unit = largest_of(keys) / kLargestKey, factor = 1 / unit;
    for (int at = 0; at < keys.width; at += kLanes) {
        int32_t* run = to + (at / kKeyRun * kKeyRun * kChunkCells + at % kKeyRun) / 2;
        for (int cell = 0; cell < kChunkCells; cell++) {
            const Ints codes = Ints(keys.read(cell, at) * factor + kRounder);
            const Shorts shorts = __builtin_convertvector(codes, Shorts);
            __builtin_memcpy(run + cell * kKeyRun / 2, &shorts, sizeof shorts);
        }
    }
    return {to, unit};
}

// Pairs of cells, by pair and then column.
template <typename Rows>
Rounded pair_values(const Rows& values, int32_t* to) {
    const float unit = largest_of(values) / kLargestShort;
    const int width = values.width;
    for (int cell = 0; cell < kChunkCells; cell += 2) {
        for (int at = 0; at < width; at += kLanes) {
            const Words pairs =
                paired(values.read(cell, at), values.read(cell + 1, at), splat(1 / unit));
            __builtin_memcpy(to + cell / 2 * width + at, &pairs, sizeof pairs);
        }
    }
    return {to, unit};
}

// A vector of queries, and their running softmax. Their sums of values follow it in memory, and
// then the queries, as pairs of columns.
struct Across {
    Floats unit, base, weight;
    Words visible;

    MAKEWAY_INLINE Floats* sums() { return reinterpret_cast<Floats*>(this + 1); }
    MAKEWAY_INLINE Words* pairs(int value_width) {
        return reinterpret_cast<Words*>(sums() + value_width);
    }
};
static_assert(sizeof(Across) == kAcrossFields * sizeof(Floats));

// All those of a task, by KV head.
struct AllAcross {
    const AttentionTask& task;
    int queries = task.tokens * task.group, vectors = (queries + kLanes - 1) / kLanes;

    MAKEWAY_INLINE Across& at(int kv_head, int vector) const {
        Floats* all = reinterpret_cast<Floats*>(task.across);
        return *reinterpret_cast<Across*>(all + (size_t(kv_head) * vectors + vector) *
                                                    task.across_stride);
    }
    // Calls `visit(across, index of its first query, number of its queries)`.
    template <typename Visit>
    void for_each(Visit visit) const {
        for (int kv_head = 0; kv_head < task.kv_heads; kv_head++) {
            for (int first = 0; first < queries; first += kLanes) {
                visit(at(kv_head, first / kLanes), size_t(kv_head) * queries + first,
                      min(kLanes, queries - first));
            }
        }
    }
};

void begin_across(const AttentionTask& task, Across& across, size_t first, int count) {
    const int width = task.keys.width;
    Floats* columns = reinterpret_cast<Floats*>(task.scratch);
    Floats top = {}, sizes = {};
    for (int at = 0; at < width; at += kLanes) {
        Floats square[kLanes];
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) {
            square[lane] = load<Floats>(task.queries + (first + min(lane, count - 1)) * width + at);
        }
        transpose(square);
        MAKEWAY_UNROLL
        for (int i = 0; i < kLanes; i++) {
            columns[at + i] = square[i];
            top = max(top, abs(square[i])), sizes += abs(square[i]);
        }
    }
    across.unit = max(top / kLargestShort + 1e-30f, sizes / kQuerySizes);
    across.base = splat(kNoScore), across.weight = Floats{};
    __builtin_memset(across.sums(), 0, task.values.width * sizeof(Floats));
    const Floats factor = 1 / across.unit;
    Words* pairs = across.pairs(task.values.width);
    for (int at = 0; at < width; at += 2) {
        pairs[at / 2] = paired(columns[at], columns[at + 1], factor);
    }
}

// Gives each query its own state, from which other chunks go on.
void end_across(const AttentionTask& task, Across& across, size_t first, int count) {
    const auto state = [&](int lane) {
        return reinterpret_cast<Softmax*>(task.states + (first + lane) * task.state_stride);
    };
    for (int lane = 0; lane < count; lane++) {
        *state(lane) = {{across.weight[lane]}, across.base[lane]};
    }
    for (int at = 0; at < task.values.width; at += kLanes) {
        Floats square[kLanes];
        MAKEWAY_UNROLL
        for (int i = 0; i < kLanes; i++) square[i] = across.sums()[at + i];
        transpose(square);
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) {
            if (lane < count) store(sum_of(state(lane)) + at, square[lane]);
        }
    }
}

// Turns scores into pairs of weights that add up to kLargestShort, so that a chunk of small weights
// is as exact as any. Returns their unit.
Floats weigh_across(Across& across, Floats (&scores)[kChunkCells], Words* pairs, float soft_cap,
                    int width) {
    if (soft_cap != 0) {
        for (Floats& score : scores) score = soft_capped(score, soft_cap);
    }
    if (any(across.visible != ~0u)) {
        for (int cell = 0; cell < kChunkCells; cell++) {
            scores[cell] = (across.visible >> cell & 1) ? scores[cell] : splat(-__builtin_inff());
        }
    }
    Floats top = scores[0];
    MAKEWAY_UNROLL
    for (int cell = 1; cell < kChunkCells; cell++) top = max(top, scores[cell]);
    if (any(top > across.base + kBaseSlack)) {
        const Floats base = max(top, across.base), fade = two_to(across.base - base);
        across.base = base, across.weight *= fade;
        for (int at = 0; at < width; at++) across.sums()[at] *= fade;
    }
    const Floats base = across.base;
    Floats total = {};
    _Pragma("GCC unroll 4") for (Floats& score : scores) total += score = two_to(score - base);
    across.weight += total;
    const Floats factor = kLargestShort / (total + 1e-30f);
    MAKEWAY_UNROLL
    for (int cell = 0; cell < kChunkCells; cell += 2) {
        pairs[cell / 2] = paired(scores[cell], scores[cell + 1], factor);
    }
    return total * (1 / kLargestShort);
}

// A tile of rows times some vectors of pairs. A row's pairs lie `pair_stride` apart, in runs of
// kKeyRun / 2. Calls `use(row, vector, sums)` with each result.
template <int kRowStride, int kVectors, typename Use>
MAKEWAY_INLINE void multiply_pairs(const Words* const (&vectors)[kVectors], int pairs,
                                   const int32_t* rows, int pair_stride, int run_stride, Use use) {
    Ints sums[kPairSums];
    MAKEWAY_UNROLL
    for (int i = 0; i < kPairSums; i++) sums[i] = Ints{};
    _Pragma("GCC unroll 1") for (long first = 0; first < pairs; first += kKeyRun / 2) {
        const int32_t* from = rows;
        _Pragma("GCC unroll 1") for (long at = first; at < first + kKeyRun / 2; at++) {
            MAKEWAY_UNROLL
            for (int i = 0; i < kPairSums; i++) {
                sums[i] =
                    dot_pairs(sums[i], vectors[i % kVectors][at], from[i / kVectors * kRowStride]);
            }
            from += pair_stride;
        }
        rows += run_stride;
    }
    MAKEWAY_UNROLL
    for (int i = 0; i < kPairSums; i++) use(i / kVectors, i % kVectors, to_floats(sums[i]));
}

template <int kVectors>
__attribute__((noinline)) void attend_vectors(const AllAcross& all, int kv_head, int first_vector,
                                              Rounded keys, Rounded values) {
    constexpr int kRows = kPairSums / kVectors, kRunPairs = kKeyRun / 2;
    const int key_width = all.task.keys.width, width = all.task.values.width;
    Across* across[kVectors];
    const Words *queries[kVectors], *weights[kVectors];
    Floats scores[kVectors][kChunkCells], units[kVectors];
    Words paired_weights[kVectors][kChunkCells / 2];
    for (int v = 0; v < kVectors; v++) {
        across[v] = &all.at(kv_head, first_vector + v);
        queries[v] = across[v]->pairs(width), weights[v] = paired_weights[v];
        units[v] = across[v]->unit * keys.unit;
    }
    for (int cell = 0; cell < kChunkCells; cell += kRows) {
        multiply_pairs<kRunPairs>(
            queries, key_width / 2, keys.data + cell * kRunPairs, 1, kChunkCells * kRunPairs,
            [&](int row, int v, Floats sums)
                MAKEWAY_INLINE_LAMBDA { scores[v][cell + row] = sums * units[v]; });
    }
    for (int v = 0; v < kVectors; v++) {
        units[v] = values.unit *
                   weigh_across(*across[v], scores[v], paired_weights[v], all.task.soft_cap, width);
    }
    for (int at = 0; at < width; at += kRows) {
        multiply_pairs<1>(weights, kChunkCells / 2, values.data + at, width, kRunPairs * width,
                          [&](int row, int v, Floats sums) MAKEWAY_INLINE_LAMBDA {
                              across[v]->sums()[at + row] += sums * units[v];
                          });
    }
}

// The vectors from a chunk's first viewer to its last.
struct VectorRange {
    int first, end;

    MAKEWAY_INLINE VectorRange(const AttentionTask& task, const Chunk& chunk)
        : first(__builtin_ctzll(chunk.tokens) * task.group / kLanes),
          end(((64 - __builtin_clzll(chunk.tokens)) * task.group + kLanes - 1) / kLanes) {}
};

void attend_across(const AllAcross& all, const Chunk& chunk, int kv_head, const Cells& keys,
                   const Cells& values) {
    const AttentionTask& task = all.task;
    const VectorRange range(task, chunk);
    for (int v = range.first; v < range.end; v++) all.at(kv_head, v).visible = Words{};
    for (int i = 0; i < chunk.viewers; i++) {
        const Viewer viewer = task.viewers[chunk.first_viewer + i];
        const unsigned first = viewer.token * task.group, end = first + task.group;
        for (unsigned query = first; query < end; query++) {
            all.at(kv_head, query / kLanes).visible[query % kLanes] = viewer.visible;
        }
    }
    int32_t* room = reinterpret_cast<int32_t*>(task.scratch);
    const Rounded key_pairs =
        converted(keys, task.keys.form, [&](const auto& rows) { return pair_keys(rows, room); });
    const Rounded value_pairs = converted(values, task.values.form, [&](const auto& rows) {
        return pair_values(rows, room + kChunkCells * keys.width / 2);
    });
    int v = range.first;
    for (; v + 2 <= range.end; v += 2) attend_vectors<2>(all, kv_head, v, key_pairs, value_pairs);
    if (v < range.end) attend_vectors<1>(all, kv_head, v, key_pairs, value_pairs);
}

}  // namespace
}  // namespace makeway
