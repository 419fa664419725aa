// Four lanes in the compiler's own vectors: SSE2 on x86-64, NEON on Arm.
#include "cc/core/vector_walker.h"

namespace tfv {
namespace {

struct Baseline {
  typedef uint32_t U __attribute__((vector_size(16)));
  typedef float F __attribute__((vector_size(16)));
  static constexpr int kTopLevels = 4, kTileVectors = 2;

  static U Evens(U a, U b) { return Shuffle<0, 2, 4, 6>(a, b); }
  static U Odds(U a, U b) { return Shuffle<1, 3, 5, 7>(a, b); }

  // One bit per lane that is not zero.
  static unsigned Bits(U lanes) {
    const U bits = U(lanes != 0) & U{1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
  }

  // Stores the lanes named by `bits` side by side, and counts them. May write a whole vector.
  static int Keep(unsigned bits, U lanes, uint32_t* out) {
    int kept = 0;
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) {
      out[kept] = lanes[lane];
      kept += bits >> lane & 1;
    }
    return kept;
  }
};

}  // namespace

std::unique_ptr<Walker> MakeBaselineWalker(const Forest& forest, int max_rows) {
  return std::make_unique<VectorWalker<Baseline>>(forest, max_rows);
}

}  // namespace tfv
