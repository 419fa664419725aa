"""Trains the second trees of the two-tree approximation.

With μ the mean of y in a row's leaf, a second tree h learns y² / μ. Where both trees have the
same leaves, h·μ − μ² = E[y²] − μ² is the leaf's variance. Where they do not, h's error is
multiplied by μ.
"""

from typing import Any, NamedTuple

import numpy as np

from tf_forest_var.bags import Bags
from tf_forest_var.forest import Forest
from tf_forest_var.imported import ImportedForest
from tf_forest_var.packing import pack
from tf_forest_var.progress import progress_bar
from tf_forest_var.routing import walk_to_leaves
from tf_forest_var.rows import Rows
from tf_forest_var.threads import threaded_map

# A μ below this share of y's root mean square is too near zero to divide by.
_NEAR_ZERO = 1e-6


class Tally(NamedTuple):
    """Counts of row-and-tree pairs."""

    pairs: int
    left_out: int
    in_matching_leaves: int


def _zero_tree(targets: int) -> Forest:
    zero = np.zeros(1, np.int32)
    values = np.zeros((1, targets))
    return Forest(zero, np.full((1, 2), -1), zero, zero.astype(np.float32), zero > 0, values, zero)


def rows_in_matching_leaves(first: np.ndarray, second: np.ndarray) -> int:
    """Counts the rows whose leaves, in two trees, hold exactly the same rows."""
    if not len(first):
        return 0
    partner = np.zeros(first.max() + 1, second.dtype)
    partner[first] = second
    sizes = np.bincount(first)
    is_whole = np.bincount(first, second == partner[first]) == sizes
    return int(sizes[is_whole & (sizes == np.bincount(second)[partner])].sum())


def train_second_trees(
    forest: ImportedForest, rows: Rows, mu: np.ndarray, bags: Bags | None, verbose: Any
) -> dict[str, np.ndarray]:
    """`mu` is `[leaves, targets]`. Returns the tables of the stage."""
    routing, x = forest.routing, rows.x.numpy()  # A copy: scikit-learn needs it writable.
    weights = rows.weights if bags is None else bags.row_weights
    has_weight = np.ones(len(rows), bool) if weights is None else weights > 0
    squares = rows.y**2
    smallest = _NEAR_ZERO * np.sqrt(squares[has_weight].mean(axis=0))

    def draws_of(tree: int) -> np.ndarray:
        return has_weight * (np.uint8(1) if bags is None else bags.draws[tree])

    def train(job: tuple[int, np.ndarray]) -> tuple[Forest, int]:
        tree, leaves = job
        means, draws = mu[routing.leaf_offsets[tree] + leaves], draws_of(tree)
        can_divide = np.all(np.abs(means) > smallest, axis=1)
        left_out = int(np.count_nonzero(draws[~can_divide]))
        if not draws[can_divide].any():
            return _zero_tree(mu.shape[1]), left_out
        target = squares / np.where(can_divide[:, None], means, np.inf)
        return forest.source.train_tree(tree, x, target, draws * can_divide, weights), left_out

    trees: list[Forest] = []
    tally = np.zeros(len(Tally._fields), np.int64)
    with (
        forest.source.quiet(),
        progress_bar("Second trees", routing.num_trees, "tree", verbose) as bar,
    ):
        for part in routing.tree_ranges(len(rows)):
            first_leaves = np.asarray(routing.leaves(rows.x, part)).T
            for tree, left_out in threaded_map(train, zip(part, first_leaves, strict=True)):
                trees.append(tree)
                tally += Tally(0, left_out, 0)
                bar.update()
            words = pack(Forest.concatenate(trees[part.start :]), routing.columns).words
            second_leaves = np.asarray(walk_to_leaves(rows.x, words, range(len(part)))).T
            for index, first, second in zip(part, first_leaves, second_leaves, strict=True):
                drawn = draws_of(index) > 0
                tally += Tally(drawn.sum(), 0, rows_in_matching_leaves(first[drawn], second[drawn]))

    joined = Forest.concatenate(trees)
    if not np.isfinite(joined.leaf_values).all():
        raise ValueError("y is too large for two_tree=True: y² / μ overflows. Rescale it.")
    return {
        "second_forest": pack(joined, routing.columns).words,
        "second_values": joined.leaf_values.astype(np.float64),
        "first_means": mu,
        "second_tally": tally,
    }
