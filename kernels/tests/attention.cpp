#include "attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check.h"
#include "reference.h"

namespace makeway {
namespace {

constexpr uint16_t kHidden = 0xfc00, kNotANumber = 0x7e00;

// This lists the cells that each token sees.
using Sight = std::vector<std::vector<int>>;

// Makes up a step of sequences that share a prefix, and each have a separate past.
Sight sequences(Random& random, int tokens, int& cells) {
    const int prefix = random.among({0, 5, 70, 300}), window = random.among({1000, 1000, 7, 100});
    const bool both_ways = random.one_in(4);
    const int longest = random.among({1, 8, tokens}), deepest = tokens < 8 ? 900 : 40;
    Sight sight;
    for (cells = prefix; int(sight.size()) < tokens;) {
        const int length = std::min(tokens - int(sight.size()), random.between(1, longest));
        const int shared = random.one_in(3) ? random.between(0, prefix) : prefix;
        std::vector<int> own(shared + random.between(0, deepest) + length);
        for (size_t i = 0; i < own.size(); i++) own[i] = int(i) < shared ? i : cells++;
        for (int end = int(own.size()) - length + 1; end <= int(own.size()); end++) {
            sight.emplace_back(own.begin() + std::max(0, end - window),
                               both_ways ? own.end() : own.begin() + end);
        }
    }
    return sight;
}

// Makes up a step without any pattern, in which some tokens see nothing.
Sight scattered(Random& random, int tokens, int& cells) {
    cells = random.between(1, 200);
    Sight sight(tokens);
    for (auto& seen : sight) {
        const int rarity = random.among({1, 2, 30, 100'000});
        for (int cell = 0; cell < cells; cell++) {
            if (random.one_in(rarity)) seen.push_back(cell);
        }
    }
    return sight;
}

// Builds a mask in either of ggml's forms: over the whole pool, or over a list of cells for each
// slice.
struct MaskData {
    std::vector<uint16_t> values;
    std::vector<int32_t> cells;
    Mask mask;

    MaskData(Random& random, const Sight& sight, int slices, int pool) {
        const int tokens = int(sight.size()), each = tokens / slices, columns = pool + 3;
        const bool listed = slices > 1 || random.one_in(2);
        values.assign(tokens * columns, kHidden);
        for (int slice = 0; slice < slices; slice++) {
            std::vector<int> column_of(columns);
            std::iota(column_of.begin(), column_of.end(), 0);
            if (listed) std::ranges::shuffle(column_of, random.bits);
            cells.resize((slice + 1) * columns, -1);
            for (int token = slice * each; token < (slice + 1) * each; token++) {
                for (const int cell : sight[token]) {
                    values[token * columns + column_of[cell]] = 0;
                    cells[slice * columns + column_of[cell]] = cell;
                }
            }
        }
        mask = {values.data(),
                size_t(columns),
                size_t(columns * each),
                listed ? columns : pool,
                each,
                slices,
                listed ? cells.data() : nullptr,
                size_t(columns),
                pool};
    }
};

// Returns a row's size in 16-bit words. A quantized block has its scale in its first word.
int size_of(Cache::Form form, int width) {
    return form == Cache::kFloat16 ? width : width / 32 * (form == Cache::kBlocksOf8Bits ? 17 : 9);
}

// Cells that nobody sees hold values that would spoil any result.
std::vector<uint16_t> random_cache(Random& random, const Sight& sight, int pool, Cache::Form form,
                                   int width) {
    const int size = size_of(form, width), small = form == Cache::kBlocksOf8Bits ? -6 : -2;
    std::vector<uint16_t> cache(pool * size, kNotANumber);
    for (const auto& seen : sight) {
        for (const int cell : seen) {
            if (cache[cell * size] != kNotANumber) continue;
            for (int i = 0; i < size; i++) {
                cache[cell * size + i] = form == Cache::kFloat16 ? random.half(-4, 1)
                                         : i % size_of(form, 32) ? random.bits()
                                                                 : random.half(small - 2, small);
            }
        }
    }
    return cache;
}

std::vector<double> reference(const AttentionProblem& problem, const float* query, int head,
                              const std::vector<int>& seen) {
    static const auto halves = [] {
        std::vector<double> table;
        for (int bits = 0; bits < 65536; bits++) table.push_back(from_half(bits));
        return table;
    }();
    const auto read = [&](const Cache& cache, int cell, int i) {
        const int kv_head = head / (problem.heads / problem.kv_heads);
        const char* row = cache.data + cell * cache.cell_stride + kv_head * cache.head_stride;
        if (cache.form == Cache::kFloat16) return halves[reinterpret_cast<const uint16_t*>(row)[i]];
        return weight_at(cache.form == Cache::kBlocksOf8Bits ? kQ8_0 : kQ4_0,
                         reinterpret_cast<const uint8_t*>(row), i);
    };
    std::vector<double> out(problem.values.width);
    double total = problem.sinks ? std::exp(double(problem.sinks[head])) : 0;
    for (const int cell : seen) {
        double score = 0;
        for (int i = 0; i < problem.keys.width; i++)
            score += query[i] * read(problem.keys, cell, i);
        score *= problem.scale;
        if (problem.soft_cap) score = problem.soft_cap * std::tanh(score / problem.soft_cap);
        const double weight = std::exp(score);
        total += weight;
        for (size_t i = 0; i < out.size(); i++) out[i] += weight * read(problem.values, cell, i);
    }
    for (double& value : out) value = total ? value / total : 0;
    return out;
}

void attend(const Isa& isa, Random& random, const AttentionProblem& problem, const Mask& mask) {
    ThreadPool pool(random.between(1, 4));
    pool.use(random.between(1, pool.size()));
    Visibility visibility;
    CHECK(visibility.read(mask, random.among({5, 64, 64}), pool), "The mask has no bias.");
    Attention(isa, pool).run(problem, visibility);
}

// Copies some cells of a cache to new places. The other cells would spoil any result.
std::vector<char> moved(const Cache& cache, const std::vector<int>& from,
                        const std::vector<int>& to, int pool) {
    std::vector<char> bytes(pool * cache.cell_stride, char(0x7e));
    for (size_t i = 0; i < from.size(); i++) {
        std::copy_n(cache.data + from[i] * cache.cell_stride, cache.cell_stride,
                    &bytes[to[i] * cache.cell_stride]);
    }
    return bytes;
}

// Returns a token's result in a step by itself, with its cells in other places and in another
// order.
std::vector<float> attend_alone(const Isa& isa, Random& random, AttentionProblem problem, int token,
                                const std::vector<int>& seen) {
    const int pool = int(seen.size()) + 9;
    std::vector<int> places(pool);
    std::iota(places.begin(), places.end(), 0);
    std::ranges::shuffle(places, random.bits);
    places.resize(seen.size());
    const auto keys = moved(problem.keys, seen, places, pool);
    const auto values = moved(problem.values, seen, places, pool);
    std::vector<float> out(problem.heads * problem.values.width, NAN);
    problem.keys.data = keys.data(), problem.values.data = values.data();
    problem.queries += token * problem.token_stride, problem.slice_tokens = 1;
    problem.out = out.data();
    attend(isa, random, problem, MaskData(random, {places}, 1, pool).mask);
    return out;
}

}  // namespace

void test_attention(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    const int slices = random.among({1, 1, 1, 2, 16});
    const int each = random.between(1, std::max(1, random.among({1, 4, 20, 150}) / slices));
    const int tokens = slices * each, kv_heads = random.between(1, tokens > 20 ? 2 : 5);
    const int heads = kv_heads * random.among({1, 1, 2, 3, tokens > 20 ? 4 : 8});
    const int key_width = random.among({16, 32, 64, 64, 80, 96, 128, 192, 256});
    const int width = random.one_in(5) ? random.among({48, 128}) : key_width;

    int used;
    Sight sight = (random.one_in(4) ? scattered : sequences)(random, tokens, used);
    std::vector<int> places(used + random.between(0, 50));
    std::iota(places.begin(), places.end(), 0);
    if (random.one_in(2)) std::ranges::shuffle(places, random.bits);
    for (auto& seen : sight)
        std::ranges::transform(seen, seen.begin(), [&](int c) { return places[c]; });
    const int pool_cells = int(places.size());
    MaskData mask(random, sight, slices, pool_cells);
    const bool is_quantized = key_width % 32 == 0 && width % 32 == 0 && tokens < 20 && seed % 2;
    const auto key_form = Cache::Form(is_quantized ? random.between(1, 2) : 0);
    const auto form = Cache::Form(is_quantized ? random.between(0, 2) : 0);
    auto keys = random_cache(random, sight, pool_cells, key_form, kv_heads * key_width);
    auto values = random_cache(random, sight, pool_cells, form, kv_heads * width);
    const auto cache = [&](const std::vector<uint16_t>& data, Cache::Form own, int own_width) {
        const size_t bytes = 2 * size_of(own, own_width);
        return Cache{reinterpret_cast<const char*>(data.data()), kv_heads * bytes, bytes, own_width,
                     own};
    };
    std::vector<float> queries(tokens * heads * key_width), sinks(heads),
        out(tokens * heads * width, NAN);
    for (float& value : queries) value = random.normal();
    for (float& value : sinks) value = 4 * random.normal();
    const int sharpness = random.among({1, 1, 5, 30});
    const AttentionProblem problem{
        .queries = queries.data(),
        .token_stride = size_t(heads * key_width),
        .head_stride = size_t(key_width),
        .slice_stride = size_t(each * heads * key_width),
        .slice_tokens = each,
        .keys = cache(keys, key_form, key_width),
        .values = cache(values, form, width),
        .heads = heads,
        .kv_heads = kv_heads,
        .scale = sharpness / std::sqrt(float(key_width)),
        .soft_cap = float(random.among({0, 0, 2, 50})),
        .sinks = random.one_in(3) ? sinks.data() : nullptr,
        .out = out.data(),
    };

    attend(isa, random, problem, mask.mask);
    // Queries and keys are rounded to 16 bits, which moves a score in proportion to its size.
    // Values are rounded to 12 bits.
    const double tolerance = 7e-4 + sharpness * (5e-4 + key_width * 5e-6);
    for (int query = 0; query < tokens * heads; query++) {
        const auto right =
            reference(problem, &queries[query * key_width], query % heads, sight[query / heads]);
        for (int i = 0; i < width; i++) {
            CHECK(std::abs(out[query * width + i] - right[i]) < tolerance,
                  "seed %u, query %d: %g, not %g", seed, query, out[query * width + i], right[i]);
        }
    }

    const size_t row = heads * width;
    const int chosen = random.between(0, tokens - 1);
    for (const int token : {0, chosen, tokens - 1}) {
        const auto alone = attend_alone(isa, random, problem, token, sight[token]);
        CHECK(have_same_bits(alone.data(), &out[token * row], row), "seed %u, token %d", seed,
              token);
    }

    // A NaN spoils the first head of the tokens that meet it, and changes no other token.
    if (!sight[chosen].empty() && seed % 4 < 2) {
        const std::vector<float> clean = out;
        const int place = random.between(0, 2), cell = sight[chosen].back();
        if (place == 0) queries[chosen * heads * key_width] = NAN;
        if (place == 1) keys[cell * problem.keys.cell_stride / 2] = kNotANumber;
        if (place == 2) values[cell * problem.values.cell_stride / 2] = kNotANumber;
        attend(isa, random, problem, mask.mask);
        for (int token = 0; token < tokens; token++) {
            const bool meets = place ? std::ranges::count(sight[token], cell) : token == chosen;
            CHECK(meets ? std::isnan(out[token * row])
                        : have_same_bits(&clean[token * row], &out[token * row], row),
                  "seed %u, token %d", seed, token);
        }
    }

    mask.values[chosen * mask.mask.token_stride] = random.half(-2, 2);
    ThreadPool pool(1);
    CHECK(!Visibility().read(mask.mask, 64, pool), "seed %u: a bias went unnoticed", seed);
}

// Tests many cells that all pull one way. Where their scores are alike, 32-bit sums would overflow.
// Where the first cell stands out, each other cell's weight is below one unit, but together they
// matter.
void test_long_attention(const Isa& isa, unsigned seed) {
    Random random{std::mt19937(seed)};
    constexpr int kCells = 20'000, kWidth = 16;
    constexpr uint16_t kOne = 0x3c00, kMinusOne = 0xbc00, kTwelve = 0x4a00;
    std::vector<uint16_t> keys(kCells * kWidth), values(kCells * kWidth, kOne);
    for (uint16_t& key : keys) key = random.half(-9, -5);
    if (seed % 2 == 0) keys[0] = kTwelve, std::fill_n(values.begin(), kWidth, kMinusOne);
    const auto cache = [](const std::vector<uint16_t>& data) {
        return Cache{reinterpret_cast<const char*>(data.data()), 2 * kWidth, 0, kWidth};
    };
    std::vector<float> query(kWidth, 1), out(kWidth);
    const AttentionProblem problem{
        query.data(), 0, 0, 0, 1, cache(keys), cache(values), 1, 1, 1, 0, nullptr, out.data()};
    std::vector<int> seen(kCells);
    std::iota(seen.begin(), seen.end(), 0);
    attend(isa, random, problem, MaskData(random, {seen}, 1, kCells).mask);
    const double right = reference(problem, query.data(), 0, seen)[0];
    CHECK(std::abs(out[0] - right) < 8e-3, "seed %u: %g, not %g", seed, out[0], right);
    CHECK(have_same_bits(attend_alone(isa, random, problem, 0, seen).data(), out.data(), kWidth),
          "seed %u", seed);
}

}  // namespace makeway
