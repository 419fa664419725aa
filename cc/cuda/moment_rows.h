// The rows of a moments job as its kernels read them, for some consecutive trees.
#ifndef TFV_CUDA_MOMENT_ROWS_H_
#define TFV_CUDA_MOMENT_ROWS_H_

#include "cc/core/jobs.h"
#include "cc/cuda/faults.h"
#include "cc/cuda/program.h"

namespace tfv::gpu {

// One thread's work: rows begin, begin + step, ... below end, for one tree and one target.
struct Strand {
  int64_t tree, target, begin, end;
  int step;
};

struct Sample {
  int64_t row;
  uint32_t leaf;
  double y, weight;
};

struct MomentRows {
  LeafIds ids;
  int64_t trees, targets;
  const double* y;
  const double* weights;        // Those of the first of these trees, or null.
  int64_t weight_stride;        // From one tree's weights to the next's.
  const int64_t* leaf_offsets;  // [trees + 1], counted from the first leaf of the whole job.
  Faults* faults;

  TFV_SHARED uint32_t Leaves(int64_t tree) const {
    return leaf_offsets[tree + 1] - leaf_offsets[tree];
  }

  // Visits the samples that have weight, in order. A stray index is noted, and counts as the
  // tree's last leaf.
  template <class Visit>
  TFV_SHARED void ForEach(const Strand& strand, Visit visit) const {
    if (ids.is_int64) return ForEachAs<int64_t>(strand, visit);
    ForEachAs<int32_t>(strand, visit);
  }

  template <class Id, class Visit>
  TFV_SHARED void ForEachAs(const Strand& strand, Visit visit) const {
    // Several rows are loaded before any is used, so that their latencies overlap.
    constexpr int kAhead = 4;
    const Id* tree_ids = static_cast<const Id*>(ids.ids);
    const uint32_t leaves = Leaves(strand.tree);
    for (int64_t first = strand.begin; first < strand.end; first += kAhead * strand.step) {
      Id id[kAhead];
      double value[kAhead], weight[kAhead];
      TFV_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const int64_t row = Least(first + i * strand.step, strand.end - 1);
        id[i] = tree_ids[row * trees + strand.tree];
        value[i] = y[row * targets + strand.target];
        weight[i] = weights ? weights[strand.tree * weight_stride + row] : 1;
      }
      TFV_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const int64_t row = first + i * strand.step;
        if (row >= strand.end) continue;
        const bool is_stray = static_cast<uint64_t>(id[i]) >= leaves;
        if (is_stray) faults->leaf_id.Note(row * trees + strand.tree);
        const uint32_t leaf = is_stray ? leaves - 1 : static_cast<uint32_t>(id[i]);
        if (weight[i] > 0) visit(Sample{row, leaf, value[i], weight[i]});
      }
    }
  }
};

// The running sums of a whole job.
struct SumsTable {
  LeafSums* cells;  // [copies, targets, leaves]
  int64_t copies, targets, leaves;

  TFV_SHARED LeafSums* Of(int64_t copy, int64_t target) const {
    return cells + (copy * targets + target) * leaves;
  }
};

}  // namespace tfv::gpu

#endif  // TFV_CUDA_MOMENT_ROWS_H_
