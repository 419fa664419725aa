"""The two ways in which a row's leaves tell how far its y may lie from the prediction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.leaf_table import LeafTable
from forest_var.types import Array


class Signals(NamedTuple):
    """All that the calibrated outputs depend on. Each is `[rows]`, for one target."""

    mean: Array
    spread: Array  # In the units of a variance.
    bias: Array  # The residuals of other rows in the same leaves, averaged over the trees.
    noise: Array | None = None  # `[TERMS, rows]`, from any noise trees.


class Spread(NamedTuple):
    columns: LeafTable  # The pair that a calibrated layer walks after those of `EXACT`.
    # Takes the prediction, the variance between trees, and the pair's means over the trees.
    signals: Callable[[Array, Array, Array, Array], Signals]

    def table(self, exact: np.ndarray, **columns: np.ndarray) -> np.ndarray:
        return np.hstack([exact, self.columns.join(**columns)])


def _of_leaves(mean: Array, between: Array, bias: Array, noise: Array) -> Signals:
    return Signals(mean, between + noise, bias)


def _of_residuals(mean: Array, between: Array, weight: Array, weighted_size: Array) -> Signals:
    size = weighted_size / weight
    return Signals(mean, size * size, namespace_of(mean).zeros_like(mean))


# For forests. `bias` is the mean honest residual of a leaf's rows, and `noise` the variance of y
# among those that its tree was trained on.
OF_LEAVES = Spread(LeafTable((("bias", "noise"),)), _of_leaves)
# Where the trees show no spread of their own, as for boosters: a weighted mean, over the trees, of
# the size of the honest residuals in each leaf.
OF_RESIDUALS = Spread(LeafTable((("weight", "weighted_size"),)), _of_residuals)
