// Calls the ops as the kernels do, but on heap buffers of exactly the right size, so that
// AddressSanitizer sees any step outside a tensor.
#ifndef TFV_TESTS_HEAP_CALL_H_
#define TFV_TESTS_HEAP_CALL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/core/executor.h"
#include "cc/ops/contracts.h"

namespace tfv::testing {

struct Tensor {
  Shape shape;
  size_t element_bytes;
  std::vector<uint8_t> bytes;

  template <class T>
  static Tensor Of(const std::vector<T>& values, Shape shape) {
    const auto* first = reinterpret_cast<const uint8_t*>(values.data());
    return {std::move(shape), sizeof(T), {first, first + values.size() * sizeof(T)}};
  }
  template <class T>
  static Tensor Of(const std::vector<T>& values) {
    return Of(values, {static_cast<int64_t>(values.size())});
  }

  int64_t size() const { return bytes.size() / element_bytes; }
  template <class T>
  T* As() {
    return reinterpret_cast<T*>(bytes.data());
  }
  template <class T>
  const T* As() const {
    return reinterpret_cast<const T*>(bytes.data());
  }

  // Bit for bit.
  bool operator==(const Tensor& other) const {
    return shape == other.shape && bytes == other.bytes;
  }
};

enum class Op { kLeaves, kVariance, kTwoTree, kForestMoments, kLeafMoments, kSteps };
constexpr Op kOps[] = {Op::kLeaves,        Op::kVariance,    Op::kTwoTree,
                       Op::kForestMoments, Op::kLeafMoments, Op::kSteps};

struct OpCall {
  Op op;
  std::vector<Tensor> inputs;  // In the order of cc/ops/signatures.cc.
  int64_t targets = 0;         // The variance ops' attributes.
  bool is_float64 = true;
};

// An output larger than this throws std::bad_alloc, as an exhausted allocator would.
constexpr int64_t kMaxOutputBytes = 32 << 20;

// Outputs start out filled with `filler`, so that two calls can reveal unwritten bytes.
std::vector<Tensor> Invoke(const OpCall& call, const Executor& executor = {},
                           uint8_t filler = 0xFF);

// Checks that the call is refused with a message that contains `words`.
void CheckRefused(const OpCall& call, const std::string& words);

}  // namespace tfv::testing

#endif  // TFV_TESTS_HEAP_CALL_H_
