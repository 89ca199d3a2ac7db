// Multiplies a panel of a K-quant with a stripe of wide inputs.
//
// A tile keeps its subtotals in registers for a whole block of 256 columns, and applies the block's
// scales and the groups' offsets once, at the block's end.
#pragma once

#include "micro/arithmetic.h"
#include "micro/wide_formats.h"

namespace makeway {
namespace {

constexpr int kBlockWords = kWideColumns / 4;

// A group's multiplier is a pair of 16-bit integers for short sums, and otherwise a float.
MAKEWAY_INLINE Words factor_of(Ints multiplier) {
    return kShortSums ? join_low_halves(Words(multiplier), Words(multiplier))
                      : Words(to_floats(multiplier));
}

// Reads a block in the form that a tile needs, and unpacks each part when it is asked for.
template <Type type>
struct PackedBlock : WideFormat<type> {
    static constexpr bool kIsUnpacked = false;
    MAKEWAY_INLINE Words factor(int group) const { return factor_of(this->multiplier(group)); }
    MAKEWAY_INLINE Words offset_pair(int pair) const {
        return join_low_halves(Words(this->offset(2 * pair)), Words(this->offset(2 * pair + 1)));
    }
};

// Holds a block that was unpacked once, for many tiles.
template <Type type>
struct UnpackedBlock {
    static constexpr bool kIsUnpacked = true;
    static constexpr int kGroupColumns = WideFormat<type>::kGroupColumns;
    static constexpr int kLargestCode = WideFormat<type>::kLargestCode;
    static constexpr int kGroups = kWideColumns / kGroupColumns;

    Words all_codes[kBlockWords], offset_pairs[kGroups / 2];
    Words factors[kGroups];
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
    MAKEWAY_INLINE Words factor(int group) const { return factors[group]; }
    MAKEWAY_INLINE Words offset_pair(int pair) const { return offset_pairs[pair]; }
    MAKEWAY_INLINE Floats scale() const { return own_scale; }
    MAKEWAY_INLINE Floats offset_scale() const { return own_offset_scale; }
};

// A tile prefetches `lines` cache lines of weights from `next` on, with each 32 columns.
struct Ahead {
    uintptr_t next;
    int lines;
};

// Multiplies some words of a block with the inputs, and adds the results to the sums of a tile.
template <int kSums, typename Block>
MAKEWAY_INLINE void add_words(Ints (&sums)[kSums], const Block* blocks, const WideInput* inputs,
                              int first, int count) {
    MAKEWAY_UNROLL
    for (int word = 0; word < count; word++) {
        MAKEWAY_UNROLL
        for (int i = 0; i < kSums; i++) {
            const Words codes = blocks[i % kPanelVectors].codes(first + word);
            sums[i] = dot(sums[i], codes, inputs[i / kPanelVectors].codes + 4 * first, word);
            pin(sums[i]);
        }
    }
}

// Adds a part of 32 columns, times its multipliers and its share, to the subtotals of a tile.
//
// The sums start from the bits of kRounder times the share. An integer that is added to those bits
// adds that many shares to the float, so one subtraction both converts a sum and scales it.
template <int kSums, typename Block>
MAKEWAY_INLINE void add_part_in_long_sums(Floats (&subtotals)[kSums], const Block* blocks,
                                          const WideInput* inputs, int part) {
    constexpr int kGroupWords = Block::kGroupColumns / 4, kGroupsInPart = 8 / kGroupWords;
    const auto start = [&](int i) MAKEWAY_INLINE_LAMBDA {
        return splat(inputs[i / kPanelVectors].shares[part]);
    };
    MAKEWAY_UNROLL
    for (int in_part = 0; in_part < kGroupsInPart; in_part++) {
        const int group = part * kGroupsInPart + in_part;
        Ints sums[kSums];
        MAKEWAY_UNROLL
        for (int i = 0; i < kSums; i++) sums[i] = Ints(start(i));
        add_words(sums, blocks, inputs, group * kGroupWords, kGroupWords);
        forget_loads();
        MAKEWAY_UNROLL
        for (int i = 0; i < kSums; i++) {
            const Floats factor = Floats(blocks[i % kPanelVectors].factor(group));
            subtotals[i] = multiply_add(Floats(sums[i]) - start(i), factor, subtotals[i]);
            pin(subtotals[i]);
        }
    }
}

// Short sums must be widened anyway, and the instruction that does so applies the multiplier.
template <int kSums, typename Block>
MAKEWAY_INLINE void add_part_in_short_sums(Floats (&subtotals)[kSums], const Block* blocks,
                                           const WideInput* inputs, int part) {
    constexpr int kGroupWords = Block::kGroupColumns / 4;
    // Each word adds two terms to a short sum, which must not overflow.
    constexpr int kRunWords = min(kGroupWords, 32767 / (2 * 127 * Block::kLargestCode));
    Ints widened[kSums] = {};
    MAKEWAY_UNROLL
    for (int word = 0; word < 8; word += kRunWords) {
        const int group = part * (8 / kGroupWords) + word / kGroupWords;
        Ints sums[kSums] = {};
        add_words(sums, blocks, inputs, 8 * part + word, kRunWords);
        MAKEWAY_UNROLL
        for (int i = 0; i < kSums; i++) {
            const Words factor = blocks[i % kPanelVectors].factor(group);
            widened[i] = dot_pairs(widened[i], Words(sums[i]), factor);
            pin(widened[i]);
        }
    }
    MAKEWAY_UNROLL
    for (int i = 0; i < kSums; i++) {
        const float share = inputs[i / kPanelVectors].shares[part];
        subtotals[i] = multiply_add(to_floats(widened[i]), share, subtotals[i]);
    }
}

// Adds 256 columns to the totals of a tile of tokens.
template <int kTokens, typename Block>
MAKEWAY_INLINE void add_block(Floats* totals, const Block* blocks, const WideInput* inputs,
                              Ahead& ahead) {
    constexpr int kGroups = kWideColumns / Block::kGroupColumns, kSums = kTokens * kPanelVectors;
    Floats subtotals[kSums];
    MAKEWAY_UNROLL
    for (int i = 0; i < kSums; i++) subtotals[i] = Floats{};
    const auto add_32_columns = [&](int part) MAKEWAY_INLINE_LAMBDA {
        forget_loads();
        prefetch(ahead.next, ahead.lines), ahead.next += 64 * ahead.lines;
        if constexpr (kShortSums) {
            add_part_in_short_sums(subtotals, blocks, inputs, part);
        } else {
            add_part_in_long_sums(subtotals, blocks, inputs, part);
        }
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
        const Floats offset =
            to_floats(offsets[i]) * (block.offset_scale() / WideInput::kSumFactor);
        const Floats sum = multiply_add(subtotals[i], block.scale(), -offset);
        totals[i] = multiply_add(sum, inputs[i / kPanelVectors].scale, totals[i]);
    }
}

template <Type type>
constexpr int kPanelBlockBytes = kPanelRows * kLayouts[type].bytes;

// Calls `add(totals, blocks, inputs, ahead)` for each panel and each 256 columns, with a block for
// each vector of rows. The `tiles` of one call together prefetch as many bytes as the call reads.
template <Type type, typename Add>
MAKEWAY_INLINE void for_each_block(const MatmulTask& task, Floats* totals, int tiles, Add add) {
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
void multiply_few_wide(const MatmulTask& task, Floats* totals) {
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
void multiply_many_wide(const MatmulTask& task, Floats* all_totals) {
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
void multiply_wide(const MatmulTask& task) {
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
