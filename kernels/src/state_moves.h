// Moves recurrent states within their tables, where llama.cpp has given them other rows.
//
// Each layer has a table with a row for each state. llama.cpp wants a step's sequences in
// neighbouring rows, and moves other states out of the way. Its graph does that layer by layer, so
// an abort would leave a state's layers in different rows. Here all layers move before the step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "scratch.h"
#include "thread_pool.h"

namespace makeway {

struct StateTable {
    char* data;
    size_t row_bytes;
};

// The rows from `first` on are to get the states that `sources` names. The states of the step's
// sequences come first.
struct Rearrangement {
    int first, sequences;
    std::span<int32_t> sources;
    // A state that comes from this row is new, and so all zeros. It is -1 if there is no such row.
    int blank;
};

class StateMoves {
  public:
    explicit StateMoves(ThreadPool& pool) : pool_(pool) {}

    // Afterwards `sources` says where each state lies. That is its own row, except that a state of
    // the step stays where it was if the step won't overwrite it, since the step writes it anyway.
    void run(const Rearrangement& wanted, std::span<const StateTable> tables);

  private:
    ThreadPool& pool_;
    Scratch held_;
};

}  // namespace makeway
