"""The dtypes of a model's input, on which some models' arithmetic and categories depend."""

import numbers

import numpy as np
import pandas as pd
import scipy.sparse

from forest_var.trees.schema import Dtypes, Schema

type Table = np.ndarray | pd.DataFrame | scipy.sparse.csr_matrix

# The libraries turn these into float32 or float16, or leave them so.
NARROW = ("float32", "float16", "int16", "uint16", "int8", "uint8", "bool")


def _name(dtype: object) -> str | tuple:
    if isinstance(dtype, pd.CategoricalDtype):
        categories = tuple(dtype.categories.tolist())
        is_plain = all(isinstance(category, str | numbers.Real) for category in categories)
        return categories if is_plain else "object"
    if isinstance(dtype, np.dtype) and dtype.name in NARROW:
        return dtype.name
    return "float64" if pd.api.types.is_numeric_dtype(dtype) else "object"


def dtypes_of(table: Table, schema: Schema) -> Dtypes:
    """Wide integers count as float64, except in a matrix, which LightGBM rounds to float32."""
    if scipy.sparse.issparse(table):
        return (f"sparse {_name(table.dtype)}",) * len(schema.features)
    if isinstance(table, np.ndarray):
        is_wide = table.dtype.kind in "iu" and table.dtype.name not in NARROW
        return ("int64" if is_wide else _name(table.dtype),) * len(schema.features)
    if schema.has_names:
        return tuple(map(_name, table.dtypes))
    return (_name(table.iloc[:1].to_numpy().dtype),)


def as_category(column: pd.Series, categories: pd.Index | list) -> pd.Series:
    """Any other value becomes an empty cell."""
    return column.astype("category").cat.set_categories(categories)
