#include "cc/tests/scenario.h"

#include <cmath>
#include <cstring>

namespace tfv::testing {

Scenario::Scenario(const ScenarioSpec& spec, uint64_t seed)
    : ScenarioSpec(spec),
      first(forest, seed),
      second(forest, ~seed),
      x(first.Rows(rows, seed + 1)) {
  Random random(seed + 2);
  y = random.Uniforms(rows * targets, offset - 1, offset + 1);
  weights = random.Uniforms(WeightSets() * rows, 0, 3);
  for (double& weight : weights) weight *= random.Pick({0.0, 1e-3, 1.0, 1.0, 50.0});
  table = random.Uniforms(first.num_leaves() * table_width(), 0, 2);
  for (size_t i = 0; i < table.size(); i += 2) table[i] += offset;
  mu = random.Uniforms(first.num_leaves() * targets, offset - 1, offset + 1);
  h = random.Uniforms(second.num_leaves() * targets, offset - 1, offset + 1);
}

int64_t Scenario::WeightSets() const {
  if (weighting == Weighting::kPerRowAndTree) return trees_in_range();
  return weighting == Weighting::kPerRow ? 1 : 0;
}

double Scenario::Weight(int64_t tree, int64_t row) const {
  return weights.empty() ? 1 : weights[(tree - first_tree) % WeightSets() * rows + row];
}

Tensor Scenario::ExpectedLeafIds() const {
  std::vector<int64_t> ids;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t tree = first_tree; tree < forest.trees; ++tree) {
      ids.push_back(first.ExpectedLeaf(tree, Row(row)));
    }
  }
  const Shape shape = {rows, trees_in_range()};
  if (has_int64_ids) return Tensor::Of(ids, shape);
  return Tensor::Of(std::vector<int32_t>(ids.begin(), ids.end()), shape);
}

std::vector<float> Scenario::EdgesOf(int64_t function) {
  std::vector<float> edges;
  const int64_t count = function % 7 * 3;
  for (int64_t i = 0; i < count; ++i) edges.push_back((2.0f * i - count) / count);
  return edges;
}

OpCall Scenario::StepsCall(const Tensor& features) const {
  std::vector<int64_t> layout, keys;
  std::vector<float> values;
  for (int64_t function = 0; function < forest.columns; ++function) {
    const std::vector<float> edges = EdgesOf(function);
    layout.insert(layout.end(), {forest.columns - 1 - function, int64_t(edges.size()) + 2});
    keys.insert(keys.end(), {INT64_MIN, INT64_MIN + 1});
    for (const float edge : edges) {
      int32_t size;
      const float magnitude = std::abs(edge);
      memcpy(&size, &magnitude, sizeof size);
      keys.push_back(edge > 0 ? size : -1 - size);
    }
    for (int passed = -1; passed <= int(edges.size()); ++passed) values.push_back(passed);
  }
  return {
      Op::kSteps,
      {features, Tensor::Of(layout, {forest.columns, 2}), Tensor::Of(keys), Tensor::Of(values)}};
}

OpCall Scenario::CallOf(Op op) const {
  const Tensor features = Tensor::Of(x, {rows, forest.columns}), words = Tensor::Of(first.words());
  const Tensor range = Tensor::Of<int64_t>({first_tree, forest.trees});
  const Tensor labels = Tensor::Of(y, {rows, targets});
  const Tensor weight_sets = Tensor::Of(weights, {WeightSets(), rows});
  if (op == Op::kSteps) return StepsCall(features);
  if (op == Op::kLeaves) return {op, {features, words, range}};
  if (op == Op::kForestMoments) return {op, {features, words, labels, weight_sets, range}};
  if (op == Op::kVariance) {
    const Tensor leaf_table = Tensor::Of(table, {first.num_leaves(), table_width()});
    return {op, {features, words, leaf_table}, targets > 1 ? targets : 0};
  }
  if (op == Op::kTwoTree) {
    return {op,
            {features, words, Tensor::Of(mu, {first.num_leaves(), targets}),
             Tensor::Of(second.words()), Tensor::Of(h, {second.num_leaves(), targets})}};
  }
  std::vector<int64_t> num_leaves;
  for (int64_t tree = first_tree; tree < forest.trees; ++tree) {
    num_leaves.push_back(first.leaf_offsets()[tree + 1] - first.leaf_offsets()[tree]);
  }
  return {op, {ExpectedLeafIds(), Tensor::Of(num_leaves), labels, weight_sets}};
}

}  // namespace tfv::testing
