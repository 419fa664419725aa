"""What ForestVariance and LeafVariance share."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
import tensorflow as tf

from tf_forest_var.data.rows import Labelled
from tf_forest_var.data.tables import first_row
from tf_forest_var.engines.base import Engine
from tf_forest_var.engines.native_ops import NativeEngine
from tf_forest_var.keras_layers import files
from tf_forest_var.keras_layers.saving import (
    Outline,
    Tracked,
    is_in_keras_export,
    is_writing_keras_file,
)
from tf_forest_var.keras_layers.settings import Settings
from tf_forest_var.model import compression, storage
from tf_forest_var.model.distribution import Distribution
from tf_forest_var.model.estimator import Estimator
from tf_forest_var.model.header import FORMAT_VERSION, check_version
from tf_forest_var.model.outputs import check_possible
from tf_forest_var.model.prediction_table import prediction_table
from tf_forest_var.model.predictor import Predictor
from tf_forest_var.sources.base import Source
from tf_forest_var.stages import calibration
from tf_forest_var.stages.base import Context
from tf_forest_var.stages.calibration.folds import Folds
from tf_forest_var.stages.calibration.options import Bounds, Options
from tf_forest_var.stages.calibration.record import Calibration
from tf_forest_var.util import checks
from tf_forest_var.util.types import Examples, Features, Values, Verbose

if TYPE_CHECKING:
    from keras.layers import Layer
else:
    Layer = object  # Each Keras puts its own after this class.

Self = TypeVar("Self", bound="VarianceLayer")
Config = dict[str, Any]


def _is_keras_tensor(inputs: Features) -> bool:
    values = inputs.values() if isinstance(inputs, dict) else [inputs]
    return any(type(value).__name__.endswith("KerasTensor") for value in values)


def call_arguments(training: bool | None = None, *, keys: str | None = None) -> str | None:
    """Returns `keys`, and raises TypeError for any argument that a layer's call does not take."""
    return keys


class VarianceLayer(Layer):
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
        self.tracked = Tracked(self._estimator)

    @property
    def estimator(self) -> Estimator:
        if self._estimator is None:
            raise RuntimeError(
                "The layer was made from the config inside a .keras file, which holds no trees. "
                "Load that file's weights, or use load_model."
            )
        return self._estimator

    def adapt(
        self: Self,
        x: Examples,
        y: Values | None = None,
        sample_weight: Values | None = None,
        *,
        in_bag: bool = False,
        verbose: Verbose = "auto",
        **stages: bool,
    ) -> Self:
        """Replaces the layer's statistics with the leaf moments of these rows.

        Args:
            x: Features as the layer takes them, or a `tf.data.Dataset` of `(x, y[, weight])`.
                Usually they are the model's training set.
            y: `[rows]` or `[rows, targets]`.
            sample_weight: `[rows]`. A row counts as often as its weight.
            in_bag: Lets each tree see its own bootstrap draws only. `x` must be the training set
                in its order.
            verbose: 1 shows a progress bar, 0 does not, and "auto" does so on a terminal.
            **stages: `two_tree=True` trains second trees, for the `approx_*` outputs.
                `jackknife=True` adds `sampling_variance`, and needs the training set in its order.

        Returns:
            The layer.

        Example:
            >>> layer.adapt(x_train, y_train)(x_new)["variance"]
        """
        with checks.value_errors(), self._prepared_for(x):
            options = {"in_bag": in_bag, **stages}
            self.estimator.adapt(Labelled(x, y, sample_weight), options, verbose)
        return self

    def update(
        self: Self,
        x: Examples,
        y: Values | None = None,
        sample_weight: Values | None = None,
        *,
        verbose: Verbose = "auto",
    ) -> Self:
        """Adds rows to the leaf moments, and drops all that was built on the earlier ones.

        Args:
            x, y, sample_weight, verbose: As for `adapt`.

        Returns:
            The layer.

        Example:
            >>> layer.adapt(x_january, y_january).update(x_february, y_february)
        """
        with checks.value_errors(), self._prepared_for(x):
            self.estimator.update(Labelled(x, y, sample_weight), verbose)
        return self

    def merge(self: Self, other: "VarianceLayer") -> Self:
        """Adds the rows that another layer has seen, as `update` would.

        Args:
            other: An adapted layer of the same model, `ddof` and `shrinkage`. It is not changed.

        Returns:
            This layer.

        Example:
            >>> north.adapt(x_north, y_north).merge(south.adapt(x_south, y_south))
        """
        if not isinstance(other, VarianceLayer):
            raise TypeError(f"other must be a layer like this one, got {type(other).__name__}.")
        self.estimator.merge(other.estimator)
        return self

    def calibrate(
        self: Self,
        x: Examples,
        y: Values | None = None,
        *,
        coverage: float = 0.9,
        held_out: bool = False,
        cv: Folds | None = None,
        groups: Values | None = None,
        predictions: Values | None = None,
        bounds: Bounds = "auto",
        quantiles: float | Sequence[float] | None = None,
        sample_weight: Values | None = None,
        verbose: Verbose = "auto",
    ) -> Self:
        """Fits prediction intervals and the predictive distribution to honest residuals.

        It adds the outputs `calibrated_mean`, `calibrated_variance`, `lower` and `upper`, and
        makes `distribution` work. A booster gets its `variance` too. Where it cannot tell which
        residuals are honest, it says so.

        Args:
            x: The training set or held-out rows, as for `adapt`.
            y: `[rows]` or `[rows, targets]`.
            coverage: How often `y` is to lie from `lower` to `upper`.
            held_out: Declares that the model never saw these rows.
            cv: Refits the model on folds: their number, a scikit-learn splitter such as
                `TimeSeriesSplit()`, or pairs of training and test row numbers.
            groups: A label for each row, such as its patient or shop. Intervals then hold for new
                groups. `np.arange(rows)` declares repeated rows to be independent.
            predictions: Your own out-of-fold predictions for these rows, such as those of
                `cross_val_predict`. Nothing is refitted then.
            bounds: The least and greatest value of any quantile, as `(low, high)` or None. "auto"
                floors at 0 if no y is negative, and clips at an extreme that many rows share.
            quantiles: Levels for the further output `quantiles`.
            sample_weight: The weights that the model was trained with.
            verbose: 1 shows the progress of refitting, 0 does not, and "auto" does on a terminal.

        Returns:
            The layer.

        Example:
            >>> layer.calibrate(x_train, y_train, coverage=0.8, groups=patient)
        """
        options = Options(coverage, held_out, cv, groups, predictions, bounds, quantiles, verbose)
        with checks.value_errors():
            self.estimator.calibrate(Labelled(x, y, sample_weight), options)
        return self

    @property
    def calibration(self) -> Calibration | None:
        """Which residuals `calibrate` used, with the coverage and the bounds. None before it."""
        statistics = self.estimator.state.current()
        return (
            calibration.STAGE.describe(statistics)
            if calibration.STAGE in statistics.stages
            else None
        )

    def distribution(self, x: Features) -> Distribution:
        """The predictive distribution of y in each row. It needs `calibrate`.

        Args:
            x: Features, as the layer takes them.

        Returns:
            An object with the methods `quantile`, `interval`, `cdf` and `sample`.

        Example:
            >>> chance_of_delay = 1 - layer.distribution(flights).cdf(15)
        """
        return Distribution(self._predictor(), x, self._output_dtype)

    def predict(self, x: Examples) -> pd.DataFrame:
        """Computes the layer's outputs in bounded batches, as a table.

        Args:
            x: Features as the layer takes them, or a `tf.data.Dataset` of batches of them.

        Returns:
            A column for each output, with the index of `x` if that has one. Each quantile has its
            own column, such as `quantile_0.1`. Several targets add `_0`, `_1`, and so on.

        Example:
            >>> houses.join(layer.predict(houses)[["lower", "upper"]])
        """
        with checks.value_errors():
            predictor = self.estimator.predictor()
            return prediction_table(predictor, x, self.settings.outputs, self._output_dtype)

    def compute_output_shape(self, input_shape: object) -> dict[str, tuple[int | None, ...]]:
        """The shape of each output, given that of a matrix or of each feature."""
        shape = (
            next(iter(input_shape.values())) if isinstance(input_shape, Mapping) else input_shape
        )
        outline = self._outline or Outline(self.estimator.state.current().output_shapes())
        rows = tf.TensorShape(shape).as_list()[0]
        return {key: (rows, *outline.shapes[key]) for key in self._keys()}

    def __repr__(self) -> str:
        parts = [repr(self.name)]
        if estimator := getattr(self, "_estimator", None):
            engine, stages = estimator.engine, [s.name for s in estimator.state.current().stages]
            parts += [engine.ensemble.origin] if engine.ensemble else []
            parts += [
                f"{engine.num_trees:,} trees",
                f"{engine.num_leaves:,} leaves",
                f"stages={stages}",
            ]
            parts += [repr(self.calibration)] if self.calibration else []
        return f"<{type(self).__name__} {', '.join(parts)}>"

    def _keys(self) -> Sequence[str]:
        if self._outline:
            return self.settings.outputs or list(self._outline.shapes)
        return self.estimator.state.current().available(self.settings.outputs)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Features, *args: Any, **kwargs: Any) -> dict[str, tf.Tensor]:
        """Computes the layer's outputs.

        Args:
            inputs: A DataFrame, a dict of columns or a matrix, as the model takes them.
            *args, **kwargs: Only what Keras passes: `training`, which has no effect, and `keys`,
                the outputs to compute, separated by spaces.

        Returns:
            A dict of `[rows]` tensors, or `[rows, targets]` for several targets.

        Example:
            >>> layer(x_new)["mean"]
        """
        # Not named in the signature, since tf.function takes 80 µs a call to fill in defaults.
        keys = call_arguments(*args, **kwargs)
        if _is_keras_tensor(inputs):
            # A Keras model matches outputs by position, so its keys must never change. It keeps
            # and saves this argument, and passes it to every later call.
            return super().__call__(inputs, keys=keys or " ".join(self._keys()))
        # Keras would convert the inputs first, and cannot do so for DataFrames or empty cells.
        with checks.value_errors():
            return self.call(inputs, keys=keys)

    @tf.autograph.experimental.do_not_convert
    def call(
        self, inputs: Features, training: bool | None = None, keys: str | None = None
    ) -> dict[str, tf.Tensor]:
        selected = keys.split() if keys else self.settings.outputs
        if self._outline and not tf.executing_eagerly():
            return self._outline.placeholders(selected, self._output_dtype)
        return self._predictor().outputs(inputs, selected, self._output_dtype)

    def _predictor(self) -> Predictor:
        if not tf.executing_eagerly() and is_in_keras_export():
            self.estimator.use_stock_ops_in_graph(tf.compat.v1.get_default_graph())
        return self.estimator.predictor()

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
        self.estimator.state.replace(stored.tables(self.estimator.context))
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

    @contextlib.contextmanager
    def _prepared_for(self, x: Examples) -> Iterator[None]:
        """A pipeline rounds otherwise on float32, which only its first rows can show."""
        before, imported = (self.estimator, self.tracked), None
        source = self.estimator.context.source
        is_first = not self.estimator.state.current().stages
        if source and source.depends_on_dtypes and is_first and (row := first_row(x)) is not None:
            # Bad rows get the encoder's message, and not scikit-learn's.
            self.estimator.engine.leaves(
                self.estimator.engine.encoder(row.to_numpy() if row.columns.dtype == int else row),
                range(1),
            )
            imported = source.for_example(row)
        if imported:
            self._attach(
                NativeEngine(imported.ensemble(self.estimator.engine.trees.origin)), imported.source
            )
        try:
            yield
        except BaseException:
            self._estimator, self.tracked = before
            raise

    def __reduce__(self: Self) -> tuple[Callable[[Config], Self], tuple[Config]]:
        return type(self).from_config, (self.get_config(),)
