"""Imports MultiOutputRegressor, whose models each have the trees of one target."""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from forest_var.trees.aggregation import Aggregation
from forest_var.trees.schema import Dtypes
from forest_var.trees.target_transform import TargetTransform
from tf_forest_var.sources import import_model
from tf_forest_var.sources.base import Imported, Source
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.ranking import ranked


def _joined(parts: Sequence[Forest]) -> Forest:
    if len({part.aggregation.link for part in parts}) > 1:
        raise ValueError(
            "model's targets have different link functions. Make a separate layer for each of "
            "model.estimators_."
        )
    if any(part.steps for part in parts):
        parts = [part if part.steps else ranked(part) for part in parts]
    placed, columns = [], 0
    for target, part in enumerate(parts):
        values = np.zeros((len(part.leaf_values), len(parts)))
        values[:, target] = part.leaf_values[:, 0]
        placed.append(dataclasses.replace(part, leaf_values=values, column=part.column + columns))
        columns += len(part.steps)
    sizes = tuple(len(part.roots) for part in parts)
    is_boosted = any(part.aggregation.is_boosted for part in parts)
    return dataclasses.replace(
        Forest.concatenate(placed),
        steps=tuple(steps for part in parts for steps in part.steps),
        aggregation=Aggregation(is_boosted, parts[0].aggregation.link, sizes),
    )


def load(model: MultiOutputRegressor) -> Imported:
    return _of_parts(model, [import_model(estimator) for estimator in model.estimators_])


def _of_parts(model: MultiOutputRegressor, parts: list[Imported]) -> Imported:
    forest = _joined([part.forest for part in parts])
    return Imported(forest, _Source(model, forest, [part.source for part in parts]))


class _Source(Source):
    def __init__(self, model: MultiOutputRegressor, forest: Forest, parts: list[Source]) -> None:
        schemas = {dataclasses.replace(part.schema, transforms=(), dtypes=()) for part in parts}
        if len(schemas) > 1:
            raise ValueError(
                "model's targets read different features. Make a separate layer for each of "
                "model.estimators_."
            )
        transforms = tuple((part.schema.transforms or [TargetTransform()])[0] for part in parts)
        dtypes = next((part.schema.dtypes for part in parts if part.schema.dtypes), ())
        schema = dataclasses.replace(
            schemas.pop(), transforms=transforms * any(transforms), dtypes=dtypes
        )
        super().__init__(forest, schema, parts[0].training_rows)
        self._model, self._parts, self.dtype = model, parts, parts[0].dtype
        self.depends_on_dtypes = not dtypes and any(part.depends_on_dtypes for part in parts)
        self.predicts_unseen = parts[0].predicts_unseen
        self.least_leaf_rows = np.concatenate(
            [np.broadcast_to(part.least_leaf_rows, part.leaf_weights.shape) for part in parts]
        )

    def arranged(self, table: Table) -> Table:
        return self._parts[0].arranged(table)

    def predict(self, table: Table) -> np.ndarray:
        return np.column_stack([part.predict(table) for part in self._parts])

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        pairs = zip(self._parts, y.reshape(len(y), -1).T, strict=True)
        return _joined([part.refit(table, own, weights) for part, own in pairs])

    def fit_like(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> object:
        pairs = zip(self._parts, y.reshape(len(y), -1).T, strict=True)
        model = copy.copy(self._model)
        model.estimators_ = [part.fit_like(table, own, weights) for part, own in pairs]
        return model

    def for_dtypes(self, dtypes: Dtypes) -> Imported | None:
        parts = [part.for_dtypes(dtypes) for part in self._parts]
        if not any(parts):
            return None
        pairs = zip(parts, self._model.estimators_, strict=True)
        return _of_parts(self._model, [part or import_model(own) for part, own in pairs])
