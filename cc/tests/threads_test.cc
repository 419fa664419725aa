// The executor, and the ops' independence of it.
#include <atomic>
#include <chrono>
#include <new>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cc/tests/check.h"
#include "cc/tests/helper_threads.h"
#include "cc/tests/scenario.h"

namespace tfv::testing {
namespace {

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

TEST(ExecutorRunsEachTaskOnce) {
  HelperThreads helpers;
  for (const int threads : {1, 2, 5}) {
    for (const int count : {0, 1, 2, 100}) {
      std::vector<int> runs(count);
      helpers.ExecutorOf(threads).Run(count, [&](int index) { ++runs[index]; });
      CHECK(runs == std::vector<int>(count, 1), "threads", threads, "count", count);
    }
  }
}

TEST(ExecutorWakesThreadsOnlyForEnoughWork) {
  const Executor executor{8, nullptr};
  CHECK(executor.ThreadsFor(0, 100) == 1 && executor.ThreadsFor(1, 100) == 1);
  CHECK(executor.ThreadsFor(100000, 100) == 8 && executor.ThreadsFor(INT64_MAX, INT64_MAX) == 8);
}

TEST(ExecutorWaitsForHelpersThenRethrowsTheFirstTasksError) {
  HelperThreads helpers;
  const auto caller = std::this_thread::get_id();
  std::atomic<int> begun{0}, ended{0};
  const std::string message = MessageOf<std::out_of_range>([&] {
    helpers.ExecutorOf(3).Run(3, [&](int index) {
      for (++begun; begun < 3;) std::this_thread::yield();
      if (std::this_thread::get_id() != caller) Pause();
      if (index == 1) Pause();
      ++ended;
      if (index > 0) throw std::out_of_range(std::to_string(index));
    });
  });
  CHECK(message == "1" && ended == 3, message, ended);
}

TEST(ExecutorNeedsNoHelperAndIgnoresLateOnes) {
  std::vector<std::function<void()>> queued;
  const Executor executor{4, [&](std::function<void()> work) { queued.push_back(work); }};
  int runs = 0;
  executor.Run(4, [&](int) { ++runs; });
  CHECK(runs == 4 && queued.size() == 3);
  for (const auto& work : queued) work();
  CHECK(runs == 4);
}

// Leaving early would pull the task's memory from under the helper that did start.
TEST(ExecutorFinishesWhenThePoolFailsToLendAHelper) {
  std::atomic<int> runs{0};
  const std::function<void(int)> task = [&](int) {
    Pause();
    ++runs;
  };
  HelperThreads helpers;
  const Executor executor{3, [&](std::function<void()> work) {
                            if (helpers.started() == 1) throw std::bad_alloc();
                            helpers.Start(work);
                          }};
  executor.Run(3, task);
  CHECK(runs == 3);
}

TEST(ResultsHaveTheSameBitsForAnyNumberOfThreads) {
  for (const ScenarioSpec& spec : {ScenarioSpec{{37}, 5003, 2, 1, Weighting::kPerRowAndTree, 2},
                                   ScenarioSpec{{3}, 20000}, ScenarioSpec{{6000, 6, 2}, 5}}) {
    const Scenario scenario(spec, 1);
    for (const Op op : kOps) {
      const OpCall call = scenario.CallOf(op);
      const std::vector<Tensor> expected = Invoke(call);
      for (const int threads : {2, 3, 16}) {
        HelperThreads helpers;
        CHECK(Invoke(call, helpers.ExecutorOf(threads)) == expected, "op", static_cast<int>(op),
              "threads", threads);
        CHECK(helpers.started() > 0 || (op == Op::kSteps && spec.rows == 5),
              "This call is too small to be shared.");
      }
    }
  }
}

TEST(ConcurrentCallersShareAnExecutorAndInputs) {
  const Scenario scenario({{20}, 1500, 1, 0, Weighting::kPerRow}, 2);
  HelperThreads helpers;
  const Executor executor = helpers.ExecutorOf(3);
  for (const Op op : kOps) {
    const OpCall call = scenario.CallOf(op);
    const std::vector<Tensor> expected = Invoke(call);
    std::atomic<int> matches{0};
    {
      HelperThreads callers;
      for (int caller = 0; caller < 4; ++caller) {
        callers.Start([&] {
          for (int repeat = 0; repeat < 5; ++repeat) matches += Invoke(call, executor) == expected;
        });
      }
    }
    CHECK(matches == 20, "op", static_cast<int>(op));
  }
}

TEST(ARefusalInAnyThreadsShareReachesTheCaller) {
  const OpCall valid = Scenario({{8}, 5000}, 3).CallOf(Op::kLeafMoments);
  HelperThreads helpers;
  for (int tree = 0; tree < 8; ++tree) {
    OpCall call = valid;
    call.inputs[0].As<int32_t>()[4999 * 8 + tree] = -1;
    const std::string message =
        MessageOf<std::invalid_argument>([&] { Invoke(call, helpers.ExecutorOf(4)); });
    CHECK(message.find("leaf_ids[4999, " + std::to_string(tree)) == 0, message);
  }
}

}  // namespace
}  // namespace tfv::testing
