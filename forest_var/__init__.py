"""Serves a layer that tf_forest_var has fitted, from NumPy and without TensorFlow."""

from forest_var.predictor import Predictor, load
from forest_var.served.distribution import Distribution

__version__ = "0.3.0"
__all__ = ["Distribution", "Predictor", "load"]
