#include "attention.h"

#include <algorithm>

namespace makeway {
namespace {

constexpr float kLog2E = 1.44269504f;
// A block takes neighbouring heads, whose cells lie together, while their queries fit the cache.
constexpr int kBlockQueries = 128;
// A block is made smaller so that its scores fit this size, but not below kFewestTileQueries, where
// rounding a chunk would take much of the time.
constexpr size_t kBlockScoreBytes = 4 << 20;
constexpr int kFewestTileQueries = 64;
constexpr int kPiecesForEachThread = 2, kMostPieces = 128;
// A piece has at least this many chunks of one head.
constexpr int kSmallestPiece = 4;
// Reading a chunk costs about as much as this many tokens that see it.
constexpr int kChunkCost = 2;

int group_of(const AttentionProblem& problem) { return problem.heads / problem.kv_heads; }

// Rounded keys and queries are filled up to whole vectors of pairs.
size_t paired_bytes(int width) {
    return ceil_div(width, 2 * kMaxVectorWidth) * kMaxVectorWidth * 4;
}

size_t state_bytes(const AttentionProblem& problem) {
    const int width = problem.values.width;
    return sizeof(QueryState) + paired_bytes(problem.keys.width) + width * sizeof(int32_t) +
           (width + kMaxVectorWidth) * sizeof(double);
}

// Returns the bytes that one KV head's scores and units take for these chunks.
size_t score_bytes(std::span<const Chunk> chunks, int group) {
    if (chunks.empty()) return 0;
    const int viewers = chunks.back().first_viewer + chunks.back().viewers - chunks[0].first_viewer;
    return (chunks.size() + size_t(viewers) * group) * kChunkCells * sizeof(float);
}

// Returns the chunk at which a piece begins, so that all pieces of a block cost about the same.
const Chunk* first_chunk(const TokenTile& tile, int piece, int pieces) {
    const int64_t total = tile.viewers.size() + kChunkCost * tile.chunks.size();
    const Chunk* chunks = tile.chunks.data();
    const auto is_before = [&](const Chunk& chunk) {
        return (chunk.first_viewer + kChunkCost * (&chunk - chunks)) * pieces < total * piece;
    };
    return std::partition_point(chunks, chunks + tile.chunks.size(), is_before);
}

// Returns how many neighbouring KV heads a block takes.
int heads_of_a_block(const AttentionProblem& problem, const std::vector<TokenTile>& tiles) {
    size_t head_bytes = 1;
    for (const TokenTile& tile : tiles)
        head_bytes = std::max(head_bytes, score_bytes(tile.chunks, group_of(problem)));
    const int most = int(std::min<size_t>(kBlockQueries / (tiles[0].tokens * group_of(problem)),
                                          kBlockScoreBytes / head_bytes));
    return ceil_div(problem.kv_heads, ceil_div(problem.kv_heads, std::max(1, most)));
}

AttentionTask task_for(const AttentionProblem& problem, const TokenTile& tile, int first_head,
                       int kv_heads, std::span<const Chunk> chunks) {
    AttentionTask task = {};
    task.keys = problem.keys, task.keys.data += first_head * problem.keys.head_stride;
    task.values = problem.values, task.values.data += first_head * problem.values.head_stride;
    task.units = problem.units ? problem.units + first_head * problem.units_stride : nullptr;
    task.units_stride = problem.units_stride;
    task.chunks = chunks.data(), task.chunk_count = int(chunks.size());
    task.viewers = tile.viewers.data();
    task.kv_heads = kv_heads, task.tokens = tile.tokens, task.group = group_of(problem);
    task.scale = problem.scale * kLog2E, task.soft_cap = problem.soft_cap * kLog2E;
    task.state_stride = state_bytes(problem);
    return task;
}

// Calls `visit(token of the tile, head, index of the query)` for these tokens of a piece.
template <typename Piece, typename Visit>
void for_each_query(const Piece& piece, uint64_t tokens, Visit visit) {
    const AttentionTask& task = piece.task;
    for (int t = 0; t < task.tokens; t++) {
        if (!(tokens >> t & 1)) continue;
        for (int kv_head = 0; kv_head < task.kv_heads; kv_head++) {
            const size_t first = (size_t(kv_head) * task.tokens + t) * task.group;
            for (int member = 0; member < task.group; member++) {
                visit(t, (piece.first_head + kv_head) * task.group + member, first + member);
            }
        }
    }
}

int queries_of(const AttentionTask& task) { return task.kv_heads * task.tokens * task.group; }

// Makes the peaks of `task` cover the chunks of `other` too.
void merge_peaks(const AttentionTask& task, const AttentionTask& other) {
    const auto higher = [](Peaks a, Peaks b) {
        return Peaks{std::max(a.score, b.score), std::max(a.term, b.term)};
    };
    std::transform(task.peaks, task.peaks + queries_of(task), other.peaks, task.peaks, higher);
}

}  // namespace

int tile_tokens_for(const AttentionProblem& problem, const Mask& mask) {
    const size_t fitting = kBlockScoreBytes / (mask.columns * sizeof(float));
    const size_t queries = std::max<size_t>(fitting, kFewestTileQueries);
    return int(std::clamp<size_t>(queries / group_of(problem), 1, TokenTile::kMostTokens));
}

int Attention::cut_into_pieces(const AttentionProblem& problem, const Visibility& visibility) {
    const std::vector<TokenTile>& tiles = visibility.tiles();
    const int heads = heads_of_a_block(problem, tiles);
    const int blocks = int(tiles.size()) * ceil_div(problem.kv_heads, heads);
    const int wanted =
        pool_.size() == 1 ? 1 : ceil_div(kPiecesForEachThread * pool_.size(), blocks);
    const int chunks = int(tiles.back().chunks.size());
    const int block_pieces =
        std::max(1, std::min({wanted, kMostPieces, chunks, chunks * heads / kSmallestPiece}));
    pieces_.clear();
    // Later tokens see more, and long pieces should come first.
    for (auto tile = tiles.rbegin(); tile != tiles.rend(); ++tile) {
        for (int head = 0; head < problem.kv_heads; head += heads) {
            const int block_heads = std::min(heads, problem.kv_heads - head);
            for (int i = 0; i < block_pieces; i++) {
                const std::span piece_chunks(first_chunk(*tile, i, block_pieces),
                                             first_chunk(*tile, i + 1, block_pieces));
                pieces_.push_back({&*tile, head,
                                   task_for(problem, *tile, head, block_heads, piece_chunks),
                                   block_heads * score_bytes(piece_chunks, group_of(problem))});
            }
        }
    }
    return block_pieces;
}

void Attention::run(const AttentionProblem& problem, const Visibility& visibility) {
    const int block_pieces = cut_into_pieces(problem, visibility), pieces = int(pieces_.size());
    size_t queries = 0, bytes = 0;
    for (const Piece& piece : pieces_) {
        queries = std::max<size_t>(queries, queries_of(piece.task));
        bytes = std::max(bytes, piece.score_bytes);
    }
    const int slots = block_pieces == 1 ? pool_.size() : pieces;
    peaks_.reserve(queries * sizeof(Peaks), slots);
    states_.reserve(queries * state_bytes(problem), slots);
    scores_.reserve(bytes, slots);
    queries_.reserve(queries * sizeof(float*), pool_.size());
    rounded_.reserve(kChunkCells * paired_bytes(std::max(problem.keys.width, problem.values.width)),
                     pool_.size());

    const auto block_at = [&](int index) {
        return std::span(pieces_).subspan(index * block_pieces, block_pieces);
    };
    if (block_pieces == 1) {
        return pool_.run(pieces, [&](int index, int thread) {
            score(problem, pieces_[index], thread, thread);
            mix(pieces_[index], thread);
            finish(problem, block_at(index), ~0ull);
        });
    }
    pool_.run(pieces,
              [&](int index, int thread) { score(problem, pieces_[index], index, thread); });
    for (int block = 0; block < pieces / block_pieces; block++) {
        const AttentionTask& first = block_at(block)[0].task;
        for (Piece& piece : block_at(block).subspan(1)) {
            merge_peaks(first, piece.task);
            piece.task.peaks = first.peaks;
        }
    }
    pool_.run(pieces, [&](int index, int thread) { mix(pieces_[index], thread); });
    const int eights = ceil_div(visibility.tiles()[0].tokens, 8);
    pool_.run(pieces / block_pieces * eights, [&](int index, int) {
        finish(problem, block_at(index / eights), 0xffull << index % eights * 8);
    });
}

void Attention::score(const AttentionProblem& problem, Piece& piece, int slot, int thread) {
    AttentionTask& task = piece.task;
    for (const Chunk& chunk : std::span(task.chunks, task.chunk_count))
        task.viewing_tokens |= chunk.tokens;
    const float** queries = queries_.part<const float*>(thread);
    for_each_query(piece, task.viewing_tokens, [&](int t, int head, size_t index) {
        const int slice = (piece.tile->first_token + t) / problem.slice_tokens;
        const int token = (piece.tile->first_token + t) % problem.slice_tokens;
        queries[index] = problem.queries + slice * problem.slice_stride +
                         token * problem.token_stride + head * problem.head_stride;
    });
    task.queries = queries, task.rounded = rounded_.part<int32_t>(thread);
    task.peaks = peaks_.part<Peaks>(slot), task.states = states_.part<char>(slot);
    task.scores = scores_.part<float>(slot);
    std::fill_n(task.peaks, queries_of(task), Peaks{});
    isa_.score(task);
}

void Attention::mix(Piece& piece, int thread) {
    piece.task.rounded = rounded_.part<int32_t>(thread);
    isa_.mix(piece.task);
}

void Attention::finish(const AttentionProblem& problem, std::span<const Piece> block,
                       uint64_t tokens) {
    for_each_query(block[0], tokens, [&](int t, int head, size_t index) {
        QueryState* states[kMostPieces];
        int count = 0;
        for (const Piece& piece : block) {
            if (!(piece.task.viewing_tokens >> t & 1)) continue;
            char* state = piece.task.states + index * piece.task.state_stride;
            states[count++] = reinterpret_cast<QueryState*>(state);
        }
        const size_t row = size_t(block[0].tile->first_token + t) * problem.heads + head;
        const float sink = problem.sinks ? problem.sinks[head] * kLog2E : kNoScore;
        isa_.finish(block[0].task, states, count, sink, problem.out + row * problem.values.width);
    });
}

}  // namespace makeway
