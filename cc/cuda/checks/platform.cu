#include "cc/cuda/checks/platform.h"
#include "cc/cuda/cuda_launch.cuh"

namespace tfv::gpu {

void* AllocateOnDevice(size_t bytes) {
  void* data = nullptr;
  if (bytes == 0) return data;
  Check(cudaMalloc(&data, bytes));
  Check(cudaMemset(data, 0xFF, bytes));
  return data;
}

void FreeOnDevice(void* data) { cudaFree(data); }

std::string DeviceName() {
  int ordinal;
  cudaDeviceProp properties;
  Check(cudaGetDevice(&ordinal));
  Check(cudaGetDeviceProperties(&properties, ordinal));
  return properties.name;
}

double PeakBytesPerSecond() {
  const double transfers = 2e3 * Attribute(cudaDevAttrMemoryClockRate);  // Two a cycle, from kHz.
  return transfers * Attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
}

}  // namespace tfv::gpu
