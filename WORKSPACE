workspace(name = "tf_forest_var")

load("//bazel:installed_tensorflow.bzl", "installed_tensorflow")

installed_tensorflow(name = "installed_tensorflow")
