// The form of every kernel here, chosen so that a CPU can run the same lines.
//
// A program is a plain struct with `kThreads` (per block), `kPhases` and `Run(phase, thread)`.
// A barrier lies between phases, and there is no other: threads use no warp intrinsics, and
// carry nothing from one phase to the next except in memory.
#ifndef TFV_CUDA_PROGRAM_H_
#define TFV_CUDA_PROGRAM_H_

#include <cstdint>

#include "cc/core/portability.h"

#ifdef __CUDA_ARCH__
#define TFV_UNROLL _Pragma("unroll")
#else
#define TFV_UNROLL
#endif

namespace tfv::gpu {

struct Thread {
  int64_t block;
  int index;
  void* shared;  // The block's own memory, aligned to 8 bytes and not cleared.
};

TFV_SHARED int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
TFV_SHARED int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

// The program that calls `work(i)` for each i below `count`.
template <class Work>
struct EachItem {
  static constexpr int kThreads = 128, kPhases = 1;
  int64_t count;
  Work work;

  TFV_SHARED void Run(int, const Thread& thread) const {
    const int64_t item = thread.block * kThreads + thread.index;
    if (item < count) work(item);
  }
};

}  // namespace tfv::gpu

#endif  // TFV_CUDA_PROGRAM_H_
