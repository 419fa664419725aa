// Gives each leaf one pivot before any row is added, so that all threads' sums simply add up.
//
// The pivot is the y of a row within a factor of two of the leaf's heaviest. A row of weight w
// has w (y - mean)^2 <= S, the sum of squared deviations, so the squares about it come to at most
// (1 + 2 n) S for n rows, wherever y lies. A light outlier as pivot would have no such bound.
#ifndef TFV_CUDA_PIVOTS_H_
#define TFV_CUDA_PIVOTS_H_

#include "cc/core/split.h"
#include "cc/cuda/tiling.h"

namespace tfv::gpu {

// A bid is the weight's exponent, then the row's complement: the highest is the first of the
// heaviest rows. 0 is no bid.
constexpr Word kBidRowMask = (Word{1} << 52) - 1;

TFV_SHARED Word BidOf(const Sample& sample) {
  return (BitCast<Word>(sample.weight) | kBidRowMask) - sample.row;
}

TFV_SHARED int64_t RowOfBid(Word bid) { return ~bid & kBidRowMask; }

template <bool kInShared>
struct CollectBids {
  static constexpr int kThreads = Tiling::kThreads, kPhases = 3;
  MomentRows rows;
  Tiling tiling;
  Word* bids;  // [leaves]

  TFV_SHARED void Run(int phase, const Thread& thread) const {
    Word* local = static_cast<Word*>(thread.shared);
    if (phase == 0) {
      tiling.ForEachCell(rows, thread, [&](int cell, int64_t) { local[cell] = 0; });
    } else if (phase == 1) {
      Strand strand;
      if (!tiling.FindStrand(rows, thread, strand)) return;
      Word* global = bids + rows.leaf_offsets[strand.tree];
      rows.ForEach(strand, [&](const Sample& sample) {
        AtomicRaise(kInShared ? local + tiling.CellOf(thread, sample.leaf) : global + sample.leaf,
                    BidOf(sample));
      });
    } else {
      tiling.ForEachCell(rows, thread,
                         [&](int cell, int64_t leaf) { AtomicRaise(bids + leaf, local[cell]); });
    }
  }
};

// Items are [leaves from first_leaf, targets].
struct SetPivot {
  const Word* bids;
  const double* y;
  SumsTable sums;
  int64_t first_leaf;

  TFV_SHARED void operator()(int64_t item) const {
    const int64_t leaf = first_leaf + item / sums.targets, target = item % sums.targets;
    if (bids[leaf] == 0) return;
    sums.Of(0, target)[leaf].pivot = y[RowOfBid(bids[leaf]) * sums.targets + target];
  }
};

}  // namespace tfv::gpu

#endif  // TFV_CUDA_PIVOTS_H_
