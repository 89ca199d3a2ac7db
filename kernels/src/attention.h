// Computes attention for a whole step. The work is cut into pieces for the threads: by tokens, by
// heads, and by cells if that gives too few pieces. How the work is cut changes no bit of the
// result.
#pragma once

#include <span>

#include "scratch.h"
#include "visibility.h"

namespace makeway {

struct AttentionProblem {
    // Strides count floats.
    const float* queries;
    size_t token_stride, head_stride, slice_stride;
    int slice_tokens;
    // The widths of keys and values are multiples of kMaxVectorWidth.
    Cache keys, values;
    int heads, kv_heads;
    float scale;
    // Scores are capped softly at this size. 0 means that there is no cap.
    float soft_cap;
    // Each head may have a sink, which is the score of a cell without a value. This may be null.
    const float* sinks;
    // The results are ordered by token and then by head.
    float* out;
    // If this is not null, the cells' units are kept there, by KV head and then cell.
    CellUnits* units = nullptr;
    size_t units_stride = 0;
};

// Returns the most tokens that a tile may have, so that its scores don't take too much memory.
int tile_tokens_for(const AttentionProblem& problem, const Mask& mask);

class Attention {
  public:
    Attention(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool) {}

    void run(const AttentionProblem& problem, const Visibility& visibility);

  private:
    // A block is one tile of tokens and a run of KV heads. A piece is some of a block's chunks.
    struct Piece {
        const TokenTile* tile;
        int first_head;
        AttentionTask task;
        size_t score_bytes;
    };

    // Returns the number of pieces of each block.
    int cut_into_pieces(const AttentionProblem& problem, const Visibility& visibility);
    void score(const AttentionProblem& problem, Piece& piece, int slot, int thread);
    void mix(Piece& piece, int thread);
    void finish(const AttentionProblem& problem, std::span<const Piece> block, uint64_t tokens);

    const Isa& isa_;
    ThreadPool& pool_;
    std::vector<Piece> pieces_;
    // A piece keeps its part of these buffers from the first pass to the end.
    Scratch peaks_, states_, scores_;
    // Each thread has a part of these buffers.
    Scratch queries_, rounded_;
};

}  // namespace makeway
