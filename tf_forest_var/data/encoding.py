"""Turns features, as users hold them, into the matrix that the engines read."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import pandas as pd
import tensorflow as tf

from tf_forest_var.core.schema import Feature, Schema
from tf_forest_var.core.target_transform import Transforms
from tf_forest_var.data import host_columns, tensor_columns
from tf_forest_var.data.containers import as_matrix, as_table
from tf_forest_var.util.types import Array, Features, Values, is_tensor


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more


def keys_in(inputs: Mapping[str, Values], names: list[str]) -> list[str]:
    """Boosters keep a column's name as text, and LightGBM with underscores for its spaces."""
    if all(name in inputs for name in names):
        return names
    keys = {str(key).replace(" ", "_"): key for key in inputs} | {key: key for key in inputs}
    if missing := [name for name in names if name not in keys]:
        raise ValueError(f"x lacks the column {_listed(missing)}; it has {_listed([*inputs])}.")
    return [keys[name] for name in names]


class Encoder(Protocol):
    """Turns a layer's input into the matrix that its engine reads."""

    columns: int
    absent: float  # What the cells that a sparse matrix leaves out stand for.
    label: str | None  # The column of a table that holds y, where the model names one.
    weight: str | None
    transforms: Transforms  # Of y.
    shares_target: bool

    @property
    def tables(self) -> list[tf.Module]:
        """The lookup tables that graphs read."""

    def __call__(self, inputs: Features) -> tf.Tensor: ...

    def is_one_row(self, spec: tf.TensorSpec | Mapping[str, tf.TensorSpec]) -> bool:
        """Whether a dataset's inputs have a feature of several columns, but no batch axis."""


class FeatureEncoder:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.columns, self.label = schema, schema.num_columns, schema.label
        self.weight, self.transforms = schema.weight, schema.transforms
        self.absent, self.shares_target = schema.absent, schema.shares_target
        self._dtype = tf.as_dtype(schema.dtype)
        takes_matrix = schema.has_order and schema.is_numerical
        self._matrix_shape = (schema.num_columns,) if takes_matrix else None
        vocabularies = dict.fromkeys(filter(None, schema.column_categories))
        self._tables = {c: tensor_columns.CategoryTables(c) for c in vocabularies}
        # By position, since hashing a vocabulary takes a pass over it.
        self._tables_of = [[self._tables[c] for c in f.categories] for f in schema.features]

    @property
    def tables(self) -> list[tf.Module]:
        return list(self._tables.values())

    def __call__(self, inputs: Features) -> tf.Tensor:
        if self._is_encoded(inputs):
            return tf.constant(inputs) if type(inputs) is np.ndarray else inputs
        inputs = as_table(inputs)
        if self.schema.has_names and isinstance(inputs, pd.DataFrame):
            return self._from_frame(inputs)
        if self.schema.has_names and isinstance(inputs, Mapping):
            return self._from_named(inputs)
        return self._from_unnamed(inputs)

    def is_one_row(self, spec: tf.TensorSpec | Mapping[str, tf.TensorSpec]) -> bool:
        if not isinstance(spec, Mapping):
            return isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and self.columns > 1
        wide = (f.name for f in self.schema.features if f.num_columns > 1 and f.name in spec)
        return any(spec[name].shape.rank == 1 for name in wide)

    def _is_encoded(self, inputs: Features) -> bool:
        """The checks below would take longer than walking a few rows."""
        if type(inputs) is np.ndarray:
            shape, has_dtype = inputs.shape, inputs.dtype == self.schema.dtype
        elif isinstance(inputs, tf.Tensor) and (known := inputs.shape).rank is not None:
            shape, has_dtype = tuple(known), inputs.dtype is self._dtype
        else:
            return False
        return has_dtype and shape[1:] == self._matrix_shape

    def _from_unnamed(self, inputs: Features) -> tf.Tensor:
        schema = self.schema
        if isinstance(inputs, Mapping):
            if list(inputs) != schema.names:
                raise ValueError(
                    f"x has the named columns {_listed(list(inputs))}, but the forest was trained "
                    f"without names. Pass a matrix of {schema.num_columns} columns."
                )
            inputs = inputs[schema.names[0]]
        # Such names are places in a matrix, which may have columns of several kinds.
        are_places = self._matrix_shape is None and all(map(str.isdecimal, schema.names))
        if are_places and (matrix := host_columns.as_array("x", inputs)).ndim == 2:
            return self._from_named({str(place): cells for place, cells in enumerate(matrix.T)})
        if len(schema.features) == 1:
            return self._join([self._encode("x", 0, inputs)])
        if not schema.has_order:
            raise ValueError(
                f"x is a {type(inputs).__name__}, but the forest takes its features by name. Pass "
                f"a DataFrame or a dict with {_listed(schema.names)}."
            )
        matrix = as_matrix("x", inputs, schema.num_columns)
        if schema.is_numerical:
            return tf.convert_to_tensor(self._numbers("x", matrix))
        if is_tensor(matrix) or matrix.dtype.kind not in "OUS":
            named = [feature.name for feature in schema.features if feature.categories]
            raise ValueError(
                f"x is a matrix of numbers, which could be the categories of {_listed(named)} or "
                "their codes. Pass a DataFrame or a dict that has the categories themselves."
            )
        return self._from_named(dict(zip(schema.names, matrix.T, strict=True)))

    def _from_frame(self, frame: pd.DataFrame) -> tf.Tensor:
        names = self.schema.names
        if frame.columns.tolist() != names:
            frame = frame[keys_in(frame, names)]
            if frame.shape[1] != len(names):
                repeated = frame.columns[frame.columns.duplicated()].unique().tolist()
                raise ValueError(f"x has more than one column named {_listed(repeated)}.")
        is_flat = self.schema.is_numerical and self.schema.num_columns == len(names)
        if is_flat and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in {*frame.dtypes}):
            with np.errstate(over="ignore"):
                return _from_columns(frame.to_numpy(self.schema.dtype).T)
        return self._from_named(frame)

    def _from_named(self, inputs: Mapping[str, Values]) -> tf.Tensor:
        names = enumerate(keys_in(inputs, self.schema.names))
        return self._join([self._encode(f"x[{n!r}]", index, inputs[n]) for index, n in names])

    def _numbers(self, name: str, values: Array) -> Array:
        if is_tensor(values):
            return tensor_columns.as_numbers(name, values, self.schema.dtype)
        return host_columns.as_numbers(name, values, self.schema.dtype)

    def _encode(self, name: str, index: int, values: Values) -> Array:
        """Returns one feature as `[rows]` or `[rows, width]`."""
        feature: Feature = self.schema.features[index]
        if feature.name in self.schema.coded and str(getattr(values, "dtype", "")) == "category":
            raise ValueError(
                f"{name} is a pandas category, but the model has not kept the names of its "
                "categories, and the first adapt was given none. Pass the codes that they had in "
                "training, with NaN for empty cells."
            )
        values = as_matrix(name, values, feature.num_columns)
        if not feature.categories:
            return self._numbers(name, values)
        is_flat = len(values.shape) == 1
        if is_tensor(values):
            columns = [values] if is_flat else tf.unstack(values, axis=1)
            tables = self._tables_of[index]
            codes = [t.as_codes(name, c) for t, c in zip(tables, columns, strict=True)]
            return tf.cast(codes[0] if len(codes) == 1 else tf.stack(codes, axis=1), self._dtype)
        pairs = zip([values] if is_flat else values.T, feature.categories, strict=True)
        codes = [host_columns.as_codes(name, *pair) for pair in pairs]
        return np.stack(codes, axis=1, dtype=self.schema.dtype)

    def _join(self, parts: list[Array]) -> tf.Tensor:
        lengths = {part.shape[0]: name for name, part in zip(self.schema.names, parts, strict=True)}
        lengths.pop(None, None)
        if len(lengths) > 1:
            found = " and ".join(f"{name!r} has {rows}" for rows, name in lengths.items())
            raise ValueError(f"The columns of x differ in their number of rows: {found}.")
        if len(parts) == 1 and len(parts[0].shape) == 2:
            return tf.convert_to_tensor(parts[0])
        if not any(map(is_tensor, parts)):
            return _from_columns(np.vstack([part.T for part in parts]))
        if all(len(part.shape) == 1 for part in parts):
            return _from_columns(tf.stack(parts))
        return tf.concat([tf.expand_dims(p, 1) if len(p.shape) == 1 else p for p in parts], 1)


def _from_columns(columns: Array) -> tf.Tensor:
    """TensorFlow transposes in blocks and on all threads, which NumPy does not."""
    if isinstance(columns, np.ndarray) and (columns.size < 1 << 16 or columns.flags.f_contiguous):
        return tf.convert_to_tensor(columns.T)
    return tf.transpose(columns)
