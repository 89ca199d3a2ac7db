#include "thread_pool.h"

#include <chrono>

#include "check.h"

namespace makeway {

// Every piece runs once and before its job returns, however late or sleepy the threads are.
void test_thread_pool(unsigned seed) {
    Random random{std::mt19937(seed)};
    ThreadPool pool(random.between(1, 5));
    for (int round = 0; round < 4; round++) {
        const int threads = random.between(1, pool.size());
        const bool lent = random.one_in(2);
        pool.use(threads, lent);
        std::atomic<bool> over{false};
        std::vector<std::thread> helpers;
        // One of the threads that were promised may never come.
        for (int thread = 1 + random.one_in(3); lent && thread < threads; thread++) {
            helpers.emplace_back([&, thread] { pool.help(thread, over); });
        }
        for (int job = 0; job < 20; job++) {
            std::vector<int> runs(random.between(0, 40));
            std::vector<std::atomic<bool>> busy(threads);
            const int slow = random.one_in(10) ? random.between(0, 40) : -1;
            pool.run(int(runs.size()), [&](int piece, int thread) {
                CHECK(thread < threads && !busy[thread].exchange(true), "seed %u", seed);
                if (piece == slow) std::this_thread::sleep_for(std::chrono::milliseconds(1));
                if (piece % 8 == 0) std::this_thread::yield();
                runs[piece]++;
                busy[thread] = false;
            });
            for (const int count : runs) CHECK(count == 1, "seed %u: ran %d times", seed, count);
        }
        pool.dismiss(over);
        for (std::thread& helper : helpers) helper.join();
    }
}

}  // namespace makeway
