// The gated delta rule, for one head of one sequence.
//
// A head's state is a square matrix. For each token the state decays, each of its rows is corrected
// so that its product with the key comes nearer to the value, and the rows' products with the query
// are the output. Tokens go one by one, so no bit depends on how many a step has.
#pragma once

#include "micro/arithmetic.h"
#include "micro/panel.h"

namespace makeway {
namespace {

// Returns the sum of each vector's lanes, in the lane of the vector's index.
MAKEWAY_INLINE Floats sum_of_each(Floats (&rows)[kLanes]) {
    transpose(rows);
    MAKEWAY_UNROLL
    for (int half = kLanes / 2; half; half /= 2) {
        MAKEWAY_UNROLL
        for (int i = 0; i < half; i++) rows[i] += rows[i + half];
    }
    return rows[0];
}

// Takes a vector's worth of rows through one token, and returns their outputs before scaling.
MAKEWAY_INLINE Floats advance_rows(const DeltaRuleTask& task, int token, const float* rows,
                                   float* new_rows, Floats values) {
    const int width = task.width;
    const float* key = task.keys + token * task.key_stride;
    const float* query = task.queries + token * task.query_stride;
    const Floats decay = two_to(splat(task.log_decays[token * task.heads] * 1.44269504f));
    Floats sums[kLanes] = {};
    for (int at = 0; at < width; at += kLanes) {
        const Floats keys = load<Floats>(key + at);
        MAKEWAY_UNROLL
        for (int row = 0; row < kLanes; row++)
            sums[row] = multiply_add(load<Floats>(rows + row * width + at), keys, sums[row]);
    }
    float corrections[kLanes];
    const Floats errors = multiply_add(sum_of_each(sums), -decay, values);
    store(corrections, errors * task.rates[token * task.heads]);
    Floats outputs[kLanes] = {};
    for (int at = 0; at < width; at += kLanes) {
        forget_loads();
        const Floats keys = load<Floats>(key + at), queries = load<Floats>(query + at);
        MAKEWAY_UNROLL
        for (int row = 0; row < kLanes; row++) {
            const Floats decayed = load<Floats>(rows + row * width + at) * decay;
            const Floats corrected = multiply_add(keys, corrections[row], decayed);
            store(new_rows + row * width + at, corrected);
            outputs[row] = multiply_add(corrected, queries, outputs[row]);
        }
    }
    return sum_of_each(outputs);
}

// Rows don't depend on each other, so a few stay in the first-level cache for all the tokens.
void delta_rule(const DeltaRuleTask& task) {
    const int floats = kLanes * task.width;
    const float scale = 1 / __builtin_sqrtf(task.width);
    for (int row = 0; row < task.width; row += kLanes) {
        const float* rows = task.state + row * task.width;
        float* new_rows = task.new_state + row * task.width;
        prefetch(uintptr_t(rows + floats), floats / 16);
        if (new_rows != rows) prefetch(uintptr_t(new_rows + floats), floats / 16);
        for (int token = 0; token < task.tokens; token++, rows = new_rows) {
            const Floats values = load<Floats>(task.values + token * task.value_stride + row);
            store(task.out + size_t(token) * task.heads * task.width + row,
                  advance_rows(task, token, rows, new_rows, values) * scale);
        }
    }
}

}  // namespace
}  // namespace makeway
