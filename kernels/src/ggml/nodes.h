// Which nodes of ggml's graph our kernels can compute, and those nodes in the kernels' own terms.
#pragma once

#include <optional>

#include "attention.h"
#include "experts.h"
#include "ggml/abi.h"
#include "packing.h"

namespace makeway::ggml {

// If it has the type and shape of a matrix that can be packed. Experts are one matrix.
std::optional<Matrix> as_matrix(const Tensor& tensor);

// These two need their first source to be packed.
bool is_product(const Tensor& node);
bool is_lookup(const Tensor& node);

// Whether four nodes in a row are two products, their gating and a product of that, and nothing
// else reads the first three.
bool is_feed_forward(const Graph& graph, Tensor* const* nodes);

bool is_float_product(const Tensor& node);
FloatMatrix float_matrix_of(const Tensor& weights, int64_t index);

// The tokens that one matrix of a product multiplies, and where their results go.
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
