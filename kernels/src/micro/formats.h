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

struct Scales {
    Floats scale, second;
};

constexpr uint32_t bytes_of(uint32_t byte) { return byte * 0x01010101; }

MAKEWAY_INLINE Words moved(Words words, int from_bit, int to_bit) {
    return from_bit > to_bit ? words >> (from_bit - to_bit) : words << (to_bit - from_bit);
}

// 32 columns of one vector of a panel's rows. `part` says which of the block's columns those are.
template <Type type>
struct Columns {
    const uint8_t* block;
    int vector, part;

    MAKEWAY_INLINE Words word(int index) const {
        return load<Words>(block + 4 * (index * kPanelRows + vector * kLanes));
    }
    MAKEWAY_INLINE const uint8_t* half_at(int index) const {
        constexpr Layout layout = kLayouts[type];
        return block + 4 * layout.words * kPanelRows +
               layout.half_bytes * (index * kPanelRows + vector * kLanes);
    }
    MAKEWAY_INLINE Floats half(int index) const { return load_halves(half_at(index)); }
    MAKEWAY_INLINE Words nibbles(int index, int high) const {
        return word(index) >> 4 * high & bytes_of(15);
    }
};

// `codes(i)` has a byte for each of the four columns from 4i on, and a row in each lane.
template <Type type>
struct Format;

// Packing has added the bias.
template <>
struct Format<kQ8_0> : Columns<kQ8_0> {
    static constexpr Form kForm = Form::kBytes;
    MAKEWAY_INLINE Words codes(int i) const { return word(i); }
    MAKEWAY_INLINE Scales scales() const { return {half(0), Floats{}}; }
};

template <>
struct Format<kQ4_0> : Columns<kQ4_0> {
    static constexpr Form kForm = Form::kOffset;
    MAKEWAY_INLINE Words codes(int i) const { return nibbles(i % 4, i / 4); }
    MAKEWAY_INLINE Scales scales() const { return {half(0), 8 * half(0)}; }
};

// Packing has put the fifth bits of `codes(i)` into bit i of the first word's bytes.
template <>
struct Format<kQ5_0> : Columns<kQ5_0> {
    static constexpr Form kForm = Form::kOffset;
    MAKEWAY_INLINE Words codes(int i) const {
        return nibbles(1 + i % 4, i / 4) | (moved(word(0), i, 4) & bytes_of(16));
    }
    MAKEWAY_INLINE Scales scales() const { return {half(0), 16 * half(0)}; }
};

// Q4_K and Q5_K begin with three words that hold a 6-bit scale and minimum for each part.
template <Type type>
struct KColumns : Columns<type> {
    static constexpr Form kForm = Form::kOffset;
    MAKEWAY_INLINE Scales scales() const { return {scale(0), scale(1)}; }

    MAKEWAY_INLINE Floats scale(int which) const {
        const int at = this->part % 4 * 8;
        const Words own = this->word(which), low = this->word(2) >> (at + 4 * which) & 15;
        const Words bits = this->part < 4 ? own >> at & 63 : low | (own >> (at + 2) & 48);
        return this->half(which) * to_floats(Ints(bits));
    }
};

template <>
struct Format<kQ4_K> : KColumns<kQ4_K> {
    MAKEWAY_INLINE Words codes(int i) const { return nibbles(3 + part / 2 * 8 + i, part % 2); }
};

template <>
struct Format<kQ5_K> : KColumns<kQ5_K> {
    MAKEWAY_INLINE Words codes(int i) const {
        const Words fifth = moved(word(3 + i), part, 4) & bytes_of(16);
        return nibbles(11 + part / 2 * 8 + i, part % 2) | fifth;
    }
};

// Its 6-bit codes, which are centred on 32, are read as bytes that are four times as large.
template <>
struct Format<kQ6_K> : Columns<kQ6_K> {
    static constexpr Form kForm = Form::kTwoScales;
    MAKEWAY_INLINE Words codes(int i) const {
        const int side = part / 4, quarter = part % 4;
        const Words low = moved(word(side * 16 + quarter % 2 * 8 + i), quarter / 2 * 4, 2);
        const Words high = moved(word(32 + side * 8 + i), 2 * quarter, 6);
        return ((low & bytes_of(0x3c)) | (high & bytes_of(0xc0))) ^ bytes_of(128 - kCodeBias);
    }
    MAKEWAY_INLINE Scales scales() const {
        const Words bytes = word(48 + part / 2);
        const Floats unit = half(0) * 0.25f;
        return {unit * to_floats(Ints(bytes << (24 - part % 2 * 16)) >> 24),
                unit * to_floats(Ints(bytes << (16 - part % 2 * 16)) >> 24)};
    }
};

// In these types a nibble picks one of 16 values.
struct CodeTable {
    uint8_t codes[16];

    constexpr CodeTable(const int (&values)[16]) : codes{} {
        for (int i = 0; i < 16; i++) codes[i] = uint8_t(values[i] + kCodeBias);
    }
};
constexpr CodeTable kIQ4({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89,
                          113});
constexpr CodeTable kTwiceFP4({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});

template <>
struct Format<kIQ4_NL> : Columns<kIQ4_NL> {
    static constexpr Form kForm = Form::kBytes;
    MAKEWAY_INLINE Words codes(int i) const { return look_up(kIQ4.codes, nibbles(i % 4, i / 4)); }
    MAKEWAY_INLINE Scales scales() const { return {half(0), Floats{}}; }
};

// Each part has a 6-bit scale around 32: four bits in the first word, and two in the second half.
template <>
struct Format<kIQ4_XS> : Columns<kIQ4_XS> {
    static constexpr Form kForm = Form::kBytes;
    MAKEWAY_INLINE Words codes(int i) const {
        return look_up(kIQ4.codes, nibbles(1 + 4 * part + i % 4, i / 4));
    }
    MAKEWAY_INLINE Scales scales() const {
        const Words high = moved(load_shorts(half_at(1)), 2 * part, 4) & 48;
        return {half(0) * to_floats(Ints((word(0) >> 4 * part & 15) | high) - 32), Floats{}};
    }
};

// Its scale is the exponent of a float.
template <>
struct Format<kMXFP4> : Columns<kMXFP4> {
    static constexpr Form kForm = Form::kBytes;
    MAKEWAY_INLINE Words codes(int i) const {
        return look_up(kTwiceFP4.codes, nibbles(i % 4, i / 4));
    }
    MAKEWAY_INLINE Scales scales() const {
        return {Floats(load_bytes(half_at(0)) << 23) * 0.5f, Floats{}};
    }
};

// Any of them, once it has been read.
template <Form form>
struct Unpacked {
    static constexpr Form kForm = form;
    Words all_codes[8];
    Scales own_scales;

    MAKEWAY_INLINE Words codes(int i) const { return all_codes[i]; }
    MAKEWAY_INLINE Scales scales() const { return own_scales; }
};

}  // namespace
}  // namespace makeway
