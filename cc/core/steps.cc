#include "cc/core/steps.h"

#include <algorithm>
#include <limits>

#include "cc/core/split.h"

namespace tfv {
namespace {

constexpr int64_t kBlockRows = 512;
constexpr int kSearches = 8;  // Run side by side, so that none waits for its own loads.

// An integer in the order of the floats, with NaN lowest. See split.h for why.
template <class Bits, class Float>
int64_t OrderedKey(Float value) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
  const Bits bits = BitCast<Bits>(value);
  const Bits key = bits ^ (bits >> (8 * sizeof(Bits) - 1) & kMagnitude);
  return value != value ? std::numeric_limits<int64_t>::min() : key;
}

// Finds the last edge that is not above each key, without a branch to mispredict.
template <int kRows, class Bits, class Float>
void Search(const int64_t* edges, const float* values, int64_t count, const Float* x,
            int64_t x_stride, float* out, int64_t out_stride) {
  int64_t keys[kRows];
  const int64_t* at[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) keys[i] = OrderedKey<Bits>(x[i * x_stride]), at[i] = edges;
  for (int64_t half; (half = count / 2) > 0; count -= half) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const int64_t* middle = at[i] + half;
      at[i] = *middle <= keys[i] ? middle : at[i];
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) out[i * out_stride] = values[at[i] - edges];
}

template <class Bits, class Float>
void FillBlock(const StepsJob& job, int64_t first_row, int64_t rows) {
  const int64_t width = job.functions.size();
  const int64_t* edges = job.edges;
  const float* values = job.values;
  float* out = job.out + first_row * width;
  for (const auto [column, count] : job.functions) {
    const Float* x = static_cast<const Float*>(job.x) + first_row * job.columns + column;
    int64_t row = 0;
    for (; row + kSearches <= rows; row += kSearches) {
      Search<kSearches, Bits>(edges, values, count, x + row * job.columns, job.columns,
                              out + row * width, width);
    }
    for (; row < rows; ++row) {
      Search<1, Bits>(edges, values, count, x + row * job.columns, 0, out + row * width, 0);
    }
    edges += count, values += count, ++out;
  }
}

}  // namespace

void Run(const StepsJob& job, const Executor& executor) {
  const int threads = executor.ThreadsFor(job.rows, job.functions.size());
  executor.Run(threads, [&](int thread) {
    const int64_t end = job.rows * (thread + 1) / threads;
    for (int64_t row = job.rows * thread / threads; row < end; row += kBlockRows) {
      const auto fill = job.is_float64 ? FillBlock<int64_t, double> : FillBlock<int32_t, float>;
      fill(job, row, std::min(kBlockRows, end - row));
    }
  });
}

}  // namespace tfv
