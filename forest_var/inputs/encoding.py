"""Turns features, as users hold them, into the matrix that the engines read."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.inputs import columns
from forest_var.inputs.containers import as_matrix, as_record, as_table
from forest_var.inputs.lazy_pandas import is_frame
from forest_var.trees.ensemble import GivenLeaves, Trees
from forest_var.trees.schema import CATEGORY_BASE, Schema
from forest_var.types import Array, Features, Values

if TYPE_CHECKING:
    from pandas import DataFrame

_EXACT = 2.0**53  # Whole numbers up to this size are float64 as they are.
_CELLS_TO_TRANSPOSE = 1 << 15  # At a time, so that they stay in the cache.


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more or "none"


def keys_in(inputs: Mapping[str, object], names: list[str]) -> list[str]:
    """Boosters keep a column's name as text, and LightGBM with underscores for its spaces."""
    if all(name in inputs for name in names):
        return names
    keys = {str(key).replace(" ", "_"): key for key in inputs} | {key: key for key in inputs}
    if missing := [name for name in names if name not in keys]:
        raise ValueError(f"x lacks the column {_listed(missing)}; it has {_listed([*inputs])}.")
    return [keys[name] for name in names]


class Encoder:
    """Gives `[rows, columns]` numbers and category codes, or checked leaf indices.

    A subclass takes tensors too, by overriding the methods that read a single feature.
    """

    def __init__(self, trees: Trees | Schema) -> None:
        self.schema = schema = trees if isinstance(trees, Schema) else trees.schema
        self._given = trees if isinstance(trees, GivenLeaves) else None
        takes_matrix = schema.has_order and schema.is_numerical
        self._matrix_shape = (schema.num_columns,) if takes_matrix else None

    def __call__(self, inputs: Features) -> Array:
        if self._given:
            return self._leaf_indices(inputs, self._given.leaves_per_tree)
        # The checks below would take longer than walking a few rows.
        if type(inputs) is np.ndarray and inputs.shape[1:] == self._matrix_shape:
            return inputs if inputs.dtype == self.schema.dtype else self._numbers("x", inputs)
        inputs = as_table(inputs)
        if self.schema.has_names and is_frame(inputs):
            return self._from_frame(inputs)
        if self.schema.has_names and isinstance(inputs, Mapping):
            return self._from_named(inputs)
        return self._from_unnamed(inputs)

    def one_row(self, record: Mapping[str, object] | Values) -> np.ndarray:
        """Reads plain Python values cell by cell, which is much faster than as columns."""
        schema, named = self.schema, as_record(record)
        if named is None or not (schema.has_names or isinstance(record, Mapping)):
            if np.ndim(cells := np.asarray(record, object)) != 1:
                raise ValueError(f"record must be one row of values, got shape {cells.shape}.")
            return self([cells.tolist()])
        if not schema.has_names or schema.num_columns > len(schema.names):
            return self({key: [cell] for key, cell in named.items()})
        row = []
        for feature, key in zip(schema.features, keys_in(named, schema.names), strict=True):
            if type(cell := named[key]) is float and not feature.categories:
                row.append(cell)
            elif feature.categories:
                code = columns.code_of(f"x[{key!r}]", cell, feature.categories[0])
                row.append(CATEGORY_BASE + code)
            elif isinstance(cell, float | np.floating) or (
                isinstance(cell, int | np.int64) and -_EXACT < cell < _EXACT
            ):
                row.append(float(cell))
            else:
                name = f"x[{key!r}]"
                row.append(np.nan if cell is None else self._encode(name, len(row), [cell]).item())
        return self._numbers("x", np.array([row]))

    def _matrix(self, name: str, values: Features, width: int) -> Array:
        return as_matrix(name, values, width)

    def _numbers(self, name: str, values: Array) -> Array:
        return columns.as_numbers(name, values, self.schema.dtype)

    def _codes(self, name: str, index: int, values: Array) -> Array:
        cells = [values] if values.ndim == 1 else values.T
        pairs = zip(cells, self.schema.features[index].categories, strict=True)
        codes = [columns.as_codes(name, *pair) for pair in pairs]
        return np.stack(codes, axis=1, dtype=self.schema.dtype)

    def side_by_side(self, parts: list[Array]) -> Array:
        return _transposed(np.vstack([part.T for part in parts]))

    def _leaf_indices(self, inputs: Features, leaves_per_tree: np.ndarray) -> Array:
        trees = leaves_per_tree.size
        if leaves_per_tree.ndim == 0 and len(shape := np.shape(inputs)) == 2:  # type: ignore[arg-type]
            trees = max(shape[1], 1)
        xp = namespace_of(ids := self._matrix("leaf_ids", inputs, trees))
        ids = self._whole_numbers("leaf_ids", xp.reshape(xp.asarray(ids), [-1, trees]))
        is_stray = (ids < 0) | (
            ids >= leaves_per_tree.astype(np.int32 if ids.dtype == "int32" else int)
        )
        ids = xp.checked(ids, is_stray, "leaf_ids must be at least 0 and below num_leaves")
        return xp.astype(ids, np.int32)

    def _whole_numbers(self, name: str, values: Array) -> Array:
        if values.dtype.kind not in "iuf":
            raise TypeError(f"{name} must hold integers, got {values.dtype}.")
        is_fraction = values != np.rint(values) if values.dtype.kind == "f" else np.array(False)
        return namespace_of(values).checked(values, is_fraction, f"{name} must hold whole numbers")

    def _from_unnamed(self, inputs: Features) -> Array:
        schema = self.schema
        if isinstance(inputs, Mapping):
            if list(inputs) != schema.names:
                raise ValueError(
                    f"x has the named columns {_listed(list(inputs))}, but the forest was trained "
                    f"without names. Pass a matrix of {schema.num_columns} columns."
                )
            inputs = inputs[schema.names[0]]
        if schema.names_are_places and (matrix := columns.as_array("x", inputs)).ndim == 2:
            return self._from_named({str(place): cells for place, cells in enumerate(matrix.T)})
        if len(schema.features) == 1:
            return self._join([self._encode("x", 0, inputs)])
        if not schema.has_order:
            raise ValueError(
                f"x is a {type(inputs).__name__}, but the forest takes its features by name. Pass "
                f"a DataFrame or a dict with {_listed(schema.names)}."
            )
        matrix = self._matrix("x", inputs, schema.num_columns)
        if schema.is_numerical:
            return self._numbers("x", matrix)
        if not isinstance(matrix, np.ndarray) or matrix.dtype.kind not in "OUS":
            named = [feature.name for feature in schema.features if feature.categories]
            raise ValueError(
                f"x is a matrix of numbers, which could be the categories of {_listed(named)} or "
                "their codes. Pass a DataFrame or a dict that has the categories themselves."
            )
        return self._from_named(dict(zip(schema.names, matrix.T, strict=True)))

    def _from_frame(self, frame: "DataFrame") -> Array:
        names = self.schema.names
        if frame.columns.tolist() != names:
            frame = frame[keys_in(frame, names)]
            if frame.shape[1] != len(names):
                repeated = frame.columns[frame.columns.duplicated()].unique().tolist()
                raise ValueError(f"x has more than one column named {_listed(repeated)}.")
        is_flat = self.schema.is_numerical and self.schema.num_columns == len(names)
        if is_flat and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in {*frame.dtypes}):
            with np.errstate(over="ignore"):
                return _transposed(frame.to_numpy(self.schema.dtype).T)
        return self._from_named(frame)

    def _from_named(self, inputs: Mapping[str, Values]) -> Array:
        names = enumerate(keys_in(inputs, self.schema.names))
        return self._join([self._encode(f"x[{n!r}]", index, inputs[n]) for index, n in names])

    def _encode(self, name: str, index: int, values: Values) -> Array:
        """Returns one feature as `[rows]` or `[rows, width]`."""
        feature = self.schema.features[index]
        if feature.name in self.schema.coded and str(getattr(values, "dtype", "")) == "category":
            raise ValueError(
                f"{name} is a pandas category, but the model does not store its category names, "
                "and the first adapt got no pandas category in this column. Pass the integer codes "
                "that the categories had in training, with NaN for missing values."
            )
        values = self._matrix(name, values, feature.num_columns)
        return (
            self._codes(name, index, values) if feature.categories else self._numbers(name, values)
        )

    def _join(self, parts: list[Array]) -> Array:
        lengths = {part.shape[0]: name for name, part in zip(self.schema.names, parts, strict=True)}
        lengths.pop(None, None)
        if len(lengths) > 1:
            found = " and ".join(f"{name!r} has {rows}" for rows, name in lengths.items())
            raise ValueError(f"The columns of x differ in their number of rows: {found}.")
        is_whole = len(parts) == 1 and len(parts[0].shape) == 2
        return parts[0] if is_whole else self.side_by_side(parts)


def _transposed(by_column: np.ndarray) -> np.ndarray:
    """Into contiguous rows. NumPy alone would go through all memory once for each column."""
    if by_column.flags.f_contiguous:
        return by_column.T
    matrix = np.empty(by_column.shape[::-1], by_column.dtype)
    step = max(_CELLS_TO_TRANSPOSE // len(by_column), 16)
    for start in range(0, len(matrix), step):
        matrix[start : start + step] = by_column[:, start : start + step].T
    return matrix
