"""Imports scikit-learn's random forests, extra trees, bagged trees and single trees."""

import copy
import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from sklearn import base, ensemble, tree

from forest_var.trees.schema import Feature, Schema
from tf_forest_var.sources.base import Imported, Source
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.steps import above, rounded_up

FORESTS = (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor)


def read_tree(estimator: tree.DecisionTreeRegressor, is_accelerated: bool = False) -> Forest:
    # Newer releases may split on sets of categories, which must not be read as thresholds.
    if np.any(getattr(estimator, "is_categorical_", None)):
        raise ValueError(
            "model has native categorical splits, which ForestVariance does not support. Pass its "
            "leaf indices to LeafVariance instead."
        )
    nodes = estimator.tree_
    is_leaf = nodes.children_left < 0
    # sklearnex compares in float64, and puts its thresholds on training values themselves.
    limit = nodes.threshold.astype(np.float32).astype(float) if is_accelerated else nodes.threshold
    return Forest(
        roots=np.zeros(1, np.int32),
        children=np.stack([nodes.children_left, nodes.children_right], axis=1, dtype=np.int32),
        column=nodes.feature.astype(np.int32),
        threshold=rounded_up(above(limit), np.float32),
        missing_is_positive=nodes.missing_go_to_left == 0,
        leaf_values=nodes.value[is_leaf, :, 0],
        leaf_weights=nodes.weighted_n_node_samples[is_leaf],
    )


def leaf_rows(trees: Iterable[tree.DecisionTreeRegressor]) -> np.ndarray:
    counts = [t.tree_.n_node_samples[t.tree_.children_left < 0] for t in trees]
    return np.concatenate(counts, dtype=np.uint32, casting="unsafe")


def schema_of(model: base.BaseEstimator) -> Schema:
    if hasattr(model, "feature_names_in_"):
        return Schema(tuple(map(Feature, model.feature_names_in_)), has_order=True)
    return Schema.of_matrix(model.n_features_in_)


def _samples(
    model: base.BaseEstimator, trees: Sequence[tree.DecisionTreeRegressor]
) -> list[np.ndarray]:
    """The rows that some of a forest's trees drew. Each access draws them anew, for all trees."""
    part = copy.copy(model)
    part.estimators_ = trees
    return part.estimators_samples_


def _is_accelerated(model: base.BaseEstimator) -> bool:
    return type(model).__module__.startswith("sklearnex")


def _read(model: base.BaseEstimator) -> Forest:
    trees = [
        read_tree(one, _is_accelerated(model)) for one in getattr(model, "estimators_", [model])
    ]
    # Each tree of a BaggingRegressor numbers its own sample of the features.
    for place, columns in enumerate(getattr(model, "estimators_features_", ())):
        column = columns[trees[place].column.clip(0)]
        trees[place] = dataclasses.replace(trees[place], column=column)
    return Forest.concatenate(trees)


class ForestSource(Source):
    dtype = "float64"
    bag_advice = (
        " Before release 1.8, scikit-learn can put a row with missing values in one leaf in "
        "training and another in predict, so the samples cannot be checked on such data."
    )

    def __init__(
        self, model: base.BaseEstimator, trees: list[tree.DecisionTreeRegressor], forest: Forest
    ) -> None:
        self._model, self._trees = model, trees
        super().__init__(forest, schema_of(model), self._training_rows())
        self.leaves_hold_means = (
            trees[0].criterion != "absolute_error" and trees[0].monotonic_cst is None
        )
        if not _is_accelerated(model):  # That counts draws and not rows.
            self.least_leaf_rows = leaf_rows(trees)

    def _training_rows(self) -> int:
        model, trees = self._model, self._trees
        if not getattr(model, "bootstrap", False):
            return int(trees[-1].tree_.n_node_samples[0])
        try:
            if model.max_samples is None:
                return len(_samples(model, trees[-1:])[0])
            return 1 + int(max(drawn.max() for drawn in _samples(model, trees)))
        except Exception:  # Accelerated subclasses keep no record of their draws.
            return (
                round(trees[-1].tree_.weighted_n_node_samples[0])
                if model.max_samples is None
                else 0
            )

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        if not getattr(self._model, "bootstrap", False):
            yield [np.arange(rows)] * len(self._trees)
        elif rows == self.training_rows or (self._model.max_samples and rows > self.training_rows):
            _samples(self._model, self._trees[:1])  # Raises now, if the model cannot give them.
            yield (_samples(self._model, [estimator])[0] for estimator in self._trees)

    def predict(self, table: Table) -> np.ndarray:
        if hasattr(self._model, "default_quantiles"):  # quantile-forest, whose predict is a median.
            dense = table.toarray() if hasattr(table, "toarray") else np.asarray(table)
            return np.mean([estimator.predict(dense) for estimator in self._trees], axis=0)
        model = copy.copy(self._model)
        # Starting workers would take far longer than these few rows.
        vars(model).update({"n_jobs": None, "verbose": 0})
        return model.predict(table)

    def fit_like(
        self, table: Table, y: np.ndarray, weights: np.ndarray | None
    ) -> base.BaseEstimator:
        model = base.clone(self._model)
        if hasattr(model, "n_estimators"):
            size = model.max_samples
            if isinstance(size, numbers.Integral):
                size = min(int(size), len(y))
            model.set_params(
                n_estimators=len(self._trees), max_samples=size, oob_score=False, verbose=0
            )
        return model.fit(table, y, sample_weight=weights)

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        return _read(self.fit_like(table, y, weights))

    def train_tree(
        self,
        tree: int,
        x: np.ndarray,
        y: np.ndarray,
        draws: np.ndarray,
        weights: np.ndarray | None,
    ) -> Forest:
        total = draws if weights is None else draws * weights
        untrained = base.clone(self._trees[tree])
        if x.shape[1] != self._trees[tree].n_features_in_:
            untrained.set_params(monotonic_cst=None)
        return read_tree(untrained.fit(x, y, sample_weight=total))


def load(model: base.BaseEstimator, kind: type[ForestSource] = ForestSource) -> Imported:
    trees = list(getattr(model, "estimators_", [model]))
    if not isinstance(trees[0], tree.DecisionTreeRegressor):
        raise TypeError(f"model must bag single trees, got {type(trees[0]).__name__}.")
    forest = _read(model)
    return Imported(forest, kind(model, trees, forest))
