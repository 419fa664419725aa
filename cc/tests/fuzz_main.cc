// Feeds damaged tensors to the ops and the C API, and damaged forests to every walker. Build it
// with sanitizers.
//
//   fuzz_ops CASES [FIRST_SEED]
//
// A case depends on its seed alone, so `fuzz_ops 1 SEED` repeats the one that failed.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>

#include "cc/tests/api_call.h"
#include "cc/tests/check.h"
#include "cc/tests/damage.h"
#include "cc/tests/helper_threads.h"
#include "cc/tests/scenario.h"
#include "cc/tests/walks.h"

// Findings end in abort(), where the seed is printed. So does scratch memory out of all
// proportion to these small inputs.
extern "C" const char* __asan_default_options() {
  return "abort_on_error=1:max_allocation_size_mb=256";
}
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1:print_stacktrace=1"; }

namespace tfv::testing {
namespace {

constexpr int kSecondsPerCase = 60;

struct Tally {
  long ran = 0, refused = 0, exhausted = 0, walked = 0, answered = 0;
};

ScenarioSpec DrawSpec(Random& random) {
  ScenarioSpec spec;
  spec.forest.trees = random.Between(1, random.Pick({2, 9, 40}));
  spec.forest.columns = random.Between(1, random.Pick({3, 8, 8, 70}));
  spec.forest.depth = random.Below(spec.forest.trees > 9 ? 5 : 9);
  spec.forest.shape = static_cast<TreeShape>(random.Below(5));
  spec.forest.highest_kind = static_cast<Kind>(random.Below(4));
  spec.forest.node_words = random.Between(2, 3);
  spec.rows = random.Below(random.OneIn(100) ? 9000 : random.Pick({3, 20, 70, 140, 600}));
  spec.targets = random.Pick({1, 1, 2, 3});
  spec.extra_pairs = random.Pick({0, 0, 1, 2});
  spec.weighting = static_cast<Weighting>(random.Below(3));
  spec.first_tree = random.OneIn(2) ? 0 : random.Below(spec.forest.trees);
  spec.has_int64_ids = random.OneIn(2);
  return spec;
}

void FuzzOp(const Scenario& scenario, Random& random, Tally& tally) {
  OpCall call = scenario.CallOf(kOps[random.Below(std::size(kOps))]);
  call.is_float64 = random.OneIn(2);
  if (call.op == Op::kVariance && random.OneIn(3)) {
    call.inputs.push_back(scenario.CallOf(Op::kLeaves).inputs[2]);  // A range of trees.
  }
  DamageCall(call, random);
  HelperThreads helpers;
  const Executor executor = helpers.ExecutorOf(random.Between(1, 3));
  try {
    CHECK(Invoke(call, executor, 0x00) == Invoke(call, executor, 0xFF),
          "An output is not fully written, or not repeatable.");
    ++tally.ran;
  } catch (const std::invalid_argument&) {
    ++tally.refused;
  } catch (const std::bad_alloc&) {
    ++tally.exhausted;
  }
}

void FuzzApi(const Scenario& scenario, Random& random, Tally& tally) {
  OpCall walk = scenario.CallOf(Op::kVariance), steps = scenario.CallOf(Op::kSteps);
  const bool has_steps = random.OneIn(2);
  if (!random.OneIn(4)) DamageCall(has_steps && random.OneIn(2) ? steps : walk, random);
  std::vector<TfvInstruction> program = StoreSums(3);
  for (int more = random.Below(6); more > 0; --more) {
    const auto any = [&](int64_t end) {
      return random.OneIn(30)   ? static_cast<int64_t>(random.Bits())
             : random.OneIn(12) ? TFV_K
                                : random.Below(end);
    };
    program.insert(
        program.begin() + random.Below(program.size()),
        {any(TFV_LOG1P + 2), any(4), any(4), any(3), any(4), BitCast<double>(random.Bits())});
  }
  const int64_t end_tree = random.Between(0, scenario.forest.trees + 1);
  const ApiResult found = ApiOutputs(walk, has_steps ? &steps : nullptr, end_tree, program, 3,
                                     random.Between(0, 3), random.OneIn(3));
  ++(found.status == TFV_OK ? tally.answered : tally.refused);
}

// The ops reach only the fastest walker, and never the plain walk that the GPU runs.
void FuzzWalkers(const Scenario& scenario, Random& random, Tally& tally) {
  Tensor words = Tensor::Of(scenario.first.words());
  DamageForest(words, random);
  Forest forest;
  try {
    forest = ViewForest(*words.As<ForestHeader>(), words.As<uint32_t>(), words.size());
  } catch (const std::invalid_argument&) {
    return;
  }
  if (forest.size.columns != scenario.first.View().size.columns) return;
  std::vector<float> x = scenario.x;
  for (float& value : x) {
    if (random.OneIn(16)) value = BitCast<float>(static_cast<uint32_t>(random.Bits()));
  }
  PlainLeaves(forest, x);
  for (const WalkerFactory make : SupportedWalkers()) {
    const int most = random.Pick({4, 64, 300, MaxRowsPerBlock(forest)});
    WalkerLeaves(make, forest, x, random.Between(1, most));
  }
  ++tally.walked;
}

// Written ahead of each case, because a signal handler may not format text.
char failure_note[80];

void ReportSeed(int signal) {
  (void)!write(STDERR_FILENO, failure_note, strlen(failure_note));
  _exit(128 + signal);
}

void FuzzCase(uint64_t seed, Tally& tally) {
  snprintf(failure_note, sizeof failure_note, "FAILED or hung at seed %llu\n",
           static_cast<unsigned long long>(seed));
  alarm(kSecondsPerCase);
  Random random(seed);
  const Scenario scenario(DrawSpec(random), ~seed);
  try {
    for (int call = 0; call < 4; ++call) FuzzOp(scenario, random, tally);
    FuzzWalkers(scenario, random, tally);
    FuzzApi(scenario, random, tally);
  } catch (const Failure& failure) {
    fprintf(stderr, "%s\n", failure.message.c_str());
    abort();
  }
}

}  // namespace
}  // namespace tfv::testing

int main(int argc, char** argv) {
  using namespace tfv::testing;
  const long cases = argc > 1 ? atol(argv[1]) : 0;
  if (cases <= 0) {
    fprintf(stderr, "Usage: %s CASES [FIRST_SEED]\n", argv[0]);
    return 2;
  }
  const uint64_t first_seed = argc > 2 ? strtoull(argv[2], nullptr, 10) : 0;
  for (const int number : {SIGABRT, SIGALRM}) signal(number, ReportSeed);
  Tally tally;
  for (long i = 0; i < cases; ++i) FuzzCase(first_seed + i, tally);
  printf("Damaged calls: %ld ran, %ld refused, %ld out of memory. Damaged forests walked: %ld.\n",
         tally.ran, tally.refused, tally.exhausted, tally.walked);
  printf("Calls that the C API answered: %ld.\n", tally.answered);
  // Over many cases, a run in which the checks stop nearly everything has tested nothing.
  const bool reached_the_core =
      cases < 100 || (tally.ran > cases && tally.walked > cases / 2 && tally.answered > cases / 10);
  printf("%ld passed, %d failed\n", cases, !reached_the_core);
  return !reached_the_core;
}
