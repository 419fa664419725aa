"""Fits a layer's state into the ways in which Keras and TensorFlow save things."""

import dataclasses
import inspect
import sys
from collections.abc import Sequence

import tensorflow as tf

from tf_forest_var.model.estimator import Estimator
from tf_forest_var.model.migration import CHECKPOINT_KEYS


class Tracked(tf.Module):
    """Shows the variables and lookup tables to checkpoints and SavedModels.

    Its attributes' names are part of the stored format.
    """

    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        self.header = estimator.state.header
        variables = estimator.state.variables.items()
        self.tables = {CHECKPOINT_KEYS.get(name, name): variable for name, variable in variables}
        self.routing = list(estimator.context.engine.resources)


def is_writing_keras_file() -> bool:
    """Whether a config is being made for a `.keras` file, whose weights will hold the state.

    Keras calls the same `get_config` for that as for a config that must stand alone, and tells
    the layer nothing. So this looks for Keras's public saving functions among the callers. Where
    it finds none, the state is stored twice and the file still loads.
    """
    packages = [sys.modules[name] for name in ("keras", "tf_keras") if sys.modules.get(name)]
    saves = {inspect.unwrap(package.saving.save_model).__code__ for package in packages}
    pickles = {package.Model.__reduce__.__code__ for package in packages}
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code in saves:
            return str(frame.f_locals.get("filepath")).endswith(".keras")
        if frame.f_code in pickles:
            return True
        frame = frame.f_back
    return False


@dataclasses.dataclass(frozen=True)
class Outline:
    """What Keras needs to rebuild a model around a layer, before it loads the layer's weights."""

    shapes: dict[str, list[int | None]]  # Of each output, without the batch axis.

    def placeholders(self, keys: Sequence[str] | None, dtype: tf.DType) -> dict[str, tf.Tensor]:
        return {
            key: tf.compat.v1.placeholder(dtype, [None, *self.shapes[key]])
            for key in keys or self.shapes
        }
