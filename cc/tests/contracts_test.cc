// What the ops refuse, and what they must survive.
#include <new>
#include <vector>

#include "cc/core/limits.h"
#include "cc/tests/check.h"
#include "cc/tests/scenario.h"

namespace tfv::testing {
namespace {

OpCall Valid(Op op) {
  return Scenario({{3, 6, 2, TreeShape::kBalanced}, 10, 1, 0, Weighting::kPerRow}, 1).CallOf(op);
}

// The data stays as it was, so the call must be refused before that is read.
OpCall Reshaped(Op op, int input, const Shape& shape) {
  OpCall call = Valid(op);
  call.inputs[input].shape = shape;
  return call;
}

OpCall Replaced(Op op, int input, const std::vector<int64_t>& values) {
  OpCall call = Valid(op);
  call.inputs[input] = Tensor::Of(values);
  return call;
}

TEST(EveryInputOfTheWrongRankIsRefused) {
  for (const Op op : kOps) {
    for (size_t input = 0; input < Valid(op).inputs.size(); ++input) {
      CheckRefused(Reshaped(op, input, {}), "must have");
      CheckRefused(Reshaped(op, input, {1, 1, 1}), "[1, 1, 1]");
    }
  }
}

TEST(ShapesThatDisagreeAreRefused) {
  CheckRefused(Reshaped(Op::kLeaves, 0, {10, 5}), "x must have 6 columns");
  CheckRefused(Reshaped(Op::kLeaves, 1, {0}), "forest is empty");
  CheckRefused(Reshaped(Op::kLeaves, 1, {7}), "only 7 words");
  CheckRefused(Reshaped(Op::kLeaves, 1, {9}), "but it has 9");
  CheckRefused(Reshaped(Op::kVariance, 2, {11, 2}), "each of the 12 leaves");
  CheckRefused(Reshaped(Op::kVariance, 2, {12, 0}), "each of the 12 leaves");
  CheckRefused(Reshaped(Op::kVariance, 2, {12, 1}), "a pair of columns");
  CheckRefused(Reshaped(Op::kTwoTree, 4, {12, 2}), "h must have 1 columns");
  CheckRefused(Reshaped(Op::kLeafMoments, 0, {10, 0}), "leaf_ids must have from 1");
  CheckRefused(Reshaped(Op::kLeafMoments, 1, {2}), "num_leaves has 2 entries");
  for (const Op op : {Op::kForestMoments, Op::kLeafMoments}) {
    CheckRefused(Reshaped(op, 2, {9, 1}), "y must have 10 rows");
    CheckRefused(Reshaped(op, 2, {10, 0}), "y must have 10 rows and a target");
    CheckRefused(Reshaped(op, 3, {1, 9}), "got 9 rows");
    CheckRefused(Reshaped(op, 3, {2, 10}), "and 2 trees");
  }
}

TEST(MoreTargetsThanTheTableHoldsAreRefused) {
  OpCall call = Valid(Op::kVariance);
  for (const int64_t targets : {int64_t{2}, INT64_MAX}) {
    call.targets = targets;
    CheckRefused(call, "a pair of columns");
  }
}

TEST(ASecondForestWithOtherTreesIsRefused) {
  OpCall call = Valid(Op::kTwoTree);
  const OpCall other = Scenario({{2, 6, 2}}, 2).CallOf(Op::kTwoTree);
  for (const int input : {3, 4}) call.inputs[input] = other.inputs[input];
  CheckRefused(call, "second_forest must have 3 trees");
}

TEST(TreeRangesOutsideTheForestAreRefused) {
  for (const Shape& range : {Shape{-1, 2}, {1, 1}, {2, 1}, {0, 4}, {INT64_MIN, INT64_MAX}}) {
    CheckRefused(Replaced(Op::kLeaves, 2, range), "tree_range must pick");
    CheckRefused(Replaced(Op::kForestMoments, 4, range), "tree_range must pick");
  }
}

TEST(EveryHeaderFieldIsChecked) {
  for (int field = 0; field < kHeaderWords; ++field) {
    OpCall call = Valid(Op::kLeaves);
    call.inputs[1].As<uint32_t>()[field] = UINT32_MAX;
    CheckRefused(call, "forest is damaged: its");
  }
}

TEST(TooManyLeavesAreRefusedBeforeAllocating) {
  for (const int64_t count : {int64_t{0}, int64_t{-1}, kMaxLeafCells + 1, INT64_MAX}) {
    CheckRefused(Replaced(Op::kLeafMoments, 1, {4, count, 4}), "num_leaves must be from 1");
  }
  CheckRefused(Replaced(Op::kLeafMoments, 1, {4, kMaxLeafCells, 4}), "Too many leaves");
}

// An empty tensor costs its sender nothing, however long its other axis is.
TEST(AnEmptyTargetWithAHugeAxisIsRefused) {
  OpCall call = Scenario({{3}, 0}, 3).CallOf(Op::kLeafMoments);
  call.inputs[2].shape = {0, INT64_MAX};
  CheckRefused(call, "Too many leaves x targets");
}

TEST(ADamagedForestCannotClaimMoreLeavesThanNodes) {
  const Scenario scenario({{3}}, 4);
  const Forest view = scenario.first.View();
  OpCall call = scenario.CallOf(Op::kForestMoments);
  call.inputs[1].As<uint32_t>()[view.leaf_offsets + 3 - scenario.first.words().data()] = 1 << 27;
  CheckRefused(call, "leaves among");
}

TEST(AnOutputWhoseSizeOverflowsIsNeverRequested) {
  for (const Op op : {Op::kVariance, Op::kTwoTree}) {
    OpCall call = Reshaped(op, 0, {int64_t{1} << 33, 6});
    call.inputs[2].shape[1] = call.inputs.back().shape[1] = int64_t{1} << 32;
    call.targets = int64_t{1} << 31;
    CheckRefused(call, "too large");
  }
}

TEST(AnExhaustedAllocatorEndsTheCall) {
  const OpCall call = Replaced(Op::kLeafMoments, 1, {4, kMaxOutputBytes, 4});
  MessageOf<std::bad_alloc>([&] { Invoke(call); });
}

}  // namespace
}  // namespace tfv::testing
