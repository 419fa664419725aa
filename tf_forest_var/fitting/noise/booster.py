"""Boosts a few shallow trees with several values in each leaf, and cross-fits them.

A split moves each value by its Newton step times z² / (z² + 30), with z that step in standard
errors. So a clear effect takes one tree, and chance hardly counts. The histograms come from the
op for leaf moments.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from forest_var.trees.schema import Schema
from tf_forest_var.fitting.noise.bins import BINS, Bins, binned, bins_of
from tf_forest_var.fitting.noise.small_trees import Split, Tree, scaled
from tf_forest_var.wrappers.moments import moments_by_leaf
from tf_forest_var.wrappers.threads import threaded_map

# These three bound the time that the trees add to each served row.
_MOST_TREES, _DEPTH, _MOST_COLUMNS = 12, 3, 24
_DOUBT = 30.0
_LEAST_ROWS = 15  # In a leaf. Each leaf also counts as having that many more, without any error.
_PATIENCE = 3
_CELLS_TO_SCREEN = 1 << 21


class Objective(Protocol):
    def on(self, rows: np.ndarray) -> "Objective":
        """The same for some of the rows."""

    def steps(self, scores: np.ndarray) -> np.ndarray:
        """`[rows, values]`: each row's own Newton step from these sums of the trees."""

    def losses(self, scores: np.ndarray) -> np.ndarray:
        """One or more means over the rows."""

    def settled(self, steps: np.ndarray) -> np.ndarray:
        """The values of leaves, from their rows' mean steps."""


def _histograms(cells: np.ndarray, nodes: int, steps: np.ndarray) -> np.ndarray:
    """`[1 + values, nodes, columns, BINS]`: the rows in each bin, and the sums of their steps.

    `cells` number the bins through all nodes.
    """
    moments = moments_by_leaf(cells, np.full(cells.shape[1], nodes * BINS), steps)
    sums = np.vstack([moments.count, moments.mean.T * moments.count])
    return sums.reshape(len(sums), -1, nodes, BINS).swapaxes(1, 2)


class _Gains(NamedTuple):
    """Of each possible split, as `[nodes, columns, BINS]` arrays, for steps of unit variance."""

    gain: np.ndarray
    rows: np.ndarray  # On its first side: up to this bin, or in it for categories.
    others: np.ndarray
    sums: np.ndarray  # On a first axis: of those rows' steps, about their node's mean.

    @classmethod
    def of(cls, histograms: np.ndarray, is_category: np.ndarray) -> "_Gains":
        first = histograms.cumsum(axis=-1)
        whole = first[:, :, :1, -1:].copy()
        first[:, :, is_category] = histograms[:, :, is_category]
        rows, others = first[0], whole[0] - first[0]
        sums = first[1:] - rows * (whole[1:] / np.maximum(whole[0], 1))
        gain = np.einsum("v...,v...->...", sums, sums) * whole[0] / np.maximum(rows * others, 1)
        gain[np.minimum(rows, others) < _LEAST_ROWS] = 0
        gain[:, is_category, 0] = 0
        return cls(gain, rows, others, sums)


def _standardised(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    deviation = np.sqrt(np.einsum("rv,rv->v", steps, steps) / len(steps)) + 1e-9
    return steps / deviation, deviation


class _Model:
    """One that is trained on some rows, and tested on the others."""

    def __init__(
        self,
        cells: np.ndarray,
        bins: Sequence[Bins],
        objective: Objective,
        is_test: np.ndarray,
        width: int,
    ) -> None:
        train, self.test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
        self._cells, self._bins, self._split = cells[np.r_[train, self.test]], bins, len(train)
        self._objective, self._scores = objective.on(train), np.zeros((len(cells), width))
        self._is_category = np.array([each.categories > 0 for each in bins])
        self._row_starts = np.arange(len(cells)) * len(bins)
        self.trees: list[Tree] = []

    def grow(self) -> np.ndarray:
        """Adds a tree, and returns the scores of the test rows."""
        end, node, levels = self._split, np.zeros(len(self._cells), np.int32), []
        steps, unit = _standardised(self._objective.steps(self._scores[:end]))
        values, histograms = steps.mean(axis=0)[None], _histograms(self._cells[:end], 1, steps)
        for depth in range(_DEPTH):
            gains, nodes = _Gains.of(histograms, self._is_category), np.arange(1 << depth)
            column, cut = divmod(gains.gain.reshape(len(nodes), -1).argmax(axis=1), BINS)
            gain, *sizes, sums = (part[..., nodes, column, cut] for part in gains)
            levels.append((column, cut, gain))
            rows, sums = np.stack(sizes, axis=1), (sums * (gain > 0)).T
            squares = sums**2 * (1 / np.maximum(rows, 1)).sum(axis=1)[:, None]
            trusted, shares = sums * squares / (squares + _DOUBT), [1, -1] / (rows + _LEAST_ROWS)
            values = (values[:, None] + trusted[:, None] * shares[..., None]).reshape(
                2 << depth, -1
            )
            beyond = np.arange(BINS) - cut[:, None]
            is_second = np.where(self._is_category[column, None], beyond != 0, beyond > 0)
            children = (2 * nodes[:, None] + (is_second & (gain[:, None] > 0))).astype(np.int32)
            node = children.take(
                node * BINS + self._cells.take(self._row_starts + column.take(node))
            )
            if depth + 1 < _DEPTH:
                histograms = self._of_children(histograms, node[:end], steps)
        values = self._objective.settled(values * unit)
        self._scores += values.take(node, axis=0)
        self.trees.append(self._tree(levels, values, 0))
        return self._scores[end:]

    def _of_children(self, parents: np.ndarray, child: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Counts the smaller child of each node, whose sibling has the rest."""
        sizes = np.bincount(child, minlength=2 * (nodes := parents.shape[1])).reshape(-1, 2)
        is_smaller = (sizes.argmin(axis=1)[:, None] == [0, 1]).ravel()
        rows = np.flatnonzero(is_smaller.take(child))
        cells = self._cells.take(rows, axis=0) + (child.take(rows) // 2 * BINS)[:, None]
        smaller = _histograms(cells, nodes, steps.take(rows, axis=0))
        children = np.empty((len(parents), 2 * nodes, *parents.shape[2:]))
        children[:, is_smaller], children[:, ~is_smaller] = smaller, parents - smaller
        return children

    def _tree(self, levels: list[tuple], values: np.ndarray, node: int) -> Tree:
        if not levels:
            return values[node]
        column, cut, gain = (part[node] for part in levels[0])
        first, bins = self._tree(levels[1:], values, 2 * node), self._bins[column]
        if not gain:
            return first
        sides = first, self._tree(levels[1:], values, 2 * node + 1)
        return Split(bins.column, bins.test(cut), *sides[:: -1 if bins.categories else 1])


def _screened(
    x: np.ndarray, bins: list[Bins], steps: np.ndarray, fold: np.ndarray
) -> Callable[[int], list[int]]:
    """Gives the most promising columns of a wide x, judged without one fold."""
    if len(bins) <= _MOST_COLUMNS:
        return lambda _: list(range(len(bins)))
    some = slice(None, None, 1 + len(x) // max(_CELLS_TO_SCREEN // len(bins), 1024))
    cells, is_category = binned(x[some], bins), np.array([each.categories > 0 for each in bins])

    def without(number: int) -> list[int]:
        kept = fold[some] != number
        histograms = _histograms(cells[kept], 1, _standardised(steps[some][kept])[0])
        gains = _Gains.of(histograms, is_category).gain[0].max(axis=1)
        return np.argsort(-gains)[:_MOST_COLUMNS].tolist()

    return without


def _models(
    x: np.ndarray, schema: Schema, objective: Objective, fold: np.ndarray, width: int
) -> list[_Model]:
    """One without each fold."""
    columns = np.setdiff1d(range(schema.num_columns), schema.ignored).tolist()
    if len(x) < 4 * _LEAST_ROWS or len(numbers := np.unique(fold)) < 2 or not columns:
        return []
    bins = bins_of(x, schema, columns)
    choose = _screened(x, bins, objective.steps(np.zeros((len(x), width))), fold)
    chosen = {number: choose(number) for number in numbers}
    used, models = np.unique([*chosen.values()]), []
    cells = binned(x, [bins[at] for at in used])
    for number, own in chosen.items():
        its_cells, its_bins = cells.take(used.searchsorted(own), axis=1), [bins[at] for at in own]
        models.append(_Model(its_cells, its_bins, objective, fold == number, width))
    return models


def _rounds(models: list[_Model], rows: int, width: int) -> Iterator[np.ndarray]:
    for _ in range(_MOST_TREES if models else 0):
        scores = np.empty((rows, width))
        for model, found in zip(models, threaded_map(_Model.grow, models), strict=True):
            scores[model.test] = found
        yield scores


def cross_fitted(
    x: np.ndarray, schema: Schema, objective: Objective, fold: np.ndarray, width: int
) -> Iterator[np.ndarray]:
    """After each tree, every row's `[rows, width]` scores from trees that did not see its fold."""
    return _rounds(_models(x, schema, objective, fold, width), len(x), width)


class Boosted(NamedTuple):
    trees: list[Tree]  # Their sum is the mean of the folds' models.
    scores: np.ndarray  # Those of `cross_fitted`.


def boosted(
    x: np.ndarray, schema: Schema, objective: Objective, fold: np.ndarray, width: int
) -> Boosted:
    """Stops where the last of the folds' losses is least, which may be before the first tree."""
    models, best = _models(x, schema, objective, fold, width), np.zeros((len(x), width))
    count, least = 0, objective.losses(best)
    for trees, scores in enumerate(_rounds(models, len(x), width), start=1):
        if np.any((losses := objective.losses(scores)) < least):
            count, least, best = trees, np.minimum(losses, least), scores
        elif trees - count >= _PATIENCE:
            break
    # One model of all rows would give scores of another kind than those that the curves know.
    averaged = [scaled(tree, 1 / len(models)) for model in models for tree in model.trees[:count]]
    return Boosted(averaged, best)
