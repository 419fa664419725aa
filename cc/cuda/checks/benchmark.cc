// Times the launchers on data that is already on the device, and prints a JSON object per line.
// benchmarks/gpu_speed.py adds the other libraries and makes the table.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <stdexcept>

#include "cc/core/thread_pool.h"
#include "cc/cuda/checks/sides.h"
#include "cc/tests/random_forest.h"

namespace tfv::gpu {
namespace {

constexpr int kTrees = 100;

// The first run warms up.
template <class Work>
double BestSeconds(Work work) {
  using Clock = std::chrono::steady_clock;
  work();
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < 5; ++run) {
    const auto start = Clock::now();
    work();
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return best.count();
}

// Later runs get the scratch memory of the first, as they would from TensorFlow's pool.
double TimeWithPooledScratch(Side& gpu, const LeafMomentsJob& job, bool deterministic) {
  std::vector<void*> pool;
  size_t next = 0;
  Device device = gpu.device;
  device.deterministic = deterministic;
  device.allocate = [&](size_t bytes) {
    if (next == pool.size()) pool.push_back(gpu.New<char>(bytes));
    return pool[next++];
  };
  return BestSeconds([&] {
    next = 0;
    Run(job, device);
  });
}

void TimeMoments(int64_t rows, int64_t leaves, double crowding) {
  std::mt19937 random(1);
  std::bernoulli_distribution is_crowded(crowding);
  std::vector<int32_t> some_ids(std::min<int64_t>(rows, 100'000) * kTrees);
  for (int32_t& id : some_ids) id = is_crowded(random) ? 0 : random() % leaves;
  std::vector<double> y(rows);
  for (double& value : y) value = std::normal_distribution<double>()(random);
  std::vector<int64_t> offsets;
  for (int tree = 0; tree <= kTrees; ++tree) offsets.push_back(tree * leaves);

  Side gpu;
  const size_t size = rows * kTrees;
  int32_t* ids = gpu.New<int32_t>(size);
  for (size_t at = 0; at < size; at += some_ids.size()) {
    Copy(gpu.device, ids + at, some_ids.data(), std::min(some_ids.size(), size - at) * sizeof *ids);
  }
  const auto output = [&] { return gpu.New<double>(kTrees * leaves); };
  const LeafMomentsJob job{
      {ids, false, rows},
      {rows, 1, gpu.Place(y), nullptr, 0, 0, offsets, output(), output(), output()}};
  printf(R"({"job": "moments", "rows": %ld, "trees": %d, "leaves": %ld, "crowding": %g, )"
         R"("seconds": %g, "ordered_seconds": %g})"
         "\n",
         rows, kTrees, leaves, crowding, TimeWithPooledScratch(gpu, job, false),
         TimeWithPooledScratch(gpu, job, true));
}

struct TimedWalk {
  double seconds;
  std::vector<float> variance;
};

TimedWalk TimeWalk(Side& side, const testing::RandomForest& forest, const std::vector<float>& x,
                   int64_t width) {
  const Features features = side.PlaceFeatures(forest.words(), x);
  const LeafTable table{side.Place(testing::Random(1).Uniforms(width * forest.num_leaves(), 0, 1)),
                        static_cast<uint32_t>(forest.num_leaves()), width};
  const auto output = [&] { return side.New<float>(features.rows); };
  float* variance = output();
  double* extras = side.New<double>(features.rows * (width - 2));
  const VarianceJob job{features, table, 1, false, output(), output(), output(), variance, extras};
  const double seconds = BestSeconds([&] {
    side.Run(job);
    side.Read(variance, 1);  // Waits for the stream.
  });
  return {seconds, side.Read(variance, features.rows)};
}

// `width` is that of the leaf table: 2 for a plain layer, and 4 for a calibrated one.
void TimeWalks(int64_t rows, int trees, int depth, int width) {
  const testing::RandomForest forest({trees, 16, depth, testing::TreeShape::kBalanced, kThreshold},
                                     1);
  const std::vector<float> x = forest.Rows(rows, 1, false);
  const Executor all_cores = PooledExecutor(0);
  Side gpu, cpu(all_cores);
  const TimedWalk on_cpu = TimeWalk(cpu, forest, x, width);
  const TimedWalk on_gpu = TimeWalk(gpu, forest, x, width);
  if (on_gpu.variance != on_cpu.variance) throw std::runtime_error("The GPU and the CPU disagree.");
  float* placed = gpu.Place(x);
  const double copy_seconds =
      BestSeconds([&] { Copy(gpu.device, placed, x.data(), x.size() * sizeof(float)); });
  printf(R"({"job": "walk", "rows": %ld, "trees": %d, "depth": %d, "width": %d, "seconds": %g, )"
         R"("copy_seconds": %g, "cpu_seconds": %g, "cpu_threads": %d})"
         "\n",
         rows, trees, depth, width, on_gpu.seconds, copy_seconds, on_cpu.seconds,
         all_cores.threads);
}

}  // namespace
}  // namespace tfv::gpu

int main(int argc, char** argv) try {
  using namespace tfv::gpu;
  const int64_t rows = argc == 2 ? atoll(argv[1]) : 0;
  if (rows < 10) throw std::invalid_argument("Give the number of rows, 10 or more.");
  printf(R"({"device": "%s", "peak_bytes_per_second": %g})"
         "\n",
         DeviceName().c_str(), PeakBytesPerSecond());
  for (const int64_t leaves : {256, 4096, 16384}) {
    for (const double crowding : {0.0, 0.9}) TimeMoments(rows, leaves, crowding);
  }
  TimeWalks(rows / 10, kTrees, 12, 2);  // A random forest.
  TimeWalks(rows / 10, 500, 6, 4);      // A calibrated booster.
} catch (const std::exception& error) {
  fprintf(stderr, "The benchmark could not run. %s\n", error.what());
  return 1;
}
