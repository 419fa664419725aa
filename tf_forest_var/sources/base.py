"""What the rest of the package needs from a source library."""

import abc
from collections.abc import Iterable

import numpy as np

from tf_forest_var.forest import Forest
from tf_forest_var.schema import Schema


class Source(abc.ABC):
    schema: Schema
    dtype: str  # Of the model's own predictions.
    training_rows: int  # 0 where the model does not say.
    leaves_hold_means: bool
    # What else can keep the bags from matching, besides the rows themselves.
    bag_advice: str = ""

    @abc.abstractmethod
    def read_forest(self) -> Forest: ...

    @abc.abstractmethod
    def drawn_rows(self, rows: int) -> Iterable[np.ndarray]:
        """For each tree, the training rows that it drew, with repeats."""

    @abc.abstractmethod
    def train_tree(
        self,
        tree: int,
        x: np.ndarray,
        y: np.ndarray,
        draws: np.ndarray,
        weights: np.ndarray | None,
    ) -> Forest:
        """Trains a tree with the settings of an existing one. May run on several threads."""
