"""What the rest of the package needs from a source library."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from forest_var.trees.ensemble import Ensemble
from forest_var.trees.schema import Dtypes, Schema
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.packing import ensemble_of

# Takes y, the scores and any weights. Gives each row's gradient and hessian.
Loss = Callable[[np.ndarray, np.ndarray, np.ndarray | None], tuple[np.ndarray, np.ndarray]]


class LossTraces(NamedTuple):
    """What a booster's leaves show of a custom loss that the model has not kept."""

    start: float  # The score before the first tree.
    gradients: np.ndarray  # [leaves]: the sum over each leaf's training rows
    hessians: np.ndarray


class Source(abc.ABC):
    """The way back to a model's library, for what its trees alone cannot tell or do."""

    dtype: str  # Of the model's own predictions.
    reads_table = True  # Otherwise `arranged` takes the encoded matrix.
    can_predict = True  # False for a file whose library is not installed, or cannot read it.
    predicts_unseen = True  # Whether `predict` gives a new category the path that the trees have.
    leaves_hold_means = True
    depends_on_dtypes = False  # See `for_dtypes`.
    knows_size = True  # Otherwise `training_rows` is an estimate, from the trees' subsamples.
    settings_advice = "Pass your own out-of-fold predictions="
    loss_traces: LossTraces | None = None
    # What else can keep the bags from matching, besides the rows themselves.
    bag_advice = ""
    # How many distinct training rows each leaf has at least.
    least_leaf_rows: np.ndarray | int = 1

    def __init__(self, forest: Forest, schema: Schema, training_rows: int) -> None:
        self.schema, self.training_rows = schema, training_rows
        self.leaf_weights = forest.leaf_weights.astype(np.float32)
        # For the first tree's leaves: the sums of the rows' weights, or of their hessians.
        self.first_sums = self.leaf_weights

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        """Each candidate gives, for each tree, the rows that it may have drawn, with repeats."""
        raise ValueError("it does not record which rows each tree was trained on")

    def quiet(self) -> contextlib.AbstractContextManager:
        """Keeps the library from logging each model that it trains."""
        return contextlib.nullcontext()

    def train_tree(
        self, tree: int, x: np.ndarray, y: np.ndarray, draws: np.ndarray, weights: np.ndarray | None
    ) -> Forest:
        """Trains a tree with the settings of an existing one. May run on several threads."""
        raise ValueError("two_tree=True needs a forest of scikit-learn, YDF or TF-DF.")

    def arranged(self, table: Table) -> Table:
        """Turns a table of the features, in their order, into what `predict` and `refit` take."""
        if self.schema.has_names:
            return pd.DataFrame(table).set_axis(self.schema.names, axis=1)
        return table.to_numpy(float) if isinstance(table, pd.DataFrame) else table

    @abc.abstractmethod
    def predict(self, table: Table) -> np.ndarray:
        """The library's own answer, which the layer's `mean` must equal."""

    @abc.abstractmethod
    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        """Trains a model with the settings of this one. Its trees read the same encoded matrix.

        y is as the model's own `fit` takes it: in its own units, and a vector for one target.
        """

    def fit_like(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> object:
        """The same for a model that is part of another. Returns a scikit-learn estimator."""
        raise TypeError("model must be made of scikit-learn estimators.")

    def with_loss(self, loss: Loss) -> "Source":
        """A copy that refits with this loss. Only sources with `loss_traces` have it."""
        raise NotImplementedError

    def for_dtypes(self, dtypes: Dtypes) -> "Imported | None":
        """Imports the model again, if input of these dtypes makes it compute otherwise."""
        return None


def refuse_learner(learner: object) -> None:
    if learner is not None:
        raise ValueError(
            "learner is not for scikit-learn's models, which store their own settings. Leave it "
            f"out; got {learner!r}."
        )


class Imported(NamedTuple):
    forest: Forest
    source: Source

    def ensemble(self, origin: str = "") -> Ensemble:
        source = self.source
        return ensemble_of(self.forest, source.schema, source.training_rows, origin)
