"""Trains the second trees of the two-tree approximation, which `SecondTrees` describes."""

import numpy as np

from forest_var.model.second_trees import SecondTrees, Tally
from forest_var.walk.host import leaves_in
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.bags import Bags
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.sources.base import Source
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.packing import pack
from tf_forest_var.util.progress import Verbose, progress_bar
from tf_forest_var.wrappers.threads import num_threads, threaded_map

# A μ below this share of y's root mean square is too near zero to divide by.
_NEAR_ZERO = 1e-6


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
    engine: Walker, source: Source, rows: Rows, bags: Bags | None, mu: np.ndarray, verbose: Verbose
) -> SecondTrees:
    """`mu` is `[leaves, targets]`. With `bags`, each tree sees its own draws only."""
    x = np.array(engine.stepped(rows.x), order="C")  # A copy: scikit-learn needs it writable.
    weights = rows.weights if bags is None else bags.row_weights
    has_weight = np.ones(len(rows), bool) if weights is None else weights > 0
    squares = rows.y**2
    smallest = _NEAR_ZERO * np.sqrt(squares[has_weight].mean(axis=0))

    def draws_of(tree: int) -> np.ndarray:
        return has_weight * (np.uint8(1) if bags is None else bags.draws[tree])

    def train(job: tuple[int, np.ndarray]) -> tuple[Forest, int]:
        tree, leaves = job
        means, draws = mu[engine.leaf_offsets[tree] + leaves], draws_of(tree)
        can_divide = np.all(np.abs(means) > smallest, axis=1)
        left_out = int(np.count_nonzero(draws[~can_divide]))
        if not draws[can_divide].any():
            return _zero_tree(mu.shape[1]), left_out
        target = squares / np.where(can_divide[:, None], means, np.inf)
        return source.train_tree(tree, x, target, draws * can_divide, weights), left_out

    trees: list[Forest] = []
    tally = np.zeros(len(Tally._fields), np.int64)
    with (
        source.quiet(),
        progress_bar("Second trees", engine.num_trees, "tree", verbose) as bar,
    ):
        for part in engine.tree_ranges(len(rows)):
            first_leaves = engine.leaves(rows.x, part).T
            for tree, left_out in threaded_map(train, zip(part, first_leaves, strict=True)):
                trees.append(tree)
                tally += Tally(0, left_out, 0)
                bar.update()
            words = pack(Forest.concatenate(trees[part.start :]), x.shape[1]).words
            second_leaves = leaves_in(words, x, range(len(part)), num_threads()).T
            for index, first, second in zip(part, first_leaves, second_leaves, strict=True):
                drawn = draws_of(index) > 0
                tally += int(drawn.sum()), 0, rows_in_matching_leaves(first[drawn], second[drawn])

    joined = Forest.concatenate(trees)
    if not np.isfinite(joined.leaf_values).all():
        raise ValueError("y is too large for two_tree=True: y² / μ overflows. Rescale it.")
    return SecondTrees(pack(joined, x.shape[1]).words, joined.leaf_values.astype(float), mu, tally)
