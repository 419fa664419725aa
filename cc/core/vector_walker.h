// The native walk, written once for any vector width.
//
// 1. A block of rows is turned into one column of keys per feature.
// 2. The top of a tree is evaluated whole, for a vector of rows at a time: comparing every node
//    there with a column costs less than looking anything up.
// 3. Below that, all unfinished walks take one step per round. A round alternates between loops
//    that only load, which keep many cache misses in flight, and vector arithmetic. Finished
//    walks drop out each round, so a few deep paths cost only their own steps.
//
// `Isa` gives the vector types, the depth of stage 2 and the dropping of lanes. Include this
// after TFV_BEGIN_TARGET, and the standard headers before it.
#ifndef TFV_CORE_VECTOR_WALKER_H_
#define TFV_CORE_VECTOR_WALKER_H_

#include <algorithm>
#include <memory>

#include "cc/core/split.h"
#include "cc/core/walker.h"

namespace tfv {

template <class Isa>
class VectorWalker final : public Walker {
 public:
  VectorWalker(const Forest& forest, int max_rows)
      : forest_(forest), uses_top_(max_rows >= kFewestRowsForTop) {
    // An odd number of cache lines per column spreads the columns over the cache's sets.
    key_stride_ = uses_top_ ? RoundUp(max_rows, kTileRows) + 16 : max_rows;
    while ((1u << row_bits_) < (uses_top_ ? RoundUp(max_rows, kTileRows) : max_rows)) ++row_bits_;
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
    for (int first = 0; first < rows; first += 16) {
      const int count = std::min(16, rows - first);
      for (uint32_t slot = 1; slot < forest_.size.slots; ++slot) {
        const float* from = x + first * columns + ColumnOf(forest_, slot);
        uint32_t* to = keys_ + slot * key_stride_ + first;
#pragma GCC unroll 8
        for (int i = 0; i < count; ++i) memcpy(to + i, from + i * columns, sizeof(float));
      }
    }
    for (uint32_t slot = 1; slot < forest_.size.slots; ++slot) {
      std::fill_n(keys_ + slot * key_stride_ + rows, key_stride_ - rows, 0);
    }
    std::fill_n(keys_ + num_keys_, kLanes, 0);
    U missing{};
    for (uint32_t i = key_stride_; i < num_keys_; i += kLanes) {
      const U keys = KeyOf(LoadLanes(keys_ + i));
      missing = keys == kMissingKey ? U{} + 1 : missing;
      StoreLanes(keys_ + i, keys);
    }
    has_missing_ = Isa::Bits(missing) != 0;
  }

  LeafBlock Walk(int64_t first_tree, int trees) override {
    int walks = 0;
    for (int tree = 0; tree < trees; ++tree) {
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
  static constexpr int kLanes = sizeof(U) / sizeof(uint32_t);
  static constexpr int kTileVectors = Isa::kTileVectors;
  static constexpr int kTileRows = kTileVectors * kLanes;
  static constexpr int kTopExits = 1 << Isa::kTopLevels;
  static constexpr int kFewestRowsForTop = 48;
  static constexpr int kWalksPerRound = 1024;
  static constexpr int kChunk = 256;  // Walks whose intermediate values stay in the L1 cache.

  static size_t RoundUp(size_t value, size_t step) { return (value + step - 1) / step * step; }
  static TFV_SHARED U LoadLanes(const void* from) {
    U lanes;
    memcpy(&lanes, from, sizeof lanes);
    return lanes;
  }
  static TFV_SHARED void StoreLanes(uint32_t* to, U lanes) { memcpy(to, &lanes, sizeof lanes); }
  static TFV_SHARED U LaneNumbers() {
    static constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return LoadLanes(kNumbers);
  }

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

  struct TileKeys {
    const uint32_t* keys;
    uint32_t stride;
    TFV_SHARED U operator()(uint32_t slot) const { return LoadLanes(keys + slot * stride); }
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
        exits[v] = LoadLanes(keys + v * kLanes) > threshold ? positive[v] : exits[v];
      }
    }
  }

  __attribute__((noinline)) void WalkTopOfTile(uint32_t row, uint32_t* out) {
    for (int i = 0; i < top_.num_others; ++i) {
      const Node<uint32_t> node = ReadNode(forest_, top_.node[top_.other_place[i]]);
#pragma GCC unroll 4
      for (int lane = 0; lane < kTileRows; lane += kLanes) {
        const TileKeys keys{keys_ + row + lane, key_stride_};
        StoreLanes(top_.verdicts[i] + lane, GoesPositive<U, F>(forest_, node, keys));
      }
    }
    U exits[kTileVectors];
    SelectExits<1>(row, exits);
#pragma GCC unroll 4
    for (int v = 0; v < kTileVectors; ++v) StoreLanes(out + v * kLanes, exits[v]);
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
      if (!uses_top_) StoreLanes(node_ + walks + row, U{} + root);
      StoreLanes(cell_ + walks + row, LaneNumbers() + (first_cell + row));
    }
    return rows_;
  }

  // Stage 3.

  template <class T>
  static __attribute__((noinline)) void Gather(const void* table, const uint32_t* indices,
                                               int count, T* __restrict out) {
    // Plain loads: gather instructions are slower on most processors.
    for (int i = 0; i < count; i += kLanes) {
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        T value;
        memcpy(&value, static_cast<const uint32_t*>(table) + indices[i + lane], sizeof value);
        asm("" : "+r"(value));
        out[i + lane] = value;
      }
    }
  }

  TFV_SHARED U KeyIndex(U slot, U cell) const {
    return AtMost(slot * key_stride_ + (cell & ((1u << row_bits_) - 1)), num_keys_ - 1);
  }

  TFV_SHARED Node<U> ChunkNode(const ForestHeader& size, int i) const {
    const U low = LoadLanes(words_ + i), high = LoadLanes(words_ + i + kLanes / 2);
    return DecodeNode(size, Isa::Evens(low, high), Isa::Odds(low, high), LoadLanes(third_ + i));
  }

  void LoadChunk(const ForestHeader& size, int first, int count) {
    for (int i = 0; i < count; i += kLanes) {
      StoreLanes(index_ + i, LoadLanes(node_ + first + i) * size.node_words);
    }
    Gather(forest_.nodes, index_, count, words_);
    if (size.node_words == 3) Gather(forest_.nodes + 2, index_, count, third_);
    for (int i = 0; i < count; i += kLanes) {
      StoreLanes(index_ + i, KeyIndex(ChunkNode(size, i).slot, LoadLanes(cell_ + first + i)));
    }
    Gather(keys_, index_, count, key_);
  }

  void LoadLargeSets(const ForestHeader& size, int count) {
    for (int i = 0; i < count; i += kLanes) {
      const Node<U> node = ChunkNode(size, i);
      const U word = SetWordIndex(size, LoadLanes(key_ + i), node.payload);
      StoreLanes(index_ + i, node.kind == +kLargeSet ? word : U{});
    }
    Gather(forest_.pool, index_, count, set_word_);
  }

  struct CellKeys {
    const uint32_t* keys;
    uint32_t stride;
    TFV_SHARED uint32_t operator()(uint32_t slot) const { return keys[slot * stride]; }
  };

  void TestProjections(int first, int count) {
    for (int i = 0; i < count; ++i) {
      const Node<uint32_t> node = ReadNode(forest_, node_[first + i]);
      const CellKeys keys{keys_ + (cell_[first + i] & ((1u << row_bits_) - 1)), key_stride_};
      oblique_[i] = node.kind == kOblique ? GoesPositive<uint32_t, float>(forest_, node, keys) : 0;
    }
  }

  template <Kind kHighest>
  TFV_SHARED U ChunkGoesPositive(const Node<U>& node, int i) const {
    const U key = LoadLanes(key_ + i);
    U positive = PassesThreshold(key, node.payload, node.missing_is_positive);
    if constexpr (kHighest >= kSmallSet) {
      U set = node.payload;
      if constexpr (kHighest >= kLargeSet) {
        set = node.kind == +kLargeSet ? LoadLanes(set_word_ + i) : set;
      }
      positive = node.kind == +kThreshold ? positive : IsInSet(key, set);
    }
    if constexpr (kHighest >= kOblique) {
      positive = node.kind == +kOblique ? LoadLanes(oblique_ + i) : positive;
    }
    return positive;
  }

  template <Kind kHighest>
  void FinishWith(int walks) {
    // Locals, since the compiler must assume that any store could change a member.
    const ForestHeader size = forest_.size;
    uint32_t *const nodes = node_, *const cells = cell_;
    uint32_t *const done_leaves = done_leaf_, *const done_cells = done_cell_;
    int done = 0;
    while (walks > 0) {
      StoreLanes(nodes + walks, U{});
      StoreLanes(cells + walks, U{});
      int kept = 0;
      for (int first = 0; first < walks; first += kChunk) {
        const int live = std::min(kChunk, walks - first), count = RoundUp(live, kLanes);
        LoadChunk(size, first, count);
        if constexpr (kHighest >= kLargeSet) LoadLargeSets(size, count);
        if constexpr (kHighest >= kOblique) TestProjections(first, count);
        for (int i = 0; i < count; i += kLanes) {
          const Node<U> node = ChunkNode(size, i);
          const U cell = LoadLanes(cells + first + i);
          const U next =
              LoadLanes(nodes + first + i) + node.jump + ChunkGoesPositive<kHighest>(node, i);
          const unsigned is_live = (1u << std::min(kLanes, live - i)) - 1;
          const unsigned goes_on = Isa::Bits(next < size.nodes ? node.jump : U{}) & is_live;
          const unsigned ends = is_live & ~goes_on;
          Isa::Keep(goes_on, next, nodes + kept);
          kept += Isa::Keep(goes_on, cell, cells + kept);
          Isa::Keep(ends, node.payload, done_leaves + done);
          done += Isa::Keep(ends, cell, done_cells + done);
        }
      }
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
  alignas(64) uint32_t index_[kChunk], key_[kChunk], set_word_[kChunk], oblique_[kChunk];
};

}  // namespace tfv

#endif  // TFV_CORE_VECTOR_WALKER_H_
