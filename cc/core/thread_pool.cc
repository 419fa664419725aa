#include "cc/core/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "cc/core/fork_local.h"

namespace tfv {
namespace {

constexpr int kMaxThreads = 1024;

class ThreadPool {
 public:
  void Schedule(std::function<void()> work, int helpers) {
    std::unique_lock<std::mutex> lock(mutex_);
    for (; started_ < helpers; ++started_) std::thread([this] { Serve(); }).detach();
    queue_.push_back(std::move(work));
    lock.unlock();
    has_work_.notify_one();
  }

 private:
  [[noreturn]] void Serve() {
    for (;;) {
      std::unique_lock<std::mutex> lock(mutex_);
      has_work_.wait(lock, [this] { return !queue_.empty(); });
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::function<void()>> queue_;
  int started_ = 0;
};

int AvailableCpus() {
  cpu_set_t cpus;
  const bool fits = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
  return fits ? CPU_COUNT(&cpus) : std::thread::hardware_concurrency();
}

}  // namespace

Executor PooledExecutor(int64_t threads) {
  const int count = std::clamp<int64_t>(threads ? threads : AvailableCpus(), 1, kMaxThreads);
  return {count, [count](std::function<void()> work) {
            ForkLocal<ThreadPool>::Get().Schedule(std::move(work), count - 1);
          }};
}

}  // namespace tfv
