// Under AddressSanitizer, host code that touches "device" memory is an error, as on a GPU.
// Under ThreadSanitizer, blocks and threads really run side by side, so races are errors too.
#include "cc/cuda/checks/emulator.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <new>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "cc/cuda/checks/platform.h"

namespace tfv::gpu {
namespace {

std::map<void*, size_t> allocations;

struct DeviceAccess {
  DeviceAccess() {
    for (const auto& [data, bytes] : allocations) ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  }
  ~DeviceAccess() {
    for (const auto& [data, bytes] : allocations) ASAN_POISON_MEMORY_REGION(data, bytes);
  }
};

void InAnyOrder(int64_t count, const std::function<void(int64_t)>& work) {
  static std::atomic<unsigned> calls;
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(),
               std::minstd_rand(calls.fetch_add(1, std::memory_order_relaxed)));
#ifdef __SANITIZE_THREAD__
  const auto middle = order.begin() + count / 2;
  std::thread other([&] { std::for_each(order.begin(), middle, work); });
  std::for_each(middle, order.end(), work);
  other.join();
#else
  std::for_each(order.begin(), order.end(), work);
#endif
}

}  // namespace

void Emulate(const Device& device, int64_t blocks, int threads, int phases, int64_t shared_bytes,
             const std::function<void(int, const Thread&)>& run) {
  if (threads > 1024 || shared_bytes > device.shared_bytes) {
    throw std::runtime_error("CUDA would refuse this launch.");
  }
  const DeviceAccess access;
  InAnyOrder(blocks, [&](int64_t block) {
    // As a double this is large and as an integer nearly the highest, so it cannot go unnoticed.
    std::vector<unsigned char> shared(shared_bytes, 0x7F);
    for (int phase = 0; phase < phases; ++phase) {
      InAnyOrder(threads, [&](int index) { run(phase, {block, index, shared.data()}); });
    }
  });
}

// The limits of an H100.
Device CurrentDevice(void* stream, Allocator allocate) {
  return {stream, std::move(allocate), 132, 227 << 10};
}

void Copy(const Device&, void* to, const void* from, size_t bytes) {
  const DeviceAccess access;
  if (bytes > 0) memcpy(to, from, bytes);
}

void Zero(const Device&, void* data, size_t bytes) {
  const DeviceAccess access;
  memset(data, 0, bytes);
}

void* AllocateOnDevice(size_t bytes) {
  void* data = nullptr;
  if (bytes == 0) return data;
  if (posix_memalign(&data, 32, bytes) != 0) throw std::bad_alloc();
  memset(data, 0xFF, bytes);
  ASAN_POISON_MEMORY_REGION(data, bytes);
  allocations[data] = bytes;
  return data;
}

void FreeOnDevice(void* data) {
  allocations.erase(data);
  free(data);
}

std::string DeviceName() { return "the CPU emulator"; }
double PeakBytesPerSecond() { return 0; }

}  // namespace tfv::gpu
