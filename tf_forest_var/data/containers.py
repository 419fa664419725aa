"""Brings the containers that users hold into a few known ones."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_forest_var.data import host_columns
from tf_forest_var.util.types import Array, Features, is_tensor


def as_table(inputs: Features) -> Features:
    """Brings other containers with named columns into one of the two that are matched by name."""
    if isinstance(inputs, np.ndarray) and inputs.dtype.names:
        return {name: inputs[name] for name in inputs.dtype.names}
    if scipy.sparse.issparse(inputs):
        return scipy.sparse.csr_array(inputs)
    if isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], Mapping):
        return pd.DataFrame(inputs)
    if hasattr(inputs, "iter_columns"):  # Polars, whose own conversion would need Arrow.
        return pd.DataFrame(
            {
                column.name: list(cells) if (cells := column.to_numpy()).ndim > 1 else cells
                for column in inputs.iter_columns()
            }
        )
    if not isinstance(inputs, pd.DataFrame) and hasattr(inputs, "to_pandas"):  # Arrow
        return inputs.to_pandas()
    return inputs


def as_dense(matrix: scipy.sparse.sparray, absent: float) -> np.ndarray:
    if absent == 0:
        return matrix.toarray()
    cells = scipy.sparse.coo_array(matrix)
    dense = np.full(cells.shape, absent)
    dense[cells.row, cells.col] = cells.data
    return dense


def _as_array(name: str, values: Features) -> Array:
    if isinstance(values, tf.SparseTensor):
        # Absent entries are zeros to scikit-learn, but missing values to TF-DF.
        raise TypeError(f"{name} is a SparseTensor. Fill its gaps with tf.sparse.to_dense first.")
    if isinstance(values, tf.RaggedTensor):
        raise TypeError(f"{name} is ragged, but the forest takes rows of equal length.")
    if is_tensor(values):
        return tf.convert_to_tensor(values)
    if scipy.sparse.issparse(values):
        return as_dense(values, 0)
    return host_columns.as_array(name, values)


def as_matrix(name: str, values: Features, width: int) -> Array:
    """Checks for `[rows, width]`, or `[rows]` where the width is 1."""
    values = _as_array(name, values)
    if isinstance(values, tf.Tensor) and tf.TensorShape(values.shape).rank is None:
        return tf.ensure_shape(tf.reshape(values, [tf.shape(values)[0], -1]), [None, width])
    shape = tuple(values.shape)
    if len(shape) == 2 and shape[1] in (width, None):
        return tf.ensure_shape(values, [None, width]) if shape[1] is None else values
    if len(shape) == 1 and (width == 1 or shape == (0,)):
        return values if width == 1 else np.zeros((0, width), np.int32)
    expected = "[rows]" if width == 1 else f"[rows, {width}]"
    raise ValueError(f"{name} must have shape {expected}, got {list(shape)}.")
