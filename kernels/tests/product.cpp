#include "product.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "check.h"
#include "reference.h"

namespace makeway {
namespace {

// Extreme codes are what would overflow a short sum.
std::vector<uint8_t> random_weights(Random& random, const Matrix& shape) {
    const Layout layout = kLayouts[shape.type];
    std::vector<uint8_t> bytes(shape.rows * shape.row_bytes());
    for (size_t start = 0; start < bytes.size(); start += layout.bytes) {
        const int extreme = random.one_in(3) ? random.among({0, 0x7f, 0x80, 0xff}) : -1;
        for (int i = 0; i < layout.bytes; i++)
            bytes[start + i] = extreme < 0 ? random.bits() : extreme;
        for (int i = 0; i < layout.halves; i++) {
            const uint16_t scale = random.half(-15, -5);
            std::memcpy(&bytes[start + layout.halves_at + 2 * i], &scale, 2);
        }
    }
    return bytes;
}

void fill_block(Random& random, float* x) {
    const float size = std::exp2(random.between(-8, 8)) * (1 + random.normal() / 8);
    const int kind = random.between(0, 7);
    for (int i = 0; i < kInputColumns; i++) {
        const float sign = random.one_in(2) ? 1 : -1;
        const float shapes[] = {0, 1, -1, sign, i % 16 < 2 ? 1.f : 0.f, 1 + random.normal() / 50};
        x[i] = size * (kind < 6 ? shapes[kind] : random.normal() * (random.one_in(50) ? 100 : 1));
    }
}

// What a token's values are once they are quantized.
std::vector<double> quantized(const Isa& isa, const float* x, int columns, unsigned seed) {
    std::vector<Input> inputs(columns / kInputColumns);
    isa.quantize(x, 0, 1, int(inputs.size()), inputs.data(), 1);
    std::vector<double> values;
    for (const Input& input : inputs) {
        float top = 0;
        for (int i = 0; i < kInputColumns; i++, x++) {
            values.push_back(double(input.scale) * input.codes[i]);
            CHECK(std::abs(values.back() - *x) <= 0.501 * input.scale, "seed %u", seed);
            top = std::max(top, std::abs(*x));
        }
        CHECK(input.scale <= top / 31, "seed %u: too coarse", seed);
    }
    return values;
}

}  // namespace

void test_product(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    const Type type = Type(seed % kTypes);
    const int tokens = random.between(1, random.among({2, 4, 16, 80, 512}));
    const int rows = random.between(1, tokens > 80 ? 40 : 130);
    const int most_blocks = kLayouts[type].columns == 32 ? 20 : 3;
    Matrix matrix{nullptr, type, rows, kLayouts[type].columns * random.between(1, most_blocks)};
    const int columns = matrix.columns, stride = columns + random.among({0, 1, 24});
    const std::vector<uint8_t> file = random_weights(random, matrix);
    std::vector<float> x(tokens * stride), out(tokens * rows, NAN);
    for (int at = 0; at < tokens * columns; at += kInputColumns) {
        fill_block(random, &x[at / columns * stride + at % columns]);
    }
    const int spoilt = random.one_in(4) ? random.between(0, tokens - 1) : -1;
    if (spoilt >= 0)
        x[spoilt * stride + random.between(0, columns - 1)] = random.one_in(2) ? NAN : INFINITY;

    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    std::vector<uint8_t> packed = file, row(matrix.row_bytes());
    matrix.data = packed.data();
    pack(matrix, isa.packing, pool);
    Product product(isa, pool);
    product.set_input(x.data(), stride, tokens, columns);
    product.multiply(matrix, out.data());

    std::vector<double> weights(rows * columns);
    for (int r = 0; r < rows; r++) {
        read_row(matrix, isa.packing, r, row.data());
        CHECK(std::equal(row.begin(), row.end(), &file[r * row.size()]), "seed %u, row %d", seed,
              r);
        for (int c = 0; c < columns; c++) weights[r * columns + c] = weight_at(type, row.data(), c);
    }
    const double largest =
        std::abs(std::ranges::max(weights, {}, [](double w) { return std::abs(w); }));
    for (int t = 0; t < tokens; t++) {
        if (t == spoilt) {
            CHECK(std::isnan(out[t * rows]), "seed %u: a value that is no number got lost", seed);
            continue;
        }
        const std::vector<double> values = quantized(isa, &x[t * stride], columns, seed);
        double size = 0;
        for (const double value : values) size += std::abs(value) * largest;
        for (int r = 0; r < rows; r++) {
            double right = 0;
            for (int c = 0; c < columns; c++) right += weights[r * columns + c] * values[c];
            CHECK(std::abs(out[t * rows + r] - right) <= 1e-6 * size,
                  "seed %u, %s, token %d, row %d: %g, not %g", seed, kLayouts[type].name, t, r,
                  out[t * rows + r], right);
        }
    }
    unpack(matrix, isa.packing, pool);
    CHECK(packed == file, "seed %u: unpacking doesn't give the file back", seed);
}

}  // namespace makeway
