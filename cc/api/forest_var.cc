// Binds the ops' contracts and the CPU core to the C API.
#include "cc/api/forest_var.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <deque>
#include <initializer_list>
#include <memory>
#include <stdexcept>

#include "cc/api/interpreter.h"
#include "cc/core/error.h"
#include "cc/core/limits.h"
#include "cc/core/predict.h"
#include "cc/core/shared_tests.h"
#include "cc/core/steps.h"
#include "cc/core/thread_pool.h"
#include "cc/ops/contracts.h"

namespace tfv {
namespace {

// A thread takes rows through steps, walk and program in pieces that stay in its cache.
constexpr int64_t kMostRowsPerPiece = 4096, kMostCellsPerPiece = 1 << 22;

thread_local char last_error[512];

struct RefusedRow {};

// Every output goes to the one array, so an op with several must have no rows.
class PlainCall final : public Call {
 public:
  PlainCall(std::initializer_list<Argument> inputs, void* out) : inputs_(inputs), out_(out) {}

  Argument Input(int index) override { return inputs_.at(index); }
  size_t OutputElementBytes(int) override { return sizeof(double); }
  void* Output(int, const Shape&) override { return out_; }

 private:
  std::vector<Argument> inputs_;
  void* out_;
};

Argument Vector(const TfvArray& array, size_t bytes) { return {array.data, {array.rows}, bytes}; }

Argument Matrix(const TfvArray& array, size_t bytes) {
  return {array.data, {array.rows, array.columns}, bytes};
}

StepsJob StepsOf(const TfvTrees& trees, const void* x, int64_t rows, float* out) {
  PlainCall call(
      {Matrix({x, rows, trees.columns}, trees.is_float64 ? 8 : 4), Matrix(trees.step_layout, 8),
       Vector(trees.step_edges, 8), Vector(trees.step_values, 4)},
      out);
  return PrepareSteps(call);
}

// The first columns of some rows, as float32.
class FloatColumns {
 public:
  const float* Of(const EncodedRows& x, int64_t columns) {
    if (!x.is_float64 && columns == x.columns) return static_cast<const float*>(x.x);
    if (!copy_) {
      copy_.reset(new float[x.rows * columns]);
      x.is_float64 ? Copy<double>(x, columns) : Copy<float>(x, columns);
    }
    return copy_.get();
  }

 private:
  template <class Float>
  void Copy(const EncodedRows& x, int64_t columns) {
    const int64_t together = columns == x.columns ? x.rows : 1;
    for (int64_t row = 0; row < x.rows; row += together) {
      std::copy_n(static_cast<const Float*>(x.x) + row * x.columns, together * columns,
                  &copy_[row * columns]);
    }
  }

  std::unique_ptr<float[]> copy_;
};

class Plan {
 public:
  Plan(const TfvTrees& trees, const TfvProgram& program) : trees_(trees), program_(program) {
    const int64_t functions = trees.step_layout.rows, further = program.further_columns;
    Require(functions > 0 || !trees.is_float64, "x must be float32 for trees without steps.");
    Require(program.tree_ranges.rows > 0, "tree_ranges must have a row.");
    Require(0 <= further && further <= kMaxColumns, "further_columns is out of range: ", further,
            ".");
    if (functions > 0) steps_ = StepsOf(trees, nullptr, 0, nullptr);
    AddWalks(trees.forest, functions > 0 ? functions : trees.columns, program.leaf_table,
             program.targets, program.tree_ranges);
    Require(trees.columns <= kMaxColumns, "x has too many columns: ", trees.columns, ".");
    steps_.columns = columns_ = trees.columns + further;
    AddWalks(program.noise_forest, columns_, program.noise_table, 1, program.noise_ranges);
    CheckProgram(program, num_sums_, columns_);
  }

  void Run(const void* x, int64_t rows, double* out) const {
    if (rows == 0) return;  // Only a row proves that its size in bytes does not overflow.
    const Executor executor = PooledExecutor(rows > 1 ? trees_.threads : 1);
    const int threads = std::clamp<int64_t>(rows, 1, executor.ThreadsFor(rows, num_trees_));
    const int64_t cells = num_sums_ + steps_.functions.size() + columns_;
    const int64_t most = std::clamp<int64_t>(kMostCellsPerPiece / cells, 1, kMostRowsPerPiece);
    const int64_t pieces = (rows / (most * threads + 1) + 1) * threads;
    const int64_t size = (rows + pieces - 1) / pieces;
    const int64_t row_bytes = columns_ * (trees_.is_float64 ? 8 : 4);
    std::atomic<int64_t> next{0};
    executor.Run(threads, [&](int) {
      for (int64_t first; (first = next.fetch_add(size)) < rows;) {
        RunPiece(static_cast<const char*>(x) + first * row_bytes, std::min(size, rows - first),
                 out + first, rows);
      }
    });
  }

 private:
  void AddWalks(const TfvArray& words, int64_t columns, const TfvArray& table, int64_t targets,
                const TfvArray& ranges) {
    Require(ranges.rows == 0 || ranges.columns == 2, "Ranges of trees must have 2 columns.");
    for (int64_t range = 0; range < ranges.rows; ++range) {
      const auto* ends = static_cast<const int64_t*>(ranges.data) + 2 * range;
      PlainCall call({Matrix({nullptr, 0, columns}, 4), Vector(words, 4), Matrix(table, 8),
                      Vector({ends, 2, 1}, 8)},
                     nullptr);
      VarianceJob& walk = walks_.emplace_back(PrepareTreeRangeVariance(call, targets));
      Forest& forest = walk.features.forest;
      forest.shared_tests = &shared_tests_.emplace_back(SharedTests::Of(forest));
      num_trees_ += forest.size.trees;
      num_sums_ += walk.table.width + 2 * walk.targets;
    }
  }

  void RunPiece(const void* x, int64_t rows, double* out, int64_t out_stride) const {
    const EncodedRows encoded{x, rows, columns_, trees_.is_float64 != 0};
    const int64_t cells = rows * steps_.functions.size();
    const std::unique_ptr<float[]> stepped(new float[cells]);
    if (cells > 0) {
      StepsJob job = steps_;
      job.x = x, job.rows = rows, job.out = stepped.get();
      tfv::Run(job, {});
      if (std::count(job.out, job.out + cells, -INFINITY)) throw RefusedRow();
    }
    const std::unique_ptr<double[]> memory(new double[rows * num_sums_]);
    std::vector<Column> sums;
    sums.reserve(num_sums_);
    const auto matrix_of = [&](int64_t columns) {
      double* const matrix = memory.get() + rows * sums.size();
      for (int64_t i = 0; i < columns; ++i) sums.push_back({matrix + i, columns});
      return matrix;
    };
    FloatColumns own, all;
    int64_t number = 0;
    for (VarianceJob job : walks_) {
      const bool is_noise = number++ >= program_.tree_ranges.rows;
      job.features.rows = rows;
      job.features.x = is_noise    ? all.Of(encoded, columns_)
                       : cells > 0 ? stepped.get()
                                   : own.Of(encoded, trees_.columns);
      for (void** sum : {&job.mean, &job.within, &job.between, &job.variance}) {
        *sum = matrix_of(job.targets);
      }
      job.extra_means = matrix_of(job.table.width - 2 * job.targets);
      tfv::Run(job, {});
    }
    Interpret(program_, sums, encoded, out, out_stride);
  }

  const TfvTrees trees_;
  const TfvProgram program_;
  StepsJob steps_{};  // This and the walks have no rows yet.
  std::vector<VarianceJob> walks_;
  std::deque<SharedTests> shared_tests_;
  int64_t columns_ = 0, num_trees_ = 0, num_sums_ = 0;
};

template <class Work>
TfvStatus Guarded(int64_t rows, Work work) {
  const auto fail = [](TfvStatus status, const char* message) {
    snprintf(last_error, sizeof last_error, "%s", message);
    return status;
  };
  try {
    Require(rows >= 0, "rows must not be negative, got ", rows, ".");
    work();
    return TFV_OK;
  } catch (const RefusedRow&) {
    return fail(TFV_REFUSED_ROW, "x has a value that the model's preprocessing refuses.");
  } catch (const std::bad_alloc&) {
    return fail(TFV_OUT_OF_MEMORY, "Out of memory. Pass fewer rows at a time.");
  } catch (const std::exception& error) {
    return fail(TFV_BAD_ARGUMENT, error.what());
  }
}

}  // namespace
}  // namespace tfv

using namespace tfv;

TfvStatus tfv_steps(const TfvTrees* trees, const void* x, int64_t rows, float* out) {
  return Guarded(rows, [&] { Run(StepsOf(*trees, x, rows, out), PooledExecutor(trees->threads)); });
}

TfvStatus tfv_leaves(const TfvTrees* trees, const float* stepped, int64_t rows, int64_t columns,
                     int64_t first_tree, int64_t end_tree, int32_t* out) {
  return Guarded(rows, [&] {
    const int64_t ends[] = {first_tree, end_tree};
    PlainCall call(
        {Matrix({stepped, rows, columns}, 4), Vector(trees->forest, 4), Vector({ends, 2, 1}, 8)},
        out);
    Run(PrepareForestLeaves(call), PooledExecutor(trees->threads));
  });
}

struct TfvPlan {
  Plan plan;
};

TfvStatus tfv_plan(const TfvTrees* trees, const TfvProgram* program, TfvPlan** plan) {
  *plan = nullptr;
  return Guarded(0, [&] { *plan = new TfvPlan{{*trees, *program}}; });
}

void tfv_free(TfvPlan* plan) { delete plan; }

TfvStatus tfv_outputs(const TfvPlan* plan, const void* x, int64_t rows, double* out) {
  return Guarded(rows, [&] { plan->plan.Run(x, rows, out); });
}

const char* tfv_last_error(void) { return last_error; }
