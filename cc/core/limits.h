// What the kernels refuse before allocating. forest_var/limits.py has the same figures.
#ifndef TFV_CORE_LIMITS_H_
#define TFV_CORE_LIMITS_H_

#include <cstdint>

namespace tfv {

constexpr int64_t kMaxNodes = int64_t{1} << 29;
constexpr int64_t kMaxTrees = int64_t{1} << 20;
constexpr int64_t kMaxColumns = int64_t{1} << 22;
constexpr int64_t kMaxLeafCells = int64_t{1} << 28;  // Leaves x targets.
constexpr int64_t kMaxPoolWords = int64_t{1} << 30;

}  // namespace tfv

#endif  // TFV_CORE_LIMITS_H_
