// Declares what the portable code asks of an instruction set. Everything here is plain data,
// because a function defined in this header could be compiled for one instruction set and linked
// into another's code.
#pragma once

#include "layout.h"

namespace makeway {

// A block of a matmul's input has this many columns.
constexpr int kNarrowColumns = 32, kWideColumns = 256;
// A stripe is the tokens that pass over a panel together. Their sums stay in the first-level cache.
constexpr int kStripeTokens = 72;
// With more tokens than this, the arithmetic takes longer than fetching the weights.
constexpr int kMemoryBoundTokens = 3;
// The widest SIMD vector of any instruction set has this many 32-bit elements.
constexpr int kMaxVectorWidth = 16, kMostPanelRows = 2 * kMaxVectorWidth;

// Holds 32 quantized columns of one token. A value is `scale * code`.
struct NarrowInput {
    int8_t codes[kNarrowColumns];
    float scale;
    float sum;
    // Sums start from these values, which cancel the bias of unsigned weights. There is a value for
    // each half of the columns, and one for all of them.
    int32_t half_start[2], start;
};

// Holds 256 quantized columns of one token. A value is `scale * share * code`. Each part of 32
// columns has its own share, or else one large value would leave too few bits for all the others.
struct WideInput {
    static constexpr int kParts = kWideColumns / kNarrowColumns, kSumFactor = 8;
    int8_t codes[kWideColumns];
    // These are the sums of each 16 codes and of each 32, times their share and kSumFactor.
    int16_t sums_of_16[2 * kParts], sums_of_32[kParts];
    // A share is at most 1. With 32-bit sums it is a power of two, and is kept times kRounder.
    float shares[kParts];
    float scale;
};

struct InputLayout {
    int columns, bytes;
};

constexpr InputLayout kInputLayouts[kInputForms] = {{kNarrowColumns, sizeof(NarrowInput)},
                                                    {kWideColumns, sizeof(WideInput)}};

// Most CPUs fetch several streams of memory faster than one, so panels are read side by side.
constexpr int kMostStreams = 2;

// Describes the multiplication of some panels with a stripe of tokens.
struct MatmulTask {
    const uint8_t* panels[kMostStreams];
    // For each panel, this is where the first token's results go.
    float* out[kMostStreams];
    size_t out_stride;
    int panel_count, columns;
    // The blocks are ordered by column and then by token, in the form that the panels' type takes.
    const void* inputs;
    int tokens;
};

// Describes weights that are not quantized, as they lie in memory. The stride counts bytes.
struct FloatMatrix {
    const char* data;
    enum Form { kFloat32, kFloat16, kBfloat16 } form;
    int rows, columns;
    size_t row_stride;
};

// A task has at most this many rows and tokens, and widens this many columns at a time. The tokens'
// columns then stay in the second-level cache, and the widened weights in the first.
constexpr int kFloatRows = 192, kFloatTokens = 180, kFloatColumns = 192;
constexpr int kFloatScratch =
    kFloatRows * kFloatTokens + (kFloatTokens + 2 * kMaxVectorWidth) * kFloatColumns;

// Strides count floats.
struct FloatTask {
    FloatMatrix weights;
    const float* x;
    size_t x_stride;
    int tokens;
    float* out;
    size_t out_stride;
    float* scratch;
};

// Describes an operation on the rows of a tensor. A row has `runs` runs of `width` floats, such as
// a token's heads. `width` is a multiple of kMaxVectorWidth. Strides count floats, and `out` has no
// gaps.
struct RowOp {
    // A rotation's `b` has cosines and sines, where `a` has the first and second of each pair.
    enum Kind { kAdd, kMultiply, kScale, kNorm, kSwiglu, kRotatePairs, kRotateHalves, kGeglu } kind;
    int rows, runs, width;
    // This is the factor of kScale, or the epsilon of kNorm.
    float constant;
    float* out;
    const float *a, *b;
    size_t a_stride, b_stride, a_run_stride, b_run_stride;
};

// Attention takes this many cells of the KV cache at a time.
constexpr int kChunkCells = 32;

// A viewer is a token that attends to a chunk. `visible` has a bit for each cell that it sees.
struct Viewer {
    int32_t token;
    uint32_t visible;
};

struct Chunk {
    // Past `count`, the first cell is repeated.
    int32_t cells[kChunkCells];
    int count;
    int first_viewer, viewers;
    // This has a bit for each viewer's token.
    uint64_t tokens;
};

// Describes the keys or the values of a KV cache.
struct Cache {
    const char* data;
    size_t cell_stride, head_stride;
    int width;
    enum Form { kFloat16, kBlocksOf8Bits, kBlocksOf4Bits } form = kFloat16;
};

// A cell's key and value are rounded to whole multiples of two units. The key's unit is the upper
// half of this word and the value's the lower half, both as bfloats. 0 stands for unknown units.
using CellUnits = uint32_t;

constexpr float kNoScore = -1e30f;

// Attention's first pass finds these for each query. Both are logarithms to base 2.
struct Peaks {
    // This is the largest score of a cell that the query sees.
    float score = kNoScore;
    // This is the largest sum of a cell's score and the logarithm of its value's unit.
    float term = kNoScore;
};

// This is one query's working memory. Three arrays follow it: the query as pairs of 16-bit
// integers, its 32-bit sums of values, and the doubles into which the sums spill. micro/attend.h
// finds them.
struct alignas(64) QueryState {
    // These are the `Peaks` so far, for each element.
    float peak_scores[kMaxVectorWidth], peak_terms[kMaxVectorWidth];
    // These are the sums of the cells' shares and weights since the last spill, for each element.
    uint32_t shares[kMaxVectorWidth], weights[kMaxVectorWidth];
    // A 16-bit integer of the query stands for this much.
    float unit;
    // A cell's proportion is 2 to the power of its score minus `base`.
    float base;
    // A cell's share is its proportion times this factor.
    float share_factor;
    bool has_spilled;
};

// A task covers some chunks for some KV heads. The arrays of queries, peaks and states are ordered
// by KV head, token, and the head within the group. Scores are logarithms to base 2, so `scale` and
// `soft_cap` include the factor log2(e).
struct AttentionTask {
    Cache keys, values;
    CellUnits* units;
    size_t units_stride;
    const Chunk* chunks;
    const Viewer* viewers;
    int chunk_count, kv_heads, tokens, group;
    // A bit is set for each token that sees one of the chunks. Only those tokens have states.
    uint64_t viewing_tokens;
    float scale, soft_cap;
    const float* const* queries;
    Peaks* peaks;
    char* states;
    size_t state_stride;
    // For each chunk and KV head, this has kChunkCells units of values, and as many scores for each
    // query that sees the chunk.
    float* scores;
    // This has room for one chunk's keys, or its values, as pairs of 16-bit integers.
    int32_t* rounded;
};

// Describes the gated delta rule for one head of one sequence. The pointers are for the first
// token.
struct DeltaRuleTask {
    // `width` is a multiple of kMaxVectorWidth.
    int width, heads, tokens;
    const float *queries, *keys, *values;
    // The strides count floats from token to token.
    size_t query_stride, key_stride, value_stride;
    // Each token has a number for each head: the logarithm of its decay, and its rate of learning.
    const float *log_decays, *rates;
    // A state has a row for each value. The new state may take the old state's place.
    const float* state;
    float* new_state;
    // Each token has `width` results for each head.
    float* out;
};

// Lists the micro-kernels of one instruction set.
struct Isa {
    const char* name;
    Packing packing;
    // A tile has this many tokens, and a stripe consists of whole tiles.
    int tile_tokens;
    // Block `b` of token `t` becomes input `b * out_stride + t`.
    void (*quantize[kInputForms])(const float* x, size_t x_stride, int tokens, int blocks,
                                  void* out, int out_stride);
    // This has a function for each `Type`.
    void (*const* multiply)(const MatmulTask& task);
    void (*multiply_floats)(const FloatTask& task);
    void (*apply)(const RowOp* ops, int count, int first_row, int end_row);
    // Attention's first pass writes the task's scores and peaks.
    void (*score)(const AttentionTask& task);
    // The second pass needs the peaks of all the queries' cells, also those of other tasks.
    void (*mix)(const AttentionTask& task);
    // Adds up the states that one query has in several tasks. `sink` is a score with no value.
    void (*finish)(const AttentionTask& task, QueryState* const* states, int count, float sink,
                   float* out);
    void (*delta_rule)(const DeltaRuleTask& task);
    // These two repeat the instruction that limits a matmul's speed, and return the multiply-adds
    // done.
    double (*peak_integers)(int rounds);
    double (*peak_floats)(int rounds);
    // Reads memory as fast as it can, in so many streams. `bytes` is a multiple of 64 for each.
    void (*peak_reading)(const char* data, size_t bytes, int streams);
};

// Returns the instruction sets that this CPU can run, best first. The list ends with null.
const Isa* const* supported_isas();

// Returns the number of panels that this CPU reads fastest side by side.
int memory_streams();

}  // namespace makeway
