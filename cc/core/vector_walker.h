// The native walk, written once for any vector width.
//
// 1. A block of rows is turned into one column of keys per feature.
// 2. The top of a tree is evaluated whole, for a vector of rows at a time: comparing every node
//    there with a column costs less than looking anything up.
// 3. Below that, all unfinished walks take one step per round. A round alternates between loops
//    that only load, which keep many cache misses in flight, and vector arithmetic. Finished
//    walks drop out, so a few deep paths cost only their own steps.
//
// Where many splits make the same test, cc/core/vector_bit_walk.h replaces stages 2 and 3.
//
// `Isa` gives the vector types, the depth of stage 2 and the dropping of lanes. Include this
// after TFV_BEGIN_TARGET, and the standard headers before it.
#ifndef TFV_CORE_VECTOR_WALKER_H_
#define TFV_CORE_VECTOR_WALKER_H_

#include <algorithm>
#include <memory>

#include "cc/core/lanes.h"
#include "cc/core/split.h"
#include "cc/core/transpose.h"
#include "cc/core/vector_bit_walk.h"
#include "cc/core/vector_projections.h"
#include "cc/core/walker.h"

namespace tfv {

template <class Isa>
class VectorWalker final : public Walker {
 public:
  VectorWalker(const Forest& forest, int max_rows)
      : forest_(forest), uses_top_(max_rows >= kFewestRowsForTop), bits_(forest, max_rows) {
    const size_t padded = RoundUp(max_rows, bits_.suits() ? bits_.kTileRows : kTileRows);
    // An odd number of cache lines per column spreads the columns over the cache's sets.
    key_stride_ = uses_top_ ? padded + 16 : max_rows;
    while ((1u << row_bits_) < (uses_top_ ? padded : max_rows)) ++row_bits_;
    const size_t trees = std::min<size_t>(TreesPerWalk(max_rows), forest.size.trees);
    const size_t walks = kWalksPerRound + max_rows + 2 * kTileRows;
    num_keys_ = forest.size.slots * key_stride_;

    const size_t sizes[] = {
        num_keys_ + size_t{kLanes}, trees << row_bits_, walks, walks, walks, walks};
    uint32_t** arrays[] = {&keys_, &leaves_, &node_, &cell_, &done_leaf_, &done_cell_};
    size_t total = 16;
    for (size_t size : sizes) total += RoundUp(size, 16);
    memory_.reset(new uint32_t[total]);
    uint32_t* next = memory_.get() + (-reinterpret_cast<uintptr_t>(memory_.get()) % 64) / 4;
    for (int i = 0; i < 6; next += RoundUp(sizes[i++], 16)) *arrays[i] = next;
    std::fill_n(keys_, key_stride_, kMissingKey);
  }

  void Load(const float* x, int rows) override {
    rows_ = rows;
    const size_t columns = forest_.size.columns;
    const uint32_t slots = forest_.size.slots, stride = key_stride_;
    for (int first = 0; first < rows; first += 16) {
      const int count = std::min(16, rows - first);
      for (uint32_t slot = 1; slot < slots;) {
        const uint32_t column = ColumnOf(forest_, slot);
        const float* from = x + first * columns + column;
        uint32_t* to = keys_ + slot * stride + first;
        // Slots rise with their columns, so these four are neighbours.
        if (count == 16 && slot + 3 < slots && ColumnOf(forest_, slot + 3) == column + 3) {
#pragma GCC unroll 4
          for (int i = 0; i < 16; i += 4) {
            const float* row = from + i * columns;
            StoreTransposed(LoadFour(row), LoadFour(row + columns), LoadFour(row + 2 * columns),
                            LoadFour(row + 3 * columns), to + i, stride);
          }
          slot += 4;
        } else {
          for (int i = 0; i < count; ++i) memcpy(to + i, from + i * columns, sizeof(float));
          ++slot;
        }
      }
    }
    for (uint32_t slot = 1; slot < forest_.size.slots; ++slot) {
      std::fill_n(keys_ + slot * key_stride_ + rows, key_stride_ - rows, 0);
    }
    std::fill_n(keys_ + num_keys_, kLanes, 0);
    U missing{};
    for (uint32_t *at = keys_ + stride, *end = keys_ + num_keys_; at < end; at += kLanes) {
      const U keys = KeyOf(L::Load(at));
      missing = keys == kMissingKey ? U{} + 1 : missing;
      L::Store(at, keys);
    }
    has_missing_ = Isa::Bits(missing) != 0;
    if (bits_.suits()) bits_.MakeTests(forest_, keys_, stride, rows);
  }

  LeafBlock Walk(int64_t first_tree, int trees) override {
    int walks = 0;
    for (int tree = 0; tree < trees; ++tree) {
      if (bits_.suits()) {
        bits_.Walk(first_tree + tree, leaves_ + (tree << row_bits_));
        continue;
      }
      walks += Start(Root(forest_, first_tree + tree), tree << row_bits_, walks);
      if (walks >= kWalksPerRound || tree == trees - 1) {
        Finish(walks);
        walks = 0;
      }
    }
    return {leaves_, int64_t{1} << row_bits_};
  }

 private:
  using U = typename Isa::U;
  using F = typename Isa::F;
  using L = Lanes<Isa>;
  static constexpr int kLanes = L::kCount;
  static constexpr int kTileVectors = Isa::kTileVectors;
  static constexpr int kTileRows = kTileVectors * kLanes;
  static constexpr int kTopExits = 1 << Isa::kTopLevels;
  static constexpr int kFewestRowsForTop = 48;
  static constexpr int kWalksPerRound = 1024;
  static constexpr int kChunk = 256;  // Walks whose intermediate values stay in the L1 cache.

  static size_t RoundUp(size_t value, size_t step) { return (value + step - 1) / step * step; }

  // Stage 2. The top is held as a complete binary tree whose root has place 1.

  struct Top {
    uint32_t node[2 * kTopExits];  // Places from kTopExits on are the exits.
    uint32_t threshold[kTopExits];
    const uint32_t* keys[kTopExits];
    // Other tests are first worked out into `verdicts`, which then stand in as keys.
    int num_others;
    int other_place[kTopExits];
    uint32_t row_mask[kTopExits];
    alignas(64) uint32_t verdicts[kTopExits][kTileRows];
  };

  // Returns whether every exit is a leaf, and in that case puts the leaves' numbers there.
  bool ReadTop(uint32_t root) {
    top_.node[1] = root;
    top_.num_others = 0;
    for (int place = 1; place < kTopExits; ++place) {
      const uint32_t index = top_.node[place];
      const Node<uint32_t> node = ReadNode(forest_, index);
      const bool stays =
          node.jump == 0 || node.kind == kLargeSet || index + node.jump + 1 >= forest_.size.nodes;
      top_.node[2 * place] = stays ? index : index + node.jump;
      top_.node[2 * place + 1] = stays ? index : index + node.jump + 1;
      if (stays || (node.kind == kThreshold && !(has_missing_ && node.missing_is_positive))) {
        top_.threshold[place] = node.payload;
        top_.keys[place] = keys_ + AtMost(node.slot, forest_.size.slots - 1) * key_stride_;
        top_.row_mask[place] = ~0u;
      } else {
        top_.threshold[place] = 0;
        top_.keys[place] = top_.verdicts[top_.num_others];
        top_.row_mask[place] = 0;
        top_.other_place[top_.num_others++] = place;
      }
    }
    uint32_t* exits = top_.node + kTopExits;
    for (int i = 0; i < kTopExits; ++i) {
      if (ReadNode(forest_, exits[i]).jump != 0) return false;
    }
    for (int i = 0; i < kTopExits; ++i) exits[i] = ReadNode(forest_, exits[i]).payload;
    return true;
  }

  template <int kPlace>
  TFV_SHARED void SelectExits(uint32_t row, U (&exits)[kTileVectors]) const {
    if constexpr (kPlace >= kTopExits) {
#pragma GCC unroll 4
      for (int v = 0; v < kTileVectors; ++v) exits[v] = U{} + top_.node[kPlace];
    } else {
      U positive[kTileVectors];
      SelectExits<2 * kPlace>(row, exits);
      SelectExits<2 * kPlace + 1>(row, positive);
      const uint32_t* keys = top_.keys[kPlace] + (row & top_.row_mask[kPlace]);
      const U threshold = U{} + top_.threshold[kPlace];
#pragma GCC unroll 4
      for (int v = 0; v < kTileVectors; ++v) {
        exits[v] = L::Load(keys + v * kLanes) > threshold ? positive[v] : exits[v];
      }
    }
  }

  __attribute__((noinline)) void WalkTopOfTile(uint32_t row, uint32_t* out) {
    for (int i = 0; i < top_.num_others; ++i) {
      const Node<uint32_t> node = ReadNode(forest_, top_.node[top_.other_place[i]]);
#pragma GCC unroll 4
      for (int lane = 0; lane < kTileRows; lane += kLanes) {
        const TileKeys<Isa> keys{keys_ + row + lane, key_stride_};
        L::Store(top_.verdicts[i] + lane, GoesPositive<U, F>(forest_, node, keys));
      }
    }
    U exits[kTileVectors];
    SelectExits<1>(row, exits);
#pragma GCC unroll 4
    for (int v = 0; v < kTileVectors; ++v) L::Store(out + v * kLanes, exits[v]);
  }

  // Queues one tree's walks after the first `walks`, and returns how many it added.
  int Start(uint32_t root, uint32_t first_cell, int walks) {
    if (uses_top_) {
      const bool finished = ReadTop(root);
      uint32_t* out = finished ? leaves_ + first_cell : node_ + walks;
      for (int row = 0; row < rows_; row += kTileRows) WalkTopOfTile(row, out + row);
      if (finished) return 0;
    }
    for (int row = 0; row < rows_; row += kLanes) {
      if (!uses_top_) L::Store(node_ + walks + row, U{} + root);
      L::Store(cell_ + walks + row, L::Numbers() + (first_cell + row));
    }
    return rows_;
  }

  // Stage 3.

  KeyColumns Columns() const { return {keys_, key_stride_, num_keys_, has_missing_}; }
  uint32_t RowMask() const { return (1u << row_bits_) - 1; }

  TFV_SHARED Node<U> ChunkNode(const ForestHeader& size, int i) const {
    return DecodeNode(size, L::Firsts(words_ + i), L::Seconds(words_ + i), L::Load(third_ + i));
  }

  TFV_SHARED void LoadChunk(const ForestHeader& size, const uint32_t* nodes, const uint32_t* cells,
                            int count) {
    if (size.node_words == 2) {
      L::template Gather<2>(forest_.nodes, nodes, count, words_);
    } else {
      L::template Gather<3>(forest_.nodes, nodes, count, words_);
      L::template Gather<3>(forest_.nodes + 2, nodes, count, third_);
    }
    const KeyColumns columns = Columns();
    const uint32_t row_mask = RowMask();
    for (int i = 0; i < count; i += kLanes) {
      L::Store(index_ + i, columns.Index(ChunkNode(size, i).slot, L::Load(cells + i) & row_mask));
    }
    L::Gather(keys_, index_, count, key_);
  }

  void LoadLargeSets(const ForestHeader& size, int count) {
    for (int i = 0; i < count; i += kLanes) {
      const Node<U> node = ChunkNode(size, i);
      const U word = SetWordIndex(size, L::Load(key_ + i), node.payload);
      L::Store(index_ + i, node.kind == +kLargeSet ? word : U{});
    }
    L::Gather(forest_.pool, index_, count, set_word_);
  }

  void TestProjections(const ForestHeader& size, const uint32_t* cells, int count) {
    for (int i = 0; i < count; i += kLanes) {
      const Node<U> node = ChunkNode(size, i);
      const U head = node.kind == +kOblique ? node.payload : U{};
      projections_.Set(size, i, head, L::Load(cells + i) & RowMask());
    }
    projections_.Run(forest_, Columns(), count);
  }

  template <Kind kHighest>
  TFV_SHARED U ChunkGoesPositive(const Node<U>& node, int i) const {
    const U key = L::Load(key_ + i);
    U positive = PassesThreshold(key, node.payload, node.missing_is_positive);
    if constexpr (kHighest >= kSmallSet) {
      U set = node.payload;
      if constexpr (kHighest >= kLargeSet) {
        set = node.kind == +kLargeSet ? L::Load(set_word_ + i) : set;
      }
      positive = node.kind == +kThreshold ? positive : IsInSet(key, set);
    }
    if constexpr (kHighest >= kOblique) {
      const U oblique = projections_.GoesPositive(i, node.missing_is_positive);
      positive = node.kind == +kOblique ? oblique : positive;
    }
    return positive;
  }

  template <Kind kHighest>
  void FinishWith(int walks) {
    // Locals, since the compiler must assume that any store could change a member.
    const ForestHeader size = forest_.size;
    uint32_t *const nodes = node_, *const cells = cell_;
    uint32_t *const done_leaves = done_leaf_, *const done_cells = done_cell_;
    int done = 0, steps_in_place = 0;
    while (walks > 0) {
      L::Store(nodes + walks, U{});
      L::Store(cells + walks, U{});
      int kept = 0;
      for (int first = 0; first < walks; first += kChunk) {
        const int live = std::min(kChunk, walks - first), count = RoundUp(live, kLanes);
        for (int step = 0;; ++step) {
          LoadChunk(size, nodes + first, cells + first, count);
          if constexpr (kHighest >= kLargeSet) LoadLargeSets(size, count);
          if constexpr (kHighest >= kOblique) TestProjections(size, cells + first, count);
          if (step == steps_in_place) break;
          for (int i = 0; i < count; i += kLanes) {
            const Node<U> node = ChunkNode(size, i);
            const U here = L::Load(nodes + first + i);
            const U next = here + node.jump + ChunkGoesPositive<kHighest>(node, i);
            L::Store(nodes + first + i, node.jump == 0 ? here : next < size.nodes ? next : here);
          }
        }
        for (int i = 0; i < count; i += kLanes) {
          const Node<U> node = ChunkNode(size, i);
          const U cell = L::Load(cells + first + i);
          const U next =
              L::Load(nodes + first + i) + node.jump + ChunkGoesPositive<kHighest>(node, i);
          const unsigned is_live = L::First(live - i);
          const unsigned goes_on = Isa::Bits(next < size.nodes ? node.jump : U{}) & is_live;
          const unsigned ends = is_live & ~goes_on;
          Isa::Keep(goes_on, next, nodes + kept);
          kept += Isa::Keep(goes_on, cell, cells + kept);
          Isa::Keep(ends, node.payload, done_leaves + done);
          done += Isa::Keep(ends, cell, done_cells + done);
        }
      }
      // Dropping lanes has its price, so do it less often while few walks are ending.
      const int ended = (walks - kept) / (steps_in_place + 1);
      steps_in_place = ended * 16 < walks ? 2 : ended * 5 < walks ? 1 : 0;
      walks = kept;
    }
    uint32_t* const leaves = leaves_;
#pragma GCC unroll 8
    for (int i = 0; i < done; ++i) leaves[done_cells[i]] = done_leaves[i];
  }

  void Finish(int walks) {
    switch (forest_.size.highest_kind) {
      case kThreshold:
        return FinishWith<kThreshold>(walks);
      case kSmallSet:
        return FinishWith<kSmallSet>(walks);
      case kLargeSet:
        return FinishWith<kLargeSet>(walks);
      default:
        return FinishWith<kOblique>(walks);
    }
  }

  const Forest forest_;
  const bool uses_top_;
  BitWalk<Isa> bits_;
  bool has_missing_ = false;
  int rows_ = 0;
  int row_bits_ = 0;
  uint32_t key_stride_, num_keys_;
  std::unique_ptr<uint32_t[]> memory_;
  uint32_t* keys_;                    // [slots, key_stride_]
  uint32_t* leaves_;                  // By cell, which is tree << row_bits_ | row.
  uint32_t *node_, *cell_;            // The unfinished walks.
  uint32_t *done_leaf_, *done_cell_;  // The finished ones.
  Top top_;
  alignas(64) uint64_t words_[kChunk];
  alignas(64) uint32_t third_[kChunk] = {};
  alignas(64) uint32_t index_[kChunk], key_[kChunk], set_word_[kChunk];
  VectorProjections<Isa, kChunk> projections_;
};

}  // namespace tfv

#endif  // TFV_CORE_VECTOR_WALKER_H_
