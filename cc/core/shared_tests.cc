#include "cc/core/shared_tests.h"

#include <algorithm>

#include "cc/core/split.h"

namespace tfv {
namespace {

constexpr uint32_t kMostTests = 1 << 15;
// Costs, in comparisons of one vector of rows. Beyond the first, the usual walk is faster.
constexpr int64_t kCostPerTree = 40, kCostOfKind[] = {1, 1, 48, 8};
constexpr size_t kSplitsToSample = 1024;

// Numbers the distinct tests, in an open-addressed table.
class TestNumbers {
 public:
  TestNumbers(uint32_t most, std::vector<Node<uint32_t>>& tests) : tests_(tests) {
    while ((1u << bits_) < 2 * most + 2) ++bits_;
    numbers_.assign(size_t{1} << bits_, kFree);
  }

  uint32_t Of(const Node<uint32_t>& node) {
    const uint64_t key = KeyOf(node);
    size_t at = key * 0x9E3779B97F4A7C15u >> (64 - bits_);
    while (numbers_[at] != kFree && KeyOf(tests_[numbers_[at]]) != key) {
      at = (at + 1) & (numbers_.size() - 1);
    }
    if (numbers_[at] == kFree) {
      numbers_[at] = tests_.size();
      tests_.push_back(node);
      cost += kCostOfKind[node.kind];
    }
    return numbers_[at];
  }

  int64_t cost = 0;

 private:
  static constexpr uint16_t kFree = 0xFFFF;

  static uint64_t KeyOf(const Node<uint32_t>& node) {
    return uint64_t{node.payload} << 32 | node.slot << 3 | node.kind << 1 |
           node.missing_is_positive;
  }

  int bits_ = 1;
  std::vector<uint16_t> numbers_;
  std::vector<Node<uint32_t>>& tests_;
};

// Lists a tree's splits level by level. Returns false if it is too large, or is no tree.
bool AddTree(const Forest& forest, uint32_t root, TestNumbers& numbers, SharedTests& shared) {
  uint32_t queue[SharedTests::kMostLeaves] = {root}, queued = ReadNode(forest, root).jump != 0;
  uint32_t highest_leaf = 0;
  bool is_taken[SharedTests::kMostLeaves] = {};
  for (uint32_t next = 0; next < queued; ++next) {
    const Node<uint32_t> node = ReadNode(forest, queue[next]);
    if (queue[next] + node.jump + 1 >= forest.size.nodes) return false;
    uint16_t places[2];
    for (uint32_t side = 0; side < 2; ++side) {
      const uint32_t index = queue[next] + node.jump + side;
      const Node<uint32_t> child = ReadNode(forest, index);
      if (child.jump != 0) {
        if (queued == SharedTests::kMostLeaves - 1) return false;
        places[side] = SharedTests::kRootPlace + queued;
        queue[queued++] = index;
      } else {
        if (child.payload >= SharedTests::kMostLeaves || is_taken[child.payload]) return false;
        is_taken[places[side] = child.payload] = true;
        highest_leaf = std::max(highest_leaf, child.payload);
      }
    }
    shared.splits.push_back({numbers.Of(node), places[0], places[1]});
  }
  shared.first_split.push_back(shared.splits.size());
  return queued == 0 ? ReadNode(forest, root).payload == 0 : highest_leaf == queued;
}

}  // namespace

SharedTests SharedTests::Of(const Forest& forest) {
  const int64_t trees = forest.size.trees;
  const int64_t leaves = int64_t{forest.leaf_offsets[trees]} - forest.leaf_offsets[0];
  const int64_t splits = std::clamp<int64_t>(leaves - trees, 0, forest.size.nodes / 2);
  if (splits > trees * kMostLeaves) return {};
  SharedTests shared{{}, {}, {0}};
  TestNumbers numbers(std::min<int64_t>(splits, kMostTests) + kMostLeaves, shared.tests);
  for (int64_t tree = 0; tree < trees; ++tree) {
    if (!AddTree(forest, Root(forest, tree), numbers, shared)) return {};
    const size_t tests = shared.tests.size(), seen = shared.splits.size();
    // A random forest's thresholds hardly ever repeat, which shows at once.
    const bool are_unshared = seen >= kSplitsToSample && 20 * tests > 19 * seen;
    if ((are_unshared ? splits : numbers.cost) > trees * kCostPerTree) return {};
    if (tests > std::min<size_t>(splits, kMostTests)) return {};
  }
  return shared;
}

}  // namespace tfv
