// Reads the words and 16-bit floats of a packed panel. `layout.h` describes their order.
#pragma once

#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr int kPanelVectors = 2, kPanelRows = kPanelVectors * kVectorWidth;
constexpr int kPrefetchBytes = 8192;

// Prefetches some cache lines into the second-level cache. Prefetching into the first makes a step
// of one token a third slower on Zen 4.
MAKEWAY_INLINE void prefetch(uintptr_t from, int lines) {
    for (int line = 0; line < lines; line++)
        __builtin_prefetch(reinterpret_cast<char*>(from + 64 * line), 0, 2);
}

// Copies the totals of a task, which are ordered by panel, token and vector, to where they belong.
MAKEWAY_INLINE void store_totals(const MatmulTask& task, const Floats* totals) {
    for (int panel = 0; panel < task.panel_count; panel++) {
        for (int t = 0; t < task.tokens; t++) {
            MAKEWAY_UNROLL
            for (int v = 0; v < kPanelVectors; v++)
                store(task.out[panel] + t * task.out_stride + v * kVectorWidth, *totals++);
        }
    }
}

constexpr uint32_t bytes_of(uint32_t byte) { return byte * 0x01010101; }

MAKEWAY_INLINE Words moved(Words words, int from_bit, int to_bit) {
    return from_bit > to_bit ? words >> (from_bit - to_bit) : words << (to_bit - from_bit);
}

// Reads one block for as many of a panel's rows as fill one vector.
template <Type type>
struct PanelBlock {
    const uint8_t* block;
    int vector;

    MAKEWAY_INLINE Words word(int index) const {
        return load<Words>(block + 4 * (index * kPanelRows + vector * kVectorWidth));
    }
    MAKEWAY_INLINE const uint8_t* half_at(int index) const {
        constexpr Layout layout = kLayouts[type];
        return block + 4 * layout.words * kPanelRows +
               layout.half_bytes * (index * kPanelRows + vector * kVectorWidth);
    }
    MAKEWAY_INLINE Floats half(int index) const { return load_halves(half_at(index)); }
    MAKEWAY_INLINE Words nibbles(int index, int high) const {
        return word(index) >> 4 * high & bytes_of(15);
    }
};

}  // namespace
}  // namespace makeway
