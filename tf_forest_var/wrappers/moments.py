"""Accumulates leaf moments with the custom ops. Weights are `[rows]` or `[trees, rows]`."""

import numpy as np

from forest_var.model.moments import Moments
from tf_forest_var.wrappers import native
from tf_forest_var.wrappers.tensors import as_tensor


def _weight_sets(weights: np.ndarray | None) -> np.ndarray:
    return np.empty((0, 0)) if weights is None else np.atleast_2d(weights)


def moments_by_leaf(
    leaf_ids: np.ndarray, num_leaves: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> Moments:
    sums = native.ops.tfv_leaf_moments(leaf_ids, num_leaves, y, _weight_sets(weights))
    return Moments(*map(np.asarray, sums))


def moments_in_forest(
    words: np.ndarray, trees: range, stepped: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Moments:
    sums = native.ops.tfv_forest_moments(
        as_tensor(stepped), as_tensor(words), y, _weight_sets(weights), [trees.start, trees.stop]
    )
    return Moments(*map(np.asarray, sums))
