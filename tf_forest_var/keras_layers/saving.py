"""Fits a layer's state into the ways in which Keras and TensorFlow save things."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from types import FrameType, ModuleType

import tensorflow as tf


def _caller_among(functions_of: Callable[[ModuleType], list[Callable]]) -> FrameType | None:
    """Finds one of Keras's public functions among the callers.

    This is the only place that reads the call stack. Keras tells a layer neither what its config
    is wanted for, nor that it is being exported. Without knowing, a `.keras` file would hold a
    large forest twice, and `model.export()` would write ops that TF Serving cannot load.
    """
    packages = [sys.modules[name] for name in ("keras", "tf_keras") if sys.modules.get(name)]
    codes = {inspect.unwrap(f).__code__ for package in packages for f in functions_of(package)}
    frame = inspect.currentframe()
    while frame is not None and frame.f_code not in codes:
        frame = frame.f_back
    return frame


def is_writing_keras_file() -> bool:
    """Whether the config goes into a `.keras` archive, whose weights will hold the state.

    Were this to miss a case, the state would be stored twice, and the file would still load.
    """
    caller = _caller_among(lambda keras: [keras.saving.save_model, keras.Model.__reduce__])
    # A model's pickle is such an archive too, and has no path.
    return caller is not None and str(caller.f_locals.get("filepath", ".keras")).endswith(".keras")


def is_in_keras_export() -> bool:
    """Whether Keras is tracing a model for serving, where custom ops would not load."""
    return bool(
        _caller_among(lambda keras: [keras.Model.export, keras.export.ExportArchive.write_out])
    )


@dataclasses.dataclass(frozen=True)
class Outline:
    """What Keras needs to rebuild a model around a layer, before it loads the layer's weights."""

    shapes: dict[str, list[int]]  # Of each output, without the batch axis.

    def placeholders(self, keys: Sequence[str] | None, dtype: tf.DType) -> dict[str, tf.Tensor]:
        return {
            key: tf.compat.v1.placeholder(dtype, [None, *self.shapes[key]])
            for key in keys or self.shapes
        }
