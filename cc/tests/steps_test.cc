// The search among edges is tested against float comparisons.
#include <cmath>
#include <limits>
#include <vector>

#include "cc/tests/check.h"
#include "cc/tests/scenario.h"

namespace tfv::testing {
namespace {

TEST(StepsGiveTheValueOfTheLastEdgeThatIsNotAbove) {
  for (const int64_t rows : {0, 1, 7, 8, 1100}) {
    const Scenario scenario({{6, 5, 6, TreeShape::kRagged, kThreshold}, rows}, rows);
    const Tensor out = Invoke(scenario.CallOf(Op::kSteps))[0];
    CHECK((out.shape == Shape{rows, 5}));
    for (int64_t cell = 0; cell < out.size(); ++cell) {
      const float x = scenario.x[cell / 5 * 5 + 4 - cell % 5];
      float expected = std::isnan(x) ? -1 : 0;
      for (const float edge : Scenario::EdgesOf(cell % 5)) expected += x >= edge;
      CHECK(out.As<float>()[cell] == expected, "cell", cell, "x", x);
    }
  }
}

TEST(StepsThatDoNotFitTheirTablesAreRefused) {
  const OpCall valid = Scenario({{1, 2}, 3}, 1).CallOf(Op::kSteps);
  const auto with_layout = [&](const std::vector<int64_t>& layout) {
    OpCall call = valid;
    call.inputs[1] = Tensor::Of(layout, {1, 2});
    return call;
  };
  CheckRefused(with_layout({2, 2}), "x must have a column 2");
  CheckRefused(with_layout({-1, 2}), "x must have a column -1");
  CheckRefused(with_layout({0, 0}), "layout is damaged");
  CheckRefused(with_layout({0, std::numeric_limits<int64_t>::max()}), "layout is damaged");
}

}  // namespace
}  // namespace tfv::testing
