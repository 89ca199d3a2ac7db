// Cuts nodes into slices. Most nodes between the matmuls treat each token alone. Their slices can
// run llama.cpp's code on our threads, so no second team of threads has to share the cores.
#pragma once

#include "ggml/abi.h"

namespace makeway::ggml {

// Returns the number of rows, such as tokens, that a node can be cut into, or 0 if it can't be cut.
int64_t separate_rows(const Tensor& node);

// A slice is a node that computes the rows from `first` up to `end` of the whole node.
class Slice {
  public:
    Slice(const Tensor& whole, int64_t first, int64_t end);
    Slice(const Slice&) = delete;

    Tensor node;

  private:
    Tensor sources_[2];
};

}  // namespace makeway::ggml
