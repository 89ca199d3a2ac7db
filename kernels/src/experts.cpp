#include "experts.h"

#include <algorithm>
#include <utility>

namespace makeway {

bool Experts::sort(const ExpertProblem& problem) {
    const int slots = problem.tokens * problem.slots, rows = problem.weights.rows / problem.experts;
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

bool Experts::multiply(const ExpertProblem& problem) {
    if (!sort(problem)) return false;
    const Matrix& weights = problem.weights;
    const size_t blocks = weights.columns / kInputColumns, rows = weights.rows / problem.experts;
    inputs_.reserve(sizeof(Input) * blocks * sorted_.size());
    const auto inputs_of = [&](const Stripe& stripe) {
        return inputs_.part<Input>() + blocks * stripe.first;
    };
    pool_.run(int(stripes_.size()), [&](int index, int) {
        const Stripe& stripe = stripes_[index];
        for (int t = 0; t < stripe.tokens; t++) {
            const int slot = sorted_[stripe.first + t];
            const size_t input = slot / problem.slots * problem.inputs + slot % problem.inputs;
            isa_.quantize(problem.x + input * problem.x_stride, 0, 1, int(blocks),
                          inputs_of(stripe) + t, stripe.tokens);
        }
    });

    const int width = isa_.packing.panel_rows, panels = int(rows) / width;
    const int pieces = ceil_div(panels, kMostStreams);
    pool_.run(int(stripes_.size()) * pieces, [&](int piece, int) {
        const Stripe& stripe = stripes_[piece / pieces];
        const uint8_t* expert = weights.data + stripe.expert * rows * weights.row_bytes();
        alignas(64) float results[kMostStreams][kStripeTokens * kMostPanelRows];
        ProductTask task{{},           {}, size_t(width), 0, weights.columns, inputs_of(stripe),
                         stripe.tokens};
        for (int panel = piece % pieces; panel < panels; panel += pieces, task.panel_count++) {
            task.panels[task.panel_count] = expert + panel * width * weights.row_bytes();
            task.out[task.panel_count] = results[task.panel_count];
        }
        isa_.multiply[weights.type](task);
        for (int stream = 0; stream < task.panel_count; stream++) {
            float* out = problem.out + (piece % pieces + stream * pieces) * width;
            for (int t = 0; t < stripe.tokens; t++)
                std::copy_n(results[stream] + t * width, width,
                            out + sorted_[stripe.first + t] * rows);
        }
    });
    return true;
}

}  // namespace makeway
