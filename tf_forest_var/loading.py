"""Reads the files that `layer.save` writes."""

import importlib
import os

from tf_forest_var.keras_layers import files
from tf_forest_var.keras_layers.base import VarianceLayer

_CLASSES = [
    f"tf_forest_var.{module}.{name}"
    for module in ("layers", "tf_keras")
    for name in ("ForestVariance", "LeafVariance")
]


def load(path: str | os.PathLike) -> VarianceLayer:
    """Reads a layer that `layer.save` wrote. It needs no source library, and runs no stored code.

    Args:
        path: Of the file.

    Returns:
        A layer of the class that was saved.

    Example:
        >>> tfv.load("price.tfv").predict(houses)
    """
    config, stored = files.read(path)
    if config.get("class") not in _CLASSES or not isinstance(config.get("arguments"), dict):
        raise ValueError(f"path {os.fspath(path)!r} holds no layer, but {config.get('class')!r}.")
    module, _, name = config["class"].rpartition(".")
    return getattr(importlib.import_module(module), name).from_stored(config["arguments"], stored)
