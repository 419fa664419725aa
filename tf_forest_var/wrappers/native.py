"""Loads the compiled ops."""

from pathlib import Path

import tensorflow as tf

from tf_forest_var.wrappers import gpu_library

_PACKAGE = Path(__file__).parents[1]
ops = tf.load_op_library(str(_PACKAGE / "_cpu_ops.so"))
has_gpu_kernels = gpu_library.load(_PACKAGE)

for _name in (
    "TfvLeafMoments",
    "TfvForestMoments",
    "TfvSteps",
    "TfvForestLeaves",
    "TfvForestTwoTree",
    "TfvForestVariance",
    "TfvMultiTargetForestVariance",
    "TfvTreeRangeVariance",
):
    tf.no_gradient(_name)
