"""Imports TransformedTargetRegressor."""

import copy
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from sklearn import base, compose, pipeline, preprocessing

from forest_var.trees.schema import Dtypes
from forest_var.trees.target_transform import Step, TargetTransform
from tf_forest_var.sources import import_model
from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.scikit_learn.unwrapping import on_arrays, thawed
from tf_forest_var.sources.scikit_learn.wrapper import Wrapper
from tf_forest_var.trees.forest import Forest

_SCALERS = (preprocessing.StandardScaler, preprocessing.MinMaxScaler)
_SCALERS += (preprocessing.RobustScaler, preprocessing.MaxAbsScaler)  # type: ignore[assignment]
_PROBES = np.r_[np.linspace(-30, 30, 41), np.geomspace(1e-3, 1e12, 16), -np.geomspace(1, 1e12, 5)]


def _candidates(inverse: Callable[[np.ndarray], np.ndarray]) -> Iterator[Step]:
    """The function of each family that agrees with this inverse at a few points."""
    yield from (Step("log1p"), Step("box-cox", 0), Step("box-cox", 0.5, centre=-2, scale=2))
    at_0, at_1, at_2, far = inverse(np.array([0, 1, 2, 2.0**40]))
    yield Step(centre=at_0, scale=(far - at_0) / 2.0**40)
    growth = (at_2 - at_1) / (at_1 - at_0)
    size = (at_1 - at_0) / (growth - 1)
    yield Step("box-cox", 0, float(f"{at_0 - size:.12f}"), np.log(size), np.log(growth))


def _recognised(inverse: Callable[[np.ndarray], np.ndarray]) -> Step | None:
    """By its values, since users write these as lambdas."""
    for step in _candidates(inverse):
        if np.isfinite(step[1:]).all() and step.scale > 0:
            z = _PROBES[_PROBES >= 0] if step.power == 0.5 else _PROBES
            expected = inverse(z).clip(-1e300, 1e300)
            if np.allclose(TargetTransform((step,)).inverse(z), expected, 1e-9, 1e-9 * step.scale):
                return Step(step.family, *map(float, step[1:]))
    return None


def _steps(transformer: base.BaseEstimator, target: int, targets: int) -> list[Step]:
    transformer = thawed(transformer)
    if isinstance(transformer, pipeline.Pipeline):
        parts = [part for _, part in transformer.steps if part not in (None, "passthrough")]
        return [step for part in parts for step in _steps(part, target, targets)]
    if isinstance(transformer, preprocessing.PowerTransformer):
        power = Step(transformer.method, float(transformer.lambdas_[target]))
        # Only a private attribute has the mean and the deviation that it standardises by.
        return [
            power,
            *(_steps(transformer._scaler, target, targets) if transformer.standardize else []),
        ]

    def inverse(z: np.ndarray) -> np.ndarray:
        matrix = np.tile(z[:, None], targets)
        if isinstance(transformer, preprocessing.FunctionTransformer):
            function = transformer.inverse_func or np.asarray
            return np.asarray(function(matrix, **transformer.inv_kw_args or {}))[:, target]
        return on_arrays(transformer).inverse_transform(matrix)[:, target]

    with np.errstate(all="ignore"):
        can_be = isinstance(transformer, (*_SCALERS, preprocessing.FunctionTransformer))
        step = _recognised(inverse) if can_be else None
    if step is None:
        raise ValueError(
            f"model transforms its target with {transformer!r}, which is not a logarithm, a square "
            "root, an increasing linear map, Box-Cox or Yeo-Johnson. Pass model.regressor_ with "
            "the transformed y, and apply the inverse transform to its quantiles yourself."
        )
    return [step]


def load(model: compose.TransformedTargetRegressor) -> Imported:
    return _around(model, import_model(model.regressor_))


def _around(model: compose.TransformedTargetRegressor, inner: Imported) -> Imported:
    source = _Source(model, inner)
    return Imported(source.rescaled(inner.forest), source)


class _Source(Wrapper):
    def __init__(self, model: compose.TransformedTargetRegressor, inner: Imported) -> None:
        forest, schema = inner.forest, inner.source.schema
        targets = forest.leaf_values.shape[1]
        own = [_steps(model.transformer_, target, targets) for target in range(targets)]
        self._model, self._offset, self._scale = model, np.zeros(targets), np.ones(targets)
        is_linear = all(step.family == "none" for steps in own for step in steps)
        if is_linear and not schema.transforms and forest.aggregation.link == "identity":
            # It goes into the leaves, so that a forest keeps all its outputs.
            for target, steps in enumerate(own):
                self._offset[target] = TargetTransform(tuple(steps)).inverse(np.zeros(1))[0]
                self._scale[target] = np.prod([step.scale for step in steps])
        else:
            later = schema.transforms or [TargetTransform()] * targets
            pairs = zip(own, later, strict=True)
            transforms = tuple(TargetTransform((*steps, *rest.steps)) for steps, rest in pairs)
            schema = dataclasses.replace(schema, transforms=transforms)
        super().__init__(forest, schema, inner.source)

    def rescaled(self, forest: Forest) -> Forest:
        values = self._offset + self._scale * forest.leaf_values
        return dataclasses.replace(forest, leaf_values=values)

    def arranged(self, table: Table) -> Table:
        return self._inner.arranged(table)

    def predict(self, table: Table) -> np.ndarray:
        z = self._inner.predict(table).astype(float)
        return np.asarray(self._model.transformer_.inverse_transform(z.reshape(len(z), -1)))

    def _transformed(self, y: np.ndarray) -> np.ndarray:
        """The transform stays as it is, so that all refits predict on one scale."""
        return np.reshape(self._model.transformer_.transform(y.reshape(len(y), -1)), y.shape)

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        return self.rescaled(self._inner.refit(table, self._transformed(y), weights))

    def fit_like(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> object:
        model = copy.copy(self._model)
        model.regressor_ = self._inner.fit_like(table, self._transformed(y), weights)
        return model

    def for_dtypes(self, dtypes: Dtypes) -> Imported | None:
        inner = self._inner.for_dtypes(dtypes)
        return inner and _around(self._model, inner)
