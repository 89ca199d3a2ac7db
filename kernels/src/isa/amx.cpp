// Products of many tokens with AMX. All else is AVX-512 with VNNI's, whose panels these read.
//
// Weights are widened to bfloats with their scales applied, so a tile adds up hundreds of columns
// without a stop. In 8 bits it would have to be stored after every block, which is far slower.
#include <utility>

#include "isa/avx512.h"
#include "micro/formats.h"

namespace makeway {
namespace {

// A tile has 16 rows of 64 bytes: tokens by 32 columns, pairs of columns by 16 rows of weights, or
// tokens by 16 sums. Tiles 0 to 3 hold sums, 4 and 5 tokens, and 6 and 7 weights.
constexpr int kTileRows = 16, kRowBytes = 64, kTileBytes = kTileRows * kRowBytes;
// A part is 32 columns. A run of them, once widened, stays in the first-level cache.
constexpr int kRunParts = 18;
// A tile can't be loaded from stores that are still on their way.
constexpr int kPartsAhead = 2;
constexpr int kStripeTokens = 256;

// ggml shapes a thread's tiles only once, so they are put back as they were.
class ShapedTiles {
  public:
    ShapedTiles() {
        static constexpr Shapes kFull = {
            1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
        _tile_storeconfig(&before_);
        _tile_loadconfig(&kFull);
        forget_loads();  // GCC 12 doesn't know all the memory that tiles' instructions touch.
    }
    ~ShapedTiles() { forget_loads(), _tile_loadconfig(&before_), forget_loads(); }

  private:
    struct alignas(64) Shapes {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } before_;
};

void round_inputs(const float* x, size_t x_stride, int tokens, int blocks, void* out,
                  int out_stride) {
    for (int token = 0; token < tokens; token++, x += x_stride) {
        for (size_t block = 0; block < size_t(blocks); block++) {
            const float* from = x + block * kInputColumns;
            const auto row = _mm512_cvtne2ps_pbh(load<Floats>(from + kLanes), load<Floats>(from));
            __builtin_memcpy(static_cast<char*>(out) + (block * out_stride + token) * kRowBytes,
                             &row, kRowBytes);
        }
    }
}

// A code that is put into one of a float's bytes is added to it. Small codes fit the third, where
// taking the carrier away again is more exact.
constexpr int carrying_byte(Form form) { return form == Form::kOffset ? 2 : 1; }
constexpr float carrier(Form form) { return 1 << (23 - 8 * carrying_byte(form)); }

template <Form form>
MAKEWAY_INLINE Floats carried(Words codes, int byte) {
    constexpr int kTo = carrying_byte(form);
    const Words empty = Words(splat(carrier(form)));
    if (byte == kTo) return Floats((codes & 0xff << 8 * kTo) | empty);
    const Words places = Words{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} + byte;
    return Floats(_mm512_mask_shuffle_epi8(__m512i(empty), 0x1111111111111111 << kTo,
                                           __m512i(codes), __m512i(places << 8 * kTo)));
}

// Rounds two vectors to bfloats, and joins them lane by lane.
MAKEWAY_INLINE Words paired(Floats low, Floats high) {
    const Words places = Words{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} * 0x101 + 0x302;
    return Words(_mm512_mask_shuffle_epi8(__m512i(Words(high) + 0x8000), 0x3333333333333333,
                                          __m512i(Words(low) + 0x8000), __m512i(places)));
}

using Widened = Words[kPanelVectors][kTileRows];

template <Type type>
__attribute__((noinline)) void widen_part(const uint8_t* panel, unsigned part, Widened& to) {
    constexpr unsigned kParts = kLayouts[type].columns / kInputColumns;
    constexpr Form form = Format<type>::kForm;
    Format<type> weights;
    weights.block = panel + part / kParts * kPanelRows * kLayouts[type].bytes;
    weights.part = part % kParts;
    MAKEWAY_UNROLL
    for (int v = 0; v < kPanelVectors; v++) {
        weights.vector = v;
        const auto [first, second] = weights.scales();
        MAKEWAY_UNROLL
        for (int i = 0; i < 8; i++) {
            const Floats scale = form == Form::kTwoScales && i >= 4 ? second : first;
            const Floats offset = form == Form::kOffset ? scale * carrier(form) + second
                                                        : scale * (carrier(form) + kCodeBias);
            const Words codes = weights.codes(i);
            const auto weight = [&](int byte) {
                return carried<form>(codes, byte) * scale - offset;
            };
            to[v][2 * i] = paired(weight(0), weight(1));
            to[v][2 * i + 1] = paired(weight(2), weight(3));
        }
    }
}

// Some neighbouring parts of a panel.
struct Run {
    void (*widen)(const uint8_t* panel, unsigned part, Widened& to);
    const uint8_t* panel;
    int first, parts;
    Widened* widened;
    // With each part, a tile of tokens asks for some `lines` of the next run.
    uintptr_t ahead;
    int lines;
};

// Adds a run to the sums of one or two tiles of tokens. The first of them widen it as they go.
template <bool kTwo>
MAKEWAY_INLINE void add_run(const ProductTask& task, Run& run, int token, float* sums) {
    constexpr int kStride = kPanelRows * sizeof(float), kSecond = kTileRows * kPanelRows;
    if (run.first) {
        _tile_loadd(0, sums, kStride);
        _tile_loadd(1, sums + kLanes, kStride);
        if (kTwo) _tile_loadd(2, sums + kSecond, kStride);
        if (kTwo) _tile_loadd(3, sums + kSecond + kLanes, kStride);
    } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
    }
    const size_t step = size_t(task.tokens) * kRowBytes;
    const char* x = static_cast<const char*>(task.inputs) + run.first * step + token * kRowBytes;
    for (int part = 0, ready = token ? run.parts : 0; part < run.parts; part++, x += step) {
        for (; ready < min(part + 1 + kPartsAhead, run.parts); ready++) {
            run.widen(run.panel, run.first + ready, run.widened[ready]);
        }
        for (int line = 0; line < run.lines; line++, run.ahead += 64) {
            __builtin_prefetch(reinterpret_cast<char*>(run.ahead), 0, 2);
        }
        forget_loads();
        _tile_stream_loadd(4, x, kRowBytes);
        _tile_loadd(6, run.widened[part][0], kRowBytes);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, run.widened[part][1], kRowBytes);
        _tile_dpbf16ps(1, 4, 7);
        if (kTwo) {
            _tile_stream_loadd(5, x + kTileBytes, kRowBytes);
            _tile_dpbf16ps(2, 5, 6);
            _tile_dpbf16ps(3, 5, 7);
        }
    }
    _tile_stored(0, sums, kStride);
    _tile_stored(1, sums + kLanes, kStride);
    if (kTwo) _tile_stored(2, sums + kSecond, kStride);
    if (kTwo) _tile_stored(3, sums + kSecond + kLanes, kStride);
    forget_loads();
}

void multiply_panels(const ProductTask& task, const Layout& layout, decltype(Run::widen) widen) {
    const ShapedTiles tiles;
    const int parts = task.columns / kInputColumns, runs = (parts + kRunParts - 1) / kRunParts;
    const int part_bytes = kPanelRows * layout.bytes * kInputColumns / layout.columns;
    const int passes = (task.tokens + 2 * kTileRows - 1) / (2 * kTileRows);
    const int lines = (part_bytes + 64 * passes - 1) / (64 * passes);
    Widened widened[kRunParts];
    alignas(64) float sums[kStripeTokens][kPanelRows];
    for (int panel = 0; panel < task.panel_count; panel++) {
        for (int index = 0; index < runs; index++) {
            const int first = parts * index / runs, end = parts * (index + 1) / runs;
            const uintptr_t next = uintptr_t(task.panels[panel]) + end * part_bytes;
            Run run{widen, task.panels[panel], first, end - first, widened, next, lines};
            int token = 0;
            for (; token + kTileRows < task.tokens; token += 2 * kTileRows) {
                add_run<true>(task, run, token, sums[token]);
            }
            if (token < task.tokens) add_run<false>(task, run, token, sums[token]);
        }
        for (int t = 0; t < task.tokens; t++) {
            __builtin_memcpy(task.out[panel] + t * task.out_stride, sums[t], sizeof sums[t]);
        }
    }
}

template <Type type>
void multiply(const ProductTask& task) {
    multiply_panels(task, kLayouts[type], widen_part<type>);
}

double peak(int rounds) {
    const ShapedTiles tiles;
    rounds /= 8;  // So it takes about as long as the others.
    for (int round = 0; round < rounds; round++) {
        _tile_dpbf16ps(0, 4, 6);
        _tile_dpbf16ps(1, 4, 7);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
    }
    return 4.0 * rounds * kTileRows * kLanes * kInputColumns;
}

template <int... types>
constexpr Multiplier multiplier_of(std::integer_sequence<int, types...>) {
    return {kRowBytes, 2 * kTileRows, kStripeTokens, round_inputs, {multiply<Type(types)>...},
            peak};
}

}  // namespace

extern const Multiplier amx;
constexpr Multiplier amx = multiplier_of(std::make_integer_sequence<int, kTypes>());

}  // namespace makeway
