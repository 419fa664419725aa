// A view of a packed forest, as docs/format.md specifies it.
//
// Only the header is checked, so that a call costs nothing per node. Whatever reads the other
// words clamps each index that it finds there, and walks end because nodes only jump forward.
// A damaged forest can thus give wrong leaves, but no stray access and no endless loop.
#ifndef TFV_CORE_FOREST_H_
#define TFV_CORE_FOREST_H_

#include <cstdint>

namespace tfv {

enum Kind : uint32_t { kThreshold = 0, kSmallSet = 1, kLargeSet = 2, kOblique = 3 };

struct ForestHeader {
  uint32_t trees, nodes, node_words, columns, slots, slot_bits, pool_words, highest_kind;
};

constexpr int64_t kHeaderWords = sizeof(ForestHeader) / sizeof(uint32_t);

struct SharedTests;

struct Forest {
  ForestHeader size;
  const uint32_t* nodes;                      // [nodes, node_words]
  const uint32_t* roots;                      // [trees]
  const uint32_t* leaf_offsets;               // [trees + 1]
  const uint32_t* slot_columns;               // [slots]
  const uint32_t* pool;                       // [pool_words]
  const SharedTests* shared_tests = nullptr;  // Where the caller has kept them from earlier.
};

// `U` is uint32_t or a vector of them.
template <class U>
struct Node {
  U payload;  // A threshold key, a small set, a place in the pool or a leaf's number.
  U slot;
  U missing_is_positive;
  U kind;
  U jump;  // To the negative child, which the positive one follows. 0 at a leaf.
};

// `words` is not read, and so may lie on a device; `header` is a copy of its start.
Forest ViewForest(const ForestHeader& header, const uint32_t* words, int64_t num_words);

}  // namespace tfv

#endif  // TFV_CORE_FOREST_H_
