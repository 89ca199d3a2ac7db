#include <cmath>

#include "check.h"
#include "row_chain.h"

namespace makeway {
namespace {

// Computes one operation on all its rows, in doubles.
void reference(const RowOp& op, const float* base, std::vector<double>& memory) {
    const int half = op.width / 2;
    for (int row = 0; row < op.rows; row++) {
        for (int run = 0; run < op.runs; run++) {
            const double* a = &memory[op.a - base + row * op.a_stride + run * op.a_run_stride];
            const double* b = &memory[op.b - base + row * op.b_stride + run * op.b_run_stride];
            double squares = 0;
            for (int i = 0; i < op.width; i++) squares += a[i] * a[i];
            const auto rotated = [&](int i, int first, int second) {
                return i == first ? a[first] * b[first] - a[second] * b[second]
                                  : a[first] * b[second] + a[second] * b[first];
            };
            std::vector<double> out;
            for (int i = 0; i < op.width; i++) {
                const double by_kind[] = {
                    a[i] + b[i],
                    a[i] * b[i],
                    a[i] * op.constant,
                    a[i] / std::sqrt(squares / op.width + op.constant),
                    a[i] * b[i] / (1 + std::exp(-a[i])),
                    rotated(i, i & ~1, i | 1),
                    rotated(i, i % half, half + i % half),
                    a[i] * b[i] / 2 *
                        (1 + std::tanh(0.7978845608 * (a[i] + 0.044715 * std::pow(a[i], 3)))),
                };
                out.push_back(by_kind[op.kind]);
            }
            std::copy(out.begin(), out.end(),
                      &memory[op.out - base + (row * op.runs + run) * op.width]);
        }
    }
}

}  // namespace

// The tensors lie in a few regions, shifted at random, so a result often takes an input's place.
void test_rows(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    const int rows = random.among({1, 2, 7, 40}), region = 41 * 304;
    std::vector<float> memory(4 * region);
    for (float& value : memory) value = random.normal();
    std::vector<double> right(memory.begin(), memory.end());
    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    RowChain chain(isa, pool);
    const int width = random.among({32, 64, 96}), runs = random.between(1, 3);
    for (int count = 0; count < 4; count++) {
        const auto place = [&](int index) {
            return &memory[index % 4 * region + random.among({0, 0, 0, runs * width})];
        };
        const int first = random.between(0, 3);
        const size_t size = runs * width, a_stride = size + random.among({0, 0, 0, 16});
        RowOp op{RowOp::Kind((seed + count) % 8),
                 random.one_in(6) ? 1 : rows,
                 runs,
                 width,
                 0.5f,
                 place(first),
                 place(first + 1),
                 place(first + random.between(1, 3)),
                 a_stride,
                 size,
                 size_t(width),
                 size_t(width)};
        if (random.one_in(3)) op.b_stride = random.among({0, width}), op.b_run_stride = 0;
        if (random.one_in(4)) op.a = op.out, op.a_stride = size;
        if (op.a_stride > size && runs == 2) op.a_run_stride += 16;
        chain.add(op);
        reference(op, memory.data(), right);
    }
    chain.finish();
    for (size_t i = 0; i < memory.size(); i++) {
        CHECK(std::abs(memory[i] - right[i]) < 1e-3 + 1e-4 * std::abs(right[i]),
              "seed %u, value %zu: %g, not %g", seed, i, memory[i], right[i]);
    }

    // A row that is computed alone has the same bits as among others.
    const size_t size = runs * width;
    std::vector<float> a(rows * size), b(a), together(a), alone(size);
    for (size_t i = 0; i < a.size(); i++) a[i] = random.normal(), b[i] = random.normal();
    RowOp op{RowOp::Kind(seed % 8), rows,         runs,     width, 0.5f,
             together.data(),       a.data(),     b.data(), size,  size,
             size_t(width),         size_t(width)};
    chain.add(op), chain.finish();
    const size_t row = random.between(0, rows - 1) * size;
    op.rows = 1, op.out = alone.data(), op.a += row, op.b += row;
    chain.add(op), chain.finish();
    CHECK(have_same_bits(alone.data(), &together[row], size), "seed %u", seed);

    float gates[32] = {1e30f, -1e30f, 200, -200, NAN}, ones[32];
    std::fill_n(ones, 32, 1.f);
    chain.add({RowOp::kSwiglu, 1, 1, 32, 0, gates, gates, ones, 32, 32, 32, 32});
    chain.finish();
    CHECK(gates[0] == 1e30f && std::abs(gates[1]) < 1e-6 && gates[2] == 200 &&
              std::abs(gates[3]) < 1e-6 && std::isnan(gates[4]),
          "extreme gates give %g, %g, %g, %g", gates[0], gates[1], gates[2], gates[3]);
}

}  // namespace makeway
