# Makes this folder a package, so that its .bzl file can be loaded.
