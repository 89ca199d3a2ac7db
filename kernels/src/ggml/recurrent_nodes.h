// Finds and computes the nodes of a graph's recurrent layers.
//
// For each table of states, llama.cpp's graph clears a blank row, gathers a range of rows, and
// copies back the rows that only make room. Those nodes give way to `StateMoves`. The delta rule
// then reads its states from the table and writes them there, with no copy on either side.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "convolution.h"
#include "ggml/abi.h"
#include "isa.h"
#include "state_moves.h"

namespace makeway::ggml {

class RecurrentNodes {
  public:
    RecurrentNodes(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool), moves_(pool) {}

    // Call this first for each step, with all the graph's nodes.
    void read(std::span<Tensor*> nodes);
    bool has_states() const { return !tables_.empty(); }
    // If the graph has states, call this before any node is computed.
    void move_states();

    // A graph that moves states in an unknown way must run to its end.
    bool can_abort() const { return is_understood_; }
    bool is_skipped(const Tensor& node) const { return skipped_.contains(&node); }
    bool is_ours(const Tensor& node) const { return ours_.contains(&node); }
    void compute(const Tensor& node);

  private:
    using Nodes = std::vector<const Tensor*>;

    bool read_rearrangement(const Nodes& fills, const Nodes& gathers);
    void read_convolution(const Tensor& concat);
    void read_delta_rule(const Tensor& node);

    void gather(const Tensor& node);
    void delta_rule(const Tensor& node);
    Windows windows_of(const Tensor& concat) const;

    const Isa& isa_;
    ThreadPool& pool_;
    StateMoves moves_;

    bool is_understood_ = true;
    Rearrangement rearrangement_ = {};
    std::vector<int32_t> sources_;
    std::vector<StateTable> tables_;
    // These are the nodes that read a gather, a concatenation or a delta rule, through any view.
    std::unordered_map<const Tensor*, Nodes> readers_;
    std::unordered_set<const Tensor*> skipped_, ours_;
    // For a delta rule that works in the table, this has the node that would have stored its state.
    std::unordered_map<const Tensor*, const Tensor*> stores_;
};

}  // namespace makeway::ggml
