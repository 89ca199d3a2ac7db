#include "matmul.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "check.h"
#include "experts.h"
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
            const uint16_t scale =
                layout.half_bytes == 2 ? random.half(-15, -5) : random.between(115, 125);
            if (shape.type == kIQ4_XS && i) continue;  // This one holds bits.
            std::memcpy(&bytes[start + layout.halves_at + 2 * i], &scale, layout.half_bytes);
        }
    }
    return bytes;
}

void fill_block(Random& random, float* x) {
    const float size = std::exp2(random.between(-8, 8)) * (1 + random.normal() / 8);
    const int kind = random.between(0, 7);
    for (int i = 0; i < kNarrowColumns; i++) {
        const float sign = random.one_in(2) ? 1 : -1;
        const float shapes[] = {0, 1, -1, sign, i % 16 < 2 ? 1.f : 0.f, 1 + random.normal() / 50};
        x[i] = size * (kind < 6 ? shapes[kind] : random.normal() * (random.one_in(50) ? 100 : 1));
    }
}

float unit_of(const NarrowInput& input, int) { return input.scale; }

// The largest share is 1, whatever factor the instruction set keeps the shares with.
float unit_of(const WideInput& input, int part) {
    const float largest = std::ranges::max(input.shares);
    return input.scale * (input.shares[part] / largest);
}

// Returns what a token's values are once they are quantized. A large value may coarsen only the 32
// columns that it lies in.
template <typename Input, InputForm form>
std::vector<double> quantized(const Isa& isa, const float* x, int columns, unsigned seed) {
    constexpr int kColumns = kInputLayouts[form].columns;
    std::vector<Input> inputs(columns / kColumns);
    isa.quantize[form](x, 0, 1, int(inputs.size()), inputs.data(), 1);
    std::vector<double> values;
    for (const Input& input : inputs) {
        for (int first = 0; first < kColumns; first += kNarrowColumns) {
            const float unit = unit_of(input, first / kNarrowColumns);
            float top = 0;
            for (int i = first; i < first + kNarrowColumns; i++, x++) {
                values.push_back(double(unit) * input.codes[i]);
                CHECK(std::abs(values.back() - *x) <= 0.501 * unit, "seed %u", seed);
                top = std::max(top, std::abs(*x));
            }
            CHECK(!top || unit <= top / (form == kWide ? 63 : 31), "seed %u: too coarse", seed);
        }
    }
    return values;
}

// A wide input's sums are rounded to 16 bits, which moves each offset's term by half a step.
double error_of_sums(const float* x, int columns) {
    double error = 0;
    for (int first = 0; first < columns; first += kWideColumns) {
        const auto [least, most] = std::minmax_element(x + first, x + first + kWideColumns);
        error += 16 * 0.5 * std::max(-*least, *most) / 127 / WideInput::kSumFactor;
    }
    return error;
}

}  // namespace

void test_matmul(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    const Type type = Type(seed % kTypes);
    const int tokens = random.between(1, random.among({2, 4, 16, 80, 512}));
    const int rows = random.between(1, tokens > 80 ? 40 : 130);
    const int most_blocks = kLayouts[type].columns == 32 ? 40 : 5;
    Matrix matrix{nullptr, type, rows, kLayouts[type].columns * random.between(1, most_blocks)};
    const int columns = matrix.columns, stride = columns + random.among({0, 1, 24});
    const std::vector<uint8_t> file = random_weights(random, matrix);
    std::vector<float> x(tokens * stride), out(tokens * rows, NAN);
    // A wide block has extreme codes all over only if its parts are alike.
    const int alike = kInputLayouts[matrix.input_form()].columns;
    for (int at = 0; at < tokens * columns; at += kNarrowColumns) {
        float* block = &x[at / columns * stride + at % columns];
        if (at % alike && at / columns % 2) {
            std::copy_n(block - kNarrowColumns, kNarrowColumns, block);
        } else {
            fill_block(random, block);
        }
    }
    const int spoilt = random.one_in(4) ? random.between(0, tokens - 1) : -1;
    if (spoilt >= 0)
        x[spoilt * stride + random.between(0, columns - 1)] = random.one_in(2) ? NAN : INFINITY;

    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    std::vector<uint8_t> packed = file, row(matrix.row_bytes());
    matrix.data = packed.data();
    pack(matrix, isa.packing, pool);
    Matmul matmul(isa, pool);
    matmul.set_input(x.data(), stride, tokens, columns);
    matmul.multiply(matrix, out.data());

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
            CHECK(!std::isfinite(out[t * rows]), "seed %u: a value that is no number got lost",
                  seed);
            continue;
        }
        const auto round = matrix.input_form() == kWide ? quantized<WideInput, kWide>
                                                        : quantized<NarrowInput, kNarrow>;
        const std::vector<double> values = round(isa, &x[t * stride], columns, seed);
        double size = 0;
        for (const double value : values) size += std::abs(value) * largest;
        const bool is_wide = matrix.input_form() == kWide;
        const double allowed =
            1e-6 * size + (is_wide ? largest * error_of_sums(&x[t * stride], columns) : 0);
        for (int r = 0; r < rows; r++) {
            double right = 0;
            for (int c = 0; c < columns; c++) right += weights[r * columns + c] * values[c];
            CHECK(std::abs(out[t * rows + r] - right) <= allowed,
                  "seed %u, %s, token %d, row %d: %g, not %g", seed, kLayouts[type].name, t, r,
                  out[t * rows + r], right);
        }
    }
    // A smaller step, on one thread, gives its tokens the same bits.
    pool.use(1);
    for (const int count : {1, 2, 3, random.between(4, 13)}) {
        if (count > tokens) break;
        const int first = random.between(0, tokens - count);
        std::vector<float> fewer(count * rows);
        matmul.set_input(&x[first * stride], stride, count, columns);
        matmul.multiply(matrix, fewer.data());
        for (int t = 0; t < count; t++) {
            CHECK(first + t == spoilt ||
                      have_same_bits(&fewer[t * rows], &out[(first + t) * rows], rows),
                  "seed %u, %s: %d tokens differ from %d", seed, kLayouts[type].name, count,
                  tokens);
        }
    }
    unpack(matrix, isa.packing, pool);
    CHECK(packed == file, "seed %u: unpacking doesn't give the file back", seed);
}

// A gated input must have the very bits that the three steps give, one after the other.
void test_gated_input(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    const int tokens = random.between(1, random.among({4, 20, 160, 300})), columns = 256;
    const Type down_type = Type(random.among({kQ8_0, kQ4_K}));
    const int hidden = kLayouts[down_type].columns * random.between(1, 3),
              rows = random.between(1, 40);
    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    Matrix matrices[] = {{nullptr, Type(seed % kTypes), hidden, columns},
                         {nullptr, Type(random.between(0, kTypes - 1)), hidden, columns},
                         {nullptr, down_type, rows, hidden}};
    std::vector<std::vector<uint8_t>> files;
    for (Matrix& matrix : matrices) {
        matrix.data = files.emplace_back(random_weights(random, matrix)).data();
        pack(matrix, isa.packing, pool);
    }
    const auto& [gate, up, down] = matrices;
    const RowOp::Kind activation = random.one_in(2) ? RowOp::kSwiglu : RowOp::kGeglu;
    std::vector<float> x(tokens * columns), gates(tokens * hidden), ups(gates);
    std::vector<float> right(tokens * rows), out(right);
    for (float& value : x) value = random.normal();

    Matmul matmul(isa, pool);
    matmul.set_input(x.data(), columns, tokens, columns);
    matmul.multiply(gate, gates.data()), matmul.multiply(up, ups.data());
    matmul.gate_input(gate, up, activation, down), matmul.multiply(down, out.data());
    const RowOp gating{
        activation, 1, 1, tokens * hidden, 0, gates.data(), gates.data(), ups.data(), 0, 0, 0, 0};
    isa.apply(&gating, 1, 0, 1);
    matmul.set_input(gates.data(), hidden, tokens, hidden);
    matmul.multiply(down, right.data());
    CHECK(out == right, "seed %u", seed);
}

// Each slot must get the very bits that its expert would give it alone.
void test_experts(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    const Type type = Type(seed % kTypes);
    const int experts = random.between(1, 6), rows = kMostPanelRows * random.between(1, 3);
    const int tokens = random.among({1, 2, 9, 60, 100}), slots = random.between(1, 3);
    const int inputs = random.among({1, slots}), columns = kLayouts[type].columns;
    Matrix matrix{nullptr, type, experts * rows, columns};
    std::vector<uint8_t> packed = random_weights(random, matrix);
    matrix.data = packed.data();
    ThreadPool pool(random.between(1, 3));
    pool.use(pool.size());
    pack(matrix, isa.packing, pool);
    std::vector<float> x(tokens * inputs * columns), out(tokens * slots * rows, NAN);
    for (size_t at = 0; at < x.size(); at += kNarrowColumns) fill_block(random, &x[at]);
    std::vector<int32_t> choices(tokens * 4);
    for (int32_t& choice : choices) choice = random.one_in(9) ? -1 : random.between(0, experts - 1);
    const ExpertProblem problem{experts,  tokens,          slots,  choices.data(), 4,
                                x.data(), size_t(columns), inputs, out.data()};
    CHECK(Experts(isa, pool).multiply(matrix, problem), "seed %u", seed);

    Matmul matmul(isa, pool);
    const auto choice_of = [&](int slot) { return choices[slot / slots * 4 + slot % slots]; };
    const auto input_of = [&](int slot) {
        return &x[(slot / slots * inputs + slot % slots % inputs) * columns];
    };
    for (int slot = 0; slot < tokens * slots; slot++) {
        const int choice = choice_of(slot);
        std::vector<float> right(rows);
        matmul.set_input(input_of(slot), 0, 1, columns);
        if (choice >= 0)
            matmul.multiply({matrix.data + choice * rows * matrix.row_bytes(), type, rows, columns},
                            right.data());
        CHECK(have_same_bits(&out[slot * rows], right.data(), rows), "seed %u, slot %d", seed,
              slot);
    }

    std::vector<float> floats(matrix.rows * columns);
    for (float& weight : floats) weight = random.normal();
    const auto float_expert = [&](int expert) {
        return FloatMatrix{reinterpret_cast<char*>(&floats[expert * rows * columns]),
                           FloatMatrix::kFloat32, rows, columns, columns * sizeof(float)};
    };
    CHECK(Experts(isa, pool).multiply(float_expert(0), problem), "seed %u", seed);
    for (int slot = 0; slot < tokens * slots; slot++) {
        std::vector<float> right(rows);
        if (choice_of(slot) >= 0)
            matmul.multiply(float_expert(choice_of(slot)), input_of(slot), 0, 1, right.data());
        CHECK(have_same_bits(&out[slot * rows], right.data(), rows), "seed %u, slot %d in floats",
              seed, slot);
    }
    choices[0] = experts;
    CHECK(!Experts(isa, pool).multiply(matrix, problem), "seed %u: a wrong expert went unnoticed",
          seed);
}

}  // namespace makeway
