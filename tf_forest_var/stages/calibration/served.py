"""The calibrated outputs, quantiles and probabilities of a batch, in stock TensorFlow ops.

Here `transforms` has an entry for each target, even if it has no steps.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import tensorflow as tf

from tf_forest_var.core.target_transform import FAR, TargetTransform, Transforms
from tf_forest_var.engines.base import Summary
from tf_forest_var.engines.row_blocks import map_row_blocks
from tf_forest_var.stages.calibration.curves import Curves
from tf_forest_var.stages.calibration.evidence import CALIBRATED, Signals
from tf_forest_var.stages.calibration.levels import QuantileFunction
from tf_forest_var.stages.calibration.record import levels_in
from tf_forest_var.util.variables import outside_any_scope

T = TypeVar("T")
_GRAPHS_TO_KEEP = 16
_BLOCK_ROWS = 4096  # Keeps the intermediate values in the cache.


def rounded_outward(values: tf.Tensor, is_upper: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Casts upper bounds up and lower bounds down, so that an interval keeps its ties."""
    if dtype == tf.float64:
        return values
    nearest = tf.cast(values, dtype)
    error = tf.cast(nearest, tf.float64) - values
    bits = tf.bitcast(nearest, tf.int32 if dtype.size == 4 else tf.int16)
    one = tf.ones([], bits.dtype)
    step = tf.where(is_upper == (bits >= 0), one, -one)
    is_inward = tf.where(is_upper, error < 0, error > 0)
    return tf.bitcast(tf.where(is_inward, bits + step, bits), dtype)


def _joined(by_target: Sequence[tf.Tensor]) -> tf.Tensor:
    return by_target[0] if len(by_target) == 1 else tf.stack(by_target, axis=-1)


class Calibrated(NamedTuple):
    """The walk's sums for some rows, and the curves that they go through."""

    mean: tf.Tensor
    between: tf.Tensor
    extra_means: tf.Tensor
    curves: tf.Tensor  # [targets, parameters]

    @classmethod
    def of(cls, summary: Summary, curves: tf.Tensor) -> "Calibrated":
        return cls(summary.mean, summary.between_variance, summary.extra_means, curves)

    def in_blocks(self, targets: int, work: Callable[..., T], *by_row: tf.Tensor) -> T:
        """Calls `work` with each target's curves and signals, and blocks of `by_row`."""
        curves = [Curves.from_flat(flat) for flat in tf.unstack(self.curves, targets)]

        def of_block(block: list[tf.Tensor]) -> T:
            mean, between, extra_means, *more = block
            signals = Signals.by_target(
                mean, between, extra_means, [c.of_residuals for c in curves]
            )
            return work(list(zip(curves, signals, strict=True)), *more)

        return map_row_blocks(of_block, [*self[:3], *by_row], _BLOCK_ROWS)


def _traced[T](work: Callable[..., T], targets: int, *more: list[int | None]) -> Callable[..., T]:
    """Run eagerly, these dozens of small ops would take longer than the walk."""
    shape = [None] if targets == 1 else [None, targets]
    shapes = (shape, shape, [None, CALIBRATED.extras.width(targets)], [targets, None], *more)
    specs = [tf.TensorSpec(shape, tf.float64) for shape in shapes]
    function = tf.function(lambda *v: work(Calibrated(*v[:4]), *v[4:]), autograph=False)
    return outside_any_scope(lambda: function.get_concrete_function(*specs))


@functools.lru_cache(_GRAPHS_TO_KEEP)
def outputs(transforms: Transforms, dtype: tf.DType) -> Callable[..., list[tf.Tensor]]:
    """Takes a `Calibrated`'s fields. Gives the calibrated mean and variance, lower and upper."""

    targets = len(transforms)

    def of_target(curves: Curves, signals: Signals, transform: TargetTransform) -> list[tf.Tensor]:
        frame, support = curves.frame(signals), curves.support
        ends = support.rounded(transform.inverse(frame.ends))
        ends = rounded_outward(ends, tf.constant([[False], [True]]), dtype)
        mean, variance = frame.mean, frame.variance
        if transform:
            mean, variance = curves.smearing.moments(transform, support, mean, variance)
        mean = tf.clip_by_value(mean, support.low, support.high)
        return [tf.cast(mean, dtype), tf.cast(variance, dtype), *tf.unstack(ends, 2)]

    def work(parts: list[tuple[Curves, Signals]]) -> list[tf.Tensor]:
        by_target = (of_target(*part, t) for part, t in zip(parts, transforms, strict=True))
        return [_joined(values) for values in zip(*by_target, strict=True)]

    return _traced(lambda rows: rows.in_blocks(targets, work), targets)


def _function_of(curves: Curves, signals: Signals, record: tf.Tensor) -> QuantileFunction:
    coverage, grid, _ = levels_in(record)
    frame = curves.frame(signals)
    return QuantileFunction.through(grid, curves.at_levels(frame), coverage, frame.ends)


@functools.lru_cache(_GRAPHS_TO_KEEP)
def quantiles(transforms: Transforms, per_row: bool) -> Callable[..., tf.Tensor]:
    """Takes a `Calibrated`'s fields, the record, and levels `[rows or 1, k, targets or 1]`."""
    targets = len(transforms)

    def of_rows(rows: Calibrated, record: tf.Tensor, all_levels: tf.Tensor) -> tf.Tensor:
        def work(parts: list[tuple[Curves, Signals]], levels: tf.Tensor = all_levels) -> tf.Tensor:
            results = []
            for target, (curves, signals) in enumerate(parts):
                own = levels[:, :, target % tf.shape(levels)[2]]
                continuous = _function_of(curves, signals, record).quantile(own)
                results.append(curves.support.rounded(transforms[target].inverse(continuous)))
            return _joined(results)

        return rows.in_blocks(targets, work, *[all_levels] * per_row)

    return _traced(of_rows, targets, [None], [None, None, None])


@functools.lru_cache(_GRAPHS_TO_KEEP)
def cdf(transforms: Transforms) -> Callable[..., tf.Tensor]:
    """Takes a `Calibrated`'s fields, the record, and thresholds `[rows, k, targets or 1]`."""
    targets = len(transforms)

    def of_rows(rows: Calibrated, record: tf.Tensor, all_thresholds: tf.Tensor) -> tf.Tensor:
        def work(parts: list[tuple[Curves, Signals]], thresholds: tf.Tensor) -> tf.Tensor:
            results = []
            for target, (curves, signals) in enumerate(parts):
                own = thresholds[:, :, target % tf.shape(thresholds)[2]]
                function = _function_of(curves, signals, record)
                own = curves.support.greatest_at_most(own)
                scaled = tf.where(abs(own) < FAR, transforms[target].forward(own), own)
                results.append(function.cdf(scaled))
            return _joined(results)

        return rows.in_blocks(targets, work, all_thresholds)

    return _traced(of_rows, targets, [None], [None, None, None])
