// Times the launchers on data that is already on the device, and prints a JSON object per line.
// benchmarks/gpu_speed.py adds the other libraries and makes the table.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <thread>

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

double TimeWalk(Side& side, const testing::RandomForest& forest, const std::vector<float>& x) {
  const Features features = side.PlaceFeatures(forest.words(), x);
  const LeafTable table{side.Place(std::vector<double>(2 * forest.num_leaves(), 1)),
                        static_cast<uint32_t>(forest.num_leaves()), 2};
  const auto output = [&] { return side.New<float>(features.rows); };
  float* mean = output();
  const VarianceJob job{features, table, 1, false, mean, output(), output(), output(), nullptr};
  return BestSeconds([&] {
    side.Run(job);
    side.Read(mean, 1);  // Waits for the stream.
  });
}

void TimeWalks(int64_t rows) {
  constexpr int kDepth = 12;
  const testing::RandomForest forest(
      {kTrees, 16, kDepth, testing::TreeShape::kBalanced, kThreshold}, 1);
  const std::vector<float> x = forest.Rows(rows, 1, false);
  std::vector<std::thread> helpers;
  const int threads = std::max(1u, std::thread::hardware_concurrency());
  Side gpu, cpu(Executor{threads, [&](std::function<void()> work) { helpers.emplace_back(work); }});
  const double cpu_seconds = TimeWalk(cpu, forest, x);
  for (std::thread& helper : helpers) helper.join();
  printf(R"({"job": "walk", "rows": %ld, "trees": %d, "depth": %d, "seconds": %g, )"
         R"("cpu_seconds": %g, "cpu_threads": %d})"
         "\n",
         rows, kTrees, kDepth, TimeWalk(gpu, forest, x), cpu_seconds, threads);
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
  TimeWalks(rows / 10);
} catch (const std::exception& error) {
  fprintf(stderr, "The benchmark could not run. %s\n", error.what());
  return 1;
}
