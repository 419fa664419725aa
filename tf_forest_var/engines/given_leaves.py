"""Takes leaf indices as they are."""

import zlib

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_forest_var.core import limits
from tf_forest_var.core.moments import Moments
from tf_forest_var.data.leaf_ids import LeafIdEncoder
from tf_forest_var.engines.base import Engine, moments_by_leaf


class GivenLeavesEngine(Engine):
    """Given one number of leaves for all trees, it takes the number of trees from its input,
    until `with_leaves` settles it.
    """

    def __init__(self, num_leaves: ArrayLike) -> None:
        given = np.asarray(num_leaves)
        if given.dtype.kind not in "iu" or given.ndim > 1 or not given.size or given.min() < 1:
            raise ValueError(
                f"num_leaves must be a positive integer, or one per tree, got {num_leaves!r}."
            )
        limits.check_limit("trees", given.size, limits.MAX_TREES)
        limits.check_limit("leaves", int(given.sum(dtype=float)), limits.MAX_LEAF_CELLS)
        self.leaves_per_tree = each = given.astype(np.int64)
        super().__init__(LeafIdEncoder(each), np.append(0, each.cumsum()), None)

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(self.leaf_offsets.data)

    def with_leaves(self, total: int) -> Engine:
        each = self.leaves_per_tree
        return self if each.ndim else GivenLeavesEngine(np.full(total // each, each))

    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        return x if len(trees) == self.num_trees else x[:, trees.start : trees.stop]

    def moments(
        self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        if self.leaves_per_tree.ndim:
            return super().moments(x, y, weights, trees)
        return moments_by_leaf(x, np.full(x.shape[1], self.leaves_per_tree), y, weights)
