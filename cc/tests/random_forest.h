// Valid forests drawn from a seed, and rows that probe their edge cases.
//
// Each forest is held twice: packed as docs/format.md specifies, and as plain trees that are
// evaluated in floats without any code from cc/core. Link random_forest.cc, and build it with
// -ffp-contract=off.
#ifndef TFV_TESTS_RANDOM_FOREST_H_
#define TFV_TESTS_RANDOM_FOREST_H_

#include <cstdint>
#include <vector>

#include "cc/core/forest.h"
#include "cc/tests/random.h"

namespace tfv::testing {

enum class TreeShape { kBalanced, kRagged, kChain, kOneLeaf, kMixed };

// Forests with the same `columns` and `highest_kind` can read the same rows.
struct ForestSpec {
  int trees = 8;
  int columns = 6;  // Small sets need 2 or more, and large sets 3.
  int depth = 8;
  TreeShape shape = TreeShape::kMixed;
  Kind highest_kind = kOblique;
  int node_words = 2;
};

class RandomForest {
 public:
  RandomForest(const ForestSpec& spec, uint64_t seed);

  const ForestSpec& spec() const { return spec_; }
  const std::vector<uint32_t>& words() const { return words_; }
  Forest View() const;
  const std::vector<int64_t>& leaf_offsets() const { return leaf_offsets_; }  // [trees + 1]
  int64_t num_leaves() const { return leaf_offsets_.back(); }

  // [rows, columns]: category codes, ordinary numbers, thresholds and their neighbours, both
  // zeros, subnormals, infinities and, if `with_missing`, NaN.
  std::vector<float> Rows(int64_t rows, uint64_t seed, bool with_missing = true) const;

  // The leaf that the plain tree gives, numbered within the tree.
  uint32_t ExpectedLeaf(int64_t tree, const float* row) const;

 private:
  struct Term {
    int column;
    float weight, replacement;
  };

  struct PlainNode {
    int negative_child = 0;  // The positive one follows it. 0 at a leaf.
    uint32_t leaf = 0;
    Kind kind = kThreshold;
    int column = 0;
    float threshold = 0;
    bool missing_is_positive = false;
    std::vector<bool> categories;
    std::vector<Term> terms;
  };
  using PlainTree = std::vector<PlainNode>;

  int CategoriesOf(int column) const;  // 0 for a column of numbers.
  PlainNode DrawSplit(Random& random) const;
  PlainTree DrawTree(TreeShape shape, Random& random) const;
  static bool IsPositive(const PlainNode& node, const float* row);
  void Pack();

  ForestSpec spec_;
  std::vector<PlainTree> trees_;
  std::vector<std::vector<float>> thresholds_;  // By column.
  std::vector<int64_t> leaf_offsets_ = {0};
  std::vector<uint32_t> words_;
};

}  // namespace tfv::testing

#endif  // TFV_TESTS_RANDOM_FOREST_H_
