// Which way a row goes at a node.
//
// `U` is uint32_t or a vector of them and `F` the matching floats, so these same lines route a
// lone row, a GPU thread and sixteen vector lanes. Features are compared as ordered integer
// keys, because TensorFlow's threads treat subnormal floats as zero. Build without fused
// multiply-add: oblique splits must round as the source library does.
#ifndef TFV_CORE_SPLIT_H_
#define TFV_CORE_SPLIT_H_

#include <cstdint>
#include <cstring>

#include "cc/core/forest.h"
#include "cc/core/portability.h"

namespace tfv {

constexpr uint32_t kMissingKey = 0;
constexpr uint32_t kSignBit = 0x80000000;
// Category c arrives as the float 2^23 + c, whose low bits are c.
constexpr uint32_t kCategoryMask = 0x7FFFFF;
constexpr uint32_t kJumpMask = 0x1FFFFFFF;
// A projection in the pool: threshold key, number of terms, then slot, weight and replacement.
constexpr uint32_t kProjectionHeadWords = 2;
constexpr uint32_t kTermWords = 3;

template <class To, class From>
TFV_SHARED To BitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class U>
TFV_SHARED U AtMost(U value, uint32_t highest) {
  const U bound = U{} + highest;
  return value < bound ? value : bound;
}

template <class U>
TFV_SHARED auto IsNan(U float_bits) {
  return (float_bits & ~kSignBit) > 0x7F800000;
}

template <class U>
TFV_SHARED U KeyOf(U float_bits) {
  const U key = float_bits ^ (-(float_bits >> 31) | kSignBit);
  return IsNan(float_bits) ? U{} + kMissingKey : key;
}

template <class U>
TFV_SHARED U FloatBitsOf(U key) {
  return key ^ (((key >> 31) - 1) | kSignBit);
}

// `last_word` is the link again where nodes have two words.
template <class U>
TFV_SHARED Node<U> DecodeNode(const ForestHeader& size, U payload, U link, U last_word) {
  const U flags = link >> size.slot_bits;
  const U jump = size.node_words == 2 ? flags >> 3 : last_word & kJumpMask;
  return {payload, link & ((1u << size.slot_bits) - 1), flags & 1, flags >> 1 & 3, jump};
}

TFV_SHARED Node<uint32_t> ReadNode(const Forest& forest, uint32_t index) {
  const uint32_t* words = forest.nodes + index * forest.size.node_words;
  return DecodeNode(forest.size, words[0], words[1], words[forest.size.node_words - 1]);
}

TFV_SHARED uint32_t Root(const Forest& forest, int64_t tree) {
  return AtMost(forest.roots[tree], forest.size.nodes - 1);
}

// The tests return 1 for the positive child and 0 for the negative one.

template <class U>
TFV_SHARED U PassesThreshold(U key, U threshold, U missing_is_positive) {
  // Subtracting 1 wraps the missing key round to the top, and keeps the order of the rest.
  return key - missing_is_positive > threshold - missing_is_positive ? U{} + 1 : U{};
}

template <class U>
TFV_SHARED U IsInSet(U key, U set_word) {
  return set_word >> (key & 31) & 1;
}

template <class U>
TFV_SHARED U SetWordIndex(const ForestHeader& size, U key, U payload) {
  return AtMost(payload + ((key & kCategoryMask) >> 5), size.pool_words - 1);
}

template <class U>
TFV_SHARED U NumTerms(const ForestHeader& size, U payload, U stored_count) {
  const U room = size.pool_words - AtMost(payload, size.pool_words);
  const U fits = (room - AtMost(room, kProjectionHeadWords)) / kTermWords;
  return stored_count < fits ? stored_count : fits;
}

template <class U, class F>
struct DotProduct {
  F sum{};
  U lacks_value{};

  TFV_SHARED void Add(U key, U weight_bits, U replacement_bits) {
    const U bits = key == kMissingKey ? replacement_bits : FloatBitsOf(key);
    lacks_value = IsNan(bits) ? U{} + 1 : lacks_value;
    sum += BitCast<F>(weight_bits) * BitCast<F>(bits);
  }

  TFV_SHARED U Passes(U threshold, U missing_is_positive) const {
    const U passes = PassesThreshold(KeyOf(BitCast<U>(sum)), threshold, U{});
    return lacks_value != 0 ? missing_is_positive : passes;
  }
};

// One node's test for the rows of `U`, whose keys come from `keys_at(slot)`. Large sets take one
// row at a time.
template <class U, class F, class KeysAt>
TFV_SHARED U GoesPositive(const Forest& forest, const Node<uint32_t>& node, KeysAt keys_at) {
  const ForestHeader& size = forest.size;
  const U missing_is_positive = U{} + node.missing_is_positive;
  if (node.kind == kOblique) {
    const uint32_t head = AtMost(node.payload, size.pool_words - 1);
    const uint32_t stored = forest.pool[AtMost(head + 1, size.pool_words - 1)];
    DotProduct<U, F> dot;
    for (uint32_t i = 0, terms = NumTerms(size, head, stored); i < terms; ++i) {
      const uint32_t* term = forest.pool + head + kProjectionHeadWords + i * kTermWords;
      dot.Add(keys_at(AtMost(term[0], size.slots - 1)), U{} + term[1], U{} + term[2]);
    }
    return dot.Passes(U{} + forest.pool[head], missing_is_positive);
  }
  const U key = keys_at(AtMost(node.slot, size.slots - 1));
  if (node.kind == kThreshold) return PassesThreshold(key, U{} + node.payload, missing_is_positive);
  if constexpr (sizeof(U) == sizeof(uint32_t)) {
    if (node.kind == kLargeSet) {
      return IsInSet(key, forest.pool[SetWordIndex(size, key, node.payload)]);
    }
  }
  return IsInSet(key, U{} + node.payload);
}

TFV_SHARED uint32_t ColumnOf(const Forest& forest, uint32_t slot) {
  return AtMost(forest.slot_columns[slot], forest.size.columns - 1);
}

// Reads one row's keys straight from its features.
struct RowKeys {
  const Forest& forest;
  const float* row;

  TFV_SHARED uint32_t operator()(uint32_t slot) const {
    return slot == 0 ? kMissingKey : KeyOf(BitCast<uint32_t>(row[ColumnOf(forest, slot)]));
  }
};

// The plain walk: one row down one tree. The GPU runs it, and the vector walks are tested
// against it.
template <class KeysAt>
TFV_SHARED uint32_t FindLeaf(const Forest& forest, int64_t tree, KeysAt keys_at) {
  for (uint32_t index = Root(forest, tree);;) {
    const Node<uint32_t> node = ReadNode(forest, index);
    if (node.jump == 0) return node.payload;
    index += node.jump + GoesPositive<uint32_t, float>(forest, node, keys_at);
    if (index >= forest.size.nodes) return node.payload;
  }
}

}  // namespace tfv

#endif  // TFV_CORE_SPLIT_H_
