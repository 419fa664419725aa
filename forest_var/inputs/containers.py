"""Brings the containers that users hold into a few known ones, and cuts them into batches."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np

from forest_var.inputs.columns import as_array
from forest_var.inputs.lazy_pandas import is_column, is_frame, pandas
from forest_var.trees.schema import Schema
from forest_var.types import Array, Features

if TYPE_CHECKING:
    from scipy.sparse import sparray

_VALUES_PER_BATCH = 1 << 24


def is_sparse(x: object) -> TypeGuard["sparray"]:
    """Without importing SciPy, which serving does not need."""
    return type(x).__module__.startswith("scipy.sparse")


def as_record(row: object) -> Mapping[str, object] | None:
    """If the row names its cells: a dict, a Series, a named tuple, or one of Spark or NumPy."""
    if isinstance(row, Mapping):
        return row
    names = getattr(row, "_fields", None) or getattr(row, "__fields__", None)
    names = getattr(row, "index", None) if is_column(row) else names
    names = row.dtype.names if isinstance(row, np.void) else names
    if names is None or not any(isinstance(name, str) for name in names):
        return None
    return dict(zip(names, cast(Iterable, row), strict=True))


def as_table(inputs: Features) -> Features:
    """Brings other containers with named columns into one of the two that are matched by name."""
    if isinstance(inputs, np.ndarray) and inputs.dtype.names:
        return {name: inputs[name] for name in inputs.dtype.names}
    if is_sparse(inputs):
        return inputs.tocsr()
    if isinstance(inputs, list | tuple) and inputs and as_record(inputs[0]) is not None:
        return pandas().DataFrame(map(as_record, inputs))
    if hasattr(inputs, "iter_columns"):  # Polars, whose own conversion would need Arrow.
        return pandas().DataFrame(
            {
                column.name: list(cells) if (cells := column.to_numpy()).ndim > 1 else cells
                for column in inputs.iter_columns()
            }
        )
    if not is_frame(inputs) and hasattr(inputs, "to_pandas"):  # Arrow
        return inputs.to_pandas()
    return inputs


def as_dense(matrix: "sparray", absent: float) -> np.ndarray:
    if absent == 0:
        return matrix.toarray()
    cells = matrix.tocoo()
    dense = np.full(cells.shape, absent)
    dense[cells.row, cells.col] = cells.data
    return dense


def with_width(name: str, values: Array, width: int) -> Array:
    """Checks for `[rows, width]`, or `[rows]` where the width is 1."""
    shape = tuple(values.shape)
    if shape[1:] == (width,) or (len(shape) == 1 and width == 1):
        return values
    if shape == (0,):
        return np.zeros((0, width), np.int32)
    expected = "[rows]" if width == 1 else f"[rows, {width}]"
    raise ValueError(f"{name} must have shape {expected}, got {list(shape)}.")


def as_matrix(name: str, values: Features, width: int) -> Array:
    array = as_dense(values, 0) if is_sparse(values) else as_array(name, values)
    return with_width(name, array, width)


def rows_per_batch(columns: int) -> int:
    return min(max(_VALUES_PER_BATCH // columns, 1), 1 << 19)


def dense_pieces(x: Features, schema: Schema) -> Iterator[Features]:
    """Cuts a sparse matrix into pieces that are small enough to make dense. Any other x is one."""
    if not is_sparse(x):
        return iter([x])
    batches = in_batches(x.tocsr(), rows_per_batch(x.shape[-1]))
    return (as_dense(batch, schema.absent) for batch in batches)


def in_batches(x: Features, rows: int) -> Iterator[Features]:
    """Without copying, and leaves it to the encoder to refuse an x that has no rows to count."""
    columns = list(x.values()) if isinstance(x, Mapping) else [x]
    lengths = {next(iter(getattr(column, "shape", ())), None) for column in columns}
    if len(lengths) != 1 or (count := lengths.pop()) is None or count <= rows:
        yield x
        return
    for start in range(0, count, rows):
        parts = [getattr(column, "iloc", column)[start : start + rows] for column in columns]
        yield dict(zip(x, parts, strict=True)) if isinstance(x, Mapping) else parts[0]
