#include "experts.h"

#include <algorithm>
#include <utility>

namespace makeway {

bool Experts::sort(const ExpertProblem& problem, size_t rows) {
    const int slots = problem.tokens * problem.slots;
    const auto choice = [&](int slot) {
        return problem
            .choices[slot / problem.slots * problem.choices_stride + slot % problem.slots];
    };
    ends_.assign(problem.experts, 0);
    for (int slot = 0; slot < slots; slot++) {
        if (choice(slot) >= problem.experts) return false;
        if (choice(slot) >= 0) {
            ends_[choice(slot)]++;
        } else {
            std::fill_n(problem.out + size_t(slot) * rows, rows, 0.f);
        }
    }
    stripes_.clear();
    for (int expert = 0, start = 0; expert < problem.experts; expert++) {
        const int tokens = std::exchange(ends_[expert], start);
        for (int done = 0; done < tokens; done += kStripeTokens)
            stripes_.push_back({expert, start + done, std::min(kStripeTokens, tokens - done)});
        start += tokens;
    }
    sorted_.resize(slots);
    for (int slot = 0; slot < slots; slot++) {
        if (choice(slot) >= 0) sorted_[ends_[choice(slot)]++] = slot;
    }
    return true;
}

const float* Experts::input_of(const ExpertProblem& problem, int sorted_index) const {
    const int slot = sorted_[sorted_index];
    const size_t input = slot / problem.slots * problem.inputs + slot % problem.inputs;
    return problem.x + input * problem.x_stride;
}

void Experts::scatter(const Stripe& stripe, const float* results, int width, float* out,
                      size_t out_stride) const {
    for (int t = 0; t < stripe.tokens; t++)
        std::copy_n(results + t * width, width, out + sorted_[stripe.first + t] * out_stride);
}

bool Experts::multiply(const FloatMatrix& first, const ExpertProblem& problem) {
    if (!sort(problem, first.rows)) return false;
    const size_t columns = first.columns;
    inputs_.reserve(sizeof(float) * columns * sorted_.size());
    pool_.run(int(stripes_.size()), [&](int index, int) {
        const Stripe& stripe = stripes_[index];
        for (int at = stripe.first; at < stripe.first + stripe.tokens; at++)
            std::copy_n(input_of(problem, at), columns, inputs_.part<float>() + at * columns);
    });

    const int runs = ceil_div(first.rows, kFloatRows);
    widened_.reserve(sizeof(float) * kFloatScratch, pool_.size());
    results_.reserve(sizeof(float) * kStripeTokens * kFloatRows, pool_.size());
    pool_.run(int(stripes_.size()) * runs, [&](int piece, int thread) {
        const Stripe& stripe = stripes_[piece / runs];
        const int row = piece % runs * kFloatRows;
        FloatMatrix part = first;
        part.data += (size_t(stripe.expert) * first.rows + row) * first.row_stride;
        part.rows = std::min(kFloatRows, first.rows - row);
        float* results = results_.part<float>(thread);
        isa_.multiply_floats({part, inputs_.part<float>() + stripe.first * columns, columns,
                              stripe.tokens, results, size_t(part.rows),
                              widened_.part<float>(thread)});
        scatter(stripe, results, part.rows, problem.out + row, first.rows);
    });
    return true;
}

bool Experts::multiply(const Matrix& weights, const ExpertProblem& problem) {
    const size_t rows = weights.rows / problem.experts;
    if (!sort(problem, rows)) return false;
    const InputForm form = weights.input_form();
    const InputLayout layout = kInputLayouts[form];
    inputs_.reserve(input_bytes(form, weights.columns) * sorted_.size());
    const auto inputs_of = [&](const Stripe& stripe) {
        return inputs_.part<char>() + input_bytes(form, weights.columns) * stripe.first;
    };
    pool_.run(int(stripes_.size()), [&](int index, int) {
        const Stripe& stripe = stripes_[index];
        for (int t = 0; t < stripe.tokens; t++) {
            isa_.quantize[form](input_of(problem, stripe.first + t), 0, 1,
                                weights.columns / layout.columns,
                                inputs_of(stripe) + t * layout.bytes, stripe.tokens);
        }
    });

    const int width = isa_.packing.panel_rows, panels = int(rows) / width;
    const int pieces = ceil_div(panels, kMostStreams);
    pool_.run(int(stripes_.size()) * pieces, [&](int piece, int) {
        const Stripe& stripe = stripes_[piece / pieces];
        const uint8_t* expert = weights.data + stripe.expert * rows * weights.row_bytes();
        alignas(64) float results[kMostStreams][kStripeTokens * kMostPanelRows];
        MatmulTask task{{},           {}, size_t(width), 0, weights.columns, inputs_of(stripe),
                        stripe.tokens};
        for (int panel = piece % pieces; panel < panels; panel += pieces, task.panel_count++) {
            task.panels[task.panel_count] = expert + panel * width * weights.row_bytes();
            task.out[task.panel_count] = results[task.panel_count];
        }
        isa_.multiply[weights.type](task);
        for (int stream = 0; stream < task.panel_count; stream++) {
            float* out = problem.out + (piece % pieces + stream * pieces) * width;
            scatter(stripe, results[stream], width, out, rows);
        }
    });
    return true;
}

}  // namespace makeway
