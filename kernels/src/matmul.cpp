#include "matmul.h"

#include <algorithm>
#include <utility>

namespace makeway {
namespace {

// Pieces take a microsecond or so at the least, or sharing them out would cost more than it saves.
constexpr int kPieceColumns = 8192;
constexpr int kFewFloatTokens = 16;

}  // namespace

Matmul::Stripe Matmul::stripe(int index) const {
    const int first = index * stripe_tokens_;
    return {first, std::min(stripe_tokens_, tokens_ - first)};
}

char* Matmul::inputs_of(const Stripe& part, InputForm form) {
    return inputs_[form].part<char>() + part.first_token * input_bytes(form, columns_);
}

void Matmul::set_input(const float* x, size_t stride, int tokens, int columns) {
    x_ = x, x_stride_ = stride, tokens_ = tokens, columns_ = columns;
    const int even = ceil_div(tokens, ceil_div(tokens, kStripeTokens));
    stripe_tokens_ = ceil_div(even, isa_.tile_tokens) * isa_.tile_tokens;
    std::ranges::fill(is_quantized_, false);
}

void Matmul::quantize(InputForm form) {
    if (std::exchange(is_quantized_[form], true)) return;
    const InputLayout layout = kInputLayouts[form];
    inputs_[form].reserve(tokens_ * input_bytes(form, columns_));
    // Neighbouring tokens share cache lines, so a piece takes several.
    const int run = std::max(ceil_div(kPieceColumns, columns_), std::min(8, tokens_ / 4));
    const int runs = ceil_div(std::min(tokens_, stripe_tokens_), run);
    pool_.run(stripes() * runs, [&](int piece, int) {
        const Stripe part = stripe(piece / runs);
        const int first = piece % runs * run, count = std::min(run, part.tokens - first);
        if (count <= 0) return;
        isa_.quantize[form](x_ + (part.first_token + first) * x_stride_, x_stride_, count,
                            columns_ / layout.columns, inputs_of(part, form) + first * layout.bytes,
                            part.tokens);
    });
}

void Matmul::multiply_panel(const Matrix& weights, const uint8_t* panel, const Stripe& part,
                            float* out, size_t out_stride) {
    const char* inputs = inputs_of(part, weights.input_form());
    isa_.multiply[weights.type](
        {{panel}, {out}, out_stride, 1, weights.columns, inputs, part.tokens});
}

// A piece has 32 rows, and quantizes them itself if that is a whole block. Pieces of 256 rows would
// be too few for many threads, so wide blocks are quantized afterwards.
void Matmul::gate_input(const Matrix& gate, const Matrix& up, RowOp::Kind activation,
                        const Matrix& down) {
    quantize(gate.input_form()), quantize(up.input_form());
    const bool is_narrow = down.input_form() == kNarrow;
    const int blocks = gate.rows / kNarrowColumns;
    const size_t token_bytes =
        is_narrow ? input_bytes(kNarrow, gate.rows) : gate.rows * sizeof(float);
    gated_.reserve(tokens_ * token_bytes);
    pool_.run(stripes() * blocks, [&](int piece, int) {
        const Stripe part = stripe(piece / blocks);
        const int block = piece % blocks;
        const auto multiply_block = [&](const Matrix& weights, float* out) {
            for (int row = 0; row < kNarrowColumns; row += isa_.packing.panel_rows) {
                const uint8_t* panel =
                    weights.data + size_t(block * kNarrowColumns + row) * weights.row_bytes();
                multiply_panel(weights, panel, part, out + row, kNarrowColumns);
            }
        };
        alignas(64) float gates[kStripeTokens * kNarrowColumns],
            ups[kStripeTokens * kNarrowColumns];
        multiply_block(gate, gates), multiply_block(up, ups);
        const RowOp gating{activation, 1, 1, part.tokens * kNarrowColumns, 0, gates, gates, ups, 0,
                           0,          0, 0};
        isa_.apply(&gating, 1, 0, 1);
        char* out = gated_.part<char>() + part.first_token * token_bytes;
        if (is_narrow) {
            out += part.tokens * block * sizeof(NarrowInput);
            return isa_.quantize[kNarrow](gates, kNarrowColumns, part.tokens, 1, out, part.tokens);
        }
        for (int t = 0; t < part.tokens; t++) {
            float* row = reinterpret_cast<float*>(out + t * token_bytes);
            std::copy_n(gates + t * kNarrowColumns, kNarrowColumns, row + block * kNarrowColumns);
        }
    });
    set_input(gated_.part<float>(), gate.rows, tokens_, gate.rows);
    if (is_narrow) std::swap(inputs_[kNarrow], gated_), is_quantized_[kNarrow] = true;
}

void Matmul::multiply(const Matrix& weights, float* out) {
    quantize(weights.input_form());
    const int width = isa_.packing.panel_rows, panels = weights.rows / width;
    const size_t panel_bytes = width * weights.row_bytes();
    // Each thread has an equal share of neighbouring panels, which it reads in streams. A piece
    // takes one panel from each stream, and the next piece goes on from there.
    const int streams = tokens_ > kMemoryBoundTokens ? 1 : memory_streams(), shares = pool_.size();
    const int share_pieces = ceil_div(ceil_div(panels, shares), streams),
              pieces = shares * share_pieces;
    pool_.run(stripes() * pieces, [&](int piece, int) {
        const Stripe part = stripe(piece / pieces);
        const int share = piece % pieces / share_pieces, end = panels * (share + 1) / shares;
        MatmulTask task{{},
                        {},
                        size_t(weights.rows),
                        0,
                        weights.columns,
                        inputs_of(part, weights.input_form()),
                        part.tokens};
        for (int panel = panels * share / shares + piece % share_pieces; panel < end;
             panel += share_pieces) {
            task.panels[task.panel_count] = weights.data + panel * panel_bytes;
            task.out[task.panel_count++] = out + part.first_token * task.out_stride + panel * width;
        }
        if (task.panel_count) isa_.multiply[weights.type](task);
    });
    if (weights.rows % width) multiply_rest(weights, out);
}

void Matmul::multiply(const FloatMatrix& weights, const float* x, size_t stride, int tokens,
                      float* out) {
    // Few tokens wait for memory, which is read fastest a few whole rows at a time. Otherwise the
    // rows are cut so that each thread gets as many runs.
    const int even_runs = ceil_div(ceil_div(weights.rows, kFloatRows), pool_.size()) * pool_.size();
    const int wanted_rows = tokens <= kFewFloatTokens ? 1 : ceil_div(weights.rows, even_runs);
    const int run_rows = ceil_div(wanted_rows, kMostPanelRows) * kMostPanelRows;
    const int runs = ceil_div(weights.rows, run_rows);
    widened_.reserve(kFloatScratch * sizeof(float), pool_.size());
    pool_.run(ceil_div(tokens, kFloatTokens) * runs, [&](int piece, int thread) {
        const int row = piece % runs * run_rows, token = piece / runs * kFloatTokens;
        FloatMatrix part = weights;
        part.data += row * weights.row_stride;
        part.rows = std::min(run_rows, weights.rows - row);
        isa_.multiply_floats({part, x + token * stride, stride,
                              std::min(kFloatTokens, tokens - token),
                              out + size_t(token) * weights.rows + row, size_t(weights.rows),
                              widened_.part<float>(thread)});
    });
}

void Matmul::multiply_rest(const Matrix& weights, float* out) {
    const int width = isa_.packing.panel_rows, rest = weights.rows % width;
    last_panel_.reserve(width * weights.row_bytes());
    pack_rest(weights, isa_.packing, last_panel_.part<uint8_t>());
    pool_.run(stripes(), [&](int index, int) {
        const Stripe part = stripe(index);
        float results[kStripeTokens * kMostPanelRows];
        multiply_panel(weights, last_panel_.part<uint8_t>(), part, results, width);
        for (int t = 0; t < part.tokens; t++) {
            float* row_end = out + size_t(part.first_token + t + 1) * weights.rows;
            std::copy_n(results + t * width, rest, row_end - rest);
        }
    });
}

}  // namespace makeway
