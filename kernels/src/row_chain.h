// Runs consecutive small operations as a single job for the threads.
#pragma once

#include <vector>

#include "isa.h"
#include "thread_pool.h"

namespace makeway {

class RowChain {
  public:
    RowChain(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool) {}

    // Queues an operation, which is computed by the next `finish` at the latest.
    void add(const RowOp& op);
    void finish();
    // Drops what a step that failed has left undone.
    void forget() { ops_.clear(); }

  private:
    const Isa& isa_;
    ThreadPool& pool_;
    std::vector<RowOp> ops_;
};

}  // namespace makeway
