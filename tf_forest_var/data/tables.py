"""Counts, picks and joins the rows of tables, and keeps their kind of container."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_forest_var.data.containers import as_table
from tf_forest_var.util.types import Examples, Features


def num_rows(x: Features) -> int:
    return np.shape(next(iter(x.values())) if isinstance(x, Mapping) else x)[0]


def take(x: Features, rows: np.ndarray) -> Features:
    if isinstance(x, Mapping):
        return {name: take(column, rows) for name, column in x.items()}
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_array(x)[rows]
    return x.take(rows) if isinstance(x, pd.DataFrame | pd.Series) else np.asarray(x)[rows]


def concatenate(parts: Sequence[Features]) -> Features:
    if dicts := [part for part in parts if isinstance(part, Mapping)]:
        return {name: concatenate([part[name] for part in dicts]) for name in dicts[0]}
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts)
    return (
        pd.concat(parts, ignore_index=True)
        if hasattr(parts[0], "iloc")
        else np.concatenate([np.asarray(part) for part in parts])
    )


def first_row(x: Examples) -> pd.DataFrame | None:
    """With the dtypes that x has. None for an x that is no table, which its reader will refuse."""
    may_be_one_row = isinstance(x, tf.data.Dataset)
    if isinstance(x, tf.data.Dataset):
        element = next(x.take(1).as_numpy_iterator(), None)
        x = element[0] if isinstance(element, tuple) else element
    x = as_table(x)
    if isinstance(x, Mapping) and len(x) == 1 and np.ndim(only := next(iter(x.values()))) == 2:
        x = only
    if isinstance(x, Mapping):
        x = pd.DataFrame({name: pd.Series(np.ravel(cells)[:1]) for name, cells in x.items()})
    elif scipy.sparse.issparse(x):
        x = scipy.sparse.csr_array(x)[:1].toarray()
    elif isinstance(x, np.ndarray | tf.Tensor) and len(x.shape) in (1, 2):
        x = x[None] if may_be_one_row and len(x.shape) == 1 else x
        x = np.asarray(x[:1])
    is_table = isinstance(x, np.ndarray | pd.DataFrame) and x.ndim in (1, 2) and x.size
    return pd.DataFrame(x).iloc[:1] if is_table else None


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
