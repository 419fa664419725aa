// The two atomic updates that the kernels use, on global or shared memory.
#ifndef TFV_CUDA_ATOMICS_H_
#define TFV_CUDA_ATOMICS_H_

#include "cc/core/portability.h"

namespace tfv::gpu {

using Word = unsigned long long;  // CUDA's atomics do not take uint64_t.

// Reads first, because most offers lose, and a stale read only costs a needless atomic.
TFV_SHARED void AtomicRaise(Word* at, Word value) {
#ifdef __CUDA_ARCH__
  if (*static_cast<volatile Word*>(at) < value) atomicMax(at, value);
#else
  Word seen = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (seen < value &&
         !__atomic_compare_exchange_n(at, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

TFV_SHARED void AtomicAdd(double* at, double value) {
#ifdef __CUDA_ARCH__
  atomicAdd(at, value);
#else
  double seen, sum;
  __atomic_load(at, &seen, __ATOMIC_RELAXED);
  do {
    sum = seen + value;
  } while (!__atomic_compare_exchange(at, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
#endif
}

}  // namespace tfv::gpu

#endif  // TFV_CUDA_ATOMICS_H_
