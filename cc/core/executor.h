#ifndef TFV_CORE_EXECUTOR_H_
#define TFV_CORE_EXECUTOR_H_

#include <cstdint>
#include <functional>

namespace tfv {

// Shares work between the calling thread and helpers lent by a pool.
struct Executor {
  int threads = 1;                                      // The caller included.
  std::function<void(std::function<void()>)> schedule;  // Needed for more than one thread.

  // How many threads are worth waking for this many row-and-tree pairs.
  int ThreadsFor(int64_t rows, int64_t trees) const;

  // Runs task(0) ... task(count - 1), and rethrows the error of the first that failed. The
  // caller waits only for tasks that have begun, so a busy pool delays nothing.
  void Run(int count, const std::function<void(int)>& task) const;
};

}  // namespace tfv

#endif  // TFV_CORE_EXECUTOR_H_
