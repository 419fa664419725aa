"""Imports MultiOutputRegressor, as one sum of all its models' trees."""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.multioutput import MultiOutputRegressor

from tf_forest_var.core.aggregation import Aggregation
from tf_forest_var.core.forest import Forest
from tf_forest_var.core.ranking import ranked
from tf_forest_var.core.target_transform import TargetTransform
from tf_forest_var.sources import import_model
from tf_forest_var.sources.base import Imported, Source, Table


def _joined(parts: Sequence[Forest]) -> Forest:
    """A tree says nothing of the other targets: it has a constant for them, near their values."""
    if len({part.aggregation.link for part in parts}) > 1:
        raise ValueError("model's targets have different links. Pass each of its estimators_.")
    if any(part.steps for part in parts):
        parts = [part if part.steps else ranked(part) for part in parts]
    trees, centres = sum(len(p.roots) for p in parts), [p.leaf_values.mean() for p in parts]
    placed, columns = [], 0
    for target, part in enumerate(parts):
        values = np.tile(centres, (len(part.leaf_values), 1))
        values[:, target] += (part.leaf_values[:, 0] - centres[target]) * trees / len(part.roots)
        placed.append(dataclasses.replace(part, leaf_values=values, column=part.column + columns))
        columns += len(part.steps)
    are_forests = not any(
        p.aggregation.is_sum or len(p.roots) != len(parts[0].roots) for p in parts
    )
    return dataclasses.replace(
        Forest.concatenate(placed),
        steps=tuple(steps for part in parts for steps in part.steps),
        aggregation=Aggregation(True, parts[0].aggregation.link, are_forests),
    )


def load(model: MultiOutputRegressor) -> Imported:
    return _of_parts(model, [import_model(estimator) for estimator in model.estimators_])


def _of_parts(model: MultiOutputRegressor, parts: list[Imported]) -> Imported:
    forest = _joined([part.forest for part in parts])
    return Imported(forest, _Source(model, forest, [part.source for part in parts]))


class _Source(Source):
    def __init__(self, model: MultiOutputRegressor, forest: Forest, parts: list[Source]) -> None:
        schemas = {dataclasses.replace(part.schema, transforms=()) for part in parts}
        if len(schemas) > 1:
            raise ValueError(
                "model's targets read different features. Pass each of its estimators_."
            )
        transforms = tuple((part.schema.transforms or [TargetTransform()])[0] for part in parts)
        schema = dataclasses.replace(schemas.pop(), transforms=transforms * any(transforms))
        super().__init__(forest, schema, parts[0].training_rows)
        self._model, self._parts, self.dtype = model, parts, parts[0].dtype
        self.knows_settings = all(part.knows_settings for part in parts)
        self.depends_on_dtypes = parts[0].depends_on_dtypes
        self.settings_advice = "Pass your own out-of-fold predictions="
        self.least_leaf_rows = np.concatenate(
            [np.broadcast_to(part.least_leaf_rows, part.leaf_weights.shape) for part in parts]
        )

    def refit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        return _joined([part.refit(x, y[:, [k]], weights) for k, part in enumerate(self._parts)])

    def fit_like(self, x: Table, y: np.ndarray, weights: np.ndarray | None) -> object:
        model, y = copy.copy(self._model), y.reshape(len(y), -1)
        model.estimators_ = [
            part.fit_like(x, y[:, k], weights) for k, part in enumerate(self._parts)
        ]
        return model

    def for_example(self, example: pd.DataFrame) -> Imported | None:
        parts = list(filter(None, (part.for_example(example) for part in self._parts)))
        return _of_parts(self._model, parts) if len(parts) == len(self._parts) else None
