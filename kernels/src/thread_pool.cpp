#include "thread_pool.h"

#include <algorithm>
#include <chrono>

namespace makeway {
namespace {

// Threads spin for longer than the gaps within a step, since waking takes tens of microseconds.
constexpr int kSpinMicroseconds = 300;

void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
}

}  // namespace

template <typename Condition>
void Signal::wait(int spin_microseconds, Condition is_met) {
    if (is_met()) return;
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::microseconds(spin_microseconds);
    do {
        for (int spin = 0; spin < 64; spin++) {
            if (is_met()) return;
            pause();
        }
    } while (Clock::now() < deadline);
    std::unique_lock lock(mutex_);
    sleepers_++;
    changed_.wait(lock, is_met);
    sleepers_--;
}

void Signal::notify() {
    if (!sleepers_) return;
    // A thread that has counted itself holds the mutex until it really sleeps.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
}

ThreadPool::ThreadPool(int size, Gate gate) : shares_(size), gate_(gate) {}

ThreadPool::~ThreadPool() { stop_own_threads(); }

void ThreadPool::use(int threads, bool lent) {
    threads_ = std::min(threads, size());
    const size_t wanted = lent ? 0 : threads_ - 1;
    if (own_.size() > wanted) stop_own_threads();
    while (own_.size() < wanted) {
        own_.emplace_back(
            [this, thread = int(own_.size()) + 1] { help(thread, own_are_dismissed_); });
    }
}

void ThreadPool::help(int thread, const std::atomic<bool>& over) {
    for (uint64_t joined = 0;;) {
        uint64_t phase = 0;
        job_opened_.wait(kSpinMicroseconds, [&] {
            phase = phase_;
            return (phase % 2 && phase != joined) || over;
        });
        if (over) return;
        joined = phase;
        inside_++;
        if (phase_ == phase) take_pieces(thread);
        if (--inside_ == 0) helpers_left_.notify();
    }
}

void ThreadPool::dismiss(std::atomic<bool>& over) {
    over = true;
    job_opened_.notify();
}

void ThreadPool::run_job(int pieces, const void* work, Call call) {
    if (pieces <= 1 || threads_ == 1) {
        for (int piece = 0; piece < pieces; piece++) gate_.pass(), call(work, piece, 0);
        return;
    }
    work_ = work, call_ = call, job_threads_ = threads_;
    for (int thread = 0; thread < threads_; thread++) {
        const auto start = [&](int64_t of) { return int((of * pieces + threads_ - 1) / threads_); };
        shares_[thread].next.store(start(thread), std::memory_order_relaxed);
        shares_[thread].end = start(thread + 1);
    }
    phase_++;
    job_opened_.notify();
    take_pieces(0);
    phase_++;
    helpers_left_.wait(kSpinMicroseconds, [&] { return inside_ == 0; });
}

void ThreadPool::take_pieces(int thread) {
    const void* work = work_;
    const Call call = call_;
    for (int offset = 0, threads = job_threads_; offset < threads; offset++) {
        Share& share = shares_[(thread + offset) % threads];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
            gate_.pass();  // A job's pieces are all done, even if the work is to end after it.
            const int piece = share.next.fetch_add(1, std::memory_order_relaxed);
            if (piece < share.end) call(work, piece, thread);
        }
    }
}

void ThreadPool::stop_own_threads() {
    dismiss(own_are_dismissed_);
    for (std::thread& thread : own_) thread.join();
    own_.clear();
    own_are_dismissed_ = false;
}

}  // namespace makeway
