"""Imports HistGradientBoostingRegressor, whose trees have no public form."""

import numpy as np
import scipy.sparse
from sklearn import base
from sklearn.ensemble import HistGradientBoostingRegressor

from forest_var.trees.schema import NONE_CATEGORY, Schema, word_of
from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.boosters.columns import Columns, are_numbers, places_among
from tf_forest_var.sources.boosters.source import BoosterSource
from tf_forest_var.sources.boosters.trees import Tree, bits_set, joined
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.ranking import CategorySplits, ranked, with_inputs
from tf_forest_var.trees.steps import Steps, above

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


def _categories(model: HistGradientBoostingRegressor) -> dict[int, list]:
    categorical = _categorical(model)
    encoder = model._preprocessor.named_transformers_["encoder"] if categorical else None
    lists = [
        [NONE_CATEGORY if cell is None else cell for cell in cells.tolist() if cell == cell]
        for cells in (encoder.categories_ if encoder else ())
    ]
    return dict(zip(categorical, lists, strict=True))


def _schema(model: HistGradientBoostingRegressor) -> Schema:
    count = model.n_features_in_
    named = {c: values for c, values in _categories(model).items() if not are_numbers(values)}
    names = getattr(model, "feature_names_in_", [str(c) for c in range(count)] if named else count)
    return Columns.of(names, named).with_schema(dtype="float64").schema


def _inputs(model: HistGradientBoostingRegressor, schema: Schema) -> dict[int, Steps]:
    """From the encoded columns to the numbers that its ordinal encoder gives."""
    inputs = {}
    for column, values in _categories(model).items():
        if known := schema.column_categories[column]:
            places = {word_of(value): place for place, value in enumerate(values)}
            by_code = [places.get(word, np.nan) for word in known.words[1:]]
            inputs[column] = Steps.of_codes(column, np.r_[np.nan, by_code, np.nan])
        else:
            inputs[column] = places_among(column, values)
    return inputs


def _read(model: HistGradientBoostingRegressor, schema: Schema) -> Forest:
    categorical = _categorical(model)
    # The trees have the categorical columns first.
    column_of = np.r_[categorical, np.setdiff1d(range(model.n_features_in_), categorical)]
    trees = [
        _read_tree(tree.nodes, tree.raw_left_cat_bitsets, column_of.astype(int))
        for (tree,) in model._predictors
    ]
    forest, members = joined(trees, model.n_features_in_)
    forest = with_inputs(ranked(forest, CategorySplits(members, False)), _inputs(model, schema))
    return forest.summed(model._baseline_prediction[0], _LINKS[type(model._loss.link).__name__])


def load(model: HistGradientBoostingRegressor) -> Imported:
    forest = _read(model, schema := _schema(model))
    return Imported(forest, _Source(model, forest, schema))


class _Source(BoosterSource):
    dtype = "float64"

    def __init__(self, model: HistGradientBoostingRegressor, forest: Forest, schema: Schema):
        set_aside = (model.validation_fraction or 0) * model.do_early_stopping_
        super().__init__(forest, schema, 1 - set_aside)
        self._model = model

    def arranged(self, table: Table) -> Table:
        return super().arranged(
            table.toarray() if isinstance(table, scipy.sparse.csr_matrix) else table
        )

    def predict(self, table: Table) -> np.ndarray:
        return self._model.predict(table)

    def _untrained(self, has_same_columns: bool) -> HistGradientBoostingRegressor:
        model = self._model
        # It sets as many rows aside as the model did, but never stops early.
        untrained = base.clone(model).set_params(
            max_iter=model.n_iter_,
            early_stopping=bool(model.do_early_stopping_),
            n_iter_no_change=model.n_iter_ + 1,
        )
        if has_same_columns:  # They may have lost their names and dtypes.
            constraints = model.monotonic_cst
            if isinstance(constraints, dict):
                constraints = [constraints.get(name, 0) for name in model.feature_names_in_]
            untrained.set_params(
                categorical_features=model.is_categorical_, monotonic_cst=constraints
            )
        return untrained.set_params(verbose=0)

    def fit_like(
        self, table: Table, y: np.ndarray, weights: np.ndarray | None
    ) -> base.BaseEstimator:
        has_same_columns = table.shape[1] == self._model.n_features_in_
        return self._untrained(has_same_columns).fit(table, y, weights)

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        return _read(self.fit_like(table, y, weights), self.schema)
