// Adds rows to their leaves' sums with atomics, about the pivots of pivots.h. The order of the
// additions, and so their rounding, varies from run to run.
#ifndef TFV_CUDA_ATOMIC_SUMS_H_
#define TFV_CUDA_ATOMIC_SUMS_H_

#include "cc/cuda/tiling.h"

namespace tfv::gpu {

// Part of one leaf's sums. Without weight it is nothing.
struct Addend {
  uint32_t leaf;
  double weight, sum, squares;
};

// Keeps a thread's commonest leaf in registers, found by a running majority vote. The more the
// rows crowd into one leaf, the fewer atomics there are to contend for it.
class HeldLeaf {
 public:
  // Returns what must go to memory now.
  TFV_SHARED Addend Offer(const Addend& row) {
    if (row.leaf == held_.leaf) {
      held_.weight += row.weight;
      held_.sum += row.sum;
      held_.squares += row.squares;
      if (lead_ < kLongestLead) ++lead_;
      return {};
    }
    if (lead_ > 0) {
      --lead_;
      return row;
    }
    const Addend evicted = held_;
    held_ = row;
    return evicted;
  }

  TFV_SHARED Addend held() const { return held_; }

 private:
  static constexpr int kLongestLead = 8;  // So that sorted rows soon change the leaf.
  Addend held_{};
  int lead_ = 0;
};

template <bool kInShared>
struct AddAtomically {
  static constexpr int kThreads = Tiling::kThreads, kPhases = 3;
  MomentRows rows;
  Tiling tiling;
  SumsTable sums;

  // Shared memory holds an array for each field of LeafSums, which spreads them over the banks.
  struct Fields {
    double *weight, *sum, *squares, *pivot;
  };

  TFV_SHARED Fields Local(const Thread& thread, int cell) const {
    double* at = static_cast<double*>(thread.shared) + cell;
    return {at, at + tiling.cells, at + 2 * tiling.cells, at + 3 * tiling.cells};
  }

  TFV_SHARED static Fields Global(LeafSums& at) {
    return {&at.weight, &at.sum, &at.squares, &at.pivot};
  }

  TFV_SHARED static void AddTo(const Fields& to, double weight, double sum, double squares) {
    if (weight == 0) return;
    AtomicAdd(to.weight, weight);
    AtomicAdd(to.sum, sum);
    AtomicAdd(to.squares, squares);
  }

  TFV_SHARED void Run(int phase, const Thread& thread) const {
    LeafSums* totals = sums.Of(0, tiling.TargetOf(thread.block));
    if (phase == 0) {
      tiling.ForEachCell(rows, thread, [&](int cell, int64_t leaf) {
        const Fields local = Local(thread, cell);
        *local.weight = *local.sum = *local.squares = 0;
        *local.pivot = totals[leaf].pivot;
      });
    } else if (phase == 1) {
      Strand strand;
      if (!tiling.FindStrand(rows, thread, strand)) return;
      AddStrand(thread, strand, totals + rows.leaf_offsets[strand.tree]);
    } else {
      tiling.ForEachCell(rows, thread, [&](int cell, int64_t leaf) {
        const Fields local = Local(thread, cell);
        AddTo(Global(totals[leaf]), *local.weight, *local.sum, *local.squares);
      });
    }
  }

  TFV_SHARED void AddStrand(const Thread& thread, const Strand& strand, LeafSums* tree) const {
    const auto fields_of = [&](uint32_t leaf) {
      return kInShared ? Local(thread, tiling.CellOf(thread, leaf)) : Global(tree[leaf]);
    };
    const auto store = [&](const Addend& part) {
      AddTo(fields_of(part.leaf), part.weight, part.sum, part.squares);
    };
    HeldLeaf commonest;
    rows.ForEach(strand, [&](const Sample& sample) {
      const double deviation = sample.y - *fields_of(sample.leaf).pivot;
      const double sum = sample.weight * deviation;
      store(commonest.Offer({sample.leaf, sample.weight, sum, sum * deviation}));
    });
    store(commonest.held());
  }
};

}  // namespace tfv::gpu

#endif  // TFV_CUDA_ATOMIC_SUMS_H_
