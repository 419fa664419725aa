// Adds rows to their leaves' sums, from leaf indices that lie row by row.
//
// A tile of rows is read where it lies, a few trees at a time, so that those trees' sums stay in
// the cache. Meanwhile the next tile is fetched.
#ifndef TFV_CORE_LEAF_ID_SUMS_H_
#define TFV_CORE_LEAF_ID_SUMS_H_

#include "cc/core/jobs.h"

namespace tfv {

// `sums` is [targets, leaves], for the trees from `begin` to `end`. Refuses an index that is out of
// range.
void AddLeafIds(const LeafMomentsJob& job, int64_t begin, int64_t end, LeafSums* sums);

}  // namespace tfv

#endif  // TFV_CORE_LEAF_ID_SUMS_H_
