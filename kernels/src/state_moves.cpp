#include "state_moves.h"

#include <algorithm>
#include <cstring>

namespace makeway {
namespace {

// A piece holds this much of every moving state, since a state may take another's row.
constexpr size_t kPieceBytes = 16384;

struct Move {
    int from, to;
};

std::vector<Move> moves_for(const Rearrangement& wanted) {
    const int count = int(wanted.sources.size());
    const auto keeps_its_state = [&](int row) {
        const int index = row - wanted.first;
        if (index < 0 || index >= count) return true;
        return index >= wanted.sequences && wanted.sources[index] == row;
    };
    std::vector<Move> moves;
    for (int index = 0; index < count; index++) {
        const int from = wanted.sources[index], to = wanted.first + index;
        const bool may_stay = from == to || (index < wanted.sequences && keeps_its_state(from));
        if (from == wanted.blank || !may_stay) moves.push_back({from, to});
    }
    return moves;
}

}  // namespace

void StateMoves::run(const Rearrangement& wanted, std::span<const StateTable> tables) {
    const std::vector<Move> moves = moves_for(wanted);
    if (moves.empty()) return;
    held_.reserve(moves.size() * kPieceBytes, pool_.size());
    for (const StateTable& table : tables) {
        pool_.run(int(ceil_div(table.row_bytes, kPieceBytes)), [&](int piece, int thread) {
            const size_t bytes = std::min(kPieceBytes, table.row_bytes - piece * kPieceBytes);
            const auto part = [&](int row) {
                return table.data + row * table.row_bytes + piece * kPieceBytes;
            };
            char* held = held_.part<char>(thread);
            for (size_t i = 0; i < moves.size(); i++) {
                if (moves[i].from == wanted.blank) {
                    std::memset(held + i * kPieceBytes, 0, bytes);
                } else {
                    std::memcpy(held + i * kPieceBytes, part(moves[i].from), bytes);
                }
            }
            for (size_t i = 0; i < moves.size(); i++)
                std::memcpy(part(moves[i].to), held + i * kPieceBytes, bytes);
        });
    }
    for (const Move& move : moves) wanted.sources[move.to - wanted.first] = move.to;
}

}  // namespace makeway
