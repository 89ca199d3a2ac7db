// Stands in for the compiler's header, so that newer instruction sets can be tested on any x86-64.
// SIMDe emulates the instructions. Instructions that its older releases lack are built from others.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
// If the emulations were inlined into the unrolled kernels, compiling would take many minutes.
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm512_maskz_shuffle_f32x4
#define _mm512_maskz_shuffle_f32x4 simde_mm512_maskz_shuffle_f32x4
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#undef _mm512_maskz_cvtph_ps
SIMDE_FUNCTION_ATTRIBUTES simde__m512 _mm512_maskz_cvtph_ps(simde__mmask16 mask,
                                                            simde__m256i halves) {
    const simde__m256 parts[] = {simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(halves, 0)),
                                 simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(halves, 1))};
    return simde_mm512_maskz_mov_ps(mask, simde_mm512_loadu_ps(parts));
}

#define MAKEWAY_WIDENED(name, Source, Item)                                           \
    SIMDE_FUNCTION_ATTRIBUTES simde__m512i name(simde__mmask16 mask, Source source) { \
        int32_t wide[16];                                                             \
        for (int i = 0; i < 16; i++) wide[i] = reinterpret_cast<Item*>(&source)[i];   \
        return simde_mm512_maskz_mov_epi32(mask, simde_mm512_loadu_si512(wide));      \
    }
#undef _mm512_maskz_cvtepu16_epi32
#undef _mm512_maskz_cvtepu8_epi32
MAKEWAY_WIDENED(_mm512_maskz_cvtepu16_epi32, simde__m256i, uint16_t)
MAKEWAY_WIDENED(_mm512_maskz_cvtepu8_epi32, simde__m128i, uint8_t)
