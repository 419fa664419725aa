// Turns leaf indices from row order into tree order, so that one tree at a time stays in cache.
#ifndef TFV_CORE_LEAF_ID_TILES_H_
#define TFV_CORE_LEAF_ID_TILES_H_

#include <cstdint>
#include <vector>

#include "cc/core/jobs.h"
#include "cc/core/walker.h"

namespace tfv {

class LeafIdTiles {
 public:
  static constexpr int kRows = 8192, kTrees = 64;

  LeafIdTiles(const LeafIds& ids, const std::vector<int64_t>& leaf_offsets);

  // Refuses an index that is out of range. The result holds until the next call.
  LeafBlock Read(int64_t first_row, int rows, int64_t first_tree, int trees);

 private:
  template <class Id>
  void ReadAs(int64_t first_row, int rows, int64_t first_tree, int trees);

  const LeafIds ids_;
  const std::vector<int64_t>& leaf_offsets_;
  const int64_t stride_;
  std::vector<uint32_t> tile_;
};

}  // namespace tfv

#endif  // TFV_CORE_LEAF_ID_TILES_H_
