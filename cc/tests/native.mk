# The C++ core's tests. Each compiler and flavour has its own folder of objects.
NATIVE_BUILD := build/native/$(notdir $(lastword $(CXX)))
NATIVE_FLAGS := -std=c++17 -I. -pthread -ffp-contract=off -Wall -Wextra -Wno-psabi
ARM_BUILD := build/native/aarch64
ARM_CXX ?= aarch64-linux-gnu-g++
ARM_RUN ?= qemu-aarch64 -L /usr/aarch64-linux-gnu
FUZZ_CASES ?= 100000
FUZZ_SEED ?= 1000000

CORE_SOURCES := $(wildcard cc/core/*.cc cc/api/*.cc) cc/ops/contracts.cc
GLUE_SOURCES := $(filter-out $(CORE_SOURCES),$(wildcard cc/ops/*.cc cc/kernels/*.cc))
SLOW_TESTS := $(wildcard cc/tests/*_slow_test.cc)
QUICK_TESTS := $(filter-out $(SLOW_TESTS),$(wildcard cc/tests/*_test.cc))
TEST_SUPPORT := $(filter-out %_test.cc %_main.cc,$(wildcard cc/tests/*.cc))
TF_INCLUDE = $$($(CURRENT)/bin/python -c \
	'import importlib.util as u; print(u.find_spec("tensorflow").submodule_search_locations[0])')/include

objects_in = $(patsubst %.cc,$(1)/%.o,$(2))

# Arguments: folder, compiler, flags for the product, flags for the tests, further tests.
define native_flavour
$(1)/%.o: %.cc cc/tests/native.mk
	@mkdir -p $$(@D)
	@echo compiling $$@
	@$(2) $(NATIVE_FLAGS) $$(if $$(filter cc/tests/%,$$<),$(4),$(3)) $$(GLUE_FLAGS) -MMD -MP -c $$< -o $$@

$(1)/core_test: $(call objects_in,$(1),cc/tests/test_main.cc $(QUICK_TESTS) $(5))
$(1)/fuzz_ops: $(1)/cc/tests/fuzz_main.o
$(1)/core_test $(1)/fuzz_ops: $(call objects_in,$(1),$(CORE_SOURCES) $(TEST_SUPPORT))
	@$(2) -pthread $(3) $$^ -o $$@

-include $(wildcard $(1)/cc/*/*.d)
endef

ASAN := -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
TSAN := -g1 -fsanitize=thread
$(eval $(call native_flavour,$(NATIVE_BUILD)/plain,$(CXX),-O3,-O1,$(SLOW_TESTS)))
$(eval $(call native_flavour,$(NATIVE_BUILD)/asan,$(CXX),-O1 $$(ASAN),-O0 $$(ASAN)))
$(eval $(call native_flavour,$(NATIVE_BUILD)/tsan,$(CXX),-O1 $$(TSAN),-O0 $$(TSAN)))
$(eval $(call native_flavour,$(ARM_BUILD),$(ARM_CXX),-O3,-O1))

.PHONY: test-core test-tsan fuzz-ops test-arm arm-tools test-bazel

test-core: $(addprefix $(NATIVE_BUILD)/,plain/core_test asan/core_test asan/fuzz_ops)
	$(NATIVE_BUILD)/plain/core_test
	$(NATIVE_BUILD)/asan/core_test
	$(NATIVE_BUILD)/asan/fuzz_ops 2000

test-tsan: $(NATIVE_BUILD)/tsan/core_test
	TSAN_OPTIONS=halt_on_error=1 $<

fuzz-ops: $(NATIVE_BUILD)/asan/fuzz_ops
	$< $(FUZZ_CASES) $(FUZZ_SEED)

# The glue is only compiled: running it would take a TensorFlow for Arm.
ARM_GLUE := $(call objects_in,$(ARM_BUILD),$(GLUE_SOURCES))
$(ARM_GLUE): GLUE_FLAGS = -isystem $(TF_INCLUDE)
$(ARM_GLUE): | $(CURRENT)/.installed
$(call objects_in,$(ARM_BUILD),$(wildcard cc/*/*.cc)): | arm-tools

arm-tools:
	@command -v $(ARM_CXX) >/dev/null && command -v $(firstword $(ARM_RUN)) >/dev/null || { \
		echo "test-arm needs a cross-compiler and an emulator. On Debian or Ubuntu:"; \
		echo "  apt-get install g++-aarch64-linux-gnu qemu-user"; exit 1; }

test-arm: $(ARM_BUILD)/core_test $(ARM_GLUE)
	$(ARM_RUN) $<

test-bazel: $(CURRENT)/.installed
	bazel/test.sh $(CURRENT)/bin/python
