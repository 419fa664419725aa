// The arithmetic of means and variances, within a leaf and between trees.
//
// Both sum deviations from a pivot close to the data. Sums of raw squares would lose the
// variance of y + 1e9 altogether.
#ifndef TFV_CORE_STATISTICS_H_
#define TFV_CORE_STATISTICS_H_

#include "cc/core/portability.h"

namespace tfv {

// The sum of squared deviations from the mean, given sums of deviations from any pivot.
TFV_SHARED double SquaredDeviations(double weight, double sum, double squares) {
  const double result = squares - sum * (sum / weight);
  return result < 0 ? 0 : result;
}

// One target in one leaf. All zeros is the empty state.
struct alignas(32) LeafSums {
  double weight, pivot, sum, squares;

  TFV_SHARED void MovePivot(double to) {
    const double shift = pivot - to;
    squares += shift * (2 * sum + weight * shift);
    sum += weight * shift;
    pivot = to;
  }

  TFV_SHARED void Add(double y, double w) {
    // The first row becomes the pivot, and so does any that outweighs all before it: a light
    // outlier as pivot would cancel the digits of the rest.
    if (__builtin_expect(w > weight, 0)) MovePivot(y);
    const double deviation = y - pivot, weighted = w * deviation;
    const LeafSums more{w, 0, weighted, weighted * deviation};
#ifdef __CUDACC__
    weight += more.weight, sum += more.sum, squares += more.squares;
#else
    // One load, addition and store for all of them.
    typedef double Four __attribute__((vector_size(32), may_alias));
    *reinterpret_cast<Four*>(this) += Four{more.weight, more.pivot, more.sum, more.squares};
#endif
  }

  TFV_SHARED double Mean() const { return weight > 0 ? pivot + sum / weight : 0; }
  TFV_SHARED double Deviations() const {
    return weight > 0 ? SquaredDeviations(weight, sum, squares) : 0;
  }
};

// One row's values over the trees, about its value in the first tree. `T` is double or a vector.
template <class T>
struct TreeSums {
  T pivot, sum, squares;

  TFV_SHARED void Add(T value) {
    const T deviation = value - pivot;
    sum += deviation;
    squares += deviation * deviation;
  }
};

TFV_SHARED double MeanOverTrees(const TreeSums<double>& sums, double trees) {
  return sums.pivot + sums.sum / trees;
}

TFV_SHARED double VarianceOverTrees(const TreeSums<double>& sums, double trees) {
  return SquaredDeviations(trees, sums.sum, sums.squares) / trees;
}

// One tree's two-tree estimate of the variance in a leaf: h * mu - mu^2.
TFV_SHARED double TwoTreeTerm(double mu, double h) { return (h - mu) * mu; }

}  // namespace tfv

#endif  // TFV_CORE_STATISTICS_H_
