# The same sources and flags as cc/extensions.py. docs/bazel.md explains the targets.

COPTS = [
    "-std=c++17",
    "-O3",
    "-fexceptions",
    "-ffp-contract=off",  # Oblique splits must round as the source library does.
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-pthread",
]

FRAMEWORK = "libtensorflow_framework.so.2"

CONTRACTS = ["cc/ops/contracts.cc"]

# Where TensorFlow's C API comes from. A server's build points this at its own.
label_flag(
    name = "tensorflow",
    build_setting_default = "@installed_tensorflow//:headers",
    visibility = ["//visibility:public"],
)

# Everything that is free of TensorFlow.
cc_library(
    name = "core",
    srcs = glob(["cc/core/*.cc"]) + CONTRACTS,
    hdrs = glob(["cc/core/*.h"]) + ["cc/ops/contracts.h"],
    copts = COPTS,
    linkopts = ["-pthread"],
    linkstatic = True,
)

# The walk behind the C API of cc/api/forest_var.h, which needs no TensorFlow either.
cc_library(
    name = "c_api",
    srcs = glob(["cc/api/*.cc"]) + ["cc/api/interpreter.h"],
    hdrs = ["cc/api/forest_var.h"],
    copts = COPTS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [":core"],
    alwayslink = True,
)

cc_binary(
    name = "_walk.so",
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":c_api"],
)

# Link this into a custom server. The ops register themselves and nothing calls them by name, so
# the linker would drop them without `alwayslink`.
cc_library(
    name = "ops",
    srcs = glob(
        [
            "cc/kernels/*.cc",
            "cc/kernels/*.h",
            "cc/ops/*.cc",
            "cc/ops/*.h",
        ],
        exclude = ["cc/ops/contracts.*"],
    ),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        ":tensorflow",
    ],
    alwayslink = True,
)

# The op library must name TensorFlow's as needed, yet take no symbol versions from it: those
# differ between releases. So it links against an empty one with that name.
cc_binary(
    name = "empty_framework.so",
    linkopts = ["-Wl,-soname," + FRAMEWORK],
    linkshared = True,
)

cc_binary(
    name = "_cpu_ops.so",
    additional_linker_inputs = [":empty_framework.so"],
    linkopts = ["-Wl,--push-state,--no-as-needed,$(location :empty_framework.so),--pop-state"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":ops"],
)

cc_library(
    name = "test_support",
    testonly = True,
    srcs = glob(
        ["cc/tests/*.cc"],
        exclude = [
            "cc/tests/*_main.cc",
            "cc/tests/*_test.cc",
        ],
    ),
    hdrs = glob(["cc/tests/*.h"]),
    copts = COPTS,
    linkstatic = True,
    deps = [
        ":c_api",
        ":core",
    ],
)

cc_test(
    name = "core_test",
    srcs = glob(["cc/tests/*_test.cc"]) + ["cc/tests/test_main.cc"],
    copts = COPTS,
    deps = [":test_support"],
)

cc_test(
    name = "fuzz_ops",
    srcs = ["cc/tests/fuzz_main.cc"],
    args = ["2000"],
    copts = COPTS,
    deps = [":test_support"],
)
