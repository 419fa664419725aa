// The C API lends no thread pool, so the kernels keep one, sized as TensorFlow sizes its own.
#ifndef TFV_KERNELS_INTRA_OP_THREADS_H_
#define TFV_KERNELS_INTRA_OP_THREADS_H_

#include "cc/core/executor.h"
#include "tensorflow/c/kernels.h"

namespace tfv {

// Follows the session's intra_op_parallelism_threads, then TF_NUM_INTRAOP_THREADS, then the
// number of CPUs that the process may use.
Executor IntraOpExecutor(TF_OpKernelContext* context);

}  // namespace tfv

#endif  // TFV_KERNELS_INTRA_OP_THREADS_H_
