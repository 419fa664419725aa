"""The predictive distribution of some rows."""

import numpy as np
import scipy.sparse
import tensorflow as tf

from tf_forest_var.data.host_columns import as_numbers
from tf_forest_var.data.rows import dense_pieces
from tf_forest_var.model.predictor import Predictor
from tf_forest_var.stages.calibration import STAGE, served
from tf_forest_var.stages.calibration.levels import interval_levels
from tf_forest_var.stages.calibration.provenance import Method
from tf_forest_var.stages.calibration.record import Record
from tf_forest_var.util import checks, forks
from tf_forest_var.util.types import Features, Values


def has_distribution(predictor: Predictor) -> bool:
    """A calibration that was stored in format 1 has the interval's two levels only."""
    record = predictor.statistics.get("calibration_record")
    return record is not None and Record.from_flat(record).method is not Method.UNKNOWN


def _walk(predictor: Predictor, x: Features) -> served.Calibrated:
    if not scipy.sparse.issparse(x):
        return STAGE.rows_of(predictor.batch(x, [STAGE]))
    pieces = dense_pieces(x, predictor.engine.encoder)
    *sums, curves = zip(*(_walk(predictor, piece) for piece in pieces), strict=True)
    return served.Calibrated._make([*(tf.concat(parts, 0) for parts in sums), curves[0]])


class Distribution:
    """The predictive distribution of y in each row, from `layer.distribution(x)`.

    The trees are walked once, however many questions follow. It works eagerly and in graphs.
    Results are tensors, and several targets add a last axis.

    Example:
        >>> d = layer.distribution(x_new)
        >>> d.quantile([0.1, 0.5, 0.9]), d.interval(0.8), 1 - d.cdf(15.0), d.sample(100, seed=0)
    """

    def __init__(self, predictor: Predictor, x: Features, dtype: tf.DType) -> None:
        predictor.statistics.available(["lower"])
        self._targets, self._dtype = predictor.statistics.targets, dtype
        self._transforms = predictor.engine.transforms(self._targets)
        self._is_whole = has_distribution(predictor)
        self._coverage = Record.from_flat(predictor.statistics["calibration_record"]).coverage
        self._record = predictor.tables.tensor("calibration_record")
        with checks.value_errors():
            self._rows = _walk(predictor, x)
        self._count = tf.shape(self._rows.mean)[0]

    def _require_whole(self) -> None:
        forks.require_tensorflow()
        if not self._is_whole:
            raise RuntimeError(
                f"The layer was stored with its {self._coverage:.0%} interval alone. Call "
                "calibrate again, with held_out=True and held-out rows, for the rest."
            )

    def _points(self, name: str, given: float | Values) -> tuple[tf.Tensor, int]:
        """As `[rows or 1, k, targets or 1]`, and the rank that they were given in."""
        self._require_whole()
        if not tf.is_tensor(given):
            cells = [given] if np.isscalar(given) else given
            given = as_numbers(name, cells, np.float64).reshape(np.shape(given))
        points = tf.convert_to_tensor(given)
        if not (points.dtype.is_floating or points.dtype.is_integer):
            raise TypeError(f"{name} must hold numbers, got a tensor of {points.dtype.name}.")
        rank = points.shape.rank
        if rank not in (0, 1, 2) and (rank != 3 or points.shape[2] != self._targets):
            raise ValueError(
                f"{name} must be a number, [k], [rows, k] or [rows, k, targets], got shape "
                f"{points.shape}."
            )
        points = tf.cast(points, tf.float64)
        if rank < 2:
            return tf.reshape(points, [1, -1, 1]), rank
        rows, template = (
            tf.shape(points)[0],
            f"{name} must have a row for each of the \0 in x, got \0.",
        )
        with checks.refuse_if(rows != self._count, template, self._count, rows):
            return tf.identity(points if rank == 3 else points[:, :, None]), rank

    @staticmethod
    def _unless(is_bad: tf.Tensor, rule: str, points: tf.Tensor) -> tf.Tensor:
        bad = tf.boolean_mask(tf.reshape(points, [-1]), tf.reshape(is_bad, [-1]))
        with checks.refuse_if(tf.size(bad) > 0, rule + ", got \0.", bad[:1]):
            return tf.identity(points)

    def _shaped(self, values: tf.Tensor, points: tf.Tensor, rank: int) -> tf.Tensor:
        values.set_shape([None, points.shape[1], *[self._targets] * (self._targets > 1)])
        return values[:, 0] if rank == 0 else values

    def quantile(self, levels: float | Values) -> tf.Tensor:
        """The value that y stays at or below with each probability. Quantiles never cross.

        Args:
            levels: Strictly between 0 and 1: a number, `[k]`, or `[rows, k]`.

        Returns:
            Float64 `[rows]` for a number, and otherwise `[rows, k]`.
        """
        points, rank = self._points("levels", levels)
        is_bad = ~((points > 0) & (points < 1))
        points = self._unless(is_bad, "levels must lie strictly between 0 and 1", points)
        values = served.quantiles(self._transforms, rank >= 2)(*self._rows, self._record, points)
        return self._shaped(values, points, rank)

    def cdf(self, thresholds: float | Values) -> tf.Tensor:
        """P(y ≤ threshold), which includes any point mass at the threshold.

        Args:
            thresholds: A number, `[k]`, or `[rows, k]`. With several targets, `[rows, k, targets]`
                gives each its own.

        Returns:
            Float64 `[rows]` for a number, and otherwise `[rows, k]`.
        """
        points, rank = self._points("thresholds", thresholds)
        points = self._unless(tf.math.is_nan(points), "thresholds must be numbers", points)
        by_row = points if rank >= 2 else tf.tile(points, [self._count, 1, 1])
        values = served.cdf(self._transforms)(*self._rows, self._record, by_row)
        return self._shaped(values, points, rank)

    def interval(self, coverage: float) -> tuple[tf.Tensor, tf.Tensor]:
        """The closed prediction interval that misses y equally often on each side.

        Args:
            coverage: Strictly between 0 and 1. The calibrated one gives `lower` and `upper`.

        Returns:
            The lower and the upper bounds, each `[rows]`, in the layer's dtype.
        """
        coverage = checks.fraction("coverage", coverage)
        if coverage == self._coverage and not self._is_whole:
            return tuple(served.outputs(self._transforms, self._dtype)(*self._rows)[2:])
        ends = self.quantile(interval_levels(coverage))
        lower, upper = (
            served.rounded_outward(ends[:, k], tf.constant(k == 1), self._dtype) for k in (0, 1)
        )
        return lower, upper

    def sample(self, n: int, seed: int | None = None) -> tf.Tensor:
        """Draws values of y, independently for each row and target.

        Args:
            n: How many for each row.
            seed: The same seed gives the same draws. By default they differ from call to call.

        Returns:
            Float64 `[rows, n]`.
        """
        self._require_whole()
        shape = [self._count, checks.whole_number("n", n, at_least=0), self._targets]
        if seed is None:
            levels = tf.random.uniform(shape, dtype=tf.float64)
        else:
            key = np.random.SeedSequence(
                checks.whole_number("seed", seed, at_least=0)
            ).generate_state(2)
            levels = tf.random.stateless_uniform(shape, key.astype(np.int64), dtype=tf.float64)
        return self.quantile(tf.maximum(levels, 2.0**-53))
