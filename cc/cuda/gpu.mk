# The optional GPU kernels. docs/gpu.md describes these targets.
NVCC ?= nvcc
COMPUTE_SANITIZER ?= compute-sanitizer
GPU_BENCHMARK_ROWS ?= 10000000
EMULATOR_SANITIZERS ?= address,undefined

GPU_OUT := build/gpu
GPU_EMULATED := $(GPU_OUT)/emulated-$(EMULATOR_SANITIZERS)
GPU_HEADERS := $(wildcard cc/core/*.h cc/tests/random*.h cc/cuda/*.h cc/cuda/*.cuh cc/cuda/checks/*.h)
GPU_CXXFLAGS := -std=c++17 -I. -ffp-contract=off -pthread -Wall -Wno-psabi
GPU_LAUNCHERS := cc/cuda/moments.cu cc/cuda/walk.cu
GPU_CHECKS := cc/cuda/checks/main.cc $(wildcard cc/cuda/checks/*_checks.cc)
GPU_ORACLE := $(patsubst %,$(GPU_OUT)/%.o,$(wildcard cc/core/*.cc) cc/tests/random_forest.cc)
GPU_ON_CUDA := $(patsubst %,$(GPU_OUT)/%.o,$(GPU_LAUNCHERS) cc/cuda/device.cu cc/cuda/checks/platform.cu)
GPU_ON_CPU := $(patsubst %,$(GPU_EMULATED)/%.o,$(GPU_LAUNCHERS) cc/cuda/checks/emulator.cc)

.PHONY: gpu gpu-check test-gpu-build test-gpu-emulated test-gpu-library

# Adds the library to the tf_forest_var that $(PYTHON) has installed.
gpu:
	NVCC=$(NVCC) $(PYTHON) cc/cuda/build_library.py

gpu-check: $(GPU_OUT)/checks $(GPU_OUT)/benchmark
	$(GPU_OUT)/checks
	$(COMPUTE_SANITIZER) --error-exitcode 1 --tool memcheck $(GPU_OUT)/checks
	$(COMPUTE_SANITIZER) --error-exitcode 1 --tool racecheck $(GPU_OUT)/checks
	$(COMPUTE_SANITIZER) --error-exitcode 1 --tool synccheck $(GPU_OUT)/checks
	$(PYTHON) benchmarks/gpu_speed.py $(GPU_OUT)/benchmark --rows $(GPU_BENCHMARK_ROWS)

ifneq ($(shell command -v $(NVCC)),)
test-gpu-build: test-gpu-emulated $(GPU_OUT)/checks $(GPU_OUT)/benchmark test-gpu-library
else
test-gpu-build: test-gpu-emulated
	@echo "The CUDA kernels were not compiled: $(NVCC) is not on PATH."
endif

test-gpu-emulated: $(GPU_EMULATED)/checks
	$<

# Builds into a copy of the package, so that other tests still see a default install.
GPU_TEST_ENV ?= $(CURRENT)
test-gpu-library: $(GPU_TEST_ENV)/.installed
	rm -rf $(GPU_OUT)/site && mkdir -p $(GPU_OUT)/site
	cp -r $(GPU_TEST_ENV)/lib/python*/site-packages/tf_forest_var $(GPU_OUT)/site
	PYTHONPATH=$(abspath $(GPU_OUT))/site $(MAKE) gpu PYTHON=$(GPU_TEST_ENV)/bin/python
	PYTHONPATH=$(abspath $(GPU_OUT))/site TFV_EXPECT_GPU_LIBRARY=1 \
		$(GPU_TEST_ENV)/bin/pytest -q -p no:cacheprovider --noconftest tests/test_gpu.py

$(GPU_OUT)/checks: $(GPU_CHECKS:%=$(GPU_OUT)/%.o)
$(GPU_OUT)/benchmark: $(GPU_OUT)/cc/cuda/checks/benchmark.cc.o
$(GPU_OUT)/checks $(GPU_OUT)/benchmark: $(GPU_ON_CUDA) $(GPU_ORACLE)
	$(NVCC) --options-file cc/cuda/nvcc.options $^ -o $@

$(GPU_EMULATED)/checks: $(GPU_CHECKS:%=$(GPU_OUT)/%.o) $(GPU_ON_CPU) $(GPU_ORACLE)
	$(CXX) -pthread -fsanitize=$(EMULATOR_SANITIZERS) $^ -o $@

$(GPU_EMULATED)/%.o: % $(GPU_HEADERS)
	@mkdir -p $(@D)
	$(CXX) $(GPU_CXXFLAGS) -O1 -g1 -fsanitize=$(EMULATOR_SANITIZERS) -fno-sanitize-recover=all \
		-x c++ -c $< -o $@

$(GPU_OUT)/%.cu.o: %.cu $(GPU_HEADERS) cc/cuda/nvcc.options
	@mkdir -p $(@D)
	$(NVCC) --options-file cc/cuda/nvcc.options --Werror=all-warnings -I. -c $< -o $@

# The CPU core is the benchmark's baseline, so it is optimised as in the package.
$(GPU_OUT)/%.cc.o: %.cc $(GPU_HEADERS)
	@mkdir -p $(@D)
	$(CXX) $(GPU_CXXFLAGS) $(if $(filter cc/core/%,$<),-O3,-O1) -c $< -o $@
