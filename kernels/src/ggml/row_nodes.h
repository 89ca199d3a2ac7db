// Says which of the small nodes our kernels compute, and translates them for the kernels.
#pragma once

#include <deque>
#include <optional>

#include "ggml/cpu_backend.h"
#include "isa.h"
#include "scratch.h"

namespace makeway::ggml {

// For a rotation, the caller must still set `b` from `RotationTables`.
std::optional<RowOp> row_op_of(const Tensor& node);

// Keeps the cosines and sines by which a step's tokens are rotated (RoPE), which ggml would work
// out again in every layer. They are found by having ggml rotate the number 1, so every way of
// scaling positions is left to ggml.
class RotationTables {
  public:
    void forget() { used_ = 0; }
    // Returns null if ggml failed.
    const float* of(const Tensor& node, const RowOp& op, CpuBackend& cpu, const Graph& graph);

  private:
    struct Table {
        const Tensor* node;
        Scratch values;
    };

    std::deque<Table> tables_;
    size_t used_ = 0;
};

}  // namespace makeway::ggml
