"""Loads the compiled ops."""

from pathlib import Path

import tensorflow as tf

from tf_forest_var import gpu_library

ops = tf.load_op_library(str(Path(__file__).with_name("_cpu_ops.so")))
has_gpu_kernels = gpu_library.load(Path(__file__).parent)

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
