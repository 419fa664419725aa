"""What the sources of boosted models have in common."""

import inspect
from collections.abc import Callable
from typing import Protocol

import numpy as np

from tf_forest_var.core.forest import Forest
from tf_forest_var.core.schema import Schema
from tf_forest_var.sources.base import Source, Table

Derivatives = tuple[np.ndarray, np.ndarray]


class Dataset(Protocol):
    def get_label(self) -> np.ndarray: ...


def native_objective(
    objective: Callable[..., Derivatives], weights: np.ndarray | None
) -> Callable[[np.ndarray, Dataset], Derivatives]:
    """A wrapper's `objective(y, scores[, weights])`, as the library's own train takes it."""
    more = [weights] * (len(inspect.signature(objective).parameters) > 2)
    return lambda scores, dataset: objective(dataset.get_label(), scores, *more)


class Regressor(Protocol):
    """A library's scikit-learn wrapper."""

    objective: object

    def __sklearn_is_fitted__(self) -> bool: ...
    def get_params(self) -> dict[str, object]: ...
    def fit(self, x: Table, y: np.ndarray, **arguments: object) -> "Regressor": ...


def like(wrapper: Regressor | None, **changes: object) -> Regressor:
    if wrapper is None:
        raise TypeError("model must be made of scikit-learn estimators, not of a plain Booster.")
    return type(wrapper)(**wrapper.get_params() | changes)


class BoosterSource(Source):
    knows_size = False
    settings_advice = "Pass your own out-of-fold predictions="

    def __init__(self, forest: Forest, schema: Schema, share_per_tree: float) -> None:
        """The leaves' weights count training rows, of which each tree saw the given share.

        A share of 0 says that they count something else.
        """
        rows_per_tree = forest.leaf_weights.sum(dtype=float) / len(forest.roots)
        size = rows_per_tree / share_per_tree if share_per_tree > 0 else 0
        super().__init__(forest, schema, round(size) if 0 < size < 2**53 else 0)
        self.least_leaf_rows = self.leaf_weights
