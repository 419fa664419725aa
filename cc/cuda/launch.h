// Launch(device, program, blocks, shared_bytes): on CUDA under nvcc, and otherwise on the CPU.
#ifndef TFV_CUDA_LAUNCH_H_
#define TFV_CUDA_LAUNCH_H_

#ifdef __CUDACC__
#include "cc/cuda/cuda_launch.cuh"
#else
#include "cc/cuda/checks/emulator.h"
#endif

namespace tfv::gpu {

template <class Work>
void LaunchEach(const Device& device, int64_t count, const Work& work) {
  Launch(device, EachItem<Work>{count, work}, CeilDiv(count, EachItem<Work>::kThreads), 0);
}

}  // namespace tfv::gpu

#endif  // TFV_CUDA_LAUNCH_H_
