// The instructions of AMX that we use, which SIMDe lacks. All tiles have the full size.
#pragma once

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

thread_local uint8_t tile_shapes[64];
thread_local uint32_t tile_registers[8][16][16];

inline auto& shaped_tile(int index) {
    if (tile_shapes[16 + 2 * index] != 64 || tile_shapes[48 + index] != 16) std::abort();
    return tile_registers[index];
}

inline void _tile_loadconfig(const void* from) { std::memcpy(tile_shapes, from, 64); }
inline void _tile_storeconfig(void* to) { std::memcpy(to, tile_shapes, 64); }
inline void _tile_zero(int tile) { std::memset(shaped_tile(tile), 0, 1024); }

inline void _tile_loadd(int tile, const void* from, size_t stride) {
    for (int row = 0; row < 16; row++)
        std::memcpy(shaped_tile(tile)[row], static_cast<const char*>(from) + row * stride, 64);
}
#define _tile_stream_loadd _tile_loadd

inline void _tile_stored(int tile, void* to, size_t stride) {
    for (int row = 0; row < 16; row++)
        std::memcpy(static_cast<char*>(to) + row * stride, shaped_tile(tile)[row], 64);
}

inline void _tile_dpbf16ps(int sums, int left, int right) {
    const auto low = [](uint32_t pair) { return std::bit_cast<float>(pair << 16); };
    const auto high = [](uint32_t pair) { return std::bit_cast<float>(pair & 0xffff0000); };
    auto &out = shaped_tile(sums), &a = shaped_tile(left), &b = shaped_tile(right);
    for (int at = 0; at < 256; at++) {
        const int row = at / 16, column = at % 16;
        float sum = std::bit_cast<float>(out[row][column]);
        for (int i = 0; i < 16; i++)
            sum += low(a[row][i]) * low(b[i][column]) + high(a[row][i]) * high(b[i][column]);
        out[row][column] = std::bit_cast<uint32_t>(sum);
    }
}

inline simde__m512i _mm512_cvtne2ps_pbh(simde__m512 high, simde__m512 low) {
    const simde__m512 both[] = {low, high};
    uint16_t bfloats[32];
    for (int i = 0; i < 32; i++) {
        const uint32_t bits = reinterpret_cast<const uint32_t*>(both)[i];
        bfloats[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return simde_mm512_loadu_si512(bfloats);
}

}  // namespace
