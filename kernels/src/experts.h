// Multiplies tokens with the experts that a router chose. Tokens are sorted by expert, so that each
// expert's weights are read once for all its tokens.
#pragma once

#include <vector>

#include "isa.h"
#include "packing.h"
#include "scratch.h"

namespace makeway {

// Each token has `slots` slots. A slot has one chosen expert and one row of results.
struct ExpertProblem {
    int experts, tokens, slots;
    // These are the slots' experts. A slot whose choice is negative gets zeros.
    const int32_t* choices;
    size_t choices_stride;
    // Slot `s` reads a token's input `s % inputs`. The stride counts floats.
    const float* x;
    size_t x_stride;
    int inputs;
    float* out;
};

class Experts {
  public:
    Experts(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool) {}

    // `weights` has all experts, one below another, and each expert's rows fill whole panels.
    // Returns false if a choice is beyond the last expert.
    bool multiply(const Matrix& weights, const ExpertProblem& problem);

    // `first` is the first expert, and the other experts follow it in memory.
    bool multiply(const FloatMatrix& first, const ExpertProblem& problem);

  private:
    // A stripe is a run of the slots in `sorted_` that all have the same expert.
    struct Stripe {
        int expert, first, tokens;
    };

    bool sort(const ExpertProblem& problem, size_t rows);
    const float* input_of(const ExpertProblem& problem, int sorted_index) const;
    void scatter(const Stripe& stripe, const float* results, int width, float* out,
                 size_t out_stride) const;

    const Isa& isa_;
    ThreadPool& pool_;
    // `sorted_` has the slots of all tokens, ordered by expert. `ends_` has each expert's end in
    // it.
    std::vector<int> sorted_, ends_;
    std::vector<Stripe> stripes_;
    Scratch inputs_, widened_, results_;
};

}  // namespace makeway
