#include "cc/core/moments.h"

#include <algorithm>
#include <vector>

#include "cc/core/leaf_id_sums.h"
#include "cc/core/refusals.h"
#include "cc/core/walker.h"

namespace tfv {
namespace {

void CheckValues(const Moments& moments) {
  const double* y_end = moments.y + moments.rows * moments.targets;
  const double* y = std::find_if_not(moments.y, y_end, [](double v) { return IsFinite(v); });
  if (y != y_end) RefuseTarget(moments, y - moments.y, *y);
  const double* w_end = moments.weights + moments.weight_sets * moments.rows;
  const double* w = std::find_if_not(moments.weights, w_end, [](double v) { return IsWeight(v); });
  if (w != w_end) RefuseWeight(moments, w - moments.weights, *w);
}

// The hot loop, kept out of line so that it has all the registers.
template <class WeightOf>
__attribute__((noinline)) void AddRows(LeafSums* __restrict sums, uint32_t last_leaf,
                                       const uint32_t* leaves, const double* y, int64_t y_stride,
                                       int64_t rows, WeightOf weight_of) {
  // Fetched in order, the sums arrive much faster than they would on demand.
  for (uint32_t leaf = 0; last_leaf < rows && leaf < last_leaf; leaf += 2) {
    __builtin_prefetch(sums + leaf, 1);
  }
#pragma GCC unroll 4
  for (int64_t row = 0; row < rows; ++row, y += y_stride) {
    // A branch that is never taken costs less here than a minimum on the way to the address.
    if (__builtin_expect(leaves[row] <= last_leaf, 1)) {
      sums[leaves[row]].Add(*y, weight_of(row));
    } else {
      asm volatile("");
      sums[last_leaf].Add(*y, weight_of(row));
    }
  }
}

// The running sums of the trees that one thread owns.
class TreeShare {
 public:
  TreeShare(const Moments& moments, int share, int shares)
      : begin(moments.trees() * share / shares),
        end(moments.trees() * (share + 1) / shares),
        moments_(moments),
        first_leaf_(moments.leaf_offsets[begin]),
        leaves_(moments.leaf_offsets[end] - first_leaf_),
        sums_(leaves_ * moments.targets) {}

  void Add(int64_t first_row, int rows, int64_t first_tree, int trees, LeafBlock block) {
    for (int i = 0; i < trees; ++i) {
      const int64_t tree = first_tree + i;
      if (moments_.weight_sets == 0) {
        AddTree(first_row, rows, tree, block.OfTree(i), [](int) { return 1.0; });
      } else {
        const int64_t set = moments_.weight_sets == 1 ? 0 : tree;
        const double* weights = moments_.weights + set * moments_.rows + first_row;
        AddTree(first_row, rows, tree, block.OfTree(i), [=](int64_t row) { return weights[row]; });
      }
    }
  }

  void Write() const {
    const int64_t targets = moments_.targets;
    for (int64_t target = 0; target < targets; ++target) {
      for (int64_t leaf = 0; leaf < leaves_; ++leaf) {
        const LeafSums& sums = sums_[target * leaves_ + leaf];
        if (!IsFinite(sums.squares) || !IsFinite(sums.weight)) RefuseOverflow();
        moments_.count[first_leaf_ + leaf] = sums.weight;
        moments_.mean[(first_leaf_ + leaf) * targets + target] = sums.Mean();
        moments_.deviations[(first_leaf_ + leaf) * targets + target] = sums.Deviations();
      }
    }
  }

  LeafSums* sums() { return sums_.data(); }

  const int64_t begin, end;

 private:
  template <class WeightOf>
  void AddTree(int64_t first_row, int rows, int64_t tree, const uint32_t* leaves,
               WeightOf weight_of) {
    const int64_t targets = moments_.targets, first_leaf = moments_.leaf_offsets[tree];
    const uint32_t last = moments_.leaf_offsets[tree + 1] - first_leaf - 1;
    for (int64_t target = 0; target < targets; ++target) {
      LeafSums* sums = &sums_[target * leaves_ + first_leaf - first_leaf_];
      const double* y = moments_.y + first_row * targets + target;
      AddRows(sums, last, leaves, y, targets, rows, weight_of);
    }
  }

  const Moments& moments_;
  const int64_t first_leaf_, leaves_;
  std::vector<LeafSums> sums_;  // [targets, leaves]
};

template <class Fill>
void Accumulate(const Moments& moments, const Executor& executor, Fill fill) {
  CheckValues(moments);
  const int shares =
      std::min<int64_t>(moments.trees(), executor.ThreadsFor(moments.rows, moments.trees()));
  executor.Run(shares, [&](int index) {
    TreeShare share(moments, index, shares);
    fill(share);
    share.Write();
  });
}

}  // namespace

void Run(const LeafMomentsJob& job, const Executor& executor) {
  Accumulate(job.moments, executor,
             [&](TreeShare& share) { AddLeafIds(job, share.begin, share.end, share.sums()); });
}

void Run(const ForestMomentsJob& job, const Executor& executor) {
  const Features& features = job.features;
  const int block = std::clamp<int64_t>(features.rows, 1, MaxRowsPerBlock(features.forest));
  Accumulate(job.moments, executor, [&](TreeShare& share) {
    const auto walker = MakeWalker(features.forest, block);
    for (int64_t row = 0; row < features.rows; row += block) {
      const int rows = std::min<int64_t>(block, features.rows - row);
      walker->Load(features.x + row * features.forest.size.columns, rows);
      ForEachTreeGroup(block, share.begin, share.end, [&](int64_t tree, int trees) {
        share.Add(row, rows, tree, trees, walker->Walk(job.moments.first_tree + tree, trees));
      });
    }
  });
}

}  // namespace tfv
