#include "cc/core/leaf_id_sums.h"

#include <algorithm>
#include <type_traits>

#include "cc/core/refusals.h"

namespace tfv {
namespace {

constexpr int64_t kTileRows = 256, kTreesAtOnce = 5, kRowsAhead = 8;
constexpr int64_t kLeavesInFirstCache = 40'000 / sizeof(LeafSums);

enum class Weights { kNone, kShared, kPerTree };

struct Tile {
  int64_t first_row, rows, first_tree, target;
  LeafSums* sums;  // From the first tree's on.
};

// The address need not be valid.
template <int kLocality>
TFV_SHARED void Prefetch(const void* base, uint64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes), 0,
                     kLocality);
}

template <class Id, int kTrees, Weights kWeights, bool kFetchesSums>
TFV_SHARED void AddTile(const LeafMomentsJob& job, const Tile tile) {
  using Leaf = std::make_unsigned_t<Id>;
  const Moments& moments = job.moments;
  const int64_t width = moments.trees(), all_rows = moments.rows, targets = moments.targets;
  const int64_t* offsets = &moments.leaf_offsets[tile.first_tree];
  const Id* ids = static_cast<const Id*>(job.leaves.ids) + tile.first_row * width + tile.first_tree;
  const double* y = moments.y + tile.first_row * targets + tile.target;
  const double* weights = moments.weights;
  if (kWeights != Weights::kNone) weights += tile.first_row;
  if (kWeights == Weights::kPerTree) weights += tile.first_tree * all_rows;
  const int64_t ahead =
      tile.first_row + tile.rows + kRowsAhead <= all_rows ? kRowsAhead * width : 0;
  LeafSums* sums[kTrees];
  Leaf leaves[kTrees];
  for (int i = 0; i < kTrees; ++i) {
    sums[i] = tile.sums + (offsets[i] - offsets[0]), leaves[i] = offsets[i + 1] - offsets[i];
  }
  for (int64_t row = 0; row < tile.rows; ++row, ids += width, y += targets) {
    Prefetch<2>(ids, (kTileRows * width + kTrees - 1) * sizeof(Id));
    const double value = *y, shared_weight = kWeights == Weights::kShared ? weights[row] : 1;
#pragma GCC unroll 5
    for (int i = 0; i < kTrees; ++i) {
      const Leaf leaf = ids[i];
      if (__builtin_expect(leaf >= leaves[i], 0)) {
        RefuseLeafId(tile.first_row + row, tile.first_tree + i, ids[i], leaves[i]);
      }
      if (kFetchesSums) Prefetch<3>(sums[i], uint64_t{Leaf(ids[ahead + i])} * sizeof(LeafSums));
      sums[i][leaf].Add(
          value, kWeights == Weights::kPerTree ? weights[i * all_rows + row] : shared_weight);
    }
  }
}

using TileAdder = void (*)(const LeafMomentsJob&, Tile);

#ifdef __x86_64__
template <class Id, int kTrees, Weights kWeights, bool kFetchesSums>
__attribute__((target("avx2"))) void AddTileWithAvx2(const LeafMomentsJob& job, Tile tile) {
  AddTile<Id, kTrees, kWeights, kFetchesSums>(job, tile);
}
#endif

template <class Id, int kTrees, Weights kWeights, bool kFetchesSums>
TileAdder ForThisCpu() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return AddTileWithAvx2<Id, kTrees, kWeights, kFetchesSums>;
#endif
  return AddTile<Id, kTrees, kWeights, kFetchesSums>;
}

template <class Id, int kTrees, bool kFetchesSums>
TileAdder ForWeights(int64_t sets) {
  if (sets == 0) return ForThisCpu<Id, kTrees, Weights::kNone, kFetchesSums>();
  if (sets == 1) return ForThisCpu<Id, kTrees, Weights::kShared, kFetchesSums>();
  return ForThisCpu<Id, kTrees, Weights::kPerTree, kFetchesSums>();
}

template <class Id>
void AddAll(const LeafMomentsJob& job, int64_t begin, int64_t end, LeafSums* sums) {
  const Moments& moments = job.moments;
  const int64_t* offsets = moments.leaf_offsets.data();
  const int64_t leaves = offsets[end] - offsets[begin], sets = moments.weight_sets;
  const TileAdder add_one = ForWeights<Id, 1, true>(sets);
  const TileAdder add_several = leaves * kTreesAtOnce > 2 * kLeavesInFirstCache * (end - begin)
                                    ? ForWeights<Id, kTreesAtOnce, true>(sets)
                                    : ForWeights<Id, kTreesAtOnce, false>(sets);
  for (int64_t row = 0; row < moments.rows; row += kTileRows) {
    const int64_t rows = std::min(kTileRows, moments.rows - row);
    for (int64_t target = 0; target < moments.targets; ++target) {
      for (int64_t tree = begin; tree < end;) {
        const bool has_several = tree + kTreesAtOnce <= end;
        LeafSums* first = sums + target * leaves + (offsets[tree] - offsets[begin]);
        (has_several ? add_several : add_one)(job, {row, rows, tree, target, first});
        tree += has_several ? kTreesAtOnce : 1;
      }
    }
  }
}

}  // namespace

void AddLeafIds(const LeafMomentsJob& job, int64_t begin, int64_t end, LeafSums* sums) {
  (job.leaves.is_int64 ? AddAll<int64_t> : AddAll<int32_t>)(job, begin, end, sums);
}

}  // namespace tfv
