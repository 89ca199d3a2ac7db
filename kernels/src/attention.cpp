#include "attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace makeway {
namespace {

constexpr float kLog2E = 1.44269504f, kNoScore = -1e30f;
// A piece takes neighbouring heads, whose cells lie together, while their queries fit the cache.
constexpr int kPieceQueries = 128;
constexpr int kPiecesForEachThread = 4;
// Counted in chunks of one head.
constexpr int kSmallestPart = 4;
// Reading a chunk costs about as much as this many tokens that see it.
constexpr int kChunkCost = 2;

size_t state_stride(const AttentionProblem& problem) {
    return sizeof(Softmax) + problem.values.width * sizeof(float);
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

// Calls `visit(token, head, index)` for each query of a block, in the order of its states.
template <typename Block, typename Visit>
void for_each_query(const AttentionProblem& problem, const Block& block, Visit visit) {
    const int group = problem.heads / problem.kv_heads;
    size_t index = 0;
    for (int kv_head = block.first_head; kv_head < block.first_head + block.kv_heads; kv_head++) {
        for (int t = 0; t < block.tile.tokens; t++) {
            for (int member = 0; member < group; member++) {
                visit(block.tile.first_token + t, kv_head * group + member, index++);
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
    const int wanted = pool_.size() == 1 ? 1 : ceil_div(kPiecesForEachThread * pool_.size(), blocks);
    const int chunks = int(tiles.back().chunks.size());
    const int parts = std::max(1, std::min({wanted, chunks, chunks * run / kSmallestPart}));

    const size_t queries = size_t(head_queries) * run;
    queries_.reserve(queries * problem.keys.width * sizeof(float), pool_.size());
    converted_.reserve(kChunkCells * (problem.keys.width + problem.values.width) * sizeof(float),
                       pool_.size());
    states_.reserve(queries * state_stride(problem), parts == 1 ? pool_.size() : blocks * parts);
    if (int(parts_done_.size()) < blocks) parts_done_ = std::vector<std::atomic<int>>(blocks);

    pool_.run(blocks * parts, [&](int piece, int thread) {
        // Later tokens see more, and long pieces should come first.
        const int index = piece / parts, first_head = index % runs * run;
        const Block block{tiles[tiles.size() - 1 - index / runs], first_head,
                          std::min(run, problem.kv_heads - first_head)};
        const size_t first_states = parts == 1 ? thread : index * parts;
        char* states = states_.part<char>(first_states + piece % parts);
        attend(problem, block, piece % parts, parts, states, thread);
        if (++parts_done_[index] == parts) {
            parts_done_[index] = 0;
            finish(problem, block, parts, first_states);
        }
    });
}

void Attention::attend(const AttentionProblem& problem, const Block& block, int part, int parts,
                       char* states, int thread) {
    const int width = problem.keys.width;
    const size_t stride = state_stride(problem);
    const float scale = problem.scale * kLog2E;
    float* queries = queries_.part<float>(thread);
    for_each_query(problem, block, [&](int token, int head, size_t index) {
        const float* from = problem.queries + token / problem.slice_tokens * problem.slice_stride +
                            token % problem.slice_tokens * problem.token_stride +
                            head * problem.head_stride;
        std::transform(from, from + width, queries + index * width,
                       [=](float value) { return value * scale; });
        std::memset(states + index * stride, 0, stride);
        reinterpret_cast<Softmax*>(states + index * stride)->base = kNoScore;
    });
    const auto from_first_head = [&](Cache cache) {
        cache.data += block.first_head * cache.head_stride;
        return cache;
    };
    const TokenTile& tile = block.tile;
    const int first = first_chunk(tile, part, parts), end = first_chunk(tile, part + 1, parts);
    isa_.attend({from_first_head(problem.keys), from_first_head(problem.values),
                 tile.chunks.data() + first, tile.viewers.data(), end - first, block.kv_heads,
                 tile.tokens, problem.heads / problem.kv_heads, problem.soft_cap * kLog2E, queries,
                 states, stride, converted_.part<float>(thread)});
}

void Attention::finish(const AttentionProblem& problem, const Block& block, int parts,
                       size_t first_states) {
    const int width = problem.values.width;
    for_each_query(problem, block, [&](int token, int head, size_t index) {
        const auto state = [&](int part) {
            char* states = states_.part<char>(first_states + part);
            return reinterpret_cast<Softmax*>(states + index * state_stride(problem));
        };
        const float sink = problem.sinks ? problem.sinks[head] * kLog2E : kNoScore;
        float base = sink;
        for (int part = 0; part < parts; part++) base = std::max(base, state(part)->base);
        const auto weight_of = [&](float score) { return score == base ? 1 : std::exp2(score - base); };

        float* out = problem.out + (size_t(token) * problem.heads + head) * width;
        std::fill_n(out, width, 0.f);
        float total = problem.sinks ? weight_of(sink) : 0;
        for (int part = 0; part < parts; part++) {
            const Softmax* own = state(part);
            const float weights = std::reduce(own->weights, own->weights + kMostLanes);
            if (weights == 0) continue;
            const float fade = weight_of(own->base), *sum = reinterpret_cast<const float*>(own + 1);
            total += fade * weights;
            for (int at = 0; at < width; at++) out[at] += fade * sum[at];
        }
        const float share = total == 0 ? 0 : 1 / total;
        for (int at = 0; at < width; at++) out[at] *= share;
    });
}

}  // namespace makeway
