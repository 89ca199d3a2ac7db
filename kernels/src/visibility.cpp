#include "visibility.h"

#include <algorithm>
#include <utility>

#include "scratch.h"

namespace makeway {
namespace {

constexpr uint16_t kMinusInfinity = 0xfc00, kSignless = 0x7fff;
constexpr int kColumnRun = 256;

// Sets the bit of each token that sees a column. Eight tokens at a time make a loop over bytes,
// which the compiler can vectorize for any CPU. Returns false if it finds a bias.
bool read_columns(const uint16_t* first_row, size_t stride, int tokens, int columns,
                  uint64_t* out) {
    uint16_t biased = 0;
    std::fill_n(out, columns, 0);
    for (int first = 0; first < tokens; first += 8) {
        uint8_t bits[kColumnRun] = {};
        for (int t = first; t < std::min(tokens, first + 8); t++) {
            const uint16_t* row = first_row + t * stride;
            const uint8_t bit = uint8_t(1 << (t - first));
            for (int c = 0; c < columns; c++) {
                const bool seen = row[c] != kMinusInfinity;
                bits[c] |= seen ? bit : 0;
                biased |= seen ? row[c] : 0;
            }
        }
        for (int c = 0; c < columns; c++) out[c] |= uint64_t(bits[c]) << first;
    }
    return !(biased & kSignless);
}

}  // namespace

bool Visibility::read(const Mask& mask, int tile_tokens, ThreadPool& pool) {
    const int tokens = mask.slice_tokens * mask.slices;
    const int even_tokens = ceil_div(tokens, ceil_div(tokens, tile_tokens));
    tiles_.resize(ceil_div(tokens, even_tokens));
    workspaces_.resize(pool.size());
    std::atomic<bool> plain{true};
    pool.run(int(tiles_.size()), [&](int index, int thread) {
        TokenTile& tile = tiles_[index];
        tile.first_token = index * even_tokens;
        tile.tokens = std::min(even_tokens, tokens - tile.first_token);
        if (!find_seen(mask, tile, workspaces_[thread])) plain = false;
        cut_into_chunks(workspaces_[thread].seen, tile);
    });
    return plain;
}

bool Visibility::find_seen(const Mask& mask, const TokenTile& tile, Workspace& workspace) {
    workspace.seen.clear();
    if (int(workspace.places.size()) < mask.cell_count) workspace.places.resize(mask.cell_count);
    bool plain = true;
    for (int done = 0, tokens; done < tile.tokens; done += tokens) {
        const int slice = (tile.first_token + done) / mask.slice_tokens;
        const int token = (tile.first_token + done) % mask.slice_tokens;
        tokens = std::min(tile.tokens - done, mask.slice_tokens - token);
        const size_t row = slice * mask.slice_stride + token * mask.token_stride;
        for (int first = 0; first < mask.columns; first += kColumnRun) {
            const int columns = std::min(kColumnRun, mask.columns - first);
            uint64_t seen_by[kColumnRun];
            if (mask.data) {
                plain &= read_columns(mask.data + row + first, mask.token_stride, tokens, columns,
                                      seen_by);
            } else {
                std::fill_n(seen_by, columns, ~0ull >> (64 - tokens));
            }
            for (int c = 0; c < columns; c++) {
                if (!seen_by[c]) continue;
                const int cell =
                    mask.cells ? mask.cells[slice * mask.cells_stride + first + c] : first + c;
                if (cell < 0) continue;
                if (!workspace.places[cell]) {
                    workspace.seen.push_back({cell, 0});
                    workspace.places[cell] = int(workspace.seen.size());
                }
                workspace.seen[workspace.places[cell] - 1].tokens |= seen_by[c] << done;
            }
        }
    }
    for (const SeenCell& entry : workspace.seen) workspace.places[entry.cell] = 0;
    return plain;
}

void Visibility::cut_into_chunks(std::vector<SeenCell>& seen, TokenTile& tile) {
    // A sequence's tokens are neighbours, so the last and first token that see a cell identify its
    // sequences.
    const auto order = [](const SeenCell& a, const SeenCell& b) {
        return std::pair(-__builtin_clzll(a.tokens), __builtin_ctzll(a.tokens)) <
               std::pair(-__builtin_clzll(b.tokens), __builtin_ctzll(b.tokens));
    };
    if (!std::is_sorted(seen.begin(), seen.end(), order)) {
        std::stable_sort(seen.begin(), seen.end(), order);
    }
    tile.chunks.clear();
    tile.viewers.clear();
    for (size_t first = 0; first < seen.size(); first += tile.chunks.back().count) {
        const SeenCell* cells = &seen[first];
        const int most = int(std::min<size_t>(kChunkCells, seen.size() - first));
        uint64_t some = cells[0].tokens, all = some;
        int count = 1;
        for (; count < most && (cells[count].tokens & some); count++) {
            some |= cells[count].tokens, all &= cells[count].tokens;
        }
        Chunk chunk{{}, count, int(tile.viewers.size()), __builtin_popcountll(some), some};
        for (int c = 0; c < kChunkCells; c++) chunk.cells[c] = cells[c < count ? c : 0].cell;
        tile.chunks.push_back(chunk);
        for (; some; some &= some - 1) {
            const int token = __builtin_ctzll(some);
            uint32_t visible = ~0u >> (kChunkCells - count);
            if (!(all >> token & 1)) {
                for (int c = 0; c < count; c++)
                    visible ^= uint32_t(~cells[c].tokens >> token & 1) << c;
            }
            tile.viewers.push_back({token, visible});
        }
    }
}

}  // namespace makeway
