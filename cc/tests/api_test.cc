// The C API, against the ops' own results. Python's tests cover each instruction.
#include <atomic>
#include <cstring>

#include "cc/tests/api_call.h"
#include "cc/tests/check.h"
#include "cc/tests/helper_threads.h"
#include "cc/tests/scenario.h"

namespace tfv::testing {
namespace {

bool HasTheOpsMeans(const Scenario& scenario, int threads) {
  const OpCall call = scenario.CallOf(Op::kVariance);
  const ApiResult found =
      ApiOutputs(call, nullptr, scenario.forest.trees, StoreSums(1), 1, threads);
  return found.status == TFV_OK && Tensor::Of(found.outputs) == Invoke(call)[0];
}

TEST(TheApiGivesTheOpsBitsForAnyNumberOfRowsAndThreads) {
  for (const int64_t rows : {0, 1, 2, 65, 130, 600, 4097, 9000}) {
    for (const int threads : {0, 1, 3}) {
      // The shallow trees have few enough tests to be walked bit by bit.
      for (const int depth : {3, 9}) {
        const Scenario scenario({{9, 6, depth}, rows}, 1);
        CHECK(HasTheOpsMeans(scenario, threads), "rows", rows, "threads", threads);
      }
    }
  }
}

TEST(NoiseTreesFollowTheModelsSums) {
  for (const int64_t rows : {1, 130, 5000}) {
    const Scenario scenario({{9, 6, 3}, rows}, 1);
    const OpCall call = scenario.CallOf(Op::kVariance);
    const int64_t first = call.inputs[2].shape[1] + 2;
    const ApiResult found = ApiOutputs(
        call, nullptr, 9, {{TFV_LOAD, 0, first, 0, 0, 0}, {TFV_STORE, 1, 0, 0, 0, 0}}, 1, 2, true);
    CHECK(found.status == TFV_OK && Tensor::Of(found.outputs) == Invoke(call)[0], "rows", rows);
  }
}

TEST(ConcurrentCallersShareTheApisPool) {
  const Scenario scenario({{20}, 1500}, 2);
  std::atomic<int> matches{0};
  {
    HelperThreads callers;
    for (int caller = 0; caller < 4; ++caller) {
      callers.Start([&, caller] {
        for (int repeat = 0; repeat < 5; ++repeat) matches += HasTheOpsMeans(scenario, 2 + caller);
      });
    }
  }
  CHECK(matches == 20);
}

TEST(TheApiRefusesInstructionsThatReachOutside) {
  const OpCall call = Scenario({{3}, 5}, 3).CallOf(Op::kVariance);
  for (const TfvInstruction& bad :
       {TfvInstruction{TFV_LOAD, 0, 4, 0, 0, 0}, TfvInstruction{TFV_STORE, 0, 0, 1, 0, 0},
        TfvInstruction{TFV_ADD, 4, 0, 0, 0, 0}, TfvInstruction{TFV_WHERE, 0, 0, 0, -1, 0},
        TfvInstruction{TFV_FEATURE, 0, call.inputs[0].shape[1], 0, 0, 0},
        TfvInstruction{TFV_ADD, 0, TFV_K, TFV_K, 0, 0},
        TfvInstruction{TFV_STORE, 0, TFV_K, 0, 0, 0},
        TfvInstruction{TFV_LOG1P + 1, 0, 0, 0, 0, 0}}) {
    CHECK(ApiOutputs(call, nullptr, 3, {bad}, 1, 1).status == TFV_BAD_ARGUMENT, bad.operation);
    CHECK(strstr(tfv_last_error(), "program is damaged"), tfv_last_error());
  }
}

}  // namespace
}  // namespace tfv::testing
