// Reads the K-quants from a packed panel, a block of 256 columns at a time.
//
// A block's columns form groups, and each group has two small integers. A weight is
// `scale * multiplier * code - offset_scale * offset`, where the code is never negative.
#pragma once

#include "micro/panel.h"

namespace makeway {
namespace {

// `codes(i)` has a byte for each of the four columns from 4i on, and a row in each element.
template <Type type>
struct WideFormat;

// Q2_K and Q3_K keep two bits of each code in 16 words, from `first_word` on.
template <Type type>
MAKEWAY_INLINE Words two_bits(const PanelBlock<type>& block, int first_word, int i) {
    return block.word(first_word + i / 32 * 8 + i % 8) >> i / 8 % 4 * 2 & bytes_of(3);
}

template <>
struct WideFormat<kQ2_K> : PanelBlock<kQ2_K> {
    static constexpr int kGroupColumns = 16, kLargestCode = 3;
    MAKEWAY_INLINE Words codes(int i) const { return two_bits(*this, 4, i); }
    MAKEWAY_INLINE Ints multiplier(int group) const { return nibble(group, 0); }
    MAKEWAY_INLINE Ints offset(int group) const { return nibble(group, 1); }
    MAKEWAY_INLINE Floats scale() const { return half(0); }
    MAKEWAY_INLINE Floats offset_scale() const { return half(1); }

    MAKEWAY_INLINE Ints nibble(int group, int high) const {
        return Ints(word(group / 4) >> (group % 4 * 8 + 4 * high) & 15);
    }
};

// The codes are centred on 4, and the 6-bit multipliers on 32.
template <>
struct WideFormat<kQ3_K> : PanelBlock<kQ3_K> {
    static constexpr int kGroupColumns = 16, kLargestCode = 7;
    MAKEWAY_INLINE Words codes(int i) const {
        return two_bits(*this, 8, i) | (moved(word(i % 8), i / 8, 2) & bytes_of(4));
    }
    MAKEWAY_INLINE Ints multiplier(int group) const {
        const int byte = group % 4 * 8;
        const Words low = word(24 + group / 4 % 2) >> (byte + group / 8 * 4) & 15;
        return Ints(low | (moved(word(26), byte + group / 4 * 2, 4) & 48)) - 32;
    }
    MAKEWAY_INLINE Ints offset(int group) const { return multiplier(group); }
    MAKEWAY_INLINE Floats scale() const { return half(0); }
    MAKEWAY_INLINE Floats offset_scale() const { return 4 * half(0); }
};

// Q4_K and Q5_K begin with three words that hold a 6-bit multiplier and offset for each group.
template <Type type>
struct SixBitGroups : PanelBlock<type> {
    static constexpr int kGroupColumns = 32;
    MAKEWAY_INLINE Ints multiplier(int group) const { return six_bits(group, 0); }
    MAKEWAY_INLINE Ints offset(int group) const { return six_bits(group, 1); }
    MAKEWAY_INLINE Floats scale() const { return this->half(0); }
    MAKEWAY_INLINE Floats offset_scale() const { return this->half(1); }

    MAKEWAY_INLINE Ints six_bits(int group, int which) const {
        const Words first_four = this->word(which);
        const Words last_four = this->nibbles(2, which) | (first_four >> 2 & bytes_of(48));
        return Ints((group < 4 ? first_four : last_four) >> group % 4 * 8 & 63);
    }
};

template <>
struct WideFormat<kQ4_K> : SixBitGroups<kQ4_K> {
    static constexpr int kLargestCode = 15;
    MAKEWAY_INLINE Words codes(int i) const { return nibbles(3 + i / 16 * 8 + i % 8, i / 8 % 2); }
};

template <>
struct WideFormat<kQ5_K> : SixBitGroups<kQ5_K> {
    static constexpr int kLargestCode = 31;
    MAKEWAY_INLINE Words codes(int i) const {
        const Words fifth = moved(word(3 + i % 8), i / 8, 4) & bytes_of(16);
        return nibbles(11 + i / 16 * 8 + i % 8, i / 8 % 2) | fifth;
    }
};

// The codes are centred on 32, and the multipliers are signed bytes.
template <>
struct WideFormat<kQ6_K> : PanelBlock<kQ6_K> {
    static constexpr int kGroupColumns = 16, kLargestCode = 63;
    MAKEWAY_INLINE Words codes(int i) const {
        const int side = i / 32, quarter = i / 8 % 4;
        const Words high = moved(word(32 + side * 8 + i % 8), 2 * quarter, 4) & bytes_of(48);
        return nibbles(side * 16 + i % 16, quarter / 2) | high;
    }
    MAKEWAY_INLINE Ints multiplier(int group) const {
        return Ints(word(48 + group / 4) << (24 - group % 4 * 8)) >> 24;
    }
    MAKEWAY_INLINE Ints offset(int group) const { return multiplier(group); }
    MAKEWAY_INLINE Floats scale() const { return half(0); }
    MAKEWAY_INLINE Floats offset_scale() const { return 32 * half(0); }
};

}  // namespace
}  // namespace makeway
