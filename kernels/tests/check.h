// Defines what the tests share: seeded randomness, and a way to fail.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <random>

#include "isa.h"

#define CHECK(condition, ...)                                                \
    if (!(condition)) {                                                      \
        std::fprintf(stderr, "%s:%d: %s: ", __FILE__, __LINE__, #condition); \
        std::fprintf(stderr, __VA_ARGS__);                                   \
        std::fprintf(stderr, "\n");                                          \
        std::_Exit(1);                                                       \
    }

namespace makeway {

struct Random {
    std::mt19937 bits;

    // Both ends are included.
    int between(int low, int high) { return low + int(bits() % unsigned(high - low + 1)); }
    bool one_in(int count) { return bits() % count == 0; }
    int among(std::initializer_list<int> items) { return items.begin()[bits() % items.size()]; }
    float normal() { return std::normal_distribution<float>()(bits); }
    // Returns a 16-bit float of either sign, from 2^`low` up to 2^`high`.
    uint16_t half(int low, int high) {
        return (bits() & 0x83ff) | between(15 + low, 14 + high) << 10;
    }
};

inline bool have_same_bits(const float* a, const float* b, size_t count) {
    return !std::memcmp(a, b, count * sizeof(float));
}

void test_matmul(const Isa& isa, unsigned seed);
void test_gated_input(const Isa& isa, unsigned seed);
void test_float_matmul(const Isa& isa, unsigned seed);
void test_experts(const Isa& isa, unsigned seed);
void test_rows(const Isa& isa, unsigned seed);
void test_attention(const Isa& isa, unsigned seed);
void test_long_attention(const Isa& isa, unsigned seed);
void test_delta_rule(const Isa& isa, unsigned seed);
void test_convolution(unsigned seed);
void test_state_moves(unsigned seed);
void test_thread_pool(unsigned seed);

}  // namespace makeway
