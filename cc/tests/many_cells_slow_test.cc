// More than 2^31 row x tree cells. Too slow for sanitizers and emulators.
#include <algorithm>
#include <vector>

#include "cc/tests/check.h"
#include "cc/tests/scenario.h"

namespace tfv::testing {
namespace {

// The long batch repeats a short one, whose results the other tests vouch for.
constexpr int kTrees = 2050, kShortRows = 1021, kRepeats = 1027;
static_assert(int64_t{kTrees} * kShortRows * kRepeats > int64_t{1} << 31);

OpCall ShortCall(Op op) {
  return Scenario({{kTrees, 2, 2, TreeShape::kMixed, kThreshold}, kShortRows}, 1).CallOf(op);
}

Tensor Repeated(const Tensor& rows) {
  Tensor repeated{rows.shape, rows.element_bytes, {}};
  repeated.shape[0] *= kRepeats;
  for (int i = 0; i < kRepeats; ++i) {
    repeated.bytes.insert(repeated.bytes.end(), rows.bytes.begin(), rows.bytes.end());
  }
  return repeated;
}

TEST(VarianceTakesMoreThanTwoBillionCells) {
  OpCall call = ShortCall(Op::kVariance);
  const std::vector<Tensor> once = Invoke(call);
  call.inputs[0] = Repeated(call.inputs[0]);
  const std::vector<Tensor> all = Invoke(call);
  for (size_t i = 0; i < all.size(); ++i) CHECK(all[i] == Repeated(once[i]), "output", i);
}

TEST(MomentsTakeMoreThanTwoBillionCells) {
  OpCall call = ShortCall(Op::kForestMoments);
  const std::vector<Tensor> once = Invoke(call);
  for (const int input : {0, 2}) call.inputs[input] = Repeated(call.inputs[input]);
  const std::vector<Tensor> all = Invoke(call);
  for (int64_t leaf = 0; leaf < once[0].size(); ++leaf) {
    const double deviations = kRepeats * once[2].As<double>()[leaf];
    CHECK(all[0].As<double>()[leaf] == kRepeats * once[0].As<double>()[leaf]);
    CHECK_NEAR(all[1].As<double>()[leaf], once[1].As<double>()[leaf], 1e-10);
    CHECK_NEAR(all[2].As<double>()[leaf], deviations, 1e-9 * deviations);
  }
}

}  // namespace
}  // namespace tfv::testing
