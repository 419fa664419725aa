#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "cc/core/portability.h"
#include "cc/core/shared_tests.h"
#include "cc/core/walker.h"

TFV_BEGIN_TARGET("avx512f,popcnt")
#include "cc/core/vector_walker.h"

namespace tfv {
namespace {

struct Avx512 {
  typedef uint32_t U __attribute__((vector_size(64)));
  typedef float F __attribute__((vector_size(64)));
  static constexpr int kTopLevels = 6, kTileVectors = 4;

  static TFV_SHARED U Evens(U a, U b) {
    const U picks = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return U(_mm512_permutex2var_epi32(__m512i(a), __m512i(picks), __m512i(b)));
  }
  static TFV_SHARED U Odds(U a, U b) {
    const U picks = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return U(_mm512_permutex2var_epi32(__m512i(a), __m512i(picks), __m512i(b)));
  }
  static TFV_SHARED unsigned Bits(U lanes) {
    return _mm512_test_epi32_mask(__m512i(lanes), __m512i(lanes));
  }
  static TFV_SHARED int Keep(unsigned bits, U lanes, uint32_t* out) {
    _mm512_storeu_si512(out, _mm512_maskz_compress_epi32(bits, __m512i(lanes)));
    return __builtin_popcount(bits);
  }
};

}  // namespace
}  // namespace tfv
TFV_END_TARGET

std::unique_ptr<tfv::Walker> tfv::MakeAvx512Walker(const Forest& forest, int max_rows) {
  return std::make_unique<VectorWalker<Avx512>>(forest, max_rows);
}

#endif  // __x86_64__
