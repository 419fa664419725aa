// From features to one result per row. A thread owns a row and adds up its trees in order, as
// the CPU does, so the results are the CPU's to the bit.
#include "cc/cuda/key_tile.h"
#include "cc/cuda/launch.h"
#include "cc/cuda/launchers.h"

namespace tfv::gpu {
namespace {

// A block takes a tile of rows down a few trees. The leaves pass through shared memory, so that
// neighbouring threads write neighbouring words.
struct WalkToLeaves {
  static constexpr int kThreads = kTileRows, kPhases = 3;
  static constexpr int kTrees = 32;
  static constexpr int kStride = kTrees + 1;  // Odd, to spread a column over the banks.
  static constexpr int kLeafWords = kTileRows * kStride;
  LeavesJob job;
  KeyTile tile;

  TFV_SHARED int64_t TreeGroups() const { return CeilDiv(job.trees, kTrees); }

  TFV_SHARED void Run(int phase, const Thread& thread) const {
    const int64_t first_row = thread.block / TreeGroups() * kTileRows;
    const int64_t first = thread.block % TreeGroups() * kTrees;
    const int rows = Least(kTileRows, job.features.rows - first_row);
    const int trees = Least(kTrees, job.trees - first);
    uint32_t* leaves = static_cast<uint32_t*>(thread.shared);
    if (phase == 0) {
      tile.Stage(thread, first_row);
    } else if (phase == 1) {
      if (thread.index >= rows) return;
      for (int tree = 0; tree < trees; ++tree) {
        leaves[thread.index * kStride + tree] =
            tile.Leaf(thread, first_row + thread.index, job.first_tree + first + tree);
      }
    } else {
      for (int i = thread.index; i < rows * trees; i += kThreads) {
        const int row = i / trees, tree = i % trees;
        job.leaves[(first_row + row) * job.trees + first + tree] = leaves[row * kStride + tree];
      }
    }
  }
};

// A thread keeps the sums of `kPairs` pairs of columns in registers. Wider tables take more
// blocks, each of which walks again.
template <int kPairs>
struct WalkToVariance {
  static constexpr int kThreads = kTileRows, kPhases = 2;
  VarianceJob job;
  KeyTile tile;

  TFV_SHARED int64_t PairGroups() const { return CeilDiv(job.table.width / 2, kPairs); }

  TFV_SHARED void Run(int phase, const Thread& thread) const {
    const int64_t first_row = thread.block / PairGroups() * kTileRows;
    if (phase == 0) return tile.Stage(thread, first_row);
    const int64_t row = first_row + thread.index;
    if (row >= job.features.rows) return;
    const int64_t first_pair = thread.block % PairGroups() * kPairs;
    const int pairs = Least(kPairs, job.table.width / 2 - first_pair);
    TreeSums<double> sums[2 * kPairs] = {};
    for (uint32_t tree = 0; tree < job.features.forest.size.trees; ++tree) {
      const double* values = tile.TableRow(job.table, thread, row, tree) + 2 * first_pair;
      TFV_UNROLL
      for (int column = 0; column < 2 * kPairs; ++column) {
        if (column >= 2 * pairs) continue;
        if (tree == 0) sums[column].pivot = values[column];
        sums[column].Add(values[column]);
      }
    }
    TFV_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair < pairs) job.Write(row, first_pair + pair, sums[2 * pair], sums[2 * pair + 1]);
    }
  }
};

struct WalkTwoForests {
  static constexpr int kThreads = kTileRows, kPhases = 2;
  TwoTreeJob job;
  KeyTile first, second;

  TFV_SHARED void Run(int phase, const Thread& thread) const {
    const int64_t first_row = thread.block * kTileRows;
    if (phase == 0) {
      first.Stage(thread, first_row);
      second.Stage(thread, first_row);
      return;
    }
    const int64_t row = first_row + thread.index, targets = job.mu.width;
    if (row >= job.first.rows) return;
    const uint32_t trees = job.first.forest.size.trees;
    double* within = job.within + row * targets;
    for (int64_t k = 0; k < targets; ++k) within[k] = 0;
    for (uint32_t tree = 0; tree < trees; ++tree) {
      const double* mu = first.TableRow(job.mu, thread, row, tree);
      const double* h = second.TableRow(job.h, thread, row, tree);
      for (int64_t k = 0; k < targets; ++k) within[k] += TwoTreeTerm(mu[k], h[k]);
    }
    for (int64_t k = 0; k < targets; ++k) within[k] /= trees;
  }
};

template <int kPairs>
void LaunchVariance(const VarianceJob& job, const Device& device) {
  const WalkToVariance<kPairs> program{job, KeyTile(job.features, device, 0)};
  Launch(device, program, RowTiles(job.features) * program.PairGroups(), program.tile.end_byte());
}

}  // namespace

void Run(const LeavesJob& job, const Device& device) {
  const WalkToLeaves program{job, KeyTile(job.features, device, WalkToLeaves::kLeafWords)};
  Launch(device, program, RowTiles(job.features) * program.TreeGroups(), program.tile.end_byte());
}

void Run(const VarianceJob& job, const Device& device) {
  if (job.table.width == 2) return LaunchVariance<1>(job, device);
  LaunchVariance<4>(job, device);
}

void Run(const TwoTreeJob& job, const Device& device) {
  const KeyTile first(job.first, device, 0), second(job.second, device, first.end_word());
  Launch(device, WalkTwoForests{job, first, second}, RowTiles(job.first), second.end_byte());
}

}  // namespace tfv::gpu
