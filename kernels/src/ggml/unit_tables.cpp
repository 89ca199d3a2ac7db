#include "ggml/unit_tables.h"

#include <algorithm>

namespace makeway::ggml {
namespace {

// Says whether a view's cells are the rows of a tensor that outlives the graph, in our memory.
bool is_lasting(const Tensor& view, const BufferType* memory) {
    const Tensor& cache = base_of(view);
    return cache.op == kNone && cache.buffer && cache.buffer->buft == memory &&
           cache.buffer->usage != kComputeUsage && view.data == cache.data &&
           view.ne[1] <= rows_of(cache) && view.nb[1] == cache.nb[1];
}

// Says whether a node writes whole cells, whose numbers are known before the graph is computed.
bool writes_known_cells(const Tensor& node) {
    if (node.op != kSetRows) return false;
    const Tensor &cache = base_of(node), &indexes = *node.src[1];
    return node.data == cache.data && node.nb[1] == cache.nb[1] && rows_of(node) == node.ne[1] &&
           indexes.op == kNone && indexes.type == kI64 && rows_of(indexes) == 1;
}

bool is_same(const Cache& a, const Cache& b) {
    return a.data == b.data && a.head_stride == b.head_stride && a.width == b.width;
}

}  // namespace

void UnitTables::forget_written_cells(std::span<Tensor* const> nodes, uint64_t outside_writes) {
    if (outside_writes != outside_writes_) std::ranges::for_each(tables_, forget_all);
    outside_writes_ = outside_writes;
    for (Table& table : tables_) table.is_read_earlier_in_graph = false;
    for (const Tensor* node : nodes) {
        if (node->op != kFlashAttn && !node->view_src) continue;
        for (Table& table : tables_) {
            if (node->op == kFlashAttn) {
                table.is_read_earlier_in_graph |= table.is_of(*node->src[1]);
            } else if (table.is_of(*node->view_src)) {
                table.is_usable &= writes_known_cells(*node) && !table.is_read_earlier_in_graph;
                if (table.is_usable) forget_rows(table, *node->src[1]);
            }
        }
    }
}

void UnitTables::forget_all(Table& table) {
    for (int head = 0; head < table.kv_heads; head++)
        std::fill_n(&table.units[head * table.cells], table.used_cells, 0);
    table.used_cells = 0;
}

void UnitTables::forget_rows(Table& table, const Tensor& indexes) {
    for (const int64_t cell : std::span(static_cast<const int64_t*>(indexes.data), indexes.ne[0])) {
        if (size_t(cell) >= table.cells) continue;
        for (int head = 0; head < table.kv_heads; head++)
            table.units[head * table.cells + cell] = 0;
    }
}

UnitTables::Table* UnitTables::lasting_table(const Tensor& node, const BufferType* memory,
                                             const AttentionProblem& problem) {
    const Tensor &keys = *node.src[1], &values = *node.src[2];
    if (!is_lasting(keys, memory) || !is_lasting(values, memory)) return nullptr;
    const auto table = std::ranges::find_if(tables_, [&](const Table& known) {
        return is_same(known.keys, problem.keys) && is_same(known.values, problem.values) &&
               known.kv_heads == problem.kv_heads;
    });
    if (table != tables_.end()) return table->is_usable ? &*table : nullptr;
    // The table is used from the next graph on, because this graph's writes went unexamined.
    const size_t cells = rows_of(base_of(keys));
    tables_.push_back({problem.keys, problem.values, problem.kv_heads, cells,
                       std::vector<CellUnits>(cells * problem.kv_heads)});
    return nullptr;
}

void UnitTables::attach(const Tensor& node, const BufferType* memory, AttentionProblem& problem) {
    const size_t cells = node.src[1]->ne[1];
    if (Table* table = lasting_table(node, memory, problem)) {
        problem.units = table->units.data(), problem.units_stride = table->cells;
        table->used_cells = std::max(table->used_cells, cells);
    } else {
        passing_units_.assign(cells * problem.kv_heads, 0);
        problem.units = passing_units_.data(), problem.units_stride = cells;
    }
}

}  // namespace makeway::ggml
