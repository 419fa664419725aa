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

typedef double Pair __attribute__((vector_size(16)));

Pair LoadPair(const double* from) {
  Pair pair;
  memcpy(&pair, from, sizeof pair);
  return pair;
}

// Adds `kTrees` trees to each row's sums for `kPairs` pairs of columns, which stay in registers
// meanwhile. `sums` is [rows, table.width / 2].
template <int kPairs, int kTrees>
void AddTrees(LeafTable table, const uint32_t* first_leaves, LeafBlock block, int rows,
              TreeSums<Pair>* sums) {
  uint32_t first_leaf[kTrees];
  std::copy_n(first_leaves, kTrees, first_leaf);
  for (int row = 0; row < rows; ++row, sums += table.width / 2) {
    const double* values[kTrees];
    for (int i = 0; i < kTrees; ++i) values[i] = table.Row(first_leaf[i], block.OfTree(i)[row]);
    for (int pair = 0; pair < kPairs; ++pair) {
      TreeSums<Pair> running = sums[pair];
      for (int i = 0; i < kTrees; ++i) running.Add(LoadPair(values[i] + 2 * pair));
      sums[pair].sum = running.sum;
      sums[pair].squares = running.squares;
    }
  }
}

template <int kPairs>
void AddPairs(const LeafTable& table, const uint32_t* first_leaves, LeafBlock block, int trees,
              int rows, TreeSums<Pair>* sums) {
  for (int tree = 0; tree < trees;) {
    const bool has_four = tree + 4 <= trees;
    (has_four ? AddTrees<kPairs, 4> : AddTrees<kPairs, 1>)(table, first_leaves + tree,
                                                           {block.OfTree(tree), block.stride}, rows,
                                                           sums);
    tree += has_four ? 4 : 1;
  }
}

void AddBlock(LeafTable table, const uint32_t* first_leaves, LeafBlock block, int trees, int rows,
              TreeSums<Pair>* sums) {
  constexpr decltype(&AddPairs<1>) kAdders[] = {AddPairs<1>, AddPairs<2>, AddPairs<3>, AddPairs<4>};
  for (int64_t left = table.width / 2; left > 0;) {
    const int pairs = std::min<int64_t>(left, 4);
    kAdders[pairs - 1](table, first_leaves, block, trees, rows, sums);
    table.values += 2 * pairs;
    sums += pairs;
    left -= pairs;
  }
}

TreeSums<double> Lane(const TreeSums<Pair>& sums, int lane) {
  return {sums.pivot[lane], sums.sum[lane], sums.squares[lane]};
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
  const int64_t pairs = job.table.width / 2;
  RowBlocks blocks(job.features.rows, forest.size.trees, RowsThatFit(forest, job.table), executor);
  executor.Run(blocks.threads(), [&](int) {
    const auto walker = MakeWalker(forest, blocks.size());
    std::vector<TreeSums<Pair>> all_sums(pairs * blocks.size());
    blocks.ForEachFree([&](int64_t first_row, int rows) {
      walker->Load(job.features.x + first_row * forest.size.columns, rows);
      ForEachTreeGroup(blocks.size(), 0, forest.size.trees, [&](int64_t first, int trees) {
        const LeafBlock block = walker->Walk(first, trees);
        for (int row = 0; first == 0 && row < rows; ++row) {
          const double* pivots = job.table.Row(forest.leaf_offsets[0], block.leaves[row]);
          for (int64_t pair = 0; pair < pairs; ++pair) {
            all_sums[row * pairs + pair] = {LoadPair(pivots + 2 * pair), Pair{}, Pair{}};
          }
        }
        AddBlock(job.table, forest.leaf_offsets + first, block, trees, rows, all_sums.data());
      });
      for (int row = 0; row < rows; ++row) {
        for (int64_t pair = 0; pair < pairs; ++pair) {
          const TreeSums<Pair>& sums = all_sums[row * pairs + pair];
          job.Write(first_row + row, pair, Lane(sums, 0), Lane(sums, 1));
        }
      }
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
