"""Imports a Pipeline, by folding its steps into the trees of its last one."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import pipeline

from tf_forest_var.core.forest import Forest
from tf_forest_var.core.target_transform import to_own_scale
from tf_forest_var.sources import import_model
from tf_forest_var.sources.base import Imported, Table
from tf_forest_var.sources.scikit_learn.pipelines import folding, refitting
from tf_forest_var.sources.scikit_learn.pipelines.needs import Needs, moved
from tf_forest_var.sources.scikit_learn.pipelines.raw_columns import RawColumns, needs_of
from tf_forest_var.sources.scikit_learn.unwrapping import thawed
from tf_forest_var.sources.scikit_learn.wrapper import Wrapper


class _Folded(NamedTuple):
    inner: Imported
    forest: Forest
    needs: Needs


def _steps_of(model: pipeline.Pipeline) -> list[folding.Step]:
    return [thawed(step) for _, step in model.steps[:-1] if not folding.is_identity(step)]


def _fold(model: pipeline.Pipeline, example: Table | None) -> _Folded:
    steps, inner = _steps_of(model), import_model(model.steps[-1][1])
    if example is not None:
        row = model[:-1].transform(example)
        row = row.toarray() if scipy.sparse.issparse(row) else row
        inner = inner.source.for_example(pd.DataFrame(row)) or inner
    schema = inner.source.schema
    zero_is_missing = schema.absent_is_missing and folding.is_sparse(model[:-1], False)
    forest, needs = needs_of(inner.forest, schema, zero_is_missing)
    if schema.has_names and not schema.has_order:  # It is a pipeline that drops some columns.
        given = getattr(model.steps[-1][1], "feature_names_in_", None)
        places = pd.Index(given).get_indexer(schema.names) if given is not None else schema.names
        needs = moved(needs, np.array(places, int))
    return _Folded(inner, forest, folding.through_steps(steps, needs, example))


def load(model: pipeline.Pipeline, example: pd.DataFrame | None = None) -> Imported:
    """`example` is a row of all the columns that the model was fitted on, with their dtypes."""
    if not (steps := _steps_of(model)):
        return import_model(model.steps[-1][1])
    names = getattr(steps[0], "feature_names_in_", None)
    row = example if example is None or names is not None else example.to_numpy()
    inner, forest, needs = _fold(model, row)
    raw = RawColumns(steps[0].n_features_in_ if names is None else names.tolist(), needs)
    forest = raw.forest(forest, needs)
    return Imported(forest, _Source(model, forest, raw, inner, example))


class _Source(Wrapper):
    def __init__(
        self,
        model: pipeline.Pipeline,
        forest: Forest,
        raw: RawColumns,
        inner: Imported,
        example: pd.DataFrame | None,
    ) -> None:
        own = inner.source.schema
        # Scalers and selectors pass a sparse matrix on as it is.
        absent_is_missing = own.absent_is_missing and folding.keeps_absent_cells(model[:-1])
        schema = dataclasses.replace(
            raw.schema, transforms=own.transforms, absent_is_missing=absent_is_missing
        )
        super().__init__(forest, schema, inner.source)
        self._model, self._raw, self._example = model, raw, example
        self.depends_on_dtypes = example is None

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        if any(map(refitting.learns_from_y, _steps_of(self._model))):
            raise ValueError(
                "a step of the pipeline learnt from every y, so no tree left a row out"
            )
        return super().candidate_bags(rows)

    def fit_like(self, x: Table, y: np.ndarray, weights: np.ndarray | None) -> pipeline.Pipeline:
        steps = refitting.untrained_steps(_steps_of(self._model))
        prepared = pipeline.Pipeline(steps).fit_transform(x, y)
        return pipeline.Pipeline([*steps, ("model", self._inner.fit_like(prepared, y, weights))])

    def refit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        table, y = self._raw.table(x), np.asarray(to_own_scale(self.schema.transforms, y))
        if self._example is not None:
            table = table.astype(self._example.select_dtypes(folding.NARROW).dtypes)
        given = self._raw.as_given(table)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # The first fit has given them already.
            model = self.fit_like(given, y[:, 0] if y.shape[1] == 1 else y, weights)
            _, forest, needs = _fold(model, None if self._example is None else given[:1])
        return self._raw.forest(forest, needs)

    def for_example(self, example: pd.DataFrame) -> Imported | None:
        if example.select_dtypes(folding.NARROW[:2]).empty:
            return None
        return load(self._model, self._raw.example_like(example))
