// Quantizes a matmul's input to 8-bit codes, in narrow blocks or in wide blocks.
#pragma once

#include "micro/arithmetic.h"

namespace makeway {
namespace {

// With short sums, a 16-bit element adds up two neighbouring columns from each of four words.
constexpr int short_sum_of(int column) { return column / 16 * 2 + column % 4 / 2; }

// Returns the value that becomes the code 127. Without a dot-product instruction, this may be more
// than the largest value, so that 8-bit weights can be summed in 16 bits, which halves the work:
// - Neighbours add up to at most 128, so multiplying them with bytes up to 255 never saturates.
// - The sizes of a short sum's 8 codes add up to at most 255, so with weights up to 128 it fits.
// Both limits leave room for rounding.
MAKEWAY_INLINE Floats full_scale(const Floats (&x)[kNarrowColumns]) {
    Floats top = {}, sizes[4] = {};
    MAKEWAY_UNROLL
    for (int c = 0; c < kNarrowColumns; c += 2) {
        top = max(top, max(abs(x[c]), abs(x[c + 1])));
        if (kShortSums) top = max(top, abs(x[c] + x[c + 1]));
        sizes[short_sum_of(c)] += abs(x[c]) + abs(x[c + 1]);
    }
    const Floats widest = max(max(sizes[0], sizes[1]), max(sizes[2], sizes[3]));
    if (kShortSums) top = max(top, widest * (127.f / 251));
    // A value that is not a number must spoil the result, not vanish in a maximum.
    return top + (sizes[0] + sizes[1] + sizes[2] + sizes[3]) * 0;
}

// Each element of a vector works on a different narrow block, so no operation is horizontal.
MAKEWAY_INLINE void quantize_blocks(const float* const (&from)[kVectorWidth],
                                    NarrowInput* const (&to)[kVectorWidth]) {
    Floats x[kNarrowColumns];
    MAKEWAY_UNROLL
    for (int c = 0; c < kNarrowColumns; c += kVectorWidth) {
        Floats square[kVectorWidth];
        MAKEWAY_UNROLL
        for (int element = 0; element < kVectorWidth; element++)
            square[element] = load<Floats>(from[element] + c);
        transpose(square);
        MAKEWAY_UNROLL
        for (int element = 0; element < kVectorWidth; element++) x[c + element] = square[element];
    }
    const Floats top = full_scale(x), inverse = 127 / max(top, splat(1e-30f));
    Words words[8] = {}, sums[4] = {};
    MAKEWAY_UNROLL
    for (int c = 0; c < kNarrowColumns; c++) {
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

    // These are the fields of `NarrowInput`, in their order.
    Floats fields[16] = {};
    MAKEWAY_UNROLL
    for (int word = 0; word < 8; word++) fields[word] = Floats(words[word]);
    fields[8] = scale, fields[9] = sum;
    fields[10] = Floats(starts[0]), fields[11] = Floats(starts[1]);
    fields[12] = Floats(starts[0] + starts[1]);
    MAKEWAY_UNROLL
    for (int at = 0; at < int(sizeof(NarrowInput)); at += sizeof(Floats)) {
        Floats square[kVectorWidth];
        MAKEWAY_UNROLL
        for (int element = 0; element < kVectorWidth; element++)
            square[element] = fields[at / 4 + element];
        transpose(square);
        MAKEWAY_UNROLL
        for (int element = 0; element < kVectorWidth; element++) {
            __builtin_memcpy(reinterpret_cast<char*>(to[element]) + at, &square[element],
                             min(sizeof(Floats), sizeof(NarrowInput) - at));
        }
    }
}

void quantize_narrow(const float* x, size_t x_stride, int tokens, int blocks, void* out,
                     int out_stride) {
    for (int token = 0, block = 0; token < tokens;) {
        const float* from[kVectorWidth];
        NarrowInput* to[kVectorWidth];
        for (int element = 0; element < kVectorWidth; element++) {
            if (token == tokens) {  // Spare elements do the last block again.
                from[element] = from[element - 1], to[element] = to[element - 1];
                continue;
            }
            from[element] = x + token * x_stride + block * kNarrowColumns;
            to[element] = static_cast<NarrowInput*>(out) + size_t(block) * out_stride + token;
            if (++block == blocks) block = 0, token++;
        }
        quantize_blocks(from, to);
    }
}

// A part with a smaller share adds nothing that a float could hold.
constexpr float kLeastShare = 0x1p-30f;

MAKEWAY_INLINE float share_for(float part_top, float block_top) {
    const float share = max(part_top / block_top, kLeastShare);
    const uint32_t next_power_of_two = (load<uint32_t>(&share) + 0x7fffff) & 0x7f800000;
    return kShortSums ? share : load<float>(&next_power_of_two);
}

// The K-quants' codes are small enough for short sums, so a wide block always has the full range.
MAKEWAY_INLINE void quantize_block(const float* x, WideInput& out) {
    constexpr int kParts = WideInput::kParts;
    float tops[kParts], shares[kParts], inverses[kParts], top = 1e-20f;
    Floats spoilt = {};
    MAKEWAY_UNROLL
    for (int part = 0; part < kParts; part++) {
        Floats sizes = {};
        MAKEWAY_UNROLL
        for (int c = part * kNarrowColumns; c < (part + 1) * kNarrowColumns; c += kVectorWidth) {
            sizes = max(sizes, abs(load<Floats>(x + c)));
            spoilt += load<Floats>(x + c) * 0;
        }
        tops[part] = largest_element(sizes), top = max(top, tops[part]);
    }
    // A value that is not a number must spoil the result, not vanish in a maximum.
    out.scale = top * (1.f / 127) + sum_of_elements(spoilt);
    for (int part = 0; part < kParts; part++) {
        shares[part] = share_for(tops[part], top), inverses[part] = 127 / (top * shares[part]);
        out.shares[part] = shares[part] * (kShortSums ? 1 : kRounder);
    }
    for (int first = 0; first < 2 * kParts; first += kVectorWidth) {
        Ints halves[kVectorWidth] = {};
        MAKEWAY_UNROLL
        for (int i = 0; i < 16; i++) {
            using Bytes = int8_t __attribute__((vector_size(kVectorWidth)));
            const int c = 16 * first + i * kVectorWidth;
            const Floats rounded =
                multiply_add(load<Floats>(x + c), inverses[c / kNarrowColumns], kRounder);
            // The lowest byte is the code. Cutting off the rest keeps even a spoilt block's sums
            // small.
            const Ints codes = Ints(Words(rounded) << 24) >> 24;
            store(out.codes + c, __builtin_convertvector(codes, Bytes));
            halves[i * kVectorWidth / 16] += codes;
        }
        Floats factors = {};
        MAKEWAY_UNROLL
        for (int element = 0; element < kVectorWidth; element++)
            factors[element] = WideInput::kSumFactor * shares[(first + element) / 2];
        const Floats sums = multiply_add(to_floats(sum_of_each(halves)), factors, kRounder);
        using Shorts = int16_t __attribute__((vector_size(2 * kVectorWidth)));
        store(out.sums_of_16 + first, __builtin_convertvector(Ints(sums), Shorts));
    }
    for (int part = 0; part < kParts; part++)
        out.sums_of_32[part] = int16_t(out.sums_of_16[2 * part] + out.sums_of_16[2 * part + 1]);
}

void quantize_wide(const float* x, size_t x_stride, int tokens, int blocks, void* out,
                   int out_stride) {
    for (size_t token = 0; token < size_t(tokens); token++) {
        for (size_t block = 0; block < size_t(blocks); block++) {
            quantize_block(x + token * x_stride + block * kWideColumns,
                           static_cast<WideInput*>(out)[block * out_stride + token]);
        }
    }
}

}  // namespace
}  // namespace makeway
