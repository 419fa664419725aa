// A forest with rows, targets and leaf tables: all that a valid call of any op needs.
#ifndef TFV_TESTS_SCENARIO_H_
#define TFV_TESTS_SCENARIO_H_

#include <cstdint>
#include <vector>

#include "cc/tests/heap_call.h"
#include "cc/tests/random_forest.h"

namespace tfv::testing {

enum class Weighting { kNone, kPerRow, kPerRowAndTree };

struct ScenarioSpec {
  ForestSpec forest;
  int64_t rows = 100;
  int64_t targets = 1;
  int64_t extra_pairs = 0;
  Weighting weighting = Weighting::kNone;
  int64_t first_tree = 0;  // The leaves and moments ops take the trees from this one on.
  bool has_int64_ids = false;
  double offset = 0;  // Added to the targets and to the leaves' predictions.
};

struct Scenario : ScenarioSpec {
  Scenario(const ScenarioSpec& spec, uint64_t seed);

  OpCall CallOf(Op op) const;

  // The steps op gets a function for each column, last column first. It counts these edges.
  static std::vector<float> EdgesOf(int64_t function);

  const float* Row(int64_t row) const { return &x[row * forest.columns]; }
  double Weight(int64_t tree, int64_t row) const;
  int64_t trees_in_range() const { return forest.trees - first_tree; }
  int64_t table_width() const { return 2 * (targets + extra_pairs); }

  // The leaf's number within the whole forest, by the plain trees.
  int64_t LeafOf(const RandomForest& of, int64_t tree, int64_t row) const {
    return of.leaf_offsets()[tree] + of.ExpectedLeaf(tree, Row(row));
  }

  RandomForest first, second;
  std::vector<float> x;
  std::vector<double> y, weights, table, mu, h;

 private:
  int64_t WeightSets() const;
  Tensor ExpectedLeafIds() const;
  OpCall StepsCall(const Tensor& features) const;
};

}  // namespace tfv::testing

#endif  // TFV_TESTS_SCENARIO_H_
