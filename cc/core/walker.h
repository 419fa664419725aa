// Sends blocks of rows down a forest, with the widest vector code that the CPU has.
#ifndef TFV_CORE_WALKER_H_
#define TFV_CORE_WALKER_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/forest.h"

namespace tfv {

// The leaves that a block of rows reaches in a few consecutive trees.
struct LeafBlock {
  const uint32_t* leaves;  // Numbered within each tree, and not to be trusted.
  int64_t stride;

  const uint32_t* OfTree(int64_t tree) const { return leaves + tree * stride; }
};

// Holds one thread's scratch memory, so it is not to be shared.
class Walker {
 public:
  virtual ~Walker() = default;

  // Takes `rows` rows of features, up to the number that the walker was made for.
  virtual void Load(const float* x, int rows) = 0;

  // Walks up to `TreesPerWalk(max_rows)` trees. The result holds until the next call.
  virtual LeafBlock Walk(int64_t first_tree, int trees) = 0;
};

// Few rows go down many trees at once, so that there are always many loads in flight.
int TreesPerWalk(int max_rows);

// Calls visit(first_tree, trees) for groups of that size.
template <class Visit>
void ForEachTreeGroup(int max_rows, int64_t begin, int64_t end, Visit visit) {
  const int64_t group = TreesPerWalk(max_rows);
  for (int64_t first = begin; first < end; first += group) {
    visit(first, static_cast<int>(std::min(group, end - first)));
  }
}

// The most rows worth loading at once: more of them reuse each tree, until their keys overflow
// the cache.
int MaxRowsPerBlock(const Forest& forest);

using WalkerFactory = std::unique_ptr<Walker> (*)(const Forest&, int max_rows);

// The variants that this CPU can run, fastest first.
const std::vector<WalkerFactory>& SupportedWalkers();

std::unique_ptr<Walker> MakeBaselineWalker(const Forest& forest, int max_rows);
std::unique_ptr<Walker> MakeAvx2Walker(const Forest& forest, int max_rows);
std::unique_ptr<Walker> MakeAvx512Walker(const Forest& forest, int max_rows);

inline std::unique_ptr<Walker> MakeWalker(const Forest& forest, int max_rows) {
  return SupportedWalkers().front()(forest, max_rows);
}

}  // namespace tfv

#endif  // TFV_CORE_WALKER_H_
