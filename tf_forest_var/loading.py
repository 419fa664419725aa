"""Reads the files that `layer.save` writes."""

import importlib
import os
import sys

from forest_var.model import calibration
from forest_var.storage import files
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.wrappers import forks
from tf_forest_var.wrappers.tensors import shared

# Where a pickle of release 0.2.0 looks for the class of `layer.calibration`.
for _name in ("stages", "stages.calibration", "stages.calibration.record"):
    sys.modules[f"tf_forest_var.{_name}"] = calibration


def load(path: str | os.PathLike) -> VarianceLayer:
    """Reads a layer that `layer.save` wrote. It needs no source library, and runs no stored code.

    Args:
        path: Of the file.

    Returns:
        A layer of the class that was saved.

    Example:
        >>> tfv.load("price.tfv").predict(houses)
    """
    forks.require_tensorflow()
    saved = files.read(path, shared)
    kind = getattr(importlib.import_module(saved.module), files.class_name(saved.model))
    return kind.from_model(saved.arguments, saved.model)
