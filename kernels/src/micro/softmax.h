// Turns a chunk's scores into weights, for a softmax that sees its cells a chunk at a time.
#pragma once

#include "micro/vectors.h"

namespace makeway {
namespace {

constexpr int kChunkVectors = kChunkCells / kLanes;
// The base need not be the very top, so it seldom moves. Floats hold weights of 2^16 as well.
constexpr float kBaseSlack = 16;

// For x up to 127. Tiny results are 0, because denormal numbers are slow to multiply.
MAKEWAY_INLINE Floats two_to(Floats x) {
    const Floats shifted = x + (kRounder + 127), fraction = x - (shifted - (kRounder + 127));
    constexpr float kTaylor[] = {9.6181291e-3f, 5.5504109e-2f, 0.24022651f, 0.69314718f, 1};
    Floats power = splat(1.3333558e-3f);
    MAKEWAY_UNROLL
    for (const float coefficient : kTaylor) power = power * fraction + coefficient;
    return x < -60 ? Floats{} : power * Floats(Words(shifted) << 23);
}

// cap * tanh(score / cap)
MAKEWAY_INLINE Floats soft_capped(Floats scores, float cap) {
    const Floats exponent = scores * (2.88539008f / cap);
    return cap - 2 * cap / (two_to(exponent > 60 ? splat(60.f) : exponent) + 1);
}

MAKEWAY_INLINE float* sum_of(Softmax* state) { return reinterpret_cast<float*>(state + 1); }

void rebase(Softmax* state, int width, Floats scores) {
    float base = state->base;
    for (int lane = 0; lane < kLanes; lane++) base = scores[lane] > base ? scores[lane] : base;
    const Floats fade = two_to(splat(state->base - base));
    state->base = base;
    store(state->weights, load<Floats>(state->weights) * fade);
    for (float* at = sum_of(state); at < sum_of(state) + width; at += kLanes) {
        store(at, load<Floats>(at) * fade);
    }
}

MAKEWAY_INLINE void weigh(float (&scores)[kChunkCells], uint32_t visible, float soft_cap,
                          Softmax* state, int width) {
    Floats row[kChunkVectors];
    MAKEWAY_UNROLL
    for (int v = 0; v < kChunkVectors; v++) row[v] = load<Floats>(scores + v * kLanes);
    if (soft_cap != 0) {
        MAKEWAY_UNROLL
        for (Floats& each : row) each = soft_capped(each, soft_cap);
    }
    if (~visible) {
        constexpr uint32_t kBits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                      256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
        MAKEWAY_UNROLL
        for (int v = 0; v < kChunkVectors; v++) {
            const Words seen = load<Words>(kBits) & visible >> v * kLanes;
            row[v] = seen != 0 ? row[v] : splat(-__builtin_inff());
        }
    }
    Floats top = row[0];
    MAKEWAY_UNROLL
    for (int v = 1; v < kChunkVectors; v++) top = max(top, row[v]);
    if (any(top > state->base + kBaseSlack)) rebase(state, width, top);
    Floats total = load<Floats>(state->weights);
    const float base = state->base;
    MAKEWAY_UNROLL
    for (int v = 0; v < kChunkVectors; v++) {
        const Floats weights = two_to(row[v] - base);
        store(scores + v * kLanes, weights);
        total += weights;
    }
    store(state->weights, total);
}

void finish(const Softmax* const* states, int count, float sink, int width, float* out) {
    float base = sink;
    for (int i = 0; i < count; i++) base = states[i]->base > base ? states[i]->base : base;
    Floats fades[kMostParts], weights = {};
    for (int i = 0; i < count; i++) {
        fades[i] = two_to(splat(states[i]->base - base));
        weights += fades[i] * load<Floats>(states[i]->weights);
    }
    // A query that sees nothing still has this weight, and so gives zeros.
    float total = two_to(splat(sink - base))[0];
    MAKEWAY_UNROLL
    for (int lane = 0; lane < kLanes; lane++) total += weights[lane];
    const float share = 1 / total;
    for (int at = 0; at < width; at += kLanes) {
        Floats sum = {};
        for (int i = 0; i < count; i++) {
            sum += fades[i] * load<Floats>(reinterpret_cast<const float*>(states[i] + 1) + at);
        }
        store(out + at, sum * share);
    }
}

}  // namespace
}  // namespace makeway
