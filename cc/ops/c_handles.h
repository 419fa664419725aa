// Owning pointers for the objects of TensorFlow's C API.
#ifndef TFV_OPS_C_HANDLES_H_
#define TFV_OPS_C_HANDLES_H_

#include <cstdio>
#include <memory>

#include "tensorflow/c/tf_status.h"

namespace tfv {

template <auto kDelete>
struct Deleter {
  template <class T>
  void operator()(T* object) const {
    kDelete(object);
  }
};

template <class T, auto kDelete>
using Handle = std::unique_ptr<T, Deleter<kDelete>>;

struct Status : Handle<TF_Status, TF_DeleteStatus> {
  Status() { reset(TF_NewStatus()); }
  bool ok() const { return TF_GetCode(get()) == TF_OK; }
};

// Registration runs while the library loads, where there is no caller to return an error to.
inline void ReportRegistration(const char* op, const Status& status) {
  if (!status.ok()) fprintf(stderr, "Cannot register %s: %s\n", op, TF_Message(status.get()));
}

}  // namespace tfv

#endif  // TFV_OPS_C_HANDLES_H_
