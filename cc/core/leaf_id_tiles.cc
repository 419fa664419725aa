#include "cc/core/leaf_id_tiles.h"

#include <algorithm>

#include "cc/core/refusals.h"
#include "cc/core/transpose.h"

namespace tfv {
namespace {

// An index too wide for 32 bits becomes one that no tree has.
uint32_t Narrow(int64_t id) { return id >> 32 == 0 ? static_cast<uint32_t>(id) : ~0u; }

Four Narrow(const int32_t* ids) { return LoadFour(ids); }

Four Narrow(const int64_t* ids) {
  const Four a = LoadFour(ids), b = LoadFour(ids + 2);
  return Shuffle<0, 2, 4, 6>(a, b) | Four(Shuffle<1, 3, 5, 7>(a, b) != 0);
}

}  // namespace

LeafIdTiles::LeafIdTiles(const LeafIds& ids, const std::vector<int64_t>& leaf_offsets)
    : ids_(ids),
      leaf_offsets_(leaf_offsets),
      stride_(std::min<int64_t>(ids.rows, kRows) + 16),
      tile_(std::min<size_t>(kTrees, leaf_offsets.size()) * stride_) {}

template <class Id>
void LeafIdTiles::ReadAs(int64_t first_row, int rows, int64_t first_tree, int trees) {
  const int64_t width = leaf_offsets_.size() - 1, stride = stride_;
  const Id* ids = static_cast<const Id*>(ids_.ids) + first_row * width + first_tree;
  uint32_t* tile = tile_.data();
  const int whole_rows = rows / 16 * 16, whole_trees = trees / 4 * 4;
  // Sixteen rows fill a cache line of each tree.
  for (int first = 0; first < whole_rows; first += 16) {
    for (int row = first + 32; row < std::min(first + 48, rows); ++row) {
      for (int tree = 0; tree < trees; tree += 64 / sizeof(Id))
        __builtin_prefetch(ids + row * width + tree);
      __builtin_prefetch(ids + row * width + trees - 1);
    }
    for (int tree = 0; tree < whole_trees; tree += 4) {
#pragma GCC unroll 4
      for (int row = first; row < first + 16; row += 4) {
        const Id* from = ids + row * width + tree;
        StoreTransposed(Narrow(from), Narrow(from + width), Narrow(from + 2 * width),
                        Narrow(from + 3 * width), tile + tree * stride + row, stride);
      }
    }
    for (int tree = whole_trees; tree < trees; ++tree) {
      for (int row = first; row < first + 16; ++row) {
        tile[tree * stride + row] = Narrow(ids[row * width + tree]);
      }
    }
  }
  for (int tree = 0; tree < trees; ++tree) {
    uint32_t* leaves = tile + tree * stride;
    for (int row = whole_rows; row < rows; ++row) {
      leaves[row] = Narrow(ids[row * width + tree]);
    }
    const uint32_t count = leaf_offsets_[first_tree + tree + 1] - leaf_offsets_[first_tree + tree];
    uint32_t out_of_range = 0;
    for (int row = 0; row < rows; ++row) out_of_range |= leaves[row] >= count;
    if (out_of_range) {
      const int64_t row =
          std::find_if(leaves, leaves + rows, [&](uint32_t leaf) { return leaf >= count; }) -
          leaves;
      RefuseLeafId(first_row + row, first_tree + tree, ids[row * width + tree], count);
    }
  }
}

LeafBlock LeafIdTiles::Read(int64_t first_row, int rows, int64_t first_tree, int trees) {
  if (ids_.is_int64) {
    ReadAs<int64_t>(first_row, rows, first_tree, trees);
  } else {
    ReadAs<int32_t>(first_row, rows, first_tree, trees);
  }
  return {tile_.data(), stride_};
}

}  // namespace tfv
