// Step functions of single columns, on the CPU. They take float64 features to float32 ranks, which
// the walk can compare. docs/format.md specifies the tables.
#ifndef TFV_CORE_STEPS_H_
#define TFV_CORE_STEPS_H_

#include "cc/core/executor.h"
#include "cc/core/jobs.h"

namespace tfv {

void Run(const StepsJob& job, const Executor& executor);

}  // namespace tfv

#endif  // TFV_CORE_STEPS_H_
