"""How a layer holds its state, and hands it to files, Keras and copies."""

import dataclasses
import os
from collections.abc import Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import tensorflow as tf

from tf_forest_var.engines.base import Engine
from tf_forest_var.engines.native_ops import NativeEngine
from tf_forest_var.keras_layers import files
from tf_forest_var.keras_layers.saving import (
    Outline,
    is_writing_keras_file,
)
from tf_forest_var.keras_layers.settings import Settings
from tf_forest_var.model import compression, storage
from tf_forest_var.model.estimator import Estimator
from tf_forest_var.model.header import FORMAT_VERSION, check_version
from tf_forest_var.model.outputs import check_possible
from tf_forest_var.sources.base import Source
from tf_forest_var.stages.base import Context

if TYPE_CHECKING:
    from keras.layers import Layer
else:
    Layer = object  # Each Keras puts its own after this class.

Self = TypeVar("Self", bound="StatefulLayer")
Config = dict[str, Any]


class StatefulLayer(Layer):
    def __init__(self, settings: Settings, default_dtype: str, **kwargs: object) -> None:
        """A subclass goes on to call `_attach`, unless its state is yet to be loaded."""
        settings = dataclasses.replace(settings, dtype=settings.dtype or default_dtype)
        # With its own dtype and no autocast, no mixed-precision policy can touch the inputs.
        super().__init__(dtype=settings.dtype, autocast=False, **kwargs)
        self.supports_jit = False  # XLA cannot compile the ops.
        self.built = True
        self.settings = settings
        self._output_dtype = tf.as_dtype(settings.dtype)
        self._estimator: Estimator | None = None
        self._outline: Outline | None = None

    def _attach(self, engine: Engine, source: Source | None = None) -> None:
        settings = self.settings
        check_possible(engine, settings.outputs or ())
        self._estimator = Estimator(Context(engine, source, settings.ddof, settings.shrinkage))
        self.tracked = self._estimator.state.tracked

    @property
    def estimator(self) -> Estimator:
        if self._estimator is None:
            raise RuntimeError(
                "The layer was made from the config inside a .keras file, which holds no trees. "
                "Load that file's weights, or use load_model."
            )
        return self._estimator

    def get_weights(self) -> list[np.ndarray]:
        """Returns the statistics, which `set_weights` puts into a layer of the same model."""
        return storage.as_list(self.estimator.context, self.estimator.state.current())

    def set_weights(self, weights: list[np.ndarray]) -> None:
        """Replaces the statistics with those from `get_weights`."""
        self._load(storage.Stored.in_list(weights))

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        for name, blob in storage.as_blobs(self.estimator.context, self.estimator.state.current()):
            store[name] = blob

    def load_own_variables(self, store: storage.Store) -> None:
        self._load(storage.Stored.in_store(store))

    def _load(self, stored: storage.Stored) -> None:
        self.estimator.state.load(stored)
        self._outline = None

    def _arguments(self) -> Config:
        config = {"name": self.name, "trainable": self.trainable, **vars(self.settings)}
        return config | {"outputs": self.settings.outputs and list(self.settings.outputs)}

    def save(self, path: str | os.PathLike) -> None:
        """Writes the layer to one file, which `tfv.load` reads without the source library.

        Args:
            path: Of the file, which is replaced if it exists.

        Example:
            >>> layer.save("price.tfv")
        """
        kind = next(c for c in type(self).__mro__ if c.__module__.startswith("tf_forest_var."))
        config = {"class": f"{kind.__module__}.{kind.__name__}", "arguments": self._arguments()}
        estimator = self.estimator
        files.write(path, config, storage.as_blobs(estimator.context, estimator.state.current()))

    @classmethod
    def from_stored(cls: type[Self], arguments: Config, stored: storage.Stored) -> Self:
        layer = cls._without_state(arguments)
        layer._load(stored)
        return layer

    def get_config(self) -> Config:
        """Returns the whole layer as JSON values, so that `from_config` needs nothing else."""
        config = self._arguments() | {"format_version": FORMAT_VERSION}
        statistics = self.estimator.state.current()
        if is_writing_keras_file():
            return config | {"output_shapes": statistics.output_shapes()}
        blobs = dict(storage.as_blobs(self.estimator.context, statistics))
        return config | {"state": compression.to_text(blobs)}

    @classmethod
    def _without_state(cls: type[Self], config: Config) -> Self:
        return cls(**config)

    @classmethod
    def from_config(cls: type[Self], config: Mapping[str, object]) -> Self:
        """Makes a layer from what `get_config` returned, in this release or an earlier one."""
        arguments: Config = dict(config)
        check_version(version := arguments.pop("format_version", None))
        shapes, state = arguments.pop("output_shapes", None), arguments.pop("state", None)
        if shapes is None:
            return cls.from_stored(arguments, storage.Stored.in_text(state, version))
        layer = cls._without_state(arguments)
        layer._outline = Outline(shapes)
        return layer

    def __deepcopy__(self: Self, memo: dict[int, object]) -> Self:
        """Shares what never changes: the trees, the source model and the present tables."""
        context, layer = self.estimator.context, self._without_state(self._arguments())
        if context.engine.ensemble:
            layer._attach(NativeEngine(context.engine.ensemble), context.source)
        layer.estimator.state.replace(self.estimator.state.current().tensors)
        return layer

    def __reduce__(self: Self) -> tuple[Callable[[Config], Self], tuple[Config]]:
        return type(self).from_config, (self.get_config(),)
