"""Turns features, as users hold them, into the float32 matrix that the walkers read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_forest_var import host_columns, tensor_columns
from tf_forest_var.schema import Feature, Schema


def as_table(inputs: Any) -> Any:
    """Brings other containers with named columns into one of the two that are matched by name."""
    if isinstance(inputs, np.ndarray) and inputs.dtype.names:
        return {name: inputs[name] for name in inputs.dtype.names}
    if not isinstance(inputs, pd.DataFrame) and hasattr(inputs, "to_pandas"):  # Arrow, Polars
        return inputs.to_pandas()
    return inputs


def _listed(names: list) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more


def _as_array(name: str, values: Any) -> Any:
    if isinstance(values, tf.SparseTensor):
        # Absent entries are zeros to scikit-learn, but missing values to TF-DF.
        raise TypeError(f"{name} is a SparseTensor. Fill its gaps with tf.sparse.to_dense first.")
    if isinstance(values, tf.RaggedTensor):
        raise TypeError(f"{name} is ragged, but the forest takes rows of equal length.")
    if tf.is_tensor(values):
        return tf.convert_to_tensor(values)
    if scipy.sparse.issparse(values):
        return values.astype(np.float32).toarray()
    return host_columns.as_array(name, values)


def as_matrix(name: str, values: Any, width: int) -> Any:
    """Checks for `[rows, width]`, or `[rows]` where the width is 1."""
    values = _as_array(name, values)
    if tf.is_tensor(values) and values.shape.rank is None:
        return tf.ensure_shape(tf.reshape(values, [tf.shape(values)[0], -1]), [None, width])
    shape = tuple(values.shape)
    if len(shape) == 2 and shape[1] in (width, None):
        return tf.ensure_shape(values, [None, width]) if shape[1] is None else values
    if len(shape) == 1 and (width == 1 or shape == (0,)):
        return values if width == 1 else np.zeros((0, width), np.int32)
    expected = "[rows]" if width == 1 else f"[rows, {width}]"
    raise ValueError(f"{name} must have shape {expected}, got {list(shape)}.")


class Encoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        takes_matrix = schema.has_order and schema.is_numerical
        self._matrix_shape = (schema.num_columns,) if takes_matrix else None
        vocabularies = dict.fromkeys(filter(None, schema.column_categories))
        self._tables = {c: tensor_columns.CategoryTables(c) for c in vocabularies}
        # By position, since hashing a vocabulary takes a pass over it.
        self._tables_of = [[self._tables[c] for c in f.categories] for f in schema.features]

    @property
    def tables(self) -> list[tf.Module]:
        return list(self._tables.values())

    def __call__(self, inputs: Any) -> tf.Tensor:
        if self._is_encoded(inputs):
            return tf.constant(inputs) if type(inputs) is np.ndarray else inputs
        inputs = as_table(inputs)
        is_frame = isinstance(inputs, pd.DataFrame)
        if self.schema.has_names and (is_frame or isinstance(inputs, Mapping)):
            return self._from_frame(inputs) if is_frame else self._from_named(inputs)
        return self._from_unnamed(inputs)

    def _is_encoded(self, inputs: Any) -> bool:
        """The checks below would take longer than walking a few rows."""
        if type(inputs) is np.ndarray:
            shape, is_float32 = inputs.shape, inputs.dtype == np.float32
        elif isinstance(inputs, tf.Tensor) and (known := inputs.shape).rank is not None:
            shape, is_float32 = tuple(known), inputs.dtype is tf.float32
        else:
            return False
        return is_float32 and shape[1:] == self._matrix_shape

    def _from_unnamed(self, inputs: Any) -> tf.Tensor:
        schema = self.schema
        if isinstance(inputs, Mapping):
            if list(inputs) != schema.names:
                raise ValueError(
                    f"x has the named columns {_listed(list(inputs))}, but the forest was trained "
                    f"without names. Pass a matrix of {schema.num_columns} columns."
                )
            inputs = inputs[schema.names[0]]
        if len(schema.features) == 1:
            return self._join([self._encode("x", 0, inputs)])
        if not schema.has_order:
            raise ValueError(
                f"x is a {type(inputs).__name__}, but the forest takes its features by name. Pass "
                f"a DataFrame or a dict with {_listed(schema.names)}."
            )
        return tf.convert_to_tensor(self._numbers("x", as_matrix("x", inputs, schema.num_columns)))

    def _require_columns(self, inputs: Any) -> None:
        missing = [name for name in self.schema.names if name not in inputs]
        if missing:
            raise ValueError(f"x lacks the column {_listed(missing)}; it has {_listed([*inputs])}.")

    def _from_frame(self, frame: pd.DataFrame) -> tf.Tensor:
        names = self.schema.names
        if frame.columns.tolist() != names:
            self._require_columns(frame)
            frame = frame[names]
            if frame.shape[1] != len(names):
                repeated = frame.columns[frame.columns.duplicated()].unique().tolist()
                raise ValueError(f"x has more than one column named {_listed(repeated)}.")
        is_flat = self.schema.is_numerical and self.schema.num_columns == len(names)
        if is_flat and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in {*frame.dtypes}):
            with np.errstate(over="ignore"):
                return _from_columns(frame.to_numpy(np.float32).T)
        return self._from_named(frame)

    def _from_named(self, inputs: Any) -> tf.Tensor:
        self._require_columns(inputs)
        names = enumerate(self.schema.names)
        return self._join([self._encode(f"x[{n!r}]", index, inputs[n]) for index, n in names])

    @staticmethod
    def _numbers(name: str, values: Any) -> Any:
        if tf.is_tensor(values):
            return tensor_columns.as_numbers(name, values)
        return host_columns.as_numbers(name, values, np.float32)

    def _encode(self, name: str, index: int, values: Any) -> Any:
        """Returns one feature as `[rows]` or `[rows, width]`."""
        feature: Feature = self.schema.features[index]
        values = as_matrix(name, values, feature.num_columns)
        if not feature.categories:
            return self._numbers(name, values)
        is_flat = len(values.shape) == 1
        if tf.is_tensor(values):
            columns = [values] if is_flat else tf.unstack(values, axis=1)
            tables = self._tables_of[index]
            codes = [t.as_codes(name, c) for t, c in zip(tables, columns, strict=True)]
            return codes[0] if len(codes) == 1 else tf.stack(codes, axis=1)
        pairs = zip([values] if is_flat else values.T, feature.categories, strict=True)
        return np.stack([host_columns.as_codes(name, *pair) for pair in pairs], axis=1)

    def _join(self, parts: list) -> tf.Tensor:
        lengths = {part.shape[0]: name for name, part in zip(self.schema.names, parts, strict=True)}
        lengths.pop(None, None)
        if len(lengths) > 1:
            found = " and ".join(f"{name!r} has {rows}" for rows, name in lengths.items())
            raise ValueError(f"The columns of x differ in their number of rows: {found}.")
        if len(parts) == 1 and len(parts[0].shape) == 2:
            return tf.convert_to_tensor(parts[0])
        if not any(map(tf.is_tensor, parts)):
            return _from_columns(np.vstack([part.T for part in parts]))
        if all(len(part.shape) == 1 for part in parts):
            return _from_columns(tf.stack(parts))
        return tf.concat([tf.expand_dims(p, 1) if len(p.shape) == 1 else p for p in parts], 1)


def _from_columns(columns: Any) -> tf.Tensor:
    """TensorFlow transposes in blocks and on all threads, which NumPy does not."""
    if isinstance(columns, np.ndarray) and (columns.size < 1 << 16 or columns.flags.f_contiguous):
        return tf.convert_to_tensor(columns.T)
    return tf.transpose(columns)
