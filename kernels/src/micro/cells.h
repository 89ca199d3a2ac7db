// Reads a chunk of the KV cache, as it lies there or converted to 32-bit floats.
#pragma once

#include "micro/vectors.h"

namespace makeway {
namespace {

// One head's keys or values in a chunk. Reading them asks for those that come next.
struct Cells {
    const char* rows[kChunkCells];
    const char* const* next;
    int count, width;

    MAKEWAY_INLINE void point_at(const Cache& cache, const Chunk& chunk, int head) {
        const char* data = cache.data + head * cache.head_stride;
        for (int c = 0; c < kChunkCells; c++) rows[c] = data + chunk.cells[c] * cache.cell_stride;
        count = chunk.count, width = cache.width;
    }
    MAKEWAY_INLINE Floats read(int cell, int at) const { return load_halves(rows[cell] + 2 * at); }
    MAKEWAY_INLINE void prefetch(int cell, int at) const {
        __builtin_prefetch(next[cell] + 2 * at, 0, 2);
    }
    MAKEWAY_INLINE void prefetch_row(int cell) const {
        for (int at = 0; at < width; at += 32) prefetch(cell, at);
    }
};

// The same cells in a quantized cache, as Q8_0 or Q4_0 has them in a file.
template <Type type>
struct Blocks : Cells {
    static constexpr int kBytes = kLayouts[type].bytes;

    MAKEWAY_INLINE Floats read(int cell, int at) const {
        using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
        const char* block = rows[cell] + at / 32 * kBytes;
        const Shorts scale = load<uint16_t>(block) + Shorts{};
        const Words bytes = load_bytes(block + 2 + at % (kBytes - 2));
        const Ints codes =
            type == kQ8_0 ? Ints(bytes ^ 128) - 128 : Ints(bytes >> (at & 16) / 4 & 15) - 8;
        return to_floats(codes) * load_halves(&scale);
    }
    MAKEWAY_INLINE void prefetch_row(int cell) const {
        for (int at = 0; at < width / 32 * kBytes; at += 64)
            __builtin_prefetch(next[cell] + at, 0, 2);
    }
};

// Rows of 32-bit floats.
struct Converted {
    const float* data;
    int count, width;

    MAKEWAY_INLINE Floats read(int row, int at) const {
        return load<Floats>(data + row * width + at);
    }
    MAKEWAY_INLINE void prefetch(int, int) const {}
};

// Transposed, so that cells lie across the lanes.
template <typename Rows>
Converted convert_keys(const Rows& keys, float* to) {
    for (int first = 0; first < kChunkCells; first += kLanes) {
        for (int lane = 0; lane < kLanes; lane++) keys.prefetch_row(first + lane);
        for (int at = 0; at < keys.width; at += kLanes) {
            Floats square[kLanes];
            MAKEWAY_UNROLL
            for (int i = 0; i < kLanes; i++) square[i] = keys.read(first + i, at);
            transpose(square);
            MAKEWAY_UNROLL
            for (int i = 0; i < kLanes; i++) store(to + (at + i) * kChunkCells + first, square[i]);
        }
    }
    return {to, keys.width, kChunkCells};
}

template <typename Rows>
Converted convert_values(const Rows& values, float* to) {
    for (int cell = 0; cell < values.count; cell++) {
        values.prefetch_row(cell);
        for (int at = 0; at < values.width; at += kLanes) {
            store(to + cell * values.width + at, values.read(cell, at));
        }
    }
    return {to, values.count, values.width};
}

template <typename Convert>
MAKEWAY_INLINE auto converted(const Cells& cells, Cache::Form form, Convert convert) {
    if (form == Cache::kBlocksOf8Bits) return convert(Blocks<kQ8_0>{cells});
    if (form == Cache::kBlocksOf4Bits) return convert(Blocks<kQ4_0>{cells});
    return convert(cells);
}

}  // namespace
}  // namespace makeway
