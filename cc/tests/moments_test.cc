// Both moments ops against two passes in long double.
#include <algorithm>
#include <cfloat>
#include <vector>

#include "cc/tests/check.h"
#include "cc/tests/scenario.h"

namespace tfv::testing {
namespace {

constexpr Op kMomentsOps[] = {Op::kForestMoments, Op::kLeafMoments};

struct Sample {
  int64_t row;
  long double weight;
};

std::vector<std::vector<Sample>> SamplesByLeaf(const Scenario& scenario) {
  const int64_t skipped = scenario.first.leaf_offsets()[scenario.first_tree];
  std::vector<std::vector<Sample>> samples(scenario.first.num_leaves() - skipped);
  for (int64_t tree = scenario.first_tree; tree < scenario.forest.trees; ++tree) {
    for (int64_t row = 0; row < scenario.rows; ++row) {
      samples[scenario.LeafOf(scenario.first, tree, row) - skipped].push_back(
          {row, scenario.Weight(tree, row)});
    }
  }
  return samples;
}

void CheckMoments(const Scenario& scenario) {
  const std::vector<Tensor> out = Invoke(scenario.CallOf(Op::kForestMoments));
  CHECK(Invoke(scenario.CallOf(Op::kLeafMoments)) == out);
  const std::vector<std::vector<Sample>> samples = SamplesByLeaf(scenario);
  const int64_t leaves = samples.size(), targets = scenario.targets;
  CHECK(out[0].shape == Shape{leaves});
  CHECK(out[1].shape == (Shape{leaves, targets}) && out[2].shape == out[1].shape);
  for (int64_t at = 0; at < leaves * targets; ++at) {
    const int64_t leaf = at / targets;
    // Taking the offset away is exact, and leaves the reference all of its digits.
    auto y = [&](int64_t row) {
      return scenario.y[row * targets + at % targets] - scenario.offset;
    };
    long double count = 0, sum = 0, deviations = 0;
    for (const auto& [row, weight] : samples[leaf]) {
      count += weight;
      sum += weight * y(row);
    }
    const long double mean = count > 0 ? sum / count : 0;
    for (const auto& [row, weight] : samples[leaf]) {
      deviations += weight * (y(row) - mean) * (y(row) - mean);
    }
    CHECK_NEAR(out[0].As<double>()[leaf], count, 1e-12 * count);
    CHECK_NEAR(out[1].As<double>()[at], count > 0 ? scenario.offset + mean : 0,
               1e-12 + 1e-15 * scenario.offset);
    CHECK_NEAR(out[2].As<double>()[at], deviations, 1e-11 * deviations + 1e-30);
  }
}

TEST(MomentsMatchBruteForce) {
  uint64_t seed = 0;
  for (const Weighting weighting :
       {Weighting::kNone, Weighting::kPerRow, Weighting::kPerRowAndTree}) {
    for (const int trees : {1, 5, 19, 37}) {
      for (const int rows : {0, 1, 7, 402}) {
        for (const bool wide : {false, true}) {
          const int first_tree = wide ? trees / 4 : 0;
          CheckMoments(
              {{{trees, 6, 5}, rows, wide ? 3 : 1, 0, weighting, first_tree, wide}, ++seed});
        }
      }
    }
  }
}

TEST(MomentsMatchBruteForceOverManyBlocksOfRows) {
  CheckMoments({{{6}, 17001, 2, 0, Weighting::kPerRowAndTree, 1}, 1});
}

TEST(MomentsSurviveAnOffsetOfABillion) {
  for (const Weighting weighting : {Weighting::kNone, Weighting::kPerRow}) {
    CheckMoments({{{5, 6, 4}, 2000, 1, 0, weighting, 0, false, 1e9}, 2});
  }
}

TEST(ALightOutlierInTheFirstRowCostsNoDigits) {
  for (const double weight : {0.0, 1e-30}) {
    Scenario scenario({{1, 1, 0}, 100, 1, 0, Weighting::kPerRow}, 3);
    scenario.y[0] = 1e12;
    scenario.weights[0] = weight;
    CheckMoments(scenario);
  }
}

TEST(AConstantTargetHasExactlyNoVariance) {
  Scenario scenario({{4}, 500, 1, 0, Weighting::kPerRow}, 4);
  std::fill(scenario.y.begin(), scenario.y.end(), 0.1);
  const Tensor deviations = Invoke(scenario.CallOf(Op::kForestMoments))[2];
  for (int64_t leaf = 0; leaf < deviations.size(); ++leaf) {
    CHECK(deviations.As<double>()[leaf] == 0);
  }
}

TEST(BadTargetsAndWeightsAreRefusedByRow) {
  const Scenario scenario({{3}, 10, 2, 0, Weighting::kPerRowAndTree}, 5);
  for (const Op op : kMomentsOps) {
    auto with = [&](int input, int at, double value) {
      OpCall call = scenario.CallOf(op);
      call.inputs[input].As<double>()[at] = value;
      return call;
    };
    CheckRefused(with(2, 19, NAN), "y must be finite, got nan in row 9");
    CheckRefused(with(2, 0, -INFINITY), "y must be finite, got -inf in row 0");
    CheckRefused(with(3, 29, -1), "not negative, got -1 in row 9");
    CheckRefused(with(3, 12, INFINITY), "not negative, got inf in row 2");
    CheckRefused(with(3, 0, NAN), "not negative, got nan in row 0");
  }
}

TEST(SumsThatOverflowAreRefused) {
  Scenario large_y({{1, 1, 0}, 2}, 6), heavy({{1, 1, 0}, 2, 1, 0, Weighting::kPerRow}, 7);
  large_y.y = {1e200, -1e200};
  heavy.y = {1, 1};
  heavy.weights = {DBL_MAX, DBL_MAX};
  for (const Op op : kMomentsOps) {
    CheckRefused(large_y.CallOf(op), "overflow");
    CheckRefused(heavy.CallOf(op), "overflow");
  }
}

template <class Id>
void CheckRefusedInEveryPlace(std::initializer_list<Id> bad_ids) {
  const ScenarioSpec spec{{19, 6, 2, TreeShape::kBalanced}, 6, 1, 0, {}, 0, sizeof(Id) == 8};
  const OpCall valid = Scenario(spec, 8).CallOf(Op::kLeafMoments);
  for (const Id id : bad_ids) {
    for (int at = 0; at < 6 * 19; ++at) {
      OpCall call = valid;
      call.inputs[0].As<Id>()[at] = id;
      CheckRefused(call, "leaf_ids[" + std::to_string(at / 19) + ", " + std::to_string(at % 19) +
                             "] is " + std::to_string(id));
    }
  }
}

TEST(LeafIdsOutOfRangeAreRefusedByPlace) {
  CheckRefusedInEveryPlace<int32_t>({-1, 4, INT32_MAX, INT32_MIN});
  CheckRefusedInEveryPlace<int64_t>({-1, 4, int64_t{1} << 32, INT64_MIN});
}

}  // namespace
}  // namespace tfv::testing
