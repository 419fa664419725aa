"""Imports scikit-learn's random forests, extra trees and single trees."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn import base, ensemble, pipeline, tree

from tf_forest_var.forest import Forest
from tf_forest_var.schema import Feature, Schema
from tf_forest_var.sources.base import Source

_FORESTS = (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor)
_BOOSTED = (
    ensemble.GradientBoostingRegressor,
    ensemble.HistGradientBoostingRegressor,
    ensemble.AdaBoostRegressor,
)


def _check_supported(model: Any) -> None:
    name = type(model).__name__
    if isinstance(model, pipeline.Pipeline):
        raise TypeError("model is a Pipeline. Pass model[-1], and feed it model[:-1].transform(x).")
    if isinstance(model, base.ClassifierMixin):
        raise TypeError(f"model is a classifier ({name}), but variance needs a regression forest.")
    if isinstance(model, _BOOSTED):
        raise TypeError(
            f"model is boosted ({name}). Its trees fit each other's errors, so their leaves and "
            "their spread say nothing of the variance of y."
        )
    if not isinstance(model, (*_FORESTS, tree.DecisionTreeRegressor)):
        raise TypeError(f"model must be a random forest, extra trees or one tree, got {name}.")
    if not hasattr(model, "estimators_" if isinstance(model, _FORESTS) else "tree_"):
        raise ValueError(f"model is not fitted ({name}). Call its fit first.")


def _first_float32_above(thresholds: np.ndarray) -> np.ndarray:
    """x > t in float64 is x >= this in float32. Nothing lies above infinity, hence NaN."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        above = np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))
    return np.where(thresholds == np.inf, np.float32(np.nan), above)


def _read_tree(estimator: Any) -> Forest:
    # Newer releases may split on sets of categories, which must not be read as thresholds.
    if np.any(getattr(estimator, "is_categorical_", None)):
        raise ValueError(
            "model has native categorical splits, which cannot be walked. Pass its leaf indices "
            "to LeafVariance instead."
        )
    nodes = estimator.tree_
    is_leaf = nodes.children_left < 0
    return Forest(
        roots=np.zeros(1, np.int32),
        children=np.stack([nodes.children_left, nodes.children_right], axis=1, dtype=np.int32),
        column=nodes.feature.astype(np.int32),
        threshold=_first_float32_above(nodes.threshold),
        missing_is_positive=nodes.missing_go_to_left == 0,
        leaf_values=nodes.value[is_leaf, :, 0],
        leaf_weights=nodes.weighted_n_node_samples[is_leaf],
    )


class ScikitLearnSource(Source):
    dtype = "float64"

    def __init__(self, model: Any) -> None:
        _check_supported(model)
        self._model = model
        self._trees = list(getattr(model, "estimators_", [model]))
        self._bootstraps = getattr(model, "bootstrap", False)
        self.leaves_hold_means = model.criterion != "absolute_error" and model.monotonic_cst is None
        if hasattr(model, "feature_names_in_"):
            self.schema = Schema(tuple(map(Feature, model.feature_names_in_)), has_order=True)
        else:
            self.schema = Schema.of_matrix(model.n_features_in_)
        root = self._trees[0].tree_
        if not self._bootstraps:
            self.training_rows = int(root.n_node_samples[0])
        else:
            draws_all = model.max_samples is None
            self.training_rows = round(root.weighted_n_node_samples[0]) if draws_all else 0

    def read_forest(self) -> Forest:
        return Forest.concatenate([_read_tree(estimator) for estimator in self._trees])

    def drawn_rows(self, rows: int) -> Iterable[np.ndarray] | None:
        if not self._bootstraps:
            return [np.arange(rows)] * len(self._trees)
        samples = self._model.estimators_samples_[: len(self._trees)]
        if self._model.max_samples is None:
            return samples if len(samples[0]) == rows else None
        return samples if max(drawn.max() for drawn in samples) < rows else None

    def train_tree(
        self,
        tree: int,
        x: np.ndarray,
        y: np.ndarray,
        draws: np.ndarray,
        weights: np.ndarray | None,
    ) -> Forest:
        total = draws if weights is None else draws * weights
        return _read_tree(base.clone(self._trees[tree]).fit(x, y, sample_weight=total))
