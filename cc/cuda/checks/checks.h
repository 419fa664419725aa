// Comparisons of the launchers with the CPU core. The same ones run on a GPU and on the emulator.
#ifndef TFV_CUDA_CHECKS_CHECKS_H_
#define TFV_CUDA_CHECKS_CHECKS_H_

#include <string>

namespace tfv::gpu {

void Expect(bool condition, const std::string& what);

void CheckWalks();
void CheckMoments();
void CheckPlans();

}  // namespace tfv::gpu

#endif  // TFV_CUDA_CHECKS_CHECKS_H_
