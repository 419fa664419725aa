"""Honest residuals, and what the forest knew about each row without having seen it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import tensorflow as tf

from tf_forest_var.core.moments import ratio
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.engines.given_leaves import GivenLeavesEngine
from tf_forest_var.stages.bags import Bags
from tf_forest_var.util import randomness
from tf_forest_var.util.threads import threaded_map

# Above this many row-and-tree pairs, the trees are walked twice and no leaves are kept.
_CELLS_TO_KEEP = 1 << 26


class Evidence(NamedTuple):
    """All `[rows, targets]`."""

    residual: np.ndarray
    mean: np.ndarray
    spread: np.ndarray  # Within plus between variance.
    local_bias: np.ndarray  # The residuals of the other rows in its leaves, averaged.


class LeafEvidence(NamedTuple):
    """The `[leaves, targets]` tables that give a new row's `local_bias` and within variance."""

    bias: np.ndarray
    within: np.ndarray


def held_out(engine: Engine, table: np.ndarray, rows: Rows, leaves: LeafEvidence) -> Evidence:
    """For rows that have had no part in anything."""
    return _evidence(engine, table, rows, leaves.bias, np.zeros_like(leaves.bias))


def _evidence(
    engine: Engine, table: np.ndarray, rows: Rows, bias: np.ndarray, own_share: np.ndarray
) -> Evidence:
    targets = rows.y.shape[1]
    summary = engine.summarise(rows.x, np.hstack([table, bias, own_share]), targets, tf.float64)
    mean, spread = (np.reshape(v, (-1, targets)) for v in (summary.mean, summary.variance))
    local_bias, share = np.hsplit(np.asarray(summary.extra_means), 2)
    residual = rows.y - mean
    return Evidence(residual, mean, spread, local_bias - share * residual)


def leave_one_out(engine: Engine, table: np.ndarray, rows: Rows) -> tuple[Evidence, LeafEvidence]:
    """For held-out rows from which the bias table is then made."""
    mean = engine.summarise(rows.x, table, rows.y.shape[1], tf.float64).mean
    moments = engine.moments(rows.x, rows.y - np.reshape(mean, rows.y.shape), None)
    # A leaf's bias is Σr / (n + 1), which is 0 when empty. Without row i it is (Σr − r_i) / n.
    count = np.broadcast_to(moments.count[:, None], moments.mean.shape)
    evidence = _evidence(engine, table, rows, moments.mean, ratio(np.ones_like(count), count))
    return evidence, LeafEvidence(moments.mean * count / (count + 1), table[:, 1::2])


class _SomeTrees:
    """A few trees, with every training row's leaf in them."""

    def __init__(self, engine: Engine, x: tf.Tensor, bags: Bags, trees: range) -> None:
        self._by_leaf = GivenLeavesEngine(
            np.diff(engine.leaf_offsets[trees.start : trees.stop + 1])
        )
        self._ids, self._bags, self._trees = engine.leaves(x, trees), bags, trees
        assert (engine.ensemble and engine.ensemble.leaf_values) is not None
        self.values = (engine.ensemble and engine.ensemble.leaf_values)[engine.leaves_of(trees)]
        is_out = bags.draws[trees.start : trees.stop] == 0
        starts = np.append(0, is_out.sum(axis=0, dtype=np.int32).cumsum())
        leaves = np.asarray(self._ids) + self._by_leaf.leaf_offsets[:-1].astype(np.int32)
        leaves = leaves.take(np.flatnonzero(is_out.T))
        shape = (len(x), len(self.values))
        self.out_of_bag = scipy.sparse.csr_array((np.ones(len(leaves)), leaves, starts), shape)

    def in_bag(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each leaf's mean and variance of `values`, over the rows that its tree drew."""
        moments = self._by_leaf.moments(self._ids, values, self._bags.weights(self._trees))
        return moments.mean, ratio(moments.deviations, moments.count[:, None])


def out_of_bag(engine: Engine, rows: Rows, bags: Bags) -> tuple[Evidence, LeafEvidence]:
    """For the training set. Each row is judged by the trees that did not draw it.

    Call that average K, so that residuals are r = y − Ky and the local bias is Kr. Row i's own y
    has leaked into its neighbours' residuals, and lowers (Kr)_i by about (K²)_ii · r_i. Random
    signs z estimate that diagonal as z · K²z (Hutchinson), and it is added back.
    """
    count, targets = rows.y.shape
    probes = int(np.clip((1 << 15) // count, 1, 32))
    signs = randomness.generator().choice([-1.0, 1.0], (count, probes))
    judges = (bags.draws == 0).sum(axis=0, dtype=np.int32).reshape(-1, 1)
    if rows.weights is not None:
        judges = judges * (rows.weights[:, None] > 0)  # Rows without weight count for nothing.
    centre = np.average(rows.y, axis=0, weights=rows.weights)
    ranges = list(engine.tree_ranges(count, cells=1 << 19))
    kept: dict[range, _SomeTrees] = {}

    def trees_of(part: range) -> _SomeTrees:
        trees = kept.get(part) or _SomeTrees(engine, rows.x, bags, part)
        if count * engine.num_trees <= _CELLS_TO_KEEP:
            kept[part] = trees
        return trees

    def average(leaf_table: Callable, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the table's first columns by leaf, and all of them averaged out of bag."""

        def of_part(part: range) -> tuple[np.ndarray, np.ndarray]:
            trees = trees_of(part)
            table = leaf_table(trees.values - centre, *trees.in_bag(values))
            return table[:, :targets].copy(), trees.out_of_bag @ table

        tables, total = [], 0
        for table, sums in threaded_map(of_part, ranges):
            tables.append(table)
            total += sums
        return np.concatenate(tables), ratio(np.asarray(total), judges)

    def first_table(values: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return np.hstack([variances[:, :targets], values, values**2, means[:, targets:]])

    leaf_within, averages = average(first_table, np.hstack([rows.y, signs]))
    within, mean, square, smoothed = np.hsplit(averages, np.array([1, 2, 3]) * targets)
    residual = (rows.y - centre - mean) * (judges > 0)
    leaf_bias, averages = average(lambda _, means, __: means, np.hstack([residual, smoothed]))

    leaks = np.mean(signs * averages[:, targets:], axis=1, keepdims=True)
    leaks = leaks.mean() + (leaks - leaks.mean()) * probes / (probes + 4)
    local_bias = averages[:, :targets] + leaks * residual
    # Few judges understate the spread that the whole forest would show.
    between = np.maximum(square - mean**2, 0) * ratio(judges, judges - 1)
    spread = within + between * (1 - 1 / engine.num_trees)
    usable = judges[:, 0] >= 2
    fields = (residual, mean + centre, spread, local_bias)
    return Evidence(*(field[usable] for field in fields)), LeafEvidence(leaf_bias, leaf_within)
