#include <bit>
#include <cmath>
#include <vector>

#include "check.h"
#include "product.h"
#include "reference.h"

namespace makeway {

void test_half_product(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    // One side at a time is longer than a task, so that emulators get through it.
    const int longer = seed % 3;
    const int rows = random.between(1, longer == 0 ? 2 * kHalfRows + 9 : 20);
    const int tokens = random.between(1, longer == 1 ? 2 * kHalfTokens + 9 : 14);
    const int columns = kMostLanes * random.between(1, longer == 2 ? 30 : 3);
    const int stride = columns + random.between(0, 3);
    const bool is_bfloat = random.one_in(2);
    std::vector<uint16_t> weights(rows * columns);
    std::vector<float> x(tokens * stride), out(tokens * rows, NAN);
    for (float& value : x) value = random.normal();
    for (uint16_t& bits : weights) {
        bits = is_bfloat ? std::bit_cast<uint32_t>(random.normal()) >> 16 : random.half(-6, 2);
    }
    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    Product(isa, pool).multiply({weights.data(), is_bfloat, rows, columns}, x.data(), stride,
                                tokens, out.data());
    for (int at = 0; at < tokens * rows; at++) {
        double sum = 0, size = 0;
        for (int column = 0; column < columns; column++) {
            const uint16_t bits = weights[at % rows * columns + column];
            const double weight =
                is_bfloat ? std::bit_cast<float>(uint32_t(bits) << 16) : from_half(bits);
            const double term = weight * x[at / rows * stride + column];
            sum += term, size += std::abs(term);
        }
        CHECK(std::abs(out[at] - sum) <= 1e-5 * size, "%s, seed %u: %g, not %g", isa.name, seed,
              out[at], sum);
    }
}

}  // namespace makeway
