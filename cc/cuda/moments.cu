// Per-leaf weight, mean and sum of squared deviations: the order of the launches.
#include <algorithm>

#include "cc/cuda/atomic_sums.h"
#include "cc/cuda/launch.h"
#include "cc/cuda/launchers.h"
#include "cc/cuda/ordered_sums.h"
#include "cc/cuda/pivots.h"

namespace tfv::gpu {
namespace {

// Items are [leaves, targets].
struct WriteLeaf {
  SumsTable sums;
  double *count, *mean, *deviations;
  Faults* faults;

  TFV_SHARED void operator()(int64_t item) const {
    const int64_t leaf = item / sums.targets, target = item % sums.targets;
    const LeafSums total = MergeCopies(sums, target, leaf);
    if (!IsFinite(total.squares) || !IsFinite(total.weight)) faults->overflow.Note(item);
    if (target == 0) count[leaf] = total.weight;
    mean[item] = total.Mean();
    deviations[item] = total.Deviations();
  }
};

class Accumulator {
 public:
  Accumulator(const Moments& moments, const Device& device) : moments_(moments), device_(device) {
    const int64_t leaves = moments.leaf_offsets.back(), cells = leaves * moments.targets;
    const int64_t copies = device.deterministic ? PlanCopies(device, moments.rows, cells) : 1;
    leaf_offsets_ = Allocate<int64_t>(device, moments.trees() + 1);
    Copy(device, leaf_offsets_, moments.leaf_offsets.data(),
         (moments.trees() + 1) * sizeof(int64_t));
    sums_ = {AllocateZeros<LeafSums>(device, copies * cells), copies, moments.targets, leaves};
    bids_ = device.deterministic ? nullptr : AllocateZeros<Word>(device, leaves);
    faults_ = AllocateZeros<Faults>(device, 1);
    LaunchEach(device, moments.rows * moments.targets, CheckTarget{moments.y, faults_});
    LaunchEach(device, moments.weight_sets * moments.rows, CheckWeight{moments.weights, faults_});
  }

  // Takes all the rows of some trees. `ids` is [rows, trees].
  void Add(const LeafIds& ids, int64_t first_tree, int64_t trees) {
    if (ids.rows == 0) return;
    const int64_t stride = moments_.weight_sets > 1 ? moments_.rows : 0;
    const double* weights = moments_.weight_sets ? moments_.weights + first_tree * stride : nullptr;
    const MomentRows rows{ids,     trees,  moments_.targets,           moments_.y,
                          weights, stride, leaf_offsets_ + first_tree, faults_};
    if (device_.deterministic) {
      return LaunchEach(device_, sums_.copies * rows.targets * trees, AddInOrder{rows, sums_});
    }
    int64_t most_leaves = 0;
    for (int64_t i = 0; i < trees; ++i) most_leaves = std::max(most_leaves, Leaves(first_tree + i));
    const Tiling tiling = PlanTiling(device_, ids.rows, trees, rows.targets, most_leaves);
    if (tiling.tables > 0) return AddAboutPivots<true>(rows, tiling, first_tree);
    AddAboutPivots<false>(rows, tiling, first_tree);
  }

  // Writes the outputs, or refuses what the CPU would, in its order. `given_ids` are the caller's
  // own indices, if any: those from a damaged forest are only clamped.
  void Finish(const LeafIds* given_ids) const {
    LaunchEach(device_, sums_.leaves * sums_.targets,
               WriteLeaf{sums_, moments_.count, moments_.mean, moments_.deviations, faults_});
    const Faults faults = Fetch(device_, faults_);
    if (faults.target.found()) {
      const int64_t at = faults.target.index();
      RefuseTarget(moments_, at, Fetch(device_, moments_.y + at));
    }
    if (faults.weight.found()) {
      const int64_t at = faults.weight.index();
      RefuseWeight(moments_, at, Fetch(device_, moments_.weights + at));
    }
    if (faults.leaf_id.found() && given_ids) {
      const int64_t at = faults.leaf_id.index(), tree = at % moments_.trees();
      RefuseLeafId(at / moments_.trees(), tree, FetchId(*given_ids, at), Leaves(tree));
    }
    if (faults.overflow.found()) RefuseOverflow();
  }

 private:
  template <bool kInShared>
  void AddAboutPivots(const MomentRows& rows, const Tiling& tiling, int64_t first_tree) {
    const int64_t first_leaf = moments_.leaf_offsets[first_tree];
    const int64_t leaves = moments_.leaf_offsets[first_tree + rows.trees] - first_leaf;
    // All targets share the winning row.
    Launch(device_, CollectBids<kInShared>{rows, tiling, bids_}, tiling.Blocks(1),
           tiling.cells * sizeof(Word));
    LaunchEach(device_, leaves * rows.targets, SetPivot{bids_, rows.y, sums_, first_leaf});
    Launch(device_, AddAtomically<kInShared>{rows, tiling, sums_}, tiling.Blocks(rows.targets),
           tiling.cells * sizeof(LeafSums));
  }

  int64_t Leaves(int64_t tree) const {
    return moments_.leaf_offsets[tree + 1] - moments_.leaf_offsets[tree];
  }

  int64_t FetchId(const LeafIds& ids, int64_t at) const {
    if (ids.is_int64) return Fetch(device_, static_cast<const int64_t*>(ids.ids) + at);
    return Fetch(device_, static_cast<const int32_t*>(ids.ids) + at);
  }

  const Moments& moments_;
  const Device& device_;
  int64_t* leaf_offsets_;
  SumsTable sums_;
  Word* bids_;
  Faults* faults_;
};

}  // namespace

void Run(const LeafMomentsJob& job, const Device& device) {
  Accumulator accumulator(job.moments, device);
  accumulator.Add(job.leaves, 0, job.moments.trees());
  accumulator.Finish(&job.leaves);
}

// Accumulating reads each leaf twice, so the leaves of a few trees at a time are stored.
void Run(const ForestMomentsJob& job, const Device& device) {
  Accumulator accumulator(job.moments, device);
  const int64_t rows = job.features.rows, all_trees = job.moments.trees();
  if (rows > 0) {
    const int64_t step =
        std::clamp<int64_t>(device.scratch_bytes / sizeof(int32_t) / rows, 1, all_trees);
    int32_t* leaves = Allocate<int32_t>(device, rows * step);
    for (int64_t first = 0; first < all_trees; first += step) {
      const int64_t trees = Least(step, all_trees - first);
      Run(LeavesJob{job.features, job.moments.first_tree + first, trees, leaves}, device);
      accumulator.Add({leaves, false, rows}, first, trees);
    }
  }
  accumulator.Finish(nullptr);
}

}  // namespace tfv::gpu
