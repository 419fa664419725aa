#ifndef TFV_CORE_ERROR_H_
#define TFV_CORE_ERROR_H_

#include <sstream>
#include <stdexcept>

namespace tfv {

// Rejects the caller's input. The kernels turn this into TensorFlow's InvalidArgument.
template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) Refuse(parts...);
}

}  // namespace tfv

#endif  // TFV_CORE_ERROR_H_
