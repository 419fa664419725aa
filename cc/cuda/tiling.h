// How the atomic kernels divide rows x trees among blocks and threads.
//
// A block takes a group of neighbouring trees over a chunk of rows. Neighbouring threads take
// neighbouring trees, so they read neighbouring indices and update different leaves. Where the
// largest tree's leaves fit in shared memory, the block has a table there for each of its trees,
// or several if the trees are few.
#ifndef TFV_CUDA_TILING_H_
#define TFV_CUDA_TILING_H_

#include <algorithm>

#include "cc/cuda/device.h"
#include "cc/cuda/moment_rows.h"

namespace tfv::gpu {

struct Tiling {
  static constexpr int kThreads = 768;  // More would leave too few registers for each.
  int width;                            // Trees in a group.
  int tables;                           // A multiple of width, or 0 for global memory.
  int cells;                            // Of all the tables, interleaved: [leaves, tables].
  int64_t groups, chunks, chunk_rows;

  int64_t Blocks(int64_t targets) const { return groups * chunks * targets; }

  // Groups vary fastest, so that blocks that share cache lines of indices run together.
  TFV_SHARED int64_t TreeOf(int64_t block, int thread_or_cell) const {
    return block % groups * width + thread_or_cell % width;
  }
  TFV_SHARED int64_t TargetOf(int64_t block) const { return block / groups / chunks; }

  // Returns false for a thread that is left over.
  TFV_SHARED bool FindStrand(const MomentRows& rows, const Thread& thread, Strand& strand) const {
    const int lane = thread.index / width, lanes = kThreads / width;
    const int64_t first_row = thread.block / groups % chunks * chunk_rows;
    strand = {TreeOf(thread.block, thread.index), TargetOf(thread.block), first_row + lane,
              Least(first_row + chunk_rows, rows.ids.rows), lanes};
    return lane < lanes && strand.tree < rows.trees;
  }

  TFV_SHARED int CellOf(const Thread& thread, uint32_t leaf) const {
    return leaf * tables + thread.index % tables;
  }

  // Deals the cells that stand for a leaf among the threads: visit(cell, leaf of the whole job).
  template <class Visit>
  TFV_SHARED void ForEachCell(const MomentRows& rows, const Thread& thread, Visit visit) const {
    for (int cell = thread.index; cell < cells; cell += kThreads) {
      const int64_t tree = TreeOf(thread.block, cell);
      const uint32_t leaf = cell / tables;
      if (tree < rows.trees && leaf < rows.Leaves(tree))
        visit(cell, rows.leaf_offsets[tree] + leaf);
    }
  }
};

inline Tiling PlanTiling(const Device& device, int64_t rows, int64_t trees, int64_t targets,
                         int64_t most_leaves) {
  constexpr int64_t kWarp = 32, kWaves = 4, kLeastRowsPerThread = 16;
  const int64_t room = Least(kWarp, device.shared_bytes / sizeof(LeafSums) / most_leaves);
  Tiling tiling;
  tiling.groups = CeilDiv(trees, room > 0 ? room : kWarp);
  tiling.width = CeilDiv(trees, tiling.groups);
  tiling.tables = room / tiling.width * tiling.width;
  tiling.cells = tiling.tables * most_leaves;
  // A block must have enough rows to repay clearing and flushing its tables.
  const int64_t least_rows =
      std::max<int64_t>(Tiling::kThreads * kLeastRowsPerThread, tiling.cells) / tiling.width;
  const int64_t wanted = kWaves * device.multiprocessors / (tiling.groups * targets);
  tiling.chunks = std::max<int64_t>(1, Least(wanted, rows / least_rows));
  tiling.chunk_rows = CeilDiv(rows, tiling.chunks);
  return tiling;
}

}  // namespace tfv::gpu

#endif  // TFV_CUDA_TILING_H_
