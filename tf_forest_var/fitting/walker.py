"""Walks rows and accumulates their moments, as fitting needs it."""

import abc
from collections.abc import Iterator

import numpy as np

from forest_var.model.leaf_table import EXACT
from forest_var.model.moments import Moments
from forest_var.trees.ensemble import Ensemble, GivenLeaves, Trees
from forest_var.walk.engine import FLOAT64, Engine, GivenLeavesEngine, Summary
from forest_var.walk.host import HostEngine
from tf_forest_var.wrappers.moments import moments_by_leaf, moments_in_forest
from tf_forest_var.wrappers.threads import num_threads


class Walker(Engine):
    @abc.abstractmethod
    def leaves(self, x: np.ndarray, trees: range) -> np.ndarray:
        """`[rows, trees]`, numbered within each tree."""

    @abc.abstractmethod
    def moments(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        """`weights` is `[rows]` or `[trees, rows]`."""

    def stepped(self, x: np.ndarray) -> np.ndarray:
        """The matrix that the trees read."""
        return x

    @property
    def is_one_forest(self) -> bool:
        return self.aggregation.is_one_forest

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The model's own prediction, `[rows, targets]`, before any inverse of y's transform."""
        return self.aggregation.prediction(self.own_sums(x).mean.reshape(-1, self.ensemble.targets))

    def own_sums(self, x: np.ndarray) -> Summary:
        """Of the trees' own values, before the link. `within_variance` holds their mean size."""
        values = self.ensemble.leaf_values
        table = EXACT.join(prediction=values, variance=abs(values))
        return self.before_link(x, table, values.shape[1], FLOAT64)

    def leaves_of(self, trees: range) -> slice:
        return slice(self.leaf_offsets[trees.start], self.leaf_offsets[trees.stop])

    def offsets_of(self, trees: range) -> np.ndarray:
        """The leaf offsets of these trees alone."""
        return self.leaf_offsets[trees.start : trees.stop + 1] - self.leaf_offsets[trees.start]

    def tree_ranges(self, rows: int, cells: int = 1 << 23) -> Iterator[range]:
        """Splits the trees so that a rows x trees matrix of each part stays small."""
        step = max(8, cells // max(rows, 1))
        return (range(t, min(t + step, self.num_trees)) for t in range(0, self.num_trees, step))


class _OfEnsemble(HostEngine, Walker):
    def moments(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        words, trees = self.ensemble.packed.words, trees or range(self.num_trees)
        return moments_in_forest(words, trees, self.stepped(x), y, weights)


class _OfGivenLeaves(GivenLeavesEngine, Walker):
    trees: GivenLeaves

    def leaves(self, x: np.ndarray, trees: range) -> np.ndarray:
        return x[:, trees.start : trees.stop]

    def moments(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        sizes = np.broadcast_to(self.trees.leaves_per_tree, x.shape[1])
        return moments_by_leaf(x, sizes, y, weights)


def walker_of(trees: Trees) -> Walker:
    return (
        _OfEnsemble(trees, num_threads()) if isinstance(trees, Ensemble) else _OfGivenLeaves(trees)
    )
