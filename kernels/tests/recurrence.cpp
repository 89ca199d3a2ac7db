#include <algorithm>
#include <cmath>
#include <numeric>

#include "check.h"
#include "convolution.h"
#include "state_moves.h"

namespace makeway {
namespace {

std::vector<float> noise(Random& random, size_t count, float spread = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = spread * random.normal();
    return values;
}

}  // namespace

void test_delta_rule(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    const int width = random.among({16, 32, 128}), heads = random.between(1, 3);
    const int tokens = random.among({1, 2, 9});
    const size_t stride = width + random.among({0, 48}), out_stride = heads * width;
    const std::vector<float> state = noise(random, width * width),
                             queries = noise(random, tokens * stride),
                             keys = noise(random, tokens * stride, 1 / std::sqrt(width)),
                             values = noise(random, tokens * stride);
    std::vector<float> log_decays = noise(random, tokens * heads), rates = log_decays;
    for (float& value : log_decays) value = -std::abs(value) * random.among({0, 1, 1, 200});
    for (float& rate : rates) rate = random.between(0, 100) / 100.f;
    const auto run = [&](int first, int count, const float* from, float* to, float* out) {
        isa.delta_rule({width, heads, count, &queries[first * stride], &keys[first * stride],
                        &values[first * stride], stride, stride, stride, &log_decays[first * heads],
                        &rates[first * heads], from, to, out + first * out_stride});
    };
    std::vector<float> new_state(state.size()), out(tokens * out_stride);
    run(0, tokens, state.data(), new_state.data(), out.data());

    for (int row = 0; row < width; row++) {
        std::vector<double> right(&state[row * width], &state[row * width] + width);
        for (int t = 0; t < tokens; t++) {
            const float *key = &keys[t * stride], *query = &queries[t * stride];
            for (double& value : right) value *= std::exp(log_decays[t * heads]);
            const double error =
                values[t * stride + row] - std::inner_product(key, key + width, right.begin(), 0.);
            for (int i = 0; i < width; i++) right[i] += rates[t * heads] * error * key[i];
            const double output =
                std::inner_product(query, query + width, right.begin(), 0.) / std::sqrt(width);
            CHECK(std::abs(out[t * out_stride + row] - output) < 2e-4, "seed %u, token %d", seed,
                  t);
        }
        for (int i = 0; i < width; i++)
            CHECK(std::abs(new_state[row * width + i] - right[i]) < 2e-4, "seed %u", seed);
    }

    // Tokens that come one by one, and change the state in place, give the same bits.
    std::vector<float> in_place = state, one_by_one(out.size());
    for (int t = 0; t < tokens; t++) run(t, 1, in_place.data(), in_place.data(), one_by_one.data());
    CHECK(in_place == new_state && one_by_one == out, "seed %u", seed);
}

void test_convolution(unsigned seed) {
    Random random{std::mt19937(seed)};
    const int channels = random.among({1, 37, 512, 1100}), taps = random.between(2, kMostTaps);
    const int tokens = random.among({1, 2, 11}), sequences = random.between(1, 3), past = taps - 1;
    const size_t history_stride = past * channels + random.among({0, 5});
    const size_t token_stride = channels + random.among({0, 3});
    const std::vector<float> history = noise(random, sequences * history_stride),
                             x = noise(random, sequences * tokens * token_stride),
                             weights = noise(random, channels * taps);
    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    std::vector<float> data(sequences * (past + tokens) * channels), new_history(history.size()),
        out(sequences * tokens * channels);
    const Windows windows(pool, data.data(), channels, taps, tokens, sequences);
    windows.fill(history.data(), history_stride, x.data(), token_stride, tokens * token_stride);
    windows.store_history(new_history.data(), history_stride);
    windows.convolve(weights.data(), out.data());

    for (int s = 0; s < sequences; s++) {
        for (int c = 0; c < channels; c++) {
            const size_t own = s * history_stride + c * past;
            std::vector<float> window(&history[own], &history[own] + past);
            for (int t = 0; t < tokens; t++) {
                window.push_back(x[(s * tokens + t) * token_stride + c]);
                const float right =
                    std::inner_product(window.end() - taps, window.end(), &weights[c * taps], 0.f);
                CHECK(out[(s * tokens + t) * channels + c] == right, "seed %u, token %d", seed, t);
            }
            CHECK(have_same_bits(&new_history[own], &window[tokens], past), "seed %u", seed);
        }
    }
}

// Sources are drawn freely, so that states swap rows, form cycles, are shared and start blank.
void test_state_moves(unsigned seed) {
    Random random{std::mt19937(seed)};
    const int rows = random.between(1, 9), first = random.between(0, rows - 1);
    const int count = random.between(1, rows - first), sequences = random.between(1, count);
    const int blank = random.one_in(2) ? first + random.between(0, count - 1) : -1;
    const size_t width = random.among({3, 4096, 9000});
    std::vector<int32_t> wanted;
    for (int i = 0; i < count; i++)
        wanted.push_back(random.one_in(3) ? first + i : random.between(0, rows - 1));
    const std::vector<float> before = noise(random, rows * width), zeros(width);
    std::vector<float> table = before;
    std::vector<int32_t> sources = wanted;
    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    const StateTable tables[] = {{reinterpret_cast<char*>(table.data()), width * sizeof(float)}};
    StateMoves(pool).run({first, sequences, sources, blank}, tables);

    for (int row = 0; row < rows; row++) {
        const int index = row - first;
        const bool is_moved = index >= 0 && index < count;
        const int origin = is_moved ? wanted[index] : row, now = is_moved ? sources[index] : row;
        const float* right = origin == blank ? zeros.data() : &before[origin * width];
        CHECK(have_same_bits(&table[now * width], right, width), "seed %u, row %d", seed, row);
        const bool is_overwritten_by_step = now >= first && now < first + sequences;
        CHECK(now == row || (index < sequences && !is_overwritten_by_step), "seed %u", seed);
    }
}

}  // namespace makeway
