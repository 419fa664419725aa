// The jobs of cc/core/jobs.h on a GPU, with the results and errors of the CPU core.
#ifndef TFV_CUDA_LAUNCHERS_H_
#define TFV_CUDA_LAUNCHERS_H_

#include "cc/core/jobs.h"
#include "cc/cuda/device.h"

namespace tfv::gpu {

// These only queue their work on the stream.
void Run(const LeavesJob& job, const Device& device);
void Run(const VarianceJob& job, const Device& device);
void Run(const TwoTreeJob& job, const Device& device);

// These wait for the stream, to learn whether a value must be refused.
void Run(const LeafMomentsJob& job, const Device& device);
void Run(const ForestMomentsJob& job, const Device& device);

}  // namespace tfv::gpu

#endif  // TFV_CUDA_LAUNCHERS_H_
