// A forest of small trees, restated over the distinct tests that its splits make.
//
// Boosters split on the edges of a few hundred bins per feature, so thousands of their splits make
// the same test. cc/core/vector_bit_walk.h makes each only once.
#ifndef TFV_CORE_SHARED_TESTS_H_
#define TFV_CORE_SHARED_TESTS_H_

#include <cstdint>
#include <vector>

#include "cc/core/forest.h"

namespace tfv {

struct SharedTests {
  static constexpr uint32_t kMostLeaves = 256;
  // A leaf's place is its number. The splits' places follow, the root's first.
  static constexpr uint32_t kRootPlace = kMostLeaves, kPlaces = 2 * kMostLeaves;

  struct Split {
    uint32_t test;
    uint16_t negative, positive;  // Places.
  };

  // Has no tests if the forest is damaged, or is walked faster in the usual way.
  static SharedTests Of(const Forest& forest);

  std::vector<Node<uint32_t>> tests;
  std::vector<Split> splits;          // Tree by tree, in the order of their places.
  std::vector<uint32_t> first_split;  // [trees + 1]
};

}  // namespace tfv

#endif  // TFV_CORE_SHARED_TESTS_H_
