// Products of 16-bit floats with many tokens, in 32-bit floats, so nothing is rounded. A few rows
// at a time are widened and laid across the lanes, which only many tokens repay.
#pragma once

#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr int kWideRows = 2 * kLanes, kWideTokens = kTileSums / 2;
static_assert(kHalfRows % kWideRows == 0 && kHalfTokens % kWideTokens == 0);

MAKEWAY_INLINE Floats load_bfloats(const uint16_t* from) {
    using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
    return Floats(__builtin_convertvector(load<Shorts>(from), Words) << 16);
}

// Past the last row, that is repeated.
void widen_rows(const HalfMatrix& weights, int first_row, int first, int count, float* to) {
    for (int side = 0; side < kWideRows; side += kLanes) {
        for (int column = 0; column < count; column += kLanes) {
            Floats square[kLanes];
            MAKEWAY_UNROLL
            for (int lane = 0; lane < kLanes; lane++) {
                const size_t row = min(first_row + side + lane, weights.rows - 1);
                const uint16_t* from = weights.data + row * weights.columns + first + column;
                square[lane] = weights.is_bfloat ? load_bfloats(from) : load_halves(from);
                __builtin_prefetch(from + size_t(kWideRows) * weights.columns, 0, 2);
            }
            transpose(square);
            MAKEWAY_UNROLL
            for (int at = 0; at < kLanes; at++)
                store(to + (column + at) * kWideRows + side, square[at]);
        }
    }
}

// A step's rows are a power of two apart, and would push each other out of the cache. Past the last
// token, that is repeated.
void copy_tokens(const HalfTask& task, int first, int count, float* to) {
    const int padded = (task.tokens + kWideTokens - 1) / kWideTokens * kWideTokens;
    for (int t = 0; t < padded; t++, to += kHalfColumns) {
        const float* from = task.x + min(t, task.tokens - 1) * task.x_stride + first;
        for (int at = 0; at < count; at += kLanes) store(to + at, load<Floats>(from + at));
    }
}

void add_tile(const float* x, bool is_first, int count, const float* wide, float* totals) {
    Floats sums[kWideTokens][2];
    MAKEWAY_UNROLL
    for (int t = 0; t < kWideTokens; t++) {
        sums[t][0] = is_first ? Floats{} : load<Floats>(totals + t * kHalfRows);
        sums[t][1] = is_first ? Floats{} : load<Floats>(totals + t * kHalfRows + kLanes);
    }
#pragma GCC unroll 4
    for (long column = 0; column < count; column++, wide += kWideRows) {
        const Floats left = load<Floats>(wide), right = load<Floats>(wide + kLanes);
        MAKEWAY_UNROLL
        for (int t = 0; t < kWideTokens; t++) {
            const Floats value = splat(x[t * kHalfColumns + column]);
            sums[t][0] = fused(left, value, sums[t][0]);
            sums[t][1] = fused(right, value, sums[t][1]);
            pin(sums[t][0]), pin(sums[t][1]);
        }
    }
    MAKEWAY_UNROLL
    for (int t = 0; t < kWideTokens; t++) {
        store(totals + t * kHalfRows, sums[t][0]);
        store(totals + t * kHalfRows + kLanes, sums[t][1]);
    }
}

void multiply_halves(const HalfTask& task) {
    const HalfMatrix& weights = task.weights;
    float *totals = task.scratch, *x = totals + kHalfRows * kHalfTokens;
    float* wide = x + kHalfTokens * kHalfColumns;
    for (int first = 0; first < weights.columns; first += kHalfColumns) {
        const int count = min(kHalfColumns, weights.columns - first);
        copy_tokens(task, first, count, x);
        for (int row = 0; row < weights.rows; row += kWideRows) {
            widen_rows(weights, row, first, count, wide);
            for (int t = 0; t < task.tokens; t += kWideTokens) {
                add_tile(x + t * kHalfColumns, !first, count, wide, totals + t * kHalfRows + row);
            }
        }
    }
    for (int t = 0; t < task.tokens; t++) {
        __builtin_memcpy(task.out + t * task.out_stride, totals + t * kHalfRows,
                         weights.rows * sizeof(float));
    }
}

}  // namespace
}  // namespace makeway
