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

TFV_SHARED void StoreTransposed(Four a, Four b, Four c, Four d, uint32_t* to, int64_t stride) {
  const Four ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};
  const Four cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};
  const Four columns[] = {{ab_low[0], ab_low[1], cd_low[0], cd_low[1]},
                          {ab_low[2], ab_low[3], cd_low[2], cd_low[3]},
                          {ab_high[0], ab_high[1], cd_high[0], cd_high[1]},
                          {ab_high[2], ab_high[3], cd_high[2], cd_high[3]}};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) memcpy(to + i * stride, &columns[i], sizeof(Four));
}

}  // namespace tfv

#endif  // TFV_CORE_TRANSPOSE_H_
