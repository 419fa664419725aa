"""What ForestVariance and LeafVariance share."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import pandas as pd
import tensorflow as tf

from forest_var import Distribution, Predictor
from forest_var.model.calibration import Calibration
from forest_var.served.outputs import Outputs
from forest_var.served.prediction_table import prediction_table, table_of_batches
from forest_var.types import Features, Values
from tf_forest_var.data.by_columns import By
from tf_forest_var.fitting.options import Bounds, Options
from tf_forest_var.fitting.residuals.folds import Folds
from tf_forest_var.graphs.datasets import Examples, features_in, labelled
from tf_forest_var.graphs.outputs import TensorDistribution, as_tensors
from tf_forest_var.graphs.tensor_columns import is_tensor
from tf_forest_var.keras_layers.exporting import current_export
from tf_forest_var.keras_layers.saving import Outline, is_in_keras_export
from tf_forest_var.keras_layers.stateful import StatefulLayer
from tf_forest_var.util.progress import Verbose
from tf_forest_var.wrappers import forks
from tf_forest_var.wrappers.tensors import value_errors


def _is_keras_tensor(inputs: Features) -> bool:
    values = inputs.values() if isinstance(inputs, dict) else [inputs]
    return any(type(value).__name__.endswith("KerasTensor") for value in values)


def call_arguments(training: bool | None = None, *, keys: str | None = None) -> str | None:
    """Returns `keys`, and raises TypeError for any argument that a layer's call does not take."""
    return keys


class VarianceLayer(StatefulLayer):
    def adapt(
        self,
        x: Examples,
        y: Values | None = None,
        sample_weight: Values | None = None,
        *,
        in_bag: bool = False,
        two_tree: bool = False,
        jackknife: bool = False,
        verbose: Verbose = "auto",
    ) -> Self:
        """Replaces the layer's statistics with the leaf moments of these rows.

        Args:
            x: Features as the layer takes them, or a `tf.data.Dataset` of `(x, y[, weight])`.
                Usually they are the model's training set.
            y: `[rows]` or `[rows, targets]`.
            sample_weight: `[rows]`. A row counts as often as its weight.
            in_bag: Lets each tree see its own bootstrap draws only. `x` must be the training set
                in its order.
            two_tree: Trains second trees, for the `approx_*` outputs.
            jackknife: Adds `sampling_variance`. `x` must be the training set in its order.
            verbose: 1 shows a progress bar, 0 does not, and "auto" does so on a terminal.

        Returns:
            The layer.

        Example:
            >>> layer.adapt(x_train, y_train)(x_new)["variance"]
        """
        options = {"in_bag": in_bag, "two_tree": two_tree, "jackknife": jackknife}
        self.estimator.adapt(labelled(x, y, sample_weight), options, verbose)
        return self

    def update(
        self,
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
        self.estimator.update(labelled(x, y, sample_weight), verbose)
        return self

    def merge(self, other: "VarianceLayer") -> Self:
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
        self,
        x: Examples,
        y: Values | None = None,
        *,
        coverage: float = 0.9,
        held_out: bool = False,
        cv: Folds | None = None,
        groups: Values | None = None,
        by: By = None,
        predictions: Values | None = None,
        bounds: Bounds = "auto",
        quantiles: float | Sequence[float] | None = None,
        sample_weight: Values | None = None,
        verbose: Verbose = "auto",
    ) -> Self:
        """Fits prediction intervals and the predictive distribution to honest residuals.

        It adds the outputs `calibrated_mean`, `calibrated_variance`, `lower`, `upper` and
        `out_of_range`, and makes `distribution` work. A booster gets its `variance` too. Where it
        cannot tell which residuals are honest, it says so.

        Args:
            x: The training set or held-out rows, as for `adapt`.
            y: `[rows]` or `[rows, targets]`.
            coverage: How often `y` is to lie from `lower` to `upper`.
            held_out: Declares that the model never saw these rows.
            cv: Refits the model on folds: their number, a scikit-learn splitter such as
                `TimeSeriesSplit()`, or pairs of training and test row numbers.
            groups: A label for each row, such as its patient or shop. Intervals then hold for new
                groups, and `sample` can draw their totals. `np.arange(rows)` declares repeated
                rows to be independent.
            by: Columns of `x` within whose values coverage must hold, by name or, in a matrix, by
                place. Those that the model does not read become further inputs of the layer.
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
        options = Options(
            coverage, held_out, cv, groups, predictions, bounds, quantiles, verbose, by
        )
        self.estimator.calibrate(labelled(x, y, sample_weight), options)
        return self

    @property
    def calibration(self) -> Calibration | None:
        """Which residuals `calibrate` used, with the coverage and the bounds. None before it."""
        return self.estimator.state.model.described_calibration

    @property
    def predictor(self) -> Predictor:
        """Gives the layer's present outputs as NumPy arrays, without TensorFlow.

        It never changes, so take it again after `adapt` or `calibrate`. It can be pickled.

        Example:
            >>> layer.predictor.predict_one({"carat": 0.7, "cut": "Ideal"})
        """
        return self.estimator.state.predictor(self.settings)

    @tf.autograph.experimental.do_not_convert
    def distribution(self, x: Features) -> Distribution:
        """The predictive distribution of y in each row. It needs `calibrate`.

        Args:
            x: Features, as the layer takes them.

        Returns:
            An object with the methods `quantile`, `interval`, `cdf` and `sample`.

        Example:
            >>> chance_of_delay = 1 - layer.distribution(flights).cdf(15)
        """
        forks.require_tensorflow()
        with value_errors():
            return TensorDistribution(self._outputs(x), x, self.output_dtype)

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
        outputs, wanted = self.estimator.state.outputs(), (self.settings.outputs, self.output_dtype)
        columns = x.values() if isinstance(x, Mapping) else [x]
        if isinstance(x, tf.data.Dataset) or any(map(is_tensor, columns)):
            forks.require_tensorflow()
        with value_errors():
            if not isinstance(x, tf.data.Dataset):
                return prediction_table(outputs, x, *wanted)
            return table_of_batches(outputs, features_in(x), *wanted)

    def compute_output_shape(self, input_shape: object) -> dict[str, tuple[int | None, ...]]:
        """The shape of each output, given that of a matrix or of each feature."""
        shape = (
            next(iter(input_shape.values())) if isinstance(input_shape, Mapping) else input_shape
        )
        outline = self._outline or Outline(self.estimator.state.model.output_shapes)
        rows = tf.TensorShape(shape).as_list()[0]
        return {key: (rows, *outline.shapes[key]) for key in self._keys()}

    def __repr__(self) -> str:
        estimator = getattr(self, "_estimator", None)
        model = f", {estimator.state.model}" if estimator else ""
        return f"<{type(self).__name__} {self.name!r}{model}>"

    def _keys(self) -> Sequence[str]:
        if self._outline:
            return self.settings.outputs or list(self._outline.shapes)
        return self.estimator.state.model.available(self.settings.outputs)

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
        with value_errors():
            return self.call(inputs, keys=keys)

    @tf.autograph.experimental.do_not_convert
    def call(
        self, inputs: Features, training: bool | None = None, keys: str | None = None
    ) -> dict[str, tf.Tensor]:
        selected = keys.split() if keys else self.settings.outputs
        if self._outline and not tf.executing_eagerly():
            return self._outline.placeholders(selected, self.output_dtype)
        forks.require_tensorflow()
        results = self._outputs(inputs)(inputs, selected, self.output_dtype)
        return as_tensors(results)

    def _outputs(self, x: Features) -> Outputs:
        state = self.estimator.state
        if tf.executing_eagerly():
            return state.outputs()
        if export := current_export.get():
            return export.stand_in(state, x).outputs()
        return state.with_stock_ops().outputs() if is_in_keras_export() else state.outputs()
