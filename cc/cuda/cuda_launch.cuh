// Runs a program (program.h) on CUDA. This is the only __global__ function.
#ifndef TFV_CUDA_CUDA_LAUNCH_CUH_
#define TFV_CUDA_CUDA_LAUNCH_CUH_

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cc/cuda/device.h"
#include "cc/cuda/program.h"

namespace tfv::gpu {

inline void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(error));
}

inline int Attribute(cudaDeviceAttr attribute) {
  int ordinal, value;
  Check(cudaGetDevice(&ordinal));
  Check(cudaDeviceGetAttribute(&value, attribute, ordinal));
  return value;
}

inline cudaStream_t StreamOf(const Device& device) {
  return static_cast<cudaStream_t>(device.stream);
}

template <class Program>
__global__ void __launch_bounds__(Program::kThreads)
    RunBlocks(const Program program, int64_t first_block) {
  extern __shared__ double shared[];
  const Thread thread{first_block + blockIdx.x, static_cast<int>(threadIdx.x), shared};
  TFV_UNROLL
  for (int phase = 0; phase < Program::kPhases; ++phase) {
    if (phase > 0) __syncthreads();
    program.Run(phase, thread);
  }
}

template <class Program>
void Launch(const Device& device, const Program& program, int64_t blocks, int64_t shared_bytes) {
  constexpr int64_t kSharedBytesWithoutAsking = 48 << 10, kMostBlocks = 1 << 30;
  if (shared_bytes > kSharedBytesWithoutAsking) {
    // Always the device's maximum, so that concurrent calls cannot lower it for each other.
    Check(cudaFuncSetAttribute(RunBlocks<Program>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               Attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)));
  }
  for (int64_t first = 0; first < blocks; first += kMostBlocks) {
    const unsigned count = Least(blocks - first, kMostBlocks);
    RunBlocks<Program>
        <<<count, Program::kThreads, shared_bytes, StreamOf(device)>>>(program, first);
    Check(cudaGetLastError());
  }
}

}  // namespace tfv::gpu

#endif  // TFV_CUDA_CUDA_LAUNCH_CUH_
