"""The two ends of folding: the needs of a model's own columns, and a forest over the raw ones."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse

from forest_var.trees.schema import (
    CATEGORY_BASE,
    NONE_CATEGORY,
    Dtypes,
    Feature,
    Schema,
    are_sparse,
    word_of,
)
from forest_var.trees.step_table import REFUSED
from tf_forest_var.sources.boosters.columns import vocabulary
from tf_forest_var.sources.dtypes import Table, as_category
from tf_forest_var.sources.scikit_learn.pipelines.needs import (
    UNUSED,
    Function,
    Lookup,
    Needs,
    as_steps,
    at,
    constant,
)
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.ranking import nodes_by_column, ranked
from tf_forest_var.trees.steps import Steps, as_code


def needs_of(
    forest: Forest, schema: Schema, zero_is_missing: bool | np.ndarray
) -> tuple[Forest, Needs]:
    """For a model that is no pipeline, and so reads all its columns in their order."""
    forest = forest if forest.steps else ranked(forest)
    unused = [(UNUSED, constant(column)) for column in range(schema.num_columns)]
    needs: Needs = []
    is_zero_missing = np.broadcast_to(zero_is_missing, schema.num_columns)
    for key, steps in [*enumerate(forest.steps), *unused]:
        if categories := schema.column_categories[steps.column]:
            other, *values, missing = steps(as_code(np.arange(categories.missing_code + 1)))
            names = [
                int(w) if categories.is_integer else w.decode(errors="surrogateescape")
                for w in categories.words[1:]
            ]
            needs.append(
                (
                    key,
                    Lookup(
                        steps.column,
                        names,
                        np.array(values),
                        other,
                        missing,
                        is_pandas_category=True,
                    ),
                )
            )
            continue
        if is_zero_missing[steps.column]:
            steps = steps.with_range(0.0, np.finfo(float).smallest_subnormal, steps.missing)
        needs.append((key, steps.after_rounding_to(schema.dtype)))
    return forest, needs


def _as_sets(forest: Forest, nodes: np.ndarray, by_code: np.ndarray) -> dict[int, np.ndarray]:
    """The codes that pass each of some splits on one column, given the column's values."""
    sets, known = {}, {}
    tests = zip(
        nodes.tolist(),
        forest.threshold[nodes].tolist(),
        forest.missing_is_positive[nodes].tolist(),
        strict=True,
    )
    for node, threshold, missing in tests:
        if node in forest.category_sets:
            codes = np.nan_to_num(by_code - CATEGORY_BASE, neginf=0).astype(int)
            sets[node] = forest.category_sets[node][codes]
            continue
        if (test := (repr(threshold), missing)) not in known:
            known[test] = np.where(np.isnan(by_code), missing, by_code >= threshold)
        sets[node] = known[test]
    return sets


class RawColumns:
    """The columns that a pipeline reads. Those that it drops need not be given."""

    def __init__(self, names: Sequence[str] | int, needs: Needs) -> None:
        self._has_names = not isinstance(names, int)
        self._names = list(map(str, range(names))) if isinstance(names, int) else list(names)
        self._needs = needs
        self._lookups: dict[int, list[Lookup]] = collections.defaultdict(list)
        numerical = {f.column for _, f in needs if isinstance(f, Steps) and len(f.edges)}
        for _, function in needs:
            if isinstance(function, Lookup) and function.column not in numerical:
                self._lookups[function.column].append(function)
        self._categories = {
            column: list({word_of(c): c for f in lookups for c in f.categories}.values())
            for column, lookups in self._lookups.items()
        }
        is_matrix = not (self._has_names or self._categories)
        self._read = sorted(range(len(self._names)) if is_matrix else {f.column for _, f in needs})
        features = []
        for column in self._read:
            name, words = self._names[column], self._categories.get(column)
            features.append(
                Feature(name, None, () if words is None else (vocabulary(name, words),))
            )
        schema = Schema(tuple(features), has_order=len(features) == len(self._names))
        schema = Schema.of_matrix(len(features)) if is_matrix else schema
        ignored = tuple(sorted({*self._read} - {f.column for _, f in needs}))
        self.schema = dataclasses.replace(schema, dtype="float64", ignored=ignored)

    def _by_code(self, function: Function) -> np.ndarray:
        other = function.other if isinstance(function, Lookup) else function.values[0]
        known = at(function, self._categories[function.column])
        return np.r_[other, known, function.missing].astype(np.float32)

    def forest(self, forest: Forest, needs: Needs) -> Forest:
        """Where the trees read several functions of one text, as of a one-hot, they get sets."""
        needs = [(key, function) for key, function in needs if key >= 0]
        readers = collections.Counter(f.column for _, f in needs if f.column in self._categories)
        place_of = {column: place for place, column in enumerate(self._read)}
        nodes_of, walked = nodes_by_column(forest), np.zeros(len(forest.steps), int)
        steps: list[Steps] = []
        shared: dict[int, int] = {}
        sets = dict(forest.category_sets)
        for key, function in needs:
            walked[key], column = len(steps), place_of[function.column]
            if function.column not in self._categories:
                steps.append(dataclasses.replace(as_steps(function), column=column))
                continue
            values = self._by_code(function)
            if readers[function.column] == 1:
                steps.append(Steps.of_codes(column, values))
                continue
            if shared.setdefault(column, len(steps)) == len(steps):
                steps.append(Steps.of_codes(column, as_code(np.arange(len(values)))))
            walked[key] = shared[column]
            steps[shared[column]].values[values == REFUSED] = REFUSED
            sets |= _as_sets(forest, nodes_of.get(key, np.empty(0, int)), values)
        columns = walked[np.where(forest.is_leaf, 0, forest.column)]
        return dataclasses.replace(forest, column=columns, category_sets=sets, steps=tuple(steps))

    def _as_trained(self, column: int, cells: pd.Series) -> pd.Series:
        lookups, categories = self._lookups[column], self._categories[column]
        if any(lookup.is_pandas_category for lookup in lookups):
            return cells if cells.dtype == "category" else as_category(cells, categories)
        if NONE_CATEGORY in categories or not cells.hasnans:
            return cells
        empty = None if any(lookup.none is not None for lookup in lookups) else np.nan
        is_right = empty is not None and cells.dtype == "category"
        return cells if is_right else cells.astype(object).where(cells.notna(), empty)

    def arranged(self, table: Table, dtypes: Dtypes) -> Table:
        """Its floats get the dtypes for which the steps were folded."""
        named = [dtype.split()[-1] if isinstance(dtype, str) else "" for dtype in dtypes]
        floats = [name if name in ("float32", "float16") else "float64" for name in named]
        floats = floats or ["float64"] * len(self.schema.features)
        if not self.schema.has_names:
            matrix = table.to_numpy() if isinstance(table, pd.DataFrame) else table
            return matrix.astype(floats[0]) if matrix.dtype.kind == "f" else matrix
        frame = pd.DataFrame(table).set_axis(self.schema.names, axis=1)
        for column, wanted, (name, dtype) in zip(
            self._read, floats, frame.dtypes.items(), strict=True
        ):
            if column in self._categories:
                frame[name] = self._as_trained(column, frame[name])
            elif dtype.kind == "f" and dtype != wanted:
                frame[name] = frame[name].astype(wanted)
        return self._whole(frame)

    def _whole(self, frame: pd.DataFrame) -> Table:
        frame = frame.reindex(columns=self._names, fill_value=0)
        return frame if self._has_names else frame.to_numpy(object)

    def example(self, dtypes: Dtypes) -> Table:
        """A row of these dtypes, with values that the pipeline takes."""
        functions = collections.defaultdict(list)
        for _, function in self._needs:
            functions[function.column].append(function)
        kinds = dtypes * len(self._read) if len(dtypes) == 1 else dtypes
        cells = []
        for column, dtype in zip(self._read, kinds, strict=True):
            edges = (e for f in functions[column] if isinstance(f, Steps) for e in f.edges)
            usual = self._categories.get(column) or itertools.chain([1.0], edges)
            taken = (
                value
                for value in (usual if isinstance(dtype, str) else dtype)
                if all(at(function, [value])[0] != REFUSED for function in functions[column])
            )
            kind = dtype.split()[-1] if isinstance(dtype, str) else pd.CategoricalDtype(dtype)
            cells.append(pd.Series([next(taken)], dtype=object).astype(kind))
        if self.schema.has_names:
            return self._whole(pd.DataFrame(dict(zip(self.schema.names, cells, strict=True))))
        matrix = np.concatenate(cells)[None]
        return scipy.sparse.csr_matrix(matrix) if are_sparse(dtypes) else matrix
