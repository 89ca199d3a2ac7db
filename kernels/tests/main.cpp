// kernel_tests SEEDS: checks every instruction set that can run here, and prints their names.
#include "check.h"

int main(int count, char** arguments) {
    using namespace makeway;
    CHECK(count == 2, "Give the number of seeds.");
    const unsigned seeds = std::atoi(arguments[1]);
    for (unsigned seed = 0; seed < seeds; seed++)
        test_thread_pool(seed), test_convolution(seed), test_state_moves(seed);
    for (const Isa* const* isa = supported_isas(); *isa; isa++) {
        std::printf("%s\n", (*isa)->name);
        std::fflush(stdout);
        for (unsigned seed = 0; seed < seeds; seed++) {
            test_matmul(**isa, seed);
            test_gated_input(**isa, seed);
            test_float_matmul(**isa, seed);
            test_experts(**isa, seed);
            test_rows(**isa, seed);
            test_delta_rule(**isa, seed);
            test_attention(**isa, seed);
            if (seed % 10 == 0) test_long_attention(**isa, seed / 10);
        }
    }
}
