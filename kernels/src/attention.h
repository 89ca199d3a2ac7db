// Attention for a whole step, cut into pieces for the threads: by tokens, by heads, and where that
// gives too few, by cells. How the work is cut changes no bit of the result.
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
    // Their widths are multiples of kMostLanes.
    Cache keys, values;
    int heads, kv_heads;
    float scale;
    // 0 for none.
    float soft_cap;
    // For each head, the score of a cell that has no value. May be null.
    const float* sinks;
    // By token, then head.
    float* out;
    // If this is not null, the cells' units are kept there, by KV head and then cell.
    CellUnits* units = nullptr;
    size_t units_stride = 0;
};

// The most tokens of a tile, so that the scores of the tile's queries don't take too much memory.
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
    // A piece keeps its slot in these from the first pass to the end.
    Scratch peaks_, states_, scores_;
    // Each thread has a part of these.
    Scratch queries_, rounded_;
};

}  // namespace makeway
