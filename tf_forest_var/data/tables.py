"""Counts, picks and joins the rows of tables, and keeps their kind of container."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_forest_var.data.host_columns import as_array
from tf_forest_var.util.types import Features, is_tensor


def num_rows(x: Features) -> int:
    return np.shape(next(iter(x.values())) if isinstance(x, Mapping) else x)[0]


def take(x: Features, rows: np.ndarray) -> Features:
    if isinstance(x, Mapping):
        return {name: take(column, rows) for name, column in x.items()}
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_matrix(x)[rows]
    if is_tensor(x):
        return tf.gather(x, rows).numpy()
    x = x if isinstance(x, pd.DataFrame) else as_array("x", x)
    return getattr(x, "iloc", x)[rows]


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
