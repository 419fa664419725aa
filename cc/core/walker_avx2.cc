#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "cc/core/portability.h"
#include "cc/core/shared_tests.h"
#include "cc/core/walker.h"

namespace {

// For each set of lanes, their numbers in order.
struct LaneLists {
  alignas(32) uint32_t lanes[256][8] = {};

  constexpr LaneLists() {
    for (int bits = 0; bits < 256; ++bits) {
      for (int lane = 0, kept = 0; lane < 8; ++lane) {
        if (bits >> lane & 1) lanes[bits][kept++] = lane;
      }
    }
  }
};
constexpr LaneLists kLaneLists;

}  // namespace

TFV_BEGIN_TARGET("avx2,popcnt")
#include "cc/core/vector_walker.h"

namespace tfv {
namespace {

struct Avx2 {
  typedef uint32_t U __attribute__((vector_size(32)));
  typedef float F __attribute__((vector_size(32)));
  static constexpr int kTopLevels = 5, kTileVectors = 2;

  template <int kPicks>
  static TFV_SHARED U Pick(U a, U b) {
    return U(_mm256_permute4x64_epi64(__m256i(_mm256_shuffle_ps(F(a), F(b), kPicks)), 0xD8));
  }
  static TFV_SHARED U Evens(U a, U b) { return Pick<0x88>(a, b); }
  static TFV_SHARED U Odds(U a, U b) { return Pick<0xDD>(a, b); }
  static TFV_SHARED unsigned Bits(U lanes) { return _mm256_movemask_ps(F(lanes == 0)) ^ 0xFF; }
  static TFV_SHARED int Keep(unsigned bits, U lanes, uint32_t* out) {
    const __m256i picks =
        _mm256_load_si256(reinterpret_cast<const __m256i*>(kLaneLists.lanes[bits]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm256_permutevar8x32_epi32(__m256i(lanes), picks));
    return __builtin_popcount(bits);
  }
};

}  // namespace
}  // namespace tfv
TFV_END_TARGET

std::unique_ptr<tfv::Walker> tfv::MakeAvx2Walker(const Forest& forest, int max_rows) {
  return std::make_unique<VectorWalker<Avx2>>(forest, max_rows);
}

#endif  // __x86_64__
