// Most nodes between the products treat each token alone. Cut into slices, they can run on our
// threads with llama.cpp's own code, so no second team of threads has to share the cores.
#pragma once

#include "ggml/abi.h"

namespace makeway::ggml {

// The number of rows, such as tokens, that a node can be cut into. 0 if it can't be.
int64_t separate_rows(const Tensor& node);

// A node that computes some of those rows.
class Slice {
  public:
    Slice(const Tensor& whole, int64_t first, int64_t end);
    Slice(const Slice&) = delete;

    Tensor node;

  private:
    Tensor sources_[2];
};

}  // namespace makeway::ggml
