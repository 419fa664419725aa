"""Counts, picks and joins the rows of tables, and keeps their kind of container."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.sparse

from forest_var.inputs.columns import as_array
from forest_var.types import Features


def num_rows(x: Features) -> int:
    return np.shape(next(iter(x.values())) if isinstance(x, Mapping) else x)[0]


def take(x: Features, rows: np.ndarray) -> Features:
    if isinstance(x, Mapping):
        return {name: take(column, rows) for name, column in x.items()}
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_matrix(x)[rows]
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
