// Which of the small nodes our kernels compute, and those nodes in the kernels' own terms.
#pragma once

#include <deque>
#include <optional>

#include "ggml/cpu_backend.h"
#include "isa.h"
#include "scratch.h"

namespace makeway::ggml {

// A rotation still lacks its `b`, which `Turns` has.
std::optional<RowOp> row_op_of(const Tensor& node);

// The cosines and sines by which a step's tokens are rotated. ggml works them out again in every
// layer. Here it rotates the number 1 once, so every way of scaling positions stays its own.
class Turns {
  public:
    void forget() { used_ = 0; }
    // Null if ggml failed.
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
