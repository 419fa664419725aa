// What each op is asked to compute. Shapes have been checked (cc/ops/contracts.h); the contents
// have not. Pointers lie on the device that runs the job, vectors on the host.
#ifndef TFV_CORE_JOBS_H_
#define TFV_CORE_JOBS_H_

#include <cstdint>
#include <vector>

#include "cc/core/forest.h"
#include "cc/core/statistics.h"

namespace tfv {

struct Features {
  const float* x;  // [rows, forest.size.columns]
  int64_t rows;
  Forest forest;
};

struct LeafIds {
  const void* ids;  // [rows, trees]
  bool is_int64;
  int64_t rows;
};

// One row of numbers for each leaf of a forest.
struct LeafTable {
  const double* values;  // [leaves, width]
  uint32_t leaves;
  int64_t width;

  TFV_SHARED const double* Row(uint32_t first_leaf_of_tree, uint32_t leaf) const {
    const uint32_t index = first_leaf_of_tree + leaf;
    return values + (index < leaves ? index : leaves - 1) * width;
  }
};

struct StepsJob {
  struct Function {
    int64_t column, edges;
  };

  const void* x;  // [rows, columns]
  bool is_float64;
  int64_t rows, columns;
  std::vector<Function> functions;
  const int64_t* edges;  // Of one function after another.
  const float* values;   // From each edge up to the next.
  float* out;            // [rows, functions]
};

struct LeavesJob {
  Features features;
  int64_t first_tree, trees;
  int32_t* leaves;  // [rows, trees]
};

// The table holds a prediction and a variance for each target, then any pairs of extra columns.
struct VarianceJob {
  Features features;
  LeafTable table;
  int64_t targets;
  bool is_float64;
  void *mean, *within, *between, *variance;  // [rows, targets]
  double* extra_means;                       // [rows, table.width - 2 * targets]

  // Writes what columns 2 * pair and 2 * pair + 1 of the table give for one row.
  TFV_SHARED void Write(int64_t row, int64_t pair, const TreeSums<double>& first,
                        const TreeSums<double>& second) const {
    const double trees = features.forest.size.trees;
    const double first_mean = MeanOverTrees(first, trees);
    const double second_mean = MeanOverTrees(second, trees);
    if (pair >= targets) {
      double* extras = extra_means + row * (table.width - 2 * targets) + 2 * (pair - targets);
      extras[0] = first_mean;
      extras[1] = second_mean;
      return;
    }
    const int64_t at = row * targets + pair;
    const double spread = VarianceOverTrees(first, trees);
    Store(mean, at, first_mean);
    Store(within, at, second_mean);
    Store(between, at, spread);
    Store(variance, at, second_mean + spread);
  }

  TFV_SHARED void Store(void* output, int64_t at, double value) const {
    if (is_float64) {
      static_cast<double*>(output)[at] = value;
    } else {
      static_cast<float*>(output)[at] = static_cast<float>(value);
    }
  }
};

// The mean over trees of h * mu - mu^2, with mu from the first forest and h from the second.
struct TwoTreeJob {
  Features first, second;
  LeafTable mu, h;
  double* within;  // [rows, mu.width]
};

struct Moments {
  int64_t rows, targets;
  const double* y;        // [rows, targets]
  const double* weights;  // [weight_sets, rows]
  int64_t weight_sets;    // 0 for no weights, 1 for the same in every tree, or one set per tree.
  int64_t first_tree;
  std::vector<int64_t> leaf_offsets;  // [trees + 1], rising strictly from 0
  double* count;                      // [leaves]
  double *mean, *deviations;          // [leaves, targets]

  int64_t trees() const { return leaf_offsets.size() - 1; }
};

struct LeafMomentsJob {
  LeafIds leaves;
  Moments moments;
};

struct ForestMomentsJob {
  Features features;
  Moments moments;
};

}  // namespace tfv

#endif  // TFV_CORE_JOBS_H_
