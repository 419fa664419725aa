"""Imports a Pipeline, by folding its steps into the trees of its last one."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import pipeline

from forest_var.trees.schema import ABSENT_CELL, Dtypes, are_sparse
from tf_forest_var.sources import import_model
from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.dtypes import NARROW, Table, dtypes_of
from tf_forest_var.sources.scikit_learn.pipelines import folding, refitting, sparse_input
from tf_forest_var.sources.scikit_learn.pipelines.needs import Needs, moved, with_none_settled
from tf_forest_var.sources.scikit_learn.pipelines.raw_columns import RawColumns, needs_of
from tf_forest_var.sources.scikit_learn.unwrapping import thawed
from tf_forest_var.sources.scikit_learn.wrapper import Wrapper
from tf_forest_var.trees.forest import Forest


class _Folded(NamedTuple):
    inner: Imported
    forest: Forest
    needs: Needs


def _steps_of(model: pipeline.Pipeline) -> list[folding.Step]:
    return [thawed(step) for _, step in model.steps[:-1] if not folding.is_identity(step)]


def _as_dense(dtype: str | tuple) -> str | tuple:
    return dtype.removeprefix("sparse ") if isinstance(dtype, str) else dtype


def _inner_for(inner: Imported, model: pipeline.Pipeline, example: Table) -> Imported | None:
    source = inner.source
    if not source.depends_on_dtypes:
        return None
    prepared = model[:-1].transform(example)
    if isinstance(prepared, pd.DataFrame) and not source.schema.has_order:
        prepared = prepared[source.schema.names]
    return source.for_dtypes(dtypes_of(prepared, source.schema))


def _fold(model: pipeline.Pipeline, example: Table | None) -> _Folded:
    """`example` is a row of the pipeline's input, if its dtypes matter."""
    inner = import_model(model.steps[-1][1])
    inner = (example is not None and _inner_for(inner, model, example)) or inner
    schema, steps = inner.source.schema, _steps_of(model)
    is_read_sparse = schema.absent_is_missing and scipy.sparse.issparse(example)
    probe = sparse_input.probe(model[:-1], example) if is_read_sparse else None
    stores_no_zeros = schema.absent_is_missing and folding.is_sparse(model[:-1], False)
    forest, last = needs_of(inner.forest, schema, probe.drops_zeros if probe else stores_no_zeros)
    if schema.has_names and not schema.has_order:  # It is a pipeline that drops some columns.
        given = getattr(model.steps[-1][1], "feature_names_in_", None)
        places = pd.Index(given).get_indexer(schema.names) if given is not None else schema.names
        last = moved(last, np.array(places, int))
    needs = with_none_settled(folding.through_steps(steps, last, example))
    return _Folded(inner, forest, probe.with_absent_cells(needs, last) if probe else needs)


def load(model: pipeline.Pipeline, example: Table | None = None, dtypes: Dtypes = ()) -> Imported:
    if not (steps := _steps_of(model)):
        return import_model(model.steps[-1][1])
    names = getattr(steps[0], "feature_names_in_", None)
    inner, forest, needs = _fold(model, example)
    raw = RawColumns(steps[0].n_features_in_ if names is None else names.tolist(), needs)
    forest = raw.forest(forest, needs)
    return Imported(forest, _Source(model, forest, raw, inner, dtypes))


class _Source(Wrapper):
    def __init__(
        self,
        model: pipeline.Pipeline,
        forest: Forest,
        raw: RawColumns,
        inner: Imported,
        dtypes: Dtypes,
    ) -> None:
        own = inner.source.schema
        is_probed = any(ABSENT_CELL in steps.edges for steps in forest.steps)
        dtypes = dtypes if is_probed else tuple(map(_as_dense, dtypes))
        keeps_absent = is_probed or folding.keeps_absent_cells(model[:-1])
        schema = dataclasses.replace(
            raw.schema,
            transforms=own.transforms,
            absent_is_missing=own.absent_is_missing and keeps_absent,
            dtypes=dtypes,
            shares_target=own.shares_target,
        )
        super().__init__(forest, schema, inner.source)
        self._model, self._raw, self._imported = model, raw, inner
        self.depends_on_dtypes = not dtypes

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        if any(map(refitting.learns_from_y, _steps_of(self._model))):
            raise ValueError(
                "a step of the pipeline learnt from every y, so no tree left a row out"
            )
        return super().candidate_bags(rows)

    def arranged(self, table: Table) -> Table:
        return self._raw.arranged(table, self.schema.dtypes)

    def predict(self, table: Table) -> np.ndarray:
        return self._inner.predict(self._model[:-1].transform(table))

    def fit_like(
        self, table: Table, y: np.ndarray, weights: np.ndarray | None
    ) -> pipeline.Pipeline:
        steps = refitting.untrained_steps(_steps_of(self._model), is_first=True)
        prepared = pipeline.Pipeline(steps).fit_transform(table, y)
        return pipeline.Pipeline([*steps, ("model", self._inner.fit_like(prepared, y, weights))])

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        _, forest, needs = _fold(self.fit_like(table, y, weights), table[:1])
        return self._raw.forest(forest, needs)

    def for_dtypes(self, dtypes: Dtypes) -> Imported | None:
        names = {dtype.split()[-1] for dtype in dtypes if isinstance(dtype, str)}
        # NumPy's functions turn narrow integers into narrow floats.
        narrow = NARROW if folding.has_function(self._model[:-1]) else ("float32", "float16")
        is_read_sparse = are_sparse(dtypes) and self._inner.schema.absent_is_missing
        matters = is_read_sparse or not names.isdisjoint(narrow)
        if not (matters or self._inner.depends_on_dtypes):
            return None
        example = self._raw.example(dtypes)
        if matters or _inner_for(self._imported, self._model, example):
            return load(self._model, example, dtypes)
        return None
