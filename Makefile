# Every target sets up what it needs under .venvs and build, given Python and a C++ compiler.
PYTHON ?= python3
TOOLS := .venvs/tools
CURRENT := .venvs/current
TFDF := .venvs/tfdf
# The newest Pythons that TensorFlow and TF-DF have builds for. The second is the oldest supported.
CURRENT_PYTHON := .venvs/python-$(shell cat .python-version)
TFDF_PYTHON := .venvs/python-3.12
# The predictor needs neither, and is tested on the newest Python of all.
NEWEST_PYTHON := .venvs/python-3.15
TOOLCHAIN := .venvs/toolchain
MACHINE := $(shell uname -m)
OLD_GLIBC := $(abspath $(TOOLCHAIN))/bin/$(MACHINE)-conda-linux-gnu
UV := $(TOOLS)/bin/uv
PACKAGE := setup.py pyproject.toml MANIFEST.in \
	cc/extensions.py \
	$(shell find forest_var tf_forest_var -name '*.py') $(wildcard $(addprefix cc/,api/* core/* ops/* kernels/*))
NATIVE_CODE = $(shell find cc tests benchmarks -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
export TF_CPP_MIN_LOG_LEVEL ?= 2
# Otherwise every new process may compile all of TensorFlow again.
export UV_COMPILE_BYTECODE ?= 1

.PHONY: demo test test-fitting test-serving test-tfdf test-oldest test-install test-spark fuzz pictures lint format wheel clean
.DELETE_ON_ERROR:

demo: $(CURRENT)/.installed
	$(CURRENT)/bin/python examples/demo.py build/demo.png

# The parts of `test` run side by side, so each gets one OpenMP thread. LightGBM's wrapper heeds only the limit.
TEST_ENVIRONMENT = CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 OMP_THREAD_LIMIT=1 \
	TFV_CURRENT_PYTHON=$(abspath $(CURRENT))/bin/python

test: $(CURRENT)/.installed $(TFDF)/.installed
	$(MAKE) -j3 --output-sync test-fitting test-serving test-tfdf

FITTING_TESTS := $(addprefix tests/,fitting sources predictor)
TESTS_fitting := $(FITTING_TESTS)
TESTS_serving := $(addprefix --ignore ,tests/install $(FITTING_TESTS))
# What depends on the libraries that are older there. `test-oldest` runs the rest under TensorFlow 2.19.
TESTS_tfdf := $(addprefix tests/,data graphs keras_layers model/test_migration.py model/test_storage.py \
	serving/test_export.py $(foreach name,tfdf xgboost ydf,sources/test_$(name)_source.py) test_docs.py test_ops.py \
	fitting/calibration/test_booster_calibration.py::test_a_calibrated_booster_is_the_same_through_files_threads_and_exports)

test-fitting test-serving test-tfdf: test-%: $(CURRENT)/.installed $(TFDF)/.installed
	$(TEST_ENVIRONMENT) $(if $(filter tfdf,$*),$(TFDF),$(CURRENT))/bin/pytest -q -p no:cacheprovider \
		$(TESTS_$*) $(PYTEST_ARGS)

# The oldest Python, with the lowest release of everything that the package declares.
test-oldest: $(CURRENT)/.installed $(TFDF_PYTHON)/.installed
	$(UV) venv --quiet --clear --python $(TFDF_PYTHON) .venvs/oldest
	$(UV) pip install --quiet --python .venvs/oldest --resolution lowest-direct -r pyproject.toml \
		--extra sklearn --extra lightgbm --extra xgboost --extra ydf --extra plot
	$(UV) pip freeze --quiet --python .venvs/oldest > .venvs/oldest/lowest.txt
	$(UV) pip install --quiet --python .venvs/oldest --constraints .venvs/oldest/lowest.txt \
		--group test-tools dist/*.whl
	$(TEST_ENVIRONMENT) .venvs/oldest/bin/pytest -q -p no:cacheprovider --ignore tests/install $(PYTEST_ARGS)

test-install: $(CURRENT)/.installed $(NEWEST_PYTHON)/.installed
	TFV_UV=$(abspath $(UV)) TFV_NEWEST_PYTHON=$(abspath $(NEWEST_PYTHON))/bin/python \
		$(CURRENT)/bin/pytest -q -p no:cacheprovider tests/install

# Needs Java 17 or later.
test-spark: $(CURRENT)/.installed
	$(UV) pip install --quiet --python $(CURRENT) --group spark
	$(CURRENT)/bin/pytest -q -p no:cacheprovider tests/predictor/test_examples_of_workers.py -k spark

fuzz: fuzz-ops $(CURRENT)/.installed
	TFV_FUZZ_ROUNDS=20000 $(CURRENT)/bin/pytest -q -p no:cacheprovider \
		tests/model/test_storage_fuzz.py tests/sources/test_model_files.py

pictures: $(CURRENT)/.installed
	$(CURRENT)/bin/python examples/demo.py docs/images/two-tree.png
	$(CURRENT)/bin/python examples/which_variance.py docs/images
	$(CURRENT)/bin/python examples/order_quantity.py docs/images
	$(CURRENT)/bin/python examples/forecast.py docs/images

lint: $(TOOLS)/.installed $(CURRENT)/.installed
	$(TOOLS)/bin/ruff check .
	$(TOOLS)/bin/ruff format --check .
	$(TOOLS)/bin/clang-format --dry-run --Werror $(NATIVE_CODE)
	PYTHONPATH=. $(TOOLS)/bin/lint-imports --no-cache
	$(TOOLS)/bin/mypy --python-executable $(CURRENT)/bin/python

format: $(TOOLS)/.installed
	$(TOOLS)/bin/ruff check --fix-only --quiet .
	$(TOOLS)/bin/ruff format .
	$(TOOLS)/bin/clang-format -i $(NATIVE_CODE)

wheel: dist/.built

clean:
	rm -rf .venvs build dist

$(TOOLS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet 'uv>=0.7'
	$(UV) pip install --quiet --python $(TOOLS) --group lint
	touch $@

# A system's own compiler links against that system's glibc, and older ones then refuse the library.
$(TOOLCHAIN)/.installed: cc/conda_packages.py | $(TOOLS)/.installed
	$(TOOLS)/bin/python $< $(abspath $(@D)) 'gxx_impl_{platform} 13.*' 'sysroot_{platform} 2.17.*'
	touch $@

# The ABI rules out the free-threaded builds.
$(addsuffix /.installed,$(CURRENT_PYTHON) $(TFDF_PYTHON) $(NEWEST_PYTHON)): .venvs/python-%/.installed: \
		cc/conda_packages.py | $(TOOLS)/.installed
	$(TOOLS)/bin/python $< $(abspath $(@D)) 'python $*.*' 'python_abi * *_cp$(subst .,,$*)'
	touch $@

# The C++ runtime is linked in and hidden, since an old system's is too old as well.
dist/.built: $(PACKAGE) $(TOOLCHAIN)/.installed $(CURRENT_PYTHON)/.installed
	rm -rf dist
	CC=$(OLD_GLIBC)-gcc CXX=$(OLD_GLIBC)-g++ LDSHARED='$(OLD_GLIBC)-gcc -shared' \
		LDCXXSHARED='$(OLD_GLIBC)-g++ -shared' \
		LDFLAGS='-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL' \
		$(UV) build --quiet --python $(CURRENT_PYTHON) \
		--config-setting=--build-option=--plat-name=manylinux2014_$(MACHINE)
	touch $@

EXTRAS_current := sklearn,lightgbm,ydf,plot
EXTRAS_tfdf := sklearn,lightgbm,tfdf,plot
EXTRAS_bench := sklearn,lightgbm,ydf,plot
GROUP_current := test
GROUP_tfdf := test
GROUP_bench := bench
PYTHON_tfdf := $(TFDF_PYTHON)

$(TFDF)/.installed: $(TFDF_PYTHON)/.installed

$(addsuffix /.installed,$(CURRENT) $(TFDF) .venvs/bench): .venvs/%/.installed: dist/.built
	$(UV) venv --quiet --allow-existing --python $(or $(PYTHON_$*),$(CURRENT_PYTHON)) $(@D)
	$(UV) pip install --quiet --python $(@D) --group $(GROUP_$*) \
		--reinstall-package tf-forest-var "$$(ls dist/*.whl)[$(EXTRAS_$*)]"
	@# Only its message classes are wanted, not the TensorFlow that it would bring.
	$(UV) pip install --quiet --python $(@D) --no-deps 'tensorflow-serving-api<2.20'
	touch $@

-include benchmarks/benchmarks.mk cc/tests/native.mk cc/cuda/gpu.mk
