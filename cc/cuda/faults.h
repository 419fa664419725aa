// How kernels report bad values: they note the place and carry on, and the host refuses later.
#ifndef TFV_CUDA_FAULTS_H_
#define TFV_CUDA_FAULTS_H_

#include "cc/core/refusals.h"
#include "cc/cuda/atomics.h"

namespace tfv::gpu {

// The lowest index noted, whichever thread comes first. All zeros is none.
struct FirstFault {
  Word complement;

  TFV_SHARED void Note(int64_t index) { AtomicRaise(&complement, ~static_cast<Word>(index)); }
  bool found() const { return complement != 0; }
  int64_t index() const { return ~complement; }
};

struct Faults {
  FirstFault target, weight, leaf_id, overflow;
};

struct CheckTarget {
  const double* y;
  Faults* faults;

  TFV_SHARED void operator()(int64_t i) const {
    if (!IsFinite(y[i])) faults->target.Note(i);
  }
};

struct CheckWeight {
  const double* weights;
  Faults* faults;

  TFV_SHARED void operator()(int64_t i) const {
    if (!IsWeight(weights[i])) faults->weight.Note(i);
  }
};

}  // namespace tfv::gpu

#endif  // TFV_CUDA_FAULTS_H_
