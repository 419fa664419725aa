#include "cc/ops/contracts.h"

#include <algorithm>
#include <ostream>
#include <utility>

#include "cc/core/error.h"
#include "cc/core/limits.h"

namespace tfv {
namespace {

struct Shown {
  const Shape& shape;
};

std::ostream& operator<<(std::ostream& out, Shown shown) {
  out << '[';
  for (size_t i = 0; i < shown.shape.size(); ++i) out << (i ? ", " : "") << shown.shape[i];
  return out << ']';
}

Argument InputOfRank(Call& call, int index, const char* name, size_t rank) {
  Argument input = call.Input(index);
  Require(input.shape.size() == rank, name, " must have rank ", rank, ", got shape ",
          Shown{input.shape}, ".");
  return input;
}

template <class T>
std::vector<T> OnHost(Call& call, const T* data, int64_t count) {
  std::vector<T> values(count);
  if (count > 0) call.CopyToHost(values.data(), data, count * sizeof(T));
  return values;
}

template <class T>
T* Output(Call& call, int index, const Shape& shape) {
  // TensorFlow ends the process on a shape whose size overflows.
  int64_t bytes = sizeof(double);
  for (const int64_t size : shape) {
    Require(!__builtin_mul_overflow(bytes, size, &bytes), "An output of shape ", Shown{shape},
            " is too large. Pass fewer rows at a time.");
  }
  return static_cast<T*>(call.Output(index, shape));
}

void RequireStatistics(const Argument& input, const char* name) {
  Require(input.shape[0] > 0, name,
          " is empty: the layer does not hold the statistics that this graph was traced with. "
          "Call adapt (and calibrate, if it was used) again, or load the layer's weights.");
}

Features ReadFeatures(Call& call, int forest_index) {
  const Argument x = InputOfRank(call, 0, "x", 2);
  const Argument words = InputOfRank(call, forest_index, "forest", 1);
  RequireStatistics(words, "forest");
  Require(words.shape[0] >= kHeaderWords, "forest is damaged: it has only ", words.shape[0],
          " words.");
  ForestHeader header;
  call.CopyToHost(&header, words.data, sizeof header);
  const Forest forest =
      ViewForest(header, static_cast<const uint32_t*>(words.data), words.shape[0]);
  Require(x.shape[1] == header.columns, "x must have ", header.columns, " columns, got shape ",
          Shown{x.shape}, ".");
  return {static_cast<const float*>(x.data), x.shape[0], forest};
}

LeafTable ReadTable(Call& call, int index, const char* name, int64_t leaves) {
  const Argument table = InputOfRank(call, index, name, 2);
  RequireStatistics(table, name);
  Require(table.shape[0] == leaves && leaves <= kMaxLeafCells && table.shape[1] > 0, name,
          " must have a row for each of the ", leaves, " leaves, got shape ", Shown{table.shape},
          ".");
  return {static_cast<const double*>(table.data), static_cast<uint32_t>(leaves), table.shape[1]};
}

int64_t NumLeaves(Call& call, const Forest& forest) {
  return OnHost(call, forest.leaf_offsets + forest.size.trees, 1)[0];
}

// Returns the first tree and the number of trees.
std::pair<int64_t, int64_t> ReadTreeRange(Call& call, int index, const Forest& forest) {
  const Argument input = call.Input(index);
  Require(input.shape == Shape{2}, "tree_range must have shape [2], got ", Shown{input.shape}, ".");
  const Shape range = OnHost(call, static_cast<const int64_t*>(input.data), 2);
  Require(0 <= range[0] && range[0] < range[1] && range[1] <= forest.size.trees,
          "tree_range must pick some of the ", forest.size.trees, " trees, got ", Shown{range},
          ".");
  return {range[0], range[1] - range[0]};
}

std::vector<int64_t> LeafOffsets(const std::vector<int64_t>& num_leaves) {
  std::vector<int64_t> offsets = {0};
  for (const int64_t count : num_leaves) {
    Require(1 <= count && count <= kMaxLeafCells, "num_leaves must be from 1 to ", kMaxLeafCells,
            ", got ", count, " for tree ", offsets.size() - 1, ".");
    offsets.push_back(offsets.back() + count);
  }
  return offsets;
}

// Reads leaf_ids and num_leaves, the first two inputs.
std::pair<LeafIds, std::vector<int64_t>> ReadLeafIds(Call& call) {
  const Argument ids = InputOfRank(call, 0, "leaf_ids", 2);
  const Argument counts = InputOfRank(call, 1, "num_leaves", 1);
  const int64_t trees = ids.shape[1];
  Require(1 <= trees && trees <= kMaxTrees, "leaf_ids must have from 1 to ", kMaxTrees,
          " trees, got shape ", Shown{ids.shape}, ".");
  Require(counts.shape[0] == trees, "num_leaves has ", counts.shape[0],
          " entries, but leaf_ids has shape ", Shown{ids.shape}, ".");
  return {{ids.data, ids.element_bytes == 8, ids.shape[0]},
          LeafOffsets(OnHost(call, static_cast<const int64_t*>(counts.data), trees))};
}

// Reads y and weights, the third and fourth inputs.
Moments PrepareMoments(Call& call, int64_t rows, int64_t first_tree,
                       std::vector<int64_t> leaf_offsets) {
  const Argument y = InputOfRank(call, 2, "y", 2);
  const Argument weights = InputOfRank(call, 3, "weights", 2);
  const int64_t trees = leaf_offsets.size() - 1, leaves = leaf_offsets.back();
  const int64_t targets = y.shape[1], sets = weights.shape[0];
  Require(y.shape[0] == rows && targets > 0, "y must have ", rows, " rows and a target, got shape ",
          Shown{y.shape}, ".");
  Require(sets == 0 || (weights.shape[1] == rows && (sets == 1 || sets == trees)),
          "weights must be given for each of ", rows, " rows, or each row and each of ", trees,
          " trees, got ", weights.shape[1], " rows and ", sets, " trees.");
  Require(targets <= kMaxLeafCells / leaves, "Too many leaves x targets: got ", leaves, " x ",
          targets, ", and the limit is ", kMaxLeafCells, ".");
  return {rows,
          targets,
          static_cast<const double*>(y.data),
          static_cast<const double*>(weights.data),
          sets,
          first_tree,
          std::move(leaf_offsets),
          Output<double>(call, 0, {leaves}),
          Output<double>(call, 1, {leaves, targets}),
          Output<double>(call, 2, {leaves, targets})};
}

}  // namespace

StepsJob PrepareSteps(Call& call) {
  const Argument x = InputOfRank(call, 0, "x", 2), layout = InputOfRank(call, 1, "layout", 2);
  const Argument edges = InputOfRank(call, 2, "edges", 1);
  const Argument values = InputOfRank(call, 3, "values", 1);
  Require(layout.shape[1] == 2 && edges.shape == values.shape,
          "layout must have 2 columns, and values one entry for each edge, got shapes ",
          Shown{layout.shape}, ", ", Shown{values.shape}, " and ", Shown{edges.shape}, ".");
  auto functions =
      OnHost(call, static_cast<const StepsJob::Function*>(layout.data), layout.shape[0]);
  int64_t left = edges.shape[0];
  for (const auto [column, count] : functions) {
    Require(0 <= column && column < x.shape[1], "x must have a column ", column, ", got shape ",
            Shown{x.shape}, ".");
    Require(0 < count && count <= left, "layout is damaged: it takes ", count, " edges of ", left,
            ".");
    left -= count;
  }
  return {x.data,
          x.element_bytes == 8,
          x.shape[0],
          x.shape[1],
          std::move(functions),
          static_cast<const int64_t*>(edges.data),
          static_cast<const float*>(values.data),
          Output<float>(call, 0, {x.shape[0], layout.shape[0]})};
}

LeavesJob PrepareForestLeaves(Call& call) {
  const Features features = ReadFeatures(call, 1);
  const auto [first_tree, trees] = ReadTreeRange(call, 2, features.forest);
  return {features, first_tree, trees, Output<int32_t>(call, 0, {features.rows, trees})};
}

VarianceJob PrepareForestVariance(Call& call, int64_t targets) {
  const Features features = ReadFeatures(call, 1);
  const LeafTable table = ReadTable(call, 2, "leaf_table", NumLeaves(call, features.forest));
  const Shape shape = targets > 0 ? Shape{features.rows, targets} : Shape{features.rows};
  targets = std::max<int64_t>(targets, 1);
  Require(table.width % 2 == 0 && table.width / 2 >= targets,
          "leaf_table must have a pair of columns for each of ", targets,
          " targets, and any others in pairs, got ", table.width, " columns.");
  return {features,
          table,
          targets,
          call.OutputElementBytes(0) == 8,
          Output<void>(call, 0, shape),
          Output<void>(call, 1, shape),
          Output<void>(call, 2, shape),
          Output<void>(call, 3, shape),
          Output<double>(call, 4, {features.rows, table.width - 2 * targets})};
}

VarianceJob PrepareTreeRangeVariance(Call& call, int64_t targets) {
  VarianceJob job = PrepareForestVariance(call, targets);
  Forest& forest = job.features.forest;
  const auto [first_tree, trees] = ReadTreeRange(call, 3, forest);
  forest.roots += first_tree;
  forest.leaf_offsets += first_tree;
  forest.size.trees = trees;
  return job;
}

TwoTreeJob PrepareForestTwoTree(Call& call) {
  const Features first = ReadFeatures(call, 1), second = ReadFeatures(call, 3);
  const LeafTable mu = ReadTable(call, 2, "mu", NumLeaves(call, first.forest));
  const LeafTable h = ReadTable(call, 4, "h", NumLeaves(call, second.forest));
  Require(first.forest.size.trees == second.forest.size.trees, "second_forest must have ",
          first.forest.size.trees, " trees, got ", second.forest.size.trees, ".");
  Require(mu.width == h.width, "h must have ", mu.width, " columns, got ", h.width, ".");
  return {first, second, mu, h, Output<double>(call, 0, {first.rows, mu.width})};
}

ForestMomentsJob PrepareForestMoments(Call& call) {
  const Features features = ReadFeatures(call, 1);
  const auto [first_tree, trees] = ReadTreeRange(call, 4, features.forest);
  const std::vector<uint32_t> ends =
      OnHost(call, features.forest.leaf_offsets + first_tree, trees + 1);
  std::vector<int64_t> num_leaves(trees);
  for (int64_t i = 0; i < trees; ++i) num_leaves[i] = int64_t{ends[i + 1]} - ends[i];
  std::vector<int64_t> offsets = LeafOffsets(num_leaves);
  Require(offsets.back() <= features.forest.size.nodes, "forest is damaged: it has ",
          offsets.back(), " leaves among ", features.forest.size.nodes, " nodes.");
  return {features, PrepareMoments(call, features.rows, first_tree, std::move(offsets))};
}

LeafMomentsJob PrepareLeafMoments(Call& call) {
  auto [ids, offsets] = ReadLeafIds(call);
  return {ids, PrepareMoments(call, ids.rows, 0, std::move(offsets))};
}

}  // namespace tfv
