// From features to one result per row, on the CPU.
//
// Threads own rows, and every row adds up its trees in order. Results thus depend on neither
// the number of threads nor the other rows of the batch.
#ifndef TFV_CORE_PREDICT_H_
#define TFV_CORE_PREDICT_H_

#include "cc/core/executor.h"
#include "cc/core/jobs.h"

namespace tfv {

void Run(const LeavesJob& job, const Executor& executor);
void Run(const VarianceJob& job, const Executor& executor);
void Run(const TwoTreeJob& job, const Executor& executor);

}  // namespace tfv

#endif  // TFV_CORE_PREDICT_H_
