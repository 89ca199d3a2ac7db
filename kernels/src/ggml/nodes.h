// Says which nodes of ggml's graph our kernels can compute, and translates them for the kernels.
#pragma once

#include <optional>

#include "attention.h"
#include "experts.h"
#include "ggml/abi.h"
#include "packing.h"

namespace makeway::ggml {

// Returns the tensor as a matrix, if its type and shape can be packed. All experts form one matrix.
std::optional<Matrix> as_matrix(const Tensor& tensor);

// These say whether a node multiplies with, or looks rows up in, a matrix that can be packed.
bool is_matmul(const Tensor& node);
bool is_lookup(const Tensor& node);

// Says whether four consecutive nodes are a feed-forward layer: two matmuls, their gating, and a
// matmul of the gated result. No other node may read the first three.
bool is_feed_forward(const Graph& graph, Tensor* const* nodes);

bool is_float_matmul(const Tensor& node);
FloatMatrix float_matrix_of(const Tensor& weights, int64_t index);

// These are the tokens that one matrix of a matmul multiplies, and the place for their results.
struct Operands {
    const float* x;
    size_t x_stride;
    int tokens;
    float* out;
};
Operands operands_of(const Tensor& node, int64_t index);

ExpertProblem experts_of(const Tensor& node);

bool is_attention(const Tensor& node);
AttentionProblem attention_of(const Tensor& node);
Mask mask_of(const Tensor& node);

}  // namespace makeway::ggml
