#include "cc/tests/damage.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

namespace tfv::testing {
namespace {

// Faults gather at the edges of ranges: next to the true value, to `bound` and to powers of two.
uint64_t EdgyInteger(uint64_t was, uint64_t bound, int bits, Random& random) {
  const uint64_t power = uint64_t{1} << random.Below(bits), nudge = random.Between(-3, 3);
  return random.Pick<uint64_t>({nudge, was + nudge, bound + nudge, power + nudge, was ^ power,
                                random.Bits(), random.Bits() % (bound + 1)});
}

void DamageWords(uint32_t* words, int64_t count, uint32_t bound, Random& random) {
  if (random.OneIn(8)) {
    std::fill_n(words, count, EdgyInteger(words[0], bound, 32, random));
    return;
  }
  for (int64_t hits = random.Pick<int64_t>({1, 3, count / 8 + 1, count}); hits > 0; --hits) {
    uint32_t& word = words[random.OneIn(8) ? count - 1 : random.Below(count)];
    word = EdgyInteger(word, bound, 32, random);
  }
}

// Aims one node at the very end of the nodes, the slots and the pool, as any kind of split.
void AimNodeAtEnds(const ForestHeader& size, uint32_t* nodes, uint32_t index, Random& random) {
  uint32_t* node = nodes + index * size.node_words;
  const uint32_t jump = random.OneIn(2) ? 1 : size.nodes - index + random.Between(-2, 1);
  const uint32_t slot = (size.slots - random.Below(2)) & ((1u << size.slot_bits) - 1);
  node[0] = size.pool_words + random.Between(-6, 1);
  node[1] = (jump << 3 | random.Below(8)) << size.slot_bits | slot;
  if (size.node_words == 3) node[2] = jump;
}

// Moves the borders between sections and keeps their total, so words take on other meanings.
void RedrawHeader(ForestHeader& size, int64_t num_words, Random& random) {
  ForestHeader drawn = size;
  drawn.slot_bits = random.OneIn(2) ? size.slot_bits : random.Below(24);
  drawn.highest_kind = random.Below(4);
  if (random.OneIn(2)) {
    drawn.node_words = random.Between(2, 3);
    drawn.nodes = random.Between(size.trees, size.nodes);
    drawn.slots = random.Between(1, size.columns + 1);
  }
  const int64_t pool_words =
      num_words - kHeaderWords - drawn.nodes * drawn.node_words - 2 * drawn.trees - 1 - drawn.slots;
  drawn.pool_words = pool_words;
  if (pool_words > 0) size = drawn;
}

void DamageValue(Tensor& tensor, Random& random) {
  if (tensor.size() == 0) return;
  const int64_t at = random.Below(tensor.size());
  uint8_t* const element = &tensor.bytes[at * tensor.element_bytes];
  uint64_t bits = 0;
  memcpy(&bits, element, tensor.element_bytes);
  bits = EdgyInteger(bits, tensor.size(), 8 * tensor.element_bytes, random);
  if (tensor.element_bytes == 8 && random.OneIn(3)) {
    const double value = random.Pick<double>({NAN, INFINITY, -1, -0.0, DBL_MAX, DBL_TRUE_MIN});
    memcpy(&bits, &value, sizeof value);
  }
  memcpy(element, &bits, tensor.element_bytes);
}

void DamageShape(Tensor& tensor, Random& random) {
  Shape& shape = tensor.shape;
  if (shape.empty() || random.OneIn(8)) {
    shape.resize(random.Below(4), 1);
  } else if (random.OneIn(8)) {
    std::reverse(shape.begin(), shape.end());
  } else {
    int64_t& size = shape[random.Below(shape.size())];
    size = random.Pick<int64_t>({0, 1, 2, size / 2, std::max<int64_t>(size - 1, 0), size + 1});
  }
  size_t bytes = tensor.element_bytes;
  for (const int64_t size : shape) bytes *= size;
  tensor.bytes.resize(bytes);
  tensor.bytes.shrink_to_fit();
}

void StretchIfEmpty(Tensor& tensor, Random& random) {
  if (tensor.shape.size() != 2 || tensor.size() != 0) return;
  tensor.shape[tensor.shape[0] == 0 ? 1 : 0] = INT64_MAX >> random.Below(63);
}

}  // namespace

void DamageForest(Tensor& tensor, Random& random) {
  uint32_t* const words = tensor.As<uint32_t>();
  ForestHeader size;
  memcpy(&size, words, sizeof size);
  const Forest forest = ViewForest(size, words, tensor.size());
  auto writable = [&](const uint32_t* section) { return words + (section - words); };
  auto damage_section = [&](const uint32_t* section, int64_t count, uint32_t bound) {
    if (random.OneIn(3)) DamageWords(writable(section), count, bound, random);
  };
  for (int hits = random.Pick({0, 1, 10}); hits > 0; --hits) {
    const uint32_t near_root = forest.roots[random.Below(size.trees)] + random.Below(4);
    const uint32_t index = random.OneIn(2) ? near_root % size.nodes : random.Below(size.nodes);
    AimNodeAtEnds(size, writable(forest.nodes), index, random);
  }
  // The last offset is left alone: a wrong one only gets the leaf tables refused.
  damage_section(forest.leaf_offsets, size.trees, forest.leaf_offsets[size.trees]);
  damage_section(forest.nodes, size.nodes * size.node_words, size.pool_words);
  damage_section(forest.roots, size.trees, size.nodes);
  damage_section(forest.slot_columns, size.slots, size.columns);
  damage_section(forest.pool, size.pool_words, size.slots);
  if (random.OneIn(4)) RedrawHeader(size, tensor.size(), random);
  memcpy(words, &size, sizeof size);
  if (random.OneIn(16)) DamageWords(words, kHeaderWords, size.nodes, random);
}

void DamageCall(OpCall& call, Random& random) {
  if (call.op != Op::kLeafMoments && call.op != Op::kSteps && !random.OneIn(3)) {
    DamageForest(call.inputs[call.op == Op::kTwoTree && random.OneIn(2) ? 3 : 1], random);
    if (!random.OneIn(4)) return;
  }
  for (int hits = random.Between(1, 3); hits > 0; --hits) {
    Tensor& input = call.inputs[random.Below(call.inputs.size())];
    (random.OneIn(3) ? DamageShape : DamageValue)(input, random);
  }
  for (Tensor& input : call.inputs) {
    if (random.OneIn(3)) StretchIfEmpty(input, random);
  }
  if (random.OneIn(8)) call.targets = EdgyInteger(call.targets, 0, 63, random) & INT64_MAX;
}

}  // namespace tfv::testing
