"""Loads the compiled ops."""

from pathlib import Path

import tensorflow as tf

ops = tf.load_op_library(str(Path(__file__).with_name("_cpu_ops.so")))

for _name in (
    "TfvLeafMoments",
    "TfvForestMoments",
    "TfvForestLeaves",
    "TfvForestTwoTree",
    "TfvForestVariance",
    "TfvMultiTargetForestVariance",
):
    tf.no_gradient(_name)
