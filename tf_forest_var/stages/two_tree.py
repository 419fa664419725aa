"""The two-tree approximation of the variance within a leaf.

With μ the mean of y in a row's leaf, a second tree h learns y² / μ. Where both trees have the
same leaves, h·μ − μ² = E[y²] − μ² is the leaf's variance. Where they do not, h's error is
multiplied by μ.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.core.forest import Forest
from tf_forest_var.core.packed_forest import PackedForest
from tf_forest_var.core.packing import pack
from tf_forest_var.core.validation import validate
from tf_forest_var.engines.base import Engine
from tf_forest_var.engines.native_ops import walk_to_leaves
from tf_forest_var.stages.base import Adaptation, AdaptOption, Arrays, Batch, Shape, Table
from tf_forest_var.stages.exact import moments_of
from tf_forest_var.util.progress import progress_bar
from tf_forest_var.util.threads import threaded_map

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


def _train_second_trees(adaptation: Adaptation, mu: np.ndarray) -> dict[str, np.ndarray]:
    """`mu` is `[leaves, targets]`. Returns the tables of the stage."""
    engine, source, rows = adaptation.engine, adaptation.source, adaptation.rows
    bags = adaptation.bags if adaptation.in_bag else None
    walked = engine.stepped(rows.x)
    x = walked.numpy()  # A copy: scikit-learn needs it writable.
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
        progress_bar("Second trees", engine.num_trees, "tree", adaptation.verbose) as bar,
    ):
        for part in engine.tree_ranges(len(rows)):
            first_leaves = np.asarray(engine.leaves(rows.x, part)).T
            for tree, left_out in threaded_map(train, zip(part, first_leaves, strict=True)):
                trees.append(tree)
                tally += Tally(0, left_out, 0)
                bar.update()
            words = pack(Forest.concatenate(trees[part.start :]), x.shape[1]).words
            second_leaves = np.asarray(walk_to_leaves(walked, words, range(len(part)))).T
            for index, first, second in zip(part, first_leaves, second_leaves, strict=True):
                drawn = draws_of(index) > 0
                tally += int(drawn.sum()), 0, rows_in_matching_leaves(first[drawn], second[drawn])

    joined = Forest.concatenate(trees)
    if not np.isfinite(joined.leaf_values).all():
        raise ValueError("y is too large for two_tree=True: y² / μ overflows. Rescale it.")
    return {
        "second_forest": pack(joined, x.shape[1]).words,
        "second_values": joined.leaf_values.astype(np.float64),
        "first_means": mu,
        "second_tally": tally,
    }


class TwoTree(AdaptOption):
    name = "two_tree"
    outputs = ("approx_within_variance", "approx_variance")
    needs = "it needs leaves that hold means of y"
    fitted_by = "adapt(x, y, two_tree=True)"
    tables: Mapping[str, Table] = {
        "second_forest": Table(np.uint32, 1),
        "second_values": Table(np.float64, 2),
        "first_means": Table(np.float64, 2),
        "second_tally": Table(np.int64, 1),
    }

    def fit(self, adaptation: Adaptation, exact: Arrays) -> dict[str, np.ndarray]:
        values = adaptation.engine.trees.leaf_values
        mu = values if adaptation.in_bag else moments_of(exact).mean_or(values)
        return _train_second_trees(adaptation, mu)

    def shapes(self, engine: Engine, targets: int, stored: Arrays) -> Mapping[str, Shape]:
        second = PackedForest(stored["second_forest"])
        validate(second, engine.trees.walked_codes())
        if second.num_trees != engine.num_trees:
            raise ValueError(f"it has {second.num_trees} second trees for {engine.num_trees} trees")
        return {
            "second_forest": (None,),
            "second_values": (second.leaf_offsets[-1], targets),
            "first_means": (engine.num_leaves, targets),
            "second_tally": (len(Tally._fields),),
        }

    def compute(self, batch: Batch, keys: Collection[str], dtype: tf.DType) -> dict[str, tf.Tensor]:
        within = batch.engine.two_tree(batch.x, batch.tables)
        results = {"approx_within_variance": batch.output(within, dtype)}
        if "approx_variance" in keys:
            between = tf.reshape(batch.summary().between_variance, [-1, batch.targets])
            results["approx_variance"] = batch.output(between + tf.nn.relu(within), dtype)
        return results


STAGE = TwoTree()
