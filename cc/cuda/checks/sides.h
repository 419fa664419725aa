// The CPU core and the GPU behind one interface, so that a job is set up once for both.
#ifndef TFV_CUDA_CHECKS_SIDES_H_
#define TFV_CUDA_CHECKS_SIDES_H_

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "cc/core/moments.h"
#include "cc/core/predict.h"
#include "cc/cuda/checks/platform.h"
#include "cc/cuda/launchers.h"

namespace tfv::gpu {

// Owns the memory that it hands out.
class Side {
 public:
  explicit Side(const Executor& executor) : executor_(executor), on_gpu_(false) {}
  Side() : device(CurrentDevice(nullptr, [this](size_t n) { return New<char>(n); })) {}
  Side(const Side&) = delete;

  template <class T>
  T* New(int64_t count) {
    const size_t bytes = count * sizeof(T);
    owned_.emplace_back(on_gpu_ ? AllocateOnDevice(bytes) : malloc(bytes),
                        on_gpu_ ? FreeOnDevice : free);
    return static_cast<T*>(owned_.back().get());
  }

  template <class T>
  T* Place(const std::vector<T>& values) {
    T* data = New<T>(values.size());
    Move(data, values.data(), values.size() * sizeof(T));
    return data;
  }

  template <class T>
  std::vector<T> Read(const T* data, int64_t count) const {
    std::vector<T> values(count);
    Move(values.data(), data, count * sizeof(T));
    return values;
  }

  Features PlaceFeatures(const std::vector<uint32_t>& words, const std::vector<float>& x) {
    ForestHeader header;
    memcpy(&header, words.data(), sizeof header);
    return {Place(x), static_cast<int64_t>(x.size() / header.columns),
            ViewForest(header, Place(words), words.size())};
  }

  template <class Job>
  void Run(const Job& job) const {
    if (on_gpu_) return gpu::Run(job, device);
    tfv::Run(job, executor_);
  }

  Device device{};

 private:
  void Move(void* to, const void* from, size_t bytes) const {
    if (on_gpu_) return Copy(device, to, from, bytes);
    if (bytes > 0) memcpy(to, from, bytes);
  }

  Executor executor_;
  bool on_gpu_ = true;
  std::vector<std::unique_ptr<void, void (*)(void*)>> owned_;
};

}  // namespace tfv::gpu

#endif  // TFV_CUDA_CHECKS_SIDES_H_
