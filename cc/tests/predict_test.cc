// The leaves, variance and two-tree ops against brute force in long double.
#include <algorithm>
#include <vector>

#include "cc/tests/check.h"
#include "cc/tests/scenario.h"

namespace tfv::testing {
namespace {

std::vector<ScenarioSpec> VariedSpecs() {
  std::vector<ScenarioSpec> specs;
  for (const int trees : {1, 3, 4, 23}) {
    for (const int rows : {0, 1, 50, 333}) {
      for (const int targets : {1, 3}) {
        for (const int extra_pairs : {0, 2}) specs.push_back({{trees}, rows, targets, extra_pairs});
      }
    }
  }
  specs.push_back({{9}, 9000});             // Several blocks of rows.
  specs.push_back({{1100, 6, 2}, 3});       // Several groups of trees.
  specs.push_back({{3, 6, 2}, 100, 3000});  // A table so wide that blocks shrink.
  return specs;
}

struct Spread {
  long double mean = 0, variance = 0;
};

Spread OverTrees(const Scenario& scenario, const std::vector<int64_t>& leaves, int64_t column) {
  auto value = [&](int64_t leaf) { return scenario.table[leaf * scenario.table_width() + column]; };
  Spread spread;
  for (const int64_t leaf : leaves) spread.mean += value(leaf);
  spread.mean /= leaves.size();
  for (const int64_t leaf : leaves) {
    spread.variance += (value(leaf) - spread.mean) * (value(leaf) - spread.mean) / leaves.size();
  }
  return spread;
}

void CheckVariance(const Scenario& scenario) {
  const std::vector<Tensor> out = Invoke(scenario.CallOf(Op::kVariance));
  const int64_t targets = scenario.targets, extras = 2 * scenario.extra_pairs;
  const Shape shape = targets > 1 ? Shape{scenario.rows, targets} : Shape{scenario.rows};
  for (int i = 0; i < 4; ++i) CHECK(out[i].shape == shape);
  CHECK(out[4].shape == (Shape{scenario.rows, extras}));
  const double mean_tolerance = 1e-13 + 1e-15 * scenario.offset;
  for (int64_t row = 0; row < scenario.rows; ++row) {
    std::vector<int64_t> leaves;
    for (int tree = 0; tree < scenario.forest.trees; ++tree) {
      leaves.push_back(scenario.LeafOf(scenario.first, tree, row));
    }
    for (int64_t target = 0; target < targets; ++target) {
      const Spread predictions = OverTrees(scenario, leaves, 2 * target);
      const long double within = OverTrees(scenario, leaves, 2 * target + 1).mean;
      const int64_t at = row * targets + target;
      CHECK_NEAR(out[0].As<double>()[at], predictions.mean, mean_tolerance);
      CHECK_NEAR(out[1].As<double>()[at], within, 1e-13);
      CHECK_NEAR(out[2].As<double>()[at], predictions.variance, 1e-13);
      CHECK_NEAR(out[3].As<double>()[at], within + predictions.variance, 1e-13);
    }
    for (int64_t extra = 0; extra < extras; ++extra) {
      CHECK_NEAR(out[4].As<double>()[row * extras + extra],
                 OverTrees(scenario, leaves, 2 * targets + extra).mean, mean_tolerance);
    }
  }
}

TEST(LeavesMatchThePlainTrees) {
  for (ScenarioSpec spec : VariedSpecs()) {
    spec.first_tree = spec.forest.trees / 3;
    const Scenario scenario(spec, 1);
    CHECK(Invoke(scenario.CallOf(Op::kLeaves))[0] == scenario.CallOf(Op::kLeafMoments).inputs[0]);
  }
}

TEST(VarianceMatchesBruteForce) {
  for (const ScenarioSpec& spec : VariedSpecs()) CheckVariance({spec, 2});
}

TEST(VarianceSurvivesAnOffsetOfABillion) {
  ScenarioSpec spec{{30}, 200, 2, 1};
  spec.offset = 1e9;
  CheckVariance({spec, 3});
}

TEST(Float32OutputsAreTheFloat64OnesRounded) {
  OpCall call = Scenario({{11}, 200, 2, 1}, 4).CallOf(Op::kVariance);
  const std::vector<Tensor> wide = Invoke(call);
  call.is_float64 = false;
  const std::vector<Tensor> narrow = Invoke(call);
  for (int i = 0; i < 4; ++i) {
    const double* values = wide[i].As<double>();
    CHECK(narrow[i] == Tensor::Of(std::vector<float>(values, values + 400), {200, 2}), "output", i);
  }
  CHECK(narrow[4] == wide[4]);
}

TEST(TwoTreeMatchesBruteForce) {
  for (const ScenarioSpec& spec : VariedSpecs()) {
    const Scenario scenario(spec, 5);
    const Tensor within = Invoke(scenario.CallOf(Op::kTwoTree))[0];
    CHECK(within.shape == (Shape{spec.rows, spec.targets}));
    for (int64_t at = 0; at < within.size(); ++at) {
      const int64_t row = at / spec.targets, target = at % spec.targets;
      long double sum = 0;
      for (int tree = 0; tree < spec.forest.trees; ++tree) {
        const long double mu =
            scenario.mu[scenario.LeafOf(scenario.first, tree, row) * spec.targets + target];
        const long double h =
            scenario.h[scenario.LeafOf(scenario.second, tree, row) * spec.targets + target];
        sum += h * mu - mu * mu;
      }
      CHECK_NEAR(within.As<double>()[at], sum / spec.forest.trees, 1e-13);
    }
  }
}

TEST(ARowGetsTheSameBitsAloneAsInABatch) {
  const Scenario scenario({{21}, 150, 2, 1}, 6);
  const int columns = scenario.forest.columns;
  for (const Op op : {Op::kLeaves, Op::kVariance, Op::kTwoTree}) {
    OpCall call = scenario.CallOf(op);
    const std::vector<Tensor> batch = Invoke(call);
    for (int64_t row = 0; row < scenario.rows; ++row) {
      call.inputs[0] =
          Tensor::Of(std::vector(scenario.Row(row), scenario.Row(row) + columns), {1, columns});
      const std::vector<Tensor> alone = Invoke(call);
      for (size_t i = 0; i < alone.size(); ++i) {
        const std::vector<uint8_t>& bytes = alone[i].bytes;
        CHECK(std::equal(bytes.begin(), bytes.end(), batch[i].bytes.begin() + row * bytes.size()));
      }
    }
  }
}

}  // namespace
}  // namespace tfv::testing
