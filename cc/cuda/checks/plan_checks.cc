// What speed rests on, and plans for jobs too large to run here.
#include <random>

#include "cc/core/limits.h"
#include "cc/cuda/atomic_sums.h"
#include "cc/cuda/checks/checks.h"
#include "cc/cuda/ordered_sums.h"

namespace tfv::gpu {
namespace {

void CheckTiling(const Device& device, int64_t rows, int64_t trees, int64_t leaves) {
  const Tiling plan = PlanTiling(device, rows, trees, 1, leaves);
  const int64_t cell_bytes = sizeof(LeafSums);
  Expect(plan.groups * plan.width >= trees && (plan.groups - 1) * plan.width < trees &&
             plan.chunks * plan.chunk_rows >= rows && plan.tables % plan.width == 0 &&
             plan.tables * leaves * cell_bytes <= device.shared_bytes &&
             (plan.tables > 0) == (leaves * cell_bytes <= device.shared_bytes),
         "the tiling of " + std::to_string(rows) + " rows x " + std::to_string(trees) +
             " trees of " + std::to_string(leaves) + " leaves");
}

int StoresPerThousandRows(double crowding) {
  std::mt19937 random(1);
  HeldLeaf commonest;
  int stores = 0;
  for (int row = 0; row < 1000; ++row) {
    const uint32_t leaf = std::bernoulli_distribution(crowding)(random) ? 7 : random() % 256;
    stores += commonest.Offer({leaf, 1, 0, 0}).weight > 0;
  }
  return stores;
}

}  // namespace

void CheckPlans() {
  const Device h100{nullptr, nullptr, 132, 227 << 10};
  for (const int64_t rows : {int64_t{1}, int64_t{10'000'000}, int64_t{1} << 33}) {
    for (const int64_t trees : {int64_t{1}, int64_t{33}, int64_t{100}, kMaxTrees}) {
      for (const int64_t leaves : {1, 256, 7264, 7265}) CheckTiling(h100, rows, trees, leaves);
    }
  }
  const Tiling large = PlanTiling(h100, 10'000'000, 100, 1, 256);
  Expect(large.width >= 8, "neighbouring threads read whole 32-byte sectors");
  Expect(large.Blocks(1) >= h100.multiprocessors, "a large job fills the device");
  Expect(StoresPerThousandRows(0.9) < 130, "the crowded leaf stays in registers");

  const int64_t copies = PlanCopies(h100, 10'000'000, 25'600);
  Expect(copies > 100 && copies * 25'600 * int64_t{sizeof(LeafSums)} <= h100.scratch_bytes,
         "private sums use their budget, and keep to it");
  Expect(PlanCopies(h100, 10'000'000, kMaxLeafCells) == 1, "the largest table has one copy");
}

}  // namespace tfv::gpu
