#include "reference.h"

#include <cmath>

namespace makeway {
namespace {

double half_at(const uint8_t* bytes) { return from_half(bytes[0] | bytes[1] << 8); }
int bits(int byte, int first, int count) { return byte >> first & ((1 << count) - 1); }

// `which` is 0 for a part's scale, and 1 for its minimum.
int six_bits(const uint8_t* packed, int part, int which) {
    if (part < 4) return bits(packed[4 * which + part], 0, 6);
    return bits(packed[4 + part], 4 * which, 4) + 16 * bits(packed[4 * which + part - 4], 6, 2);
}

double k_weight(const uint8_t* block, int part, int code) {
    return half_at(block) * six_bits(block + 4, part, 0) * code -
           half_at(block + 2) * six_bits(block + 4, part, 1);
}

}  // namespace

double from_half(uint16_t value) {
    const int exponent = value >> 10 & 31, fraction = value & 1023;
    const double size =
        exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
    return value >> 15 ? -size : size;
}

double weight_at(Type type, const uint8_t* row, int column) {
    const int i = column % 32, part = column % 256 / 32;
    const auto block_of = [&](int columns, int bytes) { return row + column / columns * bytes; };
    if (type == kQ8_0) {
        const uint8_t* block = block_of(32, 34);
        return half_at(block) * int8_t(block[2 + i]);
    }
    if (type == kQ4_0) {
        const uint8_t* block = block_of(32, 18);
        return half_at(block) * (bits(block[2 + i % 16], i / 16 * 4, 4) - 8);
    }
    if (type == kQ5_0) {
        const uint8_t* block = block_of(32, 22);
        const int low = bits(block[6 + i % 16], i / 16 * 4, 4),
                  high = bits(block[2 + i / 8], i % 8, 1);
        return half_at(block) * (low + 16 * high - 16);
    }
    if (type == kQ4_1) {
        const uint8_t* block = block_of(32, 20);
        return half_at(block) * bits(block[4 + i % 16], i / 16 * 4, 4) + half_at(block + 2);
    }
    if (type == kQ5_1) {
        const uint8_t* block = block_of(32, 24);
        const int low = bits(block[8 + i % 16], i / 16 * 4, 4),
                  high = bits(block[4 + i / 8], i % 8, 1);
        return half_at(block) * (low + 16 * high) + half_at(block + 2);
    }
    const int group = column % 256 / 16;
    if (type == kQ2_K) {
        const uint8_t* block = block_of(256, 84);
        const int code = bits(block[16 + part / 4 * 32 + i], part % 4 * 2, 2);
        return half_at(block + 80) * bits(block[group], 0, 4) * code -
               half_at(block + 82) * bits(block[group], 4, 4);
    }
    if (type == kQ3_K) {
        const uint8_t* block = block_of(256, 110);
        const int code =
            bits(block[32 + part / 4 * 32 + i], part % 4 * 2, 2) + 4 * bits(block[i], part, 1);
        const int scale = bits(block[96 + group % 8], group / 8 * 4, 4) +
                          16 * bits(block[104 + group % 4], group / 4 * 2, 2);
        return half_at(block + 108) * (scale - 32) * (code - 4);
    }
    if (type == kQ4_K) {
        const uint8_t* block = block_of(256, 144);
        return k_weight(block, part, bits(block[16 + part / 2 * 32 + i], part % 2 * 4, 4));
    }
    if (type == kQ5_K) {
        const uint8_t* block = block_of(256, 176);
        const int low = bits(block[48 + part / 2 * 32 + i], part % 2 * 4, 4);
        return k_weight(block, part, low + 16 * bits(block[16 + i], part, 1));
    }
    constexpr int kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                               1,    13,   25,  38,  53,  69,  89,  113};
    if (type == kIQ4_NL) {
        const uint8_t* block = block_of(32, 18);
        return half_at(block) * kLevels[bits(block[2 + i % 16], i / 16 * 4, 4)];
    }
    if (type == kIQ4_XS) {
        const uint8_t* block = block_of(256, 136);
        const int scale = bits(block[4 + part / 2], part % 2 * 4, 4) +
                          16 * bits(block[2 + part / 4], part % 4 * 2, 2);
        return half_at(block) * (scale - 32) *
               kLevels[bits(block[8 + 16 * part + i % 16], i / 16 * 4, 4)];
    }
    if (type == kMXFP4) {  // A sign, two bits of exponent and one of fraction.
        const uint8_t* block = block_of(32, 17);
        const int code = bits(block[1 + i % 16], i / 16 * 4, 4), exponent = bits(code, 1, 2);
        const double size = exponent ? std::ldexp(2 + code % 2, exponent - 2) : code % 2 / 2.0;
        return std::ldexp(code & 8 ? -size : size, block[0] - 127);
    }
    const uint8_t* block = block_of(256, 210);
    const int low = bits(block[part / 4 * 64 + part % 2 * 32 + i], part % 4 / 2 * 4, 4);
    const int high = bits(block[128 + part / 4 * 32 + i], part % 4 * 2, 2);
    return half_at(block + 208) * int8_t(block[192 + group]) * (low + 16 * high - 32);
}

}  // namespace makeway
