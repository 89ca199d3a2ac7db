// Computes the small operations between matmuls. A token's row goes through several operations
// while it is in the first-level cache.
#pragma once

#include "micro/arithmetic.h"

namespace makeway {
namespace {

using Pairs = uint64_t __attribute__((vector_size(4 * kVectorWidth)));

template <typename Work>
MAKEWAY_INLINE void each_vector(int width, float* out, const float* a, const float* b, Work work) {
    for (int at = 0; at < width; at += kVectorWidth)
        store(out + at, work(load<Floats>(a + at), load<Floats>(b + at)));
}

MAKEWAY_INLINE float inverse_root_mean_square(const float* x, int width, float epsilon) {
    Floats squares = {};
    for (int at = 0; at < width; at += kVectorWidth)
        squares = multiply_add(load<Floats>(x + at), load<Floats>(x + at), squares);
    float total = 0;
    MAKEWAY_UNROLL
    for (int element = 0; element < kVectorWidth; element++) total += squares[element];
    return 1 / __builtin_sqrtf(total / width + epsilon);
}

MAKEWAY_INLINE Floats times_sigmoid(Floats factor, Floats x) {
    const Floats exponent = x * -1.44269504f;
    return exponent > 80 ? Floats{} : factor / (1 + two_to(exponent));
}

MAKEWAY_INLINE Floats swiglu(Floats gate, Floats up) { return times_sigmoid(gate * up, gate); }

// GELU's usual approximation by a hyperbolic tangent is written here as a sigmoid.
MAKEWAY_INLINE Floats geglu(Floats gate, Floats up) {
    return times_sigmoid(gate * up, gate * multiply_add(gate * gate, 0.0713548163f, 1.59576912f));
}

// Each pair is a complex number, and so is each cosine and sine of `rotations`.
MAKEWAY_INLINE Floats rotated(Floats x, Floats rotations) {
    const Pairs cosines = Pairs(rotations) & 0xffffffff, sines = Pairs(rotations) >> 32;
    const Floats swapped = Floats(Pairs(x) << 32 | Pairs(x) >> 32);
    return multiply_add(x, Floats(cosines | cosines << 32),
                        swapped * Floats((sines ^ 0x80000000) | sines << 32));
}

MAKEWAY_INLINE void rotate_halves(int half, float* out, const float* x, const float* rotations) {
    for (int at = 0; at < half; at += kVectorWidth) {
        const Floats first = load<Floats>(x + at), second = load<Floats>(x + half + at);
        const Floats cosines = load<Floats>(rotations + at),
                     sines = load<Floats>(rotations + half + at);
        store(out + at, multiply_add(first, cosines, -second * sines));
        store(out + half + at, multiply_add(first, sines, second * cosines));
    }
}

MAKEWAY_INLINE void apply_to_run(const RowOp& op, float* out, const float* a, const float* b) {
    const int width = op.width;
    switch (op.kind) {
        case RowOp::kAdd:
            return each_vector(width, out, a, b, [](Floats x, Floats y) { return x + y; });
        case RowOp::kMultiply:
            return each_vector(width, out, a, b, [](Floats x, Floats y) { return x * y; });
        case RowOp::kSwiglu:
            return each_vector(width, out, a, b, [](Floats x, Floats y) { return swiglu(x, y); });
        case RowOp::kGeglu:
            return each_vector(width, out, a, b, [](Floats x, Floats y) { return geglu(x, y); });
        case RowOp::kRotatePairs:
            return each_vector(width, out, a, b, [](Floats x, Floats y) { return rotated(x, y); });
        case RowOp::kRotateHalves:
            return rotate_halves(width / 2, out, a, b);
        case RowOp::kScale:
        case RowOp::kNorm:
            const float factor = op.kind == RowOp::kScale
                                     ? op.constant
                                     : inverse_root_mean_square(a, width, op.constant);
            return each_vector(width, out, a, a, [=](Floats x, Floats) { return x * factor; });
    }
}

void apply(const RowOp* ops, int count, int first_row, int end_row) {
    for (size_t row = first_row; row < size_t(end_row); row++) {
        for (const RowOp* op = ops; op < ops + count; op++) {
            for (size_t run = 0; run < size_t(op->runs); run++) {
                apply_to_run(*op, op->out + (row * op->runs + run) * op->width,
                             op->a + row * op->a_stride + run * op->a_run_stride,
                             op->b + row * op->b_stride + run * op->b_run_stride);
            }
        }
    }
}

}  // namespace
}  // namespace makeway
