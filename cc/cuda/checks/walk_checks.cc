// Every walk must give the CPU's results to the bit.
#include <random>

#include "cc/cuda/checks/checks.h"
#include "cc/cuda/checks/sides.h"
#include "cc/tests/random_forest.h"

namespace tfv::gpu {
namespace {

using testing::ForestSpec;
using testing::RandomForest;
using testing::TreeShape;

LeafTable PlaceTable(Side& side, const RandomForest& forest, int64_t width) {
  std::mt19937_64 random(forest.num_leaves());
  std::vector<double> values(forest.num_leaves() * width);
  for (double& value : values) value = std::normal_distribution<double>(1e9)(random);
  return {side.Place(values), static_cast<uint32_t>(forest.num_leaves()), width};
}

std::vector<int32_t> Leaves(Side& side, const Features& features, int64_t first_tree) {
  const int64_t trees = features.forest.size.trees - first_tree;
  int32_t* leaves = side.New<int32_t>(features.rows * trees);
  side.Run(LeavesJob{features, first_tree, trees, leaves});
  return side.Read(leaves, features.rows * trees);
}

template <class T>
auto Variances(Side& side, const Features& features, const LeafTable& table, int64_t targets) {
  const int64_t size = features.rows * targets;
  const int64_t extra_size = features.rows * table.width - 2 * size;
  T* out = side.New<T>(4 * size);
  double* extras = side.New<double>(extra_size);
  side.Run(VarianceJob{features, table, targets, sizeof(T) == 8, out, out + size, out + 2 * size,
                       out + 3 * size, extras});
  return std::pair(side.Read(out, 4 * size), side.Read(extras, extra_size));
}

// Narrows the forest as PrepareTreeRangeVariance does. The nodes and the leaf table stay whole.
Features TreeRange(Features features, int first_tree, int trees) {
  features.forest.roots += first_tree;
  features.forest.leaf_offsets += first_tree;
  features.forest.size.trees = trees;
  return features;
}

void CheckForest(const ForestSpec& spec, int64_t rows) {
  const RandomForest forest(spec, rows), second(spec, rows + 1);
  const std::vector<float> x = forest.Rows(rows, 7);
  const auto expect_same = [&](const char* what, auto compute) {
    Side cpu{Executor{}}, gpu;
    Expect(compute(cpu, cpu.PlaceFeatures(forest.words(), x)) ==
               compute(gpu, gpu.PlaceFeatures(forest.words(), x)),
           std::string(what) + ": " + std::to_string(rows) + " rows, " +
               std::to_string(spec.trees) + " trees, " + std::to_string(spec.columns) +
               " columns, splits up to kind " + std::to_string(spec.highest_kind));
  };
  expect_same("leaves", [](Side& side, const Features& f) { return Leaves(side, f, 0); });
  expect_same("leaves of later trees",
              [&](Side& side, const Features& f) { return Leaves(side, f, spec.trees / 2); });
  expect_same("float32 variance", [&](Side& side, const Features& f) {
    return Variances<float>(side, f, PlaceTable(side, forest, 2), 1);
  });
  expect_same("three targets and extra columns", [&](Side& side, const Features& f) {
    return Variances<double>(side, f, PlaceTable(side, forest, 14), 3);
  });
  expect_same("a calibrated layer's four columns", [&](Side& side, const Features& f) {
    return Variances<float>(side, f, PlaceTable(side, forest, 4), 1);
  });
  expect_same("variance over a range of trees", [&](Side& side, const Features& f) {
    const Features middle = TreeRange(f, spec.trees / 3, (spec.trees + 1) / 2);
    return Variances<double>(side, middle, PlaceTable(side, forest, 4), 1);
  });
  expect_same("two trees", [&](Side& side, const Features& f) {
    double* within = side.New<double>(rows * 2);
    side.Run(TwoTreeJob{f, side.PlaceFeatures(second.words(), x), PlaceTable(side, forest, 2),
                        PlaceTable(side, second, 2), within});
    return side.Read(within, rows * 2);
  });
}

// With a = 1 + 2^-12, the sum -1 + a * a is 2^-11 if the product is rounded, and 2^-24 more if it
// is fused. The threshold lies between the two.
void CheckProductsAreRounded() {
  const uint32_t one = 0x3F800000, a = 0x3F800800, threshold_key = 0xBA000000, nan = 0x7FC00000;
  const uint32_t link = (1 << 3 | kOblique << 1) << 2;
  std::vector<uint32_t> words = {1, 3, 2, 2, 3, 2, 8, kOblique};
  words.insert(words.end(), {0, link, 0, 0, 1, 0});                       // Nodes.
  words.insert(words.end(), {0, 0, 2, 0, 0, 1});                          // Root, offsets, slots.
  words.insert(words.end(), {threshold_key, 2, 1, one, nan, 2, a, nan});  // Pool.
  Side gpu;
  const std::vector<float> x = {-1, 1 + 0x1p-12f, -1, 1 + 0x1p-12f + 0x1p-23f};
  Expect(Leaves(gpu, gpu.PlaceFeatures(words, x), 0) == std::vector<int32_t>{0, 1},
         "an oblique split rounds each product");
}

// The result is meaningless, but the sanitizers must find no stray access.
void CheckDamagedForest() {
  const RandomForest forest({}, 3);
  std::vector<uint32_t> words = forest.words();
  std::mt19937 random(3);
  for (size_t i = kHeaderWords; i < words.size(); i += 5) words[i] = random();
  Side gpu;
  const Features features = gpu.PlaceFeatures(words, forest.Rows(200, 3));
  const std::vector<double> outputs =
      Variances<double>(gpu, features, PlaceTable(gpu, forest, 2), 1).first;
  Expect(outputs[0] > 1e9 - 10 && outputs[0] < 1e9 + 10, "a damaged forest stays in its table");
}

}  // namespace

void CheckWalks() {
  for (const Kind kind : {kThreshold, kSmallSet, kLargeSet, kOblique}) {
    for (const int node_words : {2, 3}) {
      CheckForest({37, 6, 7, TreeShape::kMixed, kind, node_words}, 300);
    }
  }
  for (const int64_t rows : {0, 1, 127, 128, 129}) CheckForest({}, rows);
  CheckForest({1, 6, 200, TreeShape::kChain}, 200);
  CheckForest({33, 90, 8, TreeShape::kBalanced}, 200);  // Two key tiles of over 48 KiB together.
  CheckForest({8, 500, 8, TreeShape::kBalanced}, 200);  // Too wide for a key tile.
  CheckForest({500, 16, 6, TreeShape::kBalanced, kThreshold}, 200);  // A booster.
  CheckProductsAreRounded();
  CheckDamagedForest();
}

}  // namespace tfv::gpu
