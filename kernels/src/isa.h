// What the portable driver asks of an instruction set. Everything here is plain data: a function
// defined in this header could be compiled for one instruction set and linked into another's code.
#pragma once

#include "layout.h"

namespace makeway {

// Products take this many columns at a time.
constexpr int kInputColumns = 32;
// The most tokens that pass over a panel together, in any instruction set.
constexpr int kMostStripeTokens = 256;
// With more, the arithmetic takes longer than fetching the weights.
constexpr int kMemoryBoundTokens = 3;
constexpr int kMostLanes = 16, kMostPanelRows = 2 * kMostLanes;

// 32 columns of one token, quantized: a value is `scale * code`.
struct Input {
    int8_t codes[kInputColumns];
    float scale;
    float sum;
    // Sums start from these, which cancels the bias of unsigned weights: each half, and the whole.
    int32_t half_start[2], start;
};

// AMX takes them as 16-bit floats, and reads a whole tile of tokens even past the last one.
constexpr int kMostInputBytes = 2 * kInputColumns, kInputSlackBytes = 16 * kMostInputBytes;

// A CPU fetches several streams of memory faster than one, so panels are read side by side.
constexpr int kMostStreams = 2;

// Some panels times a stripe of tokens.
struct ProductTask {
    const uint8_t* panels[kMostStreams];
    // For each panel, where the first token's results go.
    float* out[kMostStreams];
    size_t out_stride;
    int panel_count, columns;
    const void* inputs;
    int tokens;
};

// Weights of 16 bits, as they lie in the file. `columns` is a multiple of kMostLanes.
struct HalfMatrix {
    const uint16_t* data;
    bool is_bfloat;
    int rows, columns;
};

// The most rows and tokens of a task, and the columns that it widens at a time. The tokens' columns
// then stay in the second-level cache, and the widened weights in the first.
constexpr int kHalfRows = 192, kHalfTokens = 180, kHalfColumns = 192;
constexpr int kHalfScratch =
    kHalfRows * kHalfTokens + (kHalfTokens + 2 * kMostLanes) * kHalfColumns;

// Strides count floats.
struct HalfTask {
    HalfMatrix weights;
    const float* x;
    size_t x_stride;
    int tokens;
    float* out;
    size_t out_stride;
    float* scratch;
};

// An operation on the rows of a tensor. A row has `runs` of `width` floats, such as a token's
// heads. `width` is a multiple of kMostLanes. Strides count floats, and `out` has no gaps.
struct RowOp {
    // A rotation's `b` has cosines and sines, where `a` has the first and second of each pair.
    enum Kind { kAdd, kMultiply, kScale, kNorm, kSwiglu, kRotatePairs, kRotateHalves } kind;
    int rows, runs, width;
    // The scale, or the norm's epsilon.
    float constant;
    float* out;
    const float *a, *b;
    size_t a_stride, b_stride, b_run_stride;
};

// Attention takes this many cells of the KV cache at a time.
constexpr int kChunkCells = 32;
// The most parts that one query's cells are split into.
constexpr int kMostParts = 128;

// A token, and a bit for each cell of a chunk that it may see.
struct Viewer {
    int32_t token;
    uint32_t visible;
};

struct Chunk {
    // Past `count`, the first cell is repeated.
    int32_t cells[kChunkCells];
    int count;
    int first_viewer, viewers;
    // A bit for each viewer's token.
    uint64_t tokens;
};

constexpr float kNoScore = -1e30f;

// The running softmax of one query. Its weighted sum of values follows it in memory.
struct alignas(64) Softmax {
    // The weights so far, to be added up across the lanes.
    float weights[kMostLanes];
    // A weight is 2 to the power of the score minus this.
    float base;
};

// Keys or values.
struct Cache {
    const char* data;
    size_t cell_stride, head_stride;
    int width;
    enum Form { kFloat16, kBlocksOf8Bits, kBlocksOf4Bits } form = kFloat16;
};

constexpr int kAcrossFields = 4;

// Some chunks, for some KV heads. Queries and states are ordered by KV head, token, and the head
// within the group. Scores are in powers of 2, so queries and `soft_cap` are scaled by log2(e).
struct AttentionTask {
    Cache keys, values;
    const Chunk* chunks;
    const Viewer* viewers;
    int chunk_count, kv_heads, tokens, group;
    float soft_cap;
    const float* queries;
    char* states;
    size_t state_stride;
    // Room for one chunk's keys and values as 32-bit floats.
    float* scratch;
    // Room for each head's queries, filled up to kMostLanes, with `across_stride` floats for each.
    float* across;
    size_t across_stride;
};

// A way to multiply panels with tokens.
struct Multiplier {
    // The size of an `Input`, or of what stands in its place.
    int input_bytes;
    // A stripe is whole tiles.
    int tile_tokens, stripe_tokens;
    // Block `b` of token `t` becomes input `b * out_stride + t`.
    void (*quantize)(const float* x, size_t x_stride, int tokens, int blocks, void* out,
                     int out_stride);
    void (*multiply[kTypes])(const ProductTask& task);
    // Repeats the instruction that limits it. Returns the multiply-adds done.
    double (*peak)(int rounds);
};

struct Isa {
    const char* name;
    Packing packing;
    // For few tokens, and for many. They differ only with AMX.
    const Multiplier *few, *many;
    void (*multiply_halves)(const HalfTask& task);
    void (*apply)(const RowOp* ops, int count, int first_row, int end_row);
    void (*attend)(const AttentionTask& task);
    // Merges one query's states, and a score that has no value.
    void (*finish)(const Softmax* const* states, int count, float sink, int width, float* out);
    // As `Multiplier::peak`.
    double (*peak_floats)(int rounds);
    // Reads memory as fast as it can, in so many streams. `bytes` is a multiple of 64 for each.
    void (*peak_reading)(const char* data, size_t bytes, int streams);
};

// Those that this CPU can run, best first, and then null.
const Isa* const* supported_isas();

}  // namespace makeway
