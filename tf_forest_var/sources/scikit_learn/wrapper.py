"""A source that stands for a model around another."""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from forest_var.trees.schema import Schema
from tf_forest_var.sources.base import Source
from tf_forest_var.trees.forest import Forest

_FACTS = """
    dtype predicts_unseen leaves_hold_means depends_on_dtypes knows_size bag_advice least_leaf_rows
    first_sums
"""


class Wrapper(Source):
    """Has the inner model's trees, and so its bags."""

    def __init__(self, forest: Forest, schema: Schema, inner: Source) -> None:
        super().__init__(forest, schema, inner.training_rows)
        self._inner = inner
        vars(self).update({name: getattr(inner, name) for name in _FACTS.split()})

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        return self._inner.candidate_bags(rows)

    def quiet(self) -> contextlib.AbstractContextManager:
        return self._inner.quiet()

    def train_tree(
        self, tree: int, x: np.ndarray, y: np.ndarray, draws: np.ndarray, weights: np.ndarray | None
    ) -> Forest:
        return self._inner.train_tree(tree, x, y, draws, weights)
