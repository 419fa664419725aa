"""Residuals of the training set. Each row is predicted by the trees that did not draw it.

Call that average K, so that predictions are m = Ky, residuals r = y − m, and the local bias Kr.
Row i's own y is part of its neighbours' predictions, which a new row's never is. Without it,
neighbour j's residual would be larger by K_ji (y_i − m_j) / (1 − K_ji), so that is added back.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from forest_var.model.moments import Moments, ratio
from forest_var.model.spread import OF_LEAVES, Signals
from tf_forest_var.data.repeats import membership
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.bags import Bags
from tf_forest_var.fitting.residuals.evidence import ROWS_TO_FIT, Evidence, Residuals, compact
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.util import randomness
from tf_forest_var.wrappers.moments import moments_by_leaf
from tf_forest_var.wrappers.threads import threaded_map

# The most pairs of a row and a neighbour in one tree for which K is worked out. Only large leaves
# pass it, and there the correction is small and much the same for all rows.
_PAIRS = 1 << 23
_CELLS_TO_KEEP = 1 << 26  # Above this many rows x trees, the trees are walked twice.


def _is_out(draws: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """`[trees, rows]`: whether the tree drew no row of this row's group."""
    if groups is None:
        return draws == 0
    return np.stack([(np.bincount(groups, drawn) == 0)[groups] for drawn in draws])


def has_enough_trees(bags: Bags, groups: np.ndarray | None) -> bool:
    """Whether the rows that enough trees left out can stand for all of them."""
    trees = len(bags.draws)
    alone, in_group = (_is_out(bags.draws, g).sum(axis=0) for g in (None, groups))
    if groups is None:
        return bool(trees > 1 and np.mean(alone >= 2) >= 0.5)
    return bool(np.mean(in_group >= np.clip(alone.mean() / 2, 2, 8)) >= 0.9)


class _SomeTrees:
    """A few trees, with every training row's leaf in them."""

    def __init__(
        self, engine: Walker, rows: Rows, bags: Bags, groups: np.ndarray | None, trees: range
    ) -> None:
        self.leaves = engine.leaves_of(trees)
        offsets = engine.offsets_of(trees).astype(np.int32)
        ids = engine.leaves(rows.x, trees) + offsets[:-1]

        def matrix(is_set: np.ndarray) -> tuple[csr_array, np.ndarray]:
            starts = np.append(0, is_set.sum(axis=0)).cumsum().astype(np.int32)
            cells = np.flatnonzero(is_set.T)
            return csr_array(
                (np.ones(len(cells)), ids.take(cells), starts), (len(ids), offsets[-1])
            ), cells

        # Both `[rows, leaves]`: 1 where a row is out of bag, and its share of the leaf where not.
        draws = bags.draws[trees.start : trees.stop]
        self.out_of_bag = matrix(_is_out(draws, groups))[0]
        self.in_bag, cells = matrix(draws > 0)
        counts = bags.moments.count[self.leaves][self.in_bag.indices]
        self.in_bag.data = ratio(bags.weights(trees).T.take(cells), counts)

    def over_trees(self, table: np.ndarray) -> Moments:
        """For each row, the moments of its out-of-bag leaves' rows of `table`."""
        trees_of_row = np.diff(self.out_of_bag.indptr)
        row = np.repeat(np.arange(len(trees_of_row), dtype=np.int32), trees_of_row)
        values = table.take(self.out_of_bag.indices, axis=0)
        return moments_by_leaf(row[:, None], np.array([len(trees_of_row)]), values)


def _own_influence(
    parts: Iterator[list[csr_array]],
    trees_of_row: np.ndarray,
    some: np.ndarray,
    y: np.ndarray,
    mean: np.ndarray,
) -> np.ndarray:
    """What `some` rows have taken from their own local bias. y and mean are centred."""
    sums = next(parts)
    for part in parts:
        sums = [total + more for total, more in zip(sums, part, strict=True)]
    # Rows of K, the matching columns of K, and with groups those columns times y.
    forward, backward, *weighted = sums
    per_tree = ratio(np.ones(len(trees_of_row)), trees_of_row)
    backward.data *= per_tree[backward.indices]
    odds = backward.copy()
    odds.data /= 1 - np.minimum(odds.data, 0.9)
    both = csr_array(forward.multiply(odds))
    own = both.sum(axis=1).reshape(-1, 1) * y[some]
    backward.data = ratio(np.ones_like(backward.data), backward.data)
    for target, matrix in enumerate(weighted):
        own[:, target] = csr_array(both.multiply(backward).multiply(matrix)) @ per_tree
    return (own - both @ mean) * per_tree[some, None]


def residuals(engine: Walker, rows: Rows, bags: Bags, groups: np.ndarray | None) -> Residuals:
    targets, values = rows.y.shape[1], engine.ensemble.leaf_values
    noise = compact(ratio(bags.moments.deviations, bags.moments.count[:, None]))
    ranges = list(engine.tree_ranges(len(rows), cells=1 << 20))
    kept: dict[range, _SomeTrees] = {}

    def trees_of(part: range) -> _SomeTrees:
        trees = kept.get(part) or _SomeTrees(engine, rows, bags, groups, part)
        if len(rows) * engine.num_trees <= _CELLS_TO_KEEP:
            kept[part] = trees
        return trees

    def predict(part: range) -> Moments:
        trees = trees_of(part)
        return trees.over_trees(np.hstack([values[trees.leaves], noise[trees.leaves]]))

    predictions = threaded_map(predict, ranges)
    moments = next(predictions)
    for more in predictions:
        moments = moments.merged(more)
    trees_of_row = moments.count if rows.weights is None else moments.count * (rows.weights > 0)
    mean, within = np.hsplit(moments.mean, 2)
    count = moments.count[:, None]
    between = ratio(moments.deviations[:, :targets], count - 1)
    spread = within + between * (1 - 1 / engine.num_trees)  # As the whole forest would show it.
    residual = (rows.y - mean) * (trees_of_row[:, None] > 0)

    usable = np.flatnonzero(trees_of_row >= 2)
    chosen = randomness.generator().permutation(usable)[:ROWS_TO_FIT]
    # A leaf of n rows has about n² / 4 pairs of one that its tree drew and one that it did not.
    counts = bags.moments.count * len(rows) * engine.num_trees / bags.moments.count.sum()
    pairs_per_row = (
        0.25 * (counts @ counts) / len(rows) * (1 if groups is None else len(rows) / groups.max())
    )
    some = chosen[: max(32, int(_PAIRS / pairs_per_row))]
    centre = mean[usable].mean(axis=0) if len(usable) else 0
    members = None if groups is None else membership(groups)[groups[some]]
    bias, means = np.empty_like(noise), np.zeros((len(chosen), 3 * targets))

    def neighbours(part: range) -> tuple[np.ndarray, list[csr_array]]:
        trees = trees_of(part)
        bias[trees.leaves] = compact(trees.in_bag.T @ residual)
        if members is None:
            own = [trees.in_bag[some]]
        else:
            by_y = (csr_array(members.multiply(column)) for column in (rows.y - centre).T)
            own = [each @ trees.in_bag for each in (members, *by_y)]
        out_of_bag, rows_of_leaf = trees.out_of_bag, csr_array(trees.out_of_bag.T)
        products = [
            out_of_bag[some] @ csr_array(trees.in_bag.T),
            *(each @ rows_of_leaf for each in own),
        ]
        of_leaf = bias[trees.leaves]
        terms = np.hstack([of_leaf, of_leaf**2, of_leaf * (values[trees.leaves] - centre)])
        return (out_of_bag @ terms)[chosen], products

    def products() -> Iterator[list[csr_array]]:
        for sums, matrices in threaded_map(neighbours, ranges):
            means[:] += sums / trees_of_row[chosen, None]
            yield matrices

    own = _own_influence(products(), trees_of_row, some, rows.y - centre, mean - centre)
    usual_share = ratio(np.sum(own * residual[some], axis=0), np.sum(residual[some] ** 2, axis=0))
    local_bias, squares, cross = np.hsplit(means, 3)
    spreads = between[chosen], squares - local_bias**2, cross - local_bias * (mean[chosen] - centre)
    excess = np.stack(spreads, axis=-1) * (1 / count[chosen, None] - 1 / engine.num_trees)
    local_bias += np.concatenate([own, usual_share * residual[chosen[len(some) :]]])
    evidence = Evidence.of(rows[chosen], Signals(mean[chosen], spread[chosen], local_bias))
    evidence = evidence._replace(excess=excess)
    evidence = evidence if groups is None else evidence.in_groups(groups[chosen])
    columns, resolution = {"bias": bias, "noise": noise}, max(trees_of_row.mean(), 1) ** -0.5
    return Residuals(evidence, None, OF_LEAVES, columns, len(usable), resolution)
