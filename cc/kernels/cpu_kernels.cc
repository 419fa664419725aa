// Binds the ops' contracts and the CPU core to TensorFlow's stable C API.
#include <algorithm>
#include <mutex>
#include <new>
#include <stdexcept>
#include <vector>

#include "cc/core/error.h"
#include "cc/core/moments.h"
#include "cc/core/predict.h"
#include "cc/core/steps.h"
#include "cc/kernels/intra_op_threads.h"
#include "cc/ops/c_handles.h"
#include "cc/ops/contracts.h"
#include "tensorflow/c/kernels.h"

namespace tfv {
namespace {

class CpuCall final : public Call {
 public:
  explicit CpuCall(TF_OpKernelContext* context) : context_(context) { tensors_.reserve(8); }

  Argument Input(int index) override {
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context_, index, &tensor, status_.get());
    tensors_.emplace_back(tensor);
    Require(status_.ok(), TF_Message(status_.get()));
    Shape shape(TF_NumDims(tensor));
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = TF_Dim(tensor, axis);
    return {TF_TensorData(tensor), std::move(shape), TF_DataTypeSize(TF_TensorType(tensor))};
  }

  size_t OutputElementBytes(int index) override {
    return TF_DataTypeSize(TF_ExpectedOutputDataType(context_, index));
  }

  void* Output(int index, const Shape& shape) override {
    size_t bytes = OutputElementBytes(index);
    for (const int64_t size : shape) bytes *= size;
    tensors_.emplace_back(TF_AllocateOutput(context_, index,
                                            TF_ExpectedOutputDataType(context_, index),
                                            shape.data(), shape.size(), bytes, status_.get()));
    if (!status_.ok()) throw std::bad_alloc();
    return TF_TensorData(tensors_.back().get());
  }

 private:
  TF_OpKernelContext* context_;
  Status status_;
  std::vector<Handle<TF_Tensor, TF_DeleteTensor>> tensors_;
};

struct Kernel {
  int64_t targets = 0;
  std::once_flag first_call;
  Executor executor;
};

void* Create(TF_OpKernelConstruction* construction) {
  auto* kernel = new Kernel;
  const Status status;
  if (TF_OpKernelConstruction_HasAttr(construction, "targets", status.get())) {
    TF_OpKernelConstruction_GetAttrInt64(construction, "targets", &kernel->targets, status.get());
  }
  if (!status.ok()) TF_OpKernelConstruction_Failure(construction, status.get());
  return kernel;
}

void Delete(void* kernel) { delete static_cast<Kernel*>(kernel); }

void Fail(TF_OpKernelContext* context, TF_Code code, const char* message) {
  const Status status;
  TF_SetStatus(status.get(), code, message);
  TF_OpKernelContext_Failure(context, status.get());
}

template <auto kPrepare>
void Compute(void* state, TF_OpKernelContext* context) {
  Kernel& kernel = *static_cast<Kernel*>(state);
  try {
    std::call_once(kernel.first_call, [&] { kernel.executor = IntraOpExecutor(context); });
    CpuCall call(context);
    if constexpr (std::is_invocable_v<decltype(kPrepare), Call&>) {
      Run(kPrepare(call), kernel.executor);
    } else {
      Run(kPrepare(call, kernel.targets), kernel.executor);
    }
  } catch (const std::invalid_argument& error) {
    Fail(context, TF_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    Fail(context, TF_RESOURCE_EXHAUSTED, "Out of memory. Pass fewer rows at a time.");
  } catch (const std::exception& error) {
    Fail(context, TF_INTERNAL, error.what());
  }
}

template <auto kPrepare>
void Register(const char* op) {
  const Status status;
  TF_RegisterKernelBuilder(op, TF_NewKernelBuilder(op, "CPU", Create, Compute<kPrepare>, Delete),
                           status.get());
  ReportRegistration(op, status);
}

__attribute__((constructor)) void RegisterKernels() {
  Register<PrepareLeafMoments>("TfvLeafMoments");
  Register<PrepareForestMoments>("TfvForestMoments");
  Register<PrepareSteps>("TfvSteps");
  Register<PrepareForestLeaves>("TfvForestLeaves");
  Register<PrepareForestTwoTree>("TfvForestTwoTree");
  Register<PrepareForestVariance>("TfvForestVariance");
  Register<PrepareForestVariance>("TfvMultiTargetForestVariance");
  Register<PrepareTreeRangeVariance>("TfvTreeRangeVariance");
}

}  // namespace
}  // namespace tfv
