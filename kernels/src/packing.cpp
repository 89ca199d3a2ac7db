#include "packing.h"

#include <cstring>

#include "scratch.h"

namespace makeway {
namespace {

// Calls `move(offset in the row, offset in the panel, size)` for each word and half of a row.
template <typename Move>
void for_each_field(const Matrix& matrix, int panel_rows, int lane, Move move) {
    const Layout layout = kLayouts[matrix.type];
    for (size_t start = 0, end = matrix.row_bytes(); start < end; start += layout.bytes) {
        const size_t words = start * panel_rows, halves = words + 4 * layout.words * panel_rows;
        for (int i = 0; i < layout.words; i++) {
            move(start + layout.words_at + 4 * i, words + 4 * (i * panel_rows + lane), 4);
        }
        for (int i = 0; i < layout.halves; i++) {
            move(start + layout.halves_at + 2 * i, halves + 2 * (i * panel_rows + lane), 2);
        }
    }
}

void to_panel(const Matrix& matrix, int panel_rows, int lane, const uint8_t* row, uint8_t* panel) {
    for_each_field(matrix, panel_rows, lane, [=](size_t in_row, size_t in_panel, size_t size) {
        std::memcpy(panel + in_panel, row + in_row, size);
    });
}

void to_row(const Matrix& matrix, int panel_rows, int lane, const uint8_t* panel, uint8_t* row) {
    for_each_field(matrix, panel_rows, lane, [=](size_t in_row, size_t in_panel, size_t size) {
        std::memcpy(row + in_row, panel + in_panel, size);
    });
}

// Calls `rewrite(a copy of the panel's bytes, the panel, lane)` for each row of each whole panel.
template <typename Rewrite>
void rewrite_panels(const Matrix& matrix, int panel_rows, ThreadPool& pool, Rewrite rewrite) {
    const size_t panel_bytes = panel_rows * matrix.row_bytes();
    Scratch copies;
    copies.reserve(panel_bytes, pool.size());
    pool.run(matrix.rows / panel_rows, [&](int index, int thread) {
        uint8_t *panel = matrix.data + index * panel_bytes, *copy = copies.part<uint8_t>(thread);
        std::memcpy(copy, panel, panel_bytes);
        for (int lane = 0; lane < panel_rows; lane++) rewrite(copy, panel, lane);
    });
}

}  // namespace

void pack(const Matrix& matrix, int panel_rows, ThreadPool& pool) {
    rewrite_panels(matrix, panel_rows, pool, [&](const uint8_t* rows, uint8_t* panel, int lane) {
        to_panel(matrix, panel_rows, lane, rows + lane * matrix.row_bytes(), panel);
    });
}

void unpack(const Matrix& matrix, int panel_rows, ThreadPool& pool) {
    rewrite_panels(matrix, panel_rows, pool, [&](const uint8_t* panel, uint8_t* rows, int lane) {
        to_row(matrix, panel_rows, lane, panel, rows + lane * matrix.row_bytes());
    });
}

void pack_rest(const Matrix& packed, int panel_rows, uint8_t* panel) {
    std::memset(panel, 0, panel_rows * packed.row_bytes());
    for (int row = packed.rows / panel_rows * panel_rows; row < packed.rows; row++) {
        to_panel(packed, panel_rows, row % panel_rows, packed.data + row * packed.row_bytes(), panel);
    }
}

void read_row(const Matrix& packed, int panel_rows, int row, uint8_t* out) {
    const int lane = row % panel_rows, first = row - lane;
    if (first + panel_rows <= packed.rows) {
        to_row(packed, panel_rows, lane, packed.data + first * packed.row_bytes(), out);
    } else {
        std::memcpy(out, packed.data + row * packed.row_bytes(), packed.row_bytes());
    }
}

}  // namespace makeway
