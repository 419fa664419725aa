#ifndef TFV_CORE_THREAD_POOL_H_
#define TFV_CORE_THREAD_POOL_H_

#include "cc/core/executor.h"

namespace tfv {

// An executor whose helpers all calls share. They start at its first use in each process, so it
// works after a fork. 0 threads means one for each CPU that the process may use.
Executor PooledExecutor(int64_t threads);

}  // namespace tfv

#endif  // TFV_CORE_THREAD_POOL_H_
