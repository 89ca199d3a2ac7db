// Lists the quantized types, and how their bytes lie in a file and in a panel.
//
// A panel is a few rows that are multiplied together, one row in each element of a vector. For each
// block it has the first 32-bit word of every row, then the second, and so on, and last the 16-bit
// floats. Nothing is added or lost, so packing happens in place, and can be undone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace makeway {

enum Type {
    kQ8_0,
    kQ4_0,
    kQ4_1,
    kQ5_0,
    kQ5_1,
    kQ2_K,
    kQ3_K,
    kQ4_K,
    kQ5_K,
    kQ6_K,
    kIQ4_NL,
    kIQ4_XS,
    kMXFP4,
    kTypes
};

// A matmul's input is rounded in blocks. The K-quants take wide blocks, and every other type takes
// narrow blocks.
enum InputForm { kNarrow, kWide, kInputForms };

// Describes one block of one row, as a GGUF file has it.
struct Layout {
    const char* name;
    int ggml_type;
    int columns;
    int words_at, words;
    int halves_at, halves;
    InputForm input = kNarrow;
    // MXFP4 has a single byte in place of a 16-bit float.
    int half_bytes = 2;
    int bytes = 4 * words + half_bytes * halves;
};

constexpr Layout kLayouts[kTypes] = {
    {"Q8_0", 8, 32, 2, 8, 0, 1},
    {"Q4_0", 2, 32, 2, 4, 0, 1},
    {"Q4_1", 3, 32, 4, 4, 0, 2},
    {"Q5_0", 6, 32, 2, 5, 0, 1},
    {"Q5_1", 7, 32, 4, 5, 0, 2},
    {"Q2_K", 10, 256, 0, 20, 80, 2, kWide},
    {"Q3_K", 11, 256, 0, 27, 108, 1, kWide},
    {"Q4_K", 12, 256, 4, 35, 0, 2, kWide},
    {"Q5_K", 13, 256, 4, 43, 0, 2, kWide},
    {"Q6_K", 14, 256, 0, 52, 208, 1, kWide},
    {"IQ4_NL", 20, 32, 2, 4, 0, 1},
    {"IQ4_XS", 23, 256, 4, 33, 0, 2},
    {"MXFP4", 39, 32, 1, 4, 0, 1, kNarrow, 1},
};

struct Packing {
    int panel_rows;
    // This is added to Q8_0's codes. It is 128 for instructions that take unsigned weights, or else
    // 0.
    int code_bias;
};

}  // namespace makeway
