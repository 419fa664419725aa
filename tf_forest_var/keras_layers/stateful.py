"""How a layer holds its state, and hands it to files, Keras and copies."""

import dataclasses
import os
from collections.abc import Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import tensorflow as tf

from forest_var.model.fitted import FittedModel
from forest_var.served.settings import DTYPES, Settings
from forest_var.storage import compression, files, stored
from forest_var.storage.header import FORMAT_VERSION, check_version
from forest_var.trees.ensemble import Trees
from tf_forest_var.keras_layers.estimator import Estimator
from tf_forest_var.keras_layers.saving import Outline, is_writing_keras_file
from tf_forest_var.keras_layers.state import State
from tf_forest_var.sources.base import Source

if TYPE_CHECKING:
    from keras.layers import Layer
else:
    Layer = object  # Each Keras puts its own after this class.

type Config = dict[str, Any]


def checked_settings(ddof: object, shrinkage: object, outputs: object, dtype: object) -> Settings:
    """Takes a dtype in any of the ways that TensorFlow does."""
    names = (name for name in DTYPES if dtype is not None and tf.as_dtype(name) == dtype)
    return Settings.checked(ddof, shrinkage, outputs, next(names, dtype))


class StatefulLayer(Layer):
    def __init__(self, settings: Settings, default_dtype: str, **kwargs: object) -> None:
        """A subclass goes on to call `_attach`, unless its state is yet to be loaded."""
        settings = dataclasses.replace(settings, dtype=settings.dtype or default_dtype)
        # With its own dtype and no autocast, no mixed-precision policy can touch the inputs.
        super().__init__(dtype=settings.dtype, autocast=False, **kwargs)
        self.supports_jit = False  # XLA cannot compile the ops.
        self.built = True
        self.settings = settings
        self.output_dtype = np.dtype(tf.as_dtype(settings.dtype).as_numpy_dtype)
        self._estimator: Estimator | None = None
        self._outline: Outline | None = None

    def _attach(self, model: FittedModel, source: Source | None = None) -> None:
        model.check_possible(self.settings.outputs or ())
        self._estimator = Estimator(State(model, source))
        self.tracked = self._estimator.state.mirror.tracked

    def _attach_trees(self, trees: Trees, source: Source | None = None) -> None:
        self._attach(FittedModel(trees, self.settings.ddof, self.settings.shrinkage), source)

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
        return stored.as_list(self.estimator.state.model)

    def set_weights(self, weights: list[np.ndarray]) -> None:
        """Replaces the statistics with those from `get_weights`."""
        self._load(stored.Stored.in_list(weights))

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        for name, blob in stored.as_blobs(self.estimator.state.model):
            store[name] = blob

    def load_own_variables(self, store: stored.Store) -> None:
        self._load(stored.Stored.in_store(store))

    def _load(self, arrays: stored.Stored) -> None:
        self.estimator.state.load(arrays)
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
        files.write(path, self.estimator.state.model, self._arguments(), kind.__module__)

    @classmethod
    def from_model(
        cls, arguments: Config, model: FittedModel, source: Source | None = None
    ) -> Self:
        layer = cls._without_state(arguments)
        layer._attach(model, source)
        return layer

    def get_config(self) -> Config:
        """Returns the whole layer as JSON values, so that `from_config` needs nothing else."""
        config = self._arguments() | {"format_version": FORMAT_VERSION}
        model = self.estimator.state.model
        if is_writing_keras_file():
            return config | {"output_shapes": model.output_shapes}
        blobs = dict(stored.as_blobs(model))
        return config | {"state": compression.to_text(blobs)}

    @classmethod
    def _without_state(cls, config: Config) -> Self:
        return cls(**config)

    @classmethod
    def from_config(cls, config: Mapping[str, object]) -> Self:
        """Makes a layer from what `get_config` returned, in this release or an earlier one."""
        arguments: Config = dict(config)
        check_version(version := arguments.pop("format_version", None))
        shapes, state = arguments.pop("output_shapes", None), arguments.pop("state", None)
        layer = cls._without_state(arguments)
        if shapes is None:
            layer._load(stored.Stored.in_text(state, version))
        else:
            layer._outline = Outline(shapes)
        return layer

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Shares what never changes: the trees, the source model and the present tables."""
        state = self.estimator.state
        return self.from_model(self._arguments(), state.model, state.source)

    def __reduce__(self) -> tuple[Callable[[Config], Self], tuple[Config]]:
        return type(self).from_config, (self.get_config(),)
