// Shares the pieces of a job among threads. A job never waits for a thread that has not joined it,
// so a thread that has lost its core delays only the piece that it holds.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace makeway {

// Threads wait here for a condition. They spin for a moment, and then give up their core.
class Signal {
  public:
    template <typename Condition>
    void wait(int spin_microseconds, Condition is_met);
    // Call this after changing the condition.
    void notify();

  private:
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable changed_;
};

// Lets another thread stop the work between two pieces. While `closed` is set, `wait` is called.
// `wait` returns true when the work may go on, or false when the work must end.
struct Gate {
    const bool* closed = nullptr;
    bool (*wait)() = nullptr;

    bool pass() const { return !closed || !__atomic_load_n(closed, __ATOMIC_RELAXED) || wait(); }
};

// Thread 0 is the one that calls `run`. The others are the pool's own, or are lent to it.
class ThreadPool {
  public:
    explicit ThreadPool(int size, Gate gate = {});
    ~ThreadPool();

    int size() const { return int(shares_.size()); }

    // Shares later jobs among this many threads. If they are `lent`, the pool starts no threads.
    void use(int threads, bool lent = false);

    // Calls `work(piece, thread)` once for each piece. `work` must not throw.
    template <typename Work>
    void run(int pieces, const Work& work) {
        run_job(pieces, &work, [](const void* erased, int piece, int thread) {
            (*static_cast<const Work*>(erased))(piece, thread);
        });
    }

    // A lent thread takes pieces until `over` is set by `dismiss`.
    void help(int thread, const std::atomic<bool>& over);
    void dismiss(std::atomic<bool>& over);

  private:
    using Call = void (*)(const void* work, int piece, int thread);

    // A thread starts on neighbouring pieces of its own, and then takes what others have left.
    struct alignas(128) Share {
        std::atomic<int> next{0};
        int end = 0;
    };

    void run_job(int pieces, const void* work, Call call);
    void take_pieces(int thread);
    void stop_own_threads();

    std::vector<Share> shares_;
    const Gate gate_;
    std::vector<std::thread> own_;
    std::atomic<bool> own_are_dismissed_{false};
    int threads_ = 1;
    Signal job_opened_, helpers_left_;

    // This is odd while a job may be joined. The job's fields change only while no helper is
    // inside.
    alignas(128) std::atomic<uint64_t> phase_{0};
    const void* work_ = nullptr;
    Call call_ = nullptr;
    int job_threads_ = 1;
    alignas(128) std::atomic<int> inside_{0};
};

}  // namespace makeway
