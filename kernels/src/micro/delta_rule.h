// Computes the gated delta rule for one head of one sequence.
//
// A head's state is a square matrix. For each token the state decays, and each row is corrected so
// that its dot product with the key comes nearer to the value. The rows' dot products with the
// query are the output. Tokens go one by one, so no bit depends on how many tokens a step has.
#pragma once

#include "micro/arithmetic.h"
#include "micro/panel.h"

namespace makeway {
namespace {

// Returns the sum of each vector's elements, in the element of the vector's index.
MAKEWAY_INLINE Floats sum_of_each(Floats (&rows)[kVectorWidth]) {
    transpose(rows);
    MAKEWAY_UNROLL
    for (int half = kVectorWidth / 2; half; half /= 2) {
        MAKEWAY_UNROLL
        for (int i = 0; i < half; i++) rows[i] += rows[i + half];
    }
    return rows[0];
}

// Takes a vector's worth of rows through one token, and returns their outputs before scaling.
MAKEWAY_INLINE Floats advance_rows(const DeltaRuleTask& task, int width, int token,
                                   const float* rows, float* new_rows, Floats values) {
    const float* __restrict key = task.keys + token * task.key_stride;
    const float* __restrict query = task.queries + token * task.query_stride;
    const Floats decay = two_to(splat(task.log_decays[token * task.heads] * 1.44269504f));
    Floats sums[kVectorWidth];
    MAKEWAY_UNROLL
    for (int row = 0; row < kVectorWidth; row++) {
        Floats sum = {};
        for (int at = 0; at < width; at += kVectorWidth)
            sum = multiply_add(load<Floats>(rows + row * width + at), load<Floats>(key + at), sum);
        sums[row] = sum;
    }
    float corrections[kVectorWidth];
    const Floats errors = multiply_add(sum_of_each(sums), -decay, values);
    store(corrections, errors * task.rates[token * task.heads]);
    forget_loads();
    _Pragma("GCC unroll 1") for (int row = 0; row < kVectorWidth; row++) {
        Floats sum = {};
        for (int at = 0; at < width; at += kVectorWidth) {
            const Floats decayed = load<Floats>(rows + row * width + at) * decay;
            const Floats corrected =
                multiply_add(load<Floats>(key + at), corrections[row], decayed);
            store(new_rows + row * width + at, corrected);
            sum = multiply_add(corrected, load<Floats>(query + at), sum);
        }
        sums[row] = sum;
    }
    return sum_of_each(sums);
}

// Rows don't depend on each other, so a few stay in the first-level cache for all the tokens.
MAKEWAY_INLINE void delta_rule(const DeltaRuleTask& task, int width) {
    const int floats = kVectorWidth * width;
    const float scale = 1 / __builtin_sqrtf(width);
    for (int row = 0; row < width; row += kVectorWidth) {
        const float* rows = task.state + row * width;
        float* new_rows = task.new_state + row * width;
        prefetch(uintptr_t(rows + floats), floats / 16);
        if (new_rows != rows) prefetch(uintptr_t(new_rows + floats), floats / 16);
        for (int token = 0; token < task.tokens; token++, rows = new_rows) {
            const Floats values = load<Floats>(task.values + token * task.value_stride + row);
            store(task.out + size_t(token) * task.heads * width + row,
                  advance_rows(task, width, token, rows, new_rows, values) * scale);
        }
    }
}

// Nearly all models have heads of this width, and with a constant the compiler unrolls the loops.
constexpr int kUsualHeadWidth = 128;

void delta_rule(const DeltaRuleTask& task) {
    task.width == kUsualHeadWidth ? delta_rule(task, kUsualHeadWidth)
                                  : delta_rule(task, task.width);
}

}  // namespace
}  // namespace makeway
