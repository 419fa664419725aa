#include "cc/core/walker.h"

#include <algorithm>

namespace tfv {

int TreesPerWalk(int max_rows) { return std::clamp(4096 / max_rows, 8, 1024); }

int MaxRowsPerBlock(const Forest& forest) {
  constexpr int64_t kCachedKeys = 1 << 18, kMostKeys = 1 << 22;
  const int64_t slots = forest.size.slots;
  const int64_t rows = std::clamp<int64_t>(kCachedKeys / slots / 64 * 64, 512, 4096);
  return std::clamp<int64_t>(kMostKeys / slots, 1, rows);
}

const std::vector<WalkerFactory>& SupportedWalkers() {
  static const auto* const supported = [] {
    auto* walkers = new std::vector<WalkerFactory>;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) walkers->push_back(MakeAvx512Walker);
    if (__builtin_cpu_supports("avx2")) walkers->push_back(MakeAvx2Walker);
#endif
    walkers->push_back(MakeBaselineWalker);
    return walkers;
  }();
  return *supported;
}

}  // namespace tfv
