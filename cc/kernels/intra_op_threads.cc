#include "cc/kernels/intra_op_threads.h"

#include <cstdlib>

#include "cc/core/thread_pool.h"
#include "cc/ops/c_handles.h"

namespace tfv {
namespace {

uint64_t ReadVarint(const uint8_t*& at, const uint8_t* end) {
  uint64_t value = 0;
  for (int shift = 0; at < end && shift < 64; shift += 7) {
    value |= uint64_t{*at & 0x7Fu} << shift;
    if (*at++ < 0x80) break;
  }
  return value;
}

// Constant folding runs kernels outside any session, where asking for the session's settings
// follows a null pointer. Grappler leaves the step at 0, and shape inference sets it to -1.
bool IsFoldingConstants(TF_OpKernelContext* context) {
  const int64_t step = TF_StepId(context);
  return step == 0 || step == -1;
}

// Linking protobuf would tie the library to one TensorFlow release. The setting is field 2 of
// ConfigProto, and only the entries of field 1 are written before it.
int64_t ConfiguredThreads(TF_OpKernelContext* context) {
  constexpr uint64_t kDeviceCountTag = 1 << 3 | 2, kIntraOpTag = 2 << 3;
  const Handle<TF_Buffer, TF_DeleteBuffer> config(TF_NewBuffer());
  const Status status;
  TF_GetSerializedConfigProto(context, config.get(), status.get());
  const uint8_t* at = static_cast<const uint8_t*>(config->data);
  const uint8_t* const end = at + config->length;
  while (at < end) {
    const uint64_t tag = ReadVarint(at, end), value = ReadVarint(at, end);
    if (tag != kDeviceCountTag) return tag == kIntraOpTag ? value : 0;
    at += value;
  }
  return 0;
}

}  // namespace

Executor IntraOpExecutor(TF_OpKernelContext* context) {
  const int64_t threads = IsFoldingConstants(context) ? 0 : ConfiguredThreads(context);
  const char* from_environment = getenv("TF_NUM_INTRAOP_THREADS");
  return PooledExecutor(threads == 0 && from_environment ? atoi(from_environment) : threads);
}

}  // namespace tfv
