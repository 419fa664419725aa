// What the checks need beyond device.h: from platform.cu on a GPU, or from emulator.cc.
#ifndef TFV_CUDA_CHECKS_PLATFORM_H_
#define TFV_CUDA_CHECKS_PLATFORM_H_

#include <cstddef>
#include <string>

namespace tfv::gpu {

// Filled with 0xFF, so that an output left unwritten shows as NaN or -1.
void* AllocateOnDevice(size_t bytes);
void FreeOnDevice(void* data);

std::string DeviceName();
double PeakBytesPerSecond();  // 0 if unknown.

}  // namespace tfv::gpu

#endif  // TFV_CUDA_CHECKS_PLATFORM_H_
