#include "ggml/row_nodes.h"

#include <algorithm>

namespace makeway::ggml {
namespace {

enum RopeParam { kRotatedWidth = 1, kRopeMode = 2 };

// A recurrent layer has its sequences along the last axis. Their tokens count as one run of rows.
bool is_floats(const Tensor& tensor) {
    const bool has_even_tokens = tensor.ne[3] == 1 || tensor.nb[3] == tensor.ne[2] * tensor.nb[2];
    return tensor.type == kF32 && tensor.nb[0] == sizeof(float) && has_even_tokens;
}

bool has_shape_of(const Tensor& tensor, const Tensor& node) {
    return is_floats(tensor) && std::ranges::equal(tensor.ne, node.ne);
}

std::optional<RowOp::Kind> kind_of(const Tensor& node) {
    switch (node.op) {
        case kAdd:
            return RowOp::kAdd;
        case kMul:
            return RowOp::kMultiply;
        case kRmsNorm:
            return RowOp::kNorm;
        case kScale:
            if (float_param(node, 1) != 0) return {};  // A bias.
            return RowOp::kScale;
        case kGlu:
            if (!node.src[1]) return {};
            if (node.op_params[0] == kSwiglu) return RowOp::kSwiglu;
            if (node.op_params[0] == kGeglu) return RowOp::kGeglu;
            return {};
        case kRope:
            if (node.op_params[kRotatedWidth] != node.ne[0] || node.src[1]->op != kNone) return {};
            if (node.ne[3] != 1) return {};
            if (node.src[2] && node.src[2]->op != kNone) return {};
            if (node.op_params[kRopeMode] == kRopePairs) return RowOp::kRotatePairs;
            if (node.op_params[kRopeMode] != kRopeHalves || node.ne[0] % (2 * kMaxVectorWidth))
                return {};
            return RowOp::kRotateHalves;
        default:
            return {};
    }
}

}  // namespace

std::optional<RowOp> row_op_of(const Tensor& node) {
    const auto kind = kind_of(node);
    if (!kind || node.ne[0] % kMaxVectorWidth) return {};
    // Our arithmetic differs from ggml's in the last bits, so whether a node is ours must not
    // depend on the number of tokens, which may be the length of either axis.
    const Tensor &a = *node.src[0], *b = node.src[1];
    const bool is_dense = floats_apart(node, 1) == size_t(node.ne[0]) &&
                          floats_apart(node, 2) == size_t(node.ne[0] * node.ne[1]);
    if (!is_floats(node) || !is_dense || !has_shape_of(a, node)) return {};
    const int axis = node.op == kRope || node.ne[2] * node.ne[3] > 1 ? 2 : 1;
    RowOp op = {};
    op.kind = *kind, op.constant = float_param(node, 0);
    op.rows = int(node.ne[axis] * node.ne[3]), op.runs = axis == 2 ? int(node.ne[1]) : 1;
    op.width = int(node.ne[0]), op.out = static_cast<float*>(node.data);
    op.a = op.b = static_cast<const float*>(a.data);
    op.a_stride = floats_apart(a, axis), op.a_run_stride = floats_apart(a, 1);
    if (node.op == kRope) {
        op.b_stride = op.width;
    } else if (!b) {
        op.b_stride = op.a_stride;
    } else if (has_shape_of(*b, node)) {
        op.b = static_cast<const float*>(b->data);
        op.b_stride = floats_apart(*b, axis), op.b_run_stride = floats_apart(*b, 1);
    } else if (is_floats(*b) && b->ne[0] == op.width && rows_of(*b) == 1) {
        op.b = static_cast<const float*>(b->data);
    } else {
        return {};
    }
    return op;
}

const float* RotationTables::of(const Tensor& node, const RowOp& op, CpuBackend& cpu,
                                const Graph& graph) {
    for (size_t i = 0; i < used_; i++) {
        const Tensor& other = *tables_[i].node;
        if (other.src[1] == node.src[1] && other.src[2] == node.src[2] &&
            std::ranges::equal(other.op_params, node.op_params))
            return tables_[i].values.part<float>();
    }
    if (used_ == tables_.size()) tables_.emplace_back();
    Table& table = tables_[used_++];
    const size_t count = size_t(op.rows) * op.width;
    table.node = &node;
    table.values.reserve(count * sizeof(float));
    float* values = table.values.part<float>();
    for (size_t i = 0; i < count; i++)
        values[i] = op.kind == RowOp::kRotatePairs ? i % 2 == 0 : int(i % op.width) < op.width / 2;
    Tensor one_head = node;
    one_head.data = values, one_head.ne[1] = 1;
    one_head.nb[2] = one_head.nb[1] = op.width * sizeof(float);
    Tensor ones = one_head, *nodes[] = {&one_head};
    one_head.src[0] = &ones;
    return cpu.compute(graph, nodes) == kSuccess ? values : nullptr;
}

}  // namespace makeway::ggml
