// Sends a block's rows down a forest, one row to a thread.
//
// Where they fit, the rows' keys are first staged in shared memory, slot by slot. The features
// are then read once, in order, and each thread keeps to its own bank whichever slot it tests.
#ifndef TFV_CUDA_KEY_TILE_H_
#define TFV_CUDA_KEY_TILE_H_

#include "cc/core/jobs.h"
#include "cc/core/split.h"
#include "cc/cuda/device.h"
#include "cc/cuda/program.h"

namespace tfv::gpu {

constexpr int kTileRows = 128;

TFV_SHARED int64_t RowTiles(const Features& features) { return CeilDiv(features.rows, kTileRows); }

class KeyTile {
 public:
  // The tile takes the block's shared memory from `first_word` on.
  KeyTile(const Features& features, const Device& device, int first_word)
      : features_(features), first_word_(first_word) {
    // A program may hold two tiles, and larger ones would leave too few blocks resident.
    const int64_t most_words = Least(device.shared_bytes / 3, 48 << 10) / sizeof(uint32_t);
    const int64_t words = int64_t{features.forest.size.slots} * kTileRows;
    words_ = words <= most_words ? words : 0;
  }

  int end_word() const { return first_word_ + words_; }
  int64_t end_byte() const { return end_word() * sizeof(uint32_t); }

  // Every thread of the block calls this, a phase before any walks.
  TFV_SHARED void Stage(const Thread& thread, int64_t first_row) const {
    if (words_ == 0) return;
    const int slots = features_.forest.size.slots;
    const int rows = Least(kTileRows, features_.rows - first_row);
    for (int i = thread.index; i < rows * slots; i += kTileRows) {
      const int row = i / slots, slot = i % slots;
      Keys(thread)[slot * kTileRows + row] = KeysOfRow(first_row + row)(slot);
    }
  }

  // `row` is the thread's own: first_row + thread.index.
  TFV_SHARED uint32_t Leaf(const Thread& thread, int64_t row, int64_t tree) const {
    if (words_ == 0) return FindLeaf(features_.forest, tree, KeysOfRow(row));
    return FindLeaf(features_.forest, tree, StagedKeys{Keys(thread) + thread.index});
  }

  TFV_SHARED const double* TableRow(const LeafTable& table, const Thread& thread, int64_t row,
                                    int64_t tree) const {
    return table.Row(features_.forest.leaf_offsets[tree], Leaf(thread, row, tree));
  }

 private:
  struct StagedKeys {
    const uint32_t* first;
    TFV_SHARED uint32_t operator()(uint32_t slot) const { return first[slot * kTileRows]; }
  };

  TFV_SHARED uint32_t* Keys(const Thread& thread) const {
    return static_cast<uint32_t*>(thread.shared) + first_word_;
  }

  TFV_SHARED RowKeys KeysOfRow(int64_t row) const {
    return {features_.forest, features_.x + row * features_.forest.size.columns};
  }

  Features features_;
  int first_word_, words_;
};

}  // namespace tfv::gpu

#endif  // TFV_CUDA_KEY_TILE_H_
