"""The grid of levels at which quantiles are fitted, and what lies between and beyond them.

A quantile is linear in `coordinate(level)` between two levels of the grid. That gives power-law
tails, which are cautious for Gaussian noise and survive an outlier.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special
import tensorflow as tf

from tf_forest_var.util.types import Array

_LOWER_HALF = np.array([0.001, 0.003, 0.01, 0.025, 0.05, 0.1, 0.17, 0.27, 0.38])
_FEWEST_ROWS_BEYOND = 2.5
_TAIL_EXPONENT = 0.3


def interval_levels(coverage: float) -> np.ndarray:
    """Rounded, so that those of 0.9 are exactly 0.05 and 0.95."""
    return np.array([(1 - coverage) / 2, (1 + coverage) / 2]).round(15)


def rows_for_coverage(coverage: float) -> int:
    """Below this many residuals, the conformal interval is the whole line."""
    return math.ceil(2 / (1 - coverage) - 1 - 1e-9)


def with_levels(grid: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The wanted levels, and those of the grid that are not close to one."""
    gaps = abs(scipy.special.ndtri(grid)[:, None] - scipy.special.ndtri(wanted))
    return np.union1d(grid[gaps.min(axis=1) > 0.1], wanted)


def grid_for(rows: int, coverage: float) -> np.ndarray:
    lower = _LOWER_HALF[rows * _LOWER_HALF >= _FEWEST_ROWS_BEYOND]
    grid = (
        with_levels(np.r_[lower, (1 - lower).round(15)], interval_levels(coverage))
        if len(lower)
        else interval_levels(coverage)
    )
    return np.union1d(grid, [0.5])


def coordinate(levels: Array) -> tf.Tensor:
    tail = 2 * tf.minimum(levels, 1 - levels)
    return tf.sign(levels - 0.5) * tf.math.expm1(-_TAIL_EXPONENT * tf.math.log(tail))


def _level_of(coordinates: tf.Tensor) -> tf.Tensor:
    half = tf.exp(-tf.math.log1p(tf.abs(coordinates)) / _TAIL_EXPONENT) / 2
    return tf.where(coordinates < 0, half, 1 - half)


class QuantileFunction(NamedTuple):
    """For each row, a continuous quantile function."""

    levels: tf.Tensor  # [knots], rising
    coordinates: tf.Tensor
    values: tf.Tensor  # [rows, knots], never falling

    @classmethod
    def through(
        cls, grid: tf.Tensor, at_levels: tf.Tensor, coverage: tf.Tensor, ends: tf.Tensor
    ) -> "QuantileFunction":
        """Puts the fitted curves in order, without moving the interval's `ends`."""
        # -1 below the interval, 0 at its ends and 1 above it, as seen from each end.
        offsets = tf.stack([grid - (1 - coverage) / 2, grid - (1 + coverage) / 2])[:, :, None]
        lower, upper = tf.unstack(ends, 2)
        is_past, is_before = offsets > -1e-13, offsets < 1e-13
        values = at_levels
        for end, side in ((lower, 0), (upper, 1)):
            values = tf.where(is_past[side], tf.maximum(values, end), values)
            values = tf.where(is_before[side], tf.minimum(values, end), values)
        values = tf.sort(tf.transpose(values), axis=1)

        # One more knot on each side gives the tails their slope, which must not vanish where the
        # outermost curves happen to meet.
        knots = coordinate(grid)
        whole = (values[:, -1:] - values[:, :1]) / (knots[-1] - knots[0]) / 8
        first = (values[:, 1:2] - values[:, :1]) / (knots[1] - knots[0])
        last = (values[:, -1:] - values[:, -2:-1]) / (knots[-1] - knots[-2])
        below, above = (
            values[:, :1] - tf.maximum(first, whole),
            values[:, -1:] + tf.maximum(last, whole),
        )
        knots = tf.concat([knots[:1] - 1, knots, knots[-1:] + 1], 0)
        levels = tf.concat([_level_of(knots[:1]), grid, _level_of(knots[-1:])], 0)
        return cls(levels, knots, tf.concat([below, values, above], 1))

    def _segment(self, after: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        start = tf.clip_by_value(after - 1, 0, tf.size(self.levels) - 2)
        return start, start + 1

    def quantile(self, levels: tf.Tensor) -> tf.Tensor:
        """`levels` is `[rows, k]`, or `[1, k]` for all rows."""
        after = tf.searchsorted(self.levels, tf.reshape(levels, [-1]), side="right")
        start, end = self._segment(tf.reshape(after, tf.shape(levels)))
        first, last = (tf.gather(self.coordinates, place) for place in (start, end))
        share = (coordinate(levels) - first) / (last - first)
        share = tf.where(levels == tf.gather(self.levels, start), tf.zeros_like(share), share)
        low, high = (self._values_at(place) for place in (start, end))
        value = low + share * (high - low)
        # Rounding must not carry a value past the next knot.
        return tf.where(levels <= tf.gather(self.levels, end), tf.minimum(value, high), value)

    def cdf(self, thresholds: tf.Tensor) -> tf.Tensor:
        """`thresholds` is `[rows, k]`."""
        start, end = self._segment(tf.searchsorted(self.values, thresholds, side="right"))
        first, last = (tf.gather(self.coordinates, place) for place in (start, end))
        low, high = (self._values_at(place) for place in (start, end))
        level = _level_of(first + (thresholds - low) / (high - low) * (last - first))
        return tf.where(high > low, level, tf.cast(thresholds >= low, tf.float64))

    def _values_at(self, knot: tf.Tensor) -> tf.Tensor:
        rows, knots = tf.unstack(tf.shape(self.values), 2)
        return tf.gather(tf.reshape(self.values, [-1]), tf.range(rows)[:, None] * knots + knot)
