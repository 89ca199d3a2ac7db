#include "convolution.h"

#include <algorithm>
#include <type_traits>

#include "scratch.h"

namespace makeway {
namespace {

constexpr int kRunChannels = 512;

// Calls `work` with the number as a constant, with which the compiler can vectorize the loops.
template <int kMost = kMostTaps, typename Work>
void with_constant(int number, const Work& work) {
    if (number == kMost) return work(std::integral_constant<int, kMost>());
    if constexpr (kMost > 1) with_constant<kMost - 1>(number, work);
}

// Takes apart `count` groups of `size` floats, so that a group's members go to different rows.
void split_groups(const float* groups, int size, int count, float* rows, size_t stride) {
    with_constant(size, [=](auto members) {
        for (int member = 0; member < members; member++) {
            for (int i = 0; i < count; i++)
                rows[member * stride + i] = groups[i * members + member];
        }
    });
}

void join_groups(const float* rows, size_t stride, int size, int count, float* groups) {
    with_constant(size, [=](auto members) {
        for (int i = 0; i < count; i++) {
            for (int member = 0; member < members; member++)
                groups[i * members + member] = rows[member * stride + i];
        }
    });
}

}  // namespace

template <typename Work>
void Windows::for_each_run(const Work& work) const {
    pool_.run(ceil_div(channels_, kRunChannels), [&](int run, int) {
        const int first = run * kRunChannels;
        work(first, std::min(kRunChannels, channels_ - first));
    });
}

float* Windows::row(int sequence, int index) const {
    return data_ + (size_t(sequence) * (taps_ - 1 + tokens_) + index) * channels_;
}

void Windows::fill(const float* history, size_t history_stride, const float* x, size_t token_stride,
                   size_t sequence_stride) const {
    const int past = taps_ - 1;
    for_each_run([&](int first, int count) {
        for (int s = 0; s < sequences_; s++) {
            const float* run_history = history + s * history_stride + first * past;
            split_groups(run_history, past, count, row(s, 0) + first, channels_);
            for (int t = 0; t < tokens_; t++) {
                const float* token = x + s * sequence_stride + t * token_stride;
                std::copy_n(token + first, count, row(s, past + t) + first);
            }
        }
    });
}

void Windows::store_history(float* history, size_t history_stride) const {
    const int past = taps_ - 1;
    for_each_run([&](int first, int count) {
        for (int s = 0; s < sequences_; s++) {
            float* run_history = history + s * history_stride + first * past;
            join_groups(row(s, tokens_) + first, channels_, past, count, run_history);
        }
    });
}

void Windows::convolve(const float* weights, float* out) const {
    for_each_run([&](int first, int count) {
        float by_tap[kMostTaps * kRunChannels];
        split_groups(weights + first * taps_, taps_, count, by_tap, kRunChannels);
        with_constant(taps_, [&](auto taps) {
            const size_t stride = channels_;
            for (int token = 0; token < sequences_ * tokens_; token++) {
                const float* __restrict inputs = row(token / tokens_, token % tokens_) + first;
                float* __restrict sums = out + token * stride + first;
                for (int i = 0; i < count; i++) {
                    float sum = 0;
                    for (int tap = 0; tap < taps; tap++)
                        sum += inputs[tap * stride + i] * by_tap[tap * kRunChannels + i];
                    sums[i] = sum;
                }
            }
        });
    });
}

}  // namespace makeway
