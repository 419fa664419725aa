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
  return Four{a[0], a[2], b[0], b[2]} | Four(Four{a[1], a[3], b[1], b[3]} != 0);
}

}  // namespace

LeafIdTiles::LeafIdTiles(const LeafIds& ids, const std::vector<int64_t>& leaf_offsets)
    : ids_(ids),
      leaf_offsets_(leaf_offsets),
      stride_(std::min<int64_t>(ids.rows, kRows) + 16),
      tile_(kTrees * stride_) {}

template <class Id>
void LeafIdTiles::ReadAs(int64_t first_row, int rows, int64_t first_tree, int trees) {
  const int64_t width = leaf_offsets_.size() - 1, stride = stride_;
  const Id* ids = static_cast<const Id*>(ids_.ids) + first_row * width + first_tree;
  uint32_t* tile = tile_.data();
  const int whole_rows = rows / 4 * 4, whole_trees = trees / 4 * 4;
  for (int row = 0; row < whole_rows; row += 4) {
    for (int tree = 0; tree < whole_trees; tree += 4) {
      const Id* from = ids + row * width + tree;
      StoreTransposed(Narrow(from), Narrow(from + width), Narrow(from + 2 * width),
                      Narrow(from + 3 * width), tile + tree * stride + row, stride);
    }
  }
  for (int tree = 0; tree < trees; ++tree) {
    uint32_t* leaves = tile + tree * stride;
    for (int row = tree < whole_trees ? whole_rows : 0; row < rows; ++row) {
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
