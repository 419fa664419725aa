// Moving vectors of 32-bit lanes to and from memory. `Isa::U` is the vector type.
#ifndef TFV_CORE_LANES_H_
#define TFV_CORE_LANES_H_

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cc/core/portability.h"

namespace tfv {

template <class Isa>
struct Lanes {
  using U = typename Isa::U;
  static constexpr int kCount = sizeof(U) / sizeof(uint32_t);

  static TFV_SHARED U Load(const void* from) {
    U lanes;
    memcpy(&lanes, from, sizeof lanes);
    return lanes;
  }

  static TFV_SHARED void Store(uint32_t* to, U lanes) { memcpy(to, &lanes, sizeof lanes); }

  static TFV_SHARED U Numbers() {
    static constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return Load(kNumbers);
  }

  // One bit for each of the first `count` lanes.
  static TFV_SHARED unsigned First(int count) { return (1u << std::min(kCount, count)) - 1; }

  // The first and the second words of a vector's worth of pairs.
  static TFV_SHARED U Firsts(const uint64_t* pairs) {
    return Isa::Evens(Load(pairs), Load(pairs + kCount / 2));
  }
  static TFV_SHARED U Seconds(const uint64_t* pairs) {
    return Isa::Odds(Load(pairs), Load(pairs + kCount / 2));
  }

  // Looks up whole vectors of indices, so up to kCount - 1 past `count` must be valid too.
  template <size_t kWordsPerIndex = 1, class T>
  static __attribute__((noinline)) void Gather(const uint32_t* table, const uint32_t* indices,
                                               int count, T* __restrict out) {
    for (int i = 0; i < count; i += kCount) {
#pragma GCC unroll 16
      for (int lane = 0; lane < kCount; ++lane) {
        T value;
        memcpy(&value, table + indices[i + lane] * kWordsPerIndex, sizeof value);
        asm("" : "+r"(value));  // Keeps the loads plain: gather instructions take twice as long.
        out[i + lane] = value;
      }
    }
  }
};

// Reads a vector of neighbouring rows' keys, from one column of `stride` words for each slot.
template <class Isa>
struct TileKeys {
  const uint32_t* keys;
  uint32_t stride;

  TFV_SHARED typename Isa::U operator()(uint32_t slot) const {
    return Lanes<Isa>::Load(keys + slot * stride);
  }
};

}  // namespace tfv

#endif  // TFV_CORE_LANES_H_
