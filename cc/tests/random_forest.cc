#include "cc/tests/random_forest.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace tfv::testing {
namespace {

constexpr float kCategoryBase = 1 << 23;

uint32_t BitsOf(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// The key that x's must exceed for x >= threshold.
uint32_t ThresholdKey(float threshold) {
  if (std::isnan(threshold)) return 0xFFFFFFFE;
  const uint32_t bits = BitsOf(threshold == 0 ? -0.0f : threshold);
  return (bits >> 31 ? ~bits : bits | 0x80000000) - 1;
}

float DrawNumber(Random& random) {
  if (!random.OneIn(12)) return random.Uniform(-1, 1);
  const float size = random.Pick({0.0f, FLT_TRUE_MIN, FLT_MIN / 2, FLT_MIN, FLT_MAX, INFINITY});
  return random.OneIn(2) ? size : -size;
}

std::vector<uint32_t> Bitmap(const std::vector<bool>& flags) {
  std::vector<uint32_t> words((flags.size() + 31) / 32);
  for (size_t i = 0; i < flags.size(); ++i) words[i / 32] |= uint32_t{flags[i]} << i % 32;
  return words;
}

template <class Words>
void Append(std::vector<uint32_t>& to, const Words& words) {
  for (const auto word : words) to.push_back(word);
}

}  // namespace

RandomForest::RandomForest(const ForestSpec& spec, uint64_t seed)
    : spec_(spec), thresholds_(spec.columns) {
  Random random(seed);
  for (int tree = 0; tree < spec.trees; ++tree) {
    const bool mixed = spec.shape == TreeShape::kMixed;
    trees_.push_back(DrawTree(mixed ? static_cast<TreeShape>(tree % 4) : spec.shape, random));
    leaf_offsets_.push_back(leaf_offsets_.back() + (trees_.back().size() + 1) / 2);
    for (const PlainNode& node : trees_.back()) {
      if (node.negative_child != 0) thresholds_[node.column].push_back(node.threshold);
    }
  }
  Pack();
}

Forest RandomForest::View() const {
  ForestHeader header;
  memcpy(&header, words_.data(), sizeof header);
  return ViewForest(header, words_.data(), words_.size());
}

int RandomForest::CategoriesOf(int column) const {
  if (column % 5 == 1 && spec_.highest_kind >= kSmallSet) return 32 - column % 31 / 2;
  if (column % 5 == 2 && spec_.highest_kind >= kLargeSet) return 33 + column * 37 % 200;
  return 0;
}

RandomForest::PlainNode RandomForest::DrawSplit(Random& random) const {
  PlainNode node;
  node.column = random.Below(spec_.columns);
  node.threshold = random.OneIn(100) ? NAN : DrawNumber(random);
  node.missing_is_positive = random.OneIn(2);
  if (const int categories = CategoriesOf(node.column)) {
    node.kind = categories > 32 ? kLargeSet : kSmallSet;
    for (int i = 0; i < categories; ++i) node.categories.push_back(random.OneIn(2));
  } else if (spec_.highest_kind == kOblique && random.OneIn(3)) {
    node.kind = kOblique;
    const bool replaces = random.OneIn(2);
    for (int terms = random.Between(1, 5); terms > 0; --terms) {
      int column = random.Below(spec_.columns);
      if (CategoriesOf(column)) column = node.column;
      const float weight = random.OneIn(3) ? 1 : random.Uniform(-2, 2);
      node.terms.push_back({column, weight, replaces ? DrawNumber(random) : NAN});
    }
  }
  return node;
}

// Grows level by level, which is the order of the packed nodes.
RandomForest::PlainTree RandomForest::DrawTree(TreeShape shape, Random& random) const {
  PlainTree tree(1);
  std::vector<int> depths = {0}, leaves;
  for (size_t index = 0; index < tree.size(); ++index) {
    const int depth = depths[index];
    if (depth == spec_.depth || shape == TreeShape::kOneLeaf ||
        (shape == TreeShape::kRagged && depth > 0 && random.OneIn(3)) ||
        (shape == TreeShape::kChain && index % 2 == 1)) {
      leaves.push_back(index);
      continue;
    }
    if (shape == TreeShape::kChain) {
      // Rising thresholds, so that rows leave at every depth and not all near the root.
      tree[index].threshold = 2.0 * depth / spec_.depth - 1;
      tree[index].missing_is_positive = !random.OneIn(spec_.depth);
    } else {
      tree[index] = DrawSplit(random);
    }
    tree[index].negative_child = tree.size();
    tree.resize(tree.size() + 2);
    depths.resize(tree.size(), depth + 1);
  }
  for (size_t number = 0; number < leaves.size(); ++number) {
    std::swap(leaves[number], leaves[random.Between(number, leaves.size() - 1)]);
    tree[leaves[number]].leaf = number;
  }
  return tree;
}

void RandomForest::Pack() {
  std::vector<uint32_t> slot_of(spec_.columns), slot_columns = {0};
  for (const PlainTree& tree : trees_) {
    for (const PlainNode& node : tree) {
      if (node.negative_child != 0) slot_of[node.column] = 1;
      for (const Term& term : node.terms) slot_of[term.column] = 1;
    }
  }
  for (int column = 0; column < spec_.columns; ++column) {
    if (slot_of[column] == 0) continue;
    slot_of[column] = slot_columns.size();
    slot_columns.push_back(column);
  }
  uint32_t slot_bits = 0, highest_kind = kThreshold;
  while ((slot_columns.size() - 1) >> slot_bits) ++slot_bits;

  std::vector<uint32_t> nodes, roots, pool = {0};
  auto payload_of = [&](const PlainNode& node) -> uint32_t {
    if (node.negative_child == 0) return node.leaf;
    if (node.kind == kThreshold) return ThresholdKey(node.threshold);
    if (node.kind == kSmallSet) return Bitmap(node.categories)[0];
    const uint32_t start = pool.size();
    if (node.kind == kLargeSet) {
      Append(pool, Bitmap(node.categories));
      return start;
    }
    pool.insert(pool.end(),
                {ThresholdKey(node.threshold), static_cast<uint32_t>(node.terms.size())});
    for (const Term& term : node.terms) {
      pool.insert(pool.end(),
                  {slot_of[term.column], BitsOf(term.weight), BitsOf(term.replacement)});
    }
    return start;
  };
  for (const PlainTree& tree : trees_) {
    roots.push_back(nodes.size() / spec_.node_words);
    for (size_t index = 0; index < tree.size(); ++index) {
      const PlainNode& node = tree[index];
      const uint32_t jump = node.negative_child ? node.negative_child - index : 0;
      const uint32_t flags = node.kind << 1 | node.missing_is_positive;
      const uint32_t link = jump ? flags << slot_bits | slot_of[node.column] : 0;
      highest_kind = std::max<uint32_t>(highest_kind, node.kind);
      nodes.push_back(payload_of(node));
      if (spec_.node_words == 3) {
        nodes.insert(nodes.end(), {link, jump});
      } else {
        if (jump >> (29 - slot_bits)) throw std::length_error("This forest needs 3-word nodes.");
        nodes.push_back(link | jump << (slot_bits + 3));
      }
    }
  }

  const size_t header[] = {trees_.size(),
                           nodes.size() / spec_.node_words,
                           static_cast<size_t>(spec_.node_words),
                           slot_of.size(),
                           slot_columns.size(),
                           slot_bits,
                           pool.size(),
                           highest_kind};
  Append(words_, header);
  Append(words_, nodes);
  Append(words_, roots);
  Append(words_, leaf_offsets_);
  Append(words_, slot_columns);
  Append(words_, pool);
  words_.shrink_to_fit();  // So that AddressSanitizer sees a read past the end.
}

std::vector<float> RandomForest::Rows(int64_t rows, uint64_t seed, bool with_missing) const {
  Random random(seed);
  auto draw = [&](int column) -> float {
    if (const int count = CategoriesOf(column)) return kCategoryBase + random.Below(count);
    if (with_missing && random.OneIn(16)) return random.OneIn(2) ? NAN : -NAN;
    if (thresholds_[column].empty() || !random.OneIn(3)) return DrawNumber(random);
    const float threshold = random.Pick(thresholds_[column]);
    if (std::isnan(threshold)) return INFINITY;
    return std::nextafter(threshold, random.Pick({-INFINITY, threshold, INFINITY}));
  };
  std::vector<float> x(rows * spec_.columns);
  for (size_t i = 0; i < x.size(); ++i) x[i] = draw(i % spec_.columns);
  return x;
}

bool RandomForest::IsPositive(const PlainNode& node, const float* row) {
  const float value = row[node.column];
  if (!node.categories.empty()) return node.categories.at(value - kCategoryBase);
  if (node.terms.empty()) {
    return std::isnan(value) ? node.missing_is_positive : value >= node.threshold;
  }
  float sum = 0;
  for (const Term& term : node.terms) {
    const float given = std::isnan(row[term.column]) ? term.replacement : row[term.column];
    if (std::isnan(given)) return node.missing_is_positive;
    sum += term.weight * given;
  }
  return sum >= node.threshold;
}

uint32_t RandomForest::ExpectedLeaf(int64_t tree, const float* row) const {
  const PlainNode* node = &trees_[tree][0];
  while (node->negative_child != 0) {
    node = &trees_[tree][node->negative_child + IsPositive(*node, row)];
  }
  return node->leaf;
}

}  // namespace tfv::testing
