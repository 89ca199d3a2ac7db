// Wraps llama.cpp's CPU back end, which computes every node that we have no kernel for.
#pragma once

#include <span>

#include "ggml/abi.h"

namespace makeway::ggml {

class CpuBackend {
  public:
    explicit CpuBackend(Device* cpu) : backend_(cpu->init_backend(cpu, nullptr)) { set_threads(1); }
    CpuBackend(const CpuBackend&) = delete;
    ~CpuBackend() { backend_->free(backend_); }

    void set_threads(int threads) { find<SetThreads>(kSetThreads)(backend_, threads); }

    void set_abort_callback(AbortCallback callback, void* data) {
        find<SetAbortCallback>(kSetAbortCallback)(backend_, callback, data);
    }

    // `whole` is the graph that the nodes come from. ggml reads it to find out which nodes it may
    // fuse.
    Status compute(Graph whole, std::span<Tensor*> nodes) {
        whole.nodes = nodes.data(), whole.n_nodes = int(nodes.size()), whole.uid = 0;
        return backend_->graph_compute(backend_, &whole);
    }

  private:
    template <typename Function>
    Function find(const char* name) {
        Registry* registry = backend_->device->reg;
        return reinterpret_cast<Function>(registry->get_proc_address(registry, name));
    }

    Backend* backend_;
};

}  // namespace makeway::ggml
