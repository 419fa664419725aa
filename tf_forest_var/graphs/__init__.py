"""Serves a fitted model from TensorFlow: tensors as inputs, two engines, and variables."""

from tf_forest_var.graphs import namespace as namespace  # Registers itself for tensors.
