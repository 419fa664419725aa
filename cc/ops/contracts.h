// Each op's contract: checks the shapes of a call, allocates its outputs and returns its job.
// Free of TensorFlow, so that the CPU kernels, the GPU kernels and the fuzzer share it.
// cc/ops/signatures.cc gives the order and types of the inputs.
#ifndef TFV_OPS_CONTRACTS_H_
#define TFV_OPS_CONTRACTS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "cc/core/jobs.h"

namespace tfv {

using Shape = std::vector<int64_t>;

struct Argument {
  const void* data;
  Shape shape;
  size_t element_bytes;
};

// One invocation of an op.
class Call {
 public:
  virtual ~Call() = default;
  virtual Argument Input(int index) = 0;
  virtual size_t OutputElementBytes(int index) = 0;
  virtual void* Output(int index, const Shape& shape) = 0;
  virtual void CopyToHost(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }
};

StepsJob PrepareSteps(Call& call);
LeavesJob PrepareForestLeaves(Call& call);
// No targets means one, in outputs without an axis for it.
VarianceJob PrepareForestVariance(Call& call, int64_t targets);
VarianceJob PrepareTreeRangeVariance(Call& call, int64_t targets);
TwoTreeJob PrepareForestTwoTree(Call& call);
ForestMomentsJob PrepareForestMoments(Call& call);
LeafMomentsJob PrepareLeafMoments(Call& call);

}  // namespace tfv

#endif  // TFV_OPS_CONTRACTS_H_
