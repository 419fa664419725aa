#include <cstdio>
#include <exception>

#include "cc/cuda/checks/checks.h"
#include "cc/cuda/checks/platform.h"

namespace {
int checks = 0, failures = 0;
}

void tfv::gpu::Expect(bool condition, const std::string& what) {
  ++checks;
  if (condition) return;
  ++failures;
  printf("FAILED: %s\n", what.c_str());
}

int main() try {
  const std::string device = tfv::gpu::DeviceName();
  tfv::gpu::CheckPlans();
  tfv::gpu::CheckWalks();
  tfv::gpu::CheckMoments();
  printf("%d of %d checks passed on %s.\n", checks - failures, checks, device.c_str());
  return failures > 0;
} catch (const std::exception& error) {
  fprintf(stderr, "The checks could not run. %s\n", error.what());
  return 1;
}
