"""Imports GradientBoostingRegressor."""

import dataclasses

import numpy as np
from sklearn import base, dummy, ensemble

from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.boosters.source import BoosterSource
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.scikit_learn.forests import leaf_rows, read_tree, schema_of
from tf_forest_var.trees.forest import Forest


def _read(model: ensemble.GradientBoostingRegressor) -> Forest:
    if not isinstance(model.init_, str | dummy.DummyRegressor):
        raise ValueError(
            f"model starts from per-row offsets (init={model.init_!r}), which are not trees. Train "
            "it on y less those offsets."
        )
    trees = model.estimators_[:, 0]
    forest = Forest.concatenate([read_tree(tree) for tree in trees])
    forest = dataclasses.replace(
        forest, leaf_values=model.learning_rate * forest.leaf_values, leaf_weights=leaf_rows(trees)
    )
    return forest.summed(np.ravel(getattr(model.init_, "constant_", 0.0)), "identity")


def load(model: ensemble.GradientBoostingRegressor) -> Imported:
    forest = _read(model)
    return Imported(forest, _Source(model, forest))


class _Source(BoosterSource):
    dtype = "float64"

    def __init__(self, model: ensemble.GradientBoostingRegressor, forest: Forest) -> None:
        set_aside = model.validation_fraction if model.n_iter_no_change else 0
        super().__init__(forest, schema_of(model), model.subsample * (1 - set_aside))
        self._model = model
        # It sets as many rows aside as the model did, but never stops early.
        trees = len(forest.roots)
        self._untrained = base.clone(model).set_params(
            n_estimators=trees, n_iter_no_change=model.n_iter_no_change and trees, verbose=0
        )

    def predict(self, table: Table) -> np.ndarray:
        return self._model.predict(table)

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        return _read(self.fit_like(table, y, weights))

    def fit_like(
        self, table: Table, y: np.ndarray, weights: np.ndarray | None
    ) -> base.BaseEstimator:
        return base.clone(self._untrained).fit(table, y, sample_weight=weights)
