// Sums that round alike in every run: each chunk of rows has a private copy of the table, one
// thread owns each tree of it, and the copies are merged in order.
#ifndef TFV_CUDA_ORDERED_SUMS_H_
#define TFV_CUDA_ORDERED_SUMS_H_

#include <algorithm>

#include "cc/cuda/device.h"
#include "cc/cuda/moment_rows.h"

namespace tfv::gpu {

// Does not depend on the kind of GPU, and so neither does the rounding.
inline int64_t PlanCopies(const Device& device, int64_t rows, int64_t cells) {
  constexpr int64_t kLeastRows = 256, kMostCopies = 4096;
  const int64_t room = device.scratch_bytes / sizeof(LeafSums) / cells;
  return std::clamp<int64_t>(Least(room, rows / kLeastRows), 1, kMostCopies);
}

// Items are [copies, targets, trees].
struct AddInOrder {
  MomentRows rows;
  SumsTable sums;

  TFV_SHARED void operator()(int64_t item) const {
    const int64_t tree = item % rows.trees, target = item / rows.trees % rows.targets;
    const int64_t copy = item / rows.trees / rows.targets;
    const int64_t chunk_rows = CeilDiv(rows.ids.rows, sums.copies), begin = copy * chunk_rows;
    LeafSums* leaves = sums.Of(copy, target) + rows.leaf_offsets[tree];
    rows.ForEach({tree, target, begin, Least(begin + chunk_rows, rows.ids.rows), 1},
                 [&](const Sample& sample) { leaves[sample.leaf].Add(sample.y, sample.weight); });
  }
};

// Keeps the pivot of the heavier side, for the reason that LeafSums::Add does.
TFV_SHARED LeafSums MergeCopies(const SumsTable& sums, int64_t target, int64_t leaf) {
  LeafSums total = sums.Of(0, target)[leaf];
  for (int64_t copy = 1; copy < sums.copies; ++copy) {
    LeafSums part = sums.Of(copy, target)[leaf];
    if (part.weight > total.weight) {
      total.MovePivot(part.pivot);
    } else {
      part.MovePivot(total.pivot);
    }
    total.weight += part.weight;
    total.sum += part.sum;
    total.squares += part.squares;
  }
  return total;
}

}  // namespace tfv::gpu

#endif  // TFV_CUDA_ORDERED_SUMS_H_
