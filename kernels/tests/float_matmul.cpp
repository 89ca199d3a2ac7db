#include <bit>
#include <cmath>
#include <vector>

#include "check.h"
#include "matmul.h"
#include "reference.h"

namespace makeway {

void test_float_matmul(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    // One side at a time is longer than a task, so that emulators get through it.
    const int longer = seed % 3;
    const int rows = random.between(1, longer == 0 ? 2 * kFloatRows + 9 : 20);
    const int tokens = random.between(1, longer == 1 ? 2 * kFloatTokens + 9 : 14);
    const int columns = random.between(1, longer == 2 ? 480 : 48);
    const int stride = columns + random.between(0, 3);
    const auto form = FloatMatrix::Form(random.between(0, 2));
    std::vector<float> x(tokens * stride), out(tokens * rows, NAN), weights(rows * columns);
    std::vector<uint16_t> halves(weights.size());
    for (float& value : x) value = random.normal();
    for (size_t i = 0; i < weights.size(); i++) {
        weights[i] = random.normal();
        if (form == FloatMatrix::kFloat16) weights[i] = from_half(halves[i] = random.half(-6, 2));
        if (form != FloatMatrix::kBfloat16) continue;
        halves[i] = std::bit_cast<uint32_t>(weights[i]) >> 16;
        weights[i] = std::bit_cast<float>(uint32_t(halves[i]) << 16);
    }
    const bool is_wide = form == FloatMatrix::kFloat32;
    const void* data = is_wide ? static_cast<void*>(weights.data()) : halves.data();
    const FloatMatrix matrix{static_cast<const char*>(data), form, rows, columns,
                             size_t(columns) * (is_wide ? 4 : 2)};
    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    Matmul matmul(isa, pool);
    matmul.multiply(matrix, x.data(), stride, tokens, out.data());
    for (int at = 0; at < tokens * rows; at++) {
        double sum = 0, size = 0;
        for (int column = 0; column < columns; column++) {
            const double term =
                double(weights[at % rows * columns + column]) * x[at / rows * stride + column];
            sum += term, size += std::abs(term);
        }
        CHECK(std::abs(out[at] - sum) <= 1e-5 * size, "%s, seed %u: %g, not %g", isa.name, seed,
              out[at], sum);
    }

    // A token alone gets the same bits.
    float* token = &x[(tokens - 1) * stride];
    std::vector<float> alone(rows), without_first(rows);
    matmul.multiply(matrix, token, 0, 1, alone.data());
    CHECK(have_same_bits(alone.data(), &out[(tokens - 1) * rows], rows), "seed %u", seed);

    // Columns that are multiplied by 0 might as well be missing, as other texts are in pooling.
    const int skipped = random.between(0, columns - 1);
    std::fill_n(token, skipped, 0.f);
    matmul.multiply(matrix, token, 0, 1, alone.data());
    FloatMatrix narrower = matrix;
    narrower.data += skipped * (is_wide ? 4 : 2), narrower.columns -= skipped;
    matmul.multiply(narrower, token + skipped, 0, 1, without_first.data());
    CHECK(have_same_bits(alone.data(), without_first.data(), rows), "seed %u", seed);
}

}  // namespace makeway
