// Calls the C API with the tensors of the ops' calls.
#ifndef TFV_TESTS_API_CALL_H_
#define TFV_TESTS_API_CALL_H_

#include <algorithm>
#include <vector>

#include "cc/api/forest_var.h"
#include "cc/tests/heap_call.h"

namespace tfv::testing {

inline TfvArray ArrayOf(const Tensor& tensor) {
  const int64_t rows = tensor.shape.empty() ? 1 : tensor.shape[0];
  return {tensor.bytes.data(), rows,
          tensor.shape.size() == 2 ? tensor.shape[1]
          : rows                   ? tensor.size() / rows
                                   : 0};
}

// A program whose outputs are the first sums of the walk.
inline std::vector<TfvInstruction> StoreSums(int64_t count) {
  std::vector<TfvInstruction> program;
  for (int64_t i = 0; i < count; ++i) {
    program.push_back({TFV_LOAD, 0, i, 0, 0, 0});
    program.push_back({TFV_STORE, 1, 0, i, 0, 0});
  }
  return program;
}

struct ApiResult {
  TfvStatus status;
  std::vector<double> outputs;
};

// `walk` is a call of the variance op. With `steps`, a call of the steps op, x is that one's.
inline ApiResult ApiOutputs(const OpCall& walk, const OpCall* steps, int64_t end_tree,
                            const std::vector<TfvInstruction>& instructions, int64_t outputs,
                            int threads, bool again_as_noise = false) {
  const Tensor& features = (steps ? *steps : walk).inputs[0];
  const TfvArray x = ArrayOf(features);
  TfvTrees trees{ArrayOf(walk.inputs[1]),     {},     {}, {}, x.columns,
                 features.element_bytes == 8, threads};
  trees.forest.rows = walk.inputs[1].size();
  if (steps) {
    trees.step_layout = ArrayOf(steps->inputs[1]);
    trees.step_edges = {steps->inputs[2].bytes.data(), steps->inputs[2].size(), 1};
    trees.step_values = {steps->inputs[3].bytes.data(), steps->inputs[3].size(), 1};
  }
  const int64_t range[] = {0, end_tree};
  const TfvArray list{instructions.data(), static_cast<int64_t>(instructions.size()), 1};
  TfvProgram program{
      ArrayOf(walk.inputs[2]), std::max<int64_t>(walk.targets, 1), {range, 1, 2}, list, 4, outputs};
  if (again_as_noise) {
    program.noise_forest = trees.forest;
    program.noise_table = program.leaf_table;
    program.noise_ranges = program.tree_ranges;
  }
  const int64_t rows = features.size() ? x.rows : 0;
  std::vector<double> out(outputs * rows);
  TfvPlan* plan;
  TfvStatus status = tfv_plan(&trees, &program, &plan);
  if (status == TFV_OK) status = tfv_outputs(plan, x.data, rows, out.data());
  tfv_free(plan);
  return {status, out};
}

}  // namespace tfv::testing

#endif  // TFV_TESTS_API_CALL_H_
