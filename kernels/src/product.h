// Products of packed weights with tokens, cut into pieces for the threads.
#pragma once

#include "isa.h"
#include "packing.h"
#include "scratch.h"

namespace makeway {

class Product {
  public:
    Product(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool) {}

    // Quantizes the tokens, once for all the matrices that follow. `stride` counts floats.
    void set_input(const float* x, size_t stride, int tokens, int columns);

    // Replaces the input with the SwiGLU of its two products, which never leave the first-level
    // cache. Their rows are a multiple of kInputColumns.
    void gate_input(const Matrix& gate, const Matrix& up);

    // Writes a row of `weights.rows` floats for each token.
    void multiply(const Matrix& weights, float* out);

    // The same for weights that are not quantized. It takes its own input.
    void multiply(const FloatMatrix& weights, const float* x, size_t stride, int tokens,
                  float* out);

  private:
    struct Stripe {
        int first_token, tokens;
        Input* inputs;
    };

    int stripes() const { return ceil_div(tokens_, stripe_tokens_); }
    Stripe stripe(int index);
    void multiply_panel(const Matrix& weights, const uint8_t* panel, const Stripe& part, float* out,
                        size_t out_stride) const;
    void multiply_rest(const Matrix& weights, float* out);

    const Isa& isa_;
    ThreadPool& pool_;
    int tokens_ = 0, stripe_tokens_ = 1, blocks_ = 0;
    Scratch inputs_, gated_, last_panel_, widened_;
};

}  // namespace makeway
