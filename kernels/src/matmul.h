// Multiplies matrices of weights with tokens, in pieces that the threads share.
#pragma once

#include "isa.h"
#include "packing.h"
#include "scratch.h"

namespace makeway {

class Matmul {
  public:
    Matmul(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool) {}

    // Sets the tokens for all the matrices that follow. `stride` counts floats. The tokens are
    // quantized when a matrix first needs them in its form, so they must stay until then.
    void set_input(const float* x, size_t stride, int tokens, int columns);

    // Multiplies the input with `gate` and with `up`, and replaces it with the SwiGLU or GeGLU of
    // the two results, for `down` to multiply. The two results never leave the first-level cache.
    void gate_input(const Matrix& gate, const Matrix& up, RowOp::Kind activation,
                    const Matrix& down);

    // Writes a row of `weights.rows` floats for each token.
    void multiply(const Matrix& weights, float* out);

    // Does the same for weights that are not quantized. It reads `x`, and ignores `set_input`.
    void multiply(const FloatMatrix& weights, const float* x, size_t stride, int tokens,
                  float* out);

  private:
    struct Stripe {
        int first_token, tokens;
    };

    int stripes() const { return ceil_div(tokens_, stripe_tokens_); }
    Stripe stripe(int index) const;
    char* inputs_of(const Stripe& part, InputForm form);
    void quantize(InputForm form);
    void multiply_panel(const Matrix& weights, const uint8_t* panel, const Stripe& part, float* out,
                        size_t out_stride);
    void multiply_rest(const Matrix& weights, float* out);

    const Isa& isa_;
    ThreadPool& pool_;
    const float* x_ = nullptr;
    size_t x_stride_ = 0;
    int tokens_ = 0, stripe_tokens_ = 1, columns_ = 0;
    bool is_quantized_[kInputForms] = {};
    Scratch inputs_[kInputForms], gated_, last_panel_, widened_;
};

}  // namespace makeway
