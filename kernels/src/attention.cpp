#include "attention.h"

#include <algorithm>
#include <cstring>

namespace makeway {
namespace {

constexpr float kLog2E = 1.44269504f;
// A piece takes neighbouring heads, whose cells lie together, while their queries fit the cache.
constexpr int kPieceQueries = 128;
constexpr int kPiecesForEachThread = 2;
// Counted in chunks of one head.
constexpr int kSmallestPart = 4;
// Reading a chunk costs about as much as this many tokens that see it.
constexpr int kChunkCost = 2;

size_t state_stride(const AttentionProblem& problem) {
    return sizeof(Softmax) + problem.values.width * sizeof(float);
}

// Some fields, a sum of values, and the query in 16 bits.
size_t across_stride(const AttentionProblem& problem) {
    return kAcrossFields + problem.values.width + problem.keys.width / 2;
}

// Where a part begins, so that all parts cost about the same.
int first_chunk(const TokenTile& tile, int part, int parts) {
    const int64_t total = tile.viewers.size() + kChunkCost * tile.chunks.size();
    const Chunk* chunks = tile.chunks.data();
    const auto is_before = [&](const Chunk& chunk) {
        return (chunk.first_viewer + kChunkCost * (&chunk - chunks)) * parts < total * part;
    };
    return int(std::partition_point(chunks, chunks + tile.chunks.size(), is_before) - chunks);
}

// Calls `visit(token, head, index of the query and its state)` for these tokens of a block.
template <typename Block, typename Visit>
void for_each_query(const AttentionProblem& problem, const Block& block, uint64_t tokens,
                    Visit visit) {
    const int group = problem.heads / problem.kv_heads;
    for (int t = 0; t < block.tile.tokens; t++) {
        if (!(tokens >> t & 1)) continue;
        for (int kv_head = 0; kv_head < block.kv_heads; kv_head++) {
            const size_t first = (size_t(kv_head) * block.tile.tokens + t) * group;
            for (int member = 0; member < group; member++) {
                visit(t, (block.first_head + kv_head) * group + member, first + member);
            }
        }
    }
}

}  // namespace

void Attention::run(const AttentionProblem& problem, const Visibility& visibility) {
    const std::vector<TokenTile>& tiles = visibility.tiles();
    const int head_queries = tiles[0].tokens * (problem.heads / problem.kv_heads);
    const int head_runs = ceil_div(problem.kv_heads, std::max(1, kPieceQueries / head_queries));
    const int run = ceil_div(problem.kv_heads, head_runs), runs = ceil_div(problem.kv_heads, run);
    const int blocks = int(tiles.size()) * runs;
    // By the pool's size, not the threads in use, so that results don't depend on the load.
    const int wanted =
        pool_.size() == 1 ? 1 : ceil_div(kPiecesForEachThread * pool_.size(), blocks);
    const int chunks = int(tiles.back().chunks.size());
    const int parts =
        std::max(1, std::min({wanted, kMostParts, chunks, chunks * run / kSmallestPart}));

    const size_t queries = size_t(head_queries) * run;
    queries_.reserve(queries * problem.keys.width * sizeof(float), pool_.size());
    converted_.reserve(kChunkCells * (problem.keys.width + problem.values.width) * sizeof(float),
                       pool_.size());
    across_.reserve((head_queries + kMostLanes) * run * across_stride(problem) * sizeof(float),
                    pool_.size());
    states_.reserve(queries * state_stride(problem), parts == 1 ? pool_.size() : blocks * parts);
    parts_.resize(blocks * parts);

    // Later tokens see more, and long pieces should come first.
    const auto block_at = [&](int index) {
        const int first_head = index % runs * run;
        return Block{tiles[tiles.size() - 1 - index / runs], first_head,
                     std::min(run, problem.kv_heads - first_head)};
    };
    pool_.run(blocks * parts, [&](int piece, int thread) {
        const Block block = block_at(piece / parts);
        const int first = first_chunk(block.tile, piece % parts, parts);
        const int end = first_chunk(block.tile, piece % parts + 1, parts);
        char* states = states_.part<char>(parts == 1 ? thread : piece);
        parts_[piece] = attend(problem, block, first, end, states, thread);
        if (parts == 1) finish(problem, block, ~0ull, {&parts_[piece], 1});
    });
    if (parts == 1) return;
    const int eights = ceil_div(tiles[0].tokens, 8);
    pool_.run(blocks * eights, [&](int piece, int) {
        finish(problem, block_at(piece / eights), 0xffull << piece % eights * 8,
               std::span(parts_).subspan(piece / eights * parts, parts));
    });
}

Attention::Part Attention::attend(const AttentionProblem& problem, const Block& block,
                                  int first_chunk, int end_chunk, char* states, int thread) {
    const TokenTile& tile = block.tile;
    uint64_t tokens = 0;
    for (int chunk = first_chunk; chunk < end_chunk; chunk++) tokens |= tile.chunks[chunk].tokens;
    const int width = problem.keys.width;
    const size_t stride = state_stride(problem);
    const float scale = problem.scale * kLog2E;
    float* queries = queries_.part<float>(thread);
    for_each_query(problem, block, tokens, [&](int t, int head, size_t index) {
        const int slice = (tile.first_token + t) / problem.slice_tokens;
        const int token = (tile.first_token + t) % problem.slice_tokens;
        const float* from = problem.queries + slice * problem.slice_stride +
                            token * problem.token_stride + head * problem.head_stride;
        std::transform(from, from + width, queries + index * width,
                       [=](float value) { return value * scale; });
        std::memset(states + index * stride, 0, stride);
        reinterpret_cast<Softmax*>(states + index * stride)->base = kNoScore;
    });
    const auto from_first_head = [&](Cache cache) {
        cache.data += block.first_head * cache.head_stride;
        return cache;
    };
    isa_.attend({
        .keys = from_first_head(problem.keys),
        .values = from_first_head(problem.values),
        .chunks = tile.chunks.data() + first_chunk,
        .viewers = tile.viewers.data(),
        .chunk_count = end_chunk - first_chunk,
        .kv_heads = block.kv_heads,
        .tokens = tile.tokens,
        .group = problem.heads / problem.kv_heads,
        .soft_cap = problem.soft_cap * kLog2E,
        .queries = queries,
        .states = states,
        .state_stride = stride,
        .scratch = converted_.part<float>(thread),
        .across = across_.part<float>(thread),
        .across_stride = across_stride(problem),
    });
    return {states, tokens};
}

void Attention::finish(const AttentionProblem& problem, const Block& block, uint64_t tokens,
                       std::span<const Part> parts) {
    const int width = problem.values.width;
    for_each_query(problem, block, tokens, [&](int t, int head, size_t index) {
        const Softmax* states[kMostParts];
        int count = 0;
        for (const Part& part : parts) {
            const char* state = part.states + index * state_stride(problem);
            if (part.tokens >> t & 1) states[count++] = reinterpret_cast<const Softmax*>(state);
        }
        const size_t row = size_t(block.tile.first_token + t) * problem.heads + head;
        const float sink = problem.sinks ? problem.sinks[head] * kLog2E : kNoScore;
        isa_.finish(states, count, sink, width, problem.out + row * width);
    });
}

}  // namespace makeway
