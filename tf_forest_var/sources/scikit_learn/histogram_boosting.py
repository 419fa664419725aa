"""Imports HistGradientBoostingRegressor, whose trees have no public form."""

import dataclasses

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.ensemble import HistGradientBoostingRegressor

from tf_forest_var.core.forest import Forest
from tf_forest_var.core.ranking import CategorySplits, ranked
from tf_forest_var.core.steps import above
from tf_forest_var.sources.base import Imported, Table
from tf_forest_var.sources.boosters.columns import Columns, are_numbers, places_among
from tf_forest_var.sources.boosters.source import BoosterSource
from tf_forest_var.sources.boosters.trees import Tree, bits_set, joined

_LINKS = {"IdentityLink": "identity", "LogLink": "log", "LogitLink": "logit"}


def _categorical(model: HistGradientBoostingRegressor) -> list[int]:
    return [] if model.is_categorical_ is None else np.flatnonzero(model.is_categorical_).tolist()


def _read_tree(nodes: np.ndarray, sets: np.ndarray, column_of: np.ndarray) -> Tree:
    is_leaf = nodes["is_leaf"] == 1
    by_category = np.flatnonzero(~is_leaf & (nodes["is_categorical"] == 1)).tolist()
    return Tree(
        np.where(is_leaf[:, None], -1, np.c_[nodes["left"], nodes["right"]].astype(int)),
        column_of[nodes["feature_idx"]],
        above(nodes["num_threshold"]),
        nodes["missing_go_to_left"] == 0,
        nodes["value"][:, None],
        nodes["count"],
        {node: bits_set(sets[nodes["bitset_idx"][node]]) for node in by_category},
    )


def _columns(model: HistGradientBoostingRegressor) -> Columns:
    count, categorical = model.n_features_in_, _categorical(model)
    encoder = model._preprocessor.named_transformers_["encoder"] if categorical else None
    lists = [c[~pd.isna(c)].tolist() for c in encoder.categories_] if encoder else []
    categories = dict(zip(categorical, lists, strict=True))
    numerical = {c: places_among(c, v) for c, v in categories.items() if are_numbers(v)}
    named = {c: values for c, values in categories.items() if c not in numerical}
    names = getattr(model, "feature_names_in_", [str(c) for c in range(count)] if named else count)
    columns = Columns.of(names, named).with_schema(dtype="float64")
    return dataclasses.replace(columns, inputs={**columns.inputs, **numerical})


def _read(model: HistGradientBoostingRegressor) -> Forest:
    """Over the columns of its ordinal encoder, in the order of the features."""
    categorical = _categorical(model)
    # The trees have the categorical columns first.
    column_of = np.r_[categorical, np.setdiff1d(range(model.n_features_in_), categorical)]
    trees = [
        _read_tree(tree.nodes, tree.raw_left_cat_bitsets, column_of.astype(int))
        for (tree,) in model._predictors
    ]
    forest, members = joined(trees, model.n_features_in_)
    forest = ranked(forest, CategorySplits(members, False))
    return forest.summed(model._baseline_prediction[0], _LINKS[type(model._loss.link).__name__])


def load(model: HistGradientBoostingRegressor) -> Imported:
    columns = _columns(model)
    forest = columns.feeding(_read(model))
    return Imported(forest, _Source(model, forest, columns))


class _Source(BoosterSource):
    dtype = "float64"

    def __init__(
        self, model: HistGradientBoostingRegressor, forest: Forest, columns: Columns
    ) -> None:
        set_aside = (model.validation_fraction or 0) * model.do_early_stopping_
        super().__init__(forest, columns.schema, 1 - set_aside)
        self._model, self._columns = model, columns

    def _untrained(self, has_same_columns: bool) -> HistGradientBoostingRegressor:
        model = self._model
        untrained = base.clone(model).set_params(max_iter=model.n_iter_, early_stopping=False)
        if has_same_columns:  # They may have lost their names and dtypes.
            constraints = model.monotonic_cst
            if isinstance(constraints, dict):
                constraints = [constraints.get(name, 0) for name in model.feature_names_in_]
            untrained.set_params(
                categorical_features=model.is_categorical_, monotonic_cst=constraints
            )
        return untrained.set_params(verbose=0)

    def fit_like(self, x: Table, y: np.ndarray, weights: np.ndarray | None) -> base.BaseEstimator:
        has_same_columns = x.shape[1] == self._model.n_features_in_
        return self._untrained(has_same_columns).fit(x, y, weights)

    def refit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        model = self.fit_like(self._columns.matrix(x), y[:, 0], weights)
        return self._columns.feeding(_columns(model).feeding(_read(model)))
