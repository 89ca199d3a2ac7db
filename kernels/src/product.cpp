#include "product.h"

#include <algorithm>

namespace makeway {
namespace {

// Pieces take a microsecond or so at the least, or sharing them out would cost more than it saves.
constexpr int kPieceBlocks = 256, kPieceProducts = 16'384;

}  // namespace

Product::Stripe Product::stripe(int index) {
    const int first = index * stripe_tokens_;
    return {first, std::min(stripe_tokens_, tokens_ - first),
            inputs_.part<Input>() + size_t(first) * blocks_};
}

void Product::set_input(const float* x, size_t stride, int tokens, int columns) {
    tokens_ = tokens, blocks_ = columns / kInputColumns;
    const int even = ceil_div(tokens, ceil_div(tokens, kStripeTokens));
    stripe_tokens_ = ceil_div(even, isa_.tile_tokens) * isa_.tile_tokens;
    inputs_.reserve(sizeof(Input) * tokens * blocks_);
    // Neighbouring tokens share cache lines, so a piece takes several.
    const int run = std::max(ceil_div(kPieceBlocks, blocks_), std::min(8, tokens / 4));
    const int runs = ceil_div(std::min(tokens, stripe_tokens_), run);
    pool_.run(stripes() * runs, [&](int piece, int) {
        const Stripe part = stripe(piece / runs);
        const int first = piece % runs * run, count = std::min(run, part.tokens - first);
        if (count <= 0) return;
        isa_.quantize(x + (part.first_token + first) * stride, stride, count, blocks_,
                      part.inputs + first, part.tokens);
    });
}

void Product::multiply(const Matrix& weights, float* out) {
    const int panels = weights.rows / isa_.panel_rows;
    const size_t panel_bytes = isa_.panel_rows * weights.row_bytes();
    const int run = std::max(1, kPieceProducts / (isa_.panel_rows * weights.columns));
    const int runs = ceil_div(panels, run);
    pool_.run(stripes() * runs, [&](int piece, int) {
        const Stripe part = stripe(piece / runs);
        float* to = out + size_t(part.first_token) * weights.rows;
        const int first = piece % runs * run;
        for (int panel = first; panel < std::min(panels, first + run); panel++) {
            isa_.multiply[weights.type](weights.data + panel * panel_bytes, weights.columns,
                                        part.inputs, part.tokens, to + panel * isa_.panel_rows,
                                        weights.rows);
        }
    });
    if (weights.rows % isa_.panel_rows) multiply_rest(weights, out);
}

void Product::multiply_rest(const Matrix& weights, float* out) {
    const int width = isa_.panel_rows, rest = weights.rows % width;
    last_panel_.reserve(width * weights.row_bytes());
    pack_rest(weights, width, last_panel_.part<uint8_t>());
    pool_.run(stripes(), [&](int index, int) {
        const Stripe part = stripe(index);
        float results[kStripeTokens * 2 * kMostLanes];
        isa_.multiply[weights.type](last_panel_.part<uint8_t>(), weights.columns, part.inputs,
                                    part.tokens, results, width);
        for (int t = 0; t < part.tokens; t++) {
            float* row_end = out + size_t(part.first_token + t + 1) * weights.rows;
            std::copy_n(results + t * width, rest, row_end - rest);
        }
    });
}

}  // namespace makeway
