"""What the rest of the package needs from a source library."""

import abc
import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.forest import Forest
from tf_forest_var.core.schema import Schema

Table: TypeAlias = np.ndarray | pd.DataFrame  # As scikit-learn passes it from step to step.


class Source(abc.ABC):
    """The way back to a model's library, for what its trees alone cannot tell or do."""

    dtype: str  # Of the model's own predictions.
    leaves_hold_means = True
    knows_settings = True  # Otherwise `refit` goes by what the trees show.
    depends_on_dtypes = False  # See `for_example`.
    knows_size = True  # Otherwise `training_rows` is an estimate, from the trees' subsamples.
    settings_advice = "Pass learner= to ForestVariance"
    # What else can keep the bags from matching, besides the rows themselves.
    bag_advice = ""
    # How many distinct training rows each leaf has at least.
    least_leaf_rows: np.ndarray | int = 1
    # Rounding and missing values take a few training rows to other leaves. For each leaf that gets
    # just its least rows again, this many may get fewer.
    stray_rate = 0.15

    def __init__(self, forest: Forest, schema: Schema, training_rows: int) -> None:
        self.schema, self.training_rows = schema, training_rows
        self.leaf_weights = forest.leaf_weights.astype(np.float32)

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        """Each candidate gives, for each tree, the rows that it may have drawn, with repeats."""
        raise ValueError("it keeps no record of them")

    def quiet(self) -> contextlib.AbstractContextManager:
        """Keeps the library from logging each model that it trains."""
        return contextlib.nullcontext()

    def train_tree(
        self, tree: int, x: np.ndarray, y: np.ndarray, draws: np.ndarray, weights: np.ndarray | None
    ) -> Forest:
        """Trains a tree with the settings of an existing one. May run on several threads."""
        raise ValueError("two_tree=True needs a forest of scikit-learn, YDF or TF-DF.")

    @abc.abstractmethod
    def refit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        """Trains a whole model with the settings of this one, on encoded rows."""

    def fit_like(self, x: Table, y: np.ndarray, weights: np.ndarray | None) -> object:
        """The same in scikit-learn's terms, for a model that is part of another.

        It takes x and y as the model's own `fit` does, and returns a fitted estimator.
        """
        raise TypeError("model must be made of scikit-learn estimators.")

    def for_example(self, example: pd.DataFrame) -> "Imported | None":
        """Imports the model again, if a row with these dtypes makes it compute otherwise."""
        return None


def refuse_learner(learner: object) -> None:
    if learner is not None:
        raise ValueError(f"learner is for YDF, TF-DF and XGBoost models only, got {learner!r}.")


class Imported(NamedTuple):
    forest: Forest
    source: Source

    def ensemble(self, origin: str = "") -> Ensemble:
        source = self.source
        return Ensemble.of(self.forest, source.schema, source.training_rows, origin)
