// The leaves of a batch, as [rows, trees], by the plain walk and by a vector walker.
#ifndef TFV_TESTS_WALKS_H_
#define TFV_TESTS_WALKS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/split.h"
#include "cc/core/walker.h"

namespace tfv::testing {

inline std::vector<uint32_t> PlainLeaves(const Forest& forest, const std::vector<float>& x) {
  std::vector<uint32_t> leaves;
  for (size_t start = 0; start < x.size(); start += forest.size.columns) {
    for (int64_t tree = 0; tree < forest.size.trees; ++tree) {
      leaves.push_back(FindLeaf(forest, tree, RowKeys{forest, &x[start]}));
    }
  }
  return leaves;
}

inline std::vector<uint32_t> WalkerLeaves(WalkerFactory make, const Forest& forest,
                                          const std::vector<float>& x, int block_rows) {
  const int64_t all_rows = x.size() / forest.size.columns, all_trees = forest.size.trees;
  std::vector<uint32_t> leaves(all_rows * all_trees);
  const auto walker = make(forest, block_rows);
  for (int64_t first_row = 0; first_row < all_rows; first_row += block_rows) {
    const int rows = std::min<int64_t>(block_rows, all_rows - first_row);
    walker->Load(&x[first_row * forest.size.columns], rows);
    ForEachTreeGroup(block_rows, 0, all_trees, [&](int64_t first_tree, int trees) {
      const LeafBlock block = walker->Walk(first_tree, trees);
      for (int tree = 0; tree < trees; ++tree) {
        for (int row = 0; row < rows; ++row) {
          leaves[(first_row + row) * all_trees + first_tree + tree] = block.OfTree(tree)[row];
        }
      }
    });
  }
  return leaves;
}

}  // namespace tfv::testing

#endif  // TFV_TESTS_WALKS_H_
