// Walks small trees with one bit for each row, so that a vector holds hundreds of rows.
//
// Each distinct test is made once for a block of rows. A split then parts the rows that reach it
// with two bitwise operations. Bit j of lane l stands for row j * lanes + l of a tile.
#ifndef TFV_CORE_VECTOR_BIT_WALK_H_
#define TFV_CORE_VECTOR_BIT_WALK_H_

#include <memory>

#include "cc/core/lanes.h"
#include "cc/core/shared_tests.h"
#include "cc/core/split.h"

namespace tfv {

template <class Isa>
class BitWalk {
  using U = typename Isa::U;
  using L = Lanes<Isa>;
  static constexpr int kLanes = L::kCount;

 public:
  static constexpr int kTileRows = 32 * kLanes;
  // Below this, finding the distinct tests takes longer than it saves.
  static constexpr int kFewestRows = 1024;

  BitWalk(const Forest& forest, int max_rows)
      : own_(max_rows >= kFewestRows && !forest.shared_tests ? SharedTests::Of(forest)
                                                             : SharedTests{}),
        shared_(forest.shared_tests && 4 * max_rows >= kTileRows ? *forest.shared_tests : own_) {
    const size_t tiles = (max_rows + kTileRows - 1) / kTileRows;
    if (suits()) memory_.reset(new Rows[SharedTests::kPlaces + shared_.tests.size() * tiles]);
  }

  bool suits() const { return !shared_.tests.empty(); }

  // `keys` has a column of `stride` words for each slot, filled up to whole tiles.
  void MakeTests(const Forest& forest, const uint32_t* keys, uint32_t stride, int rows) {
    tiles_ = (rows + kTileRows - 1) / kTileRows;
    for (int tile = 0; tile < tiles_; ++tile, keys += kTileRows) {
      Rows* passed = Passed(tile);
      for (const Node<uint32_t>& test : shared_.tests) {
        (passed++)->bits = RowsThatPass(forest, test, keys, stride);
      }
    }
  }

  // Writes the leaves of whole tiles.
  __attribute__((noinline)) void Walk(int64_t tree, uint32_t* out) {
    const SharedTests::Split* splits = shared_.splits.data() + shared_.first_split[tree];
    const uint32_t count = shared_.first_split[tree + 1] - shared_.first_split[tree];
    Rows* reach = memory_.get();
    for (int tile = 0; tile < tiles_; ++tile, out += kTileRows) {
      const Rows* passed = Passed(tile);
      reach[SharedTests::kRootPlace].bits = ~U{};
      for (uint32_t i = 0; i < count; ++i) {
        const SharedTests::Split split = splits[i];
        const U here = reach[SharedTests::kRootPlace + i].bits;
        const U positive = here & passed[split.test].bits;
        reach[split.positive].bits = positive;
        reach[split.negative].bits = here ^ positive;
      }
      WriteLeaves(reach, count + 1, out);
    }
  }

 private:
  struct alignas(64) Rows {
    U bits;
  };

  Rows* Passed(int tile) const {
    return memory_.get() + SharedTests::kPlaces + tile * shared_.tests.size();
  }

  template <class Passes>
  static TFV_SHARED U Collect(Passes passes) {
    U halves[2] = {};  // Two chains of dependent steps.
#pragma GCC unroll 32
    for (int bit = 0; bit < 32; ++bit) {
      U& half = halves[bit % 2];
      half = passes(bit * kLanes) ? half | 1u << bit : half;
    }
    return halves[0] | halves[1];
  }

  static TFV_SHARED U RowsThatPass(const Forest& forest, const Node<uint32_t>& test,
                                   const uint32_t* keys, uint32_t stride) {
    if (test.kind != kThreshold) return RowsThatPassAny(forest, test, keys, stride);
    const uint32_t* column = keys + AtMost(test.slot, forest.size.slots - 1) * stride;
    const U threshold = U{} + test.payload, missing_is_positive = U{} + test.missing_is_positive;
    return Collect([&](int row) __attribute__((always_inline)) {
      return PassesThreshold(L::Load(column + row), threshold, missing_is_positive) != 0;
    });
  }

  static __attribute__((noinline)) U RowsThatPassAny(const Forest& forest,
                                                     const Node<uint32_t>& test,
                                                     const uint32_t* keys, uint32_t stride) {
    uint32_t verdicts[kTileRows];
    for (int row = 0; test.kind == kLargeSet && row < kTileRows; ++row) {
      verdicts[row] = GoesPositive<uint32_t, float>(forest, test, RowKey{keys + row, stride});
    }
    for (int row = 0; test.kind != kLargeSet && row < kTileRows; row += kLanes) {
      const TileKeys<Isa> of_rows{keys + row, stride};
      L::Store(verdicts + row, GoesPositive<U, typename Isa::F>(forest, test, of_rows));
    }
    return Collect([&](int row)
                       __attribute__((always_inline)) { return L::Load(verdicts + row) != 0; });
  }

  struct RowKey {
    const uint32_t* keys;
    uint32_t stride;
    TFV_SHARED uint32_t operator()(uint32_t slot) const { return keys[slot * stride]; }
  };

  // Turns the rows of each leaf into the leaf of each row, and overwrites `reach`.
  static TFV_SHARED void WriteLeaves(Rows* reach, uint32_t leaves, uint32_t* out) {
    U digits[8];  // The rows whose leaf has each binary digit.
#pragma GCC unroll 8
    for (U& digit : digits) {
      digit = U{};
      for (uint32_t pair = 0; pair < leaves / 2; ++pair) {
        digit |= reach[2 * pair + 1].bits;
        reach[pair].bits = reach[2 * pair].bits | reach[2 * pair + 1].bits;
      }
      if (leaves % 2) reach[leaves / 2] = reach[leaves - 1];
      leaves -= leaves / 2;
    }
    // Transposes each 8 x 8 bits, after which a byte holds one row's digits.
    constexpr uint32_t kLowerOfPairs[] = {0x55555555, 0x33333333, 0x0F0F0F0F};
#pragma GCC unroll 3
    for (int level = 0; level < 3; ++level) {
#pragma GCC unroll 8
      for (int low = 0; low < 8; ++low) {
        const int gap = 1 << level;
        if (low & gap) continue;
        const U swap = (digits[low] >> gap ^ digits[low + gap]) & kLowerOfPairs[level];
        digits[low + gap] ^= swap;
        digits[low] ^= swap << gap;
      }
    }
#pragma GCC unroll 32
    for (int bit = 0; bit < 32; ++bit) {
      L::Store(out + bit * kLanes, digits[bit % 8] >> bit / 8 * 8 & 0xFF);
    }
  }

  const SharedTests own_;
  const SharedTests& shared_;
  std::unique_ptr<Rows[]> memory_;  // The rows that reach each place, then those of the tests.
  int tiles_ = 0;
};

}  // namespace tfv

#endif  // TFV_CORE_VECTOR_BIT_WALK_H_
