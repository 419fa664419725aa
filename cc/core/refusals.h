// The errors for bad values in a moments job, worded alike on every device.
#ifndef TFV_CORE_REFUSALS_H_
#define TFV_CORE_REFUSALS_H_

#include <cfloat>
#include <cstdint>

#include "cc/core/error.h"
#include "cc/core/jobs.h"

namespace tfv {

TFV_SHARED bool IsFinite(double value) { return value >= -DBL_MAX && value <= DBL_MAX; }
TFV_SHARED bool IsWeight(double value) { return value >= 0 && value <= DBL_MAX; }

[[noreturn]] inline void RefuseTarget(const Moments& moments, int64_t index, double value) {
  Refuse("y must be finite, got ", value, " in row ", index / moments.targets, ".");
}

[[noreturn]] inline void RefuseWeight(const Moments& moments, int64_t index, double value) {
  Refuse("weights must be finite and not negative, got ", value, " in row ", index % moments.rows,
         ".");
}

[[noreturn]] inline void RefuseLeafId(int64_t row, int64_t tree, int64_t id, int64_t leaves) {
  Refuse("leaf_ids[", row, ", ", tree, "] is ", id, ", but the leaves of tree ", tree,
         " run from 0 to ", leaves - 1, ".");
}

[[noreturn]] inline void RefuseOverflow() {
  Refuse("y or the weights are too large: their sums of squares overflow float64. Rescale them.");
}

}  // namespace tfv

#endif  // TFV_CORE_REFUSALS_H_
