// Turns a product's input into 8-bit codes. Blocks lie across the lanes, so no step is horizontal.
#pragma once

#include "micro/arithmetic.h"

namespace makeway {
namespace {

// With short sums, a 16-bit lane adds up two neighbouring columns from each of four words.
constexpr int short_sum_of(int column) { return column / 16 * 2 + column % 4 / 2; }

// The value that becomes 127. Without a dot-product instruction it may be more than the largest,
// so that 8-bit weights can be summed in 16 bits at all, which halves the work:
// - Neighbours add up to at most 128, so their products with bytes up to 255 never saturate.
// - The sizes of a short sum's 8 codes add up to at most 255, so with weights up to 128 it fits.
// Both limits leave room for rounding.
MAKEWAY_INLINE Floats full_scale(const Floats (&x)[kInputColumns]) {
    Floats top = {}, sizes[4] = {};
    MAKEWAY_UNROLL
    for (int c = 0; c < kInputColumns; c += 2) {
        top = max(top, max(abs(x[c]), abs(x[c + 1])));
        if (kShortSums) top = max(top, abs(x[c] + x[c + 1]));
        sizes[short_sum_of(c)] += abs(x[c]) + abs(x[c + 1]);
    }
    const Floats widest = max(max(sizes[0], sizes[1]), max(sizes[2], sizes[3]));
    if (kShortSums) top = max(top, widest * (127.f / 251));
    // A value that is not a number must spoil the result, not vanish in a maximum.
    return top + (sizes[0] + sizes[1] + sizes[2] + sizes[3]) * 0;
}

MAKEWAY_INLINE void quantize_blocks(const float* const (&from)[kLanes],
                                    Input* const (&to)[kLanes]) {
    Floats x[kInputColumns];
    MAKEWAY_UNROLL
    for (int c = 0; c < kInputColumns; c += kLanes) {
        Floats square[kLanes];
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) square[lane] = load<Floats>(from[lane] + c);
        transpose(square);
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) x[c + lane] = square[lane];
    }
    const Floats top = full_scale(x), inverse = 127 / max(top, splat(1e-30f));
    Words words[8] = {}, sums[4] = {};
    MAKEWAY_UNROLL
    for (int c = 0; c < kInputColumns; c++) {
        const Words code = Words(multiply_add(x[c], inverse, kRounder)) - Words(splat(kRounder));
        words[c / 4] |= (code & 0xff) << c % 4 * 8;
        sums[short_sum_of(c)] += code;
    }
    Words starts[2];
    for (int half = 0; half < 2; half++) {
        const Words low = -(sums[2 * half] * kCodeBias), high = -(sums[2 * half + 1] * kCodeBias);
        starts[half] = kShortSums ? (low & 0xffff) | high << 16 : low + high;
    }
    const Floats scale = top * (1.f / 127);
    const Floats sum = to_floats(Ints(sums[0] + sums[1] + sums[2] + sums[3])) * scale;

    // The fields of `Input`, in their order.
    Floats fields[16] = {};
    MAKEWAY_UNROLL
    for (int word = 0; word < 8; word++) fields[word] = Floats(words[word]);
    fields[8] = scale, fields[9] = sum;
    fields[10] = Floats(starts[0]), fields[11] = Floats(starts[1]);
    fields[12] = Floats(starts[0] + starts[1]);
    MAKEWAY_UNROLL
    for (int at = 0; at < int(sizeof(Input)); at += sizeof(Floats)) {
        Floats square[kLanes];
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) square[lane] = fields[at / 4 + lane];
        transpose(square);
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) {
            __builtin_memcpy(reinterpret_cast<char*>(to[lane]) + at, &square[lane],
                             min(sizeof(Floats), sizeof(Input) - at));
        }
    }
}

void quantize(const float* x, size_t x_stride, int tokens, int blocks, Input* out, int out_stride) {
    for (int token = 0, block = 0; token < tokens;) {
        const float* from[kLanes];
        Input* to[kLanes];
        for (int lane = 0; lane < kLanes; lane++) {
            if (token == tokens) {  // Spare lanes do the last block again.
                from[lane] = from[lane - 1], to[lane] = to[lane - 1];
                continue;
            }
            from[lane] = x + token * x_stride + block * kInputColumns;
            to[lane] = out + size_t(block) * out_stride + token;
            if (++block == blocks) block = 0, token++;
        }
        quantize_blocks(from, to);
    }
}

}  // namespace
}  // namespace makeway
