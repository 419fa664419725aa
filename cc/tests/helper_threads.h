// Lends an executor a new thread for each request, and joins them all at the end.
#ifndef TFV_TESTS_HELPER_THREADS_H_
#define TFV_TESTS_HELPER_THREADS_H_

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "cc/core/executor.h"

namespace tfv::testing {

class HelperThreads {
 public:
  ~HelperThreads() {
    for (std::thread& thread : threads_) thread.join();
  }

  void Start(std::function<void()> work) {
    const std::lock_guard<std::mutex> lock(mutex_);
    threads_.emplace_back(std::move(work));
  }

  Executor ExecutorOf(int threads) {
    return {threads, [this](std::function<void()> work) { Start(std::move(work)); }};
  }

  size_t started() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return threads_.size();
  }

 private:
  std::mutex mutex_;
  std::vector<std::thread> threads_;
};

}  // namespace tfv::testing

#endif  // TFV_TESTS_HELPER_THREADS_H_
