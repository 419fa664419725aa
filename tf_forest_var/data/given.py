"""The user's own rows, in a form that the source library takes.

The model is asked about these, and refitted on them. Unlike the encoded matrix, they keep their
dtypes and do not depend on how the model was imported.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from forest_var.inputs.columns import as_array, as_numbers
from forest_var.inputs.containers import as_dense, as_table
from forest_var.inputs.encoding import keys_in
from forest_var.trees.schema import NONE_CATEGORY, Categories, Dtypes, Schema, word_of
from forest_var.types import Features
from tf_forest_var.data import tables
from tf_forest_var.sources.dtypes import Table, dtypes_of


def _features(x: Features, schema: Schema) -> Table:
    """The model's features alone and in its order, as a DataFrame if they were in one or named."""
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_matrix(x)
    if not isinstance(x, pd.DataFrame | Mapping):
        matrix = np.asarray(as_array("x", x))
        return matrix.reshape(len(matrix), -1)
    if not schema.has_names:
        return x if isinstance(x, pd.DataFrame) else _features(x[schema.names[0]], schema)
    keys = keys_in(x, schema.names)
    if isinstance(x, pd.DataFrame):
        return x if x.columns.tolist() == keys else x[keys]
    columns = (as_array(f"x[{key!r}]", x[key]) for key in keys)
    return pd.DataFrame(dict(enumerate(getattr(c, "values", c).ravel() for c in columns)))


def _numbers(column: pd.Series) -> pd.Series:
    """Text and pandas' own types become floats. None stays, since encoders tell it from NaN."""
    if column.dtype == "category":
        return column
    numbers = pd.Series(as_numbers("x", column, float), column.index)
    is_none = np.array([cell is None for cell in column], bool)
    return numbers.astype(object).where(~is_none, None) if is_none.any() else numbers


def _categories(column: pd.Series, categories: Categories) -> pd.Series:
    """Undoes the other spellings that the layer takes: bytes, "" for an empty cell, "1" for 1."""

    has_none = NONE_CATEGORY.encode() in categories.codes

    def spelled(cell: object) -> object:
        if (word := word_of(cell)) is None or word == NONE_CATEGORY.encode():
            return None
        if (code := categories.codes.get(word, 0)) == categories.missing_code:
            return np.nan
        if isinstance(cell, bool | np.bool_) or (has_none and not isinstance(cell, bytes)):
            return cell
        if categories.is_integer:
            return int(word) if code else cell
        return word.decode(errors="surrogateescape")

    places, cells = pd.factorize(column)
    own, empty = list(map(spelled, cells)), list(column[places < 0])
    if own == list(cells) and not any(c is pd.NA or (c is None and not has_none) for c in empty):
        return column
    respelled = np.array([*own, np.nan], object)[places]
    respelled[places < 0] = [None if cell is None and has_none else np.nan for cell in empty]
    return pd.Series(respelled, column.index, object)


def _cleaned(table: Table, schema: Schema) -> Table:
    if scipy.sparse.issparse(table):
        return as_dense(table, schema.absent) if schema.has_names else table
    if isinstance(table, np.ndarray) and table.dtype.kind in "biuf" and schema.is_numerical:
        return table
    frame = pd.DataFrame(table, dtype=object if isinstance(table, np.ndarray) else None)
    frame = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    pairs = zip(frame.dtypes, schema.column_categories, strict=True)
    for place, (dtype, categories) in enumerate(pairs):
        if categories:
            frame[place] = _categories(frame[place], categories)
        elif not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
            frame[place] = _numbers(frame[place])
    return frame


class Given(NamedTuple):
    """Some rows of what the user passed, which are not copied until they are needed."""

    x: Features
    rows: np.ndarray
    schema: Schema

    @classmethod
    def concatenate(cls, parts: Sequence["Given"]) -> "Given":
        x, _, schema = parts[0]
        if all(part.x is x for part in parts):
            return cls(x, np.concatenate([part.rows for part in parts]), schema)
        whole = tables.concatenate([part.table() for part in parts])
        if schema.has_names and isinstance(whole, pd.DataFrame):
            whole = whole.set_axis(schema.names, axis=1)
        return cls(whole, np.arange(tables.num_rows(whole)), schema)

    def taken(self) -> Table:
        x = self.x
        if isinstance(x, Mapping):  # Its other columns may be of any kind.
            x = {key: x[key] for key in keys_in(x, self.schema.names)}
        return _features(tables.take(x, self.rows), self.schema)

    def table(self) -> Table:
        """A matrix, or a DataFrame with the features in their order."""
        return _cleaned(self.taken(), self.schema)


def dtypes_in(x: Features, schema: Schema) -> Dtypes:
    """Empty for an x that is no table of these features, which its reader will refuse."""
    try:
        table = Given(as_table(x), np.zeros(1, int), schema).taken()
    except (ValueError, TypeError, IndexError):
        return ()
    return dtypes_of(table, schema) if table.shape[1] == schema.num_columns else ()
