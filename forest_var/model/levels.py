"""Quantiles between and beyond the levels at which they were fitted.

A quantile is linear in `coordinate(level)` between two levels of the grid. That gives power-law
tails, which are cautious for Gaussian noise and survive an outlier.
"""

from typing import NamedTuple

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.types import Array

_TAIL_EXPONENT = 0.3


def interval_levels(coverage: float) -> np.ndarray:
    """Rounded, so that those of 0.9 are exactly 0.05 and 0.95."""
    return np.array([(1 - coverage) / 2, (1 + coverage) / 2]).round(15)


def coordinate(levels: Array) -> Array:
    xp = namespace_of(levels)
    tail = 2 * xp.minimum(levels, 1 - levels)
    return xp.sign(levels - 0.5) * xp.expm1(-_TAIL_EXPONENT * xp.log(tail))


def _level_of(coordinates: Array) -> Array:
    xp = namespace_of(coordinates)
    half = xp.exp(-xp.log1p(xp.abs(coordinates)) / _TAIL_EXPONENT) / 2
    return xp.where(coordinates < 0, half, 1 - half)


class QuantileFunction(NamedTuple):
    """For each row, a continuous quantile function."""

    levels: Array  # [knots], rising
    coordinates: Array
    values: Array  # [rows, knots], never falling

    @classmethod
    def through(
        cls, grid: Array, at_levels: Array, coverage: Array, ends: Array
    ) -> "QuantileFunction":
        """Puts the fitted curves in order, without moving the interval's `ends`."""
        xp, values = namespace_of(at_levels), at_levels
        for end, level in ((ends[0], (1 - coverage) / 2), (ends[1], (1 + coverage) / 2)):
            offsets = (grid - level)[:, None]
            values = xp.where(offsets > -1e-13, xp.maximum(values, end), values)
            values = xp.where(offsets < 1e-13, xp.minimum(values, end), values)
        values = xp.sort(xp.transpose(values))

        # One more knot on each side gives the tails their slope, which must not vanish where the
        # outermost curves happen to meet.
        knots = coordinate(grid)
        whole = (values[:, -1:] - values[:, :1]) / (knots[-1] - knots[0]) / 8
        first = (values[:, 1:2] - values[:, :1]) / (knots[1] - knots[0])
        last = (values[:, -1:] - values[:, -2:-1]) / (knots[-1] - knots[-2])
        below, above = (
            values[:, :1] - xp.maximum(first, whole),
            values[:, -1:] + xp.maximum(last, whole),
        )
        knots = xp.concat([knots[:1] - 1, knots, knots[-1:] + 1], 0)
        levels = xp.concat([_level_of(knots[:1]), grid, _level_of(knots[-1:])], 0)
        return cls(levels, knots, xp.concat([below, values, above], 1))

    def _segment(self, after: Array) -> tuple[Array, Array]:
        xp = namespace_of(self.values)
        start = xp.clip(after - 1, 0, xp.shape(self.levels)[0] - 2)
        return start, start + 1

    def quantile(self, levels: Array) -> Array:
        """`levels` is `[rows, k]`, or `[1, k]` for all rows."""
        xp = namespace_of(self.values)
        segment = self._segment(xp.searchsorted(self.levels, levels, side="right"))
        start, end = (xp.take(self.levels, knot, axis=0) for knot in segment)
        first, last = (xp.take(self.coordinates, knot, axis=0) for knot in segment)
        low, high = map(self._values_at, segment)
        share = xp.where(
            levels == start, np.zeros(1), (coordinate(levels) - first) / (last - first)
        )
        value = low + share * (high - low)
        # Rounding must not carry a value past the next knot.
        return xp.where(levels <= end, xp.minimum(value, high), value)

    def cdf(self, thresholds: Array) -> Array:
        """`thresholds` is `[rows, k]`, or `[1, k]` for all rows."""
        xp = namespace_of(self.values)
        segment = self._segment(xp.count_at_most(self.values, thresholds))
        first, last = (xp.take(self.coordinates, knot, axis=0) for knot in segment)
        low, high = map(self._values_at, segment)
        level = _level_of(first + (thresholds - low) / (high - low) * (last - first))
        return xp.where(high > low, level, xp.astype(thresholds >= low, np.float64))

    def _values_at(self, knot: Array) -> Array:
        xp = namespace_of(self.values)
        if knot.shape[0] == 1:  # All rows share these knots.
            return xp.transpose(xp.take(xp.transpose(self.values), knot[0], axis=0))
        return xp.take_by_row(self.values, knot)
