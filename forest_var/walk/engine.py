"""Walks trees and sums up their leaves. Given the leaves, array functions do the rest."""

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from forest_var.arrays import namespace_of, stacked
from forest_var.model.leaf_table import EXACT
from forest_var.model.noise_trees import NoiseTrees
from forest_var.model.second_trees import SecondTrees
from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.types import Array

# Gives one of a fitted model's arrays in the form that an engine reads, such as a variable.
type Reader = Callable[[np.ndarray], Array]
FLOAT64 = np.dtype(np.float64)
_CELLS_PER_BLOCK = 1 << 17  # Of rows x trees, so that they stay in the cache.


class Summary(NamedTuple):
    """A table of leaves, summed up over each row's trees. Several targets add a last axis."""

    mean: Array
    within_variance: Array
    between_variance: Array
    variance: Array
    extra_means: Array  # [rows, columns]: of the table's columns after those of `EXACT`.


class Engine(abc.ABC):
    """Takes encoded rows to their leaves. A subclass needs only `table_rows`."""

    def __init__(self, trees: Trees) -> None:
        self.trees, self.schema, self.aggregation = trees, trees.schema, trees.aggregation
        self.leaf_offsets = trees.leaf_offsets
        self.num_trees = len(self.leaf_offsets) - 1

    @property
    def ensemble(self) -> Ensemble:
        if not isinstance(self.trees, Ensemble):
            raise ValueError("LeafVariance has leaf indices only, and no trees.")
        return self.trees

    @abc.abstractmethod
    def table_rows(self, x: Array) -> Array:
        """`[trees, rows]`: the leaves, numbered through all trees."""

    def second_table_rows(self, x: Array, second: SecondTrees) -> Array:
        raise NotImplementedError

    def _numbered(self, leaves: Array, offsets: np.ndarray) -> Array:
        """`table_rows`, from `[rows, trees]` leaves that are numbered within each tree."""
        return namespace_of(leaves).transpose(leaves) + offsets[:-1, None].astype(np.int32)

    def in_blocks(self, work: Callable[[Array], Sequence[Array]], x: Array) -> Sequence[Array]:
        """For work that holds a rows x trees matrix."""
        return namespace_of(x).in_row_blocks(work, [x], max(64, _CELLS_PER_BLOCK // self.num_trees))

    def summarise(self, x: Array, table: Array, targets: int, dtype: np.dtype = FLOAT64) -> Summary:
        """Its `mean` is the prediction, before any inverse of y's transform.

        The engine may give `dtype` if that saves a cast, and otherwise gives float64.
        """
        summary = self.before_link(x, table, targets, dtype)
        return summary._replace(mean=self.aggregation.prediction(summary.mean))

    def before_link(self, x: Array, table: Array, targets: int, dtype: np.dtype) -> Summary:
        dtype = dtype if self.aggregation.link == "identity" else FLOAT64
        if len(runs := self.aggregation.trees_by_target()) < 2:
            return self._over_trees(x, table, targets, dtype, [range(self.num_trees)])[0]
        *exact, extras = zip(*self._over_trees(x, table, targets, dtype, runs), strict=True)
        # Every tree has something to say on the size of each target's residuals.
        shares = [len(run) / self.num_trees * part for run, part in zip(runs, extras, strict=True)]
        own = (stacked([part[:, k] for k, part in enumerate(parts)]) for parts in exact)
        return Summary._make([*own, sum(shares[1:], shares[0])])

    def _over_trees(
        self, x: Array, table: Array, targets: int, dtype: np.dtype, runs: list[range]
    ) -> list[Summary]:
        """One summary for each run of trees."""
        xp = namespace_of(x)

        def of_trees(values: Array, trees: int) -> list[Array]:
            shifted = values - (pivot := values[0])
            shift = xp.sum(shifted, axis=0) / trees
            means, squares = pivot + shift, xp.zeros_like(shift)
            if not self.aggregation.is_boosted:
                squares = xp.maximum(
                    xp.sum(xp.square(shifted), axis=0) / trees - shift * shift, 0.0
                )
            between = EXACT.column(squares, "prediction", targets)
            mean, within = (EXACT.column(means, name, targets) for name in EXACT.names)
            shape = [-1] if targets == 1 else [-1, targets]
            exact = (xp.reshape(v, shape) for v in (mean, within, between, within + between))
            return [*exact, means[:, EXACT.width(targets) :]]

        def of_block(block: Array) -> list[Array]:
            values = xp.take(table, self.table_rows(block), axis=0)
            parts = xp.split(values, [run.start for run in runs[1:]]) if runs[1:] else [values]
            return [
                sums for pair in zip(parts, map(len, runs), strict=True) for sums in of_trees(*pair)
            ]

        return list(map(Summary._make, itertools.batched(self.in_blocks(of_block, x), 5)))

    def of_noise_trees(self, noise: NoiseTrees) -> "Engine":
        raise NotImplementedError

    def noise_means(self, x: Array, noise: NoiseTrees, read: Reader) -> list[Summary | None]:
        """One for each run, or None where that is known to be empty."""
        runs, found = list(filter(None, noise.ranges)), []
        if runs:
            x, engine = namespace_of(x).astype(x, np.float32), self.of_noise_trees(noise)
            found = engine._over_trees(x, read(noise.values), 1, FLOAT64, runs)
        return [found.pop(0) if run else None for run in noise.ranges]

    def two_tree(self, x: Array, second: SecondTrees, read: Reader) -> Array:
        """`[rows, targets]`: the mean over trees of h·μ − μ²."""
        xp, first_means, second_values = namespace_of(x), read(second.mu), read(second.h)

        def of_block(block: Array) -> list[Array]:
            mu = xp.take(first_means, self.table_rows(block), axis=0)
            h = xp.take(second_values, self.second_table_rows(block, second), axis=0)
            return [xp.mean((h - mu) * mu, axis=0)]

        return self.in_blocks(of_block, x)[0]


class GivenLeavesEngine(Engine):
    """Takes leaf indices as they are."""

    def table_rows(self, x: Array) -> Array:
        return self._numbered(x, self.leaf_offsets)
