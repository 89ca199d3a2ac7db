// Defines SIMD vectors of MAKEWAY_VECTOR_WIDTH elements, on which the compiler's operators work.
//
// The files of this folder are compiled once for each instruction set. All that they define has
// internal linkage and they use no templates of the standard library, so that the linker can never
// put one instruction set's code in the place of another's.
#pragma once

#include "isa.h"

#define MAKEWAY_INLINE_LAMBDA __attribute__((always_inline))
#define MAKEWAY_INLINE inline MAKEWAY_INLINE_LAMBDA
#define MAKEWAY_UNROLL _Pragma("GCC unroll 32")

namespace makeway {
namespace {

constexpr int kVectorWidth = MAKEWAY_VECTOR_WIDTH;
using Floats = float __attribute__((vector_size(4 * kVectorWidth)));
using Ints = int32_t __attribute__((vector_size(4 * kVectorWidth)));
using Words = uint32_t __attribute__((vector_size(4 * kVectorWidth)));

template <typename Vector>
MAKEWAY_INLINE Vector load(const void* from) {
    Vector vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
}

template <typename Item, typename Vector>
MAKEWAY_INLINE void store(Item* to, Vector vector) {
    typedef Item Unaligned __attribute__((vector_size(sizeof vector), aligned(sizeof(Item))));
    *reinterpret_cast<Unaligned*>(to) = vector;
}

MAKEWAY_INLINE Floats splat(float value) { return value - Floats{}; }
MAKEWAY_INLINE Ints splat(int32_t value) { return value - Ints{}; }
MAKEWAY_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
MAKEWAY_INLINE Ints to_ints(Floats values) { return __builtin_convertvector(values, Ints); }
template <typename Number>
MAKEWAY_INLINE Number max(Number a, Number b) {
    return a > b ? a : b;
}
MAKEWAY_INLINE Floats abs(Floats values) { return Floats(Words(values) & 0x7fffffff); }
constexpr int min(int a, int b) { return a < b ? a : b; }

// Forces a value to be computed by this point. Left to itself, the compiler regroups a tile's sums
// until they no longer fit the registers, which halves the speed.
template <typename Vector>
MAKEWAY_INLINE void pin([[maybe_unused]] Vector& value) {
#if defined(__aarch64__)
    asm volatile("" : "+w"(value));
#elif defined(__AVX2__)
    asm volatile("" : "+v"(value));
#endif
}

// Forces values to be read from memory again. The compiler would rather copy them to the stack.
MAKEWAY_INLINE void forget_loads() { asm volatile("" : : : "memory"); }

// Adding this rounds a small float to a whole number, which then stands in its lowest bits.
constexpr float kRounder = 12582912;

}  // namespace
}  // namespace makeway
