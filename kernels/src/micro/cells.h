// Reads a chunk of the KV cache, and rounds it to 16-bit integers. Each cell has a unit of its own,
// so a cell's integers don't depend on which other cells are in the chunk.
#pragma once

#include "micro/arithmetic.h"

namespace makeway {
namespace {

constexpr int kChunkVectors = kChunkCells / kVectorWidth;

// This has a number for each cell of a chunk.
using PerCell = Floats[kChunkVectors];

// Holds the addresses of a chunk's cells in a cache, for the first head.
struct Addresses {
    const char* of[kChunkCells];

    MAKEWAY_INLINE void point_at(const Cache& cache, const Chunk& chunk) {
        for (int c = 0; c < kChunkCells; c++)
            of[c] = cache.data + chunk.cells[c] * cache.cell_stride;
    }
};

// Points to one head's keys or values in a chunk.
struct Rows {
    const Addresses* addresses;
    size_t head_offset;

    MAKEWAY_INLINE const char* operator[](int cell) const {
        return addresses->of[cell] + head_offset;
    }
};

// Reads rows of 16-bit floats.
struct Cells {
    Rows rows;
    // These rows will be read next.
    Rows next;
    int width;

    static MAKEWAY_INLINE Floats read(const char* row, int at) { return load_halves(row + 2 * at); }
    // One call serves 32 columns.
    static MAKEWAY_INLINE void prefetch(const char* row, int at) {
        __builtin_prefetch(row + 2 * at, 0, 2);
    }
};

// Reads the cells of a quantized cache, which lie as Q8_0 or Q4_0 do in a file.
template <Type type>
struct Blocks : Cells {
    static constexpr int kBytes = kLayouts[type].bytes;

    static MAKEWAY_INLINE Floats read(const char* row, int at) {
        using Shorts = uint16_t __attribute__((vector_size(2 * kVectorWidth)));
        const char* block = row + at / 32 * kBytes;
        const Shorts scale = load<uint16_t>(block) + Shorts{};
        const Words bytes = load_bytes(block + 2 + at % (kBytes - 2));
        const Ints codes =
            type == kQ8_0 ? Ints(bytes ^ 128) - 128 : Ints(bytes >> (at & 16) / 4 & 15) - 8;
        return to_floats(codes) * load_halves(&scale);
    }
    static MAKEWAY_INLINE void prefetch(const char* row, int at) {
        __builtin_prefetch(row + at / 32 * kBytes, 0, 2);
    }
};

// Calls `use` with a reader for the form in which the cache holds these cells.
template <typename Use>
MAKEWAY_INLINE auto in_form(const Cells& cells, Cache::Form form, Use use) {
    if (form == Cache::kBlocksOf8Bits) return use(Blocks<kQ8_0>{cells});
    if (form == Cache::kBlocksOf4Bits) return use(Blocks<kQ4_0>{cells});
    return use(cells);
}

// Takes a vector for each of kVectorWidth cells, and returns the largest element of each vector.
template <typename Integers>
MAKEWAY_INLINE Integers largest_in_each(Floats (&vectors)[kVectorWidth]) {
    transpose(vectors);
    Integers largest = Integers(vectors[0]);
    MAKEWAY_UNROLL
    for (int i = 1; i < kVectorWidth; i++) largest = max(largest, Integers(vectors[i]));
    return largest;
}

// Returns the largest magnitude in each of kVectorWidth cells. Magnitudes are compared as integers,
// so that a NaN counts as the largest.
template <typename Reader>
MAKEWAY_INLINE Floats magnitudes_of_floats(const Reader& rows, int first_cell) {
    Floats largest[kVectorWidth];
    for (int element = 0; element < kVectorWidth; element++) {
        Ints so_far = {};
        for (int at = 0; at < rows.width; at += kVectorWidth) {
            so_far = max(so_far, Ints(abs(Reader::read(rows.rows[first_cell + element], at))));
        }
        largest[element] = Floats(so_far);
    }
    return Floats(largest_in_each<Ints>(largest));
}

template <Type type>
MAKEWAY_INLINE Floats magnitudes(const Blocks<type>& rows, int first_cell) {
    return magnitudes_of_floats(rows, first_cell);
}

// 16-bit floats need not be widened to be compared, so a vector takes twice as many.
MAKEWAY_INLINE Floats magnitudes(const Cells& rows, int first_cell) {
    using Halves = int16_t __attribute__((vector_size(4 * kVectorWidth)));
    using Narrow = int16_t __attribute__((vector_size(2 * kVectorWidth)));
    if (rows.width < 2 * kVectorWidth) return magnitudes_of_floats(rows, first_cell);
    const int last_vector = 2 * rows.width - int(sizeof(Halves));
    Floats largest[kVectorWidth];
    MAKEWAY_UNROLL
    for (int element = 0; element < kVectorWidth; element++) {
        largest[element] =
            Floats(load<Halves>(rows.rows[first_cell + element] + last_vector) & 0x7fff);
    }
    for (int at = 0; at < last_vector; at += sizeof(Halves)) {
        MAKEWAY_UNROLL
        for (int element = 0; element < kVectorWidth; element++) {
            const Halves sizes = load<Halves>(rows.rows[first_cell + element] + at) & 0x7fff;
            largest[element] = Floats(max(Halves(largest[element]), sizes));
        }
    }
    const Ints pairs = Ints(largest_in_each<Halves>(largest));
    const Narrow halves = __builtin_convertvector(max(pairs & 0xffff, pairs >> 16), Narrow);
    return load_halves(&halves);
}

// Finds the units at which the largest magnitudes of kVectorWidth cells become at most
// `largest_code`. The units are bfloats, in the upper halves. An infinity or a NaN makes its cell's
// unit infinite.
template <typename Reader>
__attribute__((noinline)) Words find_units(const Reader& rows, int first_cell, float largest_code) {
    // A cell of zeros gets this magnitude, which is below that of any other 16-bit float.
    constexpr float kSmallest = 0x1p-25f;
    const Ints largest = max(Ints(magnitudes(rows, first_cell)), Ints(splat(kSmallest)));
    const Floats units = Floats(largest) * (1 / largest_code);
    const Words rounded_up = (Words(units) + 0xffff) & 0xffff0000;
    return units < __builtin_inff() ? rounded_up : Words(splat(__builtin_inff()));
}

// Scales two vectors, rounds them to 16 bits, and joins them element by element.
MAKEWAY_INLINE Words paired(Floats low, float low_factor, Floats high, float high_factor) {
    return join_low_halves(Words(multiply_add(low, low_factor, kRounder)),
                           Words(multiply_add(high, high_factor, kRounder)));
}

// Keys and queries pair each column with the column that is kVectorWidth further on. Where a row
// ends after an odd number of vectors, the last vector is paired with zeros.
constexpr int key_pairs(int width) {
    return (width + 2 * kVectorWidth - 1) / (2 * kVectorWidth) * kVectorWidth;
}

// Holds the factors that convert each cell's numbers into multiples of its unit.
struct Factors {
    alignas(64) float of[kChunkCells];

    MAKEWAY_INLINE explicit Factors(const PerCell& units) {
        for (int v = 0; v < kChunkVectors; v++) store(of + v * kVectorWidth, 1 / units[v]);
    }
};

// Returns the pairs of a key's columns from `at` on, and prefetches the same part of the next key.
template <bool kHasSecond, typename Reader>
MAKEWAY_INLINE Words rounded_key(const Reader& keys, const Factors& factors, int cell, int at) {
    const char* row = keys.rows[cell];
    Reader::prefetch(keys.next[cell], at);
    const Floats second = kHasSecond ? Reader::read(row, at + kVectorWidth) : Floats{};
    return paired(Reader::read(row, at), factors.of[cell], second, factors.of[cell]);
}

template <bool kHasSecond, typename Reader>
MAKEWAY_INLINE void round_square(const Reader& keys, const Factors& factors, int v, int at,
                                 Words* to) {
    Floats square[kVectorWidth];
    MAKEWAY_UNROLL
    for (int element = 0; element < kVectorWidth; element++)
        square[element] =
            Floats(rounded_key<kHasSecond>(keys, factors, v * kVectorWidth + element, at));
    transpose(square);
    MAKEWAY_UNROLL
    for (int i = 0; i < kVectorWidth; i++) to[(at / 2 + i) * kChunkVectors + v] = Words(square[i]);
}

// Writes kChunkVectors vectors for each pair of columns, with the cells across the elements.
template <typename Reader>
__attribute__((noinline)) void round_keys(const Reader keys, const Factors& factors, Words* to) {
    for (int v = 0; v < kChunkVectors; v++) {
        int at = 0;
        for (; at + kVectorWidth < keys.width; at += 2 * kVectorWidth)
            forget_loads(), round_square<true>(keys, factors, v, at, to);
        if (at < keys.width) round_square<false>(keys, factors, v, at, to);
    }
}

// Values and weights pair each cell with the cell that is kVectorWidth further on. This rounds
// kVectors vectors of one such pair, from column `at` on, and prefetches the same part of the next
// values.
template <int kVectors, typename Reader>
MAKEWAY_INLINE void round_pair(const Reader& values, const Factors& factors, unsigned pair, int at,
                               Words* to) {
    const unsigned first = pair / kVectorWidth * 2 * kVectorWidth + pair % kVectorWidth,
                   second = first + kVectorWidth;
    const char *first_row = values.rows[first], *second_row = values.rows[second];
    const char *next_first = values.next[first], *next_second = values.next[second];
    const float first_factor = factors.of[first], second_factor = factors.of[second];
    MAKEWAY_UNROLL
    for (int v = 0; v < kVectors; v++, at += kVectorWidth) {
        if (v * kVectorWidth % 32 == 0)
            Reader::prefetch(next_first, at), Reader::prefetch(next_second, at);
        to[v] = paired(Reader::read(first_row, at), first_factor, Reader::read(second_row, at),
                       second_factor);
    }
}

// Writes a row of columns for each pair of cells, from column `at` on.
template <int kVectors = 4, typename Reader>
__attribute__((noinline)) void round_values(const Reader values, const Factors& factors, Words* to,
                                            int at = 0) {
    for (; at + kVectors * kVectorWidth <= values.width; at += kVectors * kVectorWidth) {
        Words* row = to + at / kVectorWidth;
        for (int pair = 0; pair < kChunkCells / 2; pair++, row += values.width / kVectorWidth)
            round_pair<kVectors>(values, factors, pair, at, row);
    }
    if constexpr (kVectors > 1) {
        if (at < values.width) round_values<1>(values, factors, to, at);
    }
}

}  // namespace
}  // namespace makeway
