// Reorders a matrix of weights into panels, in place. `layout.h` describes the order.
#pragma once

#include "isa.h"
#include "thread_pool.h"

namespace makeway {

// Once a matrix is packed, the rows after its last whole panel still lie as in the file.
struct Matrix {
    uint8_t* data;
    Type type;
    int rows, columns;

    InputForm input_form() const { return kLayouts[type].input; }
    int blocks() const { return columns / kLayouts[type].columns; }
    size_t row_bytes() const { return size_t(blocks()) * kLayouts[type].bytes; }
};

// Returns the bytes that one token's columns take once they are quantized.
inline size_t input_bytes(InputForm form, int columns) {
    return size_t(columns / kInputLayouts[form].columns) * kInputLayouts[form].bytes;
}

void pack(const Matrix& matrix, Packing packing, ThreadPool& pool);
void unpack(const Matrix& matrix, Packing packing, ThreadPool& pool);

// Writes the rows after the last whole panel as a panel that is filled up with zeros.
void pack_rest(const Matrix& packed, Packing packing, uint8_t* panel);

// Writes one row of a packed matrix to `out`, as the file has it.
void read_row(const Matrix& packed, Packing packing, int row, uint8_t* out);

}  // namespace makeway
