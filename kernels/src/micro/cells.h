// Reads a chunk of the KV cache, and rounds it to 16-bit integers. Each cell has a unit of its own,
// so a cell's integers don't depend on which other cells are in the chunk.
#pragma once

#include "micro/arithmetic.h"

namespace makeway {
namespace {

constexpr int kChunkVectors = kChunkCells / kLanes;

// A number for each cell of a chunk.
using PerCell = Floats[kChunkVectors];

// One head's keys or values in a chunk of 16-bit floats.
struct Cells {
    const char* rows[kChunkCells];
    // These are the rows that will be read after this chunk's.
    const char* const* next;
    int width;

    MAKEWAY_INLINE void point_at(const Cache& cache, const Chunk& chunk, int head) {
        const char* data = cache.data + head * cache.head_stride;
        for (int c = 0; c < kChunkCells; c++) rows[c] = data + chunk.cells[c] * cache.cell_stride;
        width = cache.width;
    }
    MAKEWAY_INLINE Floats read(int cell, int at) const { return load_halves(rows[cell] + 2 * at); }
    MAKEWAY_INLINE void prefetch_bytes(int cell, int bytes) const {
        for (int at = 0; at < bytes; at += 64) __builtin_prefetch(next[cell] + at, 0, 2);
    }
    MAKEWAY_INLINE void prefetch(int cell) const { prefetch_bytes(cell, 2 * width); }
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
    MAKEWAY_INLINE void prefetch(int cell) const { prefetch_bytes(cell, width / 32 * kBytes); }
};

// Calls `use` with a reader for the form in which the cache holds these cells.
template <typename Use>
MAKEWAY_INLINE void in_form(const Cells& cells, Cache::Form form, Use use) {
    if (form == Cache::kBlocksOf8Bits) return use(Blocks<kQ8_0>{cells});
    if (form == Cache::kBlocksOf4Bits) return use(Blocks<kQ4_0>{cells});
    use(cells);
}

// Takes a vector for each of kLanes cells, and returns the largest lane of each vector.
template <typename Integers>
MAKEWAY_INLINE Integers largest_in_each(Floats (&vectors)[kLanes]) {
    transpose(vectors);
    Integers largest = Integers(vectors[0]);
    MAKEWAY_UNROLL
    for (int i = 1; i < kLanes; i++) largest = max(largest, Integers(vectors[i]));
    return largest;
}

// Returns the largest magnitude in each of kLanes cells. Magnitudes are compared as integers, so
// that a NaN counts as the largest.
template <typename Rows>
MAKEWAY_INLINE Floats magnitudes_of_floats(const Rows& rows, int first_cell) {
    Floats largest[kLanes];
    for (int lane = 0; lane < kLanes; lane++) {
        rows.prefetch(first_cell + lane);
        Ints so_far = {};
        for (int at = 0; at < rows.width; at += kLanes) {
            so_far = max(so_far, Ints(abs(rows.read(first_cell + lane, at))));
        }
        largest[lane] = Floats(so_far);
    }
    return Floats(largest_in_each<Ints>(largest));
}

template <Type type>
MAKEWAY_INLINE Floats magnitudes(const Blocks<type>& rows, int first_cell) {
    return magnitudes_of_floats(rows, first_cell);
}

// 16-bit floats need not be widened to be compared, so a vector takes twice as many.
MAKEWAY_INLINE Floats magnitudes(const Cells& rows, int first_cell) {
    using Halves = int16_t __attribute__((vector_size(4 * kLanes)));
    using Narrow = int16_t __attribute__((vector_size(2 * kLanes)));
    if (rows.width < 2 * kLanes) return magnitudes_of_floats(rows, first_cell);
    const int last_vector = 2 * rows.width - int(sizeof(Halves));
    Floats largest[kLanes];
    MAKEWAY_UNROLL
    for (int lane = 0; lane < kLanes; lane++) {
        largest[lane] = Floats(load<Halves>(rows.rows[first_cell + lane] + last_vector) & 0x7fff);
        rows.prefetch(first_cell + lane);
    }
    for (int at = 0; at < last_vector; at += sizeof(Halves)) {
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) {
            const Halves sizes = load<Halves>(rows.rows[first_cell + lane] + at) & 0x7fff;
            largest[lane] = Floats(max(Halves(largest[lane]), sizes));
        }
    }
    const Ints pairs = Ints(largest_in_each<Halves>(largest));
    const Narrow halves = __builtin_convertvector(max(pairs & 0xffff, pairs >> 16), Narrow);
    return load_halves(&halves);
}

// Finds the unit at which each cell's largest magnitude becomes the integer `largest_code`. The
// unit of a cell that holds an infinity or a NaN is not finite either.
template <typename Rows>
void find_units(const Rows& rows, float largest_code, PerCell& units) {
    // A cell of zeros gets this magnitude, which is below that of any other 16-bit float.
    constexpr float kSmallest = 0x1p-25f;
    for (int v = 0; v < kChunkVectors; v++) {
        const Ints largest = max(Ints(magnitudes(rows, v * kLanes)), Ints(splat(kSmallest)));
        units[v] = Floats(largest) * (1 / largest_code);
    }
}

// Scales two vectors, rounds them to 16 bits, and joins them lane by lane.
MAKEWAY_INLINE Words paired(Floats low, float low_factor, Floats high, float high_factor) {
    return (Words(multiply_add(low, low_factor, kRounder)) & 0xffff) |
           Words(multiply_add(high, high_factor, kRounder)) << 16;
}

// Keys and queries pair each column with the column that is kLanes further on. Where a row ends
// after an odd number of vectors, the last vector is paired with zeros.
constexpr int key_pairs(int width) { return (width + 2 * kLanes - 1) / (2 * kLanes) * kLanes; }

template <typename Read>
MAKEWAY_INLINE Words paired_columns(Read read, int at, bool has_second, float factor) {
    return paired(read(at), factor, has_second ? read(at + kLanes) : Floats{}, factor);
}

// The factors that turn each cell's numbers into multiples of its unit.
struct Factors {
    alignas(64) float of[kChunkCells];

    MAKEWAY_INLINE explicit Factors(const PerCell& units) {
        for (int v = 0; v < kChunkVectors; v++) store(of + v * kLanes, 1 / units[v]);
    }
};

// Writes kChunkVectors vectors for each pair of columns, with the cells across the lanes.
template <typename Rows>
void round_keys(const Rows& keys, const PerCell& units, Words* to) {
    const Factors factors(units);
    const auto round_square = [&](int v, int at, bool has_second) MAKEWAY_INLINE_LAMBDA {
        Floats square[kLanes];
        MAKEWAY_UNROLL
        for (int lane = 0; lane < kLanes; lane++) {
            const int cell = v * kLanes + lane;
            const auto read = [&](int column)
                                  MAKEWAY_INLINE_LAMBDA { return keys.read(cell, column); };
            square[lane] = Floats(paired_columns(read, at, has_second, factors.of[cell]));
        }
        transpose(square);
        MAKEWAY_UNROLL
        for (int i = 0; i < kLanes; i++) to[(at / 2 + i) * kChunkVectors + v] = Words(square[i]);
    };
    for (int v = 0; v < kChunkVectors; v++) {
        int at = 0;
        for (; at + kLanes < keys.width; at += 2 * kLanes) round_square(v, at, true);
        if (at < keys.width) round_square(v, at, false);
    }
}

// Values and weights pair each cell with the cell that is kLanes further on. This writes a row of
// columns for each pair of cells.
template <typename Rows>
void round_values(const Rows& values, const PerCell& units, Words* to) {
    const Factors factors(units);
    const int width = values.width;
    for (int pair = 0; pair < kChunkCells / 2; pair++) {
        const int first = pair / kLanes * 2 * kLanes + pair % kLanes, second = first + kLanes;
        values.prefetch(first), values.prefetch(second);
        const float first_factor = factors.of[first], second_factor = factors.of[second];
        for (int at = 0; at < width; at += kLanes) {
            *to++ = paired(values.read(first, at), first_factor, values.read(second, at),
                           second_factor);
        }
    }
}

}  // namespace
}  // namespace makeway
