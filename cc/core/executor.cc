#include "cc/core/executor.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "cc/core/fork_local.h"

namespace tfv {
namespace {

// Outlives the call where a helper wakes up late, and then finds nothing left to take.
class Batch {
 public:
  Batch(int count, const std::function<void(int)>& task)
      : count_(count), task_(task), unfinished_(count), errors_(count) {}

  void Work() {
    for (int index; (index = next_++) < count_;) {
      try {
        task_(index);
      } catch (...) {
        errors_[index] = std::current_exception();
      }
      if (--unfinished_ == 0) {
        const std::lock_guard<std::mutex> lock(mutex_);
        finished_.notify_one();
      }
    }
  }

  void Wait() {
    // Helpers mostly end within a moment of the caller, and sleeping would cost more than that.
    using Clock = std::chrono::steady_clock;
    const auto patience = Clock::now() + std::chrono::microseconds(100);
    while (unfinished_ != 0 && Clock::now() < patience) {
    }
    std::unique_lock<std::mutex> lock(mutex_);
    finished_.wait(lock, [this] { return unfinished_ == 0; });
    const std::vector<std::exception_ptr> errors = std::move(errors_);
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  }

 private:
  const int count_;
  const std::function<void(int)>& task_;
  std::atomic<int> next_{0}, unfinished_;
  std::vector<std::exception_ptr> errors_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

// Waking a thread takes as long as a small job. So a helper stays for a moment, and joins any batch
// that begins meanwhile, as the next call of a serving loop does.
class Newest {
 public:
  uint64_t Set(std::shared_ptr<Batch> batch) {
    const std::lock_guard<std::mutex> lock(mutex_);
    batch_ = std::move(batch);
    return ++number_;
  }

  void HelpWithThoseAfter(uint64_t seen) {
    for (int joined = 0; joined < kMostToJoin && ComesSoon(seen); ++joined) {
      std::unique_lock<std::mutex> lock(mutex_);
      const std::shared_ptr<Batch> batch = batch_;
      seen = number_;
      lock.unlock();
      batch->Work();
    }
  }

 private:
  static constexpr int kMostToJoin = 64;  // Then the pool's own queue has its turn.

  bool ComesSoon(uint64_t seen) const {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(80);
    while (number_ == seen && std::chrono::steady_clock::now() < end) {
    }
    return number_ != seen;
  }

  std::mutex mutex_;
  std::shared_ptr<Batch> batch_;
  std::atomic<uint64_t> number_{0};
};

}  // namespace

int Executor::ThreadsFor(int64_t rows, int64_t trees) const {
  constexpr double kPairsPerThread = 4096;
  return std::clamp<double>(static_cast<double>(rows) * trees / kPairsPerThread, 1, threads);
}

void Executor::Run(int count, const std::function<void(int)>& task) const {
  if (count == 1) return task(0);
  const auto batch = std::make_shared<Batch>(count, task);
  const uint64_t number = threads > 1 ? ForkLocal<Newest>::Get().Set(batch) : 0;
  try {
    for (int helper = 1; helper < std::min(count, threads); ++helper) {
      schedule([batch, number] {
        batch->Work();
        ForkLocal<Newest>::Get().HelpWithThoseAfter(number);
      });
    }
  } catch (const std::exception&) {
    // Earlier helpers may be running `task`, so carry on with those.
  }
  batch->Work();
  batch->Wait();
}

}  // namespace tfv
