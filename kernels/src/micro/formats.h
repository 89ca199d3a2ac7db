// Reads each quantized type from a packed panel, 32 columns at a time.
#pragma once

#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr int kPanelVectors = 2, kPanelRows = kPanelVectors * kLanes;

// What a type's codes and scales mean.
enum class Form {
    kOffset,     // A code has up to 5 bits, and a weight is `scale * code - second`.
    kBytes,      // A weight is `scale * (code - kCodeBias)`.
    kTwoScales,  // The same, with `second` as the scale of the last 16 columns.
};

// 32 columns, with a row in each lane. A word has the codes of four columns.
struct Weights {
    Words codes[8];
    Floats scale, second;
};

constexpr uint32_t bytes_of(uint32_t byte) { return byte * 0x01010101; }

// One block of one vector of a panel's rows.
template <Type type>
struct Block {
    static constexpr Layout kLayout = kLayouts[type];
    const uint8_t* data;
    int vector;

    MAKEWAY_INLINE Words word(int index) const {
        return load<Words>(data + 4 * (index * kPanelRows + vector * kLanes));
    }
    MAKEWAY_INLINE Floats half(int index) const {
        const int halves_at = 4 * kLayout.words * kPanelRows;
        return load_halves(data + halves_at + 2 * (index * kPanelRows + vector * kLanes));
    }
    MAKEWAY_INLINE Words nibbles(int index, int high) const {
        return word(index) >> 4 * high & bytes_of(15);
    }
};

// `part` counts a block's runs of 32 columns.
template <Type type>
struct Format;

template <>
struct Format<kQ8_0> {
    static constexpr Form kForm = Form::kBytes;
    static MAKEWAY_INLINE void read(Block<kQ8_0> block, int, Weights& out) {
        MAKEWAY_UNROLL
        for (int i = 0; i < 8; i++) out.codes[i] = block.word(i) ^ bytes_of(kCodeBias);
        out.scale = block.half(0);
    }
};

template <>
struct Format<kQ4_0> {
    static constexpr Form kForm = Form::kOffset;
    static MAKEWAY_INLINE void read(Block<kQ4_0> block, int, Weights& out) {
        MAKEWAY_UNROLL
        for (int i = 0; i < 8; i++) out.codes[i] = block.nibbles(i % 4, i / 4);
        out.scale = block.half(0);
        out.second = 8 * out.scale;
    }
};

template <>
struct Format<kQ5_0> {
    static constexpr Form kForm = Form::kOffset;
    static MAKEWAY_INLINE void read(Block<kQ5_0> block, int, Weights& out) {
        MAKEWAY_UNROLL
        for (int i = 0; i < 8; i++) {
            // The product moves four neighbouring bits to the fifth bit of four bytes.
            const Words fifth = (block.word(0) >> 4 * i & 15) * 0x02040810 & bytes_of(16);
            out.codes[i] = block.nibbles(1 + i % 4, i / 4) | fifth;
        }
        out.scale = block.half(0);
        out.second = 16 * out.scale;
    }
};

// Q4_K and Q5_K begin with three words that hold a 6-bit scale and minimum for each part.
template <Type type>
MAKEWAY_INLINE void read_scale_and_minimum(Block<type> block, int part, Weights& out) {
    const int shift = part % 4 * 8;
    MAKEWAY_UNROLL
    for (int i = 0; i < 2; i++) {
        const Words own = block.word(i) >> shift;
        const Words bits = part < 4 ? own & 63 : (block.word(2) >> (shift + 4 * i) & 15) | (own >> 2 & 48);
        (i ? out.second : out.scale) = block.half(i) * to_floats(Ints(bits));
    }
}

template <>
struct Format<kQ4_K> {
    static constexpr Form kForm = Form::kOffset;
    static MAKEWAY_INLINE void read(Block<kQ4_K> block, int part, Weights& out) {
        MAKEWAY_UNROLL
        for (int i = 0; i < 8; i++) out.codes[i] = block.nibbles(3 + part / 2 * 8 + i, part % 2);
        read_scale_and_minimum(block, part, out);
    }
};

template <>
struct Format<kQ5_K> {
    static constexpr Form kForm = Form::kOffset;
    static MAKEWAY_INLINE void read(Block<kQ5_K> block, int part, Weights& out) {
        MAKEWAY_UNROLL
        for (int i = 0; i < 8; i++) {
            const Words fifth = (block.word(3 + i) >> part & bytes_of(1)) << 4;
            out.codes[i] = block.nibbles(11 + part / 2 * 8 + i, part % 2) | fifth;
        }
        read_scale_and_minimum(block, part, out);
    }
};

// Its 6-bit codes, which are centred on 32, are read as bytes that are four times as large.
template <>
struct Format<kQ6_K> {
    static constexpr Form kForm = Form::kTwoScales;
    static MAKEWAY_INLINE void read(Block<kQ6_K> block, int part, Weights& out) {
        const int side = part / 4, quarter = part % 4;
        MAKEWAY_UNROLL
        for (int i = 0; i < 8; i++) {
            const Words word = block.word(side * 16 + quarter % 2 * 8 + i);
            const Words low = (quarter < 2 ? word << 2 : word >> 2) & bytes_of(0x3c);
            const Words high = block.word(32 + side * 8 + i) << (6 - 2 * quarter) & bytes_of(0xc0);
            out.codes[i] = (low | high) ^ bytes_of(128 - kCodeBias);
        }
        const Words scales = block.word(48 + part / 2);
        const Floats unit = block.half(0) * 0.25f;
        out.scale = unit * to_floats(Ints(scales << (24 - part % 2 * 16)) >> 24);
        out.second = unit * to_floats(Ints(scales << (16 - part % 2 * 16)) >> 24);
    }
};

}  // namespace
}  // namespace makeway
