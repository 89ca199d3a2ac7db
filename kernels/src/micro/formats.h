// Reads the types that take narrow inputs from a packed panel, 32 columns at a time.
#pragma once

#include "micro/panel.h"

namespace makeway {
namespace {

// A form says what a type's codes and scales mean.
enum class Form {
    kOffset,  // A code has up to 5 bits, and a weight is `scale * code - second`.
    kBytes,   // A weight is `scale * (code - kCodeBias)`.
};

struct Scales {
    Floats scale, second;
};

// Reads 32 columns of a block. `part` says which 32 columns.
template <Type type>
struct Columns : PanelBlock<type> {
    int part;
};

// `codes(i)` has a byte for each of the four columns from 4i on, and a row in each element.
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

template <>
struct Format<kQ4_1> : Columns<kQ4_1> {
    static constexpr Form kForm = Form::kOffset;
    MAKEWAY_INLINE Words codes(int i) const { return nibbles(i % 4, i / 4); }
    MAKEWAY_INLINE Scales scales() const { return {half(0), -half(1)}; }
};

// Packing has put the fifth bits of `codes(i)` into bit i of the first word's bytes.
template <Type type>
struct FiveBitColumns : Columns<type> {
    static constexpr Form kForm = Form::kOffset;
    MAKEWAY_INLINE Words codes(int i) const {
        return this->nibbles(1 + i % 4, i / 4) | (moved(this->word(0), i, 4) & bytes_of(16));
    }
};

template <>
struct Format<kQ5_0> : FiveBitColumns<kQ5_0> {
    MAKEWAY_INLINE Scales scales() const { return {half(0), 16 * half(0)}; }
};

template <>
struct Format<kQ5_1> : FiveBitColumns<kQ5_1> {
    MAKEWAY_INLINE Scales scales() const { return {half(0), -half(1)}; }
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

// MXFP4's scale is the exponent of a float.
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

// Holds 32 columns of any of these types after they have been read.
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
