// Multiplies with weights that are not quantized, in 32-bit floats. A few rows at a time are
// widened and laid across the elements of a vector. Each result adds up its columns one by one, in
// order, so columns that are multiplied by 0 change nothing. Pooling needs that: a text's vector
// must not depend on where its tokens are in the step.
#pragma once

#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr int kWideRows = 2 * kVectorWidth, kWideTokens = kTileSums / 2;
static_assert(kFloatRows % kWideRows == 0);

template <FloatMatrix::Form form>
struct FloatReader {
    static constexpr int kBytes = form == FloatMatrix::kFloat32 ? 4 : 2;

    static MAKEWAY_INLINE Floats read(const char* from) {
        if (form == FloatMatrix::kFloat32) return load<Floats>(from);
        return form == FloatMatrix::kFloat16 ? load_halves(from) : Floats(load_shorts(from) << 16);
    }
    // Reads no further than the end of a row.
    static __attribute__((noinline)) Floats read_last(const char* from, int count) {
        char padded[sizeof(Floats)] = {};
        __builtin_memcpy(padded, from, count * kBytes);
        return read(padded);
    }
};

// Calls `use(column, vector)` for `count` columns of kVectorWidth rows, in order. Past the last
// row, that row is repeated.
template <FloatMatrix::Form form, typename Use>
MAKEWAY_INLINE void for_each_column(const FloatMatrix& weights, int first_row, int first_column,
                                    int count, Use use) {
    using Reader = FloatReader<form>;
    const size_t stride = weights.row_stride, bytes_ahead = kWideRows * stride;
    first_row = min(first_row, weights.rows - 1);
    const int rows = min(kVectorWidth, weights.rows - first_row);
    const char* corner = weights.data + first_row * stride + first_column * Reader::kBytes;
    int column = 0;
    for (; rows == kVectorWidth && column + kVectorWidth <= count; column += kVectorWidth) {
        Floats square[kVectorWidth];
        const char* from = corner + column * Reader::kBytes;
        MAKEWAY_UNROLL
        for (int element = 0; element < kVectorWidth; element++, from += stride) {
            square[element] = Reader::read(from);
            __builtin_prefetch(reinterpret_cast<char*>(uintptr_t(from) + bytes_ahead), 0, 2);
        }
        transpose(square);
        MAKEWAY_UNROLL
        for (int at = 0; at < kVectorWidth; at++) use(column + at, square[at]);
    }
    for (; column < count; column += kVectorWidth) {
        Floats square[kVectorWidth];
        for (int element = 0; element < kVectorWidth; element++) {
            const char* from = corner + min(element, rows - 1) * stride + column * Reader::kBytes;
            square[element] = column + kVectorWidth <= count
                                  ? Reader::read(from)
                                  : Reader::read_last(from, count - column);
        }
        transpose(square);
        for (int at = 0; at < min(kVectorWidth, count - column); at++) use(column + at, square[at]);
    }
}

// Few tokens use each weight too seldom for it to be worth a trip through memory.
template <FloatMatrix::Form form, int kTokens>
void multiply_few_floats(const FloatTask& task) {
    if constexpr (kTokens > 1) {
        if (task.tokens < kTokens) return multiply_few_floats<form, kTokens - 1>(task);
    }
    const FloatMatrix& weights = task.weights;
    for (int row = 0; row < weights.rows; row += kVectorWidth) {
        Floats sums[kTokens] = {};
        const auto add = [&](long column, Floats vector) MAKEWAY_INLINE_LAMBDA {
            MAKEWAY_UNROLL
            for (int t = 0; t < kTokens; t++)
                sums[t] = fused(vector, splat(task.x[t * task.x_stride + column]), sums[t]);
        };
        for_each_column<form>(weights, row, 0, weights.columns, add);
        MAKEWAY_UNROLL
        for (int t = 0; t < kTokens; t++) {
            const Floats sum = sums[t];
            __builtin_memcpy(task.out + t * task.out_stride + row, &sum,
                             min(kVectorWidth, weights.rows - row) * sizeof(float));
        }
    }
}

// Adds `count` columns to the totals of some tokens, a tile at a time.
template <int kTokens>
void add_tiles(const float* x, int tokens, bool is_first, int count, const float* wide,
               float* totals) {
    for (; tokens >= kTokens; tokens -= kTokens) {
        Floats sums[kTokens][2];
        MAKEWAY_UNROLL
        for (int t = 0; t < kTokens; t++) {
            sums[t][0] = is_first ? Floats{} : load<Floats>(totals + t * kFloatRows);
            sums[t][1] = is_first ? Floats{} : load<Floats>(totals + t * kFloatRows + kVectorWidth);
        }
        _Pragma("GCC unroll 4") for (long column = 0; column < count; column++) {
            const Floats left = load<Floats>(wide + column * kWideRows);
            const Floats right = load<Floats>(wide + column * kWideRows + kVectorWidth);
            MAKEWAY_UNROLL
            for (int t = 0; t < kTokens; t++) {
                const Floats value = splat(x[t * kFloatColumns + column]);
                sums[t][0] = fused(left, value, sums[t][0]);
                sums[t][1] = fused(right, value, sums[t][1]);
                pin(sums[t][0]), pin(sums[t][1]);
            }
        }
        MAKEWAY_UNROLL
        for (int t = 0; t < kTokens; t++) {
            store(totals + t * kFloatRows, sums[t][0]);
            store(totals + t * kFloatRows + kVectorWidth, sums[t][1]);
        }
        x += kTokens * kFloatColumns, totals += kTokens * kFloatRows;
    }
    if constexpr (kTokens > 1) {
        if (tokens) add_tiles<kTokens * 2 / 3>(x, tokens, is_first, count, wide, totals);
    }
}

template <FloatMatrix::Form form>
void multiply_floats(const FloatTask& task) {
    if (task.tokens <= kMemoryBoundTokens)
        return multiply_few_floats<form, kMemoryBoundTokens>(task);
    const FloatMatrix& weights = task.weights;
    float *totals = task.scratch, *x = totals + kFloatRows * kFloatTokens;
    float* wide = x + kFloatTokens * kFloatColumns;
    for (int first = 0; first < weights.columns; first += kFloatColumns) {
        const int count = min(kFloatColumns, weights.columns - first);
        // A step's rows are a power of two apart, and would push each other out of the cache.
        for (int t = 0; t < task.tokens; t++) {
            __builtin_memcpy(x + t * kFloatColumns, task.x + t * task.x_stride + first,
                             count * sizeof(float));
        }
        for (int row = 0; row < weights.rows; row += kWideRows) {
            for (int side = 0; side < kWideRows; side += kVectorWidth) {
                const auto keep = [&](long column, Floats vector) MAKEWAY_INLINE_LAMBDA {
                    store(wide + column * kWideRows + side, vector);
                };
                for_each_column<form>(weights, row + side, first, count, keep);
            }
            add_tiles<kWideTokens>(x, task.tokens, !first, count, wide, totals + row);
        }
    }
    for (int t = 0; t < task.tokens; t++) {
        __builtin_memcpy(task.out + t * task.out_stride, totals + t * kFloatRows,
                         weights.rows * sizeof(float));
    }
}

void multiply_floats(const FloatTask& task) {
    if (task.weights.form == FloatMatrix::kFloat32)
        return multiply_floats<FloatMatrix::kFloat32>(task);
    if (task.weights.form == FloatMatrix::kFloat16)
        return multiply_floats<FloatMatrix::kFloat16>(task);
    multiply_floats<FloatMatrix::kBfloat16>(task);
}

}  // namespace
}  // namespace makeway
