// The plain walk is tested against float comparisons, and every vector walker against it.
#include <set>
#include <vector>

#include "cc/core/shared_tests.h"
#include "cc/tests/check.h"
#include "cc/tests/random_forest.h"
#include "cc/tests/walks.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tfv::testing {
namespace {

std::vector<ForestSpec> EveryKindOfForest() {
  std::vector<ForestSpec> specs;
  for (const TreeShape shape : {TreeShape::kBalanced, TreeShape::kRagged, TreeShape::kChain,
                                TreeShape::kOneLeaf, TreeShape::kMixed}) {
    for (const Kind kind : {kThreshold, kSmallSet, kLargeSet, kOblique}) {
      for (const int node_words : {2, 3}) specs.push_back({9, 8, 9, shape, kind, node_words});
    }
  }
  return specs;
}

std::vector<uint32_t> ExpectedLeaves(const RandomForest& forest, const std::vector<float>& x) {
  std::vector<uint32_t> leaves;
  for (size_t start = 0; start < x.size(); start += forest.spec().columns) {
    for (int tree = 0; tree < forest.spec().trees; ++tree) {
      leaves.push_back(forest.ExpectedLeaf(tree, &x[start]));
    }
  }
  return leaves;
}

void CheckWalkers(const RandomForest& forest, const std::vector<float>& x,
                  std::initializer_list<int> block_sizes) {
  const ForestSpec& spec = forest.spec();
  const std::vector<uint32_t> expected = PlainLeaves(forest.View(), x);
  for (size_t variant = 0; variant < SupportedWalkers().size(); ++variant) {
    for (const int block : block_sizes) {
      CHECK(WalkerLeaves(SupportedWalkers()[variant], forest.View(), x, block) == expected,
            "variant", variant, "block", block, "rows", x.size() / spec.columns, "columns",
            spec.columns, "depth", spec.depth, "shape", static_cast<int>(spec.shape), "kind",
            spec.highest_kind, "node words", spec.node_words);
    }
  }
}

// Random thresholds are not shared, so only small trees are within what the bit walk takes.
TEST(BitWalkMatchesThePlainWalk) {
  uint64_t seed = 0;
  int taken = 0;
  for (ForestSpec spec : EveryKindOfForest()) {
    spec.trees = 40;
    spec.depth = spec.shape == TreeShape::kChain ? 30 : spec.highest_kind >= kLargeSet ? 2 : 5;
    const RandomForest forest(spec, ++seed);
    taken += !SharedTests::Of(forest.View()).tests.empty();
    CheckWalkers(forest, forest.Rows(1700, seed), {1024, 1500});
  }
  CHECK(taken >= 24, taken);
}

TEST(BitWalkNumbersTheLeavesOfItsLargestTrees) {
  for (const int depth : {128, 255, 256}) {
    const RandomForest forest({30, 3, depth, TreeShape::kChain, kThreshold}, depth);
    CHECK(SharedTests::Of(forest.View()).tests.empty() == (depth == 256), depth);
    CheckWalkers(forest, forest.Rows(2000, 1), {2000});
  }
}

TEST(RandomForestsHoldEveryKindOfSplit) {
  const RandomForest forest({}, 1);
  const Forest view = forest.View();
  std::set<uint32_t> kinds;
  for (uint32_t node = 0; node < view.size.nodes; ++node) kinds.insert(ReadNode(view, node).kind);
  CHECK(kinds.size() == 4);
}

TEST(PlainWalkMatchesFloatComparisons) {
  uint64_t seed = 0;
  for (const ForestSpec& spec : EveryKindOfForest()) {
    const RandomForest forest(spec, ++seed);
    const std::vector<float> x = forest.Rows(2000, seed);
    CHECK(PlainLeaves(forest.View(), x) == ExpectedLeaves(forest, x), "seed", seed);
  }
}

// In trees this small, most thresholds meet rows that lie on them or one step away.
TEST(PlainWalkMatchesFloatComparisonsAtThresholds) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const RandomForest forest({2, 1, 2, TreeShape::kBalanced}, seed);
    const std::vector<float> x = forest.Rows(300, seed + 1);
    CHECK(PlainLeaves(forest.View(), x) == ExpectedLeaves(forest, x), "seed", seed);
  }
}

TEST(WalkersMatchPlainWalkOnEveryKindOfForest) {
  uint64_t seed = 0;
  for (const ForestSpec& spec : EveryKindOfForest()) {
    const RandomForest forest(spec, ++seed);
    for (const bool with_missing : {false, true}) {
      CheckWalkers(forest, forest.Rows(300, seed, with_missing), {1, 7, 64, 300});
    }
  }
}

TEST(WalkersMatchPlainWalkAtEveryRowCount) {
  const RandomForest forest({}, 2);
  for (int rows = 1; rows <= 270; ++rows) {
    CheckWalkers(forest, forest.Rows(rows, rows), {rows, 33, 130});
  }
}

TEST(WalkersMatchPlainWalkInLargeBlocks) {
  const RandomForest forest({17, 7, 11}, 3);
  const int largest = MaxRowsPerBlock(forest.View());
  CheckWalkers(forest, forest.Rows(largest + 77, 4), {511, 1023, 1024, 1025, largest - 1, largest});
}

TEST(WalkersMatchPlainWalkAtEveryWidth) {
  for (int columns = 1; columns <= 600; columns += 1 + columns / 32) {
    const RandomForest forest({6, columns, 8}, columns);
    CheckWalkers(forest, forest.Rows(150, 5), {3, 100});
  }
  const RandomForest widest({16, 600, 10, TreeShape::kBalanced}, 6);
  CHECK(widest.View().size.slots == 601);
  CheckWalkers(widest, widest.Rows(700, 7), {1, MaxRowsPerBlock(widest.View())});
}

TEST(WalkersMatchPlainWalkAtEveryDepth) {
  for (int depth = 0; depth <= 12; ++depth) {
    const RandomForest forest({5, 6, depth}, depth);
    CheckWalkers(forest, forest.Rows(200, 8), {5, 200});
  }
}

TEST(WalkersMatchPlainWalkOnThousandsOfTrees) {
  const RandomForest forest({2100, 6, 3}, 9);
  CheckWalkers(forest, forest.Rows(70, 10), {1, 2, 5, 64});
}

TEST(WalkersFollowAChainTenThousandDeep) {
  const RandomForest forest({2, 1, 10000, TreeShape::kChain}, 11);
  const std::vector<float> x = forest.Rows(100, 12);
  CHECK(PlainLeaves(forest.View(), x) == ExpectedLeaves(forest, x));
  CheckWalkers(forest, x, {1, 100});
}

TEST(WalkersNoticeALoneMissingValueInAnyRow) {
  const RandomForest forest({20, 1, 4, TreeShape::kBalanced, kThreshold}, 13);
  for (int row = 0; row < 140; ++row) {
    std::vector<float> x = forest.Rows(140, 14, false);
    x[row] = NAN;
    CheckWalkers(forest, x, {70});
  }
}

#ifdef __x86_64__
// The mode that TensorFlow's threads run in.
struct SubnormalsAsZero {
  const unsigned before = _mm_getcsr();
  SubnormalsAsZero() { _mm_setcsr(before | 0x8040); }
  ~SubnormalsAsZero() { _mm_setcsr(before); }
};

TEST(ThresholdsTellSubnormalsApartWhereTheCpuDoesNot) {
  const RandomForest forest({200, 1, 3, TreeShape::kBalanced, kThreshold}, 15);
  const std::vector<float> x = forest.Rows(500, 16);
  const std::vector<uint32_t> expected = ExpectedLeaves(forest, x);
  const SubnormalsAsZero mode;
  CHECK(ExpectedLeaves(forest, x) != expected, "These rows do not depend on the mode.");
  CHECK(PlainLeaves(forest.View(), x) == expected);
  CheckWalkers(forest, x, {1, 500});
}
#endif

}  // namespace
}  // namespace tfv::testing
