"""What the rest of the package needs from a source library."""

import abc
import contextlib
from collections.abc import Iterable

import numpy as np

from tf_forest_var.forest import Forest
from tf_forest_var.schema import Schema


class Source(abc.ABC):
    schema: Schema
    dtype: str  # Of the model's own predictions.
    training_rows: int  # As far as the model shows; 0 where it does not.
    leaves_hold_means: bool
    # What else can keep the bags from matching, besides the rows themselves.
    bag_advice: str = ""

    @abc.abstractmethod
    def read_forest(self) -> Forest: ...

    @abc.abstractmethod
    def drawn_rows(self, rows: int) -> Iterable[np.ndarray] | None:
        """For each tree, the rows that it drew, with repeats. None if `rows` cannot be right."""

    def quiet(self) -> contextlib.AbstractContextManager:
        """Keeps the library from logging each second tree."""
        return contextlib.nullcontext()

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
