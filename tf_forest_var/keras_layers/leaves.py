"""The layer that is given leaf indices."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from forest_var.trees.ensemble import GivenLeaves
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.keras_layers.stateful import Config, checked_settings


class LeafVarianceBody(VarianceLayer):
    """Gives ForestVariance's outputs from the leaf indices `[rows, trees]` of any forest.

    A tree's prediction is its leaf's mean, or its overall mean for a leaf that no row reached.
    The trees are averaged, so this does not suit a boosted model.

    Args:
        num_leaves: One number for all trees, or one per tree.
        ddof, shrinkage, outputs, **kwargs: As for `ForestVariance`.
        dtype: Of the outputs, float32 by default.

    Example:
        >>> layer = tfv.LeafVariance(leaves.max(axis=0) + 1).adapt(leaves, y)
        >>> layer(new_leaves)["variance"]
    """

    def __init__(
        self,
        num_leaves: ArrayLike,
        *,
        ddof: float = 0,
        shrinkage: float = 0.0,
        outputs: str | Collection[str] | None = None,
        dtype: object = None,
        **kwargs: object,
    ) -> None:
        settings = checked_settings(ddof, shrinkage, outputs, dtype)
        trees = GivenLeaves(num_leaves)
        super().__init__(settings, "float32", **kwargs)
        self._num_leaves: np.ndarray = trees.leaves_per_tree
        self._attach_trees(trees)

    def _arguments(self) -> Config:
        return super()._arguments() | {"num_leaves": self._num_leaves.tolist()}
