#include "cc/core/predict.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "cc/core/walker.h"

namespace tfv {
namespace {

// Deals blocks of rows to threads as they become free.
class RowBlocks {
 public:
  RowBlocks(int64_t rows, int64_t trees, int most_rows, const Executor& executor)
      : rows_(rows), threads_(std::clamp<int64_t>(rows, 1, executor.ThreadsFor(rows, trees))) {
    const int64_t rounds = CeilDiv(std::max<int64_t>(rows, 1), int64_t{most_rows} * threads_);
    size_ = CeilDiv(std::max<int64_t>(rows, 1), rounds * threads_);
  }

  int threads() const { return threads_; }
  int size() const { return size_; }

  template <class Visit>
  void ForEachFree(Visit visit) {
    for (int64_t first; (first = next_.fetch_add(size_)) < rows_;) {
      visit(first, static_cast<int>(std::min<int64_t>(size_, rows_ - first)));
    }
  }

 private:
  static int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

  const int64_t rows_;
  const int threads_;
  int size_;
  std::atomic<int64_t> next_{0};
};

// Keeps a block's running sums small where the table has very many columns.
int RowsThatFit(const Forest& forest, const LeafTable& table) {
  return std::clamp<int64_t>((1 << 18) / table.width, 1, MaxRowsPerBlock(forest));
}

// Neighbouring columns of a leaf table: one pair, or two where the CPU has such vectors.
typedef double Pair __attribute__((vector_size(16)));
typedef double TwoPairs __attribute__((vector_size(32)));

struct alignas(64) CacheLine {
  double values[8];
};

template <class Columns>
constexpr int kWidthOf = sizeof(Columns) / sizeof(double);

template <class Columns>
TFV_SHARED Columns LoadColumns(const double* from) {
  Columns columns;
  memcpy(&columns, from, sizeof columns);
  return columns;
}

// Adds `kTrees` trees to each row's sums, which stay in registers meanwhile. `kGroups` of
// `Columns` make up the table's width, or any number if it is 0.
template <class Columns, int kGroups, int kTrees>
TFV_SHARED void AddTrees(LeafTable table, const uint32_t* first_leaves, LeafBlock block, int rows,
                         TreeSums<Columns>* sums) {
  if (kGroups) table.width = kGroups * kWidthOf<Columns>;
  uint32_t first_leaf[kTrees];
  std::copy_n(first_leaves, kTrees, first_leaf);
  for (int row = 0; row < rows; ++row) {
    const double* values[kTrees];
    for (int i = 0; i < kTrees; ++i) values[i] = table.Row(first_leaf[i], block.OfTree(i)[row]);
    for (int64_t column = 0; column < table.width; column += kWidthOf<Columns>, ++sums) {
      TreeSums<Columns> running = *sums;
      for (int i = 0; i < kTrees; ++i) running.Add(LoadColumns<Columns>(values[i] + column));
      sums->sum = running.sum;
      sums->squares = running.squares;
    }
  }
}

template <class Columns, int kGroups>
TFV_SHARED void AddBlock(const LeafTable& table, const uint32_t* first_leaves, LeafBlock block,
                         int trees, int rows, TreeSums<Columns>* sums) {
  int tree = 0;
  for (; tree + 8 <= trees; tree += 8) {
    const LeafBlock rest{block.OfTree(tree), block.stride};
    AddTrees<Columns, kGroups, 8>(table, first_leaves + tree, rest, rows, sums);
  }
  for (; tree < trees; ++tree) {
    AddTrees<Columns, kGroups, 1>(table, first_leaves + tree, {block.OfTree(tree), 0}, rows, sums);
  }
}

template <class Columns>
TFV_SHARED TreeSums<double> Lane(const TreeSums<Columns>& sums, int lane) {
  return {sums.pivot[lane], sums.sum[lane], sums.squares[lane]};
}

template <class Columns, int kGroups>
TFV_SHARED void Summarise(const VarianceJob& job, Walker& walker, int max_rows, int64_t first_row,
                          int rows, void* memory) {
  constexpr int kWidth = kWidthOf<Columns>;
  const Forest& forest = job.features.forest;
  const int64_t width = job.table.width, group = TreesPerWalk(max_rows);
  auto* const all_sums = static_cast<TreeSums<Columns>*>(memory);
  for (int64_t first = 0; first < forest.size.trees; first += group) {
    const int trees = std::min(group, forest.size.trees - first);
    const LeafBlock block = walker.Walk(first, trees);
    TreeSums<Columns>* sums = all_sums;
    for (int row = 0; first == 0 && row < rows; ++row) {
      const double* pivots = job.table.Row(forest.leaf_offsets[0], block.leaves[row]);
      for (int64_t column = 0; column < width; column += kWidth) {
        *sums++ = {LoadColumns<Columns>(pivots + column), Columns{}, Columns{}};
      }
    }
    AddBlock<Columns, kGroups>(job.table, forest.leaf_offsets + first, block, trees, rows,
                               all_sums);
  }
  const TreeSums<Columns>* sums = all_sums;
  for (int row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += kWidth, ++sums) {
      for (int lane = 0; lane < kWidth; lane += 2) {
        job.Write(first_row + row, (column + lane) / 2, Lane(*sums, lane), Lane(*sums, lane + 1));
      }
    }
  }
}

using Summariser = void (*)(const VarianceJob&, Walker&, int, int64_t, int, void*);

#ifdef __x86_64__
template <int kGroups, class... Arguments>
__attribute__((target("avx2"))) void SummariseWithAvx2(const VarianceJob& job, Walker& walker,
                                                       Arguments... arguments) {
  Summarise<TwoPairs, kGroups>(job, walker, arguments...);
}
#endif

Summariser SummariserFor(int64_t width) {
#ifdef __x86_64__
  if (width % 4 == 0 && __builtin_cpu_supports("avx2")) {
    if (width == 4) return SummariseWithAvx2<1>;
    return SummariseWithAvx2<0>;
  }
#endif
  return width == 2 ? Summarise<Pair, 1> : Summarise<Pair, 0>;
}

}  // namespace

void Run(const LeavesJob& job, const Executor& executor) {
  const Forest& forest = job.features.forest;
  RowBlocks blocks(job.features.rows, job.trees, MaxRowsPerBlock(forest), executor);
  executor.Run(blocks.threads(), [&](int) {
    const auto walker = MakeWalker(forest, blocks.size());
    blocks.ForEachFree([&](int64_t first_row, int rows) {
      walker->Load(job.features.x + first_row * forest.size.columns, rows);
      ForEachTreeGroup(blocks.size(), 0, job.trees, [&](int64_t first, int trees) {
        const LeafBlock block = walker->Walk(job.first_tree + first, trees);
        for (int row = 0; row < rows; ++row) {
          int32_t* out = job.leaves + (first_row + row) * job.trees + first;
          for (int tree = 0; tree < trees; ++tree) out[tree] = block.OfTree(tree)[row];
        }
      });
    });
  });
}

void Run(const VarianceJob& job, const Executor& executor) {
  const Forest& forest = job.features.forest;
  const Summariser summarise = SummariserFor(job.table.width);
  RowBlocks blocks(job.features.rows, forest.size.trees, RowsThatFit(forest, job.table), executor);
  executor.Run(blocks.threads(), [&](int) {
    const auto walker = MakeWalker(forest, blocks.size());
    std::vector<CacheLine> sums(3 * job.table.width * blocks.size() / 8 + 1);
    blocks.ForEachFree([&](int64_t first_row, int rows) {
      walker->Load(job.features.x + first_row * forest.size.columns, rows);
      summarise(job, *walker, blocks.size(), first_row, rows, sums.data());
    });
  });
}

void Run(const TwoTreeJob& job, const Executor& executor) {
  const Forest &first = job.first.forest, &second = job.second.forest;
  const int64_t targets = job.mu.width;
  const int most_rows = std::min(MaxRowsPerBlock(first), MaxRowsPerBlock(second));
  RowBlocks blocks(job.first.rows, first.size.trees, most_rows, executor);
  executor.Run(blocks.threads(), [&](int) {
    const auto first_walker = MakeWalker(first, blocks.size());
    const auto second_walker = MakeWalker(second, blocks.size());
    blocks.ForEachFree([&](int64_t first_row, int rows) {
      const float* x = job.first.x + first_row * first.size.columns;
      first_walker->Load(x, rows);
      second_walker->Load(x, rows);
      double* within = job.within + first_row * targets;
      std::fill_n(within, rows * targets, 0.0);
      ForEachTreeGroup(blocks.size(), 0, first.size.trees, [&](int64_t start, int trees) {
        const LeafBlock first_leaves = first_walker->Walk(start, trees);
        const LeafBlock second_leaves = second_walker->Walk(start, trees);
        for (int i = 0; i < trees; ++i) {
          for (int row = 0; row < rows; ++row) {
            const double* mu =
                job.mu.Row(first.leaf_offsets[start + i], first_leaves.OfTree(i)[row]);
            const double* h =
                job.h.Row(second.leaf_offsets[start + i], second_leaves.OfTree(i)[row]);
            for (int64_t k = 0; k < targets; ++k)
              within[row * targets + k] += TwoTreeTerm(mu[k], h[k]);
          }
        }
      });
      for (int64_t i = 0; i < rows * targets; ++i) within[i] /= first.size.trees;
    });
  });
}

}  // namespace tfv
