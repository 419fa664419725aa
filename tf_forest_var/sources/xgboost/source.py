"""Asks XGBoost for predictions, and trains its models again."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from forest_var.trees.schema import Dtypes
from tf_forest_var.sources.base import Imported, Loss, Source
from tf_forest_var.sources.boosters.columns import Columns, categories_in
from tf_forest_var.sources.boosters.source import (
    BoosterSource,
    Regressor,
    like,
    objective_for_train,
)
from tf_forest_var.sources.dtypes import Table, as_category
from tf_forest_var.sources.xgboost import settings
from tf_forest_var.sources.xgboost.document import Document
from tf_forest_var.trees.forest import Forest
from tf_forest_var.util.extras import import_extra

# Under these, the weight that XGBoost records for a leaf is its number of rows.
_COUNTING = ("reg:squarederror", "reg:absoluteerror", "reg:quantileerror")


class Original(NamedTuple):
    document: Document
    oracle: Regressor | None  # Or a Booster.
    trainer: Regressor | settings.Parameters | None  # None where the settings are not known.


def imported(original: Original, dtypes: Dtypes) -> Imported:
    document, names = original.document, original.document.names
    shown = {c: v for c, v in categories_in(dtypes).items() if c in document.categorical}
    categories = shown | document.categories()
    coded = tuple(names[c] for c in document.categorical if names and c not in categories)
    # -1 is in no set, as is any code that XGBoost does not know.
    columns = Columns.of(names or document.columns, categories, unseen=-1).with_schema(
        absent_is_missing=True, coded=coded, dtypes=dtypes, shares_target=document.shares_target
    )
    forest = columns.feeding(document.forest())
    return Imported(forest, _Source(original, forest, columns))


class _Source(BoosterSource):
    dtype = "float32"
    predicts_unseen = False  # It raises an error, or takes one for the next in order.
    settings_advice = "Pass its parameters to ForestVariance as learner=, or pass predictions="

    def __init__(self, original: Original, forest: Forest, columns: Columns) -> None:
        document, trainer = original.document, original.trainer
        self._original, self._document, self._columns = original, document, columns
        self._wrapper = None if isinstance(trainer, Mapping) else trainer
        known = trainer if isinstance(trainer, Mapping) else trainer and trainer.get_params()
        self._parameters = known or settings.seen_in(document)
        share = float(str(self._parameters.get("subsample") or 1))
        is_custom = settings.has_lost_loss(document)
        counts_rows = bool(known) and document.objective["name"] in _COUNTING and not is_custom
        super().__init__(forest, columns.schema, share * counts_rows)
        self._loss: Loss | None = None
        if is_custom and not (self._wrapper or any(map(callable, self._parameters.values()))):
            self.loss_traces = settings.loss_traces(document, forest, self._parameters)
        self.can_predict = original.oracle is not None
        self.depends_on_dtypes = bool(self.schema.coded) and not self.schema.dtypes

    def for_dtypes(self, dtypes: Dtypes) -> Imported | None:
        shown = (self.schema.names[column] for column in categories_in(dtypes))
        return imported(self._original, dtypes) if {*shown} & {*self.schema.coded} else None

    def arranged(self, table: Table) -> Table:
        table = self._columns.typed(super().arranged(table))
        if isinstance(table, pd.DataFrame):
            for name in self.schema.coded:
                table[name] = as_category(table[name], range(int(table[name].fillna(0).max()) + 1))
        return table

    def _matrix(self, table: Table, **more: object) -> object:
        xgboost, document = import_extra("xgboost", "xgboost"), self._document
        if document.categorical and not isinstance(table, pd.DataFrame):
            kinds = np.isin(range(document.columns), document.categorical)
            more["feature_types"] = np.where(kinds, "c", "q").tolist()
        return xgboost.DMatrix(table, missing=document.missing, enable_categorical=True, **more)

    def predict(self, table: Table) -> np.ndarray:
        oracle = self._original.oracle
        assert oracle is not None
        return oracle.predict(table if hasattr(oracle, "fit") else self._matrix(table))

    def with_loss(self, loss: Loss) -> Source:
        source = copy.copy(self)
        source._loss = loss
        return source

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        if self._wrapper:
            booster = self.fit_like(table, y, weights).get_booster()  # type: ignore[attr-defined]
        else:
            given = {k: v for k, v in self._parameters.items() if not callable(v)}
            objective: object = next(filter(callable, self._parameters.values()), None)
            objective = objective_for_train(self._loss, weights) if self._loss else objective
            of_columns = given.pop("feature_weights", None)
            booster = import_extra("xgboost", "xgboost").train(
                given | {"verbosity": 0},
                self._matrix(table, label=y, weight=weights, feature_weights=of_columns),
                self._document.rounds,
                obj=objective,
            )
        document = Document(bytes(booster.save_raw("ubj")), False, self._document.missing)
        return self._columns.feeding(document.forest())

    def fit_like(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Regressor:
        # In the random-forest wrapper, n_estimators counts the trees of its one round.
        is_forest = isinstance(self._wrapper, import_extra("xgboost", "xgboost").XGBRFRegressor)
        changes: settings.Parameters = {} if is_forest else {"n_estimators": self._document.rounds}
        changes |= {"enable_categorical": True} if self._document.categorical else {}
        model = like(self._wrapper, **changes, early_stopping_rounds=None, callbacks=None)
        return model.fit(table, y, sample_weight=weights)
