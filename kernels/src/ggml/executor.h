// Computes a step's whole graph. Matrix multiplications, attention and the commonest small nodes
// run on our kernels, and the rest on llama.cpp's code. Only one team of threads is ever at work,
// since two would slow each other.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "attention.h"
#include "experts.h"
#include "ggml/cpu_backend.h"
#include "ggml/recurrent_nodes.h"
#include "ggml/row_nodes.h"
#include "ggml/unit_tables.h"
#include "matmul.h"
#include "row_chain.h"

namespace makeway::ggml {

// A node's kind says what computes it. kChained nodes go to `RowChain`. ggml's code computes kRows
// nodes, which can be cut into slices for our threads, and kForeign nodes, which stay whole.
enum Kind { kMatmul, kAttention, kRecurrent, kLookup, kChained, kRows, kForeign };

// All executors of a device share this.
struct Setup {
    const Isa& isa;
    Library library;
    // We may pack the weights that lie in a buffer of this type.
    const BufferType* memory;
    // If not null, the time of each kind of node is added up there.
    double* seconds = nullptr;
    // A back end uses this many threads until it is told another number.
    int threads = 1;
    // If there is a gate, every long node is cut into pieces, so that the work can stop at once.
    Gate gate = {};
};

struct Abort {
    AbortCallback callback = nullptr;
    void* data = nullptr;
};

class Executor {
  public:
    Executor(const Setup& setup, int most_threads);

    int most_threads() const { return pool_.size(); }
    Status compute(const Graph& graph, int threads, Abort abort);

  private:
    struct Run;

    template <typename Work>
    void timed(Kind kind, const Work& work);
    void classify();
    int64_t slices_of(const Tensor& node) const;
    Kind kind_of(const Tensor& node) const;
    void settle_weights();
    bool is_mostly_ours() const;

    Status compute_on_lent_threads(int threads);
    bool may_go_on();
    Status compute_nodes(size_t first, size_t end);
    size_t compute_next(size_t i, size_t end);
    void multiply(const Tensor& node);
    bool begins_feed_forward(size_t i, size_t end) const;
    void feed_forward(Tensor* const* nodes);
    Matrix packed(Tensor& weights);
    void set_input(const Tensor& input);
    void compute_chain(std::span<Tensor*> nodes);
    bool attend(const Tensor& node);
    void look_up(const Tensor& node);
    void compute_in_slices(const Tensor& node);
    void leave_to_ggml(int thread, std::span<Tensor*> nodes);

    const Setup& setup_;
    ThreadPool pool_;
    Matmul matmul_;
    Experts experts_;
    Attention attention_;
    RecurrentNodes recurrent_;
    UnitTables unit_tables_;
    RowChain chain_;
    RotationTables rotations_;
    // Each of our threads has a single-threaded back end of ggml's. `team_` runs ggml's threads.
    std::deque<CpuBackend> single_;
    CpuBackend team_;
    Scratch rows_;

    // The remaining fields describe the current step.
    const Graph* graph_ = nullptr;
    Abort abort_;
    std::vector<Tensor*> nodes_;
    std::vector<Kind> kinds_;
    std::atomic<Status> status_{kSuccess};
    const Tensor* input_ = nullptr;
    std::map<const Tensor*, Visibility> masks_;
};

}  // namespace makeway::ggml
