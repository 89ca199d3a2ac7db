// Computes the short convolution of recurrent layers, in which each channel has a few weights.
//
// A sequence's window is its latest few inputs from earlier steps, followed by the step's tokens.
// ggml keeps a window channel by channel. Here it lies token by token, so channels fill vectors.
#pragma once

#include <cstddef>

#include "thread_pool.h"

namespace makeway {

constexpr int kMostTaps = 8;

// Strides count floats.
class Windows {
  public:
    // `data` has room for `taps - 1 + tokens` rows of channels, for each sequence.
    Windows(ThreadPool& pool, float* data, int channels, int taps, int tokens, int sequences)
        : pool_(pool),
          data_(data),
          channels_(channels),
          taps_(taps),
          tokens_(tokens),
          sequences_(sequences) {}

    // A sequence's history has `taps - 1` neighbouring floats for each channel.
    void fill(const float* history, size_t history_stride, const float* x, size_t token_stride,
              size_t sequence_stride) const;
    void store_history(float* history, size_t history_stride) const;
    // `weights` has `taps` neighbouring floats for each channel, and `out` has no gaps.
    void convolve(const float* weights, float* out) const;

  private:
    // Calls `work(first, count)` for runs of channels, on all threads.
    template <typename Work>
    void for_each_run(const Work& work) const;
    float* row(int sequence, int index) const;

    ThreadPool& pool_;
    float* data_;
    int channels_, taps_, tokens_, sequences_;
};

}  // namespace makeway
