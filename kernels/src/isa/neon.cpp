// Defines the vector operations for ARM's NEON with dot products. docs/kernels.md says what each
// instruction set must define.
#include <arm_neon.h>

#define MAKEWAY_VECTOR_WIDTH 4
#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr bool kShortSums = false;
constexpr int kCodeBias = 0;
constexpr int kTileTokens = 4;
constexpr int kAlongTokens = 0;
constexpr int kWideTileTokens = 4, kFewWideTokens = 3;
constexpr int kTileSums = 20;

MAKEWAY_INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

MAKEWAY_INLINE Ints dot(Ints sums, Words codes, const int8_t* input, int word) {
    const int8x16_t weights = int8x16_t(codes), sixteen = vld1q_s8(input + word / 4 * 16);
    switch (word % 4) {  // The element's index must be a literal.
        case 0:
            return vdotq_laneq_s32(sums, weights, sixteen, 0);
        case 1:
            return vdotq_laneq_s32(sums, weights, sixteen, 1);
        case 2:
            return vdotq_laneq_s32(sums, weights, sixteen, 2);
        default:
            return vdotq_laneq_s32(sums, weights, sixteen, 3);
    }
}

MAKEWAY_INLINE Ints dot_pairs(Ints sums, Words pairs, Words others) {
    const Ints low = vmlal_s16(sums, vmovn_s32(Ints(pairs)), vmovn_s32(Ints(others)));
    return vmlal_s16(low, vshrn_n_s32(Ints(pairs), 16), vshrn_n_s32(Ints(others), 16));
}

MAKEWAY_INLINE Words join_low_halves(Words low, Words high) {
    return Words(vtrn1q_u16(uint16x8_t(low), uint16x8_t(high)));
}

MAKEWAY_INLINE Ints widen(Ints sums) { return sums; }

MAKEWAY_INLINE Floats load_halves(const void* from) {
    return vcvt_f32_f16(load<float16x4_t>(from));
}

MAKEWAY_INLINE Words load_shorts(const void* from) { return vmovl_u16(load<uint16x4_t>(from)); }

MAKEWAY_INLINE Words load_bytes(const void* from) {
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(from)))));
}

MAKEWAY_INLINE Words look_up(const uint8_t (&table)[16], Words bytes) {
    return Words(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(bytes)));
}

MAKEWAY_INLINE bool any(Ints flags) { return vmaxvq_u32(uint32x4_t(flags)); }

MAKEWAY_INLINE void transpose(Floats (&rows)[kVectorWidth]) {
    const float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    MAKEWAY_UNROLL
    for (int i = 0; i < 2; i++) {
        rows[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
        rows[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
    }
}

MAKEWAY_INLINE Ints sum_of_each(Ints (&rows)[kVectorWidth]) {
    return vpaddq_s32(vpaddq_s32(rows[0], rows[1]), vpaddq_s32(rows[2], rows[3]));
}

}  // namespace
}  // namespace makeway

#include "micro/table.h"
