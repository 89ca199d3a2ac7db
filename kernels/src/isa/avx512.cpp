// AVX-512, with or without MAKEWAY_VNNI. docs/kernels.md says what a layer must define.
#include <immintrin.h>

#define MAKEWAY_LANES 16
#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr bool kShortSums = !MAKEWAY_VNNI;
constexpr int kCodeBias = 128;
constexpr int kTileTokens = MAKEWAY_VNNI ? 8 : 4;
constexpr int kAlongTokens = MAKEWAY_VNNI ? 6 : 0;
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

MAKEWAY_INLINE Ints dot_pairs(Ints sums, Words pairs, int32_t pair) {
#if MAKEWAY_VNNI
    return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(pairs), _mm512_set1_epi32(pair)));
#else
    return sums + Ints(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi32(pair)));
#endif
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

MAKEWAY_INLINE void transpose(Floats (&rows)[kLanes]) {
    const Ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + 8;
    MAKEWAY_UNROLL
    for (int round = 0; round < 4; round++) {
        Floats zipped[16];
        MAKEWAY_UNROLL
        for (int i = 0; i < 16; i++) {
            const __m512i lanes = __m512i(i % 2 ? high : low);
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], lanes, rows[i / 2 + 8]);
        }
        MAKEWAY_UNROLL
        for (int i = 0; i < 16; i++) rows[i] = zipped[i];
    }
}

}  // namespace
}  // namespace makeway

#include "micro/table.h"
