// Tests many oblique splits at once, each for its own row.
//
// Every unfinished dot product takes one term per round, in the manner of vector_walker.h.
#ifndef TFV_CORE_VECTOR_PROJECTIONS_H_
#define TFV_CORE_VECTOR_PROJECTIONS_H_

#include "cc/core/lanes.h"
#include "cc/core/split.h"

namespace tfv {

// A block of rows, as one column of keys per slot.
struct KeyColumns {
  const uint32_t* keys;
  uint32_t stride, size;
  bool has_missing;

  template <class U>
  TFV_SHARED U Index(U slot, U row) const {
    return AtMost(slot * stride + row, size - 1);
  }
};

template <class Isa, int kCapacity>
class VectorProjections {
 public:
  using U = typename Isa::U;

  // Sets the lanes from `i` on. A head of 0 asks for nothing.
  TFV_SHARED void Set(const ForestHeader& size, int i, U head, U row) {
    L::Store(term_ + i, AtMost(head, size.pool_words - 1));
    L::Store(owner_ + i, row << kPlaceBits | (L::Numbers() + i));
  }

  // `count` is a multiple of the vector's width.
  void Run(const Forest& forest, const KeyColumns columns, int count) {
    Begin(forest, count);
    int done = 0;
    while ((count = DropFinished(count, done)) > 0) AddTerms(forest.pool, columns, count);
    for (int i = 0; i < done; ++i) {
      const uint32_t place = done_owner_[i] & ((1 << kPlaceBits) - 1);
      result_[place] = uint64_t{done_owner_[i] >> 31} << 32 | done_sum_[i];
    }
  }

  TFV_SHARED U GoesPositive(int i, U missing_is_positive) const {
    const Dot dot{BitCast<F>(L::Firsts(result_ + i)), L::Seconds(result_ + i)};
    return dot.Passes(L::Load(threshold_ + i), missing_is_positive);
  }

 private:
  using L = Lanes<Isa>;
  using F = typename Isa::F;
  using Dot = DotProduct<U, F>;
  static constexpr int kPlaceBits = 8;
  static_assert(kCapacity <= 1 << kPlaceBits);

  void Begin(const Forest& forest, int count) {
    const ForestHeader size = forest.size;
    for (int i = 0; i < count; i += L::kCount) {
      L::Store(index_ + i, AtMost(L::Load(term_ + i) + 1, size.pool_words - 1));
    }
    L::Gather(forest.pool, term_, count, threshold_);
    L::Gather(forest.pool, index_, count, end_);
    for (int i = 0; i < count; i += L::kCount) {
      const U head = L::Load(term_ + i), first = head + kProjectionHeadWords;
      const U terms = head == 0 ? U{} : NumTerms(size, head, L::Load(end_ + i));
      L::Store(term_ + i, first);
      L::Store(end_ + i, first + terms * kTermWords);
      L::Store(sum_ + i, U{});
    }
  }

  TFV_SHARED int DropFinished(int count, int& done) {
    int kept = 0;
    for (int i = 0; i < count; i += L::kCount) {
      const U term = L::Load(term_ + i), end = L::Load(end_ + i);
      const U owner = L::Load(owner_ + i), sum = L::Load(sum_ + i);
      const unsigned is_live = L::First(count - i), goes_on = Isa::Bits(end - term) & is_live;
      Isa::Keep(goes_on, term, term_ + kept);
      Isa::Keep(goes_on, end, end_ + kept);
      Isa::Keep(goes_on, owner, owner_ + kept);
      kept += Isa::Keep(goes_on, sum, sum_ + kept);
      Isa::Keep(is_live & ~goes_on, owner, done_owner_ + done);
      done += Isa::Keep(is_live & ~goes_on, sum, done_sum_ + done);
    }
    L::Store(term_ + kept, U{});
    return kept;
  }

  TFV_SHARED void AddTerms(const uint32_t* pool, const KeyColumns& columns, int count) {
    L::Gather(pool, term_, count, slot_and_weight_);
    if (columns.has_missing) L::Gather(pool + 2, term_, count, replacement_);
    for (int i = 0; i < count; i += L::kCount) {
      const U row = (L::Load(owner_ + i) & ~kSignBit) >> kPlaceBits;
      L::Store(index_ + i, columns.Index(L::Firsts(slot_and_weight_ + i), row));
    }
    L::Gather(columns.keys, index_, count, key_);
    for (int i = 0; i < count; i += L::kCount) {
      Dot dot{BitCast<F>(L::Load(sum_ + i))};
      const U replacement = columns.has_missing ? L::Load(replacement_ + i) : U{};
      dot.Add(L::Load(key_ + i), L::Seconds(slot_and_weight_ + i), replacement);
      L::Store(sum_ + i, BitCast<U>(dot.sum));
      L::Store(owner_ + i, L::Load(owner_ + i) | dot.lacks_value << 31);
      L::Store(term_ + i, L::Load(term_ + i) + kTermWords);
    }
  }

  static constexpr int kRoom = kCapacity + 16;
  // Unfinished sums. An owner holds whether a value was lacking, the row and the lane's place.
  alignas(64) uint32_t term_[kRoom], end_[kRoom], owner_[kRoom], sum_[kRoom];
  alignas(64) uint32_t done_owner_[kRoom], done_sum_[kRoom];
  alignas(64) uint32_t index_[kRoom], key_[kRoom], replacement_[kRoom], threshold_[kRoom];
  alignas(64) uint64_t slot_and_weight_[kRoom], result_[kRoom];
};

}  // namespace tfv

#endif  // TFV_CORE_VECTOR_PROJECTIONS_H_
