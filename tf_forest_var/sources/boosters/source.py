"""What the sources of boosted models have in common."""

from typing import Protocol

import numpy as np

from forest_var.trees.schema import Schema
from tf_forest_var.sources.base import Loss, Source
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.trees.forest import Forest


class Dataset(Protocol):
    def get_label(self) -> np.ndarray: ...


def objective_for_train(loss: Loss, weights: np.ndarray | None) -> object:
    def objective(scores: np.ndarray, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return loss(dataset.get_label(), scores, weights)

    return objective


def gradient_sums(
    steps: np.ndarray, hessians: np.ndarray, rate: float, l1: float, l2: float
) -> np.ndarray:
    """Undoes a leaf's penalised Newton step."""
    return -(steps / rate * (hessians + l2) + l1 * np.sign(steps))


class Regressor(Protocol):
    """A library's scikit-learn wrapper."""

    objective: object

    def __sklearn_is_fitted__(self) -> bool: ...
    def get_params(self) -> dict[str, object]: ...
    def fit(self, x: Table, y: np.ndarray, **arguments: object) -> "Regressor": ...

    def predict(self, x: Table) -> np.ndarray: ...


def like(wrapper: Regressor | None, **changes: object) -> Regressor:
    if wrapper is None:
        raise TypeError("model must be made of scikit-learn estimators, not of a plain Booster.")
    return type(wrapper)(**wrapper.get_params() | changes)


class BoosterSource(Source):
    knows_size = False

    def __init__(self, forest: Forest, schema: Schema, share_per_tree: float) -> None:
        """The leaves' weights count training rows, of which each tree saw the given share.

        A share of 0 says that they count something else.
        """
        rows_per_tree = forest.leaf_weights.sum(dtype=float) / len(forest.roots)
        size = rows_per_tree / share_per_tree if share_per_tree > 0 else 0
        super().__init__(forest, schema, round(size) if 0 < size < 2**53 else 0)
        self.least_leaf_rows = self.leaf_weights
