#include "row_chain.h"

#include <algorithm>

namespace makeway {
namespace {

// A smaller piece would cost more to share out than to compute.
constexpr size_t kPieceElements = 8192;

struct Rows {
    uintptr_t start;
    size_t stride, size;

    uintptr_t end(int rows) const { return start + sizeof(float) * (stride * (rows - 1) + size); }
};

size_t size_of(const RowOp& op) { return size_t(op.runs) * op.width; }

// Tensors share memory once their values are used. One row may then be written while another
// thread still reads a different row from there.
bool overwrites_other_rows(const RowOp& writer, const RowOp& other) {
    const Rows written{uintptr_t(writer.out), size_of(writer), size_of(writer)};
    const Rows used[] = {
        {uintptr_t(other.out), size_of(other), size_of(other)},
        {uintptr_t(other.a), other.a_stride, other.a_run_stride * (other.runs - 1) + other.width},
        {uintptr_t(other.b), other.b_stride, other.b_run_stride * (other.runs - 1) + other.width},
    };
    return std::ranges::any_of(used, [&](const Rows& rows) {
        const bool overlaps =
            rows.start < written.end(writer.rows) && written.start < rows.end(other.rows);
        return overlaps && (rows.start != written.start || rows.stride != written.stride);
    });
}

}  // namespace

void RowChain::add(const RowOp& op) {
    const auto must_be_done = [&](const RowOp& earlier) {
        return earlier.rows != op.rows || overwrites_other_rows(earlier, op) ||
               overwrites_other_rows(op, earlier);
    };
    if (std::ranges::any_of(ops_, must_be_done)) finish();
    ops_.push_back(op);
}

void RowChain::finish() {
    if (ops_.empty()) return;
    const int64_t rows = ops_[0].rows;
    size_t elements = 0;
    for (const RowOp& op : ops_) elements += rows * size_of(op);
    const auto most = std::min<int64_t>(rows, 4 * pool_.size());
    const auto pieces = std::clamp<int64_t>(elements / kPieceElements, 1, most);
    pool_.run(int(pieces), [&](int piece, int) {
        isa_.apply(ops_.data(), int(ops_.size()), int(rows * piece / pieces),
                   int(rows * (piece + 1) / pieces));
    });
    ops_.clear();
}

}  // namespace makeway
