#include "ggml/executor.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "ggml/memory.h"
#include "ggml/nodes.h"
#include "ggml/slices.h"

namespace makeway::ggml {
namespace {

// A smaller slice would cost more to set up and share out than to compute.
constexpr int64_t kSliceElements = 8192;

// A slice of a matmul or of attention takes a few milliseconds, or else has kSliceTokens tokens.
constexpr double kSliceCycles = 1e7;
constexpr int64_t kSliceTokens = 64;

// With fewer tokens, quantizing one block of each token would leave most of a vector empty.
constexpr int64_t kFewestGatedTokens = 8;

// A weight's `extra` is null while the weight lies as in the file. Otherwise it points to a mark.
char packed_mark, never_pack_mark;

bool does_work(const Tensor& node) {
    return node.op != kNone && !is_view(node) && node.flags & kComputeFlag && elements_of(node);
}

// Long nodes are cut into slices only if there is a gate. Otherwise they are better left to ggml's
// threads, which can also share out a single token.
bool is_long(const Tensor& node) { return node.op == kMulMat || node.op == kFlashAttn; }

// Estimates roughly how many cycles a node takes on one core.
double cycles_of(const Tensor& node, Kind kind) {
    const double elements = elements_of(node);
    if (node.op == kFlashAttn) return elements * node.src[1]->ne[1] / 4;
    if (node.op != kMulMat && node.op != kMulMatId) return elements;
    const double columns = node.src[0]->ne[0];
    if (kind != kMatmul) return elements * columns / 4;
    return (elements + 4 * node.ne[0]) * columns / (as_matrix(*node.src[0]) ? 32 : 8);
}

}  // namespace

Executor::Executor(const Setup& setup, int most_threads)
    : setup_(setup),
      pool_(most_threads, setup.gate),
      matmul_(setup.isa, pool_),
      experts_(setup.isa, pool_),
      attention_(setup.isa, pool_),
      recurrent_(setup.isa, pool_),
      chain_(setup.isa, pool_),
      team_(setup.library.cpu) {
    for (int thread = 0; thread < most_threads; thread++) single_.emplace_back(setup.library.cpu);
}

template <typename Work>
void Executor::timed(Kind kind, const Work& work) {
    using Clock = std::chrono::steady_clock;
    if (!setup_.seconds) return work();
    const auto begun = Clock::now();
    work();
    setup_.seconds[kind] += std::chrono::duration<double>(Clock::now() - begun).count();
}

Status Executor::compute(const Graph& graph, int threads, Abort abort) {
    graph_ = &graph, abort_ = abort, status_ = kSuccess, input_ = nullptr;
    masks_.clear();
    rotations_.forget();
    chain_.forget();
    classify();
    unit_tables_.forget_written_cells(nodes_, outside_writes());
    if (!recurrent_.can_abort()) abort_ = {};
    const bool borrows_threads = threads > 1 && !setup_.gate.closed && !is_mostly_ours();
    pool_.use(borrows_threads ? 1 : threads);
    if (recurrent_.has_states()) timed(kRecurrent, [&] { recurrent_.move_states(); });
    return borrows_threads ? compute_on_lent_threads(threads) : compute_nodes(0, nodes_.size());
}

void Executor::classify() {
    nodes_.clear(), kinds_.clear();
    const std::span<Tensor*> all(graph_->nodes, graph_->n_nodes);
    recurrent_.read(all);
    for (Tensor* node : all) {
        if (does_work(*node) && !recurrent_.is_skipped(*node))
            nodes_.push_back(node), kinds_.push_back(kind_of(*node));
    }
    settle_weights();
}

Kind Executor::kind_of(const Tensor& node) const {
    if (recurrent_.is_ours(node)) return kRecurrent;
    const Tensor* first = node.src[0];
    if (first && first->buffer && first->buffer->buft == setup_.memory &&
        first->buffer->usage == kWeightsUsage && first->extra != &never_pack_mark) {
        if (is_matmul(node)) return kMatmul;
        if (is_lookup(node)) return kLookup;
    }
    if (is_float_matmul(node)) return kMatmul;
    if (is_attention(node)) return kAttention;
    if (row_op_of(node)) return kChained;
    return separate_rows(node) && (setup_.gate.closed || !is_long(node)) ? kRows : kForeign;
}

int64_t Executor::slices_of(const Tensor& node) const {
    if (is_long(node)) {
        const auto wanted = int64_t(cycles_of(node, kForeign) / kSliceCycles);
        return std::max<int64_t>(1, std::min(wanted, separate_rows(node) / kSliceTokens));
    }
    const int64_t elements = elements_of(node.op == kSetRows ? *node.src[0] : node);
    if (elements < 2 * kSliceElements) return 1;
    return std::min({separate_rows(node), elements / kSliceElements, int64_t(4 * pool_.size())});
}

// Weights are packed when a graph first multiplies with them. Only a graph shows whether a model
// also uses them in some other way, and then they go back to the file's order for good.
void Executor::settle_weights() {
    bool changed = false;
    for (size_t i = 0; i < nodes_.size(); i++) {
        const bool reads_packed = kinds_[i] == kMatmul || kinds_[i] == kLookup;
        for (Tensor* source : std::span(nodes_[i]->src).subspan(reads_packed)) {
            if (!source) continue;
            Tensor& base = const_cast<Tensor&>(base_of(*source));
            if (base.type == kF32 || base.type == kF16 || base.extra == &never_pack_mark) continue;
            if (!base.buffer || base.buffer->buft != setup_.memory || !as_matrix(base)) continue;
            if (base.extra == &packed_mark) unpack(*as_matrix(base), setup_.isa.packing, pool_);
            base.extra = &never_pack_mark;
            changed = true;
        }
    }
    if (changed)
        std::ranges::transform(nodes_, kinds_.begin(), [&](Tensor* n) { return kind_of(*n); });
}

bool Executor::is_mostly_ours() const {
    double ours = 0, foreign = 0;
    for (size_t i = 0; i < nodes_.size(); i++) {
        if (kinds_[i] == kMatmul) ours += cycles_of(*nodes_[i], kMatmul);
        if (kinds_[i] == kForeign) foreign += cycles_of(*nodes_[i], kForeign);
    }
    return foreign <= ours / 20;
}

// A run is the nodes between two foreign nodes. ggml sees the run as one custom node.
struct Executor::Run {
    Run(Executor& executor, size_t first) : executor(executor), first(first), end(first + 1) {}

    Executor& executor;
    size_t first, end;
    Tensor node = {};
    std::atomic<bool> over{false};

    static void compute(Tensor*, int thread, int, void* userdata) {
        Run& run = *static_cast<Run*>(userdata);
        if (thread) return run.executor.pool_.help(thread, run.over);
        run.executor.compute_nodes(run.first, run.end);
        run.executor.pool_.dismiss(run.over);
    }
};

// Large foreign nodes need ggml's threads. So ggml runs the graph, and lends its threads to our
// kernels.
Status Executor::compute_on_lent_threads(int threads) {
    std::deque<Run> runs;
    std::vector<Tensor*> outer;
    for (size_t i = 0; i < nodes_.size(); i++) {
        if (kinds_[i] == kForeign || kinds_[i] == kRows) {
            outer.push_back(nodes_[i]);
        } else if (!runs.empty() && runs.back().end == i) {
            runs.back().end++;
        } else {
            Run& run = runs.emplace_back(*this, i);
            const CustomParams params{Run::compute, threads, &run};
            std::memcpy(run.node.op_params, &params, sizeof params);
            std::ranges::fill(run.node.ne, 1);
            run.node.op = kCustom, run.node.flags = kComputeFlag;
            outer.push_back(&run.node);
        }
    }
    pool_.use(threads, true);
    team_.set_threads(threads);
    team_.set_abort_callback(abort_.callback, abort_.data);
    const Status status = team_.compute(*graph_, outer);
    return status == kSuccess ? status_.load() : status;
}

bool Executor::may_go_on() {
    if ((abort_.callback && abort_.callback(abort_.data)) || !setup_.gate.pass())
        status_ = kAborted;
    return status_ == kSuccess;
}

Status Executor::compute_nodes(size_t first, size_t end) try {
    if (first) input_ = nullptr;
    for (size_t i = first, next; i < end && may_go_on(); i = next) {
        timed(kinds_[i], [&] { next = compute_next(i, end); });
        for (size_t done = i; done < next && input_; done++) {
            if (nodes_[done]->view_src == &base_of(*input_)) input_ = nullptr;
        }
    }
    return status_;
} catch (const std::bad_alloc&) {
    return status_ = kAllocFailed;
}

// Computes a node, and the following nodes that belong to the same job. Returns the next node's
// index.
size_t Executor::compute_next(size_t i, size_t end) {
    const auto is_small = [&](size_t at) {
        return kinds_[at] == kForeign || (kinds_[at] == kRows && slices_of(*nodes_[at]) <= 1);
    };
    const Tensor& node = *nodes_[i];
    size_t next = i + 1;
    if (is_small(i)) {
        while (next < end && is_small(next)) next++;
        leave_to_ggml(0, {&nodes_[i], next - i});
    } else if (kinds_[i] == kChained) {
        while (next < end && kinds_[next] == kChained) next++;
        compute_chain({&nodes_[i], next - i});
    } else if (kinds_[i] == kRows) {
        compute_in_slices(node);
    } else if (begins_feed_forward(i, end)) {
        feed_forward(&nodes_[i]), next = i + 4;
    } else if (kinds_[i] == kMatmul) {
        multiply(node);
    } else if (kinds_[i] == kRecurrent) {
        recurrent_.compute(node);
    } else if (kinds_[i] == kLookup) {
        look_up(node);
    } else if (!attend(node)) {
        leave_to_ggml(0, {&nodes_[i], 1});
    }
    return next;
}

void Executor::multiply(const Tensor& node) {
    Tensor& weights = *node.src[0];
    if (node.op == kMulMatId) {
        const ExpertProblem problem = experts_of(node);
        const bool has_valid_choices =
            as_matrix(weights) ? experts_.multiply(packed(weights), problem)
                               : experts_.multiply(float_matrix_of(weights, 0), problem);
        if (!has_valid_choices) status_ = kFailed;
        return;
    }
    for (int64_t index = 0; index < weights.ne[2]; index++) {
        const auto [x, x_stride, tokens, out] = operands_of(node, index);
        if (!as_matrix(weights)) {
            matmul_.multiply(float_matrix_of(weights, index), x, x_stride, tokens, out);
            continue;
        }
        Matrix matrix = packed(weights);
        matrix.data += index * weights.nb[2], matrix.rows = int(weights.ne[1]);
        if (weights.ne[2] == 1) {
            set_input(*node.src[1]);
        } else {
            matmul_.set_input(x, x_stride, tokens, matrix.columns), input_ = nullptr;
        }
        matmul_.multiply(matrix, out);
    }
}

bool Executor::begins_feed_forward(size_t i, size_t end) const {
    return i + 4 <= end && kinds_[i] == kMatmul && kinds_[i + 1] == kMatmul &&
           kinds_[i + 2] == kChained && kinds_[i + 3] == kMatmul &&
           rows_of(*nodes_[i]) >= kFewestGatedTokens && is_feed_forward(*graph_, &nodes_[i]);
}

void Executor::feed_forward(Tensor* const* nodes) {
    const Matrix down = packed(*nodes[3]->src[0]);
    set_input(*nodes[0]->src[1]);
    matmul_.gate_input(packed(*nodes[0]->src[0]), packed(*nodes[1]->src[0]),
                       row_op_of(*nodes[2])->kind, down);
    input_ = nullptr;
    if (may_go_on()) matmul_.multiply(down, static_cast<float*>(nodes[3]->data));
}

Matrix Executor::packed(Tensor& weights) {
    const Matrix matrix = *as_matrix(weights);
    if (!weights.extra) pack(matrix, setup_.isa.packing, pool_), weights.extra = &packed_mark;
    return matrix;
}

void Executor::set_input(const Tensor& input) {
    if (input_ == &input) return;
    matmul_.set_input(static_cast<const float*>(input.data), input.nb[1] / sizeof(float),
                      int(rows_of(input)), int(input.ne[0]));
    input_ = &input;
}

void Executor::compute_chain(std::span<Tensor*> nodes) {
    for (const Tensor* node : nodes) {
        RowOp op = *row_op_of(*node);
        if (node->op == kRope && !(op.b = rotations_.of(*node, op, single_[0], *graph_))) {
            status_ = kFailed;
            break;
        }
        chain_.add(op);
    }
    chain_.finish();
}

bool Executor::attend(const Tensor& node) {
    const Tensor* mask = node.src[3];
    // A mask that the graph computes may change between layers.
    const auto [entry, is_new] = masks_.try_emplace(mask && mask->op == kNone ? mask : nullptr);
    AttentionProblem problem = attention_of(node);
    unit_tables_.attach(node, setup_.memory, problem);
    if (is_new || !entry->first) {
        const Mask cells = mask_of(node);
        if (!entry->second.read(cells, tile_tokens_for(problem, cells), pool_)) {
            masks_.erase(entry);
            return false;
        }
    }
    attention_.run(problem, entry->second);
    return true;
}

void Executor::look_up(const Tensor& node) {
    const Tensor &table = *node.src[0], &indexes = *node.src[1];
    const Matrix matrix = *as_matrix(table);
    const Packing packing = table.extra ? setup_.isa.packing : Packing{matrix.rows + 1, 0};
    const auto to_float = setup_.library.type_traits(table.type)->to_float;
    rows_.reserve(matrix.row_bytes(), pool_.size());
    pool_.run(int(indexes.ne[0]), [&](int at, int thread) {
        const auto* row = reinterpret_cast<const int32_t*>(static_cast<const char*>(indexes.data) +
                                                           at * indexes.nb[0]);
        if (*row < 0 || *row >= matrix.rows) return status_.store(kFailed);
        read_row(matrix, packing, *row, rows_.part<uint8_t>(thread));
        to_float(rows_.part<uint8_t>(thread), static_cast<float*>(node.data) + at * node.ne[0],
                 node.ne[0]);
    });
}

void Executor::compute_in_slices(const Tensor& node) {
    const int64_t rows = separate_rows(node);
    const int64_t slices = slices_of(node);
    pool_.run(int(slices), [&](int index, int thread) {
        Slice slice(node, rows * index / slices, rows * (index + 1) / slices);
        Tensor* nodes[] = {&slice.node};
        leave_to_ggml(thread, nodes);
    });
}

void Executor::leave_to_ggml(int thread, std::span<Tensor*> nodes) {
    if (const Status status = single_[thread].compute(*graph_, nodes)) status_ = status;
}

}  // namespace makeway::ggml
