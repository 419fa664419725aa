#include <utility>

#include "cc/cuda/cuda_launch.cuh"
#include "cc/cuda/device.h"

namespace tfv::gpu {

Device CurrentDevice(void* stream, Allocator allocate) {
  return {stream, std::move(allocate), Attribute(cudaDevAttrMultiProcessorCount),
          Attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

void Copy(const Device& device, void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, StreamOf(device)));
  Check(cudaStreamSynchronize(StreamOf(device)));
}

void Zero(const Device& device, void* data, size_t bytes) {
  Check(cudaMemsetAsync(data, 0, bytes, StreamOf(device)));
}

}  // namespace tfv::gpu
