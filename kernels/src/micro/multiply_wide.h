// Multiplies a panel of a K-quant with a stripe of wide inputs.
//
// A token has one scale for all 256 columns of a block. So a tile keeps its sums in registers for
// the whole block, and applies the tokens' scales and the groups' offsets once, at the block's end.
#pragma once

#include "micro/arithmetic.h"
#include "micro/wide_formats.h"

namespace makeway {
namespace {

constexpr int kBlockWords = kWideColumns / 4;

// Short sums must be widened anyway, and the instruction that does so multiplies them for free.
// Other sums are too large for that instruction, and are multiplied as floats.
template <bool kIsShort>
struct Subtotals;

template <>
struct Subtotals<true> {
    using Vector = Ints;
    static MAKEWAY_INLINE Ints factor_of(Ints multiplier) {
        return Ints(join_low_halves(Words(multiplier), Words(multiplier)));
    }
    static MAKEWAY_INLINE Ints add(Ints subtotal, Ints sums, Ints factor) {
        return dot_pairs(subtotal, Words(sums), Words(factor));
    }
    static MAKEWAY_INLINE Floats as_floats(Ints subtotal) { return to_floats(subtotal); }
};

template <>
struct Subtotals<false> {
    using Vector = Floats;
    static MAKEWAY_INLINE Floats factor_of(Ints multiplier) { return to_floats(multiplier); }
    static MAKEWAY_INLINE Floats add(Floats subtotal, Ints sums, Floats factor) {
        return multiply_add(to_floats(sums), factor, subtotal);
    }
    static MAKEWAY_INLINE Floats as_floats(Floats subtotal) { return subtotal; }
};

using Subtotal = Subtotals<kShortSums>;

// A block in the form that a tile needs, which is worked out as it is asked for.
template <Type type>
struct PackedBlock : WideFormat<type> {
    static constexpr bool kIsUnpacked = false;
    MAKEWAY_INLINE Subtotal::Vector factor(int group) const {
        return Subtotal::factor_of(this->multiplier(group));
    }
    MAKEWAY_INLINE Words offset_pair(int pair) const {
        return join_low_halves(Words(this->offset(2 * pair)), Words(this->offset(2 * pair + 1)));
    }
};

// The same block, worked out once for many tiles.
template <Type type>
struct UnpackedBlock {
    static constexpr bool kIsUnpacked = true;
    static constexpr int kGroupColumns = WideFormat<type>::kGroupColumns;
    static constexpr int kLargestCode = WideFormat<type>::kLargestCode;
    static constexpr int kGroups = kWideColumns / kGroupColumns;

    Words all_codes[kBlockWords], offset_pairs[kGroups / 2];
    Subtotal::Vector factors[kGroups];
    Floats own_scale, own_offset_scale;

    MAKEWAY_INLINE void read(const PackedBlock<type>& block) {
        MAKEWAY_UNROLL
        for (int group = 0; group < kGroups; group++) {
            MAKEWAY_UNROLL
            for (int i = 0; i < kGroupColumns / 4; i++) {
                const int word = group * kGroupColumns / 4 + i;
                all_codes[word] = block.codes(word);
            }
            factors[group] = block.factor(group);
            if (group % 2) offset_pairs[group / 2] = block.offset_pair(group / 2);
        }
        own_scale = block.scale(), own_offset_scale = block.offset_scale();
    }
    MAKEWAY_INLINE Words codes(int i) const { return all_codes[i]; }
    MAKEWAY_INLINE Subtotal::Vector factor(int group) const { return factors[group]; }
    MAKEWAY_INLINE Words offset_pair(int pair) const { return offset_pairs[pair]; }
    MAKEWAY_INLINE Floats scale() const { return own_scale; }
    MAKEWAY_INLINE Floats offset_scale() const { return own_offset_scale; }
};

// The weights that a tile asks for as it goes: some cache lines with each 32 columns.
struct Ahead {
    uintptr_t next;
    int lines;
};

// Adds a group's products, times its multiplier, to the subtotals of a tile.
template <int kTokens, typename Block>
MAKEWAY_INLINE void add_group(Subtotal::Vector* subtotals, const Block* blocks,
                              const WideInput* inputs, int group) {
    constexpr int kGroupWords = Block::kGroupColumns / 4;
    // Each word adds two products to a short sum, which must not overflow.
    constexpr int kRunWords =
        kShortSums ? min(kGroupWords, 32767 / (2 * 127 * Block::kLargestCode)) : kGroupWords;
    MAKEWAY_UNROLL
    for (int run = 0; run < kGroupWords; run += kRunWords) {
        Ints sums[kTokens * kPanelVectors];
        MAKEWAY_UNROLL
        for (int word = run; word < run + kRunWords; word++) {
            MAKEWAY_UNROLL
            for (int i = 0; i < kTokens * kPanelVectors; i++) {
                const Words codes = blocks[i % kPanelVectors].codes(group * kGroupWords + word);
                const int8_t* input =
                    inputs[i / kPanelVectors].codes + group * Block::kGroupColumns;
                sums[i] = dot(word == run ? Ints{} : sums[i], codes, input, word);
                pin(sums[i]);
            }
        }
        MAKEWAY_UNROLL
        for (int i = 0; i < kTokens * kPanelVectors; i++) {
            subtotals[i] =
                Subtotal::add(subtotals[i], sums[i], blocks[i % kPanelVectors].factor(group));
            pin(subtotals[i]);
        }
    }
}

// Adds 256 columns to the totals of a tile of tokens.
template <int kTokens, typename Block>
MAKEWAY_INLINE void add_block(Floats* totals, const Block* blocks, const WideInput* inputs,
                              Ahead& ahead) {
    constexpr int kGroups = kWideColumns / Block::kGroupColumns, kSums = kTokens * kPanelVectors;
    Subtotal::Vector subtotals[kSums];
    MAKEWAY_UNROLL
    for (int i = 0; i < kSums; i++) subtotals[i] = Subtotal::Vector{};
    const auto add_32_columns = [&](int part) MAKEWAY_INLINE_LAMBDA {
        forget_loads();
        prefetch(ahead.next, ahead.lines), ahead.next += 64 * ahead.lines;
        MAKEWAY_UNROLL
        for (int i = 0; i < kGroups / 8; i++)
            add_group<kTokens>(subtotals, blocks, inputs, part * kGroups / 8 + i);
    };
    if constexpr (Block::kIsUnpacked) {
        _Pragma("GCC unroll 1") for (int part = 0; part < 8; part++) add_32_columns(part);
    } else {  // Unpacking needs constant shifts.
        MAKEWAY_UNROLL
        for (int part = 0; part < 8; part++) add_32_columns(part);
    }

    Ints offsets[kSums];
    MAKEWAY_UNROLL
    for (int pair = 0; pair < kGroups / 2; pair++) {
        MAKEWAY_UNROLL
        for (int i = 0; i < kSums; i++) {
            const WideInput& input = inputs[i / kPanelVectors];
            const int16_t* sums = kGroups == 16 ? input.sums_of_16 : input.sums_of_32;
            offsets[i] =
                dot_pairs(pair ? offsets[i] : Ints{}, blocks[i % kPanelVectors].offset_pair(pair),
                          Words(splat(load<int32_t>(sums + 2 * pair))));
        }
    }
    MAKEWAY_UNROLL
    for (int i = 0; i < kSums; i++) {
        const Block& block = blocks[i % kPanelVectors];
        const Floats offset = to_floats(offsets[i]) * block.offset_scale();
        const Floats sum = multiply_add(Subtotal::as_floats(subtotals[i]), block.scale(), -offset);
        totals[i] = multiply_add(sum, inputs[i / kPanelVectors].scale, totals[i]);
    }
}

template <Type type>
constexpr int kPanelBlockBytes = kPanelRows * kLayouts[type].bytes;

// Calls `add(totals, blocks, inputs, ahead)` for each panel and each 256 columns, with a block for
// each vector of rows. The `tiles` of one call together ask for as many bytes as the call reads.
template <Type type, typename Add>
MAKEWAY_INLINE void for_each_block(const ProductTask& task, Floats* totals, int tiles, Add add) {
    const int lines = (kPanelBlockBytes<type> + 512 * tiles - 1) / (512 * tiles);
    auto* inputs = static_cast<const WideInput*>(task.inputs);
    for (size_t at = 0; at < size_t(task.columns / kWideColumns); at++, inputs += task.tokens) {
        _Pragma("GCC unroll 1") for (int panel = 0; panel < task.panel_count; panel++) {
            PackedBlock<type> blocks[kPanelVectors];
            for (int v = 0; v < kPanelVectors; v++)
                blocks[v].block = task.panels[panel] + at * kPanelBlockBytes<type>,
                blocks[v].vector = v;
            Ahead ahead{uintptr_t(blocks[0].block) + kPrefetchBytes, lines};
            add(totals + panel * task.tokens * kPanelVectors, blocks, inputs, ahead);
        }
    }
}

// Few tokens use each weight too seldom for it to be worth a trip through memory.
template <Type type, int kTokens = kFewWideTokens>
void multiply_few_wide(const ProductTask& task, Floats* totals) {
    if constexpr (kTokens > 1) {
        if (task.tokens < kTokens) return multiply_few_wide<type, kTokens - 1>(task, totals);
    }
    for_each_block<type>(task, totals, 1, [](auto&&... arguments) MAKEWAY_INLINE_LAMBDA {
        add_block<kTokens>(arguments...);
    });
}

// Tiles are as even as they can be, since a tile of few tokens waits for its own sums.
template <int kTokens, typename Block>
void add_tiles(Floats* totals, const Block* blocks, const WideInput* inputs, Ahead ahead,
               int tokens, int tiles) {
    for (; tokens > (kTokens - 1) * tiles; tokens -= kTokens, tiles--) {
        add_block<kTokens>(totals, blocks, inputs, ahead);
        totals += kTokens * kPanelVectors, inputs += kTokens;
    }
    if constexpr (kTokens > 2) {
        if (tiles) add_tiles<kTokens - 1>(totals, blocks, inputs, ahead, tokens, tiles);
    }
}

template <Type type>
void multiply_many_wide(const ProductTask& task, Floats* all_totals) {
    const int tiles = (task.tokens + kWideTileTokens - 1) / kWideTileTokens;
    const auto add = [&](Floats* totals, const PackedBlock<type>* blocks, const WideInput* inputs,
                         Ahead ahead) MAKEWAY_INLINE_LAMBDA {
        UnpackedBlock<type> unpacked[kPanelVectors];
        _Pragma("GCC unroll 1") for (int v = 0; v < kPanelVectors; v++) unpacked[v].read(blocks[v]);
        add_tiles<kWideTileTokens>(totals, unpacked, inputs, ahead, task.tokens, tiles);
    };
    for_each_block<type>(task, all_totals, tiles, add);
}

template <Type type>
void multiply_wide(const ProductTask& task) {
    Floats totals[kMostStreams * kStripeTokens * kPanelVectors];
    __builtin_memset(totals, 0, task.panel_count * task.tokens * kPanelVectors * sizeof(Floats));
    if (task.tokens <= kFewWideTokens) {
        multiply_few_wide<type>(task, totals);
    } else {
        multiply_many_wide<type>(task, totals);
    }
    store_totals(task, totals);
}

}  // namespace
}  // namespace makeway
