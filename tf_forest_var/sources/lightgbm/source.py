"""Asks LightGBM for predictions, and trains its models again."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from forest_var.trees.schema import Dtypes
from tf_forest_var.sources.base import Imported, Loss, Source
from tf_forest_var.sources.boosters.columns import Columns, categories_in
from tf_forest_var.sources.boosters.source import (
    BoosterSource,
    Regressor,
    like,
    objective_for_train,
)
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.lightgbm import settings
from tf_forest_var.sources.lightgbm.categories import categories_by_column
from tf_forest_var.sources.lightgbm.text import ModelText
from tf_forest_var.trees.forest import Forest
from tf_forest_var.util.extras import import_extra

_LARGEST_EXACT_FLOAT32 = 2**24


class Original(NamedTuple):
    text: ModelText
    forest: Forest  # Over the library's matrix.
    oracle: Regressor | None  # Or a Booster.
    trainer: Regressor | Mapping[str, object] | None


def _has_large_thresholds(forest: Forest) -> bool:
    sizes = np.concatenate([abs(steps.edges) for steps in forest.steps])
    return bool(np.any((sizes >= _LARGEST_EXACT_FLOAT32) & (sizes < 2**64)))


def _fed(forest: Forest, columns: Columns) -> Forest:
    if "int64" in columns.schema.dtypes:  # LightGBM rounds a matrix of integers to float32.
        steps = tuple(function.after_rounding_to(np.float32) for function in forest.steps)
        forest = dataclasses.replace(forest, steps=steps)
    return columns.feeding(forest)


def imported(original: Original, dtypes: Dtypes) -> Imported:
    text, names = original.text, original.text.names
    has_names = names != [f"Column_{number}" for number in range(len(names))]
    categories: Mapping = categories_by_column(text, dtypes)[0]
    coded: tuple[str, ...] = ()
    if has_names and text.pandas_categories is None:
        # It was trained from a binary file or a matrix, and reads the codes of any category.
        categories = categories_in(dtypes)
        coded = tuple(name for column, name in enumerate(names) if column not in categories)
    columns = Columns.of(names if has_names else len(names), categories)
    columns = columns.with_schema(dtype="float64", coded=coded, dtypes=dtypes)
    forest = _fed(original.forest, columns)
    return Imported(forest, _Source(original, forest, columns))


class _Source(BoosterSource):
    dtype = "float64"
    settings_advice = "Pass its parameters to ForestVariance as learner=, or pass predictions="

    def __init__(self, original: Original, forest: Forest, columns: Columns) -> None:
        text, trainer = original.text, original.trainer
        super().__init__(forest, columns.schema, settings.share_per_tree(text))
        self._original, self._columns, self.can_predict = original, columns, bool(original.oracle)
        self._wrapper = None if isinstance(trainer, Mapping) else trainer
        self._parameters = settings.parameters_of(text)
        self._parameters |= trainer if isinstance(trainer, Mapping) else {}
        self._loss: Loss | None = None
        self.first_sums = np.array(text.trees[0].get("leaf_weight", "").split(), np.float32)
        if self._parameters["objective"] == "custom" and not self._wrapper:
            self._parameters["objective"], self.loss_traces = "l2", settings.loss_traces(text)
        self._categorical = [c for c, seen in enumerate(text.seen_values) if seen[0] not in "[n"]
        self._rounds_integers = _has_large_thresholds(original.forest)
        self.depends_on_dtypes = not self.schema.dtypes and bool(
            text.pandas_categories or self.schema.coded or self._rounds_integers
        )

    def for_dtypes(self, dtypes: Dtypes) -> Imported | None:
        if "int64" in dtypes:
            return imported(self._original, dtypes) if self._rounds_integers else None
        if self.schema.coded:
            return imported(self._original, dtypes) if categories_in(dtypes) else None
        categories, doubtful = categories_by_column(self._original.text, dtypes)
        if doubtful:
            raise ValueError(
                f"model does not show which of the columns {doubtful} were pandas categories. Pass "
                "an x whose columns have the dtypes that they had in training."
            )
        return None if categories == self._columns.categories else imported(self._original, dtypes)

    def arranged(self, table: Table) -> Table:
        table = self._columns.typed(super().arranged(table))
        return table.astype(np.float32) if "int64" in self.schema.dtypes else table

    def predict(self, table: Table) -> np.ndarray:
        assert self._original.oracle
        return self._original.oracle.predict(table)

    def with_loss(self, loss: Loss) -> Source:
        source = copy.copy(self)
        source._loss = loss
        return source

    def _callbacks(self) -> list:
        text, lightgbm = self._original.text, import_extra("lightgbm", "lightgbm")
        rates = settings.learning_rates(text)
        has_schedule = settings.is_plain_boosting(text) and len(set(rates)) > 1
        return [lightgbm.reset_parameter(learning_rate=rates)] if has_schedule else []

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        lightgbm = import_extra("lightgbm", "lightgbm")
        if self._wrapper:
            booster = self.fit_like(table, y, weights).booster_  # type: ignore[attr-defined]
        else:
            parameters = self._parameters | self._overrides()
            if self._loss:
                parameters["objective"] = objective_for_train(self._loss, weights)
            parameters.pop("categorical_feature", None)
            data = lightgbm.Dataset(table, y, weight=weights, categorical_feature=self._categorical)
            booster = lightgbm.train(parameters, data, callbacks=self._callbacks())
        return _fed(ModelText.parse(booster.model_to_string()).forest(), self._columns)

    def _overrides(self) -> dict[str, object]:
        """These are the parameters' main names, which win over any aliases."""
        rounds = len(self._original.text.trees)
        return {"num_iterations": rounds, "early_stopping_round": 0, "verbosity": -1}

    def fit_like(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Regressor:
        has_same_columns = table.shape[1] == self.schema.num_columns
        return like(self._wrapper, **self._overrides()).fit(
            table,
            y,
            sample_weight=weights,
            categorical_feature=self._categorical if has_same_columns else "auto",
            callbacks=self._callbacks(),
        )
