#include "packing.h"

#include <cstring>

#include "scratch.h"

namespace makeway {
namespace {

// The first word of Q5_0 and Q5_1 has a bit for each column, in order. Once the word is packed,
// column c is bit c / 4 of byte c % 4.
uint32_t spread_bits(uint32_t word) {
    uint32_t spread = 0;
    for (int i = 0; i < 8; i++) spread |= ((word >> 4 * i & 15) * 0x00204081 & 0x01010101) << i;
    return spread;
}

uint32_t gather_bits(uint32_t spread) {
    uint32_t word = 0;
    for (int c = 0; c < 32; c++) word |= (spread >> (c % 4 * 8 + c / 4) & 1) << c;
    return word;
}

// Copies one row to its place in a panel if kPack is set, or else from the panel to the row.
template <bool kPack, Type type>
void copy_row_of(const Matrix& matrix, Packing packing, int row_in_panel, const uint8_t* from,
                 uint8_t* to) {
    constexpr Layout layout = kLayouts[type];
    const size_t rows = packing.panel_rows;
    const uint32_t bias = type == kQ8_0 ? packing.code_bias * 0x01010101u : 0;
    const int spread_word = type == kQ5_0 || type == kQ5_1 ? 0 : -1;
    for (size_t start = 0, end = matrix.row_bytes(); start < end; start += layout.bytes) {
        for (int i = 0; i < layout.words; i++) {
            const size_t in_row = start + layout.words_at + 4 * i;
            const size_t in_panel = (start + 4 * i) * rows + 4 * row_in_panel;
            uint32_t word;
            std::memcpy(&word, from + (kPack ? in_row : in_panel), 4);
            word = i != spread_word ? word ^ bias : kPack ? spread_bits(word) : gather_bits(word);
            std::memcpy(to + (kPack ? in_panel : in_row), &word, 4);
        }
        for (int i = 0; i < layout.halves; i++) {
            constexpr int size = layout.half_bytes;
            const size_t in_row = start + layout.halves_at + size * i;
            const size_t in_panel =
                (start + 4 * layout.words + size * i) * rows + size * row_in_panel;
            std::memcpy(to + (kPack ? in_panel : in_row), from + (kPack ? in_row : in_panel), size);
        }
    }
}

template <bool kPack, int type = 0>
void copy_row(const Matrix& matrix, Packing packing, int row_in_panel, const uint8_t* from,
              uint8_t* to) {
    if (matrix.type == type)
        return copy_row_of<kPack, Type(type)>(matrix, packing, row_in_panel, from, to);
    if constexpr (type + 1 < kTypes)
        copy_row<kPack, type + 1>(matrix, packing, row_in_panel, from, to);
}

constexpr auto to_panel = copy_row<true>, to_row = copy_row<false>;

// Calls `rewrite(a copy of the panel's bytes, the panel, row_in_panel)` for each row of each whole
// panel.
template <typename Rewrite>
void rewrite_panels(const Matrix& matrix, Packing packing, ThreadPool& pool, Rewrite rewrite) {
    const size_t panel_bytes = packing.panel_rows * matrix.row_bytes();
    Scratch copies;
    copies.reserve(panel_bytes, pool.size());
    pool.run(matrix.rows / packing.panel_rows, [&](int index, int thread) {
        uint8_t *panel = matrix.data + index * panel_bytes, *copy = copies.part<uint8_t>(thread);
        std::memcpy(copy, panel, panel_bytes);
        for (int row_in_panel = 0; row_in_panel < packing.panel_rows; row_in_panel++)
            rewrite(copy, panel, row_in_panel);
    });
}

}  // namespace

void pack(const Matrix& matrix, Packing packing, ThreadPool& pool) {
    rewrite_panels(matrix, packing, pool,
                   [&](const uint8_t* rows, uint8_t* panel, int row_in_panel) {
                       to_panel(matrix, packing, row_in_panel,
                                rows + row_in_panel * matrix.row_bytes(), panel);
                   });
}

void unpack(const Matrix& matrix, Packing packing, ThreadPool& pool) {
    rewrite_panels(
        matrix, packing, pool, [&](const uint8_t* panel, uint8_t* rows, int row_in_panel) {
            to_row(matrix, packing, row_in_panel, panel, rows + row_in_panel * matrix.row_bytes());
        });
}

void pack_rest(const Matrix& packed, Packing packing, uint8_t* panel) {
    std::memset(panel, 0, packing.panel_rows * packed.row_bytes());
    for (int row = packed.rows / packing.panel_rows * packing.panel_rows; row < packed.rows;
         row++) {
        to_panel(packed, packing, row % packing.panel_rows, packed.data + row * packed.row_bytes(),
                 panel);
    }
}

void read_row(const Matrix& packed, Packing packing, int row, uint8_t* out) {
    const int row_in_panel = row % packing.panel_rows, first = row - row_in_panel;
    if (first + packing.panel_rows <= packed.rows) {
        to_row(packed, packing, row_in_panel, packed.data + first * packed.row_bytes(), out);
    } else {
        std::memcpy(out, packed.data + row * packed.row_bytes(), packed.row_bytes());
    }
}

}  // namespace makeway
