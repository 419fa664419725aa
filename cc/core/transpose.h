// Transposes 4 x 4 words in the vectors that every processor has.
#ifndef TFV_CORE_TRANSPOSE_H_
#define TFV_CORE_TRANSPOSE_H_

#include <cstdint>
#include <cstring>

#include "cc/core/portability.h"

namespace tfv {

typedef uint32_t Four __attribute__((vector_size(16)));

TFV_SHARED Four LoadFour(const void* from) {
  Four four;
  memcpy(&four, from, sizeof four);
  return four;
}

// Lanes 0 to 3 are a's, and 4 to 7 are b's.
template <uint32_t... kLanes>
TFV_SHARED Four Shuffle(Four a, Four b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLanes...);
#else
  return __builtin_shuffle(a, b, Four{kLanes...});
#endif
}

TFV_SHARED void StoreTransposed(Four a, Four b, Four c, Four d, uint32_t* to, int64_t stride) {
  const Four ab_low = Shuffle<0, 4, 1, 5>(a, b), ab_high = Shuffle<2, 6, 3, 7>(a, b);
  const Four cd_low = Shuffle<0, 4, 1, 5>(c, d), cd_high = Shuffle<2, 6, 3, 7>(c, d);
  const Four columns[] = {Shuffle<0, 1, 4, 5>(ab_low, cd_low), Shuffle<2, 3, 6, 7>(ab_low, cd_low),
                          Shuffle<0, 1, 4, 5>(ab_high, cd_high),
                          Shuffle<2, 3, 6, 7>(ab_high, cd_high)};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) memcpy(to + i * stride, &columns[i], sizeof(Four));
}

}  // namespace tfv

#endif  // TFV_CORE_TRANSPOSE_H_
