// Converts an attention mask into chunks of cells, each with the tokens that see it. Cells that the
// same tokens see come together, whichever sequences those belong to and wherever the cells lie.
// One mask serves many layers, so this is done once for them all.
#pragma once

#include <vector>

#include "isa.h"
#include "thread_pool.h"

namespace makeway {

// A step's tokens come in slices of equal length. Strides count items.
struct Mask {
    // This has a 16-bit float for each token and column: 0 if the token sees the column, or else
    // minus infinity. If it is null, every token sees every column.
    const uint16_t* data;
    size_t token_stride, slice_stride;
    int columns, slice_tokens, slices;
    // This has the cell for each slice and column, or a negative number for none. If it is null, a
    // column's number is its cell.
    const int32_t* cells;
    size_t cells_stride;
    int cell_count;
};

// A tile is a run of neighbouring tokens, whose cells are read once for all of them.
struct TokenTile {
    static constexpr int kMostTokens = 64;
    int first_token = 0, tokens = 0;
    std::vector<Chunk> chunks;
    std::vector<Viewer> viewers;
};

class Visibility {
  public:
    // Returns false if the mask has other values too, that is, if it adds a bias.
    bool read(const Mask& mask, int tile_tokens, ThreadPool& pool);

    const std::vector<TokenTile>& tiles() const { return tiles_; }

  private:
    struct SeenCell {
        int32_t cell;
        uint64_t tokens;
    };
    struct Workspace {
        // For each cell, this is its index in `seen` plus 1, or 0 if it is not there.
        std::vector<int32_t> places;
        std::vector<SeenCell> seen;
    };

    static bool find_seen(const Mask& mask, const TokenTile& tile, Workspace& workspace);
    static void cut_into_chunks(std::vector<SeenCell>& seen, TokenTile& tile);

    std::vector<TokenTile> tiles_;
    std::vector<Workspace> workspaces_;
};

}  // namespace makeway
