// What the launchers need of a GPU, in terms that need neither CUDA's headers nor TensorFlow's.
// device.cu implements it on CUDA, and checks/emulator.cc on the CPU.
#ifndef TFV_CUDA_DEVICE_H_
#define TFV_CUDA_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>

namespace tfv::gpu {

// Returns device memory, aligned to 32 bytes, that lasts until the stream has finished the job.
using Allocator = std::function<void*(size_t bytes)>;

struct Device {
  void* stream;  // A cudaStream_t.
  Allocator allocate;
  int multiprocessors;
  int64_t shared_bytes;  // The most that one block may have.
  // What a job may spend on leaf indices or on private sums, beyond the least that it needs.
  int64_t scratch_bytes = int64_t{1} << 28;
  bool deterministic = false;
};

// The GPU that is current on this thread. Like the rest, throws std::runtime_error if CUDA fails.
Device CurrentDevice(void* stream, Allocator allocate);

// Copies between any two places, host or device, and waits for the stream.
void Copy(const Device& device, void* to, const void* from, size_t bytes);

void Zero(const Device& device, void* data, size_t bytes);

template <class T>
T* Allocate(const Device& device, int64_t count) {
  return static_cast<T*>(device.allocate(count * sizeof(T)));
}

template <class T>
T* AllocateZeros(const Device& device, int64_t count) {
  T* data = Allocate<T>(device, count);
  Zero(device, data, count * sizeof(T));
  return data;
}

template <class T>
T Fetch(const Device& device, const T* from) {
  T value;
  Copy(device, &value, from, sizeof value);
  return value;
}

}  // namespace tfv::gpu

#endif  // TFV_CUDA_DEVICE_H_
