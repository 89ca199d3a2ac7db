#include "ggml/slices.h"

#include <optional>

namespace makeway::ggml {
namespace {

constexpr int kWhole = -1;

// A cut names the axes along which the result and the first two sources are sliced.
struct Cut {
    int64_t rows;
    int result, sources[2];
};

std::optional<Cut> cut_alike(const Tensor& node) {
    int axis = 3;
    while (axis > 1 && node.ne[axis] == 1) axis--;
    Cut cut{node.ne[axis], axis, {kWhole, kWhole}};
    for (int i = 0; i < 2 && node.src[i]; i++) {
        const Tensor& source = *node.src[i];
        if (source.ne[axis] == cut.rows && (axis == 3 || source.ne[axis + 1] * source.ne[3] == 1)) {
            cut.sources[i] = axis;
        } else if (i == 0 || source.ne[axis] != 1) {
            return {};
        }
    }
    return cut;
}

std::optional<Cut> cut_of(const Tensor& node) {
    switch (node.op) {
        case kAdd:
        case kSub:
        case kMul:
        case kDiv:
        case kSqr:
        case kSqrt:
        case kNorm:
        case kRmsNorm:
        case kL2Norm:
        case kScale:
        case kClamp:
        case kUnary:
        case kGlu:
        case kDup:
        case kCpy:
        case kCont:
            return cut_alike(node);
        case kMulMat:
            if (rows_of(node) != node.ne[1]) return {};
            return Cut{node.ne[1], 1, {kWhole, 1}};
        case kFlashAttn:
            if (node.src[3]) return {};  // Its mask would have to be cut too.
            return Cut{node.ne[2], 2, {1, kWhole}};
        case kRope:  // With several positions for each token, it is cut by heads.
            if (node.src[1]->ne[0] == node.ne[2]) return Cut{node.ne[2], 2, {2, 0}};
            return Cut{node.ne[1], 1, {1, kWhole}};
        case kGetRows:
            if (rows_of(*node.src[1]) > 1) return {};
            return Cut{node.ne[1], 1, {kWhole, 0}};
        case kSetRows:
            if (rows_of(*node.src[0]) != node.src[0]->ne[1]) return {};
            return Cut{node.src[0]->ne[1], kWhole, {1, 0}};
        default:
            return {};
    }
}

void narrow(Tensor& tensor, int axis, int64_t first, int64_t end) {
    if (axis == kWhole) return;
    tensor.data = static_cast<char*>(tensor.data) + first * tensor.nb[axis];
    tensor.ne[axis] = end - first;
}

}  // namespace

int64_t separate_rows(const Tensor& node) {
    const auto cut = cut_of(node);
    return cut ? cut->rows : 0;
}

Slice::Slice(const Tensor& whole, int64_t first, int64_t end) : node(whole) {
    const Cut cut = *cut_of(whole);
    narrow(node, cut.result, first, end);
    for (int i = 0; i < 2 && whole.src[i]; i++) {
        sources_[i] = *whole.src[i];
        node.src[i] = &sources_[i];
        narrow(sources_[i], cut.sources[i], first, end);
    }
}

}  // namespace makeway::ggml
