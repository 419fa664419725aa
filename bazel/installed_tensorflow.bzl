"""A repository with the headers of the TensorFlow that a Python interpreter has installed."""

_FIND_PACKAGE = """
import importlib.util
print(importlib.util.find_spec("tensorflow").submodule_search_locations[0])
"""

# Only what the C API includes: the sandbox links every listed file.
_BUILD = """
cc_library(
    name = "headers",
    hdrs = glob(
        [
            "include/tensorflow/c/**/*.h",
            "include/tensorflow/core/common_runtime/next_pluggable_device/c/*.h",
            "include/tensorflow/core/platform/*.h",
            "include/tsl/platform/*.h",
            "include/xla/tsl/c/*.h",
            "include/xla/tsl/platform/*.h",
        ],
    ),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _installed_tensorflow(context):
    python = context.os.environ.get("PYTHON_BIN_PATH", "python3")
    result = context.execute([python, "-c", _FIND_PACKAGE])
    if result.return_code != 0:
        fail("Set PYTHON_BIN_PATH to a Python with TensorFlow. {} said: {}".format(
            python,
            result.stderr,
        ))
    context.symlink(result.stdout.strip() + "/include", "include")
    context.file("BUILD", _BUILD)

installed_tensorflow = repository_rule(
    implementation = _installed_tensorflow,
    environ = ["PATH", "PYTHON_BIN_PATH"],
    local = True,
)
