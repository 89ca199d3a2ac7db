#include "ggml/recurrent_nodes.h"

#include <algorithm>
#include <cstring>

namespace makeway::ggml {
namespace {

enum DeltaRuleSource { kQueries, kKeys, kValues, kLogDecays, kRates, kStates };
enum DeltaRuleParam { kSnapshots };

constexpr size_t kGatheredPieceBytes = 65536;

// llama.cpp gives this name to the input that says from which row each state comes.
bool lists_sources(const Tensor& tensor) {
    return tensor.type == kI32 && !std::strcmp(base_of(tensor).name, "rs_s_copy");
}

bool gathers_states(const Tensor& node) {
    return node.op == kGetRows && lists_sources(*node.src[1]);
}

bool has_dense_rows(const Tensor& tensor) {
    return tensor.type == kF32 && tensor.nb[0] == sizeof(float);
}

bool has_dense_matrices(const Tensor& tensor) {
    return has_dense_rows(tensor) && tensor.nb[1] == tensor.ne[0] * sizeof(float);
}

float* floats_at(const Tensor& tensor, size_t offset = 0) {
    return reinterpret_cast<float*>(static_cast<char*>(tensor.data) + offset);
}

}  // namespace

void RecurrentNodes::read(std::span<Tensor*> nodes) {
    is_understood_ = true;
    tables_.clear(), readers_.clear(), skipped_.clear(), ours_.clear(), stores_.clear();
    if (std::ranges::none_of(nodes, [](Tensor* node) { return gathers_states(*node); })) return;
    Nodes fills, gathers;
    for (const Tensor* node : nodes) {
        if (is_view(*node)) continue;
        for (const Tensor* source : node->src) {
            if (!source) continue;
            if (const auto found = readers_.find(&base_of(*source)); found != readers_.end())
                found->second.push_back(node);
            if (lists_sources(*source) && node->op != kGetRows && node->op != kSsmScan)
                is_understood_ = false;
        }
        if (node->op == kFill) fills.push_back(node);
        if (gathers_states(*node)) gathers.push_back(node);
        if (gathers_states(*node) || node->op == kConcat || node->op == kDeltaRule) readers_[node];
    }
    is_understood_ = is_understood_ && read_rearrangement(fills, gathers);
    if (!is_understood_) tables_.clear(), skipped_.clear(), ours_.clear();
    for (const Tensor* node : nodes) {
        if (node->op == kConcat) read_convolution(*node);
        if (node->op == kDeltaRule) read_delta_rule(*node);
    }
}

bool RecurrentNodes::read_rearrangement(const Nodes& fills, const Nodes& gathers) {
    const Tensor& sources = base_of(*gathers[0]->src[1]);
    std::unordered_set<const Tensor*> tables;
    for (const Tensor* gather : gathers) {
        const Tensor* table = &base_of(*gather->src[0]);
        if (!elements_of(*table)) continue;
        const auto writes_table = [=](const Tensor* node) { return node->view_src == table; };
        const Nodes& readers = readers_[gather];
        // A layer that reads its states from the table itself leaves the first out of the gather.
        const bool is_whole = gather->src[1] == &sources;
        if (!is_whole && !gather->src[1]->view_offs) continue;
        const auto fill = std::ranges::find_if(fills, writes_table);
        const auto copy_back = std::ranges::find_if(readers, writes_table);
        if (fill == fills.end() || copy_back == readers.end() || (*copy_back)->op != kCpy ||
            table->type != kF32 || !tables.insert(table).second)
            return false;
        const size_t row_bytes = table->nb[1];
        const int sequences = int(sources.ne[0] - (*copy_back)->ne[1]);
        rearrangement_ = {
            .first = int((*copy_back)->view_offs / row_bytes) - sequences,
            .sequences = sequences,
            .sources = {static_cast<int32_t*>(sources.data), size_t(sources.ne[0])},
            .blank = elements_of(**fill) ? int((*fill)->view_offs / row_bytes) : -1,
        };
        tables_.push_back({static_cast<char*>(table->data), row_bytes});
        skipped_.insert({*fill, *copy_back});
        (is_whole ? ours_ : skipped_).insert(gather);
    }
    return std::ranges::all_of(gathers, [&](const Tensor* gather) {
        const Tensor& table = base_of(*gather->src[0]);
        return (tables.contains(&table) || !elements_of(table)) &&
               &base_of(*gather->src[1]) == &sources;
    });
}

// Our windows lie in another order than ggml's, so every reader of them must be ours.
void RecurrentNodes::read_convolution(const Tensor& concat) {
    const Tensor &history = *concat.src[0], &x = *concat.src[1];
    const bool has_rows_of_channels = x.type == kF32 && x.nb[1] == sizeof(float);
    if (concat.op_params[0] != 0 || !has_dense_matrices(history) || !has_rows_of_channels ||
        history.ne[0] < 1 || history.ne[0] >= kMostTaps || concat.ne[3] != 1)
        return;
    const auto is_known = [&](const Tensor* reader) {
        const Tensor& read = *reader->src[0];
        if (reader->op == kSsmConv) {
            const Tensor& weights = *reader->src[1];
            return &read == &concat && has_dense_matrices(weights) &&
                   weights.ne[0] == history.ne[0] + 1;
        }
        return reader->op == kCpy && read.src[0] == &concat && read.op == kView &&
               read.view_offs == x.ne[0] * sizeof(float) &&
               std::ranges::equal(read.ne, history.ne) &&
               std::ranges::equal(std::span(read.nb, 3), std::span(concat.nb, 3)) &&
               has_dense_rows(*reader) &&
               (rows_of(*reader) == 1 || reader->ne[0] == history.ne[0] * history.ne[1]);
    };
    const Nodes& readers = readers_[&concat];
    if (readers.empty() || !std::ranges::all_of(readers, is_known)) return;
    ours_.insert(&concat), ours_.insert(readers.begin(), readers.end());
}

void RecurrentNodes::read_delta_rule(const Tensor& node) {
    const Tensor& values = *node.src[kValues];
    const auto has_own_rows = [&](const Tensor* source) {
        return source->type == kF32 && source->ne[3] == values.ne[3];
    };
    if (node.op_params[kSnapshots] != 1 || node.src[kLogDecays]->ne[0] != 1 ||
        values.ne[0] % kMaxVectorWidth ||
        !std::all_of(node.src, node.src + kStates + 1, has_own_rows))
        return;
    ours_.insert(&node);

    const Tensor& gather = base_of(*node.src[kStates]);
    if (!gathers_states(gather) || !is_ours(gather)) return;
    const Tensor& table = base_of(*gather.src[0]);
    const size_t output_bytes = elements_of(values) * sizeof(float);
    Nodes others;
    for (const Tensor* reader : readers_[&gather]) {
        if (reader != &node && !is_skipped(*reader)) return;
    }
    std::ranges::copy_if(readers_[&node], std::back_inserter(others), [&](const Tensor* reader) {
        return std::ranges::any_of(reader->src, [&](const Tensor* source) {
            return source && source->view_src == &node && source->view_offs >= output_bytes;
        });
    });
    if (others.size() != 1 || node.src[kStates]->nb[3] != table.nb[1]) return;
    const Tensor* store = others[0];
    if (store->op != kCpy || store->view_src != &table ||
        store->view_offs != rearrangement_.first * table.nb[1])
        return;
    stores_[&node] = store;
    skipped_.insert({&gather, store});
}

// The sources are copied, because ggml may reuse their memory after their last reader in the graph.
void RecurrentNodes::move_states() {
    moves_.run(rearrangement_, tables_);
    sources_.assign(rearrangement_.sources.begin(), rearrangement_.sources.end());
}

void RecurrentNodes::compute(const Tensor& node) {
    const Tensor &first = *node.src[0], &second = *node.src[1];
    switch (node.op) {
        case kGetRows:
            return gather(node);
        case kConcat:
            return windows_of(node).fill(floats_at(first), floats_apart(first, 2),
                                         floats_at(second), floats_apart(second, 0),
                                         floats_apart(second, 2));
        case kCpy: {
            const size_t stride =
                rows_of(node) == 1 ? first.ne[0] * first.ne[1] : floats_apart(node, 1);
            return windows_of(base_of(first)).store_history(floats_at(node), stride);
        }
        case kSsmConv:
            return windows_of(first).convolve(floats_at(second), floats_at(node));
        default:
            return delta_rule(node);
    }
}

// Only the states of the step's sequences are gathered, since the others have been moved already.
void RecurrentNodes::gather(const Tensor& node) {
    const Tensor& table = *node.src[0];
    const size_t row_bytes = table.nb[1], parts = ceil_div(row_bytes, kGatheredPieceBytes);
    pool_.run(int(rearrangement_.sequences * parts), [&](int piece, int) {
        const size_t sequence = piece / parts, at = piece % parts * kGatheredPieceBytes;
        std::memcpy(floats_at(node, sequence * row_bytes + at),
                    floats_at(table, sources_[sequence] * row_bytes + at),
                    std::min(kGatheredPieceBytes, row_bytes - at));
    });
}

void RecurrentNodes::delta_rule(const Tensor& node) {
    const Tensor &values = *node.src[kValues], &states = *node.src[kStates];
    const int width = int(values.ne[0]), heads = int(values.ne[1]), tokens = int(values.ne[2]);
    const auto store = stores_.find(&node);
    const bool is_in_table = store != stores_.end();
    const float* old_states = floats_at(is_in_table ? base_of(*store->second) : states);
    float* new_states =
        is_in_table ? floats_at(*store->second) : floats_at(node) + elements_of(values);
    pool_.run(heads * int(values.ne[3]), [&](int piece, int) {
        const size_t head = piece % heads, sequence = piece / heads, square = width * width;
        const size_t source = is_in_table ? sources_[sequence] : sequence;
        const auto start_of = [&](DeltaRuleSource which) {
            const Tensor& tensor = *node.src[which];
            return floats_at(tensor, sequence * tensor.nb[3] + head % tensor.ne[1] * tensor.nb[1]);
        };
        isa_.delta_rule({
            .width = width,
            .heads = heads,
            .tokens = tokens,
            .queries = start_of(kQueries),
            .keys = start_of(kKeys),
            .values = start_of(kValues),
            .query_stride = floats_apart(*node.src[kQueries], 2),
            .key_stride = floats_apart(*node.src[kKeys], 2),
            .value_stride = floats_apart(values, 2),
            .log_decays = start_of(kLogDecays),
            .rates = start_of(kRates),
            .state = old_states + (source * heads + head) * square,
            .new_state = new_states + piece * square,
            .out = floats_at(node) + (sequence * tokens * heads + head) * width,
        });
    });
}

Windows RecurrentNodes::windows_of(const Tensor& concat) const {
    const int taps = int(concat.src[0]->ne[0]) + 1, tokens = int(concat.src[1]->ne[0]);
    return {pool_, floats_at(concat), int(concat.ne[1]), taps, tokens, int(concat.ne[2])};
}

}  // namespace makeway::ggml
