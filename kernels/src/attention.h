// Attention for a whole step, cut into pieces for the threads: by tokens, by heads, and where that
// gives too few, by cells.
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
};

class Attention {
  public:
    Attention(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool) {}

    void run(const AttentionProblem& problem, const Visibility& visibility);

  private:
    // One tile of tokens and a run of KV heads.
    struct Block {
        const TokenTile& tile;
        int first_head, kv_heads;
    };
    // What attention to some of a block's chunks gave. Only tokens that saw one have states.
    struct Part {
        char* states;
        uint64_t tokens;
    };

    Part attend(const AttentionProblem& problem, const Block& block, int first_chunk, int end_chunk,
                char* states, int thread);
    void finish(const AttentionProblem& problem, const Block& block, uint64_t tokens,
                std::span<const Part> parts);

    const Isa& isa_;
    ThreadPool& pool_;
    Scratch queries_, converted_, across_, states_;
    std::vector<Part> parts_;
};

}  // namespace makeway
