#include "cc/tests/heap_call.h"

#include <new>
#include <stdexcept>

#include "cc/core/moments.h"
#include "cc/core/predict.h"
#include "cc/core/steps.h"
#include "cc/tests/check.h"

namespace tfv::testing {
namespace {

class HeapCall final : public Call {
 public:
  HeapCall(const OpCall& call, uint8_t filler) : call_(call), filler_(filler) {}

  Argument Input(int index) override {
    const Tensor& input = call_.inputs.at(index);
    return {input.bytes.data(), input.shape, input.element_bytes};
  }

  size_t OutputElementBytes(int index) override {
    const bool is_float32 = call_.op == Op::kVariance && index < 4 && !call_.is_float64;
    return is_float32 || call_.op == Op::kLeaves || call_.op == Op::kSteps ? 4 : 8;
  }

  void* Output(int index, const Shape& shape) override {
    int64_t bytes = OutputElementBytes(index);
    for (const int64_t size : shape) {
      // TensorFlow ends the process when it is given such a shape.
      CHECK(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes), "output", index);
    }
    if (bytes > kMaxOutputBytes) throw std::bad_alloc();
    if (outputs.size() <= static_cast<size_t>(index)) outputs.resize(index + 1);
    outputs[index] = {shape, OutputElementBytes(index), std::vector<uint8_t>(bytes, filler_)};
    return outputs[index].bytes.data();
  }

  std::vector<Tensor> outputs;

 private:
  const OpCall& call_;
  const uint8_t filler_;
};

}  // namespace

std::vector<Tensor> Invoke(const OpCall& call, const Executor& executor, uint8_t filler) {
  HeapCall heap(call, filler);
  switch (call.op) {
    case Op::kSteps:
      Run(PrepareSteps(heap), executor);
      break;
    case Op::kLeaves:
      Run(PrepareForestLeaves(heap), executor);
      break;
    case Op::kVariance:
      Run((call.inputs.size() > 3 ? PrepareTreeRangeVariance : PrepareForestVariance)(heap,
                                                                                      call.targets),
          executor);
      break;
    case Op::kTwoTree:
      Run(PrepareForestTwoTree(heap), executor);
      break;
    case Op::kForestMoments:
      Run(PrepareForestMoments(heap), executor);
      break;
    case Op::kLeafMoments:
      Run(PrepareLeafMoments(heap), executor);
      break;
  }
  return std::move(heap.outputs);
}

void CheckRefused(const OpCall& call, const std::string& words) {
  const std::string message = MessageOf<std::invalid_argument>([&] { Invoke(call); });
  CHECK(message.find(words) != std::string::npos, "expected:", words, "got:", message);
}

}  // namespace tfv::testing
