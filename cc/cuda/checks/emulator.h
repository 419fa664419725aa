// Runs a program (program.h) on the CPU, with blocks and threads in a new order each time.
#ifndef TFV_CUDA_CHECKS_EMULATOR_H_
#define TFV_CUDA_CHECKS_EMULATOR_H_

#include <functional>

#include "cc/cuda/device.h"
#include "cc/cuda/program.h"

namespace tfv::gpu {

void Emulate(const Device& device, int64_t blocks, int threads, int phases, int64_t shared_bytes,
             const std::function<void(int phase, const Thread&)>& run);

template <class Program>
void Launch(const Device& device, const Program& program, int64_t blocks, int64_t shared_bytes) {
  Emulate(device, blocks, Program::kThreads, Program::kPhases, shared_bytes,
          [&](int phase, const Thread& thread) { program.Run(phase, thread); });
}

}  // namespace tfv::gpu

#endif  // TFV_CUDA_CHECKS_EMULATOR_H_
