// Keeps the units of the KV cache's cells from step to step. Without them, attention's first pass
// would have to read every value too. A cell's units are forgotten whenever the cell is written.
#pragma once

#include <span>
#include <vector>

#include "attention.h"
#include "ggml/abi.h"

namespace makeway::ggml {

class UnitTables {
  public:
    // Call this before a graph's nodes are computed. `outside_writes` is the count of all writes to
    // the caches that no graph made, such as loading a parked request.
    void forget_written_cells(std::span<Tensor* const> nodes, uint64_t outside_writes);

    // Gives the problem of an attention node a table. Keys and values that don't last, as in an
    // encoder, get an empty table, which the node's tiles of tokens then share.
    void attach(const Tensor& node, const BufferType* memory, AttentionProblem& problem);

  private:
    struct Table {
        Cache keys, values;
        int kv_heads;
        size_t cells;
        std::vector<CellUnits> units;
        // Cells from this number on have never been given units.
        size_t used_cells = 0;
        bool is_read_earlier_in_graph = false;
        // This is false once a graph has changed the cache in a way that we can't follow.
        bool is_usable = true;

        bool is_of(const Tensor& cache) const {
            return cache.data == keys.data || cache.data == values.data;
        }
    };

    Table* lasting_table(const Tensor& node, const BufferType* memory,
                         const AttentionProblem& problem);
    static void forget_all(Table& table);
    static void forget_rows(Table& table, const Tensor& indexes);

    std::vector<Table> tables_;
    std::vector<CellUnits> passing_units_;
    uint64_t outside_writes_ = 0;
};

}  // namespace makeway::ggml
