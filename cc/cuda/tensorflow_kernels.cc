// Binds the ops' contracts and the launchers to TensorFlow's stream and allocator. Only the C++
// API gives the stream, so this library suits the one TensorFlow that it was built against.
#include <new>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "cc/cuda/launchers.h"
#include "cc/ops/contracts.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/util/determinism.h"
#include "xla/stream_executor/stream.h"

namespace tfv::gpu {
namespace {

namespace tf = ::tensorflow;

void* StreamOf(tf::OpKernelContext* context) {
  const tf::DeviceContext* device = context->op_device_context();
  if (!device || !device->stream()) throw std::runtime_error("TensorFlow gave no GPU stream.");
  return device->stream()->platform_specific_handle().stream;
}

// TensorFlow makes its device's CUDA context current before it calls a kernel.
class GpuCall final : public Call {
 public:
  explicit GpuCall(tf::OpKernelContext* context)
      : context_(context),
        device_(CurrentDevice(StreamOf(context), [this](size_t bytes) { return Scratch(bytes); })) {
    device_.deterministic = tf::OpDeterminismRequired();
  }

  const Device& device() const { return device_; }

  Argument Input(int index) override {
    const tf::Tensor& tensor = context_->input(index);
    Shape shape(tensor.dims());
    for (int axis = 0; axis < tensor.dims(); ++axis) shape[axis] = tensor.dim_size(axis);
    return {tensor.data(), shape, static_cast<size_t>(tf::DataTypeSize(tensor.dtype()))};
  }

  size_t OutputElementBytes(int index) override {
    return tf::DataTypeSize(context_->expected_output_dtype(index));
  }

  void* Output(int index, const Shape& shape) override {
    tf::TensorShape checked;
    tf::Tensor* tensor = nullptr;
    if (!tf::TensorShape::BuildTensorShape(shape, &checked).ok() ||
        !context_->allocate_output(index, checked, &tensor).ok()) {
      throw std::bad_alloc();
    }
    return tensor->data();
  }

  void CopyToHost(void* to, const void* from, size_t bytes) override {
    Copy(device_, to, from, bytes);
  }

 private:
  // The allocator reuses memory in stream order, so this may be released while still in use.
  void* Scratch(size_t bytes) {
    const tf::TensorShape shape({static_cast<int64_t>(bytes)});
    tf::Tensor& tensor = scratch_.emplace_back();
    if (!context_->allocate_temp(tf::DT_UINT8, shape, &tensor).ok()) throw std::bad_alloc();
    return tensor.data();
  }

  tf::OpKernelContext* context_;
  std::vector<tf::Tensor> scratch_;
  Device device_;
};

template <auto kPrepare>
class Kernel final : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* construction) : tf::OpKernel(construction) {
    if (construction->HasAttr("targets")) {
      OP_REQUIRES_OK(construction, construction->GetAttr("targets", &targets_));
    }
  }

  void Compute(tf::OpKernelContext* context) override {
    try {
      GpuCall call(context);
      if constexpr (std::is_invocable_v<decltype(kPrepare), Call&>) {
        Run(kPrepare(call), call.device());
      } else {
        Run(kPrepare(call, targets_), call.device());
      }
    } catch (const std::invalid_argument& error) {
      context->SetStatus(absl::InvalidArgumentError(error.what()));
    } catch (const std::bad_alloc&) {
      context->SetStatus(
          absl::ResourceExhaustedError("Out of GPU memory. Pass fewer rows at a time."));
    } catch (const std::exception& error) {
      context->SetStatus(absl::InternalError(error.what()));
    }
  }

 private:
  int64_t targets_ = 0;
};

REGISTER_KERNEL_BUILDER(Name("TfvLeafMoments").Device(tf::DEVICE_GPU).HostMemory("num_leaves"),
                        Kernel<PrepareLeafMoments>);
REGISTER_KERNEL_BUILDER(Name("TfvForestMoments").Device(tf::DEVICE_GPU).HostMemory("tree_range"),
                        Kernel<PrepareForestMoments>);
REGISTER_KERNEL_BUILDER(Name("TfvForestLeaves").Device(tf::DEVICE_GPU).HostMemory("tree_range"),
                        Kernel<PrepareForestLeaves>);
REGISTER_KERNEL_BUILDER(Name("TfvForestTwoTree").Device(tf::DEVICE_GPU),
                        Kernel<PrepareForestTwoTree>);
REGISTER_KERNEL_BUILDER(Name("TfvForestVariance").Device(tf::DEVICE_GPU),
                        Kernel<PrepareForestVariance>);
REGISTER_KERNEL_BUILDER(Name("TfvMultiTargetForestVariance").Device(tf::DEVICE_GPU),
                        Kernel<PrepareForestVariance>);
REGISTER_KERNEL_BUILDER(
    Name("TfvTreeRangeVariance").Device(tf::DEVICE_GPU).HostMemory("tree_range"),
    Kernel<PrepareTreeRangeVariance>);

}  // namespace
}  // namespace tfv::gpu
