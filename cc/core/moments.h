// Per-leaf weight, mean and sum of squared deviations, on the CPU.
//
// Threads own trees, and every tree takes its rows in order, so results do not depend on the
// number of threads.
#ifndef TFV_CORE_MOMENTS_H_
#define TFV_CORE_MOMENTS_H_

#include "cc/core/executor.h"
#include "cc/core/jobs.h"

namespace tfv {

void Run(const LeafMomentsJob& job, const Executor& executor);
void Run(const ForestMomentsJob& job, const Executor& executor);

}  // namespace tfv

#endif  // TFV_CORE_MOMENTS_H_
