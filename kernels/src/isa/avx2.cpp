// Defines the vector operations for AVX2, or with MAKEWAY_VNNI for AVX-VNNI. docs/kernels.md says
// what each instruction set must define.
#include <immintrin.h>

#define MAKEWAY_VECTOR_WIDTH 8
#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr bool kShortSums = !MAKEWAY_VNNI;
constexpr int kCodeBias = 128;
constexpr int kTileTokens = MAKEWAY_VNNI ? 6 : 4;
constexpr int kAlongTokens = 0;
constexpr int kWideTileTokens = 4, kFewWideTokens = 2;
constexpr int kTileSums = 12;

MAKEWAY_INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

MAKEWAY_INLINE Ints dot(Ints sums, Words codes, const int8_t* input, int word) {
    const __m256i four = _mm256_set1_epi32(load<int32_t>(input + 4 * word));
#if MAKEWAY_VNNI
    return Ints(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(codes), four));
#else
    return Ints(_mm256_add_epi16(__m256i(sums), _mm256_maddubs_epi16(__m256i(codes), four)));
#endif
}

MAKEWAY_INLINE Ints dot_pairs(Ints sums, Words pairs, Words others) {
#if MAKEWAY_VNNI && !defined(SIMDE_VERSION)
    // With the intrinsic, GCC copies each sum to another register and back.
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(pairs), "x"(others));
    return sums;
#else
    return sums + Ints(_mm256_madd_epi16(__m256i(pairs), __m256i(others)));
#endif
}

MAKEWAY_INLINE Words join_low_halves(Words low, Words high) {
    return Words(_mm256_blend_epi16(__m256i(low), __m256i(high << 16), 0xaa));
}

MAKEWAY_INLINE Ints widen(Ints sums) {
    return kShortSums ? Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1))) : sums;
}

MAKEWAY_INLINE Floats load_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }

MAKEWAY_INLINE Words load_shorts(const void* from) {
    return Words(_mm256_cvtepu16_epi32(load<__m128i>(from)));
}

MAKEWAY_INLINE Words load_bytes(const void* from) {
    return Words(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
}

MAKEWAY_INLINE Words look_up(const uint8_t (&table)[16], Words bytes) {
    const __m256i twice = _mm256_broadcastsi128_si256(load<__m128i>(table));
    return Words(_mm256_shuffle_epi8(twice, __m256i(bytes)));
}

MAKEWAY_INLINE bool any(Ints flags) { return _mm256_movemask_ps(__m256(flags)); }

MAKEWAY_INLINE void transpose(Floats (&rows)[kVectorWidth]) {
    Floats pairs[8], fours[8];
    MAKEWAY_UNROLL
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    MAKEWAY_UNROLL
    for (int i = 0; i < 4; i++) {
        const int from = i / 2 * 4 + i % 2;
        fours[2 * i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        fours[2 * i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    MAKEWAY_UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

MAKEWAY_INLINE Ints sum_of_each(Ints (&rows)[kVectorWidth]) {
    const auto sums_of_four = [&](int first) MAKEWAY_INLINE_LAMBDA {
        const auto row = [&](int i) MAKEWAY_INLINE_LAMBDA { return __m256i(rows[first + i]); };
        return _mm256_hadd_epi32(_mm256_hadd_epi32(row(0), row(1)),
                                 _mm256_hadd_epi32(row(2), row(3)));
    };
    const __m256i first = sums_of_four(0), second = sums_of_four(4);
    return Ints(_mm256_permute2x128_si256(first, second, 0x20)) +
           Ints(_mm256_permute2x128_si256(first, second, 0x31));
}

}  // namespace
}  // namespace makeway

#include "micro/table.h"
