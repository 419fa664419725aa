#include "cc/core/forest.h"

#include "cc/core/error.h"
#include "cc/core/limits.h"

namespace tfv {
namespace {

void RequireField(const char* name, int64_t value, int64_t lowest, int64_t highest) {
  Require(lowest <= value && value <= highest, "forest is damaged: its ", name, " must be from ",
          lowest, " to ", highest, ", got ", value, ".");
}

}  // namespace

Forest ViewForest(const ForestHeader& header, const uint32_t* words, int64_t num_words) {
  RequireField("number of trees", header.trees, 1, kMaxTrees);
  RequireField("number of nodes", header.nodes, header.trees, kMaxNodes);
  RequireField("words per node", header.node_words, 2, 3);
  RequireField("number of columns", header.columns, 1, kMaxColumns);
  RequireField("number of slots", header.slots, 1, header.columns + 1);
  RequireField("slot width", header.slot_bits, 0, 23);
  RequireField("pool size", header.pool_words, 1, kMaxPoolWords);
  RequireField("highest kind of split", header.highest_kind, kThreshold, kOblique);

  const int64_t roots = kHeaderWords + int64_t{header.nodes} * header.node_words;
  const int64_t leaf_offsets = roots + header.trees;
  const int64_t slot_columns = leaf_offsets + header.trees + 1;
  const int64_t pool = slot_columns + header.slots;
  Require(num_words == pool + header.pool_words, "forest is damaged: its header describes ",
          pool + header.pool_words, " words, but it has ", num_words, ".");
  return {
      header,      words + kHeaderWords, words + roots, words + leaf_offsets, words + slot_columns,
      words + pool};
}

}  // namespace tfv
