// Defines the vector operations for AVX-512, with or without MAKEWAY_VNNI. docs/kernels.md says
// what each instruction set must define.
#include <immintrin.h>

#define MAKEWAY_VECTOR_WIDTH 16
#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr bool kShortSums = !MAKEWAY_VNNI;
constexpr int kCodeBias = 128;
constexpr int kTileTokens = MAKEWAY_VNNI ? 8 : 4;
constexpr int kAlongTokens = MAKEWAY_VNNI ? 6 : 0;
constexpr int kWideTileTokens = 6, kFewWideTokens = MAKEWAY_VNNI ? 6 : 3;
constexpr int kTileSums = 24;

MAKEWAY_INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

MAKEWAY_INLINE Ints dot(Ints sums, Words codes, const int8_t* input, int word) {
    const __m512i four = _mm512_set1_epi32(load<int32_t>(input + 4 * word));
#if MAKEWAY_VNNI
    return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(codes), four));
#else
    return Ints(_mm512_add_epi16(__m512i(sums), _mm512_maddubs_epi16(__m512i(codes), four)));
#endif
}

MAKEWAY_INLINE Ints dot_pairs(Ints sums, Words pairs, Words others) {
#if MAKEWAY_VNNI && !defined(SIMDE_VERSION)
    // With the intrinsic, GCC copies each sum to another register and back.
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(pairs), "v"(others));
    return sums;
#else
    return sums + Ints(_mm512_madd_epi16(__m512i(pairs), __m512i(others)));
#endif
}

MAKEWAY_INLINE Words join_low_halves(Words low, Words high) {
    const Words low_bytes =
        Words{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} * 0x01010000 + 0x01000000;
    return Words(_mm512_mask_shuffle_epi8(__m512i(low), 0xcccccccccccccccc, __m512i(high),
                                          __m512i(low_bytes)));
}

MAKEWAY_INLINE Ints widen(Ints sums) {
    return kShortSums ? Ints(_mm512_madd_epi16(__m512i(sums), _mm512_set1_epi16(1))) : sums;
}

// GCC 12 warns about its own header where the mask is left out.
MAKEWAY_INLINE Floats load_halves(const void* from) {
    return _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(from));
}

MAKEWAY_INLINE Words load_shorts(const void* from) {
    return Words(_mm512_maskz_cvtepu16_epi32(0xffff, load<__m256i>(from)));
}

MAKEWAY_INLINE Words load_bytes(const void* from) {
    return Words(_mm512_maskz_cvtepu8_epi32(0xffff, load<__m128i>(from)));
}

MAKEWAY_INLINE Words look_up(const uint8_t (&table)[16], Words bytes) {
    const __m512i four_times = _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(table));
    return Words(_mm512_shuffle_epi8(four_times, __m512i(bytes)));
}

MAKEWAY_INLINE bool any(Ints flags) {
    return _mm512_test_epi32_mask(__m512i(flags), __m512i(flags));
}

// Interleaves two vectors: in round 0 by elements, in round 1 by pairs of elements, and then by
// fours.
MAKEWAY_INLINE Floats interleaved(int round, bool is_upper, Floats a, Floats b) {
    if (round == 0) {
        return is_upper ? _mm512_maskz_unpackhi_ps(0xffff, a, b)
                        : _mm512_maskz_unpacklo_ps(0xffff, a, b);
    }
    if (round == 1) return is_upper ? _mm512_shuffle_ps(a, b, 0xee) : _mm512_shuffle_ps(a, b, 0x44);
    return is_upper ? _mm512_maskz_shuffle_f32x4(0xffff, a, b, 0xdd)
                    : _mm512_maskz_shuffle_f32x4(0xffff, a, b, 0x88);
}

MAKEWAY_INLINE void transpose(Floats (&rows)[kVectorWidth]) {
    MAKEWAY_UNROLL
    for (int round = 0; round < 4; round++) {
        Floats next[16];
        MAKEWAY_UNROLL
        for (int i = 0; i < 16; i++)
            next[i] = interleaved(round, i >= 8, rows[i % 8 * 2], rows[i % 8 * 2 + 1]);
        MAKEWAY_UNROLL
        for (int i = 0; i < 16; i++) rows[i] = next[i];
    }
    // The first two rounds pick the element within a group of four by its upper bit first.
    MAKEWAY_UNROLL
    for (int i = 1; i < 16; i += 4) {
        const Floats second = rows[i + 1];
        rows[i + 1] = rows[i], rows[i] = second;
    }
}

MAKEWAY_INLINE Ints sum_of_each(Ints (&rows)[kVectorWidth]) {
    MAKEWAY_UNROLL
    for (int round = 0; round < 4; round++) {
        const int pairs = 8 >> round;
        MAKEWAY_UNROLL
        for (int i = 0; i < pairs; i++) {
            const Floats a = Floats(rows[2 * i]), b = Floats(rows[2 * i + 1]);
            rows[i] = Ints(interleaved(round, false, a, b)) + Ints(interleaved(round, true, a, b));
        }
    }
    return rows[0];
}

}  // namespace
}  // namespace makeway

#include "micro/table.h"
