"""Gives the values that many rows share a chance of their own in each row.

The pinball loss hardly cares whether a quantile is 0 or just above it, so the curves get the chance
of 0 only roughly right. At the edges of such values, logistic curves say what P(y ≤ edge) is. The
levels are then stretched piecewise linearly to fit, and those of the interval stay where they are.
"""

from typing import Annotated, NamedTuple

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.basis import WIDTH
from forest_var.model.levels import QuantileFunction
from forest_var.types import Array

EDGES = 8
_CLEARANCE = 1e-9  # Keeps the knots apart from the fixed ones.
_SUREST = 1e-3  # Beyond this level, the curves' tails are an assumption.


class Masses(NamedTuple):
    used: Annotated[Array, 1]  # How many of the edges are.
    edges: Annotated[Array, EDGES]  # Rising, on the scale of the trees.
    trust: Annotated[Array, EDGES]  # The weight of the log odds that the quantile curves give.
    curves: Annotated[Array, EDGES, WIDTH]

    @classmethod
    def none(cls) -> "Masses":
        return cls(np.zeros(1), np.zeros(EDGES), np.zeros(EDGES), np.zeros((EDGES, WIDTH)))

    def in_use(self) -> "Masses":
        end = namespace_of(self.used).astype(self.used[0], np.int32)
        return Masses(self.used, self.edges[:end], self.trust[:end], self.curves[:end])


def log_odds(chances: Array) -> Array:
    xp = namespace_of(chances)
    clipped = xp.clip(chances, _SUREST, 1 - _SUREST)
    return xp.log(clipped / (1 - clipped))


def _interpolated(levels: Array, knots: Array, values: Array) -> Array:
    xp = namespace_of(knots)
    start = xp.clip(xp.count_at_most(knots, levels) - 1, 0, xp.shape(knots)[1] - 2)
    first, last, low, high = (
        xp.take_by_row(table, start + step) for table in (knots, values) for step in (0, 1)
    )
    return xp.minimum(low + (levels - first) / (last - first) * (high - low), high)


class Stretched(NamedTuple):
    """A quantile function that has at each of the levels `wanted` what another has at `own`."""

    function: QuantileFunction
    own: Array  # [rows, knots], rising from 0 to 1
    wanted: Array

    @classmethod
    def of(
        cls, function: QuantileFunction, masses: Masses, curves: Array, coverage: Array
    ) -> "Stretched":
        """`curves` has the values of those of `masses`, as `[edges, rows]`."""
        xp = namespace_of(curves)
        own = xp.clip(function.cdf(masses.edges[None]), _CLEARANCE, 1 - _CLEARANCE)
        chances = 1 / (1 + xp.exp(-(masses.trust * log_odds(own) + xp.transpose(curves))))
        zero = xp.zeros_like(own[:, :1])
        low, high = (zero + xp.rint((1 + s * coverage) / 2 * 1e15) / 1e15 for s in (-1, 1))
        least = xp.where(own < low, zero, xp.where(own < high, low, high))
        most = xp.where(own < low, low, xp.where(own < high, high, zero + 1))
        chances = xp.clip(chances, least + _CLEARANCE, most - _CLEARANCE)
        knots = (xp.sort(xp.concat([zero, low, high, zero + 1, v], 1)) for v in (own, chances))
        return cls(function, *knots)

    def quantile(self, levels: Array) -> Array:
        own = _interpolated(levels, self.wanted, self.own)
        return self.function.quantile(namespace_of(own).clip(own, 1e-300, 1 - 2.0**-53))

    def cdf(self, thresholds: Array) -> Array:
        return _interpolated(self.function.cdf(thresholds), self.own, self.wanted)
