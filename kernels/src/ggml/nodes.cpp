#include "ggml/nodes.h"

namespace makeway::ggml {
namespace {

enum AttentionSource { kQueries, kKeys, kValues, kMask, kSinks, kCells };
enum MatmulParam { kMatmulHint = 1 };
enum AttentionParam { kScoreScale, kAlibi, kSoftCap };

// Says whether a tensor has floats, in rows that are all the same distance apart.
bool has_even_rows(const Tensor& tensor) {
    size_t stride = tensor.nb[1];
    for (int axis = 1; axis < 4; stride *= tensor.ne[axis++]) {
        if (tensor.ne[axis] > 1 && tensor.nb[axis] != stride) return false;
    }
    return tensor.type == kF32 && tensor.nb[0] == sizeof(float);
}

bool is_dense(const Tensor& tensor) {
    return has_even_rows(tensor) && tensor.nb[1] == tensor.ne[0] * sizeof(float);
}

std::optional<Cache::Form> form_of(const Tensor& cache) {
    if (cache.type == kF16 && cache.nb[0] == 2) return Cache::kFloat16;
    if (cache.type == kLayouts[kQ8_0].ggml_type) return Cache::kBlocksOf8Bits;
    if (cache.type == kLayouts[kQ4_0].ggml_type) return Cache::kBlocksOf4Bits;
    return {};
}

bool is_cache(const Tensor& tensor) {
    return form_of(tensor) && tensor.ne[0] % kMaxVectorWidth == 0 && tensor.ne[3] == 1;
}

Cache cache_of(const Tensor& tensor) {
    return {static_cast<const char*>(tensor.data), tensor.nb[1], tensor.nb[2], int(tensor.ne[0]),
            *form_of(tensor)};
}

bool is_one_matrix(const Tensor& tensor) { return as_matrix(tensor) && tensor.ne[2] == 1; }

// Says whether a matmul without experts has one matrix for all its input, or one for each head.
bool has_plain_operands(const Tensor& node) {
    const Tensor &weights = *node.src[0], &input = *node.src[1];
    if (node.op != kMulMat || weights.ne[3] != 1 || !is_dense(node)) return false;
    if (weights.ne[2] == 1) return has_even_rows(input);
    return weights.op == kNone && input.ne[2] == weights.ne[2] && input.ne[3] == 1 &&
           input.type == kF32 && input.nb[0] == sizeof(float);
}

std::optional<FloatMatrix::Form> float_form_of(const Tensor& tensor) {
    if (tensor.type == kF32 && tensor.nb[0] == 4) return FloatMatrix::kFloat32;
    if (tensor.type == kF16 && tensor.nb[0] == 2) return FloatMatrix::kFloat16;
    if (tensor.type == kBF16 && tensor.nb[0] == 2) return FloatMatrix::kBfloat16;
    return {};
}

bool has_routed_operands(const Tensor& node) {
    return node.src[2]->nb[0] == sizeof(int32_t) && has_even_rows(*node.src[1]) && is_dense(node);
}

bool is_used_once(const Graph& graph, const Tensor& node) {
    if (!graph.use_counts || node.flags & kOutputFlag) return false;
    for (size_t probe = 0; probe < graph.places; probe++) {
        const size_t place = ((uintptr_t(&node) >> 4) + probe) % graph.places;
        if (graph.keys[place] == &node) return graph.use_counts[place] == 1;
    }
    return false;
}

template <typename Item>
const Item* data_of(const Tensor* tensor) {
    return tensor ? static_cast<const Item*>(tensor->data) : nullptr;
}

}  // namespace

std::optional<Matrix> as_matrix(const Tensor& tensor) {
    const bool fills_panels = tensor.ne[2] == 1 || tensor.ne[1] % kMostPanelRows == 0;
    if (tensor.op != kNone || tensor.ne[3] != 1 || !fills_panels) return {};
    for (int type = 0; type < kTypes; type++) {
        if (kLayouts[type].ggml_type != tensor.type) continue;
        return Matrix{static_cast<uint8_t*>(tensor.data), Type(type), int(rows_of(tensor)),
                      int(tensor.ne[0])};
    }
    return {};
}

bool is_matmul(const Tensor& node) {
    if (node.op == kMulMatId)
        return as_matrix(*node.src[0]) && node.src[0]->ne[1] % kMostPanelRows == 0 &&
               has_routed_operands(node);
    return node.op == kMulMat && as_matrix(*node.src[0]) && has_plain_operands(node);
}

bool is_feed_forward(const Graph& graph, Tensor* const* nodes) {
    const Tensor &gate = *nodes[0], &up = *nodes[1], &glu = *nodes[2], &down = *nodes[3];
    const auto is_plain = [](const Tensor& node) {
        return is_matmul(node) && node.src[0]->ne[2] == 1 && node.op == kMulMat;
    };
    return glu.op == kGlu && glu.src[0] == &gate && glu.src[1] == &up && gate.src[1] == up.src[1] &&
           down.src[1] == &glu && is_plain(gate) && is_plain(up) && is_plain(down) &&
           is_used_once(graph, gate) && is_used_once(graph, up) && is_used_once(graph, glu);
}

ExpertProblem experts_of(const Tensor& node) {
    const Tensor &input = *node.src[1], &choices = *node.src[2];
    return {
        .experts = int(node.src[0]->ne[2]),
        .tokens = int(choices.ne[1]),
        .slots = int(choices.ne[0]),
        .choices = data_of<int32_t>(&choices),
        .choices_stride = choices.nb[1] / sizeof(int32_t),
        .x = data_of<float>(&input),
        .x_stride = input.nb[1] / sizeof(float),
        .inputs = int(input.ne[1]),
        .out = static_cast<float*>(node.data),
    };
}

bool is_float_matmul(const Tensor& node) {
    if (node.op == kMulMatId) {
        const Tensor& weights = *node.src[0];
        return float_form_of(weights) && weights.nb[2] == weights.ne[1] * weights.nb[1] &&
               has_routed_operands(node);
    }
    // ggml has a faster way for a matmul with a hint, such as a Hadamard transform.
    return node.op == kMulMat && !node.op_params[kMatmulHint] && float_form_of(*node.src[0]) &&
           node.src[0]->ne[0] > 0 && has_plain_operands(node);
}

FloatMatrix float_matrix_of(const Tensor& weights, int64_t index) {
    return {data_of<char>(&weights) + index * weights.nb[2], *float_form_of(weights),
            int(weights.ne[1]), int(weights.ne[0]), weights.nb[1]};
}

Operands operands_of(const Tensor& node, int64_t index) {
    const Tensor& input = *node.src[1];
    const int64_t tokens = rows_of(input) / node.src[0]->ne[2];
    return {data_of<float>(&input) + index * input.nb[2] / sizeof(float),
            input.nb[1] / sizeof(float), int(tokens),
            static_cast<float*>(node.data) + index * tokens * node.ne[0]};
}

bool is_lookup(const Tensor& node) {
    return node.op == kGetRows && is_one_matrix(*node.src[0]) && node.src[1]->type == kI32 &&
           rows_of(*node.src[1]) == 1 && is_dense(node);
}

bool is_attention(const Tensor& node) {
    if (node.op != kFlashAttn || float_param(node, kAlibi) != 0) return false;
    const Tensor &queries = *node.src[kQueries], *mask = node.src[kMask];
    const Tensor &keys = *node.src[kKeys], &values = *node.src[kValues];
    const bool mask_fits =
        mask ? mask->type == kF16 && mask->ne[2] == 1 && mask->ne[3] == queries.ne[3]
             : queries.ne[3] == 1;
    return queries.type == kF32 && is_cache(keys) && is_cache(values) &&
           keys.ne[2] == values.ne[2] && mask_fits && is_dense(node);
}

AttentionProblem attention_of(const Tensor& node) {
    const Tensor& queries = *node.src[kQueries];
    return {
        .queries = data_of<float>(&queries),
        .token_stride = queries.nb[1] / sizeof(float),
        .head_stride = queries.nb[2] / sizeof(float),
        .slice_stride = queries.nb[3] / sizeof(float),
        .slice_tokens = int(queries.ne[1]),
        .keys = cache_of(*node.src[kKeys]),
        .values = cache_of(*node.src[kValues]),
        .heads = int(queries.ne[2]),
        .kv_heads = int(node.src[kKeys]->ne[2]),
        .scale = float_param(node, kScoreScale),
        .soft_cap = float_param(node, kSoftCap),
        .sinks = data_of<float>(node.src[kSinks]),
        .out = static_cast<float*>(node.data),
    };
}

Mask mask_of(const Tensor& node) {
    const Tensor *mask = node.src[kMask], *cells = node.src[kCells];
    const int cell_count = int(node.src[kKeys]->ne[1]);
    return {
        .data = data_of<uint16_t>(mask),
        .token_stride = mask ? mask->nb[1] / sizeof(uint16_t) : 0,
        .slice_stride = mask ? mask->nb[3] / sizeof(uint16_t) : 0,
        .columns = cells ? int(cells->ne[0]) : cell_count,
        .slice_tokens = int(node.src[kQueries]->ne[1]),
        .slices = int(node.src[kQueries]->ne[3]),
        .cells = data_of<int32_t>(cells),
        .cells_stride = cells ? cells->nb[1] / sizeof(int32_t) : 0,
        .cell_count = cell_count,
    };
}

}  // namespace makeway::ggml
